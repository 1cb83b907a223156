//! The commands. Each module turns its flags into calls of the library modules, and their results into text.
//!
//! To add a command, give it a module, a variant of [`Command`] and an arm in [`run`]. A command imports no other
//! command: what two of them share belongs in a library module.

mod aggregation;
mod cancel;
mod cc;
mod completions;
mod control_plane;
mod dashboard;
mod doctor;
mod down;
mod drain;
mod etcd_member;
mod incremental;
mod isolation;
mod join;
mod logs;
mod marked_calls;
mod module;
mod nodelet;
mod owner;
mod results;
mod retry;
mod run;
mod solve;
mod space;
mod token;
mod tool;
mod top;
mod up;
mod usage;
mod verify;
mod worker;

use std::{path::Path, process::ExitCode};

use clap::{CommandFactory, FromArgMatches, Parser};
use covey_client::Access;

use crate::{
    flags::ClusterFolder,
    machine::{daemon::NodeletArgs, settings::Place},
    output, process,
};

/// Turns machines that come and go into one parallel computer, and solves SAT on it.
#[derive(Parser)]
#[command(name = "covey", version)]
pub enum Command {
    /// Decide a formula, or a batch. For one, exits with 10 for SAT, 20 for UNSAT, 0 for UNKNOWN and 1 for an error
    Solve(Box<solve::Args>),
    /// Check a model or a proof. Exits with 0 if it holds, 1 if not, and 2 if it could not be checked
    Verify(verify::Args),
    /// Run a command, a sweep or a manifest, and print the output. Exits with 1 if a task failed
    Run(Box<run::Args>),
    /// Build a C program so that its calls with `#pragma mCluster` run as tasks
    Cc(cc::Args),
    /// Print a job's answer as `solve` does, or fetch its outputs as `run` does, with the same exit code
    Results(results::Args),
    /// Print what a job's tasks have written
    Logs(logs::Args),
    /// Start a job's failed tasks again
    Retry(retry::Args),
    /// Stop jobs, and delete them with their results
    Cancel(cancel::Args),
    /// In a task: save the folder $COVEY_CHECKPOINT, and commit the task's takes and puts
    Checkpoint {
        /// Return as soon as the folder is copied. The copy replaces any that is still unsent
        #[arg(long)]
        no_wait: bool,
    },
    /// In a task: use the job's object spaces. Exits with 3 if the timeout passed
    #[command(subcommand)]
    Space(space::Command),
    /// In a task: print the value of an Aggregation of the job's peer group. Exits with 3 if it has none
    Aggregation { name: String },
    /// Start Kubernetes, the control plane and nodelets on this machine, in the background
    Up(up::Args),
    /// Stop what `up` started. Its state is kept
    Down(ClusterFolder),
    /// Show jobs and peers, live in the terminal. q quits
    Top(top::Args),
    /// Serve a page on this machine that shows the grid, and submits and steers jobs
    Dashboard(dashboard::Args),
    /// Check the cluster, your rights and the hub, and say how to mend each fault. Exits with 1 if there is one
    Doctor(Access),
    /// Show the core-hours and GPU-hours of namespaces, users or peers
    Usage(usage::Args),
    /// Take peers out of work, and wait until their tasks have gone
    Drain(drain::Args),
    /// Let drained peers work again
    Undrain(drain::Choice),
    /// Manage join tokens
    #[command(subcommand)]
    Token(token::Command),
    /// Enrol this machine in a grid, then run its nodelet
    Join(join::Args),
    /// Run the nodelet of a machine that has joined
    Nodelet(NodeletArgs),
    /// Show what runs on this machine, for whom, and why it is paused
    Status(Place),
    /// Freeze this machine's work now. If the pause lasts, the work goes elsewhere
    Pause(owner::PauseArgs),
    /// Lift a pause
    Resume(Place),
    /// Take this machine out of its grid, and remove its service and its files
    Leave(Place),
    /// Manage modules
    #[command(subcommand)]
    Module(module::Command),
    /// Plan isolation without a cluster
    #[command(subcommand)]
    Isolation(isolation::Command),
    /// Run the hub and the controllers
    ControlPlane(control_plane::Args),
    /// Print a script that completes covey's commands in a shell
    Completions { shell: clap_complete::Shell },
    #[command(hide = true)]
    Tool { name: String },
    #[command(hide = true)]
    EtcdMember(etcd_member::Args),
    #[command(hide = true)]
    Worker { application: String },
    #[command(hide = true)]
    Incremental(incremental::Args),
    #[command(hide = true)]
    MarkedCalls(marked_calls::Args),
    #[command(hide = true)]
    Reaper { session: i32, scratch: std::path::PathBuf },
    #[command(hide = true)]
    Confine,
    #[command(hide = true)]
    EnterImage {
        image: std::path::PathBuf,
        own: std::path::PathBuf,
        #[arg(long)]
        gpus: bool,
        command: Vec<std::ffi::OsString>,
    },
    #[command(hide = true)]
    Guest,
    #[command(hide = true)]
    Presence,
    #[command(hide = true)]
    TrySandbox,
}

/// Linked as `kubectl-covey`, the program is a plugin of kubectl.
pub fn parse() -> Command {
    let is_plugin = std::env::args_os()
        .next()
        .is_some_and(|name| Path::new(&name).file_stem() == Some("kubectl-covey".as_ref()));
    let matches =
        Command::command().bin_name(if is_plugin { "kubectl covey" } else { "covey" }).get_matches();
    Command::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
}

pub fn run(command: Command) -> ExitCode {
    let failure = if matches!(command, Command::Verify(_)) { 2 } else { 1 };
    let done = |()| ExitCode::SUCCESS;
    let outcome = match command {
        Command::Solve(args) => solve::run(*args),
        Command::Verify(args) => verify::run(&args),
        Command::Results(args) => results::run(args),
        Command::Run(args) => run::run(*args),
        Command::Cc(args) => cc::run(args).map(done),
        Command::MarkedCalls(args) => marked_calls::run(args),
        Command::Logs(args) => logs::run(args),
        Command::Retry(args) => process::block_on(retry::run(args)).map(done),
        Command::Cancel(args) => process::block_on(cancel::run(args)).map(done),
        Command::Usage(args) => process::block_on(usage::run(args)).map(done),
        Command::Drain(args) => process::block_on(drain::drain(args)).map(done),
        Command::Undrain(choice) => process::block_on(drain::undrain(choice)).map(done),
        Command::Checkpoint { no_wait: false } => covey_sdk::task::checkpoint().map(done).map_err(Into::into),
        Command::Checkpoint { no_wait: true } => {
            covey_sdk::task::start_checkpoint().map(done).map_err(Into::into)
        }
        Command::Aggregation { name } => aggregation::run(&name),
        Command::Space(command) => space::run(command),
        Command::Reaper { session, scratch } => {
            covey_platform::attempts::clean_up(session, &scratch).map(done).map_err(Into::into)
        }
        Command::Up(args) => {
            process::require_linux("up").and_then(|()| process::block_on(up::run(args))).map(done)
        }
        Command::Down(place) => process::require_linux("down").and_then(|()| down::run(&place)).map(done),
        Command::Token(command) => process::block_on(token::run(command)).map(done),
        Command::Top(args) => process::block_on(top::run(args)).map(done),
        Command::Dashboard(args) => process::block_on(dashboard::run(args)).map(done),
        Command::Doctor(access) => process::block_on(doctor::run(access)),
        Command::Completions { shell } => completions::run(&Command::command(), shell).map(done),
        Command::Tool { name } => tool::run(&name).map(done),
        Command::EtcdMember(args) => process::block_on(etcd_member::run(args)).map(done),
        Command::Join(args) => process::run_daemon(1, async |stop| join::run(args, stop).await).map(done),
        Command::Nodelet(args) => {
            process::run_daemon(1, async |stop| nodelet::run(args, stop).await).map(done)
        }
        Command::Status(place) => owner::status(&place).map(done),
        Command::Pause(args) => owner::pause(&args).map(done),
        Command::Resume(place) => owner::resume(&place).map(done),
        Command::Leave(place) => process::block_on(owner::leave(&place)).map(done),
        Command::Module(command) => process::block_on(module::run(command)).map(done),
        Command::Isolation(command) => isolation::run(&command).map(done),
        Command::Confine => covey_host::confine(),
        Command::EnterImage { image, own, gpus, command } => {
            covey_host::enter_image(&image, &own, gpus, &command)
                .map(|never| match never {})
                .map_err(Into::into)
        }
        Command::TrySandbox => covey_platform::attempts::try_out().map(done).map_err(Into::into),
        Command::Guest => covey_host::guest().map(done).map_err(Into::into),
        Command::Presence => process::block_on(async { Ok(covey_host::report_presence().await?) }).map(done),
        Command::ControlPlane(args) => {
            process::require_linux("control-plane").and_then(|()| control_plane::run(&args)).map(done)
        }
        Command::Incremental(args) => incremental::run(args).map(done),
        Command::Worker { application } => worker::run(&application),
    };
    outcome.unwrap_or_else(|error| {
        output::note(&format!("error: {}", output::describe(&error)));
        ExitCode::from(failure)
    })
}

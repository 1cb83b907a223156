//! `covey`: the one binary, which wires the other crates together.

mod batch;
mod conclusion;
mod control_plane;
mod csv;
mod dashboard;
mod doctor;
mod embedded;
mod gridjob;
mod isolation;
mod job_name;
mod join;
mod kubernetes;
mod logging;
mod logs;
mod manifest;
mod metrics;
mod module;
mod output;
mod overview;
mod owner;
mod process;
mod progress;
mod results;
mod retry;
mod run;
mod sat;
mod service;
mod solve;
mod space;
mod sync_read;
mod table;
mod token;
mod top;
mod up;
mod user_file;
mod verify;

use std::{path::Path, process::ExitCode, sync::Arc};

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

/// Turns machines that come and go into one parallel computer, and solves SAT on it.
#[derive(Parser)]
#[command(name = "covey", version)]
enum Command {
    /// Decide a formula, or a batch. For one, exits with 10 for SAT, 20 for UNSAT, 0 for UNKNOWN and 1 for an error
    Solve(Box<solve::Args>),
    /// Check a model or a proof. Exits with 0 if it holds, 1 if not, and 2 if it could not be checked
    Verify(verify::Args),
    /// Run a command, a sweep or a manifest, and print the output. Exits with 1 if a task failed
    Run(Box<run::Args>),
    /// Print a job's answer as `solve` does, or fetch its outputs as `run` does, with the same exit code
    Results(results::Args),
    /// Print what a job's tasks have written
    Logs(logs::Args),
    /// Start a job's failed tasks again
    Retry(retry::Args),
    /// In a task: save the folder $COVEY_CHECKPOINT, and commit the task's takes and puts
    Checkpoint,
    /// In a task: use the job's object spaces. Exits with 3 if the timeout passed
    #[command(subcommand)]
    Space(space::Command),
    /// Start Kubernetes, the control plane and nodelets on this machine, in the background
    Up(up::UpArgs),
    /// Stop what `up` started. Its state is kept
    Down(up::DownArgs),
    /// Show jobs and peers, live in the terminal. q quits
    Top(top::Args),
    /// Serve a page on this machine that shows the grid, and submits and steers jobs
    Dashboard(dashboard::Args),
    /// Check the cluster, your rights and the hub, and say how to mend each fault. Exits with 1 if there is one
    Doctor(kubernetes::Access),
    /// Manage join tokens
    #[command(subcommand)]
    Token(token::Command),
    /// Enrol this machine in a grid, then run its nodelet
    Join(join::JoinArgs),
    /// Run the nodelet of a machine that has joined
    Nodelet(join::NodeletArgs),
    /// Show what runs on this machine, for whom, and why it is paused
    Status(join::Place),
    /// Freeze this machine's work now. If the pause lasts, the work goes elsewhere
    Pause(owner::PauseArgs),
    /// Lift a pause
    Resume(join::Place),
    /// Take this machine out of its grid, and remove its service and its files
    Leave(join::Place),
    /// Manage modules
    #[command(subcommand)]
    Module(ModuleCommand),
    /// Plan isolation without a cluster
    #[command(subcommand)]
    Isolation(IsolationCommand),
    /// Run the hub and the controllers
    ControlPlane(control_plane::Args),
    /// Print a script that completes covey's commands in a shell
    Completions { shell: clap_complete::Shell },
    #[command(hide = true)]
    Tool { name: String },
    #[command(hide = true)]
    Worker { application: String },
    #[command(hide = true)]
    Janitor { session: i32, scratch: std::path::PathBuf },
    #[command(hide = true)]
    Confine,
    #[command(hide = true)]
    Guest,
}

#[derive(Subcommand)]
enum ModuleCommand {
    /// Make a file a Module's code for its platform, and print its digest
    Upload(module::Args),
}

#[derive(Subcommand)]
enum IsolationCommand {
    /// Place modules in the fewest machines, sandboxes and cgroups
    Plan(isolation::Args),
}

/// Linked as `kubectl-covey`, the program is a plugin of kubectl.
fn parse() -> Command {
    let is_plugin =
        std::env::args_os().next().is_some_and(|name| Path::new(&name).ends_with("kubectl-covey"));
    let matches =
        Command::command().bin_name(if is_plugin { "kubectl covey" } else { "covey" }).get_matches();
    Command::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
}

fn print_completions(shell: clap_complete::Shell) -> anyhow::Result<()> {
    let (all, mut script) = (Command::command(), Vec::new());
    // The generators would offer hidden commands too.
    let shown = all.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    let mut command = clap::Command::new("covey").version(env!("CARGO_PKG_VERSION")).subcommands(shown);
    clap_complete::generate(shell, &mut command, "covey", &mut script);
    output::print(|output| output.write_all(&script))
}

/// Returns only if the worker's sandbox cannot be used.
fn serve_commands() -> anyhow::Result<ExitCode> {
    let confine = covey_nodelet::WorkerSandbox::current()?.map(|sandbox| covey_runner::Confine {
        restrict: Arc::new(move |it| sandbox.restrict_thread([&it.own, &it.tmp, &it.readable], &it.shared)),
    });
    covey_runner::serve(true, confine)
}

fn main() -> ExitCode {
    let command = parse();
    let failure = if matches!(command, Command::Verify(_)) { 2 } else { 1 };
    let done = |()| ExitCode::SUCCESS;
    let outcome = match command {
        Command::Solve(args) => solve::run(*args),
        Command::Verify(args) => verify::run(&args),
        Command::Results(args) => results::run(args),
        Command::Run(args) => run::run(*args),
        Command::Logs(args) => logs::run(args),
        Command::Retry(args) => process::block_on(retry::run(args)).map(done),
        Command::Checkpoint => covey_sdk::task::checkpoint().map(done).map_err(Into::into),
        Command::Space(command) => space::run(command),
        Command::Janitor { session, scratch } => {
            covey_runner::clean_up(session, &scratch).map(done).map_err(Into::into)
        }
        Command::Up(args) => process::block_on(up::up(args)).map(done),
        Command::Down(args) => up::down(args).map(done),
        Command::Token(command) => process::block_on(token::run(command)).map(done),
        Command::Top(args) => process::block_on(top::run(args)).map(done),
        Command::Dashboard(args) => process::block_on(dashboard::run(args)).map(done),
        Command::Doctor(access) => process::block_on(doctor::run(access)),
        Command::Completions { shell } => print_completions(shell).map(done),
        Command::Tool { name } => up::print_tool(&name).map(done),
        Command::Join(args) => process::run_daemon(1, async |stop| join::join(args, stop).await).map(done),
        Command::Nodelet(args) => {
            process::run_daemon(1, async |stop| join::nodelet(args, stop).await).map(done)
        }
        Command::Status(place) => owner::status(&place).map(done),
        Command::Pause(args) => owner::pause(&args).map(done),
        Command::Resume(place) => owner::resume(&place).map(done),
        Command::Leave(place) => process::block_on(owner::leave(&place)).map(done),
        Command::Module(ModuleCommand::Upload(args)) => process::block_on(module::upload(args)).map(done),
        Command::Isolation(IsolationCommand::Plan(args)) => isolation::plan(&args).map(done),
        Command::Confine => covey_nodelet::confine(),
        Command::Guest => covey_nodelet::guest().map(done).map_err(Into::into),
        Command::ControlPlane(args) => control_plane::run(&args).map(done),
        Command::Worker { application } if application == covey_solver::NAME => {
            covey_sdk::serve(&covey_solver::Solver)
        }
        Command::Worker { application } if application == covey_proto::RUNNER => serve_commands(),
        Command::Worker { application } if application == covey_proto::BATCHER => {
            covey_runner::serve(false, None)
        }
        Command::Worker { application } => {
            Err(anyhow::anyhow!("this release has no application {application:?}"))
        }
    };
    outcome.unwrap_or_else(|error| {
        output::note(&format!("error: {}", output::describe(&error)));
        ExitCode::from(failure)
    })
}

//! The application "run": the worker of a `GridJob`'s step.
//!
//! It holds one task of the pool at a time, which is a range of numbered tasks, and starts an attempt
//! of the next whenever a slot is free. Each attempt is a thread and a process tree.

mod attempt;
mod built_in;
mod calls;
mod executor;
mod file_tree;
mod gather;
mod handle;
mod host;
mod inputs;
mod invocation;
mod reuse;
mod search;
mod snapshots;
mod wasi;
mod watch;

use std::{
    io::{self, Read},
    path::PathBuf,
    process::{self, Command},
    sync::{Arc, Mutex, MutexGuard, mpsc},
};

use covey_core::Digest;
use covey_platform::attempts::{Confine, Reach, Tree, Trees};
use covey_proto::v1::{self, open::Operation, to_worker};
use covey_sdk::wire;
use covey_tasks::{paths, sweep};
use prost::Message;

pub use crate::wasi::serve_module;
use crate::{
    attempt::Outcome, file_tree::FileTree, host::Host, inputs::Inputs, reuse::Reusable, sweep::Sweep,
};

/// What all attempts of a step use.
struct Step {
    recipe: v1::Recipe,
    sweep: Sweep,
    /// Without the results of the steps `by_task`, which come with each task.
    files: FileTree,
    by_task: Vec<u32>,
    inputs: Inputs,
    reusable: Reusable,
    host: Arc<Host>,
    scratch: PathBuf,
    /// What the step's notes and items name.
    generation: Digest,
    trees: Trees,
    confine: Option<Confine>,
    /// The program, if it is WebAssembly. The error says why it cannot run.
    wasi: Option<Result<covey_wasi::Program, String>>,
}

impl Step {
    fn start(&self, mut command: Command, reach: &Reach) -> io::Result<Tree> {
        if self.confine.is_some() {
            command.env_remove(covey_proto::SANDBOX_VARIABLE);
        }
        self.trees.start(command, reach, self.confine.as_ref())
    }
}

enum Event {
    Order(to_worker::Body),
    Ended(u64, Outcome),
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a panic ends the worker")
}

/// Works for the host on standard input, and then ends the process.
///
/// A worker that may have no sandbox runs no commands, but only Covey's own applications and WebAssembly.
/// In a sandbox, `confine` keeps each command from the others.
pub fn serve(runs_commands: bool, confine: Option<Confine>) -> ! {
    let Err(error) = wire::connect().and_then(|(incoming, outgoing)| {
        let report_unfit = |error: &io::Error| {
            is_machines_fault(error).then(|| outgoing.send(v1::from_worker::Body::Unfit(error.to_string())));
        };
        run(incoming, outgoing.clone(), runs_commands, confine).inspect_err(report_unfit)
    });
    eprintln!("{error}");
    process::exit(1)
}

/// Such a failure is the machine's, and is charged to no task: it has no room, or cannot have a file's name or kind.
fn is_machines_fault(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded | io::ErrorKind::Unsupported
    )
}

fn run(
    mut incoming: wire::Incoming,
    outgoing: wire::Outgoing,
    runs_commands: bool,
    confine: Option<Confine>,
) -> io::Result<std::convert::Infallible> {
    let Some(to_worker::Body::Open(open)) = incoming.receive()? else { return Err(wire::unexpected()) };
    let (trees, scratch) = Trees::open()?;
    let (mut input, (events, inbox)) = (Vec::new(), mpsc::channel());
    incoming.read_to_end(&mut input)?;
    let v1::StepInput { recipe, sources, by_task } = Message::decode(bytes::Bytes::from(input))?;
    let (recipe, host) = (v1::Recipe::decode(recipe)?, Host::start(incoming, outgoing, events.clone())?);
    let wasi_code = recipe.code.get(covey_proto::WASI).filter(|_| !runs_commands);
    let generation = match &open.operation {
        Some(Operation::Run(generation))
            if runs_commands || wasi_code.is_some() || !recipe.application.is_empty() =>
        {
            covey_proto::digest(generation)
        }
        _ => return Err(wire::unexpected()),
    };
    let values =
        recipe.dimensions.iter().map(|it| it.values.as_ref().map(|data| host.load(data)).transpose());
    let sweep = Sweep::new(&recipe.dimensions, values.collect::<io::Result<_>>()?);
    let inputs = Inputs::new(host.clone(), scratch.join("inputs"), &recipe)?;
    let mut files =
        FileTree::new(v1::Files::decode(host.load(&recipe.files.clone().unwrap_or_default())?)?.files);
    files.overlay(recipe.origins.iter().filter(|origin| !by_task.contains(&origin.step)), sources);
    let generation = generation.map_err(io::Error::other)?;
    let wasi = wasi_code.map(|code| wasi::load(&host, code)).transpose()?;
    let reusable = Reusable::load(&host, &recipe)?;
    let step = Arc::new(Step {
        recipe,
        sweep,
        files,
        by_task,
        inputs,
        reusable,
        host,
        scratch,
        generation,
        trees,
        confine,
        wasi,
    });
    if step.recipe.searches && (runs_commands || step.wasi.is_some()) {
        search::run(&step, open, &inbox)
    } else {
        executor::run(step, events, &inbox)
    }
}

//! The application "run": the worker of a `GridJob`'s step.
//!
//! It holds one task of the pool at a time, which is a range of numbered tasks, and starts an attempt
//! of the next whenever a slot is free. Each attempt is a thread and a process group.

mod attempt;
mod built_in;
mod calls;
mod census;
mod descendants;
mod executor;
mod gather;
mod handle;
mod host;
mod inputs;
mod launch;
mod reaper;
mod search;
mod watch;

use std::{
    io::{self, Read},
    path::PathBuf,
    process,
    sync::{Arc, Mutex, MutexGuard, mpsc},
};

use covey_core::Digest;
use covey_proto::v1::{self, open::Operation, to_worker};
use covey_sdk::wire;
use covey_tasks::{paths, sweep};
pub use launch::{Confine, Reach};
use prost::Message;
pub use reaper::clean_up;

use crate::{attempt::Outcome, descendants::Descendants, host::Host, inputs::Inputs, sweep::Sweep};

/// What all attempts of a step use.
struct Step {
    recipe: v1::Recipe,
    sweep: Sweep,
    inputs: Inputs,
    host: Arc<Host>,
    scratch: PathBuf,
    /// What the step's notes and items name.
    generation: Digest,
    descendants: Descendants,
    confine: Option<Confine>,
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
/// A worker that may have no sandbox runs no commands, but only Covey's own applications.
/// In a sandbox, `confine` keeps each command from the others.
pub fn serve(runs_commands: bool, confine: Option<Confine>) -> ! {
    let Err(error) = wire::connect().and_then(|(incoming, outgoing)| {
        let report_unfit = |error: &io::Error| {
            is_out_of_room(error).then(|| outgoing.send(v1::from_worker::Body::Unfit(error.to_string())));
        };
        run(incoming, outgoing.clone(), runs_commands, confine).inspect_err(report_unfit)
    });
    eprintln!("{error}");
    process::exit(1)
}

/// Such a failure is the machine's, and is charged to no task.
fn is_out_of_room(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

fn run(
    mut incoming: wire::Incoming,
    outgoing: wire::Outgoing,
    runs_commands: bool,
    confine: Option<Confine>,
) -> io::Result<std::convert::Infallible> {
    let Some(to_worker::Body::Open(open)) = incoming.receive()? else { return Err(wire::unexpected()) };
    let (scratch, reaper) = reaper::start()?;
    let descendants = Descendants::new(&reaper)?;
    let (mut input, (events, inbox)) = (Vec::new(), mpsc::channel());
    incoming.read_to_end(&mut input)?;
    let v1::StepInput { recipe, sources } = Message::decode(bytes::Bytes::from(input))?;
    let (recipe, host) = (v1::Recipe::decode(recipe)?, Host::start(incoming, outgoing, events.clone())?);
    let generation = match &open.operation {
        Some(Operation::Run(generation)) if runs_commands || !recipe.application.is_empty() => {
            covey_proto::digest(generation)
        }
        _ => return Err(wire::unexpected()),
    };
    let values =
        recipe.dimensions.iter().map(|it| it.values.as_ref().map(|data| host.load(data)).transpose());
    let sweep = Sweep::new(&recipe.dimensions, values.collect::<io::Result<_>>()?);
    let inputs = Inputs::new(host.clone(), scratch.join("inputs"), &recipe, sources)?;
    let generation = generation.map_err(io::Error::other)?;
    let step = Arc::new(Step { recipe, sweep, inputs, host, scratch, generation, descendants, confine });
    if step.recipe.searches && runs_commands {
        search::run(&step, open, &inbox)
    } else {
        executor::run(step, events, &inbox)
    }
}

//! A step that is a module's search. The module is the real worker, and this passes its messages on.

use std::{
    convert::Infallible,
    io::{self, BufReader, Write},
    os::{fd::OwnedFd, unix::net::UnixStream},
    process::{self, Stdio},
    sync::mpsc,
    thread,
};

use covey_proto::{
    CONCLUDE_VARIABLE,
    v1::{self, to_worker::Body},
};
use covey_sdk::wire::{frame, read_frame};

use crate::{Event, Step, attempt::Attempt, watch};

pub(crate) fn run(step: &Step, open: v1::Open, inbox: &mpsc::Receiver<Event>) -> io::Result<Infallible> {
    let (attempt, (mut ours, theirs)) = (Attempt::new(step, &v1::Errand::default()), UnixStream::pair()?);
    attempt.stage()?;
    let mut command = attempt.command(None)?;
    let mut child = watch::spawn(
        command.env(CONCLUDE_VARIABLE, "later").stdin(OwnedFd::from(theirs)).stdout(Stdio::null()),
    )?;
    drop(command);
    let (mut reports, host) = (BufReader::new(ours.try_clone()?), step.host.clone());
    thread::spawn(move || {
        while let Ok(v1::FromWorker { body }) = read_frame(&mut reports) {
            body.into_iter().for_each(|report| host.send(report));
        }
        if let Ok(status) = child.wait() {
            eprintln!("(the module's {status})");
        }
        process::exit(1)
    });
    let orders =
        inbox.iter().filter_map(|event| if let Event::Order(order) = event { Some(order) } else { None });
    for order in [Body::Open(open), Body::Chunk(Default::default())].into_iter().chain(orders) {
        // If the module has ended, the other thread says why.
        ours.write_all(&frame(&v1::ToWorker { body: Some(order) })).ok();
    }
    Err(covey_sdk::wire::unexpected())
}

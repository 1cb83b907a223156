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
use covey_sdk::{
    watchdog::{PERIOD, StopDetector},
    wire::{frame, read_frame},
};

use crate::{Event, Step, attempt::Attempt};

pub(crate) fn run(step: &Step, open: v1::Open, inbox: &mpsc::Receiver<Event>) -> io::Result<Infallible> {
    let (attempt, (mut ours, theirs)) =
        (Attempt::new(step, &v1::TaskAssignment::default()), UnixStream::pair()?);
    let (reach, mut command) = (attempt.stage()?, attempt.command(None)?);
    command.env(CONCLUDE_VARIABLE, "later").stdin(OwnedFd::from(theirs)).stdout(Stdio::null());
    let mut child = step.descendants.start(command, &reach, step.confine.as_ref())?;
    let pid = child.id() as i32;

    thread::spawn(move || {
        let mut watch = StopDetector::default();
        while !watch.has_stayed_stopped(pid, PERIOD) {
            thread::sleep(PERIOD);
        }
        eprintln!("the module was stopped, and made no progress");
        process::exit(1)
    });
    let (mut reports, host) = (BufReader::new(ours.try_clone()?), step.host.clone());
    thread::spawn(move || {
        while let Ok(v1::FromWorker { body }) = read_frame(&mut reports) {
            if let Some(v1::from_worker::Body::ProofLog(_)) = body {
                eprintln!("the module reported a proof log, which only Covey's own applications have");
                process::exit(1);
            }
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

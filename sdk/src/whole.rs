//! All stages of a job in one process, for a task of a batch. The hub's workers would cost more than an easy input.
//!
//! There is no pool, so the application must come to its answer without tasks.

use std::{
    ffi::OsStr,
    fs::File,
    io::{self, Write},
    os::unix::ffi::OsStrExt,
    process,
    sync::mpsc,
    thread,
};

use covey_proto::v1::{self, from_worker::Body};

use crate::{
    Application, Digest, Ending, Error, Item, Job, Order, Report, Reporter,
    serve::{encode, next_order},
    wire::{Incoming, Outgoing, unexpected},
};

/// The host knows no digest of the prepared input. So that is mixed into the items' keys instead.
const TOPIC: Digest = [0; 32];

enum Event {
    Order(Order),
    Answer(Vec<u8>),
}

pub(crate) fn run(
    application: &dyn Application,
    params: &[u8],
    path: &[u8],
    mut input: Incoming,
    output: Outgoing,
) -> Result<(), Error> {
    let (open, mut prepared) = (|| File::open(OsStr::from_bytes(path)), Vec::new());
    let footprint = Some(application.prepare(params, None, &mut open()?, &mut prepared)?.footprint);
    output.send(Body::Done(v1::Done { footprint, ..Default::default() }))?;
    let job = Job::new(params, blake3::hash(&prepared).into());
    let salt = u64::from_le_bytes(std::array::from_fn(|at| job.prepared[at]));
    let salted =
        move |items: Vec<Item>| items.into_iter().map(|it| Item { key: it.key ^ salt, ..it }).collect();

    let (orders, events) = mpsc::sync_channel(16);
    let answers = orders.clone();
    let reporter = Reporter::new(move |report| match report {
        Report::Answer(answer) => _ = answers.send(Event::Answer(answer)),
        Report::Items(items) => _ = output.send(encode(Report::Items(salted(items)), TOPIC)),
        _ => {}
    });
    let mut worker = application.run(job, &mut &prepared[..], reporter)?;
    drop(prepared);
    thread::Builder::new().spawn(move || {
        loop {
            next_order(&mut input, TOPIC).map(|order| orders.send(Event::Order(order)));
        }
    })?;
    let answer = loop {
        match events.recv().map_err(|_| unexpected())? {
            Event::Order(Order::Items(items)) => worker.handle(Order::Items(salted(items)))?,
            Event::Order(order) => worker.handle(order)?,
            Event::Answer(answer) => break answer,
        }
    };
    worker.handle(Order::Lanes(Vec::new()))?;
    let mut result = Vec::new();
    application.check(job, Ending::Answer(&answer), &mut open()?, &mut result)?;
    io::stdout().write_all(&result).and_then(|()| io::stdout().flush())?;
    // Tidying up a large worker takes longer than the kernel does.
    process::exit(0)
}

//! The worker's end of the worker protocol.

use std::{
    io::{self, BufWriter, Write},
    process,
};

use bytes::Bytes;
use covey_proto::{
    CHUNK_BYTES,
    v1::{self, from_worker::Body as Out, open::Operation, to_worker::Body as In},
};
use rustix::process::{Resource, Rlimit};

use crate::{
    Application, Digest, Ending, Error, Item, Job, Order, Report, Reporter,
    wire::{Incoming, Outgoing, connect, unexpected},
};

/// Serves one operation for the host on standard input, which is a socket, and then ends the process.
pub fn serve(application: &dyn Application) -> ! {
    if let Err(error) = connect().and_then(|(input, output)| operate(application, input, output)) {
        eprintln!("{error}");
        process::exit(1);
    }
    process::exit(0)
}

fn operate(application: &dyn Application, mut input: Incoming, output: Outgoing) -> io::Result<()> {
    let Some(In::Open(open)) = input.receive()? else { return Err(unexpected()) };
    if open.memory_limit > 0 {
        let limit = Some(open.memory_limit);
        // This fails only where a tighter limit already holds.
        rustix::process::setrlimit(Resource::Data, Rlimit { current: limit, maximum: limit }).ok();
    }
    let mut writer = BufWriter::with_capacity(CHUNK_BYTES, output.clone());
    let done = match open.operation.ok_or_else(unexpected)? {
        Operation::Prepare(_) => application.prepare(&open.params, &mut input, &mut writer).map(|it| {
            v1::Done { root_task: it.first_task.into(), footprint: Some(it.footprint), ..Default::default() }
        }),
        Operation::Check(check) => {
            let job = Job::new(&open.params, digest(&check.prepared)?);
            let results: Vec<&[u8]> = check.results.iter().map(AsRef::as_ref).collect();
            let ending = check.answer.as_deref().map_or(Ending::AllClosed(&results), Ending::Answer);
            let verdict = application.check(job, ending, &mut input, &mut writer);
            verdict.map(|verdict| v1::Done { verdict, ..Default::default() })
        }
        Operation::Run(prepared) => {
            let job = Job::new(&open.params, digest(&prepared)?);
            return run(application, job, input, output).map_err(io::Error::other);
        }
    };
    writer.flush()?;
    match done {
        Ok(done) => output.send(Out::Done(done)),
        Err(Error::Refused(why)) => output.send(Out::Refused(why)),
        Err(Error::Io(error)) => Err(error),
    }
}

fn run(application: &dyn Application, job: Job, mut input: Incoming, output: Outgoing) -> Result<(), Error> {
    let topic = job.prepared;
    // If the host is gone, the loop below ends the process.
    let reporter = Reporter::new(move |report| drop(output.send(encode(report, topic))));
    let mut worker = application.run(job, &mut input, reporter)?;
    io::copy(&mut input, &mut io::sink())?;
    loop {
        let order = match input.receive() {
            Ok(Some(In::Lanes(lanes))) => Order::Lanes(lanes.lanes),
            Ok(Some(In::Peers(count))) => Order::Peers(count as usize),
            Ok(Some(In::Memory(bytes))) => Order::Memory(bytes),
            Ok(Some(In::Start(start))) => Order::Start(start.ticket, start.input.into()),
            Ok(Some(In::Split(ticket))) => Order::Split(ticket),
            Ok(Some(In::Checkpoint(ticket))) => Order::Checkpoint(ticket),
            Ok(Some(In::Cancel(ticket))) => Order::Cancel(ticket),
            Ok(Some(In::Items(batch))) if batch.topic[..] == topic => {
                let item = |v1::Item { key, rank, body }| Item { key, rank, body: body.into() };
                Order::Items(batch.items.into_iter().map(item).collect())
            }
            Ok(Some(In::Groupcast(body))) => Order::Groupcast(body.into()),
            Ok(Some(In::Multicast(body))) => Order::Multicast(body.into()),
            // Items about another input, and orders that a newer host knows.
            Ok(_) => continue,
            // Leaves at once, since tidying up a large worker takes longer than the kernel does.
            Err(_) => process::exit(0),
        };
        worker.handle(order)?;
    }
}

fn encode(report: Report, topic: Digest) -> Out {
    match report {
        Report::Slots(slots) => Out::Slots(slots as u32),
        Report::Split { ticket, kept, given } => {
            Out::Split(v1::Split { ticket, kept: kept.into(), given: given.into() })
        }
        Report::Unsplittable(ticket) => Out::Unsplittable(ticket),
        Report::Spare(spare) => Out::Spare(spare as u32),
        Report::Checkpoint { ticket, input } => Out::Checkpoint(v1::Start { ticket, input: input.into() }),
        Report::Closed { ticket, result } => Out::Closed(v1::Closed { ticket, result: result.into() }),
        Report::Returned(ticket) => Out::Returned(ticket),
        Report::Answer(answer) => Out::Answer(answer.into()),
        Report::Items(items) => {
            let item = |Item { key, rank, body }| v1::Item { key, rank, body: body.into() };
            Out::Items(v1::Items {
                topic: Bytes::from_owner(topic),
                items: items.into_iter().map(item).collect(),
            })
        }
        Report::Groupcast(body) => Out::Groupcast(body.into()),
        Report::Multicast(body) => Out::Multicast(body.into()),
        Report::Sense(sensor, value) => Out::Sense(v1::Sense { sensor: sensor.into(), value }),
        Report::Count(name, amount) => {
            Out::Counters(v1::Counters { amounts: [(name.into(), amount)].into() })
        }
    }
}

fn digest(bytes: &[u8]) -> io::Result<Digest> {
    bytes.try_into().map_err(|_| unexpected())
}

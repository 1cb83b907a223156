//! The worker's end of the worker protocol.

use std::{
    cell::RefCell,
    io::{self, BufWriter, Read, Write},
    iter, process,
    time::Duration,
};

use bytes::Bytes;
use covey_platform::process::{limit_memory, lower_priority};
use covey_proto::{
    CHUNK_BYTES, MAX_AUXILIARY_BYTES,
    v1::{self, from_worker::Body as Out, open::Operation, to_worker::Body as In},
};

use crate::{
    Application, Digest, Ending, Error, Item, Job, Order, Progress, Report, Reporter, State, Trail, whole,
    wire::{Incoming, Outgoing, attach, connect, unexpected},
};

/// Serves one operation for the host on standard input, which is a socket, and then ends the process.
pub fn serve(application: &dyn Application) -> ! {
    // Tidying up a large worker takes longer than the kernel does.
    let exit = || process::exit(0);
    let served = connect().and_then(|(mut input, output)| {
        let open = receive_open(&mut input)?;
        if open.memory_limit > 0 {
            limit_memory(open.memory_limit);
        }
        operate(application, open, (input, output), exit)
    });
    if let Err(error) = served {
        eprintln!("{error}");
        process::exit(1);
    }
    process::exit(0)
}

/// Serves one operation for a host in the same process, and returns once the operation or the stream has ended.
pub fn serve_stream(
    application: &dyn Application,
    read: impl Read + Send + 'static,
    write: impl Write + Send + 'static,
) -> io::Result<()> {
    let (mut input, output) = attach(read, write);
    operate(application, receive_open(&mut input)?, (input, output), || {})
}

fn receive_open(input: &mut Incoming) -> io::Result<v1::Open> {
    if let Some(In::Open(open)) = input.receive()? { Ok(open) } else { Err(unexpected()) }
}

/// `on_hangup` is called when the host of a run has gone, before the worker is dropped.
fn operate(
    application: &dyn Application,
    open: v1::Open,
    (mut input, output): (Incoming, Outgoing),
    on_hangup: fn(),
) -> io::Result<()> {
    let mut writer = BufWriter::with_capacity(CHUNK_BYTES, output.clone());
    let mut auxiliary =
        vec![0; open.auxiliary_bytes.filter(|bytes| *bytes <= MAX_AUXILIARY_BYTES).unwrap_or(0) as usize];
    input.read_exact(&mut auxiliary)?;
    let auxiliary = open.auxiliary_bytes.map(|_| &auxiliary[..]);
    let done = match open.operation.ok_or_else(unexpected)? {
        _ if open.auxiliary_bytes > Some(MAX_AUXILIARY_BYTES) => Err(Error::Refused(format!(
            "the job's second file passes the limit of {} GiB: compress it",
            MAX_AUXILIARY_BYTES >> 30
        ))),
        Operation::Confirm(result) => application
            .confirm(&open.params, auxiliary.unwrap_or(&result), &mut input)
            .map(|()| v1::Done::default()),
        Operation::Prepare(_) => {
            application.prepare(&open.params, auxiliary, &mut input, &mut writer).map(|it| v1::Done {
                remark: it.remark,
                root_task: it.first_task.into(),
                footprint: Some(it.footprint),
                keeps_snapshot: it.keeps_snapshot,
                keeps_proof_log: it.keeps_proof_log,
                ..Default::default()
            })
        }
        Operation::Snapshot(snapshot) => {
            let job = Job::new(&open.params, digest(&snapshot.prepared)?);
            let (open, closed) = (&slices(&snapshot.open), &slices(&snapshot.closed));
            let state = State { open, closed, answer: snapshot.answer.as_deref() };
            application.recap(job, state, &mut input, &mut writer).map(|()| v1::Done::default())
        }
        Operation::Whole(path) => {
            return whole::run(application, &open.params, &path, input, output).map_err(io::Error::other);
        }
        Operation::Check(check) => {
            let job = Job { annex: auxiliary, ..Job::new(&open.params, digest(&check.prepared)?) };
            let results = slices(&check.results);
            let ending = check.answer.as_deref().map_or(Ending::AllClosed(&results), Ending::Answer);
            let verdict = match check.has_proof_log {
                true => with_proof_log(&check.closers, input, |input, proof_log| {
                    application.audit(job, ending, input, proof_log, &mut writer)
                }),
                false => application.check(job, ending, &mut input, &mut writer),
            };
            verdict.map(|verdict| v1::Done { verdict, ..Default::default() })
        }
        Operation::Salvage(prepared) => {
            let job = Job { annex: auxiliary, ..Job::new(&open.params, digest(&prepared)?) };
            with_proof_log(&[], input, |input, proof_log| application.salvage(job, input, proof_log))
                .and_then(|items| Ok(output.send(encode(Report::Items(items), job.prepared))?))
                .map(|()| v1::Done::default())
        }
        Operation::Run(prepared) => {
            let job = Job::new(&open.params, digest(&prepared)?);
            return run(application, job, (input, output), on_hangup).map_err(io::Error::other);
        }
    };
    writer.flush()?;
    match done {
        Ok(done) => output.send(Out::Done(done)),
        Err(Error::Refused(why)) => output.send(Out::Refused(why)),
        Err(Error::Blamed(why, author)) => output
            .send(Out::Blame(v1::Blame { why, peer: author.map(Bytes::from_owner).unwrap_or_default() })),
        Err(Error::Io(error)) => Err(error),
    }
}

fn with_proof_log<T>(
    closers: &[Bytes],
    input: Incoming,
    read: impl FnOnce(&mut dyn Read, &mut Trail) -> Result<T, Error>,
) -> Result<T, Error> {
    /// The input and the proof log come over one socket.
    struct Turn<'a>(&'a RefCell<Incoming>);
    impl Read for Turn<'_> {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            self.0.borrow_mut().read(buffer)
        }
    }
    // It can take hours, beside the control plane.
    lower_priority();
    let input = RefCell::new(input);
    let next = || {
        io::copy(&mut Turn(&input), &mut io::sink())?;
        let Some(In::Fragment(v1::Fragment { peer, data })) = input.borrow_mut().receive()? else {
            return Err(unexpected());
        };
        Ok(digest(&peer).ok().map(|author| (author, data.into())))
    };
    let closers = closers.iter().map(|key| digest(key)).collect::<io::Result<_>>()?;
    let mut proof_log = Trail::new(iter::from_fn(|| next().transpose()), closers);
    read(&mut Turn(&input), &mut proof_log)
}

fn run(
    application: &dyn Application,
    job: Job,
    (mut input, output): (Incoming, Outgoing),
    on_hangup: fn(),
) -> Result<(), Error> {
    let generation = job.prepared;
    // If the host is gone, the loop below ends.
    let reporter = Reporter::new(move |report| drop(output.send(encode(report, generation))));
    let mut worker = application.run(job, &mut input, reporter)?;
    io::copy(&mut input, &mut io::sink())?;
    while let Ok(message) = input.receive() {
        decode(message, generation).map_or(Ok(()), |order| worker.handle(order))?;
    }
    on_hangup();
    Ok(())
}

/// `None` for items about another input, and for orders that a newer host knows.
pub(crate) fn decode(message: Option<In>, generation: Digest) -> Option<Order> {
    Some(match message? {
        In::Slots(slots) => Order::Lanes(slots.slots),
        In::Peers(count) => Order::Peers(count as usize),
        In::Memory(bytes) => Order::Memory(bytes),
        In::Start(start) => Order::Start(start.ticket, start.input.into()),
        In::Split(ticket) => Order::Split(ticket),
        In::Checkpoint(ticket) => Order::Checkpoint(ticket),
        In::Cancel(ticket) => Order::Cancel(ticket),
        In::Items(batch) if batch.generation[..] == generation => {
            let item = |v1::Item { key, rank, body }| Item { key, rank, body: body.into() };
            Order::Items(batch.items.into_iter().map(item).collect())
        }
        In::Groupcast(body) => Order::Groupcast(body.into()),
        In::Multicast(body) => Order::Multicast(body.into()),
        In::Derived(derived) if derived.kind >= covey_proto::DERIVED_KINDS => {
            Order::Increment(derived.body.into())
        }
        In::Derived(derived) => Order::Derived(derived.kind.try_into().ok()?, derived.body.into()),
        In::Progress(v1::JobProgress { closed, per_second, running_millis }) => {
            Order::Progress(Progress { closed, per_second, running: Duration::from_millis(running_millis) })
        }
        In::Response(v1::Response { body: Some(v1::response::Body::Aggregate(it)), .. }) => {
            Order::Aggregation(it.name, it.value)
        }
        _ => return None,
    })
}

pub(crate) fn encode(report: Report, generation: Digest) -> Out {
    match report {
        Report::Slots(slots) => Out::Capacity(slots as u32),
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
                generation: Bytes::from_owner(generation),
                items: items.into_iter().map(item).collect(),
            })
        }
        Report::Groupcast(body) => Out::Groupcast(body.into()),
        Report::Multicast(body) => Out::Multicast(body.into()),
        Report::Trail(fragment) => Out::ProofLog(fragment.into()),
        Report::Derived(kind, body) => Out::Derived(v1::Derived { kind: kind.into(), body: body.into() }),
        Report::Sense(sensor, value) => Out::Sense(v1::Sense { sensor: sensor.into(), value }),
        Report::ReadAggregation(name) => {
            Out::Request(v1::Request { id: 0, body: Some(v1::request::Body::Aggregation(name)) })
        }
        Report::Count(name, amount) => {
            Out::Counters(v1::Counters { amounts: [(name.into(), amount)].into() })
        }
    }
}

fn digest(bytes: &[u8]) -> io::Result<Digest> {
    bytes.try_into().map_err(|_| unexpected())
}

fn slices(all: &[Bytes]) -> Vec<&[u8]> {
    all.iter().map(AsRef::as_ref).collect()
}

//! The worker's end of the worker protocol.

use std::{
    io::{self, BufReader, BufWriter, Read, Write},
    os::{fd::AsFd, unix::net::UnixStream},
    process,
    sync::{Arc, Mutex, PoisonError},
};

use bytes::{Buf, Bytes};
use covey_proto::{
    CHUNK_BYTES,
    v1::{self, from_worker::Body as Out, open::Operation, to_worker::Body as In},
};
use prost::Message;
use rustix::process::{Resource, Rlimit, Signal};
use tokio::signal::unix::{SignalKind, signal};

use crate::{Application, Digest, Ending, Error, Item, Job, MAX_FRAME_BYTES, Order, Report, Reporter};

/// Serves one operation for the host on standard input, which is a socket, and then ends the process.
pub fn serve(application: &dyn Application) -> ! {
    // A thread that died alone would leave its task held for ever.
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("{panic}");
        process::abort();
    }));
    if let Err(error) = connect().and_then(|(input, output)| operate(application, input, output)) {
        eprintln!("{error}");
        process::exit(1);
    }
    process::exit(0)
}

fn connect() -> io::Result<(Incoming, Outgoing)> {
    // The socket's end also stops a worker, but not one that is frozen or busy loading.
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    // Ctrl-C reaches the host too, which may want a last checkpoint. The handler outlives its runtime.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    runtime.block_on(async { signal(SignalKind::interrupt()).map(drop) })?;
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let incoming =
        Incoming { socket: BufReader::new(socket.try_clone()?), chunk: Bytes::new(), ended: false };
    Ok((incoming, Outgoing(Arc::new(Mutex::new(socket)))))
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

fn unexpected() -> io::Error {
    io::Error::other("the host broke the worker protocol")
}

/// Reads messages, and as a [`Read`] the chunks of the input.
struct Incoming {
    socket: BufReader<UnixStream>,
    chunk: Bytes,
    ended: bool,
}

impl Incoming {
    fn receive(&mut self) -> io::Result<Option<In>> {
        let mut length = [0; 4];
        self.socket.read_exact(&mut length)?;
        let length = u32::from_be_bytes(length) as usize;
        if length > MAX_FRAME_BYTES {
            return Err(unexpected());
        }
        let mut frame = vec![0; length];
        self.socket.read_exact(&mut frame)?;
        Ok(v1::ToWorker::decode(Bytes::from(frame))?.body)
    }
}

impl Read for Incoming {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.chunk.is_empty() && !self.ended {
            let Some(In::Chunk(chunk)) = self.receive()? else { return Err(unexpected()) };
            self.ended = chunk.is_empty();
            self.chunk = chunk;
        }
        (&mut self.chunk).reader().read(buffer)
    }
}

/// Sends messages, and as a [`Write`] the chunks of the output.
#[derive(Clone)]
struct Outgoing(Arc<Mutex<UnixStream>>);

impl Outgoing {
    fn send(&self, body: Out) -> io::Result<()> {
        let message = v1::FromWorker { body: Some(body) };
        let mut frame = (message.encoded_len() as u32).to_be_bytes().to_vec();
        message.encode(&mut frame)?;
        self.0.lock().unwrap_or_else(PoisonError::into_inner).write_all(&frame)
    }
}

impl Write for Outgoing {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        let chunk = &data[..data.len().min(CHUNK_BYTES)];
        self.send(Out::Chunk(Bytes::copy_from_slice(chunk)))?;
        Ok(chunk.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

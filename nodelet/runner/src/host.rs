//! The worker's connection to its nodelet, shared by all threads.

use std::{
    collections::BTreeMap,
    io::{self, Read, Write},
    process,
    sync::{Arc, Mutex, mpsc},
    thread,
    time::Duration,
};

use bytes::Bytes;
use covey_core::Digest;
use covey_proto::{
    CHUNK_BYTES,
    v1::{self, from_worker, reply, request, response, to_worker},
};
use covey_sdk::wire::{Incoming, Outgoing, unexpected};

use crate::{Event, lock};

/// How often an attempt that waits for GPUs looks whether it was stopped.
const GPU_POLL: Duration = Duration::from_millis(100);

pub(crate) struct Host {
    outgoing: Outgoing,
    open: Mutex<BTreeMap<u64, mpsc::SyncSender<response::Body>>>,
}

/// The hub has lost a blob, so no peer could have fetched it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct LostBlob(String);

/// A request, until its last response.
struct Exchange<'a> {
    host: &'a Host,
    id: u64,
    responses: mpsc::Receiver<response::Body>,
}

/// The GPUs go back once this is dropped.
pub(crate) struct GpuLoan<'a> {
    exchange: Exchange<'a>,
    pub gpus: v1::LentGpus,
}

impl Drop for GpuLoan<'_> {
    fn drop(&mut self) {
        self.exchange.send(request::Body::Piece(Bytes::new()));
    }
}

/// Turns a response that reports a failure into an error.
fn checked(response: response::Body) -> io::Result<response::Body> {
    match response {
        response::Body::Failure(why) => Err(io::Error::other(why)),
        response::Body::NoRoom(why) => Err(io::Error::new(io::ErrorKind::StorageFull, why)),
        response::Body::Lost(why) => Err(io::Error::other(LostBlob(why))),
        body => Ok(body),
    }
}

impl Host {
    /// Passes all that is no response on to `events`. The process ends when the nodelet hangs up.
    pub fn start(
        mut incoming: Incoming,
        outgoing: Outgoing,
        events: mpsc::Sender<Event>,
    ) -> io::Result<Arc<Self>> {
        let host = Arc::new(Self { outgoing, open: Mutex::default() });
        let listener = host.clone();
        thread::Builder::new().name("host".into()).spawn(move || {
            loop {
                match incoming.receive() {
                    Ok(Some(to_worker::Body::Response(v1::Response { id, body: Some(body) }))) => {
                        let waiting = lock(&listener.open).get(&id).cloned();
                        waiting.map(|waiting| waiting.send(body));
                    }
                    Ok(order) => order.into_iter().for_each(|order| _ = events.send(Event::Order(order))),
                    Err(_) => process::exit(0),
                }
            }
        })?;
        Ok(host)
    }

    pub fn send(&self, report: from_worker::Body) {
        self.outgoing.send(report).ok();
    }

    pub fn call(&self, call: v1::TaskCall) -> io::Result<reply::Body> {
        match self.ask(request::Body::Call(call)).next()? {
            response::Body::Reply(v1::Reply { body: Some(body) }) => Ok(body),
            _ => Err(unexpected()),
        }
    }

    pub fn read_aggregation(&self, name: String) -> io::Result<v1::AggregateValue> {
        match self.ask(request::Body::Aggregation(name)).next()? {
            response::Body::Aggregate(value) => Ok(value),
            _ => Err(unexpected()),
        }
    }

    pub fn fetch(&self, data: &v1::Data, output: &mut impl Write) -> io::Result<()> {
        if data.blob().is_none() {
            return output.write_all(&data.inline);
        }
        self.ask(request::Body::Fetch(data.clone())).receive_pieces(output)
    }

    /// Fails if the nodelet has no code under this key.
    pub fn load_compiled(&self, key: Digest) -> io::Result<Vec<u8>> {
        let mut code = Vec::new();
        self.ask(request::Body::LoadCompiled(Bytes::from_owner(key.0)))
            .receive_pieces(&mut code)
            .map(|()| code)
    }

    pub fn store_compiled(&self, key: Digest, code: &[u8]) -> io::Result<()> {
        let name = v1::CompiledCode { key: Bytes::from_owner(key.0), bytes: code.len() as u64 };
        self.ask(request::Body::StoreCompiled(name)).send_pieces(code).map(drop)
    }

    /// Waits until the GPUs are free. Returns `None` if it is no longer `wanted` before then.
    pub fn borrow_gpus(
        &self,
        needs: &v1::GpuNeeds,
        wanted: impl Fn() -> bool,
    ) -> io::Result<Option<GpuLoan<'_>>> {
        let mut loan = GpuLoan {
            exchange: self.ask(request::Body::BorrowGpus(needs.clone())),
            gpus: Default::default(),
        };
        while wanted() {
            match loan.exchange.responses.recv_timeout(GPU_POLL).map(checked) {
                Ok(Ok(response::Body::Gpus(gpus))) => {
                    loan.gpus = gpus;
                    return Ok(Some(loan));
                }
                Ok(other) => return Err(other.err().unwrap_or_else(unexpected)),
                Err(_) => {}
            }
        }
        Ok(None)
    }

    pub fn load(&self, data: &v1::Data) -> io::Result<Bytes> {
        let mut content = Vec::new();
        self.fetch(data, &mut content).map(|()| content.into())
    }

    /// Returns once the hub has the first `bytes` of the input on its disk.
    pub fn store(&self, input: impl Read, bytes: u64) -> io::Result<v1::Data> {
        let mut input = input.take(bytes);
        let digest = self.ask(request::Body::Store(bytes)).send_pieces(&mut input)?;
        Ok(v1::Data { digest, bytes: bytes - input.limit(), inline: Bytes::new() })
    }

    fn ask(&self, body: request::Body) -> Exchange<'_> {
        let (id, (sender, responses)) = (fastrand::u64(..), mpsc::sync_channel(4));
        lock(&self.open).insert(id, sender);
        let exchange = Exchange { host: self, id, responses };
        exchange.send(body);
        exchange
    }
}

impl Exchange<'_> {
    fn send(&self, body: request::Body) {
        self.host.send(from_worker::Body::Request(v1::Request { id: self.id, body: Some(body) }));
    }

    /// Returns the digest that the nodelet answers with.
    fn send_pieces(&self, mut input: impl Read) -> io::Result<Bytes> {
        loop {
            let mut piece = Vec::new();
            let read = input.by_ref().take(CHUNK_BYTES as u64).read_to_end(&mut piece);
            self.send(request::Body::Piece(if read.is_ok() { piece.into() } else { Bytes::new() }));
            if read? == 0 {
                return self.next_piece();
            }
        }
    }

    fn receive_pieces(&self, output: &mut impl Write) -> io::Result<()> {
        loop {
            match self.next_piece()? {
                piece if piece.is_empty() => return Ok(()),
                piece => output.write_all(&piece)?,
            }
        }
    }

    fn next(&self) -> io::Result<response::Body> {
        checked(self.responses.recv().map_err(io::Error::other)?)
    }

    fn next_piece(&self) -> io::Result<Bytes> {
        if let response::Body::Piece(piece) = self.next()? { Ok(piece) } else { Err(unexpected()) }
    }
}

impl Drop for Exchange<'_> {
    fn drop(&mut self) {
        lock(&self.host.open).remove(&self.id);
    }
}

//! What a step's worker asks of its nodelet: blobs in and out, and calls to the hub.

use std::{collections::BTreeMap, sync::Mutex};

use bytes::Bytes;
use covey_proto::{
    CHUNK_BYTES, INLINE_BYTES,
    v1::{self, from_worker::Body as Out, reply, request, response},
};
use tokio::sync::mpsc;

use super::wire::Reports;
use crate::history::AttemptFailure;

/// Why an attempt has no output.
pub(super) enum Stop {
    Failed(AttemptFailure),
    /// The hub says that another attempt is the current one.
    Fenced,
    /// The machine has no room for it.
    Unfit(String),
}

pub(super) struct Requests {
    reports: Reports,
    /// Each request gets the pieces of one blob at the most.
    open: Mutex<BTreeMap<u64, mpsc::UnboundedSender<response::Body>>>,
}

struct Exchange<'a> {
    id: u64,
    reports: &'a Reports,
    responses: mpsc::UnboundedReceiver<response::Body>,
}

impl Requests {
    pub fn new(reports: Reports) -> Self {
        Self { reports, open: Mutex::default() }
    }

    pub fn handle_response(&self, v1::Response { id, body }: v1::Response) {
        if let Some((exchange, body)) = self.open.lock().unwrap().get(&id).zip(body) {
            exchange.send(body).ok();
        }
    }

    pub async fn call(&self, call: v1::TaskCall) -> Result<reply::Body, Stop> {
        match self.ask(request::Body::Call(call)).next().await? {
            response::Body::Reply(v1::Reply { body: Some(body) }) => Ok(body),
            other => panic!("the response to a call is {other:?}"),
        }
    }

    pub async fn load(&self, data: &v1::Data) -> Result<Bytes, Stop> {
        if data.blob().is_none() {
            return Ok(data.inline.clone());
        }
        let (mut exchange, mut content) = (self.ask(request::Body::Fetch(data.clone())), Vec::new());
        loop {
            match exchange.next_piece().await? {
                piece if piece.is_empty() => return Ok(content.into()),
                piece => content.extend_from_slice(&piece),
            }
        }
    }

    /// Short content stays in place.
    pub async fn store(&self, content: Bytes) -> Result<v1::Data, Stop> {
        if content.len() <= INLINE_BYTES {
            return Ok(v1::Data::in_place(content));
        }
        self.store_as_blob(content).await
    }

    pub async fn store_as_blob(&self, content: Bytes) -> Result<v1::Data, Stop> {
        let mut exchange = self.ask(request::Body::Store(content.len() as u64));
        content
            .chunks(CHUNK_BYTES)
            .for_each(|piece| exchange.send(request::Body::Piece(content.slice_ref(piece))));
        exchange.send(request::Body::Piece(Bytes::new()));
        Ok(v1::Data {
            digest: exchange.next_piece().await?,
            bytes: content.len() as u64,
            inline: Bytes::new(),
        })
    }

    fn ask(&self, body: request::Body) -> Exchange<'_> {
        let (id, (sender, responses)) = (fastrand::u64(..), mpsc::unbounded_channel());
        let mut open = self.open.lock().unwrap();
        open.retain(|_, exchange| !exchange.is_closed());
        open.insert(id, sender);
        let exchange = Exchange { id, reports: &self.reports, responses };
        exchange.send(body);
        exchange
    }
}

impl Exchange<'_> {
    fn send(&self, body: request::Body) {
        self.reports.send(Out::Request(v1::Request { id: self.id, body: Some(body) }));
    }

    async fn next(&mut self) -> Result<response::Body, Stop> {
        match self.responses.recv().await.expect("an open exchange keeps its sender") {
            response::Body::Failure(why) => Err(Stop::Failed(AttemptFailure::Refused(why))),
            response::Body::Lost(_) => Err(Stop::Failed(AttemptFailure::LostInput)),
            response::Body::NoRoom(why) => Err(Stop::Unfit(why)),
            body => Ok(body),
        }
    }

    async fn next_piece(&mut self) -> Result<Bytes, Stop> {
        match self.next().await? {
            response::Body::Piece(piece) => Ok(piece),
            other => panic!("the response about a blob is {other:?}"),
        }
    }
}

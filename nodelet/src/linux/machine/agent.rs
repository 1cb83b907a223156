//! The site inside a virtual machine, as a service for the nodelet outside.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard},
};

use covey_proto::v1::{self, Call, Chunk, Empty, Launch, Piece, ProgramEvent, program_event::Body};
use futures::{
    FutureExt, StreamExt,
    stream::{self, BoxStream},
};
use tokio::net::UnixStream;
use tonic::{Request, Response, Status, Streaming};

use super::bridge;
use crate::linux::{Doorway, Sandboxing, Site, Tenant};

#[derive(Default)]
struct Desk {
    doorways: BTreeMap<u64, Doorway>,
    /// Calls and workers' inputs that the host has yet to pick up.
    waiting: BTreeMap<u64, UnixStream>,
}

#[derive(Clone)]
pub(super) struct Agent {
    site: Site,
    desk: Arc<Mutex<Desk>>,
}

/// Takes a program off the desk when its stream of tidings is dropped.
struct Entry(Agent, u64);

impl Drop for Entry {
    fn drop(&mut self) {
        let mut desk = self.0.desk();
        desk.doorways.remove(&self.1);
        desk.waiting.remove(&self.1);
    }
}

impl Agent {
    pub fn new(site: Site) -> Self {
        Self { site, desk: Arc::default() }
    }

    fn desk(&self) -> MutexGuard<'_, Desk> {
        self.desk.lock().expect("a panic ends the process")
    }
}

#[tonic::async_trait]
impl v1::guest_server::Guest for Agent {
    type RunStream = BoxStream<'static, Result<ProgramEvent, Status>>;
    type CarryStream = BoxStream<'static, Result<Chunk, Status>>;

    async fn ping(&self, _: Request<Empty>) -> Result<Response<Empty>, Status> {
        Ok(Response::new(Empty {}))
    }

    async fn run(&self, launch: Request<Launch>) -> Result<Response<Self::RunStream>, Status> {
        let Tenant { stdio, calls, doorway, end, .. } =
            self.site.start(launch.into_inner(), Sandboxing::Full).await?;
        let number = fastrand::u64(..);
        self.desk().doorways.insert(number, doorway);
        self.desk().waiting.extend(stdio.map(|socket| (number, socket)));
        let entry = Entry(self.clone(), number);
        let calls = calls.map(move |(service, socket)| {
            let number = fastrand::u64(..);
            entry.0.desk().waiting.insert(number, socket);
            Body::Call(Call { number, service })
        });
        let bodies = stream::iter([Body::Started(number)])
            .chain(stream::select(calls, end.map(Body::Ended).into_stream()));
        Ok(Response::new(bodies.map(|body| Ok(ProgramEvent { body: Some(body) })).boxed()))
    }

    async fn carry(&self, request: Request<Streaming<Piece>>) -> Result<Response<Self::CarryStream>, Status> {
        let (mut pieces, gone) = (request.into_inner(), || Status::not_found("the program has ended"));
        let Piece { number, service, .. } = pieces.message().await?.ok_or_else(gone)?;
        let socket = if service.is_empty() {
            self.desk().waiting.remove(&number).ok_or_else(gone)?
        } else {
            let doorway = self.desk().doorways.get(&number).cloned().ok_or_else(gone)?;
            doorway(service).await?
        };
        let (reader, writer) = socket.into_split();
        let written =
            tokio::spawn(async move { bridge::write(writer, &mut pieces, |piece| piece.data).await });
        let replies = bridge::read(reader).chain(written.into_stream().filter_map(async |_| None));
        Ok(Response::new(replies.map(|data| Ok(Chunk { data })).boxed()))
    }
}

//! The gRPC service inside a virtual machine, through which the nodelet outside starts programs there.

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

use super::{bridge, exit::encode};
use crate::{ProcessHandle, SandboxLevel, ServiceConnector, Supervisor};

/// What the host can connect to, by the numbers that it was given in events.
#[derive(Default)]
struct Registry {
    connectors: BTreeMap<u64, ServiceConnector>,
    /// Calls and workers' inputs that the host has yet to pick up.
    waiting: BTreeMap<u64, UnixStream>,
}

#[derive(Clone)]
pub(super) struct Agent {
    supervisor: Supervisor,
    registry: Arc<Mutex<Registry>>,
}

/// Removes a program from the registry when its stream of events is dropped.
struct Entry(Agent, u64);

impl Drop for Entry {
    fn drop(&mut self) {
        let mut registry = self.0.registry();
        registry.connectors.remove(&self.1);
        registry.waiting.remove(&self.1);
    }
}

impl Agent {
    pub fn new(supervisor: Supervisor) -> Self {
        Self { supervisor, registry: Arc::default() }
    }

    fn registry(&self) -> MutexGuard<'_, Registry> {
        self.registry.lock().expect("a panic ends the process")
    }
}

#[tonic::async_trait]
impl v1::guest_server::Guest for Agent {
    type RunStream = BoxStream<'static, Result<ProgramEvent, Status>>;
    type ForwardStream = BoxStream<'static, Result<Chunk, Status>>;

    async fn ping(&self, _: Request<Empty>) -> Result<Response<Empty>, Status> {
        Ok(Response::new(Empty {}))
    }

    async fn run(&self, launch: Request<Launch>) -> Result<Response<Self::RunStream>, Status> {
        let ProcessHandle { stdio, calls, connector, exit, .. } =
            self.supervisor.start(launch.into_inner(), SandboxLevel::Full).await?;
        let number = fastrand::u64(..);
        self.registry().connectors.insert(number, connector);
        self.registry().waiting.extend(stdio.map(|socket| (number, socket)));
        let entry = Entry(self.clone(), number);
        let calls = calls.map(move |(service, socket)| {
            let number = fastrand::u64(..);
            entry.0.registry().waiting.insert(number, socket);
            Body::Call(Call { number, service })
        });
        let bodies = stream::iter([Body::Started(number)])
            .chain(stream::select(calls, exit.map(encode).map(Body::Exit).into_stream()));
        Ok(Response::new(bodies.map(|body| Ok(ProgramEvent { body: Some(body) })).boxed()))
    }

    async fn forward(
        &self,
        request: Request<Streaming<Piece>>,
    ) -> Result<Response<Self::ForwardStream>, Status> {
        let (mut pieces, gone) = (request.into_inner(), || Status::not_found("the program has ended"));
        let Piece { number, service, .. } = pieces.message().await?.ok_or_else(gone)?;
        let socket = if service.is_empty() {
            self.registry().waiting.remove(&number).ok_or_else(gone)?
        } else {
            let connector = self.registry().connectors.get(&number).cloned().ok_or_else(gone)?;
            connector(service).await?
        };
        let (reader, writer) = socket.into_split();
        let written =
            tokio::spawn(async move { bridge::write(writer, &mut pieces, |piece| piece.data).await });
        let replies = bridge::read(reader).chain(written.into_stream().filter_map(async |_| None));
        Ok(Response::new(replies.map(|data| Ok(Chunk { data })).boxed()))
    }
}

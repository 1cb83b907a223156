//! A simulated worker's end of its socket.

use bytes::Bytes;
use covey_proto::{
    CHUNK_BYTES,
    v1::{self, from_worker::Body as Out, to_worker::Body as In},
};
use futures::{SinkExt, StreamExt};
use prost::Message;
use tokio::{
    io::{DuplexStream, ReadHalf},
    sync::mpsc,
};
use tokio_util::codec::{FramedRead, FramedWrite, LengthDelimitedCodec};

use crate::runtime::trace;

pub(super) struct Wire {
    orders: FramedRead<ReadHalf<DuplexStream>, LengthDelimitedCodec>,
    reports: Reports,
}

/// Sending never waits. A worker reports a few times a second, for a run's short time.
#[derive(Clone)]
pub(super) struct Reports(mpsc::UnboundedSender<Out>);

impl Reports {
    pub fn send(&self, report: Out) {
        self.0.send(report).ok();
    }

    pub fn send_output(&self, output: Bytes) {
        output.chunks(CHUNK_BYTES).for_each(|chunk| self.send(Out::Chunk(output.slice_ref(chunk))));
    }
}

impl Wire {
    /// Also returns the future that writes the reports. It ends once they are all written, and no more can come.
    pub fn new(socket: DuplexStream) -> (Self, impl Future<Output = ()>) {
        let ((read, write), (reports, mut waiting)) = (tokio::io::split(socket), mpsc::unbounded_channel());
        let writing = async move {
            let mut frames = FramedWrite::new(write, LengthDelimitedCodec::new());
            while let Some(report) = waiting.recv().await {
                if !matches!(report, Out::Pong(_) | Out::Chunk(_)) {
                    tracing::trace!("report {:.400}", format!("{report:?}"));
                }
                let frame = Bytes::from(v1::FromWorker { body: Some(report) }.encode_to_vec());
                trace(&frame);
                frames.send(frame).await.ok();
            }
        };
        (
            Self { orders: FramedRead::new(read, LengthDelimitedCodec::new()), reports: Reports(reports) },
            writing,
        )
    }

    pub fn reports(&self) -> Reports {
        self.reports.clone()
    }

    /// The next order that is no ping. `None` once the host has gone. It may be cancelled.
    pub async fn receive(&mut self) -> Option<In> {
        loop {
            match v1::ToWorker::decode(self.orders.next().await?.ok()?.freeze()).ok()?.body? {
                In::Ping(empty) => self.reports.send(Out::Pong(empty)),
                order @ In::Chunk(_) => return Some(order),
                order => {
                    tracing::trace!("order {:.400}", format!("{order:?}"));
                    return Some(order);
                }
            }
        }
    }

    pub async fn read_input(&mut self) -> Option<Bytes> {
        let mut input = Vec::new();
        loop {
            match self.receive().await? {
                In::Chunk(chunk) if chunk.is_empty() => return Some(input.into()),
                In::Chunk(chunk) => input.extend_from_slice(&chunk),
                _ => return None,
            }
        }
    }

    /// Returns whether the input is the expected one. Like a parser, it stops at the first wrong piece.
    pub async fn read_expecting(&mut self, mut expected: Bytes) -> Option<bool> {
        loop {
            match self.receive().await? {
                In::Chunk(chunk) if chunk.is_empty() => return Some(expected.is_empty()),
                In::Chunk(chunk) if expected.starts_with(&chunk) => expected = expected.slice(chunk.len()..),
                _ => return Some(false),
            }
        }
    }
}

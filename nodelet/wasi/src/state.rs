//! What belongs to one run of a program, and the limit on its memory.

use std::{
    fmt, io,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use bytes::Bytes;
use tokio::sync::{mpsc, oneshot};
use wasmtime::ResourceLimiter;
use wasmtime_wasi::p1::WasiP1Ctx;

/// What a table's entry takes.
const ENTRY_BYTES: usize = 8;
/// Far more than a compiler emits, which is one entry for each function whose address is taken.
const MAX_TABLE_ENTRIES: usize = 10_000_000;

/// What a program asks of its host, with the way back for the answer.
pub(crate) enum Request {
    Call(Vec<u8>, oneshot::Sender<io::Result<Vec<u8>>>),
    Checkpoint(oneshot::Sender<bool>),
}

pub(crate) struct State {
    pub wasi: WasiP1Ctx,
    pub requests: mpsc::Sender<Request>,
    /// What the program has not yet read of the last call's reply.
    pub reply: Bytes,
    /// The bytes that the program has asked for. It can give none back.
    pub memory: Arc<AtomicU64>,
    memory_limit: u64,
}

#[derive(Debug)]
pub(crate) struct OverLimit;

impl fmt::Display for OverLimit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("the program has passed its limit of memory")
    }
}

impl std::error::Error for OverLimit {}

impl State {
    pub fn new(wasi: WasiP1Ctx, memory_limit: Option<u64>, requests: mpsc::Sender<Request>) -> Self {
        let memory_limit = memory_limit.unwrap_or(u64::MAX);
        Self { wasi, requests, reply: Bytes::new(), memory: Arc::default(), memory_limit }
    }

    /// A program that passes its limit is ended, as a native one is, so that it cannot hide why it fails.
    fn grow(&self, bytes: usize) -> wasmtime::Result<bool> {
        let total = self.memory.fetch_add(bytes as u64, Relaxed) + bytes as u64;
        if total > self.memory_limit { Err(OverLimit.into()) } else { Ok(true) }
    }
}

impl ResourceLimiter for State {
    fn memory_growing(&mut self, now: usize, wanted: usize, most: Option<usize>) -> wasmtime::Result<bool> {
        let is_possible = wanted <= most.unwrap_or(usize::MAX).min(1 << 32);
        if is_possible { self.grow(wanted - now) } else { Ok(false) }
    }

    fn table_growing(&mut self, now: usize, wanted: usize, most: Option<usize>) -> wasmtime::Result<bool> {
        let is_possible = wanted <= most.unwrap_or(usize::MAX).min(MAX_TABLE_ENTRIES);
        if is_possible { self.grow((wanted - now) * ENTRY_BYTES) } else { Ok(false) }
    }
}

//! What a program can import: WASI preview 1, and `covey.checkpoint`.
//!
//! No program has a socket. Two of the functions for sockets carry the SDK's calls instead: `sock_send` makes a
//! call and gives the length of its reply, and `sock_recv` reads that.

use std::ops::Range;

use covey_platform::calls::WASI_DESCRIPTOR;
use tokio::sync::oneshot;
use wasmtime::{Caller, Engine, Extern, Linker, Result, format_err};
use wasmtime_wasi::I32Exit;

use crate::state::{Request, State};

const WASI: &str = "wasi_snapshot_preview1";
/// A search's task and the half that it gives away may have 1 MiB each, and an operation on a space 3 MiB.
const MAX_CALL_BYTES: usize = 4 << 20;

/// WASI's codes of errors.
const SUCCESS: i32 = 0;
const IO_ERROR: i32 = 29;
const TOO_LONG: i32 = 35;
const NO_SOCKET: i32 = 57;

pub(crate) fn linker(engine: &Engine) -> Result<Linker<State>> {
    let mut linker = Linker::new(engine);
    wasmtime_wasi::p1::add_to_linker_async(&mut linker, |state: &mut State| &mut state.wasi)?;
    linker.allow_shadowing(true);
    // Wasmtime's own refuses codes from 126 on. As on Unix, only the last byte counts.
    linker.func_wrap(WASI, "proc_exit", |code: i32| Result::<()>::Err(I32Exit(code & 255).into()))?;
    linker.func_wrap_async(WASI, "sock_send", |caller, args| Box::new(send(caller, args)))?;
    linker.func_wrap(WASI, "sock_recv", receive)?;
    linker.func_wrap_async("covey", "checkpoint", |caller: Caller<State>, ()| {
        let requests = caller.data().requests.clone();
        Box::new(async move {
            let (reply, answer) = oneshot::channel();
            requests.send(Request::Checkpoint(reply)).await.ok();
            if answer.await == Ok(true) { SUCCESS } else { IO_ERROR }
        })
    })?;
    Ok(linker)
}

fn memory<'a>(caller: &'a mut Caller<State>) -> Result<(&'a mut [u8], &'a mut State)> {
    let memory = caller.get_export("memory").and_then(Extern::into_memory);
    Ok(memory.ok_or_else(|| format_err!("the program exports no memory"))?.data_and_store_mut(caller))
}

fn span(memory: &[u8], start: u32, length: u32) -> Result<Range<usize>> {
    let span = start as usize..start as usize + length as usize;
    (span.end <= memory.len())
        .then_some(span)
        .ok_or_else(|| format_err!("an address is outside the program's memory"))
}

/// The bytes that the first of a list of buffers covers. The SDK passes no more than one.
fn first_buffer(memory: &[u8], list: u32) -> Result<Range<usize>> {
    let numbers = memory[span(memory, list, 8)?].as_chunks().0;
    span(memory, u32::from_le_bytes(numbers[0]), u32::from_le_bytes(numbers[1]))
}

fn store_count(memory: &mut [u8], place: u32, count: usize) -> Result<i32> {
    let place = span(memory, place, 4)?;
    memory[place].copy_from_slice(&(count as u32).to_le_bytes());
    Ok(SUCCESS)
}

async fn send(
    mut caller: Caller<'_, State>,
    (socket, list, buffers, _, count): (u32, u32, u32, u32, u32),
) -> Result<i32> {
    if (socket, buffers) != (WASI_DESCRIPTOR, 1) {
        return Ok(NO_SOCKET);
    }
    let (memory, state) = memory(&mut caller)?;
    let (request, (reply, answer)) = (&memory[first_buffer(memory, list)?], oneshot::channel());
    if request.len() > MAX_CALL_BYTES {
        return Ok(TOO_LONG);
    }
    state.requests.send(Request::Call(request.into(), reply)).await.ok();
    let Ok(Ok(reply)) = answer.await else { return Ok(IO_ERROR) };
    state.reply = reply.into();
    store_count(memory, count, state.reply.len())
}

fn receive(
    mut caller: Caller<State>,
    socket: u32,
    list: u32,
    buffers: u32,
    _: u32,
    count: u32,
    _: u32,
) -> Result<i32> {
    if (socket, buffers) != (WASI_DESCRIPTOR, 1) {
        return Ok(NO_SOCKET);
    }
    let (memory, state) = memory(&mut caller)?;
    let buffer = first_buffer(memory, list)?;
    let piece = state.reply.split_to(buffer.len().min(state.reply.len()));
    memory[buffer][..piece.len()].copy_from_slice(&piece);
    store_count(memory, count, piece.len())
}

//! What a running program says to its `covey` process. `runtime/program.c` is the other side.
//!
//! Every message starts with four numbers of 64 bits. The first message has the length of the WebAssembly, and then that.

use std::{
    io::{self, Read},
    ops::Range,
};

use bytes::Bytes;

use crate::CallId;

/// A program runs only with a `covey` that has the same.
pub const VERSION: u32 = 1;
pub(crate) const MAX_BUFFER_BYTES: u64 = 1 << 30;

/// A part of a task's input.
#[derive(Clone, Debug)]
pub enum Piece {
    Bytes(Bytes),
    Result(CallId, Range<usize>),
}

#[derive(Debug, Default)]
pub struct Call {
    /// Its file and line.
    pub site: String,
    pub result_bytes: usize,
    pub input: Vec<Piece>,
    /// What follows the input if the task needs it: the old content of outputs that it may write only in part.
    pub optional: Vec<Piece>,
}

pub enum Request {
    Call(Call),
    /// The answer is those bytes of the call's result.
    Read(CallId, Range<usize>),
    /// No later request names the call.
    Release(CallId),
    /// The answer is one byte, once all calls have ended.
    Finish,
}

fn numbers(input: &mut impl Read) -> io::Result<[usize; 4]> {
    let mut bytes = [[0; 8]; 4];
    input.read_exact(bytes.as_flattened_mut())?;
    Ok(bytes.map(|number| u64::from_le_bytes(number) as usize))
}

fn content(input: &mut impl Read, length: usize) -> io::Result<Bytes> {
    let mut content = Vec::new();
    content.try_reserve_exact(length)?;
    if input.take(length as u64).read_to_end(&mut content)? < length {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(content.into())
}

/// Empty if the tasks run the program itself.
pub fn read_module(input: &mut impl Read) -> io::Result<Bytes> {
    let [length, ..] = numbers(input)?;
    content(input, length)
}

pub fn read_request(input: &mut impl Read) -> io::Result<Request> {
    match numbers(input)? {
        [1, site_bytes, result_bytes, _] => {
            let mut call = Call {
                site: String::from_utf8_lossy(&content(input, site_bytes)?).into(),
                result_bytes,
                ..Call::default()
            };
            // A piece has its length, whether it is optional, the call that it is from plus one, and its offset there.
            while let [length @ (1..), is_optional, source, offset] = numbers(input)? {
                let piece = match source.checked_sub(1) {
                    Some(source) => Piece::Result(source, offset..offset.saturating_add(length)),
                    None => Piece::Bytes(content(input, length)?),
                };
                if is_optional == 0 { &mut call.input } else { &mut call.optional }.push(piece);
            }
            Ok(Request::Call(call))
        }
        [2, call, offset, length] => Ok(Request::Read(call, offset..offset.saturating_add(length))),
        [3, call, ..] => Ok(Request::Release(call)),
        [4, ..] => Ok(Request::Finish),
        _ => Err(io::ErrorKind::InvalidData.into()),
    }
}

//! The frames of the worker protocol, without an async runtime. Not part of the public interface.

use std::{
    io::{self, BufReader, Read, Write},
    process,
    sync::{Arc, Mutex, PoisonError},
};

use bytes::{Buf, Bytes};
use covey_proto::{
    CHUNK_BYTES,
    v1::{self, from_worker::Body as Out, to_worker::Body as In},
};
use prost::Message;

use crate::MAX_FRAME_BYTES;

/// Makes this process a worker of the host on standard input, which is a socket.
pub fn connect() -> io::Result<(Incoming, Outgoing)> {
    // A thread that died alone would leave its task held for ever.
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("{panic}");
        process::abort();
    }));
    covey_platform::process::become_worker()?;
    let socket = covey_platform::stream::from_stdin()?;
    Ok(attach(socket.try_clone()?, socket))
}

pub(crate) fn attach(
    read: impl Read + Send + 'static,
    write: impl Write + Send + 'static,
) -> (Incoming, Outgoing) {
    let (socket, outgoing) = (Box::new(BufReader::new(read)), Outgoing(Arc::new(Mutex::new(write))));
    (Incoming { socket, pongs: outgoing.clone(), chunk: Bytes::new(), ended: false }, outgoing)
}

pub fn read_frame<M: Message + Default>(input: &mut impl Read) -> io::Result<M> {
    let mut length = [0; 4];
    input.read_exact(&mut length)?;
    let length = u32::from_be_bytes(length) as usize;
    if length > MAX_FRAME_BYTES {
        return Err(unexpected());
    }
    let mut frame = vec![0; length];
    input.read_exact(&mut frame)?;
    Ok(M::decode(Bytes::from(frame))?)
}

pub fn frame(message: &impl Message) -> Vec<u8> {
    let mut frame = (message.encoded_len() as u32).to_be_bytes().to_vec();
    message.encode(&mut frame).expect("a vector has room");
    frame
}

pub fn unexpected() -> io::Error {
    io::Error::other("the host broke the worker protocol")
}

/// Reads messages, and as a [`Read`] the chunks of the input.
pub struct Incoming {
    socket: Box<dyn Read + Send>,
    pongs: Outgoing,
    chunk: Bytes,
    ended: bool,
}

impl Incoming {
    /// It answers the host's pings itself, so those show that the caller still takes orders.
    pub fn receive(&mut self) -> io::Result<Option<In>> {
        loop {
            match read_frame::<v1::ToWorker>(&mut self.socket)?.body {
                Some(In::Ping(empty)) => self.pongs.send(Out::Pong(empty))?,
                order => return Ok(order),
            }
        }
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
pub struct Outgoing(Arc<Mutex<dyn Write + Send>>);

impl Outgoing {
    pub fn send(&self, body: Out) -> io::Result<()> {
        let frame = frame(&v1::FromWorker { body: Some(body) });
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

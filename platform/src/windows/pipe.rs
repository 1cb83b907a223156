//! Named pipes, which stand in for Unix sockets.
//!
//! Windows runs the calls on an ordinary handle one at a time, so a read that waits would hold up every write.
//! All handles here are therefore "overlapped", and each call waits for an event of its own.

use std::{
    fs::File,
    io::{self, Read, Write},
    os::windows::{
        fs::OpenOptionsExt,
        io::{AsRawHandle, OwnedHandle},
    },
    ptr, thread,
    time::{Duration, Instant},
};

use tokio::net::windows::named_pipe::{NamedPipeServer, ServerOptions};
use windows_sys::Win32::{
    Foundation::{
        ERROR_BROKEN_PIPE, ERROR_IO_PENDING, ERROR_NO_DATA, ERROR_PIPE_BUSY, ERROR_PIPE_CONNECTED,
        WAIT_TIMEOUT,
    },
    Storage::FileSystem::{
        FILE_FLAG_FIRST_PIPE_INSTANCE, FILE_FLAG_OVERLAPPED, PIPE_ACCESS_DUPLEX, ReadFile,
        SECURITY_ANONYMOUS, WriteFile,
    },
    System::{
        IO::{CancelIoEx, GetOverlappedResult, OVERLAPPED},
        Pipes::{
            ConnectNamedPipe, CreateNamedPipeW, PIPE_REJECT_REMOTE_CLIENTS, PIPE_UNLIMITED_INSTANCES,
            PeekNamedPipe,
        },
        Threading::{CreateEventW, WaitForSingleObject},
    },
};

use super::{check, own, security::Descriptor, wide};

const BUFFER_BYTES: u32 = 256 << 10;

/// A name that nobody can guess, and so take first. An AppContainer may use only names under `LOCAL`.
pub(super) fn new_name() -> String {
    format!(r"\\.\pipe\LOCAL\covey-{:x}", fastrand::u128(..))
}

fn has_code(error: &io::Error, code: u32) -> bool {
    error.raw_os_error() == Some(code as i32)
}

/// One end of a pipe, for code that blocks.
pub struct Pipe {
    pub(super) handle: OwnedHandle,
    read_timeout: Option<Duration>,
}

impl Pipe {
    /// The handle must be overlapped.
    pub(super) fn new(handle: OwnedHandle) -> Self {
        Self { handle, read_timeout: None }
    }

    /// Makes the end that one caller can connect to. The first one of a name fails if the name is taken.
    pub(super) fn create(name: &str, is_first: bool) -> io::Result<Self> {
        let first = if is_first { FILE_FLAG_FIRST_PIPE_INSTANCE } else { 0 };
        let (name, mode) = (wide(name), PIPE_ACCESS_DUPLEX | FILE_FLAG_OVERLAPPED | first);
        let (kind, most) = (PIPE_REJECT_REMOTE_CLIENTS, PIPE_UNLIMITED_INSTANCES);
        // SAFETY: the name outlives the call, and the handle is new.
        unsafe {
            own(CreateNamedPipeW(name.as_ptr(), mode, kind, most, BUFFER_BYTES, BUFFER_BYTES, 0, ptr::null()))
        }
        .map(Self::new)
    }

    /// While the listener serves another caller, this waits for at most `patience`.
    pub fn open(name: &str, patience: Duration) -> io::Result<Self> {
        let (start, mut options) = (Instant::now(), File::options());
        // The listener could otherwise act as this user.
        options
            .read(true)
            .write(true)
            .custom_flags(FILE_FLAG_OVERLAPPED)
            .security_qos_flags(SECURITY_ANONYMOUS);
        loop {
            match options.open(name) {
                Err(error) if has_code(&error, ERROR_PIPE_BUSY) && start.elapsed() < patience => {
                    thread::sleep(Duration::from_millis(5))
                }
                opened => return opened.map(|file| Self::new(file.into())),
            }
        }
    }

    /// Returns once a caller has connected, even one that has gone again.
    pub(super) fn wait_for_caller(&self) -> io::Result<()> {
        // SAFETY: `complete` keeps the operation alive until it has ended.
        match self
            .complete(None, |operation| unsafe { ConnectNamedPipe(self.handle.as_raw_handle(), operation) })
        {
            Err(error) if has_code(&error, ERROR_PIPE_CONNECTED) || has_code(&error, ERROR_NO_DATA) => Ok(()),
            connected => connected.map(drop),
        }
    }

    pub(super) fn is_connected(&self) -> bool {
        let none = ptr::null_mut();
        // SAFETY: the call is given no buffers.
        unsafe { PeekNamedPipe(self.handle.as_raw_handle(), ptr::null_mut(), 0, none, none, none) != 0 }
    }

    /// Each read fails after this long.
    pub fn with_read_timeout(self, timeout: Duration) -> Self {
        Self { read_timeout: Some(timeout), ..self }
    }

    pub fn try_clone(&self) -> io::Result<Self> {
        self.handle.try_clone().map(Self::new)
    }

    /// Starts an operation, and returns its count of bytes once it has ended.
    fn complete(
        &self,
        timeout: Option<Duration>,
        start: impl FnOnce(*mut OVERLAPPED) -> i32,
    ) -> io::Result<usize> {
        // SAFETY: the call takes no data, and the handle is new.
        let event = unsafe { own(CreateEventW(ptr::null(), 1, 0, ptr::null())) }?;
        let (pipe, mut count) = (self.handle.as_raw_handle(), 0);
        let mut operation = OVERLAPPED { hEvent: event.as_raw_handle(), ..Default::default() };
        let operation = &raw mut operation;
        check(start(operation))
            .or_else(|error| has_code(&error, ERROR_IO_PENDING).then_some(()).ok_or(error))?;
        // SAFETY: the operation lives until `GetOverlappedResult` has waited for its end.
        unsafe {
            let is_late = |timeout: Duration| {
                WaitForSingleObject(event.as_raw_handle(), timeout.as_millis() as u32) == WAIT_TIMEOUT
            };
            let cancelled = timeout.is_some_and(is_late) && CancelIoEx(pipe, operation) != 0;
            check(GetOverlappedResult(pipe, operation, &mut count, 1))
                .map_err(|error| if cancelled { io::ErrorKind::TimedOut.into() } else { error })?;
        }
        Ok(count as usize)
    }
}

impl Read for Pipe {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (pipe, length) = (self.handle.as_raw_handle(), buffer.len().min(BUFFER_BYTES as usize) as u32);
        if length == 0 {
            return Ok(0);
        }
        // SAFETY: `complete` returns only once the buffer is no longer written.
        let read =
            |operation| unsafe { ReadFile(pipe, buffer.as_mut_ptr(), length, ptr::null_mut(), operation) };
        match self.complete(self.read_timeout, read) {
            Err(error) if has_code(&error, ERROR_BROKEN_PIPE) => Ok(0),
            count => count,
        }
    }
}

impl Write for Pipe {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        let (pipe, length) = (self.handle.as_raw_handle(), data.len().min(BUFFER_BYTES as usize) as u32);
        // SAFETY: `complete` returns only once the data is no longer read.
        self.complete(None, |operation| unsafe {
            WriteFile(pipe, data.as_ptr(), length, ptr::null_mut(), operation)
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Accepts the callers on this machine that an access list lets in.
pub struct AsyncListener {
    name: String,
    access: Descriptor,
    next: NamedPipeServer,
}

impl AsyncListener {
    pub fn bind(name: String, access: Descriptor) -> io::Result<Self> {
        Ok(Self { next: Self::create(&name, &access, true)?, name, access })
    }

    fn create(name: &str, access: &Descriptor, is_first: bool) -> io::Result<NamedPipeServer> {
        let (mut options, mut attributes) = (ServerOptions::new(), access.attributes());
        options.first_pipe_instance(is_first);
        // SAFETY: the attributes are valid while `access` lives.
        unsafe { options.create_with_security_attributes_raw(name, (&raw mut attributes).cast()) }
    }

    /// It loses no caller if it is cancelled.
    pub async fn accept(&mut self) -> io::Result<NamedPipeServer> {
        let connected = self.next.connect().await;
        let caller = std::mem::replace(&mut self.next, Self::create(&self.name, &self.access, false)?);
        connected.map(|()| caller)
    }
}

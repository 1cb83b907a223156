//! Calls go over named pipes, since a sandbox with the network may make no Unix sockets.
//!
//! A caller writes its request into a file, makes a named pipe for the reply, and writes the file's name as
//! a line into the pipe `calls`.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Read, Write},
    path::{Path, PathBuf},
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::{Mode, OFlags},
};

use super::kernel::{make_fifo, wait_for_writer};

const CALLS: &str = "calls";

fn reply_pipe(request: &Path) -> PathBuf {
    request.with_extension("reply")
}

fn open_without_waiting(pipe: &Path, access: OFlags) -> io::Result<File> {
    Ok(rustix::fs::open(pipe, access | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())?.into())
}

/// Sends a request to the listener of this folder, and waits for its reply.
pub fn call(folder: &Path, request: &[u8]) -> io::Result<Vec<u8>> {
    let name = format!("{:x}", fastrand::u64(..));
    let back = reply_pipe(&folder.join(&name));
    fs::write(folder.join(&name), request)?;
    make_fifo(&back)?;
    let mut pipe = open_without_waiting(&back, OFlags::RDONLY)?;
    File::options().write(true).open(folder.join(CALLS))?.write_all(format!("{name}\n").as_bytes())?;
    wait_for_writer(&pipe)?;
    rustix::fs::fcntl_setfl(&pipe, OFlags::empty())?;
    let mut reply = Vec::new();
    pipe.read_to_end(&mut reply)?;
    Ok(reply)
}

pub struct Listener {
    folder: PathBuf,
    names: BufReader<File>,
}

impl Listener {
    /// The folder must be empty, and open only to the callers.
    pub fn bind(folder: &Path) -> io::Result<Self> {
        make_fifo(&folder.join(CALLS))?;
        let names = BufReader::new(File::options().read(true).write(true).open(folder.join(CALLS))?);
        Ok(Self { folder: folder.into(), names })
    }

    pub fn waker(&self) -> io::Result<Waker> {
        self.names.get_ref().try_clone().map(Waker)
    }

    /// Waits for the next caller. `None` once it has been woken.
    pub fn accept(&mut self) -> io::Result<Option<Call>> {
        for name in self.names.by_ref().lines() {
            let name = name?;
            if name.is_empty() {
                break;
            } else if name.bytes().all(|byte| byte.is_ascii_hexdigit()) {
                let files = CallFiles(self.folder.join(name));
                if let Ok(caller) = open_without_waiting(&reply_pipe(&files.0), OFlags::WRONLY) {
                    return Ok(Some(Call { caller, files }));
                }
            }
        }
        Ok(None)
    }
}

pub struct Waker(File);

impl Waker {
    pub fn wake(mut self) -> io::Result<()> {
        // The first line break ends what a killed caller may have left.
        self.0.write_all(b"\n\n")
    }
}

/// The path of a request. Dropping it removes that file, and the pipe for the reply.
struct CallFiles(PathBuf);

impl Drop for CallFiles {
    fn drop(&mut self) {
        _ = [&self.0, &reply_pipe(&self.0)].map(fs::remove_file);
    }
}

pub struct Call {
    caller: File,
    files: CallFiles,
}

impl Call {
    /// The request, cut to at most so many bytes.
    pub fn request(&mut self, most: u64) -> io::Result<Vec<u8>> {
        let mut request = Vec::new();
        File::open(&self.files.0)?.take(most).read_to_end(&mut request)?;
        Ok(request)
    }

    /// Whether the caller still waits for the reply.
    pub fn is_waiting(&self) -> bool {
        let mut fds = [PollFd::new(&self.caller, PollFlags::OUT)];
        let polled = rustix::io::retry_on_intr(|| poll(&mut fds, Some(&Timespec::default())));
        polled.is_ok() && (fds[0].revents() - PollFlags::OUT).is_empty()
    }

    /// It fails if the caller has gone.
    pub fn reply(mut self, reply: &[u8]) -> io::Result<()> {
        rustix::fs::fcntl_setfl(&self.caller, OFlags::empty())?;
        self.caller.write_all(reply)
    }
}

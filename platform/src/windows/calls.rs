//! Calls go over a named pipe, whose name is in a file of the folder. A request follows its length.

use std::{
    fs,
    io::{self, Read, Write},
    mem,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use super::pipe::{self, Pipe};

const NAME_FILE: &str = "calls";

pub fn call(folder: &Path, request: &[u8]) -> io::Result<Vec<u8>> {
    let mut pipe = Pipe::open(&fs::read_to_string(folder.join(NAME_FILE))?, Duration::MAX)?;
    // A request that is too long is refused without being read, and the reply says so.
    pipe.write_all(&[&(request.len() as u64).to_be_bytes(), request].concat()).ok();
    let mut reply = Vec::new();
    pipe.read_to_end(&mut reply)?;
    Ok(reply)
}

pub struct Listener {
    name: String,
    next: Pipe,
    is_woken: Arc<AtomicBool>,
}

impl Listener {
    pub fn bind(folder: &Path) -> io::Result<Self> {
        let name = pipe::new_name();
        let next = Pipe::create(&name, true)?;
        fs::write(folder.join(NAME_FILE), &name)?;
        Ok(Self { name, next, is_woken: Arc::default() })
    }

    pub fn waker(&self) -> io::Result<Waker> {
        Ok(Waker { name: self.name.clone(), is_woken: self.is_woken.clone() })
    }

    pub fn accept(&mut self) -> io::Result<Option<Call>> {
        if !self.is_woken.load(SeqCst) {
            self.next.wait_for_caller()?;
        }
        let caller = mem::replace(&mut self.next, Pipe::create(&self.name, false)?);
        Ok((!self.is_woken.load(SeqCst)).then_some(Call(caller)))
    }
}

pub struct Waker {
    name: String,
    is_woken: Arc<AtomicBool>,
}

impl Waker {
    pub fn wake(self) -> io::Result<()> {
        self.is_woken.store(true, SeqCst);
        // If the pipe is busy, another caller has woken the listener.
        Pipe::open(&self.name, Duration::ZERO).ok();
        Ok(())
    }
}

pub struct Call(Pipe);

impl Call {
    pub fn request(&mut self, most: u64) -> io::Result<Vec<u8>> {
        let mut length = [0; 8];
        self.0.read_exact(&mut length)?;
        let mut request = vec![0; u64::from_be_bytes(length).min(most) as usize];
        self.0.read_exact(&mut request).map(|()| request)
    }

    pub fn is_waiting(&self) -> bool {
        self.0.is_connected()
    }

    pub fn reply(mut self, reply: &[u8]) -> io::Result<()> {
        self.0.write_all(reply)
    }
}

//! Each attempt is a Job Object.

use std::{
    collections::BTreeMap,
    env,
    io::{self, Read},
    os::windows::io::AsHandle,
    path::{Path, PathBuf},
    process::{self, Child, Command, Stdio},
    sync::{Arc, Mutex, MutexGuard, mpsc},
    thread,
    time::{Duration, Instant},
};

use super::{
    job::{self, Job, Limits, Process},
    programs::no_output,
};
use crate::{
    attempts::{Confine, Ending, Reach, Ready, Sink},
    files,
};

/// The longest wait for killed processes to let go of their files and pipes.
const DYING: Duration = Duration::from_secs(2);
/// An exit code from here on is that of an exception, such as 0xC0000005 for a bad address.
const FIRST_EXCEPTION: u32 = 0xC000_0000;

pub struct Trees {
    jobs: Mutex<BTreeMap<i32, Arc<Job>>>,
    /// It waits for the end of its standard input, which only this holds open.
    _reaper: Child,
}

impl Trees {
    pub fn open() -> io::Result<(Self, PathBuf)> {
        let scratch = files::private_temporary_folder()?.keep();
        let mut command = Command::new(env::current_exe()?);
        command.args(["reaper", &process::id().to_string()]).arg(&scratch);
        let reaper = command.stdin(Stdio::piped()).stdout(no_output()?).stderr(no_output()?).spawn()?;
        Ok((Self { jobs: Mutex::default(), _reaper: reaper }, scratch))
    }

    /// No sandbox of Windows has a way to confine one thread.
    pub fn start(&self, mut command: Command, _: &Reach, _: Option<&Confine>) -> io::Result<Tree> {
        let job = Arc::new(Job::new(Limits::default())?);
        let mut first = job.spawn(&mut command)?;
        let (sender, events) = mpsc::sync_channel(4);
        let pipes = [first.stdout.take().map(boxed), first.stderr.take().map(boxed)];
        let open_pipes = pipes.iter().flatten().count();
        for (stream, pipe) in pipes.into_iter().enumerate().filter_map(|(stream, pipe)| Some((stream, pipe?)))
        {
            let sender = sender.clone();
            thread::Builder::new().spawn(move || forward(stream, pipe, &sender))?;
        }
        let process = Process::open(first.id())?;
        thread::Builder::new().spawn(move || {
            process.wait();
            sender.send(Event::Exit).ok();
        })?;
        self.jobs().insert(first.id() as i32, job.clone());
        Ok(Tree { first, job, events, open_pipes, has_ended: false })
    }

    pub fn finish(&self, mut tree: Tree) -> io::Result<Ending> {
        let status = tree.first.wait();
        self.jobs().remove(&(tree.first.id() as i32));
        tree.job.kill();
        let start = Instant::now();
        while !tree.job.pids().is_empty() && start.elapsed() < DYING {
            thread::sleep(Duration::from_millis(1));
        }
        let code = status?.code().unwrap_or(1);
        Ok(Ending {
            code,
            killer: (code as u32 >= FIRST_EXCEPTION && code < -255).then(|| format!("exception {code:#X}")),
            cpu: tree.job.cpu_time().max(job::cpu_time(tree.first.as_handle())),
            peak_memory: tree.job.peak_memory(),
        })
    }

    pub fn memory(&self) -> BTreeMap<i32, u64> {
        self.jobs().iter().map(|(id, job)| (*id, job.memory())).collect()
    }

    fn jobs(&self) -> MutexGuard<'_, BTreeMap<i32, Arc<Job>>> {
        self.jobs.lock().expect("a panic ends the worker")
    }
}

/// An anonymous pipe cannot be polled, so threads turn the pipes and the process into events.
enum Event {
    Output(usize, Vec<u8>),
    PipeEnded,
    Exit,
}

fn boxed(pipe: impl Read + Send + 'static) -> Box<dyn Read + Send> {
    Box::new(pipe)
}

fn forward(stream: usize, mut pipe: impl Read, events: &mpsc::SyncSender<Event>) {
    let mut buffer = vec![0; 64 << 10];
    while let Ok(count @ 1..) = pipe.read(&mut buffer)
        && events.send(Event::Output(stream, buffer[..count].into())).is_ok()
    {}
    events.send(Event::PipeEnded).ok();
}

pub struct Tree {
    first: Child,
    job: Arc<Job>,
    events: mpsc::Receiver<Event>,
    open_pipes: usize,
    has_ended: bool,
}

impl Tree {
    pub fn killer(&self) -> Killer {
        Killer { id: self.first.id() as i32, job: self.job.clone() }
    }

    pub fn read(&mut self, patience: Duration, sink: Sink) -> io::Result<Ready> {
        // The last output may still be on its way through a thread.
        let patience = if self.has_ended && self.open_pipes > 0 { DYING } else { patience };
        let event = self.events.recv_timeout(patience).ok();
        match &event {
            Some(Event::Output(stream, data)) => sink(*stream, data)?,
            Some(Event::PipeEnded) => self.open_pipes -= 1,
            Some(Event::Exit) => self.has_ended = true,
            None => {}
        }
        Ok(Ready { has_output: event.is_some(), has_ended: self.has_ended })
    }
}

pub struct Killer {
    id: i32,
    job: Arc<Job>,
}

impl Killer {
    pub fn id(&self) -> i32 {
        self.id
    }

    pub fn warn(&self) {
        self.kill();
    }

    pub fn kill(&self) {
        self.job.kill();
    }
}

/// The worker's Job Objects kill its tasks, so only its files are left.
pub fn clean_up(worker: i32, scratch: &Path) -> io::Result<()> {
    let is_scratch = scratch.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"covey-"));
    if worker <= 0 || !is_scratch {
        return Err(io::Error::other("only a worker starts a reaper"));
    }
    super::process::become_worker()?;
    io::copy(&mut io::stdin(), &mut io::sink()).ok();
    let start = Instant::now();
    while files::remove_all(scratch).is_err() && start.elapsed() < DYING {
        thread::sleep(Duration::from_millis(10));
    }
    files::remove_all(scratch)
}

//! Searches that the grid splits on demand, moves between peers, and checkpoints.
//!
//! Implement [`Splittable`], call [`main`], deploy the program as a `Module` with `application: true`,
//! and name that in a step of a `GridJob`.
//!
//! ```no_run
//! use covey_sdk::split::{self, Radio, Splittable};
//!
//! #[derive(serde::Serialize, serde::Deserialize)]
//! struct Sum {
//!     left: std::ops::Range<u64>,
//!     total: u64,
//! }
//!
//! impl Splittable for Sum {
//!     fn start(_args: &[String]) -> Result<Self, String> {
//!         Ok(Self { left: 0..1 << 32, total: 0 })
//!     }
//!
//!     fn advance(&mut self, _: &mut Radio) -> bool {
//!         self.total += self.left.by_ref().take(1 << 20).sum::<u64>();
//!         !self.left.is_empty()
//!     }
//!
//!     fn split(&mut self) -> Option<Self> {
//!         let middle = self.left.start.midpoint(self.left.end);
//!         Some(Self { left: middle..std::mem::replace(&mut self.left.end, middle), total: 0 })
//!     }
//!
//!     fn conclude(finished: Vec<Self>) -> String {
//!         finished.iter().map(|task| task.total).sum::<u64>().to_string()
//!     }
//! }
//!
//! split::main::<Sum>()
//! ```

#[doc(hidden)]
pub mod instances;

use std::{
    collections::{BTreeMap, VecDeque},
    env, fs,
    io::{self, Read, Write},
    process,
    sync::{Arc, Mutex, PoisonError, mpsc},
    thread,
};

use covey_proto::{CONCLUDE_VARIABLE, SEARCH_RESULTS, v1};
use prost::Message;
use serde::{Serialize, de::DeserializeOwned};

use crate::{Application, Ending, Error, Job, Order, Prepared, Report, Reporter, Ticket, Worker};

/// How many of the latest messages a task that starts gets to hear.
const HISTORY: usize = 4096;

/// A task: what is left to do, and the result so far. It travels as JSON, of up to 1 MiB.
pub trait Splittable: Serialize + DeserializeOwned + 'static {
    /// Makes the whole job's task from the step's `args`. The step's inputs are in the working folder.
    fn start(args: &[String]) -> Result<Self, String>;

    /// Works for a millisecond or so, and returns whether any work is left.
    fn advance(&mut self, radio: &mut Radio) -> bool;

    /// Gives away about half of the work and none of the result. After `None` it is asked again later.
    fn split(&mut self) -> Option<Self>;

    /// Makes the step's output from finished tasks that cover the job exactly once, whatever ran twice.
    fn conclude(finished: Vec<Self>) -> String;
}

/// The job's groupcast. Every task hears the messages of all, its own too, in one order.
pub struct Radio {
    reporter: Reporter,
    heard: Vec<Vec<u8>>,
}

impl Radio {
    /// A message may have 64 KiB.
    pub fn send(&self, message: &impl Serialize) {
        self.reporter.send(Report::Groupcast(json(message)));
    }

    /// The messages of this type that have come since the last call.
    pub fn receive<M: DeserializeOwned>(&mut self) -> impl Iterator<Item = M> {
        self.heard.drain(..).filter_map(|message| serde_json::from_slice(&message).ok())
    }
}

/// Runs the program as the grid asks. Started by hand, it does the whole job on one thread.
pub fn main<T: Splittable>() -> ! {
    let finished = match env::var(CONCLUDE_VARIABLE).as_deref() {
        Ok("later") => crate::serve(&Search(Arc::new(work::<T>))),
        Ok("instance") => {
            instances::work_for_worker::<T>();
            process::exit(0)
        }
        Ok(_) => read_results().map_err(|error| error.to_string()),
        Err(_) => start::<T>().map(|mut task| {
            let mut radio = Radio { reporter: Reporter::new(drop), heard: Vec::new() };
            while task.advance(&mut radio) {}
            vec![task]
        }),
    };
    println!("{}", T::conclude(finished.unwrap_or_else(|why| fail(&why))).trim_end_matches('\n'));
    process::exit(0)
}

fn fail(why: &str) -> ! {
    eprintln!("{why}");
    process::exit(1)
}

fn json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).unwrap_or_else(|error| fail(&format!("cannot write it as JSON: {error}")))
}

fn start<T: Splittable>() -> Result<T, String> {
    T::start(&Vec::from_iter(env::args().skip(1)))
}

fn read_results<T: Splittable>() -> io::Result<Vec<T>> {
    let v1::Results { results } = Message::decode(&fs::read(SEARCH_RESULTS)?[..])?;
    results.iter().map(|result| Ok(serde_json::from_slice(result)?)).collect()
}

/// A task, as the thread that is to work on it gets it.
struct Assignment {
    ticket: Ticket,
    input: Vec<u8>,
    /// The messages from before its start.
    heard: Vec<Vec<u8>>,
    reporter: Reporter,
    /// Gives the next order without waiting. Once it is disconnected, the task is to be returned.
    orders: Box<dyn FnMut() -> Result<Order, mpsc::TryRecvError> + Send>,
}

/// Works on a task until it is closed or returned.
type Work = Arc<dyn Fn(Assignment) + Send + Sync>;

struct Search(Work);

/// The hub runs no user's code, so a module's job is neither prepared nor checked there.
impl Application for Search {
    fn prepare(
        &self,
        _: &[u8],
        _: Option<&[u8]>,
        _: &mut dyn Read,
        _: &mut dyn Write,
    ) -> Result<Prepared, Error> {
        Err(Error::Refused("a module only runs".into()))
    }

    fn run(&self, _: Job, _: &mut dyn Read, reporter: Reporter) -> Result<Box<dyn Worker>, Error> {
        Ok(Box::new(Threads {
            reporter,
            slots: 0,
            tasks: Arc::default(),
            history: VecDeque::new(),
            work: self.0.clone(),
        }))
    }

    fn check(&self, _: Job, _: Ending, _: &mut dyn Read, _: &mut dyn Write) -> Result<String, Error> {
        Err(Error::Refused("a module only runs".into()))
    }
}

/// The mailbox of each task's thread. A thread whose mailbox is dropped returns its task.
type Mailboxes = Arc<Mutex<BTreeMap<Ticket, mpsc::Sender<Order>>>>;

struct Threads {
    reporter: Reporter,
    slots: usize,
    tasks: Mailboxes,
    history: VecDeque<Vec<u8>>,
    work: Work,
}

impl Worker for Threads {
    fn handle(&mut self, order: Order) -> Result<(), Error> {
        let mut tasks = self.tasks.lock().unwrap_or_else(PoisonError::into_inner);
        match order {
            Order::Lanes(slots) => {
                self.slots = slots.len();
                self.reporter.send(Report::Slots(self.slots));
                while tasks.len() > self.slots && tasks.pop_last().is_some() {}
            }
            Order::Start(ticket, _) if tasks.len() >= self.slots => {
                self.reporter.send(Report::Returned(ticket))
            }
            Order::Start(ticket, input) => {
                let ((mailbox, orders), all, host) =
                    (mpsc::channel(), self.tasks.clone(), self.reporter.clone());
                // The slot must be free by the time that the host hears of it.
                let reporter = Reporter::new(move |report| {
                    if let Report::Closed { .. } = report {
                        all.lock().unwrap_or_else(PoisonError::into_inner).remove(&ticket);
                    }
                    host.send(report);
                });
                let (heard, orders) =
                    (self.history.iter().cloned().collect(), Box::new(move || orders.try_recv()));
                let (work, assignment) =
                    (self.work.clone(), Assignment { ticket, input, heard, reporter, orders });
                tasks.insert(ticket, mailbox);
                thread::Builder::new().name(format!("slot-{ticket}")).spawn(move || work(assignment))?;
            }
            Order::Split(ticket) | Order::Checkpoint(ticket) => {
                _ = tasks.get(&ticket).map(|task| task.send(order))
            }
            Order::Cancel(ticket) => _ = tasks.remove(&ticket),
            Order::Groupcast(message) => {
                tasks.values().for_each(|task| _ = task.send(Order::Groupcast(message.clone())));
                self.history.drain(..self.history.len().saturating_sub(HISTORY - 1));
                self.history.push_back(message);
            }
            _ => {}
        }
        Ok(())
    }
}

fn work<T: Splittable>(Assignment { ticket, input, heard, reporter, mut orders }: Assignment) {
    let mut radio = Radio { reporter, heard };
    // The job's first task is empty.
    let task = if input.is_empty() {
        start()
    } else {
        serde_json::from_slice(&input).map_err(|error| error.to_string())
    };
    let (mut task, reporter, mut splitting): (T, _, _) =
        (task.unwrap_or_else(|why| fail(&why)), radio.reporter.clone(), false);
    let pack = |task: &T| {
        Some(json(task))
            .filter(|it| it.len() <= 1 << 20)
            .unwrap_or_else(|| fail("a task passes the limit of 1 MiB"))
    };
    while task.advance(&mut radio) {
        radio.heard.drain(..radio.heard.len().saturating_sub(HISTORY));
        loop {
            match orders() {
                Ok(Order::Split(_)) => splitting = true,
                Ok(Order::Groupcast(message)) => radio.heard.push(message),
                Ok(_) => reporter.send(Report::Checkpoint { ticket, input: pack(&task) }),
                Err(mpsc::TryRecvError::Empty) => break,
                Err(mpsc::TryRecvError::Disconnected) => {
                    reporter.send(Report::Checkpoint { ticket, input: pack(&task) });
                    return reporter.send(Report::Returned(ticket));
                }
            }
        }
        if splitting && let Some(given) = task.split() {
            reporter.send(Report::Split { ticket, kept: pack(&task), given: pack(&given) });
            splitting = false;
        }
    }
    reporter.send(Report::Closed { ticket, result: pack(&task) });
}

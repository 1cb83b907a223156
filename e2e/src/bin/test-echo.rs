//! An application that checks what the overlay brings it. The parameter is how many workers it expects.
//!
//! Each worker checks its input, and with a parameter of 0 does no more. Otherwise it groupcasts some lines. Once it
//! has as many lines as all workers cast, it multicasts the digest of their order. Once it has that digest from all
//! workers, it groupcasts its agreement, and the job's answer is that all have agreed.
//!
//! This ends even if workers are replaced, or multicasts and counters are lost, as they may be on a busy machine.

use std::{
    collections::BTreeSet,
    io::{self, Read, Write},
    process, thread,
    time::Duration,
};

use covey_core::Digest;
use covey_sdk::{Application, Ending, Error, Job, Order, Prepared, Report, Reporter, Worker};

const LINES_PER_WORKER: usize = 50;
const REPEAT: Duration = Duration::from_secs(1);

fn main() {
    covey_sdk::serve(&Echo)
}

struct Echo;

impl Application for Echo {
    fn prepare(
        &self,
        _: &[u8],
        _: Option<&[u8]>,
        input: &mut dyn Read,
        output: &mut dyn Write,
    ) -> Result<Prepared, Error> {
        io::copy(input, output)?;
        Ok(Prepared::default())
    }

    fn run(&self, job: Job, prepared: &mut dyn Read, reporter: Reporter) -> Result<Box<dyn Worker>, Error> {
        let whole = blake3::Hasher::new().update_reader(prepared)?.finalize() == job.prepared;
        reporter.send(Report::Count(if whole { "loaded" } else { "damaged" }, 1));
        let workers = String::from_utf8_lossy(job.params).parse().map_err(io::Error::other)?;
        for number in (0..LINES_PER_WORKER).filter(|_| workers > 0) {
            reporter.send(Report::Groupcast(format!("line {} {number};", process::id()).into()));
        }
        Ok(Box::new(Listener { reporter, workers, heard: Heard::default(), has_agreed: false }))
    }

    fn check(&self, _: Job, ending: Ending, _: &mut dyn Read, _: &mut dyn Write) -> Result<String, Error> {
        let Ending::Answer(answer) = ending else {
            return Err(Error::Refused("an echo has no tasks".into()));
        };
        Ok(String::from_utf8_lossy(answer).into())
    }
}

#[derive(Default)]
struct Heard {
    /// No message is sent twice, so none may come twice.
    messages: BTreeSet<String>,
    lines: Vec<String>,
    /// The digests that were multicast, and the workers that did so.
    digests: BTreeSet<String>,
    claimants: BTreeSet<String>,
    agreements: usize,
}

struct Listener {
    reporter: Reporter,
    workers: usize,
    heard: Heard,
    has_agreed: bool,
}

impl Listener {
    /// Multicasts the digest again and again, for workers that start later.
    fn claim(&self, digest: Digest) {
        let reporter = self.reporter.clone();
        thread::spawn(move || {
            for round in 0_u64.. {
                reporter.send(Report::Multicast(format!("claim {} {digest} {round}", process::id()).into()));
                thread::sleep(REPEAT);
            }
        });
    }

    /// Returns the job's answer, once there is one.
    fn hear(&mut self, message: String) -> Option<String> {
        if !self.heard.messages.insert(message.clone()) {
            return Some(format!("{message} came twice"));
        }
        match message.split(' ').collect::<Vec<_>>()[..] {
            ["claim", worker, digest, _] => {
                self.heard.claimants.insert(worker.into());
                self.heard.digests.insert(digest.into());
            }
            ["agreement", _] => self.heard.agreements += 1,
            _ => {
                self.heard.lines.push(message);
                self.reporter.send(Report::Count("lines", 1));
                if self.heard.lines.len() == self.workers * LINES_PER_WORKER {
                    self.claim(Digest::of(self.heard.lines.concat().as_bytes()));
                }
            }
        }
        if self.heard.digests.len() > 1 {
            return Some("the orders differ".into());
        }
        if self.heard.claimants.len() == self.workers && !std::mem::replace(&mut self.has_agreed, true) {
            self.reporter.send(Report::Groupcast(format!("agreement {}", process::id()).into()));
        }
        (self.heard.agreements == self.workers).then(|| "all agree".into())
    }
}

impl Worker for Listener {
    fn handle(&mut self, order: Order) -> Result<(), Error> {
        if let Order::Groupcast(message) | Order::Multicast(message) = order
            && let Some(answer) = self.hear(String::from_utf8_lossy(&message).into())
        {
            self.reporter.send(Report::Answer(answer.into()));
        }
        Ok(())
    }
}

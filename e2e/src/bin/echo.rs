//! An application that never ends, and counts what the overlay brings it.
//!
//! Each worker checks its input. Then it groupcasts some messages, and once it has everyone's, it
//! multicasts the digest of their order. The parameter is how many workers there are, or 0 for no casts.

use std::io::{self, Read, Write};

use covey_core::Digest;
use covey_sdk::{Application, Ending, Error, Job, Order, Prepared, Report, Reporter, Worker};

const CASTS: usize = 50;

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
        let casters: usize = String::from_utf8_lossy(job.params).parse().map_err(io::Error::other)?;
        Ok(Box::new(Listener { reporter, expected: casters * CASTS, heard: Vec::new(), claims: Vec::new() }))
    }

    fn check(&self, _: Job, _: Ending, _: &mut dyn Read, _: &mut dyn Write) -> Result<String, Error> {
        Err(Error::Refused("an echo has no end".into()))
    }
}

struct Listener {
    reporter: Reporter,
    expected: usize,
    heard: Vec<Vec<u8>>,
    claims: Vec<Vec<u8>>,
}

impl Worker for Listener {
    fn handle(&mut self, order: Order) -> Result<(), Error> {
        let before = self.heard.len();
        match order {
            Order::Lanes(slots) if self.expected > 0 => {
                (0..CASTS)
                    .for_each(|n| self.reporter.send(Report::Groupcast(format!("{slots:?} {n};").into())));
            }
            Order::Groupcast(message) => self.heard.push(message),
            Order::Multicast(claim) => self.claims.push(claim),
            _ => {}
        }
        if self.heard.len() == self.expected {
            let own = Digest::of(&self.heard.concat()).0;
            if before < self.expected {
                self.reporter.send(Report::Multicast(own.into()));
            }
            for claim in self.claims.drain(..) {
                self.reporter.send(Report::Count(if claim == own { "agreed" } else { "differed" }, 1));
            }
        }
        Ok(())
    }
}

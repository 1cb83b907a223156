//! A module whose search ends by answering with its argument, and closes no task.

use std::{
    env, fs,
    io::{Read, Write},
};

use covey_proto::{CONCLUDE_VARIABLE, SEARCH_RESULTS, v1};
use covey_sdk::{Application, Ending, Error, Job, Order, Prepared, Report, Reporter, Worker};
use prost::Message;

fn main() -> anyhow::Result<()> {
    if env::var(CONCLUDE_VARIABLE)? == "later" {
        covey_sdk::serve(&Answerer);
    }
    for result in v1::Results::decode(&fs::read(SEARCH_RESULTS)?[..])?.results {
        println!("{}", String::from_utf8_lossy(&result));
    }
    Ok(())
}

struct Answerer;

impl Application for Answerer {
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
        Ok(Box::new(Search(reporter)))
    }

    fn check(&self, _: Job, _: Ending, _: &mut dyn Read, _: &mut dyn Write) -> Result<String, Error> {
        Err(Error::Refused("a module only runs".into()))
    }
}

struct Search(Reporter);

impl Worker for Search {
    fn handle(&mut self, order: Order) -> Result<(), Error> {
        match order {
            Order::Lanes(slots) => self.0.send(Report::Slots(slots.len())),
            Order::Start(..) => self.0.send(Report::Answer(env::args().nth(1).unwrap_or_default().into())),
            _ => {}
        }
        Ok(())
    }
}

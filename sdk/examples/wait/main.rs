//! A whole application: waiting, as work that can be split, checkpointed and summed.
//!
//! Its input is a number of microseconds, and so is its result. Its parameters are two more numbers:
//! a time before which no work starts, in microseconds since 1970, and a point of the work at which the
//! worker crashes. The first lets a benchmark start warm, and the second lets a test plant a bad task.

mod task;

use std::{
    collections::BTreeMap,
    io::{self, Read, Write},
    sync::mpsc,
    thread,
    time::{Duration, Instant, SystemTime, UNIX_EPOCH},
};

use covey_sdk::{Application, Ending, Error, Job, Order, Prepared, Report, Reporter, Ticket, Worker};
use task::Wait;

fn main() {
    covey_sdk::serve(&Waiting)
}

fn numbers<const N: usize>(text: &mut dyn Read) -> Result<[u64; N], Error> {
    let parsed: Result<Vec<_>, _> = io::read_to_string(text)?.split_whitespace().map(str::parse).collect();
    parsed
        .ok()
        .and_then(|all| all.try_into().ok())
        .ok_or_else(|| Error::Refused(format!("expected {N} numbers")))
}

struct Waiting;

impl Application for Waiting {
    fn prepare(
        &self,
        _: &[u8],
        _: Option<&[u8]>,
        input: &mut dyn Read,
        _: &mut dyn Write,
    ) -> Result<Prepared, Error> {
        let [end] = numbers(input)?;
        Ok(Prepared::new(Wait { end, ..Wait::default() }.to_bytes()))
    }

    fn run(&self, mut job: Job, _: &mut dyn Read, reporter: Reporter) -> Result<Box<dyn Worker>, Error> {
        let ([start, crash_at], (sender, orders)) = (numbers(&mut job.params)?, mpsc::channel());
        let gate =
            (UNIX_EPOCH + Duration::from_micros(start)).duration_since(SystemTime::now()).unwrap_or_default();
        let clock = Clock { reporter, tasks: BTreeMap::new(), opens: Instant::now() + gate, crash_at };
        thread::spawn(move || clock.run(&orders));
        Ok(Box::new(Mailbox(sender)))
    }

    fn check(
        &self,
        _: Job,
        ending: Ending,
        _: &mut dyn Read,
        result: &mut dyn Write,
    ) -> Result<String, Error> {
        let Ending::AllClosed(results) = ending else {
            return Err(Error::Refused("a wait has no answer".into()));
        };
        let total: u64 =
            results.iter().filter_map(|task| Wait::from_bytes(task)).map(|task| task.waited).sum();
        write!(result, "{total}")?;
        Ok(total.to_string())
    }
}

struct Mailbox(mpsc::Sender<Order>);

impl Worker for Mailbox {
    fn handle(&mut self, order: Order) -> Result<(), Error> {
        self.0.send(order).map_err(|error| io::Error::other(error).into())
    }
}

/// One thread waits for all the tasks at once.
struct Clock {
    reporter: Reporter,
    tasks: BTreeMap<Ticket, Wait>,
    opens: Instant,
    crash_at: u64,
}

impl Clock {
    fn run(mut self, orders: &mpsc::Receiver<Order>) {
        let (mut rng, mut last) = (fastrand::Rng::new(), Instant::now());
        loop {
            let soonest =
                self.tasks.values().map(Wait::left).min().map_or(Duration::MAX, Duration::from_micros);
            let order = orders.recv_timeout(soonest).ok();
            let micros = last.elapsed().as_micros() as u64;
            last += Duration::from_micros(micros);
            self.advance(micros);
            match order {
                Some(Order::Lanes(slots)) => self.resize(slots.len()),
                Some(Order::Start(ticket, input)) => {
                    thread::sleep(self.opens.saturating_duration_since(Instant::now()));
                    last = last.max(self.opens);
                    self.tasks
                        .insert(ticket, Wait::from_bytes(&input).expect("a task that this program made"));
                }
                Some(Order::Split(ticket)) if let Some(task) = self.tasks.get_mut(&ticket) => {
                    self.reporter.send(task.split(&mut rng).map_or(Report::Unsplittable(ticket), |given| {
                        Report::Split { ticket, kept: task.to_bytes(), given: given.to_bytes() }
                    }));
                }
                Some(Order::Checkpoint(ticket)) if let Some(task) = self.tasks.get(&ticket) => {
                    self.reporter.send(Report::Checkpoint { ticket, input: task.to_bytes() });
                }
                Some(Order::Cancel(ticket)) => drop(self.tasks.remove(&ticket)),
                _ => {}
            }
        }
    }

    fn advance(&mut self, micros: u64) {
        for task in self.tasks.values_mut() {
            let before = task.next;
            task.advance(micros);
            assert!(!(before..task.next).contains(&self.crash_at), "the planted crash");
        }
        for (ticket, task) in self.tasks.extract_if(.., |_, task| task.left() == 0) {
            self.reporter.send(Report::Closed { ticket, result: task.to_bytes() });
        }
    }

    fn resize(&mut self, slots: usize) {
        self.reporter.send(Report::Slots(slots));
        while self.tasks.len() > slots
            && let Some((ticket, task)) = self.tasks.pop_last()
        {
            self.reporter.send(Report::Checkpoint { ticket, input: task.to_bytes() });
            self.reporter.send(Report::Returned(ticket));
        }
    }
}

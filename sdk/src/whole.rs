//! All stages of a job in one process, for a task of a batch. The hub's workers would cost more than an easy input.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, BufWriter, Write},
    process,
    sync::{Arc, Mutex, MutexGuard, mpsc},
    thread,
};

use covey_proto::WRONG_RESULT_CODE;

use crate::{
    Application, Ending, Error, Job, Order, Report, Reporter, Ticket, Worker,
    proof_log::LocalLog,
    serve::{decode, encode},
    wire::{Incoming, Outgoing, unexpected},
};

enum Event {
    Order(Order),
    Report(Report),
    /// The proof log cannot be stored.
    Failure(io::Error),
}

/// The job's tasks, for a worker that has slots. No other process takes any of them.
#[derive(Default)]
struct Tasks {
    slots: usize,
    waiting: Vec<Vec<u8>>,
    /// Each one's latest input, and whether it has been asked to split.
    running: BTreeMap<Ticket, (Vec<u8>, bool)>,
    results: Vec<Vec<u8>>,
    last_ticket: Ticket,
}

impl Tasks {
    fn handle(&mut self, report: Report) {
        let mut update = |ticket, input| {
            self.running.entry(ticket).and_modify(|task| *task = (input, false)).key().to_owned()
        };
        match report {
            Report::Slots(slots) => self.slots = slots,
            Report::Checkpoint { ticket, input } => _ = update(ticket, input),
            Report::Split { ticket, kept, given } => {
                update(ticket, kept);
                self.waiting.push(given);
            }
            Report::Returned(ticket) => self.waiting.extend(self.running.remove(&ticket).map(|task| task.0)),
            Report::Closed { ticket, result } => {
                self.results.extend(self.running.remove(&ticket).map(|_| result).filter(|it| !it.is_empty()))
            }
            _ => {}
        }
    }

    /// Fills the worker's slots, and has tasks split for those that stay empty.
    fn fill(&mut self, worker: &mut dyn Worker) -> Result<(), Error> {
        while self.running.len() < self.slots
            && let Some(input) = self.waiting.pop()
        {
            self.last_ticket += 1;
            self.running.insert(self.last_ticket, (input.clone(), false));
            worker.handle(Order::Start(self.last_ticket, input))?;
        }
        let empty = self.slots.saturating_sub(self.running.len());
        for (ticket, (_, is_asked)) in self.running.iter_mut().take(empty) {
            if !std::mem::replace(is_asked, true) {
                worker.handle(Order::Split(*ticket))?;
            }
        }
        Ok(())
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a panic ends the worker")
}

pub(crate) fn run(
    application: &dyn Application,
    params: &[u8],
    path: &[u8],
    mut input: Incoming,
    output: Outgoing,
) -> Result<(), Error> {
    let (open, mut prepared) = (|| File::open(covey_platform::names::from_bytes(path)), Vec::new());
    let about = application.prepare(params, None, &mut open()?, &mut prepared)?;
    eprint!("{}", about.remark);
    let job = Job { is_on_peer: true, ..Job::new(params, blake3::hash(&prepared).into()) };
    let (generation, has_proof_log) = (job.prepared, about.keeps_proof_log);
    let proof_log = Arc::new(Mutex::new(has_proof_log.then(LocalLog::new).transpose()?));
    let recorded = proof_log.clone();

    // It has no bound, since this thread sends reports too. The host bounds the orders that may wait.
    let (orders, events) = mpsc::channel();
    let reports = orders.clone();
    let reporter = Reporter::new(move |report| match report {
        // Items go to the job that the task may become, whose proof log would lack their derivations.
        Report::Items(_) if !has_proof_log => _ = output.send(encode(report, generation)),
        Report::Trail(fragment) => {
            if let Some(Err(error)) = lock(&recorded).as_mut().map(|log| log.push(&fragment)) {
                reports.send(Event::Failure(error)).ok();
            }
        }
        Report::Items(_) | Report::Count(..) | Report::Sense(..) | Report::Derived(..) => {}
        report => _ = reports.send(Event::Report(report)),
    });
    let mut worker = application.run(job, &mut &prepared[..], reporter)?;
    drop(prepared);
    thread::Builder::new().spawn(move || {
        while let Ok(message) = input.receive() {
            decode(message, generation).map(|order| orders.send(Event::Order(order)));
        }
        process::exit(0)
    })?;
    let mut tasks = Tasks { waiting: vec![about.first_task], ..Tasks::default() };
    let answer = loop {
        match events.recv().map_err(|_| unexpected())? {
            Event::Order(order) => worker.handle(order)?,
            Event::Report(Report::Answer(answer)) => break Some(answer),
            Event::Report(Report::Groupcast(message)) => worker.handle(Order::Groupcast(message))?,
            Event::Failure(error) => {
                let why = format!("cannot keep the proof in {:?}: {error}", std::env::temp_dir());
                return Err(io::Error::other(why).into());
            }
            Event::Report(report) => tasks.handle(report),
        }
        if tasks.running.is_empty() && tasks.waiting.is_empty() {
            break None;
        }
        tasks.fill(&mut *worker)?;
    };
    worker.handle(Order::Lanes(Vec::new()))?;
    let (mut result, results) =
        (BufWriter::new(io::stdout()), Vec::from_iter(tasks.results.iter().map(Vec::as_slice)));
    let ending = answer.as_deref().map_or(Ending::AllClosed(&results), Ending::Answer);
    let proof_log = lock(&proof_log).take();
    let checked = match proof_log {
        Some(log) => application.audit(job, ending, &mut open()?, &mut log.into_trail()?, &mut result),
        None => application.check(job, ending, &mut open()?, &mut result),
    };
    match checked {
        Err(Error::Refused(why) | Error::Blamed(why, _)) => {
            eprintln!(" {why}");
            process::exit(WRONG_RESULT_CODE)
        }
        checked => checked?,
    };
    result.flush()?;
    // Tidying up a large worker takes longer than the kernel does.
    process::exit(0)
}

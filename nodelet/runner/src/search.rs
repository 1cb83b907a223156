//! A step that is a module's search. The module is the real worker, and this passes its messages on.

use std::{
    convert::Infallible,
    fmt::Display,
    io::{self, BufReader, Read, Write},
    process,
    sync::{Arc, mpsc},
    thread,
};

use covey_platform::{
    attempts::{Ending, Reach, Tree},
    stream,
};
use covey_proto::{
    CONCLUDE_VARIABLE,
    v1::{self, to_worker::Body},
};
use covey_sdk::{
    split::instances::{self, Answerer},
    watchdog::{PERIOD, StopDetector},
    wire::{frame, read_frame},
};

use crate::{Event, Step, attempt::Attempt, invocation::Invocation, wasi};

/// The two ends of the connection to the module.
type Connection = (Box<dyn Read + Send>, Box<dyn Write>);

pub(crate) fn run(step: &Arc<Step>, open: v1::Open, inbox: &mpsc::Receiver<Event>) -> io::Result<Infallible> {
    let assignment = v1::TaskAssignment::default();
    let attempt = Attempt::new(step, &assignment);
    let reach = attempt.stage()?;
    let ((reports, mut orders), tree) = match &step.wasi {
        Some(_) => (start_instances(step.clone())?, None),
        None => start_process(&attempt, &reach).map(|(connection, tree)| (connection, Some(tree)))?,
    };
    let (mut reports, step) = (BufReader::new(reports), step.clone());
    thread::spawn(move || {
        while let Ok(v1::FromWorker { body }) = read_frame(&mut reports) {
            if let Some(v1::from_worker::Body::ProofLog(_)) = body {
                fail("the module reported a proof log, which only Covey's own applications have");
            }
            body.into_iter().for_each(|report| step.host.send(report));
        }
        if let Some(Ok(Ending { code, killer, .. })) = tree.map(|tree| step.trees.finish(tree)) {
            eprintln!("(the module's {})", killer.unwrap_or(format!("exit status: {code}")));
        }
        process::exit(1)
    });
    let later =
        inbox.iter().filter_map(|event| if let Event::Order(order) = event { Some(order) } else { None });
    for order in [Body::Open(open), Body::Chunk(Default::default())].into_iter().chain(later) {
        // If the module has ended, the other thread says why.
        orders.write_all(&frame(&v1::ToWorker { body: Some(order) })).ok();
    }
    Err(covey_sdk::wire::unexpected())
}

fn fail(why: impl Display) -> ! {
    eprintln!("{why}");
    process::exit(1)
}

fn start_process(attempt: &Attempt, reach: &Reach) -> io::Result<(Connection, Tree)> {
    let (mut command, (ours, theirs)) = (Invocation(attempt).command()?, stream::pair()?);
    command.env(CONCLUDE_VARIABLE, "later").stdin(theirs).stdout(covey_platform::programs::no_output()?);
    let tree = attempt.step.start(command, reach)?;
    let pid = tree.killer().id();
    thread::spawn(move || {
        let mut watch = StopDetector::default();
        while !watch.has_stayed_stopped(pid, PERIOD) {
            thread::sleep(PERIOD);
        }
        fail("the module was stopped, and made no progress")
    });
    Ok(((Box::new(ours.try_clone()?), Box::new(ours)), tree))
}

/// For WebAssembly, the module's worker is a thread of this process.
fn start_instances(step: Arc<Step>) -> io::Result<Connection> {
    let run_instance = move |answerer: Answerer| {
        let Some(Ok(program)) = &step.wasi else {
            fail(step.wasi.iter().find_map(|it| it.as_ref().err()).map_or("", |why| why))
        };
        let assignment = v1::TaskAssignment::default();
        let attempt = Attempt::new(&step, &assignment);
        let mut setting = Invocation(&attempt).wasi_setting().unwrap_or_else(|error| fail(error));
        setting.env.retain(|(name, _)| name != CONCLUDE_VARIABLE);
        setting.env.push((CONCLUDE_VARIABLE.into(), "instance".into()));
        match wasi::run_plainly(program, setting, &[1], answerer) {
            Ok(0) => {}
            Ok(code) => fail(format_args!("(the module's exit status: {code})")),
            Err(error) => fail(format_args!("(the module's {error})")),
        }
    };
    let ((their_orders, orders), (reports, their_reports)) = (io::pipe()?, io::pipe()?);
    let serve =
        || instances::serve(their_orders, their_reports, run_instance).unwrap_or_else(|error| fail(error));
    thread::Builder::new().spawn(serve)?;
    Ok((Box::new(reports), Box::new(orders)))
}

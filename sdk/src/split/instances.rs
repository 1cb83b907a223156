//! A search whose program is WebAssembly. Not part of the public interface.
//!
//! Such a program has no threads. So its worker keeps the slots, and runs an instance of the program for each task.
//! An instance makes calls: an empty one asks for its next order, and any other is a report. The first orders are
//! the messages that the task has missed, and then its start. Built programs outlive releases, so this must not change.

use std::{
    io::{self, Read, Write},
    path::Path,
    sync::{Arc, mpsc::TryRecvError},
};

use bytes::Bytes;
use covey_platform::calls;
use covey_proto::v1::{self, from_worker::Body as Out, to_worker::Body as In};
use prost::Message;

use super::{Assignment, Search, Splittable, fail, work};
use crate::{
    Order, Report, Reporter,
    serve::{decode, encode},
};

/// Answers an instance's call.
pub type Answerer<'a> = &'a mut dyn FnMut(&[u8]) -> io::Result<Vec<u8>>;

/// Is the worker of a search, for the host on these streams. `run` runs one instance to its end.
pub fn serve(
    read: impl Read + Send + 'static,
    write: impl Write + Send + 'static,
    run: impl Fn(Answerer) + Send + Sync + 'static,
) -> io::Result<()> {
    let run = move |Assignment { ticket, input, heard, reporter, mut orders }| {
        let start = In::Start(v1::Start { ticket, input: input.into() });
        let mut first = heard.into_iter().map(|message| In::Groupcast(message.into())).chain([start]);
        let mut has_ended = false;
        run(&mut |request| {
            if request.is_empty() {
                let order = first.next().or_else(|| match orders() {
                    Ok(Order::Split(_)) => Some(In::Split(ticket)),
                    Ok(Order::Groupcast(message)) => Some(In::Groupcast(message.into())),
                    Ok(_) => Some(In::Checkpoint(ticket)),
                    Err(TryRecvError::Disconnected) => Some(In::Cancel(ticket)),
                    Err(TryRecvError::Empty) => None,
                });
                return Ok(v1::ToWorker { body: order }.encode_to_vec());
            }
            // An instance speaks only of its own task, and can ask nothing else of the nodelet.
            let report = match v1::FromWorker::decode(Bytes::copy_from_slice(request))?.body {
                Some(Out::Split(it)) => {
                    Report::Split { ticket, kept: it.kept.into(), given: it.given.into() }
                }
                Some(Out::Checkpoint(it)) => Report::Checkpoint { ticket, input: it.input.into() },
                Some(Out::Closed(it)) => Report::Closed { ticket, result: it.result.into() },
                Some(Out::Returned(_)) => Report::Returned(ticket),
                Some(Out::Groupcast(message)) => Report::Groupcast(message.into()),
                _ => return Err(io::ErrorKind::Unsupported.into()),
            };
            has_ended |= matches!(report, Report::Closed { .. } | Report::Returned(_));
            reporter.send(report);
            Ok(Vec::new())
        });
        if !has_ended {
            fail("the module ended without finishing its task: make it with covey_sdk::split");
        }
    };
    crate::serve_stream(&Search(Arc::new(run)), read, write)
}

fn call(request: &[u8]) -> Vec<u8> {
    calls::call(Path::new(""), request)
        .unwrap_or_else(|error| fail(&format!("the worker does not answer: {error}")))
}

fn next_order() -> Result<Order, TryRecvError> {
    match v1::ToWorker::decode(Bytes::from(call(&[]))).ok().and_then(|it| decode(it.body, Default::default()))
    {
        Some(Order::Cancel(_)) => Err(TryRecvError::Disconnected),
        order => order.ok_or(TryRecvError::Empty),
    }
}

/// Is the instance: does the one task that the worker gives it.
pub(super) fn work_for_worker<T: Splittable>() {
    let report = |report| v1::FromWorker { body: Some(encode(report, Default::default())) }.encode_to_vec();
    let (reporter, mut heard) = (Reporter::new(move |it| drop(call(&report(it)))), Vec::new());
    loop {
        match next_order() {
            Ok(Order::Groupcast(message)) => heard.push(message),
            Ok(Order::Start(ticket, input)) => {
                return work::<T>(Assignment {
                    ticket,
                    input,
                    heard,
                    reporter,
                    orders: Box::new(next_order),
                });
            }
            _ => fail("the worker gives no task"),
        }
    }
}

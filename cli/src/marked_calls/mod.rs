//! Serving a program from `covey cc`: its calls become the tasks of a streamed step, and their results go back to it.

mod tasks;

use std::{
    io::{BufReader, Write},
    thread,
};

use anyhow::{Context, Result};
use covey_cc::{
    CallGraph,
    wire::{Request, read_request},
};
use covey_client::gridjob::Source;
use covey_platform::stream::Stream;
use tokio::sync::mpsc;

use self::tasks::{Ended, Tasks};

/// Returns when the program has ended.
pub async fn serve(source: Box<dyn Source>, mut link: BufReader<Stream>) -> Result<()> {
    let (mut replies, (sender, mut requests)) = (link.get_ref().try_clone()?, mpsc::channel(1));
    thread::Builder::new()
        .spawn(move || while read_request(&mut link).is_ok_and(|it| sender.blocking_send(it).is_ok()) {})?;
    let (tasks, (results, mut ended)) =
        (Tasks::new(source.feed().context("the job takes no tasks")?), mpsc::channel(1));
    let serving = async {
        let (mut graph, mut awaited) = (CallGraph::default(), None);
        loop {
            tokio::select! {
                request = requests.recv(), if !graph.is_full() => match request {
                    Some(Request::Call(call)) => graph.handle_call(call),
                    Some(Request::Release(call)) => graph.handle_release(call),
                    Some(question) => awaited = Some(question),
                    None => return Ok(()),
                },
                Some(Ended { call, result }) = ended.recv() => {
                    let site = graph.site(call).to_owned();
                    result.and_then(|result| Ok(graph.handle_result(call, result)?)).with_context(|| format!("{site}: the marked call failed"))?;
                }
            }
            while tasks.has_room()
                && let Some((call, input)) = graph.poll_ready()
            {
                tasks.push(call, input);
            }
            let answer = match &awaited {
                Some(Request::Read(call, range)) => graph.read(*call, range),
                Some(_) => graph.is_finished().then(|| vec![0].into()),
                None => None,
            };
            // The program is reading, so this does not wait long. If it has died, the next request shows that.
            answer.inspect(|_| awaited = None).map(|answer| replies.write_all(&answer));
        }
    };
    tokio::select! {
        served = serving => served,
        error = tasks.run(source, results) => Err(error),
    }
}

//! The searches that need no hub, and run on threads of this command.

use std::{
    fs::File,
    io::{self, Read, Seek},
    path::Path,
    process::ExitCode,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
};

use anyhow::{Context, Result, anyhow, ensure};
use covey_hub::Progress;
use covey_solver::{Direct, MAX_TEXT_BYTES, STACK_BYTES, Searched, Stop, unpack_proof};
use tokio::{
    sync::{oneshot, watch},
    time::Instant,
};

use super::{Place, Request};
use crate::{
    answer::{Conclusion, Origin},
    input, output, process, sat, user_file,
};

/// The first line of a simplified formula, by which a later run knows that it may replace the file.
const SIMPLIFIED: &[u8] = b"c Simplified by Covey.\n";

/// Runs a search on a thread of its own, and sets its flag at the timeout, at Ctrl-C and at the other limits.
pub(super) fn until_stopped<T: Send>(
    request: &Request,
    start: Instant,
    search: impl FnOnce(&Stop) -> Result<T> + Send,
) -> Result<T> {
    let stop = &Stop { flag: Arc::new(AtomicBool::new(false)), conflicts: request.limits.conflicts() };
    let (ends, ended) = oneshot::channel::<()>();
    thread::scope(|scope| {
        let searching = process::block_on(async {
            let (_, statistics) = watch::channel(Default::default());
            let (signalled, limited) = (process::interrupted()?, request.limits.reached(statistics)?);
            let builder = thread::Builder::new().stack_size(STACK_BYTES);
            let searching = builder.spawn_scoped(scope, move || (search(stop), drop(ends)).0)?;
            let timeout =
                tokio::time::sleep(request.timeout.unwrap_or_default().saturating_sub(start.elapsed()));
            tokio::select! {
                _ = ended => {}
                () = signalled => {}
                () = limited => {}
                () = timeout, if request.timeout.is_some() => {}
            }
            Ok(searching)
        })?;
        stop.flag.store(true, Relaxed);
        searching.join().map_err(|_| anyhow!("the solver has crashed"))?
    })
}

/// The formula in a file that can be read twice.
fn rewindable(path: &Path) -> Result<File> {
    if !input::is_stdin(path) && path.is_file() {
        return Ok(File::open(path)?);
    }
    let mut copy = tempfile::tempfile()?;
    io::copy(&mut input::open(path)?.take(MAX_TEXT_BYTES + 1), &mut copy)?;
    Ok(copy.rewind().map(|()| copy)?)
}

fn run(
    request: &Request,
    threads: usize,
    search: impl FnOnce(&Direct, &Stop) -> Result<Searched> + Send,
) -> Result<ExitCode> {
    let (start, name) = (Instant::now(), || input::name(request.formula));
    let mut file = rewindable(request.formula).with_context(name)?;
    let direct = Direct::new(sat::params(&request.spec), &mut file).with_context(name)?;
    if !direct.remark.is_empty() {
        output::note(&direct.remark);
    }
    let Searched { claim, counters } = until_stopped(request, start, |stop| search(&direct, stop))?;
    file.rewind()?;
    let answer = claim
        .map(|claim| direct.check(&claim, &mut file))
        .transpose()
        .context("the answer failed its check")?;
    let mut statistics = sat::statistics(&Progress { counters, ..Progress::default() });
    statistics.threads = threads as i64;
    let origin = Some(Origin::here(request.spec.seed, statistics.threads));
    Conclusion { answer, statistics, origin, ..Conclusion::default() }.print(request.style)
}

pub(super) fn deterministically(request: &Request) -> Result<ExitCode> {
    let threads = if let Place::Here(here) = &request.place { here.threads } else { None };
    let threads = threads.unwrap_or_else(|| thread::available_parallelism().map_or(1, usize::from));
    run(request, threads, |direct, stop| Ok(direct.search_deterministically(threads, stop)?))
}

fn is_simplified(path: &Path) -> bool {
    let mut start = [0; SIMPLIFIED.len()];
    let text = File::open(path).ok().and_then(|file| unpack_proof(file).ok());
    text.is_some_and(|mut text| text.read_exact(&mut start).is_ok()) && start == SIMPLIFIED
}

pub(super) fn simplify(request: &Request, path: &Path) -> Result<ExitCode> {
    match input::is_stdin(path) {
        true => output::reserve_stdout(),
        false => {
            user_file::Guard::new([request.formula]).claim_for_formula("-o", path)?;
            ensure!(
                !user_file::holds_formula(path) || is_simplified(path),
                "{} holds a formula that -o did not write, which would be lost: remove it, or choose another name",
                path.display()
            );
            user_file::check_writable(path)?;
        }
    }
    run(request, 1, |direct, stop| {
        let (searched, simplified) = direct.simplify(stop);
        user_file::save_compressed(path, |output| {
            output.write_all(SIMPLIFIED).and_then(|()| simplified.write(output))
        })
        .map(|()| searched)
    })
}

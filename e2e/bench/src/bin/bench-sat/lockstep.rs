//! Scaling, emulated: many real peers of one thread, whose workers are stopped and continued in turn.
//!
//! In each round every worker gets the same processor time. A worker sends its lemmas off every 50 ms,
//! which is longer than its turn, so they leave in its next turn. That is the modelled delay of a link.

use std::{
    collections::BTreeSet,
    io::{self, Write},
    path::Path,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use covey_bench::{Table, geometric_mean, median};
use covey_e2e::{
    covey,
    process::{Running, cpu_time, is_alive, signal, solving_workers},
};
use rustix::process::Signal;

use crate::race::{Contender, LIMIT, Race};

const PEERS: [usize; 3] = [4, 16, 64];
const TURN: Duration = Duration::from_millis(40);
/// What the command may take to start its workers, and to end after the first of them.
const STARTING: Duration = Duration::from_secs(120);
const ENDING: Duration = Duration::from_secs(5);
/// Only instances that take Kissat so many seconds count.
const HARD: f64 = 10.0;
/// Kissat gets this long. A time that was cut off would make a ratio mean nothing, so that instance is left out.
const PATIENCE: f64 = 300.0;

/// The seconds on the critical path.
fn emulate(file: &Path, peers: usize) -> Result<f64> {
    let solving =
        Running::start(covey(&["solve", "--threads", "1", "--peers", &peers.to_string()]).arg(file));
    let (mut workers, cores) = (BTreeSet::new(), thread::available_parallelism()?.get());
    let (mut head_start, launched) = (TURN, Instant::now());
    while workers.len() < peers && is_alive(solving.pid()) {
        ensure!(launched.elapsed() < STARTING, "only {} of {peers} workers started", workers.len());
        for worker in solving_workers(solving.pid()).into_iter().filter(|it| workers.insert(*it)) {
            signal(worker, Signal::STOP);
            head_start = head_start.max(cpu_time(worker));
        }
    }
    // Those that had a head start sit out until the others have caught up.
    let (workers, mut now) = (Vec::from_iter(workers), Duration::ZERO);
    while workers.len() == peers && workers.iter().all(|it| is_alive(*it)) && now.as_secs_f64() < LIMIT {
        now += TURN;
        let take_turn = |worker: &u32| {
            // One that waits for a cube loses its turn, and cannot make up for it later.
            let (start, due) = (Instant::now(), now.min(cpu_time(*worker) + TURN));
            signal(*worker, Signal::CONT);
            while let Some(left) =
                due.checked_sub(cpu_time(*worker)).filter(|_| start.elapsed() < TURN * 5 / 4)
            {
                thread::sleep(left.clamp(Duration::from_millis(1), TURN / 4));
            }
            signal(*worker, Signal::STOP);
        };
        thread::scope(|scope| {
            workers
                .chunks(peers.div_ceil(cores))
                .for_each(|share| _ = scope.spawn(|| share.iter().for_each(take_turn)))
        });
    }
    if now.as_secs_f64() < LIMIT {
        workers.iter().for_each(|worker| signal(*worker, Signal::CONT));
        let released = Instant::now();
        solving.wait().expect_unsat();
        ensure!(released.elapsed() < ENDING, "a worker ended before the answer, so the others ran unmetered");
    }
    Ok(now.max(head_start).as_secs_f64())
}

pub fn measure(sets: &str, shuffles: u64, table: &mut Table) -> Result<()> {
    let race = Race::run(sets, shuffles.min(1), false, [Contender::Kissat].into(), PATIENCE)?;
    let mut ratios = PEERS.map(|_| Vec::new());
    println!("{:<52}{:>10}{}", "Emulated seconds", "Kissat", PEERS.map(|it| format!("{it:>10}")).concat());
    for heat in &race.heats {
        let Some(kissats) = heat.seconds.get(&Contender::Kissat).filter(|it| **it > HARD) else { continue };
        print!("{:<52.51}{kissats:>10.2}", heat.name);
        if *kissats >= PATIENCE {
            println!("  left out, since Kissat did not finish");
            continue;
        }
        for (peers, ratios) in PEERS.into_iter().zip(&mut ratios) {
            let seconds = emulate(&heat.file, peers)?;
            print!("{seconds:>10.2}");
            io::stdout().flush()?;
            ratios.push(kissats / seconds);
        }
        println!();
    }
    for (peers, ratios) in PEERS.into_iter().zip(ratios) {
        // A scout decides some instances at once on one thread, which alone could carry the mean.
        let (mean, middle) = (geometric_mean(&ratios), median(&ratios));
        table.row(
            &format!("Emulated speed-up of {peers} threads: geometric mean, median"),
            format!("{mean:.1}, {middle:.1}"),
            if peers == 16 { "6, 6" } else { "" },
            peers != 16 || (mean >= 6.0 && middle >= 6.0),
        );
    }
    Ok(())
}

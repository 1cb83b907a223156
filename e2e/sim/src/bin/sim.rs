//! `make sim`: runs the simulator for a range of seeds, on all cores. With one seed, it shows the run's log.

use std::{
    cell::Cell,
    collections::BTreeMap,
    env, fmt,
    io::IsTerminal,
    process::ExitCode,
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::Context;
use covey_sim::{Fault, Scenario};
use tracing_subscriber::{EnvFilter, fmt::format::Writer};

thread_local! {
    static SEED: Cell<u64> = const { Cell::new(0) };
}

#[derive(Default)]
struct Totals {
    failed: u64,
    simulated: Duration,
    faults: BTreeMap<Fault, u64>,
}

fn main() -> anyhow::Result<ExitCode> {
    let number = |place, default| env::args().nth(place).map_or(Ok(default), |text| text.parse::<u64>());
    let usage = "usage: sim [HOW_MANY_SEEDS] [FIRST_SEED]";
    let (count, first) = (number(1, 20_000).context(usage)?, number(2, 0).context(usage)?);
    if count == 1 {
        return Ok(replay(first));
    }
    // A release build ends at a panic, before the seed could be reported.
    let report_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        eprintln!("seed {}:", SEED.get());
        report_panic(panic);
    }));
    let (start, taken, totals) = (Instant::now(), AtomicU64::new(0), Mutex::<Totals>::default());
    let work = || {
        while let Some(offset) = Some(taken.fetch_add(1, Relaxed)).filter(|offset| *offset < count) {
            let seed = first.wrapping_add(offset);
            SEED.set(seed);
            let outcome = covey_sim::run(&Scenario::from_seed(seed), seed);
            let mut totals = totals.lock().unwrap();
            match outcome {
                Ok(run) => {
                    totals.simulated += run.elapsed;
                    run.faults.into_iter().for_each(|fault| *totals.faults.entry(fault).or_default() += 1);
                }
                Err(violation) => {
                    println!("seed {seed}: {violation:?}");
                    totals.failed += 1;
                }
            }
        }
    };
    let threads = thread::available_parallelism().map_or(1, usize::from);
    thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));
    let Totals { failed, simulated, faults } = totals.into_inner()?;
    let rate = count as f64 / start.elapsed().as_secs_f64();
    println!("{} s simulated, with the faults {faults:?}", simulated.as_secs());
    println!("{} passed, {failed} failed, at {rate:.1} seeds a second on {threads} threads", count - failed);
    if failed > 0 {
        println!("`make sim SEEDS=1 SEED=N` replays one.");
    }
    Ok(if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn replay(seed: u64) -> ExitCode {
    let time_and_host: fn(&mut Writer<'_>) -> fmt::Result =
        |line| write!(line, "{:8.3} {:<10}", covey_sim::now().as_secs_f64(), covey_sim::current_host());
    tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::try_from_default_env().unwrap_or_else(|_| "covey=info".into()))
        .with_timer(time_and_host)
        .with_target(false)
        .with_ansi(std::io::stdout().is_terminal())
        .init();
    let scenario = Scenario::from_seed(seed);
    println!("{scenario:?}");
    match covey_sim::run(&scenario, seed) {
        Ok(run) => println!("seed {seed} passed after {:?}, with the trace {:016x}", run.elapsed, run.trace),
        Err(violation) => {
            println!("seed {seed}: {violation:?}");
            return ExitCode::FAILURE;
        }
    }
    ExitCode::SUCCESS
}

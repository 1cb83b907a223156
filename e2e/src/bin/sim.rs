//! `make sim`: runs the simulator's stormy scenarios for a range of seeds.

use std::{
    env,
    process::ExitCode,
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering},
    },
    thread,
};

use covey_e2e::sim::{Scenario, run};

fn main() -> anyhow::Result<ExitCode> {
    let number = |place, default| env::args().nth(place).map_or(Ok(default), |text| text.parse::<u64>());
    let (count, first) = (number(1, 100_000)?, number(2, 0)?);
    let seeds = AtomicU64::new(first);
    let totals = Mutex::new((0, 0, 0));
    let work = || {
        while let Some(seed) =
            Some(seeds.fetch_add(1, Ordering::Relaxed)).filter(|seed| *seed < first + count)
        {
            let (outcome, mut totals) = (run(&Scenario::stormy(seed), seed), totals.lock().unwrap());
            match outcome {
                Ok(run) => *totals = (totals.0, totals.1 + run.steps, totals.2 + run.faults),
                Err(violation) => {
                    println!("seed {seed}: {violation:?} in {:?}", Scenario::stormy(seed));
                    totals.0 += 1;
                }
            }
        }
    };
    thread::scope(|scope| {
        (0..thread::available_parallelism().map_or(1, usize::from)).for_each(|_| drop(scope.spawn(work)))
    });
    let (failed, steps, faults) = totals.into_inner()?;
    println!("{} passed, {failed} failed\n{steps} steps, {faults} faults", count - failed);
    Ok(if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

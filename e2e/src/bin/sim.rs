//! `make sim`: runs the simulator's stormy scenarios for a range of seeds.

use std::{env, process::ExitCode};

use covey_e2e::sim::{Scenario, run};

fn main() -> anyhow::Result<ExitCode> {
    let number = |place, default| env::args().nth(place).map_or(Ok(default), |text| text.parse::<u64>());
    let (count, first) = (number(1, 100_000)?, number(2, 0)?);
    let (mut failed, mut steps, mut faults) = (0, 0, 0);
    for seed in first..first + count {
        match run(&Scenario::stormy(seed), seed) {
            Ok(run) => (steps, faults) = (steps + run.steps, faults + run.faults),
            Err(violation) => {
                println!("seed {seed}: {violation:?} in {:?}", Scenario::stormy(seed));
                failed += 1;
            }
        }
    }
    println!("{} passed, {failed} failed\n{steps} steps, {faults} faults", count - failed);
    Ok(if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

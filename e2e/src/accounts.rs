//! Reading `covey usage`.

use std::{collections::BTreeMap, process::Command};

use crate::process::run;

/// Runs `covey usage --csv` with the flags that the command has. Each row has seconds of cores, of GPUs, and lost ones.
pub fn usage(command: &mut Command) -> BTreeMap<String, [f64; 3]> {
    let ran = run(command.arg("--csv"));
    let rows = ran.out.lines().skip(1).map(|line| Vec::from_iter(line.split(',')));
    rows.map(|cells| (cells[0].into(), [1, 2, 3].map(|at| cells[at].parse::<f64>().unwrap() * 3600.0)))
        .collect()
}

//! `make bench-sat`: Covey beside the solvers on PATH, one at a time, on the same cleaned files.
//!
//! Arguments choose some of the parts. With none, all run. `SETS` and `SHUFFLES` change the instances.

mod kills;
mod loading;
mod plot;
mod race;
mod targets;

use std::{env, process::ExitCode};

use anyhow::{Result, ensure};
use covey_bench::Table;
use covey_e2e::corpus;

use crate::race::{Contender, LIMIT, Race};

const PARTS: [&str; 7] = ["rivals", "one", "peers", "auto", "quick", "kills", "loading"];

fn main() -> Result<ExitCode> {
    let (chosen, table): (Vec<_>, _) = (env::args().skip(1).collect(), &mut Table::default());
    ensure!(chosen.iter().all(|part| PARTS.contains(&&**part)), "the parts are {PARTS:?}");
    let runs = |part: &str| chosen.is_empty() || chosen.iter().any(|it| it == part);
    let sets = env::var("SETS").unwrap_or_else(|_| corpus::HELD_OUT.into());
    let shuffles = env::var("SHUFFLES").map_or(Ok(0), |text| text.parse())?;

    use Contender::*;
    let needs: [(_, &[_]); 4] = [
        ("rivals", &[Covey, Kissat, Cadical, Gimsatul, Satsuma]),
        ("one", &[OneThread, Kissat]),
        ("peers", &[Covey, TwoPeers]),
        ("auto", &[Covey, Portfolio, Split]),
    ];
    let contenders = needs.iter().filter(|(part, _)| runs(part)).flat_map(|(_, contenders)| *contenders);
    let with_sat = ["rivals", "one", "peers"].into_iter().any(runs);
    let race = Race::run(&sets, shuffles, with_sat, contenders.copied().collect(), LIMIT)?;
    for part in PARTS.into_iter().filter(|part| runs(part)) {
        match part {
            "rivals" => {
                targets::rivals(&race, table);
                plot::draw(&race)?;
            }
            "one" => targets::slowdown(&race, table, "One thread against Kissat", OneThread, &[Kissat], 5.0),
            "peers" => {
                targets::slowdown(&race, table, "Two nodelets against two threads", TwoPeers, &[Covey], 10.0)
            }
            "auto" => targets::slowdown(
                &race,
                table,
                "Auto against the better strategy, UNSAT",
                Covey,
                &[Portfolio, Split],
                15.0,
            ),
            "quick" => targets::quick(shuffles, table)?,
            "kills" => kills::measure(table)?,
            _ => loading::measure(table)?,
        }
        println!();
    }
    Ok(table.exit_code())
}

//! The ratios of a race, beside their targets. One whose rival is missing counts as missed.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use covey_bench::{Table, geometric_mean, median, timing::time};
use covey_e2e::formula::Formula;

use crate::race::{
    Contender::{self, *},
    Heat, LIMIT, Race,
};

/// The speed to reach against each rival, on the satisfiable instances or on the others.
const TARGETS: [(Contender, bool, f64); 3] =
    [(Kissat, false, 2.0), (Satsuma, false, 1.8), (Gimsatul, true, 1.3)];

/// For each instance, the best rival's time over the contender's. Each time is the geometric mean over the shuffles.
fn speed_ups(race: &Race, contender: Contender, rivals: &[Contender], satisfiable: Option<bool>) -> Vec<f64> {
    let mut instances = BTreeMap::<_, Vec<_>>::new();
    for heat in race.heats.iter().filter(|heat| satisfiable.is_none_or(|wanted| heat.satisfiable == wanted)) {
        instances.entry(&heat.name).or_default().push(heat);
    }
    let mean = |heats: &[&Heat], contender| {
        Some(geometric_mean(
            &heats.iter().map(|heat| heat.seconds.get(contender).copied()).collect::<Option<Vec<_>>>()?,
        ))
    };
    let ratio = |heats: &Vec<_>| {
        Some(
            rivals.iter().filter_map(|rival| mean(heats, rival)).reduce(f64::min)? / mean(heats, &contender)?,
        )
    };
    instances.values().filter_map(ratio).collect()
}

fn par2(race: &Race, contender: Contender) -> f64 {
    let times = race.times(contender);
    times.iter().map(|seconds| if *seconds < LIMIT { *seconds } else { 2.0 * LIMIT }).sum::<f64>()
        / times.len() as f64
}

pub fn rivals(race: &Race, table: &mut Table) {
    for rival in [Kissat, Cadical, Gimsatul, Satsuma] {
        if race.times(rival).is_empty() {
            let (name, figure) = (format!("Speed against {rival:?}"), "not on PATH".to_owned());
            match TARGETS.iter().find(|it| it.0 == rival) {
                Some((.., least)) => table.row(&name, figure, &least.to_string(), false),
                None => table.note(&name, figure),
            }
            continue;
        }
        for (kind, satisfiable) in [("UNSAT", Some(false)), ("SAT", Some(true)), ("all", None)] {
            let ratios = speed_ups(race, Covey, &[rival], satisfiable);
            let (name, mean, middle) = (
                format!("Speed against {rival:?} on {kind}: geometric mean, median"),
                geometric_mean(&ratios),
                median(&ratios),
            );
            let figure = format!("{mean:.2}, {middle:.2}");
            match TARGETS.iter().find(|it| (it.0, Some(it.1)) == (rival, satisfiable)) {
                Some((.., least)) => table.row(&name, figure, &least.to_string(), mean >= *least),
                None => table.note(&name, figure),
            }
        }
        let [ours, theirs] =
            [Covey, rival].map(|it| race.times(it).iter().filter(|time| **time < LIMIT).count());
        table.row(
            &format!("Solved by Covey and {rival:?}"),
            format!("{ours}, {theirs}"),
            "no fewer",
            ours >= theirs,
        );
        table.note(
            &format!("PAR-2 of Covey and {rival:?}"),
            format!("{:.1}, {:.1}", par2(race, Covey), par2(race, rival)),
        );
    }
}

pub fn slowdown(
    race: &Race,
    table: &mut Table,
    name: &str,
    contender: Contender,
    rivals: &[Contender],
    most: f64,
) {
    let percent = 100.0 * (1.0 / geometric_mean(&speed_ups(race, contender, rivals, None)) - 1.0);
    table.row(&format!("{name}: slower by"), format!("{percent:.1}%"), &format!("{most}%"), percent <= most);
}

pub fn quick(shuffles: u64, table: &mut Table) -> Result<()> {
    let race = Race::run("quick", shuffles, true, [Covey, Kissat].into(), LIMIT)?;
    let [ours, theirs] = [Covey, Kissat].map(|contender| race.times(contender).iter().sum::<f64>());
    table.row(
        "Total seconds of Covey and Kissat on quick",
        format!("{ours:.2}, {theirs:.2}"),
        "no slower",
        ours <= theirs,
    );
    let scratch = tempfile::tempdir()?;
    let file =
        Formula { variables: 2, clauses: vec![vec![1, 2], vec![-1]] }.save(scratch.path(), "trivial.cnf");
    let times = (0..51)
        .map(|_| time(Covey.command().context("no covey")?, &file, true, LIMIT))
        .collect::<Result<Vec<_>>>()?;
    table.row(
        "A trivial formula",
        format!("{:.0} ms", 1000.0 * median(&times)),
        "50 ms",
        median(&times) < 0.05,
    );
    Ok(())
}

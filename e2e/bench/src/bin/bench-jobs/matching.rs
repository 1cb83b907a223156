//! How long tasks wait on 1,000 simulated peers, by who matches them.

use std::thread;

use covey_bench::Table;
use covey_sim::matching::{Finder, Peers, Workload};

const SEEDS: u64 = 4;

/// Prints each seed's figures under the `names`, and returns their sums.
fn simulate<const N: usize>(table: &mut Table, names: &str, measure: fn(&Workload) -> [f64; N]) -> [f64; N] {
    let runs =
        Vec::from_iter((0..SEEDS).map(|seed| thread::spawn(move || measure(&Workload::new(1000, seed)))));
    let mut sums = [0.0; N];
    for (seed, run) in runs.into_iter().enumerate() {
        let figures = run.join().unwrap();
        table.note(
            &format!("Simulated mean wait in seconds, seed {seed}: {names}"),
            figures.map(|it| format!("{it:.1}")).join(", "),
        );
        sums.iter_mut().zip(figures).for_each(|(sum, figure)| *sum += figure);
    }
    sums
}

pub fn by_the_hub(table: &mut Table) {
    let [ours, central] =
        simulate(table, "Covey, central", |it| [it.wait_under_covey(None), it.wait_under_central()]);
    let percent = 100.0 * (ours / central - 1.0);
    table.row("Simulated: the mean wait is longer by", format!("{percent:.1}%"), "10%", percent <= 10.0);
}

pub fn among_peers(table: &mut Table) {
    let [ours, unpushed, central, random, hops, requests, unpushed_requests] = simulate(
        table,
        "peers, the same without pushes, central, random; hops, requests of the first two",
        |workload| {
            let mut peers = [Finder::Pushing, Finder::Chance].map(|finder| Peers::new(workload, finder));
            let [ours, unpushed] = peers.each_mut().map(|peers| workload.wait_under_covey(Some(peers)));
            let [hops, requests, unpushed_requests] =
                [peers[0].hops, peers[0].requests, peers[1].requests].map(|it| it as f64);
            [
                ours,
                unpushed,
                workload.wait_under_central(),
                workload.wait_under_random_choice(),
                hops,
                requests,
                unpushed_requests,
            ]
        },
    );
    let [percent, without] = [ours, unpushed].map(|wait| 100.0 * (wait / central - 1.0));
    table.row(
        "Simulated: the mean wait among peers is longer than central by",
        format!("{percent:.1}%"),
        "25%",
        percent <= 25.0,
    );
    table.row(
        "Its ratio to the wait under random choice",
        format!("{:.3}", ours / random),
        "0.5",
        ours <= random / 2.0,
    );
    table.note("Hops of a request", format!("{:.1}", hops / requests));
    table.note("With run nodes picked at random: longer than central by", format!("{without:.1}%"));
    table.note(
        "The requests that this takes, for each one with pushes",
        format!("{:.2}", unpushed_requests / requests),
    );
}

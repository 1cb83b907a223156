//! How long tasks wait on simulated peers, by who matches them.

use std::thread;

use covey_bench::Table;
use covey_sim::matching::{Finder, Peers, Workload};

const SEEDS: u64 = 4;

/// Prints each seed's figures under the `names`, and returns their sums.
fn simulate<const N: usize>(
    table: &mut Table,
    (peers, names): (usize, &str),
    measure: fn(&Workload) -> [f64; N],
) -> [f64; N] {
    let runs =
        Vec::from_iter((0..SEEDS).map(|seed| thread::spawn(move || measure(&Workload::new(peers, seed)))));
    let mut sums = [0.0; N];
    for (seed, run) in runs.into_iter().enumerate() {
        let figures = run.join().unwrap();
        table.note(
            &format!("Simulated, seed {seed}: {names}"),
            figures.map(|it| format!("{it:.1}")).join(", "),
        );
        sums.iter_mut().zip(figures).for_each(|(sum, figure)| *sum += figure);
    }
    sums
}

pub fn by_the_hub(table: &mut Table) {
    let [ours, central] = simulate(table, (1000, "seconds of waiting under Covey, central"), |it| {
        [it.wait_under_covey(None), it.wait_under_central()]
    });
    let percent = 100.0 * (ours / central - 1.0);
    table.row("Simulated: the mean wait is longer by", format!("{percent:.1}%"), "10%", percent <= 10.0);
}

pub fn among_peers(table: &mut Table) {
    let names = "seconds of waiting among peers, central, random; hops; % left to the hub";
    let [ours, central, random, ..] = simulate(table, (1000, names), |workload| {
        let mut peers = Peers::new(workload, Finder::Pushing);
        let ours = workload.wait_under_covey(Some(&mut peers));
        let [hops, left] =
            [peers.hops, 100 * peers.left_to_hub].map(|count| count as f64 / peers.requests as f64);
        [ours, workload.wait_under_central(), workload.wait_under_random_choice(), hops, left]
    });
    let percent = 100.0 * (ours / central - 1.0);
    table.row(
        "Simulated: the mean wait among peers is longer by",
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
}

/// The hub's grants and its repeated requests help either way. This shows what the pushes add to those.
pub fn pushes(table: &mut Table) {
    let [pushed, unpushed] =
        simulate(table, (200, "seconds of waiting with pushes, with random run nodes"), |workload| {
            [Finder::Pushing, Finder::Chance]
                .map(|finder| workload.wait_under_covey(Some(&mut Peers::new(workload, finder))))
        });
    table.note(
        "Simulated: the wait with pushes, against that with random run nodes",
        format!("{:.2}", pushed / unpushed),
    );
}

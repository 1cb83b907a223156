//! What it costs to lose one of two nodelets every ten seconds.

use std::time::{Duration, Instant};

use anyhow::Result;
use covey_bench::{Table, geometric_mean};
use covey_e2e::{
    formula::Formula,
    grid::Grid,
    process::{Running, is_alive, slots, solving_workers},
};

const PERIOD: Duration = Duration::from_secs(10);
const NAMES: [&str; 2] = ["a", "b"];
const SHUFFLES: u64 = 2;
const LEAST_KILLS: u32 = 5;
/// Factoring a prime of twice so many bits takes over a minute, which few instances of the corpus do.
const BITS: u32 = 25;

pub fn measure(table: &mut Table) -> Result<()> {
    let grid = Grid::up(&["--peers", "0"]);
    let (mut nodelets, mut ratios) = (NAMES.map(|name| grid.join(name)), Vec::new());
    for seed in 1..=SHUFFLES {
        let file = Formula::factoring(BITS, false).shuffled(seed).save(grid.scratch(), "prime.cnf");
        // Slot 0 simplifies the formula for both, so it matters whose nodelet is lost.
        let mut solve = |lost_slot: Option<u32>| {
            let (start, solving) =
                (Instant::now(), Running::start(grid.covey(&["solve", "--grid"]).arg(&file)));
            let (mut kills, mut victim) = (0, None);
            while is_alive(solving.pid()) {
                if let Some(slot) = lost_slot.filter(|_| start.elapsed() >= PERIOD * (kills + 1)) {
                    let victim = *victim.get_or_insert_with(|| holder_of(slot, &nodelets));
                    nodelets[victim].kill();
                    (nodelets[victim], kills) = (grid.restart_nodelet(NAMES[victim]), kills + 1);
                }
                std::thread::sleep(Duration::from_millis(20));
            }
            solving.wait().expect_unsat();
            (start.elapsed().as_secs_f64(), kills)
        };
        let (calm, _) = solve(None);
        for slot in 0..2 {
            let (stormy, kills) = solve(Some(slot));
            table.note(
                &format!("Factoring, shuffle {seed}: seconds with no kills, and with {kills} of slot {slot}"),
                format!("{calm:.1}, {stormy:.1}"),
            );
            ratios.extend((kills >= LEAST_KILLS).then_some(stormy / calm));
        }
    }
    let percent = 100.0 * (geometric_mean(&ratios) - 1.0);
    table.row("With five kills or more: slower by", format!("{percent:.1}%"), "30%", percent <= 30.0);
    Ok(())
}

fn holder_of(slot: u32, nodelets: &[Running]) -> usize {
    let has_slot = |worker: u32| slots(worker).contains(&slot.to_string());
    let holder = nodelets.iter().position(|it| solving_workers(it.pid()).into_iter().any(has_slot));
    holder.expect("a nodelet has the slot")
}

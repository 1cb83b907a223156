//! What it costs to lose one of two nodelets every ten seconds.

use std::time::{Duration, Instant};

use anyhow::Result;
use covey_bench::{Table, geometric_mean};
use covey_e2e::{
    formula::Formula,
    grid::Grid,
    process::{Running, is_alive},
};

const PERIOD: Duration = Duration::from_secs(10);
const LEAST_KILLS: u32 = 5;
/// Factoring a prime of twice so many bits takes over a minute, which few instances of the corpus do.
const BITS: u32 = 25;

pub fn measure(table: &mut Table) -> Result<()> {
    let grid = Grid::up(&["--peers", "0"]);
    let (_steady, mut victim) = (grid.join("steady"), grid.join("victim"));
    let mut ratios = Vec::new();
    for seed in 1..=3 {
        let file = Formula::factoring(BITS, false).shuffled(seed).save(grid.scratch(), "prime.cnf");
        let mut solve = |killing: bool| {
            let (start, solving, mut kills) =
                (Instant::now(), Running::start(grid.covey(&["solve", "--grid"]).arg(&file)), 0);
            while is_alive(solving.pid()) {
                if killing && start.elapsed() >= PERIOD * (kills + 1) {
                    victim.kill();
                    (victim, kills) = (grid.restart_nodelet("victim"), kills + 1);
                }
                std::thread::sleep(Duration::from_millis(20));
            }
            solving.wait().expect_unsat();
            (start.elapsed().as_secs_f64(), kills)
        };
        let ((calm, _), (stormy, kills)) = (solve(false), solve(true));
        table.note(
            &format!("Factoring, shuffle {seed}: seconds with no kills, and with {kills}"),
            format!("{calm:.1}, {stormy:.1}"),
        );
        ratios.extend((kills >= LEAST_KILLS).then_some(stormy / calm));
    }
    let percent = 100.0 * (geometric_mean(&ratios) - 1.0);
    table.row("With five kills or more: slower by", format!("{percent:.1}%"), "30%", percent <= 30.0);
    Ok(())
}

//! The simulator: the shipped hub and nodelet, on a simulated clock, network and disk.
//!
//! A [`Scenario`] says which peers there are, which jobs arrive, and what goes wrong. Faults strike for a while,
//! and then all jobs must end. Workers are async tasks that record what they really do, and the checkers in `check`
//! compare that with what the hub reports. A seed replays its run exactly.
//!
//! [`emulation`] runs a real application on the same grid, to measure it on more cores than the machine has.
//! [`overlay`], [`dispatchers`] and [`matching`] simulate grids that are too large for that, on the state machines of `covey-core`.

mod check;
mod control;
mod disk;
pub mod dispatchers;
pub mod emulation;
mod faults;
mod grid;
mod history;
mod keys;
mod ledger;
pub mod matching;
mod network;
pub mod overlay;
mod peer;
mod replica;
mod runtime;
mod scenario;
mod seeds;
mod workers;
mod workload;
mod world;

use std::{sync::Arc, time::Duration};

pub use check::Violation;
use covey_core::Moment;
pub use faults::Fault;
pub use runtime::{current_host, now};
pub use scenario::{Churn, Scenario, TOPOLOGIES};
use tokio::time::sleep;

use crate::{grid::Grid, scenario::Goal, world::World};

/// What a run that passed its checks came to.
#[derive(Debug, PartialEq, Eq)]
pub struct Run {
    /// From the first job's arrival until the last one was reported finished.
    pub elapsed: Duration,
    pub faults: Vec<Fault>,
    /// A digest of the time and length of every write to the network, and of all that workers reported.
    pub trace: u64,
}

pub fn run(scenario: &Scenario, seed: u64) -> Result<Run, Violation> {
    runtime::block_on(seed, async {
        let world = World::new(scenario.clone(), None);
        let mut grid = Grid::start(&world);
        for job in 0..scenario.jobs.len() {
            runtime::spawn_on("controller", control::follow(world.clone(), job));
        }
        let outcome = tokio::select! {
            biased;
            violation = world.first_violation() => Err(violation),
            outcome = play(&world, &mut grid) => outcome,
        };
        world.cluster.forget_hubs();
        let arrival = scenario.jobs.iter().map(|job| job.arrives).min().unwrap_or_default();
        let faults = world.history().faults.clone();
        Ok(Run { elapsed: outcome?.saturating_sub(arrival), faults, trace: runtime::trace_digest() })
    })
}

/// Returns when the scenario's goal was reached.
async fn play(world: &Arc<World>, grid: &mut Grid) -> Result<Moment, Violation> {
    if let Goal::Share { window } = &world.scenario.goal {
        // Workers record their work a little after they have done it.
        sleep(window.end + Duration::from_secs(1)).await;
        return check::fairness::shares(&world.scenario, window, &world.history()).map(|()| window.end);
    }
    if let Goal::Account { until } = world.scenario.goal {
        faults::storm(world, grid).await;
        faults::heal(world, grid);
        sleep(until.saturating_sub(now())).await;
        (0..world.scenario.jobs.len()).for_each(|job| world.cluster.suspend(job, Moment::MAX));
        sleep(Duration::from_secs(5)).await;
        return check::usage::accounts(world, &world.cluster.await_leader().await.hub).await.map(|()| until);
    }
    tokio::select! {
        () = faults::storm(world, grid) => {}
        _ = world.cluster.all_finished() => {}
    }
    faults::heal(world, grid);
    let ended = tokio::select! {
        never = grid.churn() => match never {},
        ended = check::progress::all_jobs_end(world) => ended?,
    };
    check::roles::are_restored(world).await.map(|()| ended)
}

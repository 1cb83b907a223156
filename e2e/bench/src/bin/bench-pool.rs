//! `make bench-pool`: the efficiency of the task pool on work that only waits, with 160 peers.

use std::{
    process::ExitCode,
    thread,
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Result, anyhow, ensure};
use covey_e2e::{
    app_grid::{AppGrid, WAIT},
    formula::Formula,
    grid::Grid,
};
use covey_sim::{Churn, Scenario, Violation};
use serde_json::{Value, json};

const FAILOVER_SECONDS: f64 = 10.0;
const PEERS: usize = 160;
const RUNS: u64 = 10;
const SHORT: Duration = Duration::from_secs(600);
const LONG: Duration = Duration::from_secs(96_000);
/// Long enough for all the workers to start, and for the thieves to dial their neighbours.
const WARM_UP: Duration = Duration::from_secs(6);

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<ExitCode> {
    println!(
        "Efficiency is work / (peers x elapsed time). Means of {RUNS} runs, with the worst in brackets.\n"
    );
    let churn = |factor, crashes| Some(Churn { factor, crashes });
    let mut met = true;
    for (name, work, churn, target) in [
        ("600 s of work, simulated", SHORT, None, 93.0),
        ("96,000 s, simulated", LONG, None, 99.5),
        ("96,000 s, simulated, f = 32, P = 1%", LONG, churn(32.0, 0.01), 98.0),
        ("96,000 s, simulated, f = 1, P = 50%", LONG, churn(1.0, 0.5), 99.0),
        ("96,000 s, simulated, f = 32, P = 100%", LONG, churn(32.0, 1.0), 95.0),
    ] {
        let times = simulate(Scenario::pool(PEERS, work, churn)).map_err(|why| anyhow!("{name}: {why:?}"))?;
        met &= report(name, work, &times, Some(target));
    }

    let grid = AppGrid::start(WAIT, PEERS, &[]).await?;
    for (name, warm_up, target) in [("warm", WARM_UP, Some(90.0)), ("cold", Duration::ZERO, None)] {
        let mut times = Vec::new();
        for run in 0..RUNS {
            // The last job's workers and links take a moment to go.
            tokio::time::sleep(Duration::from_secs(1)).await;
            let start = SystemTime::now() + warm_up;
            let total =
                grid.total(&grid.submit_wait(&format!("{name}-{run}"), SHORT, start, LONG).await?).await?;
            times.push(start.elapsed()?);
            ensure!(total == SHORT.as_micros(), "the results add up to {total}");
        }
        met &= report(&format!("600 s of work, real nodelets, {name}"), SHORT, &times, target);
    }
    drop(grid);

    let failovers: Vec<_> = (0..3).map(|_| failover().as_secs_f64()).collect();
    let slowest = failovers.iter().copied().fold(0.0, f64::max);
    met &= slowest <= FAILOVER_SECONDS;
    println!(
        "\nFrom a leader's death until its standby shows both peers at work: {failovers:.1?} s, target {FAILOVER_SECONDS} s"
    );
    Ok(if met { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Each run has a thread, and with it a runtime, of its own.
fn simulate(scenario: Scenario) -> Result<Vec<Duration>, Violation> {
    let scenario = &scenario;
    thread::scope(|scope| {
        let runs = Vec::from_iter((0..RUNS).map(|seed| scope.spawn(move || covey_sim::run(scenario, seed))));
        runs.into_iter().map(|run| Ok(run.join().map_err(|_| Violation::Panicked)??.elapsed)).collect()
    })
}

fn failover() -> Duration {
    let grid = Grid::up(&["--peers", "2"]);
    let _standby = grid.add_replica(&mut grid.replica_command());
    grid.submit("long", &Formula::endless(), json!({"strategy": "Split"}));
    grid.await_job("long", |status| status["statistics"]["steals"].as_i64() > Some(0));
    let start = Instant::now();
    grid.kill("control-plane");
    let conflicts = |status: &Value| status["statistics"]["conflicts"].as_i64();
    let last = conflicts(&grid.get("satjob long")["status"]);
    grid.await_job("long", |status| status["peers"] == 2 && conflicts(status) > last);
    start.elapsed()
}

fn report(name: &str, work: Duration, times: &[Duration], target: Option<f64>) -> bool {
    let percents = times.iter().map(|elapsed| 100.0 * work.div_duration_f64(*elapsed) / PEERS as f64);
    let (mean, worst) = (percents.clone().sum::<f64>() / times.len() as f64, percents.fold(100.0, f64::min));
    let met = target.is_none_or(|target| mean >= target);
    let verdict = target.map(|target| format!("target {target}%: {}", if met { "met" } else { "MISSED" }));
    println!("{name:<42}{mean:>7.2}% ({worst:.2}%)  {}", verdict.unwrap_or_default());
    met
}

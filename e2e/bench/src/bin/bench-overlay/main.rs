//! `make bench-overlay`: groups, topologies, multicast, gossip, blobs, aggregation and dispatchers at scale.
//!
//! Arguments choose some of the parts. With none, all run.

mod dispatchers;

use std::{
    env,
    process::ExitCode,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};
use covey_bench::Table;
use covey_core::{aggregation::Method, topology::Shape};
use covey_e2e::{
    app_grid::{AppGrid, ECHO},
    load::Load,
};
use covey_proto::counters::INPUT_BYTES_FROM_HUB;
use covey_sim::overlay::{aggregation, gossip, multicast};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

const PARTS: [&str; 10] = [
    "offices",
    "sessions",
    "chord",
    "multicast",
    "blob",
    "gossip",
    "aggregation",
    "dispatchers",
    "hub",
    "cut",
];

#[tokio::main(flavor = "multi_thread")]
async fn main() -> Result<ExitCode> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
    let (chosen, table): (Vec<_>, _) = (env::args().skip(1).collect(), &mut Table::default());
    let parts: Vec<_> =
        if chosen.is_empty() { PARTS.into() } else { chosen.iter().map(String::as_str).collect() };
    for part in parts {
        match part {
            "offices" => {
                let passed = covey_e2e::offices().map_err(|why| anyhow!(why))?.status()?.success();
                table.row(
                    "Two offices behind NAT, and a host that only dials out",
                    String::new(),
                    "all of the above",
                    passed,
                );
            }
            "sessions" => sessions(table).await?,
            "chord" => chord(table).await?,
            "multicast" => multicast(table),
            "blob" => blob(table).await?,
            "gossip" => gossip(table),
            "aggregation" => aggregation(table),
            "dispatchers" => dispatchers::simulate(table),
            "hub" => tokio::task::LocalSet::new().run_until(dispatchers::measure_hub(table)).await?,
            "cut" => dispatchers::cut_an_office_off(table)?,
            other => anyhow::bail!("{other:?} is none of the parts {PARTS:?}"),
        }
        println!();
    }
    Ok(table.exit_code())
}

async fn sessions(table: &mut Table) -> Result<()> {
    const SIZE: usize = 10_000;
    let mut load = Load::enrol(SIZE, "Tree").await?;
    load.grow(SIZE).await?;
    load.await_tree().await?;
    let within = load.churn(Duration::from_secs(20), false).await?;
    let anew = load.churn(Duration::from_secs(10), true).await?;
    load.await_tree().await?;
    let (sessions, mebibytes) = (load.sessions(), load.peak_hub_bytes() >> 20);
    table.row(
        "TLS sessions in one Tree, after all the churn",
        sessions.to_string(),
        "10000",
        sessions == SIZE,
    );
    table.row("The control plane's peak memory", format!("{mebibytes} MiB"), "1024 MiB", mebibytes <= 1024);
    table.row(
        "Group joins and leaves a second",
        format!("{:.0}", within.per_second),
        "3000",
        within.per_second >= 3000.0,
    );
    table.note("The same, each join with a new TLS session", format!("{:.0}", anew.per_second));
    let writes = within.writes_per_second.max(anew.writes_per_second);
    table.row(
        "Writes to etcd a second, under the worse of the two",
        format!("{writes:.0}"),
        "50",
        writes <= 50.0,
    );
    Ok(())
}

async fn chord(table: &mut Table) -> Result<()> {
    let mut load = Load::enrol(1280, "Chord").await?;
    load.grow_chord(640).await?;
    let seconds = load.grow_chord(1280).await?.as_secs_f64();
    table.row(
        "From 640 to 1,280 peers in Chord, until the ring is perfect",
        format!("{seconds:.2} s"),
        "2 s",
        seconds <= 2.0,
    );
    Ok(())
}

fn multicast(table: &mut Table) {
    for (peers, segments) in [(960, 4), (960, 16), (240, 4)] {
        let outcome = multicast::run(peers, segments, Duration::from_secs(60), 1);
        let name = format!("Simulated multicast, {peers} peers in {segments} segments");
        table.row(
            &format!("{name}: delivered"),
            format!("{:.3}%", 100.0 * outcome.delivered),
            "99.9%",
            outcome.delivered >= 0.999,
        );
        let met = outcome.hub_copies <= 3.0 * segments as f64;
        table.row(
            &format!("{name}: the hub's copies"),
            format!("{:.1}", outcome.hub_copies),
            "3 a segment",
            met,
        );
    }
}

async fn blob(table: &mut Table) -> Result<()> {
    const BYTES: usize = 256_000_000;
    let (grid, start) = (AppGrid::start(ECHO, 40, &[]).await?, Instant::now());
    let job = grid.submit_echo("blob", BYTES, 0).await?;
    grid.await_counter(&job, "loaded", 40).await?;
    let copies = grid.counter(&job, INPUT_BYTES_FROM_HUB) as f64 / BYTES as f64;
    table.row(
        "Copies of 256 MB that the hub sent for 40 nodelets",
        format!("{copies:.2}"),
        "3",
        copies <= 3.0,
    );
    table.note(
        "Until all 40 workers had read and checked it",
        format!("{:.1} s", start.elapsed().as_secs_f64()),
    );
    Ok(())
}

fn gossip(table: &mut Table) {
    for segments in [1, 4] {
        let gossip::Spread { reached, busiest_link } = gossip::spread(Shape::SegmentAware, 1000, segments);
        let name =
            format!("Simulated share of 1,000 peers that a lemma reaches in 3 s, segments: {segments}");
        table.row(&name, format!("{:.1}%", 100.0 * reached), "99%", reached >= 0.99);
        let figure = format!("{:.0}", busiest_link / 1000.0);
        table.row("The kB/s on their busiest link, in both directions", figure, "1,000", busiest_link <= 1e6);
    }
    for (name, topology, segments) in [
        ("SegmentAware, 4 segments", Shape::SegmentAware, [4, 4]),
        ("SegmentAware, segments of 25", Shape::SegmentAware, [4, 400]),
        ("Random, 1 segment", Shape::Random { view_size: 8 }, [1, 1]),
    ] {
        let [small, large] = [(100, segments[0]), (10_000, segments[1])]
            .map(|(peers, segments)| gossip::run(topology, peers, segments) / 1000.0);
        let met = (large / small - 1.0).abs() <= 0.2;
        table.row(
            &format!("Simulated kB/s for each of 100 and 10,000 peers: {name}"),
            format!("{small:.0}, {large:.0}"),
            "within 20%",
            met,
        );
    }
}

fn aggregation(table: &mut Table) {
    const SEEDS: u64 = 3;
    for method in [Method::Id, Method::Competition] {
        let [aware, by_id] = [true, false].map(|aware| {
            let runs =
                (0..SEEDS).map(|seed| aggregation::run(method, aware, 1000, Duration::from_secs(600), seed));
            runs.fold([0.0; 2], |sum, run| [sum[0] + 100.0 * run.error, sum[1] + run.hub_children])
                .map(|sum| sum / SEEDS as f64)
        });
        let name = format!("Simulated {method:?} tree, by capability and in id order");
        table.row(
            &format!("{name}: error"),
            format!("{:.2}%, {:.2}%", aware[0], by_id[0]),
            "lower",
            aware[0] < by_id[0],
        );
        table.note(&format!("{name}: roots"), format!("{:.0}, {:.0}", aware[1], by_id[1]));
    }
}

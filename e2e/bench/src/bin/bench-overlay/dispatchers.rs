//! What dispatchers spare the hub, and what an office keeps when it is cut off.

use std::{thread, time::Duration};

use anyhow::{Result, anyhow};
use covey_bench::Table;
use covey_e2e::load::Load;
use covey_sim::{Churn, dispatchers};
use serde_json::{Value, json};

/// Four campuses and 160 offices, 20 of which lose their uplinks.
pub fn simulate(table: &mut Table) {
    let run = |task| {
        let (segments, churn) =
            ([&[15_000; 4][..], &[250; 160]].concat(), Churn { factor: 4.0, crashes: 0.5 });
        dispatchers::run(
            &dispatchers::Plan {
                segments,
                cut: 20,
                forwarder_life: Duration::from_secs(3600),
                rules: Default::default(),
                churn,
                task,
                length: Duration::from_secs(300),
            },
            1,
        )
    };
    let [busy, idle] = [Some(Duration::from_secs(300)), None]
        .map(|task| thread::spawn(move || run(task)))
        .map(|it| it.join().unwrap());
    for (name, outcome) in [("busy", &busy), ("idle", &idle)] {
        let ratio = outcome.messages_without as f64 / outcome.messages as f64;
        table.note(
            &format!("Simulated, 100,000 {name} peers: the hub's messages without, with"),
            format!("{}, {}", outcome.messages_without, outcome.messages),
        );
        table.row("Their ratio", format!("{ratio:.0}"), "50", ratio >= 50.0);
    }
    table.note("Dispatchers, and monitors", format!("{}, {}", busy.dispatchers, busy.monitors));
    table.note(
        "Peers that left, and of those dispatchers and monitors",
        format!("{}, {}", busy.departures, busy.forwarder_departures),
    );
    table.note(
        "Results, and those that came only as copies",
        format!("{}, {}", busy.results, busy.saved_by_copies),
    );
    table.note("Results whose peer died within 4 s, and took them along", busy.died_with_peer.to_string());
    table.row("Other results that never reached the hub", busy.lost.to_string(), "0", busy.lost == 0);
}

pub async fn measure_hub(table: &mut Table) -> Result<()> {
    const SIZE: usize = 10_000;
    for (name, dispatchers) in [("without", Value::Null), ("with", json!({}))] {
        let used =
            Load::enrol(SIZE, "Tree").await?.hold_nodelets(dispatchers, Duration::from_secs(20)).await?;
        table.row(
            &format!("Sessions of idle nodelets, {name} dispatchers"),
            used.sessions.to_string(),
            "10000",
            used.sessions == SIZE as u64,
        );
        table.note(
            "The control plane's cores, MiB and open files",
            format!("{:.3}, {}, {}", used.cores, used.bytes >> 20, used.open_files),
        );
    }
    Ok(())
}

pub fn cut_an_office_off(table: &mut Table) -> Result<()> {
    let passed =
        covey_e2e::offices().map_err(|why| anyhow!(why))?.args(["dispatchers", "60"]).status()?.success();
    table.row(
        "An office without its dispatchers, and then without its uplink",
        String::new(),
        "one result for each task",
        passed,
    );
    Ok(())
}

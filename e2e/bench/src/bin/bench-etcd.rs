//! `make bench-etcd`: how soon a grid recovers from the loss of a member of etcd, and how etcd grows in a long job.
//!
//! Arguments choose some of the parts. With none, all run.

use std::{
    env,
    process::ExitCode,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use covey_bench::Table;
use covey_e2e::{
    etcd::{self, ThreeMembers},
    eventually,
    formula::Formula,
    grid::Grid,
    process::{Running, own_memory, signal},
};
use rustix::process::Signal;
use serde_json::{Value, json};

const PARTS: [&str; 2] = ["losses", "growth"];
const MINUTES: usize = 30;
/// Compaction and the garbage collector make both sizes swing, so the peaks of whole periods are compared.
const PERIOD_MINUTES: usize = 10;

fn main() -> Result<ExitCode> {
    let (chosen, table): (Vec<_>, _) = (env::args().skip(1).collect(), &mut Table::default());
    ensure!(chosen.iter().all(|part| PARTS.contains(&&**part)), "the parts are {PARTS:?}");
    for part in PARTS.into_iter().filter(|part| chosen.is_empty() || chosen.iter().any(|it| it == part)) {
        if part == "losses" { losses(table) } else { growth(table) }
    }
    Ok(table.exit_code())
}

fn conflicts(status: &Value) -> i64 {
    status["statistics"]["conflicts"].as_i64().unwrap_or(0)
}

fn losses(table: &mut Table) {
    let grid = Grid::up(&["--peers", "0"]);
    grid.kill("control-plane");
    let mut members = ThreeMembers::start(&grid, 1 << 30);
    let (mut leader, address) = grid.add_replica(&mut members.replica_command());
    eventually("a leader", || (grid.hub_addresses() == [address.clone()]).then_some(()));
    let _desk = grid.join("desk");
    grid.submit("long", &Formula::endless(), json!({}));
    let (mut alone, mut with_leader) = (0f64, 0f64);
    for (fault, member) in
        [Signal::KILL, Signal::STOP].into_iter().flat_map(|fault| [0, 1, 2].map(|member| (fault, member)))
    {
        let (standby, _): (Running, _) = grid.add_replica(&mut members.replica_command());
        grid.await_job("long", |status| conflicts(status) > 0);
        members.fill_ledger();
        let (led, witness) = (members.leader() == member, &members.endpoints[(member + 1) % 3]);
        let await_save = || {
            let saves = || {
                let read = etcd::ask(&grid, witness, async |etcd| {
                    etcd.get("/covey/ledger/v2/jobs/", Some(etcd::prefix())).await
                });
                Some(read.ok()?.kvs().first()?.version())
            };
            let before = eventually("etcd", saves);
            eventually("a save", || saves().filter(|now| *now > before));
        };

        let start = Instant::now();
        signal(members.running[member].pid(), fault);
        await_save();
        let first = start.elapsed().as_secs_f64();

        let start = Instant::now();
        leader.kill();
        let before = conflicts(&grid.await_job("long", |_| true));
        await_save();
        grid.await_job("long", |status| status["phase"] == "Running" && conflicts(status) > before);
        let second = start.elapsed().as_secs_f64();

        let role = if led { "etcd's leader" } else { "a follower" };
        println!(
            "{fault:?} to member {member}, {role}: {first:.1} s; then the leading control plane: {second:.1} s"
        );
        (alone, with_leader, leader) = (alone.max(first), with_leader.max(second), standby);
        members.restart(member);
    }
    for (name, seconds) in [("a member", alone), ("the leading control plane as well", with_leader)] {
        table.row(
            &format!("Until the job is saved again after losing {name}, at worst"),
            format!("{seconds:.1} s"),
            "10 s",
            seconds <= 10.0,
        );
    }
}

fn growth(table: &mut Table) {
    let grid = Grid::up(&["--peers", "0"]);
    let _desk = grid.join("desk");
    // The job need only make progress.
    grid.patch("peer desk", json!({"maxCpuPercent": 5}));
    let text = Formula::endless().text();
    grid.create_job("long", json!({"formula": {"inline": text}})).expect(0);
    let (mut samples, mut progress) = (Vec::new(), 0);
    for minute in 1..=MINUTES {
        thread::sleep(Duration::from_secs(60));
        progress = conflicts(&grid.await_job("long", |status| conflicts(status) > progress));
        let mut disk = 0;
        covey_platform::files::walk(&grid.folder().join("etcd"), |_, file| disk += file.len());
        let [memory, disk] = [own_memory(grid.pid("etcd")), disk].map(|bytes| bytes as f64 / 1e6);
        println!(
            "Minute {minute}: {memory:.1} MB of memory, {disk:.1} MB of disk, with a formula of {} bytes",
            text.len()
        );
        samples.push([memory, disk]);
    }
    for (place, name) in ["memory", "disk"].into_iter().enumerate() {
        let peak = |period: &[[f64; 2]]| period.iter().map(|sample| sample[place]).fold(0.0, f64::max);
        let peaks = Vec::from_iter(samples.chunks(PERIOD_MINUTES).map(peak));
        let percent = 100.0 * (peaks[2] / peaks[1] - 1.0);
        let name = format!(
            "etcd's {name} in MB, at its peak in each {PERIOD_MINUTES} minutes: {peaks:.0?}, the last up by"
        );
        table.row(&name, format!("{percent:.0}%"), "10%", percent <= 10.0);
    }
}

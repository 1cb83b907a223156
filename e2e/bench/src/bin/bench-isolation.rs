//! `make bench-isolation`: what a desktop's owner notices, and how good the plans are.
//!
//! Arguments choose some of the parts. With none, all run.

use std::{
    collections::BTreeSet,
    env, fs,
    hint::black_box,
    process::{Command, ExitCode},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use covey_bench::{Table, median};
use covey_core::isolation::{Level, Separation};
use covey_e2e::{
    corpus, covey,
    desk::{ALWAYS, Desk},
    eventually,
    formula::Formula,
    grid::Grid,
    process::{
        Running, cpu_time, descendants, is_alive, is_frozen, own_memory, resident_memory, run,
        solving_workers,
    },
    repository,
};
use covey_planner::{GRID_LIMIT, Module};
use serde_json::{Value, json};

const PARTS: [&str; 5] = ["idle", "owner", "memory", "graphs", "modules"];

fn main() -> Result<ExitCode> {
    let (chosen, table): (Vec<_>, _) = (env::args().skip(1).collect(), &mut Table::default());
    for part in
        if chosen.is_empty() { PARTS.into() } else { Vec::from_iter(chosen.iter().map(String::as_str)) }
    {
        match part {
            "idle" => idle(table),
            "owner" => owner(table)?,
            "memory" => memory(table)?,
            "graphs" => graphs(table)?,
            "modules" => modules(table),
            other => bail!("{other:?} is none of the parts {PARTS:?}"),
        }
        println!();
    }
    Ok(table.exit_code())
}

fn idle(table: &mut Table) {
    const WINDOW: Duration = Duration::from_secs(60);
    let grid = Grid::up(&["--peers", "0"]);
    let desk = Desk::join(&grid, "desk", "version = 1", &[], &[]);
    thread::sleep(Duration::from_secs(15));
    let before = cpu_time(desk.nodelet.pid());
    thread::sleep(WINDOW);
    let (percent, megabytes) = (
        100.0 * (cpu_time(desk.nodelet.pid()) - before).div_duration_f64(WINDOW),
        resident_memory(desk.nodelet.pid()) as f64 / 1e6,
    );
    table.row("An idle nodelet's resident memory", format!("{megabytes:.1} MB"), "25 MB", megabytes < 25.0);
    table.row("Its share of a core", format!("{percent:.3}%"), "0.2%", percent < 0.2);
}

/// The seconds that threads take to sort a megabyte each, many times over.
fn foreground(threads: usize) -> f64 {
    let (start, sort) = (Instant::now(), |seed| {
        let mut rng = fastrand::Rng::with_seed(seed);
        black_box(Vec::from_iter((0..1 << 18).map(|_| rng.u32(..)))).sort_unstable();
    });
    thread::scope(|scope| (0..threads).for_each(|_| _ = scope.spawn(|| (0..250).for_each(sort))));
    start.elapsed().as_secs_f64()
}

fn until_frozen(worker: u32, start: Instant) -> f64 {
    while !is_frozen(worker) && start.elapsed() < Duration::from_secs(30) {
        thread::sleep(Duration::from_millis(2));
    }
    start.elapsed().as_secs_f64()
}

fn owner(table: &mut Table) -> Result<()> {
    let (grid, cores) = (Grid::up(&["--peers", "0"]), thread::available_parallelism()?.get());
    let desk = Desk::join(&grid, "desk", &format!("{ALWAYS}releaseAfter = \"1h\""), &[], &[]);
    grid.submit("long", &Formula::endless(), json!({}));
    let (worker, mut delays) =
        (eventually("a worker", || solving_workers(desk.nodelet.pid()).pop()), Vec::new());
    for threads in BTreeSet::from([1, cores]) {
        let ratios = (0..15).map(|_| {
            thread::sleep(Duration::from_millis(500));
            let (beside, start) = (foreground(threads), Instant::now());
            let pausing = Running::start(covey(&["pause", "--dir"]).arg(&desk.folder));
            delays.push(until_frozen(worker, start));
            pausing.wait().expect(0);
            let alone = foreground(threads);
            desk.command(&["resume"]);
            beside / alone
        });
        let percent = 100.0 * (median(&Vec::from_iter(ratios)) - 1.0);
        table.row(
            &format!("Slowdown of a foreground program on {threads} of {cores} cores"),
            format!("{percent:.1}%"),
            "3%",
            percent <= 3.0,
        );
    }
    let slowest = delays.into_iter().fold(0.0, f64::max);
    table.row(
        "From `covey pause` until the work is frozen, at worst",
        format!("{:.0} ms", 1000.0 * slowest),
        "200 ms",
        slowest <= 0.2,
    );

    desk.configure(
        "onlyOnMains = false\ncpuPercent = 100\nsignals = ['cpu']\nidleAfter = '2s'\nreleaseAfter = '1h'",
    );
    let delays = (0..10).map(|round| {
        eventually("the thaw", || (!is_frozen(worker)).then_some(()));
        thread::sleep(Duration::from_millis(2000 + 50 * round));
        let (start, _load) =
            (Instant::now(), Running::start(Command::new("sh").args(["-c", "while :; do :; done"])));
        (!is_frozen(worker)).then(|| until_frozen(worker, start))
    });
    let delays: Vec<_> = delays.flatten().collect();
    ensure!(delays.len() >= 5, "other programs keep the work frozen; use a quiet machine");
    let slowest = delays.into_iter().fold(0.0, f64::max);
    table.row(
        "From the owner's load until the work is frozen, at worst",
        format!("{slowest:.2} s"),
        "2 s",
        slowest <= 2.0,
    );
    Ok(())
}

fn memory(table: &mut Table) -> Result<()> {
    let grid = Grid::up(&["--peers", "0"]);
    let desk = Desk::join(&grid, "desk", ALWAYS, &["--threads", "2"], &[]);
    let all = corpus::instances("medium").context("this needs ../shared/data/cnf")?;
    for instance in all.iter().filter(|it| ["5-10-plus", "gus-md5-04", "803-4-sbp"].contains(&&*it.name)) {
        // The peak, how many workers it took, whether the answer was right, and the statistics.
        let solve = |cap: Option<u64>| {
            grid.patch("peer desk", json!({"maxMemory": cap.map(|bytes| format!("{}Ki", bytes >> 10))}));
            let solving = Running::start(
                grid.covey(&["solve", "--grid", "--json", "--timeout", "90s"]).arg(&instance.path),
            );
            let (mut workers, mut peak) = (BTreeSet::new(), 0);
            while is_alive(solving.pid()) {
                workers.extend(solving_workers(desk.nodelet.pid()));
                peak = peak.max(descendants(desk.nodelet.pid()).into_iter().map(own_memory).sum());
                thread::sleep(Duration::from_millis(50));
            }
            let ran = solving.wait();
            grid.ask("delete satjobs --all");
            (
                peak,
                workers.len(),
                ran.code == Some(if instance.satisfiable { 10 } else { 20 }),
                serde_json::from_str::<Value>(&ran.out).unwrap_or_default(),
            )
        };
        let cap = solve(None).0 / 4 * 3;
        let (peak, workers, right, answer) = solve(Some(cap));
        let [reductions, shed] = ["memoryReductions", "threadsShed"].map(|name| &answer["statistics"][name]);
        let name = format!(
            "{} under {} MiB: {reductions} reductions, {shed} threads shed; peak",
            instance.name,
            cap >> 20
        );
        table.row(&name, format!("{} MiB", peak >> 20), "right, and no kill", right && workers == 1);
    }
    Ok(())
}

fn graphs(table: &mut Table) -> Result<()> {
    let folder = repository().join("../shared/data/col");
    let (manifest, mut excesses) = (
        fs::read_to_string(folder.join("MANIFEST.tsv")).context("this needs ../shared/data/col")?,
        Vec::new(),
    );
    for row in manifest.lines().skip(1) {
        let [file, _, _, best, ..] = row.split('\t').collect::<Vec<_>>()[..] else { bail!("bad row: {row}") };
        let (start, best) = (Instant::now(), best.parse::<usize>()?);
        let plan: Value = serde_json::from_str(
            &run(covey(&["isolation", "plan", "--json", "--timeout", "10s"]).arg(folder.join(file)))
                .expect(0)
                .out,
        )?;
        let (seconds, locations) =
            (start.elapsed().as_secs_f64(), plan["locations"].as_object().context("no locations")?);
        for line in String::from_utf8_lossy(&fs::read(folder.join(file))?).lines() {
            if let ["e", a, b] = line.split_whitespace().collect::<Vec<_>>()[..] {
                ensure!(a == b || locations[a] != locations[b], "{file}: {a} and {b} share a cgroup");
            }
        }
        let colours = BTreeSet::from_iter(locations.values().map(Value::to_string)).len();
        table.note(
            &format!("{file}: best known {best}, bound {}, {seconds:.1} s", plan["lowerBound"]["cgroups"]),
            colours.to_string(),
        );
        excesses.push(100.0 * (colours as f64 / best as f64 - 1.0));
    }
    let (met, worst) = (
        excesses.iter().filter(|excess| **excess <= 0.0).count(),
        excesses.iter().copied().fold(0.0, f64::max),
    );
    table.row(
        "Graphs with the best known count",
        format!("{met} of {}", excesses.len()),
        "80%",
        met * 5 >= excesses.len() * 4,
    );
    table.row("The worst excess", format!("{worst:.1}%"), "15%", worst <= 15.0);
    Ok(())
}

fn modules(table: &mut Table) {
    const SIZE: usize = 1000;
    let (mut rng, mut separations) = (fastrand::Rng::with_seed(1), Vec::new());
    for (level, density) in [(Level::Machine, 0.005), (Level::Sandbox, 0.03), (Level::Cgroup, 0.1)] {
        let others = |module| Separation {
            level,
            first: vec![module],
            second: (0..module).filter(|_| rng.f64() < density).collect(),
        };
        separations.extend((0..SIZE).map(others));
    }
    let (start, plan) =
        (Instant::now(), covey_planner::plan(&[Module::default(); SIZE], &separations, GRID_LIMIT, 0));
    let (seconds, sound) =
        (start.elapsed().as_secs_f64(), separations.iter().all(|it| it.breach(&plan.locations).is_none()));
    table.row(
        &format!("1,000 modules in {:?} environments, bound {:?}", plan.counts, plan.lower_bound),
        format!("{seconds:.2} s"),
        "2 s",
        sound && seconds <= 2.0,
    );

    // The newcomer is kept from half of those that are not in the first one's machine.
    let second =
        (0..SIZE).filter(|other| plan.locations[*other][0] != plan.locations[0][0] && rng.bool()).collect();
    separations.push(Separation { level: Level::Machine, first: vec![SIZE], second });
    let placed = plan.locations.iter().map(|location| Module { previous: Some(*location), anchor: 0 });
    let next =
        covey_planner::plan(&Vec::from_iter(placed.chain([Module::default()])), &separations, GRID_LIMIT, 0);
    let moves = plan.locations.iter().zip(&next.locations).filter(|(before, after)| before != after).count();
    table.row(
        "Modules moved for one more that fits",
        moves.to_string(),
        "0",
        moves == 0 && next.counts == plan.counts,
    );
}

//! `make bench-sat`: Covey beside the solvers on PATH, one at a time, on the same cleaned files.

use std::{
    env,
    path::{Path, PathBuf},
    process::{Command, ExitCode, Stdio},
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, bail, ensure};
use covey_e2e::{corpus, covey, formula::Formula, process::signal};
use rustix::process::Signal;

const LIMIT: Duration = Duration::from_secs(120);
const KISSAT_TARGET: f64 = 1.25;
const TRIVIAL_TARGET_MS: f64 = 50.0;
const RIVALS: [(&str, &[&str]); 3] =
    [("kissat", &["-q"]), ("cadical", &["-q"]), ("gimsatul", &["-q", "--threads=2"])];

struct Row {
    satisfiable: bool,
    /// Covey's, then each rival's. `None` at the limit.
    seconds: Vec<Option<f64>>,
}

fn main() -> Result<ExitCode> {
    let set = env::args().nth(1).unwrap_or_else(|| "medium".into());
    let path = env::var_os("PATH").unwrap_or_default();
    let on_path = |name: &str| env::split_paths(&path).any(|folder| folder.join(name).is_file());
    let rivals: Vec<_> = RIVALS.into_iter().filter(|(name, _)| on_path(name)).collect();
    let names: Vec<_> = ["covey"].into_iter().chain(rivals.iter().map(|(name, _)| *name)).collect();
    let (scratch, has_corpus) = (tempfile::tempdir()?, corpus::instances(&set).is_some());

    println!("Wall seconds, with a limit of {}. Covey and Gimsatul have two threads.\n", LIMIT.as_secs());
    println!(
        "{:<46}{:<6}{}",
        "instance",
        "",
        names.iter().map(|name| format!("{name:>10}")).collect::<String>()
    );
    let mut rows = Vec::new();
    for (name, file, satisfiable) in instances(&set, scratch.path())? {
        let mut commands = vec![covey(&["solve", "--threads", "2"])];
        commands.extend(rivals.iter().map(|(name, flags)| with_args(name, flags)));
        let seconds = commands
            .iter_mut()
            .map(|command| time(command, &file, satisfiable))
            .collect::<Result<Vec<_>>>()?;
        let cells = seconds
            .iter()
            .map(|time| time.map_or(format!("{:>10}", "limit"), |time| format!("{time:>10.2}")));
        println!("{name:<46}{:<6}{}", if satisfiable { "SAT" } else { "UNSAT" }, cells.collect::<String>());
        rows.push(Row { satisfiable, seconds });
    }
    let par2 = |solver: usize| {
        rows.iter().map(|row| row.seconds[solver].unwrap_or(2.0 * LIMIT.as_secs_f64())).sum::<f64>()
            / rows.len() as f64
    };
    println!(
        "{:<52}{}\n",
        "PAR-2",
        (0..names.len()).map(|solver| format!("{:>10.2}", par2(solver))).collect::<String>()
    );

    let mut against_kissat = None;
    for (rival, name) in names.iter().enumerate().skip(1) {
        for (kind, satisfiable) in [("UNSAT", false), ("SAT", true)] {
            let Some((mean, median)) = speed_up(&rows, rival, satisfiable) else { continue };
            println!(
                "Covey against {name} on {kind}: {mean:.2} times as fast (geometric mean), median {median:.2}"
            );
            against_kissat = against_kissat.or((*name == "kissat" && !satisfiable).then_some(mean));
        }
    }

    println!();
    let fast = match against_kissat.filter(|_| has_corpus) {
        _ if set != "medium" => true,
        Some(ratio) => judge(
            "Against Kissat on UNSAT",
            ratio,
            &format!("at least {KISSAT_TARGET}"),
            ratio >= KISSAT_TARGET,
        ),
        None => {
            println!(
                "Against Kissat on UNSAT: NOT MEASURED, since it needs kissat on PATH and ../shared/data/cnf"
            );
            false
        }
    };
    let trivial = trivial_milliseconds(scratch.path())?;
    let quick = judge(
        "A trivial formula, in ms",
        trivial,
        &format!("under {TRIVIAL_TARGET_MS}"),
        trivial < TRIVIAL_TARGET_MS,
    );
    Ok(if fast && quick { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn with_args(program: &str, args: &[&str]) -> Command {
    let mut command = Command::new(program);
    command.args(args);
    command
}

fn judge(what: &str, figure: f64, target: &str, met: bool) -> bool {
    println!("{what}: {figure:.2} (target: {target}) {}", if met { "met" } else { "MISSED" });
    met
}

/// Plain copies, since the rivals refuse SATLIB's files as they are. Without a corpus, two made here.
fn instances(set: &str, scratch: &Path) -> Result<Vec<(String, PathBuf, bool)>> {
    let entry = |name: &str, formula: Formula, sat| {
        (name.to_owned(), formula.save(scratch, &format!("{name}.cnf")), sat)
    };
    let Some(instances) = corpus::instances(set) else {
        return Ok(vec![
            entry("pigeonhole-10", Formula::pigeonhole(10), false),
            entry("planted", Formula::planted(500, 2100, 1), true),
        ]);
    };
    ensure!(!instances.is_empty(), "the corpus has no set {set:?}");
    instances.iter().map(|each| Ok(entry(&each.name, Formula::read(&each.path)?, each.satisfiable))).collect()
}

/// A wrong answer or a refusal ends the benchmark, and is never counted as a time.
fn time(command: &mut Command, file: &Path, satisfiable: bool) -> Result<Option<f64>> {
    let start = Instant::now();
    let mut child = command.arg(file).stdout(Stdio::null()).spawn()?;
    let (pid, (ended, end)) = (child.id(), mpsc::channel::<()>());
    let watchdog = thread::spawn(move || {
        let late = end.recv_timeout(LIMIT) == Err(mpsc::RecvTimeoutError::Timeout);
        late.then(|| signal(pid, Signal::TERM)).is_some()
    });
    let (status, seconds) = (child.wait()?, start.elapsed().as_secs_f64());
    drop(ended);
    let late = watchdog.join().is_ok_and(|late| late);
    match status.code() {
        Some(code) if code == if satisfiable { 10 } else { 20 } => Ok(Some(seconds)),
        None | Some(0) if late => Ok(None),
        _ => bail!("{command:?} did not give the known answer: {status}"),
    }
}

/// The geometric mean and the median of the rival's time over Covey's. The limit stands in for a miss.
fn speed_up(rows: &[Row], rival: usize, satisfiable: bool) -> Option<(f64, f64)> {
    let seconds = |row: &Row, solver: usize| row.seconds[solver].unwrap_or(LIMIT.as_secs_f64());
    let rows = rows.iter().filter(|row| row.satisfiable == satisfiable);
    let ratios: Vec<_> = rows.map(|row| seconds(row, rival) / seconds(row, 0)).collect();
    let mean = (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp();
    Some((mean, median(ratios)?))
}

fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    Some((values.get(values.len() / 2)? + values[(values.len() - 1) / 2]) / 2.0)
}

fn trivial_milliseconds(scratch: &Path) -> Result<f64> {
    let file = Formula { variables: 2, clauses: vec![vec![1, 2], vec![-1]] }.save(scratch, "trivial.cnf");
    let times = (0..51)
        .map(|_| Ok(time(&mut covey(&["solve", "--threads", "2"]), &file, true)?.unwrap_or(f64::INFINITY)));
    Ok(median(times.collect::<Result<_>>()?).unwrap_or(f64::INFINITY) * 1000.0)
}

//! The bounded model checker of `examples/`, linked once with CaDiCaL and once with Covey.

use std::{
    io::{BufRead, BufReader},
    path::Path,
    process::{Command, Stdio},
    time::Instant,
};

use anyhow::Result;
use covey_bench::{Table, geometric_mean};

use crate::{Programs, manifest};

/// For a circuit with a bug.
const LIMIT_SECONDS: u32 = 300;
/// A safe circuit is checked to the depth that CaDiCaL reaches in this time, or to the depth that follows.
const SAFE_SECONDS: u32 = 20;
const DEEPEST: u32 = 1000;
/// The speed-up counts only the circuits on which CaDiCaL needs longer.
const LEAST_SECONDS: f64 = 10.0;

/// The last depth that was decided, when that was, and whether the circuit goes bad there.
fn check(program: &Path, circuit: &Path, depth: u32, seconds: u32) -> Result<Option<(u32, f64, bool)>> {
    let (mut command, start) = (Command::new("timeout"), Instant::now());
    command.arg(seconds.to_string()).args([program, circuit]).arg(depth.to_string()).stdout(Stdio::piped());
    let mut child = command.spawn()?;
    let lines =
        child.stdout.take().into_iter().flat_map(|out| BufReader::new(out).lines().map_while(Result::ok));
    let decided =
        (0..).zip(lines).map(|(depth, line)| (depth, start.elapsed().as_secs_f64(), line.starts_with("bad")));
    let last = decided.last();
    child.wait()?;
    Ok(last)
}

pub fn measure(table: &mut Table, programs: &Programs) -> Result<()> {
    let [cadical, covey] = programs.link("examples/bmc.c");
    let (mut bugs, mut found, mut ratios) = (0, 0, Vec::new());
    for (circuit, row) in manifest("aig")? {
        let bug = row["bug_depth"].parse::<u32>().ok();
        let seconds = if bug.is_some() { LIMIT_SECONDS } else { SAFE_SECONDS };
        let Some((reached, theirs, _)) = check(&cadical, &circuit, DEEPEST, seconds)? else { continue };
        let depth = bug.unwrap_or(reached);
        let (last, ours, is_bad) = check(&covey, &circuit, depth, LIMIT_SECONDS)?.unwrap_or_default();
        anyhow::ensure!(!is_bad || bug == Some(last), "{} does not go bad after {last} steps", row["file"]);
        (bugs, found) = (bugs + u32::from(bug.is_some()), found + u32::from(is_bad));
        // One that is cut off counts with its limit.
        let [theirs, ours] = [(reached, theirs), (last, ours)]
            .map(|(last, seconds)| if last < depth { LIMIT_SECONDS.into() } else { seconds });
        table.note(
            &format!("{:.44} to depth {depth}: CaDiCaL, Covey", row["file"]),
            format!("{theirs:.1}, {ours:.1}"),
        );
        ratios.extend((theirs > LEAST_SECONDS).then_some(theirs / ours));
    }
    table.row(
        "Bugs that Covey finds at the manifest's depth",
        format!("{found} of {bugs}"),
        "all",
        bugs > 0 && found == bugs,
    );
    let (name, mean) = (
        format!("Its speed against CaDiCaL's, on the {} that take over 10 s", ratios.len()),
        geometric_mean(&ratios),
    );
    table.row(&name, format!("{mean:.2}"), "1.3", mean >= 1.3);
    Ok(())
}

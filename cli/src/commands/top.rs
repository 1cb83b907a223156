//! `covey top`.

use std::{io::Read, time::Duration};

use anyhow::Result;
use console::{Term, truncate_str};
use covey_api::{JobPhase, PeerState};
use covey_client::{
    Access,
    overview::{Job, Outage, Overview},
};
use covey_platform::terminal::FullScreen;
use kube::ResourceExt;

use crate::{
    output::{self, table},
    process,
};

const PERIOD: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[command(mut_arg("namespace", |arg| arg.help("Show only this namespace's jobs [default: all that you may list]")))]
pub struct Args {
    /// Print everything once, as it does into a pipe
    #[arg(long)]
    once: bool,
    #[command(flatten)]
    access: Access,
}

pub async fn run(args: Args) -> Result<()> {
    let (overview, terminal) = (Overview::open(&args.access).await?, Term::stdout());
    if args.once || !terminal.is_term() {
        return output::print(|output| writeln!(output, "{}", screen(&overview, usize::MAX).join("\n")));
    }
    let _full_screen = FullScreen::enter()?;
    let quit = tokio::task::spawn_blocking(|| {
        std::io::stdin().lock().bytes().map_while(Result::ok).any(|key| key == b'q')
    });
    let (interrupted, write) = (process::interrupted()?, |text: &str| terminal.write_str(text));
    let redraw = async {
        // The alternate screen, without a cursor.
        write("\x1b[?1049h\x1b[?25l")?;
        loop {
            let (rows, columns) = terminal.size();
            let lines = screen(&overview, rows.into());
            let lines = lines
                .iter()
                .take(rows.into())
                .map(|line| truncate_str(line, usize::from(columns).max(2) - 1, "…"));
            write(&format!("\x1b[H{}\x1b[J", Vec::from_iter(lines).join("\x1b[K\n")))?;
            tokio::time::sleep(PERIOD).await;
        }
    };
    let outcome = tokio::select! {
        outcome = redraw => outcome,
        () = interrupted => Ok(()),
        Ok(true) = quit => Ok(()),
    };
    write("\x1b[?25h\x1b[?1049l")?;
    outcome
}

fn job_row(job: Job) -> [String; 7] {
    let rate = job.rates.last().filter(|_| job.phase == JobPhase::Running);
    let outcome = job.result.map_or(format!("{:?}", job.reason), |result| result.to_string());
    [
        job.namespace,
        format!("{}/{}", job.kind, job.name),
        format!("{:?}", job.phase),
        job.peers.to_string(),
        job.progress,
        rate.map(|(_, rate)| {
            format!("{rate:.0$} {1}/s", usize::from(*rate < 10.0) + usize::from(*rate < 1.0), job.unit)
        })
        .unwrap_or_default(),
        if matches!(job.phase, JobPhase::Pending | JobPhase::Failed) { job.message } else { outcome },
    ]
}

/// A blank line and the table, cut to at most `rows` lines.
fn fit(mut table: Vec<String>, rows: usize) -> Vec<String> {
    table.insert(0, String::new());
    if table.len() > rows.max(3) {
        let hidden = table.drain(rows.max(3) - 1..).count();
        table.push(format!("and {hidden} more"));
    }
    table
}

/// Jobs get half of the rows, and peers the rest.
fn screen(overview: &Overview, rows: usize) -> Vec<String> {
    let peers = overview.peers.all();
    let mut peers =
        Vec::from_iter(peers.iter().map(|it| (it.name_any(), it.status.clone().unwrap_or_default())));
    peers.sort_by_key(|(name, status)| (-status.busy_threads, status.state as u8, name.clone()));
    let jobs = overview.jobs();
    let [ready, paused, cordoned, offline] =
        [PeerState::Ready, PeerState::Paused, PeerState::Cordoned, PeerState::Offline]
            .map(|state| peers.iter().filter(|(_, peer)| peer.state == state).count());
    let [running, pending] = [JobPhase::Running, JobPhase::Pending]
        .map(|phase| jobs.iter().filter(|job| job.phase == phase).count());
    let busy: i32 = peers.iter().map(|(_, peer)| peer.busy_threads).sum();
    let threads: i32 =
        peers.iter().filter(|(_, it)| it.state == PeerState::Ready).map(|(_, it)| it.threads).sum();
    let (sees_peers, sees_jobs) = (
        !overview.peers.is_forbidden(),
        !(overview.solvers.is_forbidden() && overview.runners.is_forbidden()),
    );
    let mut lines = Vec::from_iter(overview.outage().map(|Outage { cause, seconds }| match seconds {
        Some(seconds) => format!(
            "{cause} What is shown is {} old.",
            humantime::format_duration(Duration::from_secs(seconds))
        ),
        None => format!("{cause} What is shown may be out of date."),
    }));
    lines.extend(sees_peers.then(|| {
        format!("Peers: {ready} ready, {paused} paused, {cordoned} cordoned, {offline} offline. Threads: {busy} of {threads} busy.")
    }));
    lines.extend(
        sees_jobs.then(|| format!("Jobs: {running} running, {pending} pending, {} in all.", jobs.len())),
    );
    let shown = |kind: &String| ["satjobs", "gridjobs", "peers"].contains(&kind.as_str());
    lines.extend(
        overview.forbidden().into_iter().filter(shown).map(|kind| format!("You may not list {kind}.")),
    );
    if sees_jobs {
        let table = table::lay_out(
            ["NAMESPACE", "JOB", "PHASE", "PEERS", "PROGRESS", "RATE", "WHY"],
            jobs.into_iter().map(job_row),
        );
        lines.extend(fit(table, rows.saturating_sub(lines.len()) / (1 + usize::from(sees_peers))));
    }
    let peer_rows = peers.into_iter().map(|(name, it)| {
        let why = if it.state == PeerState::Paused { it.message } else { String::new() };
        [name, format!("{:?}", it.state), format!("{}/{}", it.busy_threads, it.threads), it.segment, why]
    });
    if sees_peers {
        lines.extend(fit(
            table::lay_out(["PEER", "STATE", "BUSY", "SEGMENT", "WHY"], peer_rows),
            rows.saturating_sub(lines.len()),
        ));
    }
    lines
}

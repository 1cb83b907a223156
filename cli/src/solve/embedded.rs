//! The embedded mode: a hub and its nodelets inside the command, on loopback, with no Kubernetes.

use std::{fs::File, net::Ipv4Addr, path::Path, process::Stdio, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use async_trait::async_trait;
use covey_api::Formula;
use covey_core::{JobId, PeerKey, topology::Shape};
use covey_hub::{
    Authorizer, DEFAULT_GROUP, Denied, Ending, Enrolment, FileLedger, Hub, JobSpec, Ledger, NoLedger, Phase,
    Policy, Roster, Wait,
};
use covey_link::{Authority, Identity};
use covey_nodelet::{Folder, Membership};
use covey_solver::Answer;
use covey_store::{Blobs, Durability, folder};
use futures::{FutureExt, TryStreamExt, future::LocalBoxFuture};
use tokio::{net::TcpListener, process::Command};

use super::{Args, spool::spool};
use crate::{output::Conclusion, process, progress::ProgressLine, sat, verify};

const NAMESPACE: &str = "local";
const REFRESH: Duration = Duration::from_millis(250);

/// The command makes its peers' keys itself, so no other local user can join.
struct Closed;

#[async_trait]
impl Authorizer for Closed {
    async fn enrol(&self, _: PeerKey, _: &Enrolment) -> Result<String, Denied> {
        Err(Denied::Refused("this hub serves one command only".into()))
    }
}

/// The folder of `--state`, locked, and the hub that saves to it.
pub struct Kept {
    hub: Hub,
    _lock: File,
}

impl Kept {
    pub async fn flush(&self) {
        tokio::time::timeout(Duration::from_secs(5), self.hub.flush()).await.ok();
    }
}

fn open_state(folder: &Path) -> Result<(File, Box<dyn Ledger>, Blobs)> {
    let is_fresh = !folder.exists() || folder.read_dir().is_ok_and(|mut entries| entries.next().is_none());
    ensure!(
        is_fresh || folder.join("lock").exists(),
        "{} is something else; --state needs a new or empty folder",
        folder.display()
    );
    folder::create_private(folder)?;
    let lock = folder::try_lock(&folder.join("lock"))?;
    let lock = lock.with_context(|| format!("another `covey solve` is using {}", folder.display()))?;
    let blobs = Blobs::open(&folder.join("blobs"), Durability::Synced)?;
    blobs.clear_partial()?;
    Ok((lock, Box::new(FileLedger::open(folder.join("ledger.json"))?), blobs))
}

pub async fn solve(
    args: &Args,
    scratch: &Path,
    progress: &mut ProgressLine,
    kept: &mut Option<Kept>,
) -> Result<Conclusion> {
    let (lock, ledger, blobs) = match &args.state {
        Some(folder) => open_state(folder).map(|(lock, ledger, blobs)| (Some(lock), ledger, blobs))?,
        None => (None, Box::new(NoLedger) as _, Blobs::open(&scratch.join("hub"), Durability::Volatile)?),
    };
    let peers = args.peers.unwrap_or(1);
    let threads = args.threads.unwrap_or((process::cores() / peers).max(1));
    let (authority, listener) = (Authority::generate()?, TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?);
    let address = listener.local_addr()?.to_string();
    let member = |index| {
        let (name, hub_addresses) = (format!("local-{index}"), vec![address.clone()]);
        Ok(Membership { identity: Identity::generate()?, name, pin: authority.pin(), hub_addresses })
    };
    let members = (0..peers).map(member).collect::<Result<Vec<_>>>()?;
    let keys: Vec<_> = members.iter().map(|member| member.identity.key()).collect();
    let config = covey_hub::Config {
        identity: authority.issue_hub_identity()?,
        blobs,
        ledger,
        authorizer: Box::new(Closed),
        launcher: process::launcher()?,
        roster: roster(&keys, true),
        probing: false,
        // The peers of an earlier run ended with it.
        reconnect: Duration::ZERO,
        keep_blobs: Some(Duration::from_secs(60)),
    };
    let hub = Hub::start(config, listener).await?;
    *kept = lock.map(|lock| Kept { hub: hub.clone(), _lock: lock });
    let nodelets = members.into_iter().map(|member| match args.peers {
        Some(_) => as_process(member, threads, scratch),
        None => in_process(member, threads, &hub),
    });
    let nodelets = futures::future::join_all(nodelets.collect::<Result<Vec<_>>>()?);
    tokio::select! {
        conclusion = see_through(args, &hub, &keys, progress) => conclusion,
        // The job outlives any nodelet but the last.
        mut errors = nodelets => Err(errors.swap_remove(0).context("every nodelet has stopped")),
    }
}

fn roster(keys: &[PeerKey], cordoned: bool) -> Roster {
    Roster::flat(keys.iter().copied(), &[Shape::Complete], cordoned)
}

/// Ends only if the nodelet does, with the reason.
type Nodelet = LocalBoxFuture<'static, anyhow::Error>;

fn in_process(membership: Membership, threads: usize, hub: &Hub) -> Result<Nodelet> {
    let (cache, launcher) = (hub.blobs().clone(), process::launcher()?);
    let config = covey_nodelet::Config {
        membership,
        threads,
        listen: None,
        learnt: Default::default(),
        max_links: covey_nodelet::DEFAULT_MAX_LINKS,
        cache,
        max_cache_bytes: u64::MAX,
        launcher,
        host: None,
    };
    let stopped = covey_nodelet::run(config, Default::default());
    Ok(stopped.map(|outcome| outcome.map_or_else(Into::into, |()| anyhow!("it left"))).boxed_local())
}

fn as_process(membership: Membership, threads: usize, scratch: &Path) -> Result<Nodelet> {
    let folder = scratch.join(&membership.name);
    Folder::open(&folder)?.save(&membership)?;
    let mut command = Command::new(process::launcher()?.program);
    command.args(["nodelet", "--bare", "--max-cache", "64Gi", "--threads", &threads.to_string()]);
    command.args(["--parent", &std::process::id().to_string(), "--dir"]).arg(folder);
    if std::env::var_os("COVEY_LOG").is_none() {
        command.env("COVEY_LOG", "off");
    }
    let mut child = command.stdin(Stdio::null()).stdout(Stdio::null()).kill_on_drop(true).spawn()?;
    Ok(async move { child.wait().await.map_or_else(Into::into, |status| anyhow!("{status}")) }.boxed_local())
}

async fn see_through(
    args: &Args,
    hub: &Hub,
    peers: &[PeerKey],
    progress: &mut ProgressLine,
) -> Result<Conclusion> {
    let mut changes = hub.changes();
    let (id, mut options) = (JobId::new("solve"), args.spec(Formula::default()));
    let spooled = spool(&args.file, hub.blobs()).await?;
    if let Some((folder, earlier)) = args.state.as_ref().zip(hub.job(&id)) {
        let folder = folder.display();
        ensure!(
            earlier.input == spooled.digest(),
            "{folder} holds the search of another formula; remove it, or choose another folder"
        );
        // The file was accepted before, perhaps only under --relaxed, and its model is checked by that rule.
        options.relaxed = true;
        if !matches!(earlier.phase, Phase::Finished(_)) {
            let (seconds, closed) = (earlier.progress.running.as_secs(), percent(earlier.progress.closed));
            progress.note(&format!("Continuing from {folder}, after {seconds} s, with {closed} closed."));
        }
    }
    let input = hub.keep_blob(NAMESPACE, spooled).await?;
    let application = covey_solver::NAME.into();
    let spec = JobSpec {
        namespace: NAMESPACE.into(),
        group: DEFAULT_GROUP.into(),
        application,
        params: sat::params(&options).into(),
        input,
        created: 0,
        ran_before: Duration::ZERO,
    };
    hub.submit(&id, spec, Policy { outlasts_failures: args.state.is_some(), ..Policy::default() });
    // Threads take their roles when they start, so the peers are cordoned until all are there.
    let gathered = async {
        while hub.connected_peers() < peers.len() {
            changes.recv().await.ok();
        }
    };
    tokio::time::timeout(Duration::from_secs(10), gathered).await.ok();
    hub.set_roster(roster(peers, false));
    follow(args, hub, &id, progress).await
}

fn percent(share: f64) -> String {
    format!("{:.1}%", (share * 100.0).min(99.9))
}

async fn follow(args: &Args, hub: &Hub, id: &JobId, progress: &mut ProgressLine) -> Result<Conclusion> {
    let (mut changes, mut quiet) = (hub.changes(), false);
    loop {
        let report = hub.job(id).context("the hub lost the job")?;
        let statistics = sat::statistics(&report.progress);
        match (report.phase, report.trouble) {
            (Phase::Finished(Ending::Succeeded { .. }), _) => {
                let result = hub.read_result(id)?.try_collect::<Vec<_>>().await?.concat();
                return Ok(Conclusion { answer: Some(Answer::read(&result[..])?), statistics });
            }
            (Phase::Finished(Ending::BadInput(why) | Ending::Broken(why)), _) => {
                // A failure is not kept, so that the folder serves for the next try.
                hub.remove(id);
                hub.flush().await?;
                bail!("{}: {why}", verify::name(&args.file))
            }
            // Nobody will come to empty a disk or bring another peer.
            (_, Some(trouble)) if report.stalled => bail!("{trouble}"),
            (Phase::Waiting(Wait::Barred), Some(trouble)) => bail!("{trouble}"),
            // A quick answer draws no line at all.
            _ if !quiet => {}
            (Phase::Running, _) => {
                progress.running(report.progress.peers, statistics, &percent(report.progress.closed));
            }
            (_, Some(trouble)) => progress.waiting(&trouble),
            (Phase::Preparing, None) => progress.busy("reading the formula"),
            (_, None) => progress.busy("waiting for a nodelet"),
        }
        quiet = tokio::time::timeout(REFRESH, changes.recv()).await.is_err();
    }
}

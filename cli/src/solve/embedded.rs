//! The embedded mode: a hub and its nodelets inside the command, on loopback, with no Kubernetes.

use std::{collections::BTreeMap, net::Ipv4Addr, path::Path, process::Stdio, time::Duration};

use anyhow::{Context, Result, anyhow, bail};
use async_trait::async_trait;
use covey_api::Formula;
use covey_core::{JobId, PeerKey};
use covey_hub::{
    Admission, Authorizer, Denied, Ending, Enrolment, Hub, JobSpec, NoLedger, Phase, Policy, Wait,
};
use covey_link::{Authority, Identity};
use covey_nodelet::{Folder, Membership};
use covey_solver::Answer;
use covey_store::{Blobs, Durability};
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

pub async fn solve(args: &Args, scratch: &Path, progress: &mut ProgressLine) -> Result<Conclusion> {
    let peers = args.peers.unwrap_or(1);
    let threads = args.threads.unwrap_or((process::cores() / peers).max(1));
    let (authority, listener) = (Authority::generate()?, TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?);
    let address = listener.local_addr()?.to_string();
    let member = |index| {
        let (name, hub_addresses) = (format!("local-{index}"), vec![address.clone()]);
        Ok(Membership { identity: Identity::generate()?, name, pin: authority.pin(), hub_addresses })
    };
    let members = (0..peers).map(member).collect::<Result<Vec<_>>>()?;
    let config = covey_hub::Config {
        identity: authority.issue_hub_identity()?,
        blobs: Blobs::open(&scratch.join("hub"), Durability::Volatile)?,
        ledger: Box::new(NoLedger),
        authorizer: Box::new(Closed),
        launcher: process::launcher(false)?,
        roster: members
            .iter()
            .map(|member| (member.identity.key(), Admission::default()))
            .collect::<BTreeMap<_, _>>(),
    };
    let hub = Hub::start(config, listener).await?;
    let nodelets = members.into_iter().map(|member| match args.peers {
        Some(_) => as_process(member, threads, scratch),
        None => in_process(member, threads, &hub),
    });
    let nodelets = futures::future::join_all(nodelets.collect::<Result<Vec<_>>>()?);
    tokio::select! {
        conclusion = see_through(args, &hub, peers, progress) => conclusion,
        // The job outlives any nodelet but the last.
        mut errors = nodelets => Err(errors.swap_remove(0).context("every nodelet has stopped")),
    }
}

/// Ends only if the nodelet does, with the reason.
type Nodelet = LocalBoxFuture<'static, anyhow::Error>;

fn in_process(membership: Membership, threads: usize, hub: &Hub) -> Result<Nodelet> {
    let (cache, launcher) = (hub.blobs().clone(), process::launcher(false)?);
    let config = covey_nodelet::Config { membership, threads, listen: None, cache, launcher };
    Ok(covey_nodelet::run(config).map(Into::into).boxed_local())
}

fn as_process(membership: Membership, threads: usize, scratch: &Path) -> Result<Nodelet> {
    let folder = scratch.join(&membership.name);
    Folder::open(&folder)?.save(&membership)?;
    let mut command = Command::new(process::launcher(false)?.program);
    command.args(["nodelet", "--dedicated", "--threads", &threads.to_string()]);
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
    peers: usize,
    progress: &mut ProgressLine,
) -> Result<Conclusion> {
    let mut changes = hub.changes();
    let input = hub.keep_blob(NAMESPACE, spool(&args.file, hub.blobs()).await?).await?;
    // Threads take their roles when the job starts, so it should find all its peers there.
    let gathered = async {
        while hub.connected_peers() < peers {
            changes.recv().await.ok();
        }
    };
    tokio::time::timeout(Duration::from_secs(10), gathered).await.ok();

    let (id, params) = (JobId::new("solve"), sat::params(&args.spec(Formula::default())).into());
    let application = covey_solver::NAME.into();
    let spec = JobSpec {
        namespace: NAMESPACE.into(),
        application,
        params,
        input,
        created: 0,
        ran_before: Duration::ZERO,
    };
    hub.submit(&id, spec, Policy::default());
    loop {
        let quiet = tokio::time::timeout(REFRESH, changes.recv()).await.is_err();
        let report = hub.job(&id).context("the hub lost the job")?;
        let statistics = sat::statistics(&report.progress);
        match (report.phase, report.trouble) {
            (Phase::Finished(Ending::Succeeded { .. }), _) => {
                let result = hub.read_result(&id)?.try_collect::<Vec<_>>().await?.concat();
                return Ok(Conclusion { answer: Some(Answer::read(&result[..])?), statistics });
            }
            (Phase::Finished(Ending::BadInput(why) | Ending::Broken(why)), _) => {
                bail!("{}: {why}", verify::name(&args.file))
            }
            // Nobody will come to empty a disk or bring another peer.
            (_, Some(trouble)) if report.stalled => bail!("{trouble}"),
            (Phase::Waiting(Wait::Barred), Some(trouble)) => bail!("{trouble}"),
            // A quick answer draws no line at all.
            _ if !quiet => {}
            (Phase::Running, _) => {
                let closed = format!("{:.1}%", (report.progress.closed * 100.0).min(99.9));
                progress.running(report.progress.peers, statistics, &closed);
            }
            (_, Some(trouble)) => progress.waiting(&trouble),
            (Phase::Preparing, None) => progress.busy("reading the formula"),
            (_, None) => progress.busy("waiting for a nodelet"),
        }
    }
}

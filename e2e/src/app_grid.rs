//! A grid for applications other than the solver: a hub in this process, and real nodelet processes.

use std::{
    path::PathBuf,
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use anyhow::{Context, Result};
use covey_core::{JobId, PeerKey, topology::Shape};
use covey_hub::{
    Authorizer, DEFAULT_GROUP, Denied, Ending, Enrolment, Hub, JobReport, JobSpec, NoLedger, Phase, Policy,
    Roster,
};
use covey_link::{Authority, Identity};
use covey_nodelet::{Folder, Membership};
use covey_sdk::host::Launcher;
use covey_store::{Blobs, Durability};
use tempfile::TempDir;
use tokio::net::TcpListener;

use crate::{built, covey, patience, process::Running};

/// The `sdk` example, whose work only waits.
pub const WAIT: &str = "examples/wait";
/// The application of `src/bin/test-echo.rs`.
pub const ECHO: &str = "test-echo";

struct Closed;

#[tonic::async_trait]
impl Authorizer for Closed {
    async fn enrol(&self, _: PeerKey, _: &Enrolment) -> Result<String, Denied> {
        Err(Denied::Refused("the roster is fixed".into()))
    }
}

pub struct AppGrid {
    pub nodelets: Vec<Running>,
    pub keys: Vec<PeerKey>,
    pub hub: Hub,
    scratch: TempDir,
}

impl AppGrid {
    /// Returns once all the peers, of one thread each, have been found to be one segment.
    pub async fn start(program: &str, peers: usize, flags: &[&str]) -> Result<Self> {
        let (program, scratch, authority) = (built(program), TempDir::new()?, Authority::generate()?);
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let (mut keys, mut commands) = (Vec::new(), Vec::new());
        for name in (0..peers).map(|number| format!("peer-{number}")) {
            let (folder, hub_addresses) =
                (scratch.path().join(&name), vec![listener.local_addr()?.to_string()]);
            let membership =
                Membership { identity: Identity::generate()?, name, pin: authority.pin(), hub_addresses };
            Folder::open(&folder)?.save(&membership)?;
            keys.push(membership.identity.key());
            let mut command = covey(&["nodelet", "--bare", "--threads", "1", "--dir"]);
            command.arg(folder).args(flags).arg("--worker-program").arg(&program).env("COVEY_LOG", "error");
            commands.push(command);
        }
        let config = covey_hub::Config {
            identity: authority.issue_hub_identity()?,
            blobs: Blobs::open(&scratch.path().join("hub"), Durability::Volatile)?,
            ledger: Box::new(NoLedger),
            authorizer: Box::new(Closed),
            launcher: Arc::new(Launcher { program }),
            roster: Roster::flat(keys.clone(), &[Shape::SegmentAware], false),
            probing: true,
            reconnect: Duration::ZERO,
            keep_blobs: None,
            proof_log_quota: None,
            accounting: None,
        };
        let hub = Hub::start(config, listener).await?;
        let grid = Self { nodelets: commands.iter_mut().map(Running::start).collect(), keys, hub, scratch };
        grid.until(|| grid.hub.group(DEFAULT_GROUP).filter(|it| (it.connected, it.segments) == (peers, 1)))
            .await?;
        Ok(grid)
    }

    pub fn set_topology(&self, topology: &[Shape]) {
        self.hub.set_roster(Roster::flat(self.keys.clone(), topology, false));
    }

    /// Cordons one peer and no other, in the topology that the grid starts with.
    pub fn cordon(&self, peer: usize) {
        let mut roster = Roster::flat(self.keys.clone(), &[Shape::SegmentAware], false);
        roster.peers.entry(self.keys[peer]).and_modify(|admission| admission.cordoned = true);
        self.hub.set_roster(roster);
    }

    /// The files that a peer has cached.
    pub fn cached(&self, peer: usize) -> Result<Vec<PathBuf>> {
        let entries = self.scratch.path().join(format!("peer-{peer}/blobs/v1")).read_dir()?;
        Ok(entries.flatten().map(|entry| entry.path()).filter(|path| path.is_file()).collect())
    }

    pub async fn submit(&self, name: &str, content: &[u8], params: String) -> Result<JobId> {
        let (id, mut input) = (JobId::new(name), self.hub.blobs().writer()?);
        input.write(content).await?;
        let spec = JobSpec {
            namespace: "default".into(),
            submitter: String::new(),
            group: DEFAULT_GROUP.into(),
            application: "test".into(),
            params: params.into(),
            input: self.hub.keep_blob("default", input).await?,
            auxiliary: None,
            created: 0,
            ran_before: Duration::ZERO,
        };
        self.hub.submit(&id, spec, Policy::default());
        Ok(id)
    }

    /// No work starts before `start`, and a worker that reaches `crash_at` of the work crashes.
    pub async fn submit_wait(
        &self,
        name: &str,
        work: Duration,
        start: SystemTime,
        crash_at: Duration,
    ) -> Result<JobId> {
        let params = format!("{} {}", start.duration_since(UNIX_EPOCH)?.as_micros(), crash_at.as_micros());
        self.submit(name, work.as_micros().to_string().as_bytes(), params).await
    }

    /// An input of random bytes, for [`ECHO`]. It ends once so many `workers` agree, and never with 0.
    pub async fn submit_echo(&self, name: &str, bytes: usize, workers: usize) -> Result<JobId> {
        let mut content = vec![0; bytes];
        fastrand::Rng::with_seed(bytes as u64).fill(&mut content);
        self.submit(name, &content, workers.to_string()).await
    }

    pub async fn report_when(&self, id: &JobId, test: impl Fn(&JobReport) -> bool) -> Result<JobReport> {
        let report = self.until(|| self.hub.job(id).filter(&test)).await;
        report.with_context(|| format!("{id} stands at {:?}", self.hub.job(id)))
    }

    pub fn counter(&self, id: &JobId, name: &str) -> u64 {
        self.hub.job(id).and_then(|report| report.progress.counters.get(name).copied()).unwrap_or(0)
    }

    pub async fn await_counter(&self, id: &JobId, name: &str, least: u64) -> Result<()> {
        self.until(|| (self.counter(id, name) >= least).then_some(())).await
    }

    /// The sum of a wait's results, in microseconds, or why the job failed.
    pub async fn total(&self, id: &JobId) -> Result<u128> {
        Ok(self.verdict(id).await?.parse()?)
    }

    pub async fn verdict(&self, id: &JobId) -> Result<String> {
        match self.report_when(id, |report| matches!(report.phase, Phase::Finished(_))).await?.phase {
            Phase::Finished(Ending::Succeeded { verdict, .. }) => Ok(verdict),
            other => anyhow::bail!("{other:?}"),
        }
    }

    async fn until<T>(&self, probe: impl Fn() -> Option<T>) -> Result<T> {
        let mut changes = self.hub.changes();
        let found = async {
            loop {
                if let Some(value) = probe() {
                    return value;
                }
                tokio::time::timeout(Duration::from_millis(100), changes.recv()).await.ok();
            }
        };
        tokio::time::timeout(patience(), found).await.context("the grid hangs")
    }
}

//! A grid for the `wait` example: a hub in this process, and real nodelet processes.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use anyhow::{Context, Result};
use covey_core::{JobId, PeerKey};
use covey_hub::{
    Admission, Authorizer, Denied, Ending, Enrolment, Hub, JobReport, JobSpec, NoLedger, Phase, Policy,
};
use covey_link::{Authority, Identity};
use covey_nodelet::{Folder, Membership};
use covey_sdk::host::Launcher;
use covey_store::{Blobs, Durability};
use tempfile::TempDir;
use tokio::net::TcpListener;

use crate::{HANG, covey, process::Running};

struct Closed;

#[tonic::async_trait]
impl Authorizer for Closed {
    async fn enrol(&self, _: PeerKey, _: &Enrolment) -> Result<String, Denied> {
        Err(Denied::Refused("the roster is fixed".into()))
    }
}

pub struct WaitGrid {
    pub nodelets: Vec<Running>,
    pub hub: Hub,
    _scratch: TempDir,
}

impl WaitGrid {
    /// Returns once all the peers, of one thread each, are connected.
    pub async fn start(peers: usize) -> Result<Self> {
        let program = PathBuf::from(covey(&[]).get_program()).with_file_name("examples/wait");
        anyhow::ensure!(program.exists(), "the example is not built: run `cargo build --examples`");
        let (scratch, authority) = (TempDir::new()?, Authority::generate()?);
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let (mut roster, mut commands) = (BTreeMap::new(), Vec::new());
        for name in (0..peers).map(|number| format!("peer-{number}")) {
            let (folder, hub_addresses) =
                (scratch.path().join(&name), vec![listener.local_addr()?.to_string()]);
            let membership =
                Membership { identity: Identity::generate()?, name, pin: authority.pin(), hub_addresses };
            Folder::open(&folder)?.save(&membership)?;
            roster.insert(membership.identity.key(), Admission::default());
            let mut command = covey(&["nodelet", "--dedicated", "--threads", "1", "--dir"]);
            command.arg(folder).arg("--worker-program").arg(&program).env("COVEY_LOG", "error");
            commands.push(command);
        }
        let config = covey_hub::Config {
            identity: authority.issue_hub_identity()?,
            blobs: Blobs::open(&scratch.path().join("hub"), Durability::Volatile)?,
            ledger: Box::new(NoLedger),
            authorizer: Box::new(Closed),
            launcher: Launcher { program, yielding: false },
            roster,
            reconnect: Duration::ZERO,
            keep_blobs: None,
        };
        let hub = Hub::start(config, listener).await?;
        let grid =
            Self { nodelets: commands.iter_mut().map(Running::start).collect(), hub, _scratch: scratch };
        grid.until(|| (grid.hub.connected_peers() == peers).then_some(())).await?;
        Ok(grid)
    }

    /// No work starts before `start`, and a worker that reaches `crash_at` of the work crashes.
    pub async fn submit(
        &self,
        name: &str,
        work: Duration,
        start: SystemTime,
        crash_at: Duration,
    ) -> Result<JobId> {
        let (id, mut input) = (JobId::new(name), self.hub.blobs().writer()?);
        input.write(work.as_micros().to_string().as_bytes()).await?;
        let spec = JobSpec {
            namespace: "default".into(),
            application: "wait".into(),
            params: format!("{} {}", start.duration_since(UNIX_EPOCH)?.as_micros(), crash_at.as_micros())
                .into(),
            input: self.hub.keep_blob("default", input).await?,
            created: 0,
            ran_before: Duration::ZERO,
        };
        self.hub.submit(&id, spec, Policy::default());
        Ok(id)
    }

    pub async fn report_when(&self, id: &JobId, test: impl Fn(&JobReport) -> bool) -> Result<JobReport> {
        self.until(|| self.hub.job(id).filter(&test)).await
    }

    /// The sum of the results, in microseconds, or why the job failed.
    pub async fn total(&self, id: &JobId) -> Result<u128> {
        match self.report_when(id, |report| matches!(report.phase, Phase::Finished(_))).await?.phase {
            Phase::Finished(Ending::Succeeded { verdict, .. }) => Ok(verdict.parse()?),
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
        tokio::time::timeout(HANG, found).await.context("the grid hangs")
    }
}

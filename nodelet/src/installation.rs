//! The parts that only a nodelet installed on a machine has: sandboxes and plans, the owner policy, and operations.
//!
//! The nodelet inside `covey solve` does without them, since its user asked for the work.

use std::{io, sync::Arc};

use covey_host::Supervisor;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::{
    Host,
    gpus::GpuPool,
    input::Fetcher,
    node_state::NodeState,
    operations::Operations,
    owner::{OwnerConfig, OwnerPolicy, Parts},
    placement::{ModuleRunner, Placement, SCRATCH},
};

/// Dropping it kills all programs, and removes their cgroups and files.
pub(crate) struct Installation {
    pub placement: Placement,
    pub operations: Arc<Operations>,
    _tasks: JoinSet<()>,
    _cleanup: Cleanup,
}

struct Cleanup(Supervisor);

impl Drop for Cleanup {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl Installation {
    /// `stop` is cancelled when the owner asks the nodelet to stop.
    pub async fn start(
        host: Host,
        peer_name: String,
        fetcher: Fetcher,
        gpus: GpuPool,
        node: NodeState,
        stop: CancellationToken,
    ) -> io::Result<Self> {
        let config = OwnerConfig::open(&host.folder)?;
        let supervisor = Supervisor::open(&host.program, &host.folder.join(SCRATCH), !host.dedicated)?;
        let cleanup = Cleanup(supervisor.clone());
        let placement = Placement::open(supervisor.clone(), &config, fetcher.clone(), gpus.clone()).await;
        let modules = ModuleRunner::new(&placement, fetcher.clone(), node.clone());
        let Fetcher { cache, hub, links } = fetcher;
        let operations = Operations::open(&host, supervisor.clone(), modules.clone(), cache.clone());
        let parts =
            Parts { supervisor, placement: placement.clone(), cache, links, hub, gpus, node: node.clone() };
        let policy = OwnerPolicy::start(host, peer_name, config, parts).await?;
        let mut tasks = JoinSet::new();
        tasks.spawn(policy.run(stop));
        tasks.spawn(placement.clone().follow_plans(node, modules));
        Ok(Self { placement, operations: operations.into(), _tasks: tasks, _cleanup: cleanup })
    }
}

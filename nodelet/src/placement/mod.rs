//! Following the isolation plan: each module and each worker runs in the machine, sandbox and cgroup that it names.

mod admission;
mod check;
mod images;
mod layout;
mod machines;
mod module;
mod services;
mod starter;

use std::{collections::BTreeMap, io, sync::Arc};

use covey_host::{Hypervisor, SandboxSupport, Supervisor};
use covey_proto::v1::{self, module_state::Phase};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

pub(crate) use self::module::ModuleRunner;
use self::{
    admission::Admission,
    check::title,
    images::Images,
    layout::{Layout, Place, lay_out},
    starter::Starter,
};
use crate::{
    gpus::GpuPool,
    input::Fetcher,
    node_state::NodeState,
    owner::OwnerConfig,
    worker::{WorkerProcess, WorkerSpec},
};

/// The folder, inside the nodelet's, for the files of running programs.
pub(crate) const SCRATCH: &str = "covey-scratch";

#[derive(Clone)]
pub(crate) struct Placement {
    admission: watch::Sender<Admission>,
    layout: Layout,
    starter: Arc<Starter>,
}

impl Placement {
    /// Probes which sandboxes and virtual machines work here.
    pub async fn open(supervisor: Supervisor, config: &OwnerConfig, fetcher: Fetcher, gpus: GpuPool) -> Self {
        let images = Images::new(supervisor.scratch().join("images"), fetcher);
        let admission = watch::Sender::new(Admission::new(SandboxSupport::probe(&supervisor).await, config));
        let layout = Layout::default();
        let starter = Arc::new(Starter::new(supervisor, layout.clone(), admission.subscribe(), images, gpus));
        Self { admission, layout, starter }
    }

    pub fn sandbox_support(&self) -> SandboxSupport {
        self.admission.borrow().sandbox.clone()
    }

    /// The error says why there can be no virtual machines.
    pub fn hypervisor(&self) -> Result<Arc<Hypervisor>, String> {
        self.admission.borrow().hypervisor.clone()
    }

    pub fn set_config(&self, config: &OwnerConfig) {
        self.admission.send_modify(|admission| admission.set_config(config));
    }

    /// Nothing runs while the peer is away.
    pub fn set_away(&self, away: bool) {
        self.admission.send_if_modified(|admission| std::mem::replace(&mut admission.away, away) != away);
    }

    /// Waits until the plan has a place for the job, and starts its worker there.
    pub async fn start_worker(&self, spec: &WorkerSpec) -> io::Result<WorkerProcess> {
        self.starter.start_worker(spec).await
    }

    /// Applies each plan and each change of the owner's config, and keeps the plan's modules running.
    /// It never returns.
    pub async fn follow_plans(self, node: NodeState, modules: ModuleRunner) {
        let (mut plans, mut admission) = (node.plan.subscribe(), self.admission.subscribe());
        let mut module_tasks = BTreeMap::new();
        loop {
            let (name, places) = lay_out(&plans.borrow_and_update(), &admission.borrow_and_update());
            self.starter.machines.retain(|machine| {
                places.values().any(|place| place.machine() == machine && place.refusal.is_none())
            });
            module_tasks.retain(|id, _| places.contains_key(id));
            node.update_status(|status| {
                status.plan = name;
                status.modules.retain(|id, _| places.contains_key(id));
            });
            self.layout.replace(places);
            for (id, _) in self.layout.places().iter().filter(|(_, place)| place.is_module()) {
                let spawn = || AbortOnDropHandle::new(tokio::spawn(modules.clone().keep_running(id.clone())));
                module_tasks.entry(id.clone()).or_insert_with(spawn);
            }
            tokio::select! {
                _ = plans.changed() => {}
                _ = admission.changed() => {}
            }
        }
    }

    /// For `covey status`: a line for each module, and for each job that has a worker here.
    pub fn describe(&self, status: &v1::NodeStatus) -> Vec<String> {
        let line = |(id, place): (&String, &Place)| {
            let title = title(&place.placed);
            let [machine, sandbox, cgroup] = place.location;
            let location = format!("in machine {machine}, sandbox {sandbox}, cgroup {cgroup}");
            match status.modules.get(id) {
                Some(state) if state.phase() == Phase::Running => Some(format!("module {title}, {location}")),
                Some(state) => Some(format!("module {title}: {:?}: {}", state.phase(), state.message)),
                None => self.starter.is_running(id).then(|| format!("job {title}, {location}")),
            }
        };
        self.layout.places().iter().filter_map(line).collect()
    }
}

//! What Kubernetes holds: the roster, which replica leads, and how the jobs stand.

use std::collections::BTreeMap;

use covey_core::{Moment, PeerKey};
use covey_hub::{Admission, DEFAULT_GROUP, GroupSpec, Hub, Roster, Share};
use tokio::sync::watch;

use crate::{Scenario, runtime::now, workers::Machine};

#[derive(Clone)]
pub(crate) struct Leader {
    pub epoch: u64,
    pub hub: Hub,
    pub machine: Machine,
}

pub(crate) struct Cluster(watch::Sender<Resources>);

struct Resources {
    roster: Roster,
    /// The running hubs, by their replicas' places. One that was deposed still hears of changes to the roster.
    hubs: BTreeMap<usize, Leader>,
    /// How many elections there were. The hub with this epoch leads.
    epoch: u64,
    jobs: Vec<JobStatus>,
}

#[derive(Clone, Default)]
struct JobStatus {
    suspended_until: Moment,
    /// The epoch of the latest hub that has shown the job finished.
    finished_under: Option<u64>,
}

impl Resources {
    fn leader(&self) -> Option<&Leader> {
        self.hubs.values().find(|leader| leader.epoch == self.epoch)
    }

    fn is_finished(&self, job: &JobStatus) -> bool {
        self.leader().is_some_and(|leader| job.finished_under == Some(leader.epoch))
    }

    fn admit(&mut self, key: PeerKey, admission: Admission) {
        self.hubs.values().for_each(|it| it.hub.admit(key, Some(admission.clone())));
        self.roster.peers.insert(key, admission);
    }
}

impl Cluster {
    pub fn new(scenario: &Scenario) -> Self {
        let mut roster = Roster::flat([], scenario.topology, false);
        for group in roster.groups.values_mut().filter(|_| !scenario.weights.is_empty()) {
            let share = |(at, weight): (usize, &u32)| {
                (format!("namespace-{at}"), Share { weight: *weight, max_cores: None })
            };
            group.shares = scenario.weights.iter().enumerate().map(share).collect();
        }
        for group in roster.groups.values_mut() {
            (group.dispatchers, group.matches_among_peers) =
                (scenario.dispatchers, scenario.matches_among_peers);
        }
        Self(watch::Sender::new(Resources {
            roster,
            hubs: BTreeMap::new(),
            epoch: 0,
            jobs: vec![JobStatus::default(); scenario.jobs.len()],
        }))
    }

    pub fn roster(&self) -> Roster {
        self.0.borrow().roster.clone()
    }

    pub fn enrol(&self, key: PeerKey, name: String) {
        let admission = Admission { name, groups: [DEFAULT_GROUP.into()].into(), ..Admission::default() };
        self.0.send_modify(|it| it.admit(key, admission));
    }

    pub fn let_finish(&self, key: PeerKey) {
        self.0.send_modify(|it| {
            let before = it.roster.peers.get(&key).cloned().unwrap_or_default();
            it.admit(key, Admission { finishes_tasks: true, ..before })
        });
    }

    /// Returns whether the peer was cordoned before.
    pub fn set_cordoned(&self, key: PeerKey, cordoned: bool) -> bool {
        let before = self.0.borrow().roster.peers[&key].clone();
        self.0
            .send_modify(|it| it.admit(key, Admission { cordoned, finishes_tasks: false, ..before.clone() }));
        before.cordoned
    }

    pub fn edit_group(&self, edit: impl FnMut(&mut GroupSpec)) {
        self.0.send_modify(|it| {
            it.roster.groups.values_mut().for_each(edit);
            it.hubs.values().for_each(|leader| leader.hub.set_roster(it.roster.clone()));
        });
    }

    /// Call it whenever the ledger gets a new epoch.
    pub fn depose(&self) {
        self.0.send_modify(|it| it.epoch += 1);
    }

    pub fn add_hub(&self, place: usize, epoch: u64, hub: Hub, machine: Machine) {
        // The roster may have changed while the hub started.
        hub.set_roster(self.roster());
        self.0.send_modify(|it| _ = it.hubs.insert(place, Leader { epoch, hub, machine }));
    }

    pub fn stop_hub(&self, place: usize) {
        self.0.send_modify(|it| _ = it.hubs.remove(&place).inspect(|leader| leader.hub.stop()));
    }

    /// Hubs refer to the world, which would otherwise never be freed.
    pub fn forget_hubs(&self) {
        self.0.send_modify(|it| it.hubs.clear());
    }

    pub fn leader(&self) -> Option<Leader> {
        self.0.borrow().leader().cloned()
    }

    pub async fn await_leader(&self) -> Leader {
        self.until(|it| it.leader().is_some()).await;
        self.leader().expect("it was waited for")
    }

    pub fn suspend(&self, job: usize, until: Moment) {
        self.0.send_modify(|it| it.jobs[job].suspended_until = until);
    }

    pub fn is_suspended(&self, job: usize) -> bool {
        now() < self.0.borrow().jobs[job].suspended_until
    }

    pub fn set_finished(&self, job: usize, epoch: Option<u64>) {
        self.0.send_if_modified(|it| std::mem::replace(&mut it.jobs[job].finished_under, epoch) != epoch);
    }

    /// The jobs that the present leader has not shown finished.
    pub fn unfinished(&self) -> Vec<usize> {
        let resources = self.0.borrow();
        (0..resources.jobs.len()).filter(|job| !resources.is_finished(&resources.jobs[*job])).collect()
    }

    pub async fn all_finished(&self) {
        self.until(|it| it.jobs.iter().all(|job| it.is_finished(job))).await;
    }

    async fn until(&self, holds: impl Fn(&Resources) -> bool) {
        self.0.subscribe().wait_for(holds).await.expect("the cluster holds the sender");
    }
}

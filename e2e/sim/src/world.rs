//! What all parts of a run share.

use std::sync::{Arc, Mutex, MutexGuard};

use covey_link::Authority;
use tokio::sync::watch;

use crate::{
    Scenario, Violation, control::Cluster, disk::MemoryDisk, emulation, history::History, keys,
    ledger::LedgerStore, network::Network,
};

pub(crate) struct World {
    pub scenario: Scenario,
    pub authority: Authority,
    pub network: Network,
    pub ledger: LedgerStore,
    /// The volume that the control plane's replicas share.
    pub hub_disk: MemoryDisk,
    pub cluster: Cluster,
    /// Starts real workers. Without it, workers are simulated.
    pub launcher: Option<emulation::Launcher>,
    history: Mutex<History>,
    violation: watch::Sender<Option<Violation>>,
}

impl World {
    pub fn new(scenario: Scenario, launcher: Option<emulation::Launcher>) -> Arc<Self> {
        Arc::new(Self {
            authority: Authority::from_pem(&keys::random_pem()).expect("a key that this crate made"),
            network: Network::default(),
            ledger: LedgerStore::default(),
            hub_disk: MemoryDisk::default(),
            cluster: Cluster::new(&scenario),
            launcher,
            history: Mutex::default(),
            violation: watch::Sender::default(),
            scenario,
        })
    }

    pub fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock().unwrap()
    }

    /// Ends the run if a checker has found a violation.
    pub fn require(&self, checked: Result<(), Violation>) {
        if let Err(violation) = checked {
            tracing::error!(?violation);
            self.violation.send_modify(|first| _ = first.get_or_insert(violation));
        }
    }

    pub async fn first_violation(&self) -> Violation {
        let mut violations = self.violation.subscribe();
        let first = violations.wait_for(Option::is_some).await.expect("the world holds the sender");
        first.clone().expect("it was waited for")
    }
}

//! The plan's virtual machines. Each boots when it is first needed, and stays on while the plan has it.

use std::{
    collections::BTreeMap,
    io,
    sync::{Arc, Mutex, MutexGuard},
};

use covey_host::Machine;

/// Its lock is held during a boot, so that programs that start together share one machine.
type Entry = Arc<tokio::sync::Mutex<Option<Arc<Machine>>>>;

/// The key is the machine's index in the plan.
#[derive(Default)]
pub(super) struct MachinePool(Mutex<BTreeMap<u32, Entry>>);

impl MachinePool {
    /// Awaits `boot` only if the machine is not running.
    pub async fn get_or_boot(
        &self,
        index: u32,
        boot: impl Future<Output = io::Result<Machine>>,
    ) -> io::Result<Arc<Machine>> {
        let entry = self.entries().entry(index).or_default().clone();
        let mut entry = entry.lock().await;
        if let Some(machine) = entry.clone().filter(|machine| machine.is_running()) {
            return Ok(machine);
        }
        let machine = Arc::new(boot.await?);
        *entry = Some(machine.clone());
        Ok(machine)
    }

    /// Each of the other machines turns off once its last program has ended.
    pub fn retain(&self, is_planned: impl Fn(u32) -> bool) {
        self.entries().retain(|index, _| is_planned(*index));
    }

    fn entries(&self) -> MutexGuard<'_, BTreeMap<u32, Entry>> {
        self.0.lock().expect("a panic ends the process")
    }
}

//! Looking for the machine's GPUs in the background, and at who uses them. That can take seconds.

use std::time::Duration;

use covey_host::FoundGpu;
use futures::FutureExt;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

/// The time between two looks while the owner's use matters, and otherwise.
const PERIODS: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(60)];

type Found = Result<Vec<FoundGpu>, String>;

#[derive(Default)]
pub(super) struct GpuWatch {
    looking: Option<AbortOnDropHandle<Found>>,
    looked: Option<Instant>,
    /// Why there are none.
    pub error: Option<String>,
    /// In how many looks in a row others have used one.
    used: u32,
}

impl GpuWatch {
    /// Returns the GPUs if a look has just ended.
    pub fn poll(&mut self, owner_matters: bool) -> Option<Vec<FoundGpu>> {
        let period = PERIODS[usize::from(!owner_matters || self.error.is_some())];
        if self.looking.is_none() && self.looked.is_none_or(|at| at.elapsed() >= period) {
            self.looking = Some(AbortOnDropHandle::new(tokio::spawn(covey_host::find_gpus())));
        }
        let found = self.looking.as_mut()?.now_or_never()?.unwrap_or_else(|error| Err(error.to_string()));
        (self.looking, self.looked, self.error) = (None, Some(Instant::now()), found.clone().err());
        let gpus = found.unwrap_or_default();
        self.used = if gpus.iter().any(|gpu| gpu.is_used_by_others) { self.used + 1 } else { 0 };
        Some(gpus)
    }

    /// One look is not enough, since the load of a task that has just ended looks like another program's.
    pub fn shows_owner(&self) -> bool {
        self.used >= 2
    }
}

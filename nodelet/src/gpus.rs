//! The GPUs that this machine lends, each to one attempt at a time.

use std::{collections::BTreeSet, io, path::PathBuf};

use covey_core::matchmaking::{Gpu, GpuNeeds};
use covey_host::FoundGpu;
use covey_proto::v1;
use tokio::sync::watch;

#[derive(Default)]
struct State {
    /// `None` until they have been looked for.
    found: Option<Vec<FoundGpu>>,
    /// By their ids.
    taken: BTreeSet<String>,
}

#[derive(Clone, Default)]
pub(crate) struct GpuPool(watch::Sender<State>);

/// The GPUs are free again once this is dropped.
pub(crate) struct Loan {
    pool: GpuPool,
    pub gpus: v1::LentGpus,
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.pool.0.send_modify(|state| state.taken.retain(|id| !self.gpus.ids.contains(id)));
    }
}

fn device_files<'a>(gpus: impl Iterator<Item = &'a FoundGpu>) -> Vec<String> {
    let files = BTreeSet::<&PathBuf>::from_iter(gpus.flat_map(|gpu| &gpu.devices));
    files.into_iter().map(|file| file.to_string_lossy().into()).collect()
}

impl GpuPool {
    pub fn set(&self, gpus: Vec<FoundGpu>) {
        self.0.send_modify(|state| state.found = Some(gpus));
    }

    pub fn offered(&self) -> Vec<v1::Gpu> {
        self.0
            .borrow()
            .found
            .iter()
            .flatten()
            .map(|it| v1::Gpu { model: it.model.clone(), memory: it.memory })
            .collect()
    }

    pub fn devices(&self) -> Vec<String> {
        device_files(self.0.borrow().found.iter().flatten())
    }

    /// Waits until enough are free, and takes the smallest. It fails if the machine has too few at all.
    pub async fn lend(&self, needs: &GpuNeeds) -> io::Result<Loan> {
        // Only a nodelet inside its user's command has no owner's policy that looks for them.
        if self.0.borrow().found.is_none() {
            let found = covey_host::find_gpus().await;
            self.set(visible(found.map_err(|why| io::Error::other(format!("there is no GPU: {why}")))?));
        }
        let (mut changes, count) = (self.0.subscribe(), needs.count as usize);
        loop {
            let mut outcome = None;
            self.0.send_if_modified(|State { found, taken }| {
                let fits =
                    |it: &&FoundGpu| needs.accepts(&Gpu { model: it.model.clone(), memory: it.memory });
                let mut fitting = Vec::from_iter(found.iter().flatten().filter(fits));
                if fitting.len() < count {
                    outcome = Some(Err(io::Error::other(format!(
                        "this machine does not have {}",
                        needs.describe()
                    ))));
                }
                fitting.retain(|gpu| !taken.contains(&gpu.id));
                fitting.sort_by_key(|gpu| gpu.memory);
                if let Some(chosen) = fitting.get(..count) {
                    let ids = Vec::from_iter(chosen.iter().map(|gpu| gpu.id.clone()));
                    taken.extend(ids.clone());
                    outcome = Some(Ok(v1::LentGpus { ids, devices: device_files(chosen.iter().copied()) }));
                }
                false
            });
            match outcome {
                Some(gpus) => return Ok(Loan { pool: self.clone(), gpus: gpus? }),
                None => _ = changes.changed().await,
            }
        }
    }
}

/// Those that the user's own `CUDA_VISIBLE_DEVICES` leaves, by their places or by the starts of their ids.
fn visible(gpus: Vec<FoundGpu>) -> Vec<FoundGpu> {
    let Ok(list) = std::env::var("CUDA_VISIBLE_DEVICES") else { return gpus };
    let names = |place: usize, id: &str| {
        list.split(',').any(|it| it.parse() == Ok(place) || it.len() > 4 && id.starts_with(it))
    };
    gpus.into_iter().enumerate().filter(|(place, gpu)| names(*place, &gpu.id)).map(|(_, gpu)| gpu).collect()
}

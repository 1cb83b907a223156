//! Fetching the images that jobs name from their registries, into the hub's blob store.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use covey_api::JobReason;
use covey_core::JobId;
use covey_hub::Hub;
use covey_images::{
    Environment,
    registry::{Description, PullError, RemoteImage, RemoteLayer},
};
use covey_jobs::ImageName;
use covey_proto::v1;
use futures::TryStreamExt;
use tokio::sync::{Semaphore, watch};
use tokio_util::task::AbortOnDropHandle;

use super::status::Observation;
use crate::stager::{AllowedHosts, Finding};

const LAYERS_AT_ONCE: usize = 4;
/// How long a reconciliation waits for a new pull, which is enough if the hub has the layers.
const PATIENCE: Duration = Duration::from_secs(1);
const FIRST_RETRY: Duration = Duration::from_secs(2);
const LONGEST_RETRY: Duration = Duration::from_secs(120);

type Outcome = Option<Result<Environment, Arc<PullError>>>;
type Pull = (watch::Receiver<Outcome>, AbortOnDropHandle<()>);
/// The blob that a layer has become. It is locked while the layer is fetched.
type KnownLayer = Arc<tokio::sync::Mutex<Option<v1::Data>>>;

pub(super) struct Images {
    allowed: AllowedHosts,
    layers: Arc<Layers>,
    pulls: Mutex<BTreeMap<(JobId, ImageName), Pull>>,
}

struct Layers {
    hub: Hub,
    permits: Semaphore,
    /// By registry and digest. All are public there, so any namespace may have them.
    known: Mutex<BTreeMap<String, KnownLayer>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a panic ends the process")
}

impl Images {
    pub fn new(hub: Hub, allowed: AllowedHosts) -> Self {
        let layers = Layers { hub, permits: Semaphore::new(LAYERS_AT_ONCE), known: Mutex::default() };
        Self { allowed, layers: layers.into(), pulls: Mutex::default() }
    }

    pub fn job_ids(&self) -> Vec<JobId> {
        lock(&self.pulls).keys().map(|(job, _)| job.clone()).collect()
    }

    pub fn forget(&self, id: &JobId) {
        lock(&self.pulls).retain(|(job, _), _| job != id);
    }

    /// Starts the pull in the background, or says how it stands. `pin` is the digest that the job already has.
    pub async fn pull(
        &self,
        id: &JobId,
        namespace: &str,
        image: &ImageName,
        pin: Option<&str>,
    ) -> Result<Environment, Observation> {
        let (name, failed) =
            (&image.name, |reason, message| Observation::Failed(Finding::new(reason, message)));
        let key = (id.clone(), image.clone());
        let running = lock(&self.pulls).get(&key).map(|(state, _)| state.clone());
        let state = match running {
            Some(state) => state,
            None => {
                let remote = RemoteImage::new(name, pin);
                let remote =
                    remote.map_err(|why| failed(JobReason::BadSpec, format!("the image {name:?}: {why}")))?;
                let (host, port) = remote.registry();
                if !self.allowed.allows(host, port) {
                    let message = format!(
                        "Images from {host} are not allowed. The operator allows them with --allow-registry {host}:{port}."
                    );
                    return Err(failed(JobReason::HostNotAllowed, message));
                }
                let (sender, mut state) = watch::channel(None);
                let task =
                    self.layers.clone().keep_trying(remote, image.architecture, namespace.into(), sender);
                lock(&self.pulls)
                    .insert(key.clone(), (state.clone(), AbortOnDropHandle::new(tokio::spawn(task))));
                tokio::time::timeout(PATIENCE, state.changed()).await.ok();
                state
            }
        };
        let outcome = state.borrow().clone();
        let waiting = |message| Observation::Waiting(Finding::new(JobReason::Downloading, message));
        match outcome.as_ref().map(|it| it.as_ref().map_err(|error| &**error)) {
            Some(Ok(found)) if found.image.blobs().all(|blob| self.layers.hub.blobs().touch(blob)) => {
                Ok(found.clone())
            }
            // The collector has taken a layer, while the job waited for something else.
            Some(Ok(_)) => {
                lock(&self.pulls).remove(&key);
                Err(waiting(format!("Pulling {name}.")))
            }
            Some(Err(PullError::Final(why))) => {
                Err(failed(JobReason::DownloadFailed, format!("Cannot pull {name}: {why}.")))
            }
            Some(Err(PullError::Passing(why))) => Err(waiting(format!("Cannot pull {name} yet: {why}."))),
            None => Err(waiting(format!("Pulling {name}."))),
        }
    }
}

fn passing(error: impl ToString) -> PullError {
    PullError::Passing(error.to_string())
}

impl Layers {
    async fn keep_trying(
        self: Arc<Self>,
        remote: RemoteImage,
        architecture: Option<&str>,
        namespace: String,
        state: watch::Sender<Outcome>,
    ) {
        let mut pause = FIRST_RETRY;
        loop {
            let outcome = self.pull(&remote, architecture, &namespace).await;
            let may_pass = matches!(outcome, Err(PullError::Passing(_)));
            state.send_replace(Some(outcome.map_err(Arc::new)));
            if !may_pass {
                return;
            }
            tokio::time::sleep(pause).await;
            pause = LONGEST_RETRY.min(pause * 2);
        }
    }

    async fn pull(
        &self,
        remote: &RemoteImage,
        architecture: Option<&str>,
        namespace: &str,
    ) -> Result<Environment, PullError> {
        let Description { mut environment, layers } = remote.describe(architecture).await?;
        let fetches = Vec::from_iter(layers.iter().map(|layer| self.fetch(remote, layer, namespace)));
        let blobs = futures::future::try_join_all(fetches).await?;
        environment.image.layers =
            blobs.into_iter().map(|it| v1::Layer { offset: 0, bytes: it.bytes, blob: Some(it) }).collect();
        Ok(environment)
    }

    async fn fetch(
        &self,
        remote: &RemoteImage,
        layer: &RemoteLayer,
        namespace: &str,
    ) -> Result<v1::Data, PullError> {
        let known = {
            let mut all = lock(&self.known);
            let is_stored = |it: &KnownLayer| {
                it.try_lock()
                    .is_ok_and(|it| it.as_ref().is_some_and(|it| self.hub.blobs().contains(it.fingerprint())))
            };
            all.retain(|_, it| Arc::strong_count(it) > 1 || is_stored(it));
            all.entry(format!("{:?} {}", remote.registry(), layer.digest())).or_default().clone()
        };
        let mut known = known.lock().await;
        if let Some(data) = &*known
            && self.hub.share_blob(namespace, data.fingerprint()).await.map_err(passing)?
        {
            return Ok(data.clone());
        }
        let _permit = self.permits.acquire().await;
        let (mut pieces, mut writer, mut bytes) =
            (remote.read(layer).await?, self.hub.blobs().writer().map_err(passing)?, 0);
        while let Some(piece) = pieces.try_next().await.map_err(passing)? {
            writer.write(&piece).await.map_err(passing)?;
            bytes += piece.len() as u64;
        }
        let digest = self.hub.keep_blob(namespace, writer).await.map_err(passing)?;
        Ok(known.insert(v1::Data::in_blob(digest, bytes)).clone())
    }
}

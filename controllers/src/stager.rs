//! Getting a formula or a module's code into the hub's blob store, from wherever a spec says.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use covey_api::{ConfigMapKey, Formula, JobReason};
use covey_core::{Digest, JobId};
use covey_hub::{Hub, HubError};
use covey_link::download::{DownloadError, download};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client};
use tokio::sync::{Semaphore, mpsc, watch};
use tokio_util::task::AbortOnDropHandle;

const DOWNLOADS_AT_ONCE: usize = 8;
const FIRST_RETRY: Duration = Duration::from_secs(2);
const LONGEST_RETRY: Duration = Duration::from_secs(120);

/// The hosts that formulas and code may be downloaded from: `host`, `host:port` or `*.domain`.
#[derive(Clone, Debug, Default)]
pub struct AllowedHosts(pub Vec<String>);

impl AllowedHosts {
    pub(crate) fn allows(&self, host: &str, port: u16) -> bool {
        let host = host.to_ascii_lowercase();
        self.0.iter().map(|entry| entry.to_ascii_lowercase()).any(|entry| {
            let pattern = entry.strip_suffix(&format!(":{port}")).unwrap_or(&entry);
            pattern == host || (pattern.starts_with("*.") && host.ends_with(&pattern[1..]))
        })
    }
}

/// The reason and the message for a job's status.
#[derive(Clone, Debug)]
pub(crate) struct Finding {
    pub reason: JobReason,
    pub message: String,
}

impl Finding {
    pub fn new(reason: JobReason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Staging {
    /// The file is not in the blob store yet.
    Waiting(Finding),
    /// The file can never be stored.
    Failed(Finding),
    Staged(Digest),
}

type Download = (watch::Receiver<Staging>, AbortOnDropHandle<()>);

pub(crate) struct Stager {
    client: Client,
    hub: Hub,
    hosts: AllowedHosts,
    /// The command with which users upload such a file, for the message that says it is missing.
    uploader: &'static str,
    permits: Arc<Semaphore>,
    downloads: Mutex<BTreeMap<JobId, Download>>,
}

impl Stager {
    pub fn new(client: Client, hub: Hub, hosts: AllowedHosts, uploader: &'static str) -> Self {
        Self {
            client,
            hub,
            hosts,
            uploader,
            permits: Arc::new(Semaphore::new(DOWNLOADS_AT_ONCE)),
            downloads: Mutex::default(),
        }
    }

    /// The ids that have a download.
    pub fn job_ids(&self) -> Vec<JobId> {
        self.downloads().keys().cloned().collect()
    }

    pub fn forget(&self, id: &JobId) {
        self.downloads().remove(id);
    }

    /// Stores the file, or says why it is not stored yet. A download goes on in the background under `id`.
    pub async fn stage(&self, id: JobId, namespace: &str, source: &Formula) -> Result<Staging, kube::Error> {
        Ok(if let Some(text) = &source.inline {
            self.store(namespace, text.as_bytes()).await
        } else if let Some(entry) = &source.config_map {
            self.read_config_map(namespace, entry).await?
        } else if let Some((url, sha256)) = source.url.clone().zip(source.sha256.clone()) {
            self.poll_download(id, Source { namespace: namespace.into(), url, sha256 })
        } else {
            let uploaded = source.blob.as_ref().and_then(|digest| digest.parse().ok());
            let message =
                format!("The blob has not been uploaded to this namespace. `{}` uploads it.", self.uploader);
            let waiting = Staging::Waiting(Finding::new(JobReason::WaitingForUpload, message));
            uploaded.filter(|digest| self.hub.has_blob(namespace, *digest)).map_or(waiting, Staging::Staged)
        })
    }

    async fn store(&self, namespace: &str, content: &[u8]) -> Staging {
        let stored = async {
            let mut writer = self.hub.blobs().writer()?;
            writer.write(content).await?;
            self.hub.keep_blob(namespace, writer).await
        };
        stored.await.map_or_else(|error| cannot_store(&error), Staging::Staged)
    }

    async fn read_config_map(&self, namespace: &str, entry: &ConfigMapKey) -> Result<Staging, kube::Error> {
        let ConfigMapKey { name, key } = entry;
        let waiting = |message| Ok(Staging::Waiting(Finding::new(JobReason::WaitingForConfigMap, message)));
        let Some(map) = Api::<ConfigMap>::namespaced(self.client.clone(), namespace).get_opt(name).await?
        else {
            return waiting(format!("The ConfigMap {name:?} does not exist yet."));
        };
        let text = map.data.as_ref().and_then(|data| data.get(key)).map(String::as_bytes);
        match text.or_else(|| Some(&map.binary_data.as_ref()?.get(key)?.0)) {
            Some(content) => Ok(self.store(namespace, content).await),
            None => waiting(format!("The ConfigMap {name:?} has no key {key:?}.")),
        }
    }

    fn poll_download(&self, id: JobId, source: Source) -> Staging {
        let mut downloads = self.downloads();
        let (state, _) = downloads.entry(id.clone()).or_insert_with(|| {
            let (sender, state) = watch::channel(downloading(format!("Downloading {}.", source.url)));
            let task = source.download_with_retries(
                self.hub.clone(),
                self.hosts.clone(),
                self.permits.clone(),
                sender,
            );
            (state, AbortOnDropHandle::new(tokio::spawn(task)))
        });
        let staging = state.borrow().clone();
        if !matches!(staging, Staging::Waiting(_)) {
            downloads.remove(&id);
        }
        staging
    }

    fn downloads(&self) -> MutexGuard<'_, BTreeMap<JobId, Download>> {
        self.downloads.lock().expect("a panic ends the process")
    }
}

fn downloading(message: String) -> Staging {
    Staging::Waiting(Finding::new(JobReason::Downloading, message))
}

fn cannot_store(error: &HubError) -> Staging {
    Staging::Waiting(Finding::new(JobReason::Preparing, format!("The hub cannot store the file: {error}")))
}

#[derive(Clone)]
struct Source {
    namespace: String,
    url: String,
    sha256: String,
}

impl Source {
    /// Tries until the file is stored, or it is clear that it never will be.
    async fn download_with_retries(
        self,
        hub: Hub,
        hosts: AllowedHosts,
        permits: Arc<Semaphore>,
        state: watch::Sender<Staging>,
    ) {
        let mut pause = FIRST_RETRY;
        loop {
            let permit = permits.acquire().await;
            let staging =
                self.attempt(&hub, hosts.clone()).await.unwrap_or_else(|error| cannot_store(&error));
            drop(permit);
            state.send_replace(staging);
            if !matches!(*state.borrow(), Staging::Waiting(_)) {
                return;
            }
            tokio::time::sleep(pause).await;
            pause = LONGEST_RETRY.min(pause * 2);
        }
    }

    async fn attempt(&self, hub: &Hub, hosts: AllowedHosts) -> Result<Staging, HubError> {
        let (mut writer, (sender, mut chunks)) = (hub.blobs().writer()?, mpsc::channel(4));
        let Self { url, sha256, .. } = self.clone();
        let fetched = tokio::task::spawn_blocking(move || {
            let pass_on = |chunk: &[u8]| sender.blocking_send(chunk.to_vec()).map_err(std::io::Error::other);
            download(&url, Some(&sha256), |host, port| hosts.allows(host, port), pass_on)
        });
        while let Some(chunk) = chunks.recv().await {
            writer.write(&chunk).await?;
        }
        let url = &self.url;
        Ok(match fetched.await.map_err(std::io::Error::other)? {
            Ok(()) => Staging::Staged(hub.keep_blob(&self.namespace, writer).await?),
            Err(DownloadError::HostNotAllowed(host)) => {
                let message = format!(
                    "Downloads from {host} are not allowed. The operator allows them with --allow-host."
                );
                Staging::Failed(Finding::new(JobReason::HostNotAllowed, message))
            }
            Err(error) if error.is_passing() => downloading(format!("Cannot download {url} yet: {error}")),
            Err(error) => Staging::Failed(Finding::new(
                JobReason::DownloadFailed,
                format!("Cannot download {url}: {error}"),
            )),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_listed_hosts_and_ports_are_allowed() {
        let hosts =
            AllowedHosts(["Data.example", "*.lab.example", "files.example:8080"].map(Into::into).into());
        for (host, port) in [("data.EXAMPLE", 443), ("a.lab.example", 80), ("files.example", 8080)] {
            assert!(hosts.allows(host, port), "{host}");
        }
        for (host, port) in [("data.example.org", 443), ("slab.example", 80), ("files.example", 80)] {
            assert!(!hosts.allows(host, port), "{host}");
        }
    }
}

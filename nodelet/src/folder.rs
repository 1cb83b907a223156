//! A nodelet's folder: its key and enrolment in `peer.json`, the hub's other addresses in `hub.json`,
//! a cache of inputs in `blobs/`, the owner's `config.toml` and `pause.json`, and its programs' files.

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
};

use covey_core::Digest;
use covey_link::Identity;
use covey_platform::files::{self, remove_all};
use covey_store::{
    Blobs, Durability, folder,
    record::{self, Record},
};
use serde::{Deserialize, Serialize};

use crate::{
    Membership, NodeletError, operations,
    owner::{OwnerConfig, config, control},
    placement::SCRATCH,
};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct StoredMembership {
    private_key: String,
    name: String,
    authority: Digest,
    hub_addresses: Vec<String>,
}

impl Record for StoredMembership {
    const VERSION: u32 = 2;
    const REMEDY: &str = "remove it, and run `covey join` again";
}

#[derive(Default, Serialize, Deserialize)]
struct LearntAddresses {
    addresses: Vec<String>,
}

impl Record for LearntAddresses {
    const VERSION: u32 = 2;
    const REMEDY: &str = "the hub will give its addresses again";
}

/// The folder is locked while it is open, since two nodelets with one key would keep ending each other's sessions.
pub struct Folder {
    path: PathBuf,
    _lock: File,
}

impl Folder {
    pub fn open(path: &Path) -> Result<Self, NodeletError> {
        folder::create_private(path)?;
        files::protect_new_files(path).map_err(|error| folder::at(path, error))?;
        let lock = folder::try_lock(&path.join("lock"))?;
        let in_use = || NodeletError::FolderInUse(path.display().to_string());
        Ok(Self { path: path.into(), _lock: lock.ok_or_else(in_use)? })
    }

    pub fn has_joined(path: &Path) -> bool {
        path.join("peer.json").exists()
    }

    /// `None` if this machine has not joined a grid.
    pub fn membership(&self) -> io::Result<Option<Membership>> {
        let path = self.path.join("peer.json");
        let Some(stored) = record::load::<StoredMembership>(&path)? else { return Ok(None) };
        let identity =
            Identity::from_pem(&stored.private_key).map_err(|e| folder::at(&path, io::Error::other(e)))?;
        Ok(Some(Membership {
            identity,
            name: stored.name,
            pin: stored.authority,
            hub_addresses: stored.hub_addresses,
        }))
    }

    pub fn save(&self, membership: &Membership) -> io::Result<()> {
        let stored = StoredMembership {
            private_key: membership.identity.to_pem(),
            name: membership.name.clone(),
            authority: membership.pin,
            hub_addresses: membership.hub_addresses.clone(),
        };
        record::save(&self.path.join("peer.json"), &stored)
    }

    /// The addresses that the hub last gave. The nodelet can do without them, so a damaged file counts as empty.
    pub fn learnt_addresses(&self) -> Vec<String> {
        let learnt = record::load::<LearntAddresses>(&self.path.join("hub.json"));
        learnt.inspect_err(|error| tracing::warn!("{error}")).ok().flatten().unwrap_or_default().addresses
    }

    pub fn save_learnt_addresses(&self, addresses: Vec<String>) -> io::Result<()> {
        record::save(&self.path.join("hub.json"), &LearntAddresses { addresses })
    }

    /// Checks the owner's config, after writing the default one if there is none. Returns its path.
    pub fn prepare_config(&self) -> io::Result<PathBuf> {
        OwnerConfig::open(&self.path).map(|_| self.path.join(config::FILE))
    }

    /// Removes the nodelet's files and the `others`, and then the folder itself if it is empty.
    pub fn erase(self, others: &[&str]) -> io::Result<()> {
        [SCRATCH, "blobs/v1", "blobs/partial"]
            .into_iter()
            .try_for_each(|name| remove_all(&self.path.join(name)))?;
        let own = [
            config::FILE,
            control::PAUSE,
            control::SOCKET,
            operations::FILE,
            "hub.json",
            "peer.json",
            "lock",
        ];
        for path in others
            .iter()
            .chain(&own)
            .map(|name| self.path.join(name))
            .filter(|path| path.symlink_metadata().is_ok())
        {
            std::fs::remove_file(&path).map_err(|error| folder::at(&path, error))?;
        }
        [self.path.join("blobs"), self.path].iter().for_each(|folder| _ = std::fs::remove_dir(folder));
        Ok(())
    }

    pub fn cache(&self) -> io::Result<Blobs> {
        let cache = Blobs::open(&self.path.join("blobs"), Durability::Volatile)?;
        cache.clear_partial()?;
        Ok(cache)
    }
}

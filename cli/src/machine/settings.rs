//! Where a nodelet keeps its files, and the settings that it remembers there.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
};

use anyhow::Result;
use covey_store::record::{self, Record};
use serde::{Deserialize, Serialize};

pub(super) const SETTINGS: &str = "settings.json";

#[derive(clap::Args)]
pub struct Place {
    /// Holds the machine's key, config and cache [default: ~/.local/state/covey/nodelet]
    #[arg(long, value_name = "D")]
    pub dir: Option<PathBuf>,
}

/// `covey join` stores these. It and `covey nodelet` use the stored value of each flag that they are not given.
#[derive(Clone, Copy, Default, clap::Args, Serialize, Deserialize)]
pub struct Settings {
    /// The threads to offer [default: as at the last join, or one for each core]
    #[arg(long, value_name = "N", value_parser = crate::flags::count(1024))]
    pub threads: Option<usize>,
    /// Nobody works at this machine, so the config's times and caps and the idle priority do not apply
    #[arg(long)]
    pub dedicated: bool,
    /// Where other peers dial this one [default: a free port on the interface that reaches the hub]
    #[arg(long, value_name = "IP:PORT")]
    pub listen: Option<SocketAddr>,
    /// The most direct links to other peers. The rest go through the hub [default: 32]
    #[arg(long, value_name = "N")]
    pub max_links: Option<u16>,
    /// The most disk space for jobs' inputs, such as 500Mi or 20Gi [default: 4Gi]
    #[arg(long, value_name = "SIZE", value_parser = covey_core::quantity::parse)]
    pub max_cache: Option<u64>,
}

impl Record for Settings {
    const VERSION: u32 = 2;
    const REMEDY: &str = "remove it, and run `covey join` again with its flags";
}

impl Settings {
    pub fn save(&self, folder: &Path) -> Result<()> {
        Ok(record::save(&folder.join(SETTINGS), self)?)
    }

    pub fn or_stored(self, folder: &Path) -> Result<Self> {
        let stored = record::load::<Self>(&folder.join(SETTINGS))?.unwrap_or_default();
        Ok(Self {
            threads: self.threads.or(stored.threads),
            dedicated: self.dedicated || stored.dedicated,
            listen: self.listen.or(stored.listen),
            max_links: self.max_links.or(stored.max_links),
            max_cache: self.max_cache.or(stored.max_cache),
        })
    }
}

impl Place {
    pub fn folder(&self) -> Result<PathBuf> {
        self.dir.clone().map_or_else(|| Ok(covey_store::folder::state_home()?.join("nodelet")), Ok)
    }
}

//! The flags of `covey up`, which it remembers in the cluster's folder.

use std::{
    net::{IpAddr, SocketAddr, TcpListener},
    path::Path,
};

use anyhow::{Context, Result};
use covey_store::record::{self, Record};
use serde::{Deserialize, Serialize};

use crate::flags::HubOptions;

const FILE: &str = "flags.json";

#[derive(Default, clap::Args, Serialize, Deserialize)]
pub struct Flags {
    /// Nodelets to run on this machine. They share its cores [default: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(..=256))]
    peers: Option<u16>,
    /// Open the hub to other machines, on IP or IP:PORT, such as 0.0.0.0:7447
    #[arg(long, value_name = "ADDR", value_parser = listen_address)]
    pub listen: Option<SocketAddr>,
    #[command(flatten)]
    pub hub: HubOptions,
}

impl Record for Flags {
    const VERSION: u32 = 1;
    const REMEDY: &str = "run `covey up --reset-flags` with all the flags that you want";
}

/// A bare IP gets port 0, which stands for the port that the cluster has chosen.
fn listen_address(text: &str) -> Result<SocketAddr> {
    let bare = || text.parse::<IpAddr>().map(|ip| (ip, 0).into());
    text.parse().or_else(|_| bare()).ok().context("write IP or IP:PORT, such as 0.0.0.0:7447")
}

impl Flags {
    pub fn peers(&self) -> u16 {
        self.peers.unwrap_or(1)
    }

    /// Refuses a mistyped address before a control plane that works is stopped for it.
    pub fn check(&self) -> Result<()> {
        let Some(ip) = self.listen.map(|address| address.ip()) else { return Ok(()) };
        TcpListener::bind((ip, 0)).map(drop).with_context(|| {
            format!("cannot listen on {ip}; give --listen an address of this machine, or 0.0.0.0")
        })
    }

    pub fn save(&self, folder: &Path) -> Result<()> {
        Ok(record::save(&folder.join(FILE), self)?)
    }

    /// Takes each flag that was not given from the last run that succeeded.
    pub fn or_stored(self, folder: &Path) -> Result<Self> {
        let stored = record::load::<Self>(&folder.join(FILE))?.unwrap_or_default();
        let either = |given: Vec<String>, stored| if given.is_empty() { stored } else { given };
        Ok(Self {
            peers: self.peers.or(stored.peers),
            listen: self.listen.or(stored.listen),
            hub: HubOptions {
                advertise: either(self.hub.advertise, stored.hub.advertise),
                allow_host: either(self.hub.allow_host, stored.hub.allow_host),
                allow_registry: either(self.hub.allow_registry, stored.hub.allow_registry),
                forbid_import: either(self.hub.forbid_import, stored.hub.forbid_import),
                keep_blobs: self.hub.keep_blobs.or(stored.hub.keep_blobs),
                proof_quota: self.hub.proof_quota.or(stored.hub.proof_quota),
            },
        })
    }
}

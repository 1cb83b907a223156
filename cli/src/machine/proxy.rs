//! The proxy through which a machine reaches the hub. `covey join` stores it, since a service lacks the shell's variables.

use std::{env, path::Path};

use anyhow::Result;
use covey_link::proxy::{Proxied, Proxies};
use covey_store::record::{self, Record};
use serde::{Deserialize, Serialize};

pub(super) const FILE: &str = "proxy.json";

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stored {
    https_proxy: String,
    no_proxy: String,
}

impl Record for Stored {
    const VERSION: u32 = 1;
    const REMEDY: &str = "run `covey join` again, with HTTPS_PROXY set";
}

/// The variables count if `HTTPS_PROXY` is set, even to nothing. Otherwise the stored proxy does.
pub fn network(folder: &Path) -> Result<Proxied> {
    if let Some(https) = ["HTTPS_PROXY", "https_proxy"].into_iter().find_map(|name| env::var(name).ok()) {
        return Ok(Proxied(Proxies { https, ..Proxies::from_environment() }));
    }
    let stored = record::load::<Stored>(&folder.join(FILE))?.unwrap_or_default();
    Ok(Proxied(Proxies { https: stored.https_proxy, exceptions: stored.no_proxy, ..Proxies::default() }))
}

pub fn save(folder: &Path, Proxied(proxies): Proxied) -> Result<()> {
    Ok(record::save(
        &folder.join(FILE),
        &Stored { https_proxy: proxies.https, no_proxy: proxies.exceptions },
    )?)
}

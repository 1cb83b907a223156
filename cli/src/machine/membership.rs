//! Joining a grid, and leaving it.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use covey_link::{Identity, Token, proxy::Proxied};
use covey_nodelet::{Folder, Membership, NodeletError, Request};

use super::{proxy, service, settings::SETTINGS};
use crate::output;

/// How long a nodelet gets to hand its tasks on and end.
const STOP_TIMEOUT: Duration = Duration::from_secs(20);

/// Enrols the folder's key, or a new one. Enrolling a key again only brings the hub's addresses up to date.
pub async fn enrol(folder: &Folder, path: &Path, token: &Token, name: &str) -> Result<Membership> {
    let network = proxy::network(path)?;
    let membership = match folder.membership()? {
        Some(old) => {
            let path = path.display();
            ensure!(
                old.pin == token.pin,
                "{path} belongs to another grid; remove it, or choose another folder with --dir"
            );
            covey_nodelet::enrol(&network, token, old.identity, name).await
        }
        None => covey_nodelet::enrol(&network, token, Identity::generate()?, name).await,
    };
    let membership = membership.context("cannot join")?;
    folder.save(&membership)?;
    proxy::save(path, network)?;
    Ok(membership)
}

/// Removes the service of the nodelet in `path`, stops the nodelet, and departs.
pub async fn leave(path: &Path) -> Result<()> {
    let start = Instant::now();
    service::remove(path)?;
    let folder = loop {
        covey_nodelet::ask(path, Request::Stop).ok();
        match Folder::open(path) {
            Err(NodeletError::FolderInUse(_)) if start.elapsed() < STOP_TIMEOUT => {
                tokio::time::sleep(Duration::from_millis(100)).await
            }
            folder => break folder?,
        }
    };
    depart(folder, path, Duration::ZERO).await
}

/// Tells the hub that this machine leaves, and erases the nodelet's files. It keeps trying the hub for `timeout`.
pub async fn depart(folder: Folder, path: &Path, timeout: Duration) -> Result<()> {
    let (start, network) = (Instant::now(), proxy::network(path).unwrap_or(Proxied(Default::default())));
    let withdraw = async |membership| loop {
        match covey_nodelet::withdraw(&network, membership, folder.learnt_addresses()).await {
            Err(_) if start.elapsed() < timeout => tokio::time::sleep(Duration::from_millis(500)).await,
            outcome => break outcome,
        }
    };
    // The owner may leave though the hub is gone, or the key is damaged.
    if let Ok(Some(membership)) = folder.membership()
        && let Err(error) = withdraw(&membership).await
    {
        output::note(&format!(
            "The hub could not be told ({error}). Its operator can run `kubectl delete peer {}`.",
            membership.name
        ));
    }
    Ok(folder.erase(&[SETTINGS, proxy::FILE])?)
}

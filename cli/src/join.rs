//! `covey join` and `covey nodelet`.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use covey_link::{Identity, Token};
use covey_nodelet::{Folder, Membership};
use covey_store::record::{self, Record};
use rustix::process::{Pid, Signal, getppid, set_parent_process_death_signal};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::{output, process};

const DEFAULT_MAX_CACHE: u64 = 4 << 30;

#[derive(clap::Args)]
pub struct JoinArgs {
    /// From `covey token create`
    #[arg(env = "COVEY_TOKEN", hide_env_values = true)]
    token: String,
    /// The name of a new Peer. A machine that joins again keeps its own [default: the host name]
    #[arg(long)]
    name: Option<String>,
    #[command(flatten)]
    nodelet: NodeletArgs,
}

#[derive(clap::Args)]
pub struct NodeletArgs {
    /// Holds the machine's key and cache [default: ~/.local/state/covey/nodelet]
    #[arg(long, value_name = "D")]
    dir: Option<PathBuf>,
    #[command(flatten)]
    settings: Settings,
    /// End with this process, which must be the parent
    #[arg(long, hide = true)]
    parent: Option<i32>,
    /// Start workers from this program, for tests and benchmarks of other applications
    #[arg(long, hide = true)]
    worker_program: Option<PathBuf>,
}

/// `join` stores these. Both commands use the stored ones where they are given none.
#[derive(Default, clap::Args, Serialize, Deserialize)]
struct Settings {
    /// The threads to offer [default: as at the last join, or one for each core]
    #[arg(long, value_name = "N", value_parser = crate::solve::count(1024))]
    threads: Option<usize>,
    /// Nobody works at this machine, so workers need not give way to other programs
    #[arg(long)]
    dedicated: bool,
    /// Where other peers dial this one [default: a free port on the interface that reaches the hub]
    #[arg(long, value_name = "IP:PORT")]
    listen: Option<SocketAddr>,
    /// The most direct links to other peers. The rest go through the hub [default: 32]
    #[arg(long, value_name = "N")]
    max_links: Option<u16>,
    /// The most disk space for jobs' inputs, such as 500Mi or 20Gi [default: 4Gi]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    max_cache: Option<u64>,
}

fn size(text: &str) -> Result<u64> {
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let units = [("M", 1_000_000), ("G", 1_000_000_000), ("Mi", 1 << 20), ("Gi", 1 << 30)];
    let unit =
        units.into_iter().find(|(name, _)| *name == unit.trim_end_matches('B')).map(|(_, bytes)| bytes);
    let bytes =
        unit.and_then(|unit| number.parse::<u64>().ok()?.checked_mul(unit)).filter(|bytes| *bytes > 0);
    bytes.context("write a whole number above zero with M, G, Mi or Gi, such as 500Mi")
}

impl Record for Settings {
    const VERSION: u32 = 1;
}

impl Settings {
    fn or_stored(self, folder: &Path) -> Result<Self> {
        let stored = record::load::<Self>(&folder.join("settings.json"))?.unwrap_or_default();
        Ok(Self {
            threads: self.threads.or(stored.threads),
            dedicated: self.dedicated || stored.dedicated,
            listen: self.listen.or(stored.listen),
            max_links: self.max_links.or(stored.max_links),
            max_cache: self.max_cache.or(stored.max_cache),
        })
    }
}

impl NodeletArgs {
    fn folder(&self) -> Result<PathBuf> {
        self.dir.clone().map_or_else(|| Ok(covey_store::folder::state_home()?.join("nodelet")), Ok)
    }
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().split('.').next().unwrap_or_default().into()
}

/// Enrols the folder's key, or a new one. Enrolling a key again only brings the hub's addresses up to date.
pub async fn enrol(folder: &Folder, path: &Path, token: &Token, name: &str) -> Result<Membership> {
    let membership = match folder.membership()? {
        Some(old) => {
            let path = path.display();
            ensure!(
                old.pin == token.pin,
                "{path} belongs to another grid; remove it, or choose another folder with --dir"
            );
            covey_nodelet::enrol(token, old.identity, name).await
        }
        None => covey_nodelet::enrol(token, Identity::generate()?, name).await,
    };
    let membership = membership.context("cannot join")?;
    folder.save(&membership)?;
    Ok(membership)
}

pub async fn join(args: JoinArgs, stop: CancellationToken) -> Result<()> {
    let (token, path): (Token, _) = (args.token.parse()?, args.nodelet.folder()?);
    let folder = Folder::open(&path)?;
    let name = args.name.unwrap_or_else(host_name);
    let membership =
        stop.run_until_cancelled(enrol(&folder, &path, &token, &name)).await.context("interrupted")??;
    // Joining again without --dedicated is the way to turn it off.
    let settings =
        Settings { dedicated: args.nodelet.settings.dedicated, ..args.nodelet.settings.or_stored(&path)? };
    record::save(&path.join("settings.json"), &settings)?;
    let dir = if args.nodelet.dir.is_some() { " with the same --dir" } else { "" };
    output::note(&format!(
        "Joined as {}. From now on, `covey nodelet`{dir} needs no token.",
        membership.name
    ));
    serve(&folder, membership, settings, args.nodelet.worker_program, stop).await
}

pub async fn nodelet(args: NodeletArgs, stop: CancellationToken) -> Result<()> {
    if let Some(parent) = args.parent {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        ensure!(getppid() == Pid::from_raw(parent), "the parent has already ended");
    }
    let path = args.folder()?;
    let folder = Folder::open(&path)?;
    let membership = folder.membership()?;
    let membership = membership
        .with_context(|| format!("{} has not joined a grid: run `covey join TOKEN`", path.display()))?;
    serve(&folder, membership, args.settings.or_stored(&path)?, args.worker_program, stop).await
}

async fn serve(
    folder: &Folder,
    membership: Membership,
    settings: Settings,
    worker_program: Option<PathBuf>,
    stop: CancellationToken,
) -> Result<()> {
    let (learnt, mut addresses) = watch::channel(folder.learnt_addresses());
    let mut launcher = process::launcher(!settings.dedicated)?;
    launcher.program = worker_program.unwrap_or(launcher.program);
    let config = covey_nodelet::Config {
        membership,
        threads: settings.threads.unwrap_or_else(process::cores),
        listen: settings.listen,
        learnt,
        max_links: settings.max_links.map_or(covey_nodelet::DEFAULT_MAX_LINKS, usize::from),
        cache: folder.cache()?,
        max_cache_bytes: settings.max_cache.unwrap_or(DEFAULT_MAX_CACHE),
        launcher,
    };
    let remember = async {
        while addresses.changed().await.is_ok() {
            if let Err(error) = folder.save_learnt_addresses(addresses.borrow().clone()) {
                tracing::warn!(%error, "cannot store the hub's addresses");
            }
        }
    };
    Ok(tokio::join!(covey_nodelet::run(config, stop.cancelled()), remember).0?)
}

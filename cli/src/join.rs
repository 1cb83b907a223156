//! `covey join` and `covey nodelet`.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use covey_link::{Identity, Token};
use covey_nodelet::{Folder, Host, Membership};
use covey_store::record::{self, Record};
use rustix::process::{Pid, Signal, getppid, set_parent_process_death_signal};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::{output, process, service};

pub const SETTINGS: &str = "settings.json";
const DEFAULT_MAX_CACHE: u64 = 4 << 30;
/// An upgrade stops the cluster's nodelets and its control plane together.
const LEAVING: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct JoinArgs {
    /// From `covey token create`
    #[arg(env = "COVEY_TOKEN", hide_env_values = true)]
    token: String,
    /// The name of a new Peer. A machine that joins again keeps its own [default: the host name]
    #[arg(long)]
    name: Option<String>,
    /// Have systemd run the nodelet from now on, and return
    #[arg(long)]
    install_service: bool,
    /// Leave the grid when stopped, as a spot instance or a pod should
    #[arg(long, conflicts_with = "install_service")]
    ephemeral: bool,
    #[command(flatten)]
    nodelet: NodeletArgs,
}

#[derive(clap::Args)]
pub struct Place {
    /// Holds the machine's key, config and cache [default: ~/.local/state/covey/nodelet]
    #[arg(long, value_name = "D")]
    dir: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct NodeletArgs {
    #[command(flatten)]
    place: Place,
    #[command(flatten)]
    settings: Settings,
    /// End with this process, which must be the parent
    #[arg(long, hide = true)]
    parent: Option<i32>,
    /// Start workers as plain children, with no plan, sandbox or owner, as the embedded mode does
    #[arg(long, hide = true)]
    bare: bool,
    /// Keep workers to their part of the free memory, which so many nodelets share
    #[arg(long, hide = true, requires = "bare")]
    memory_sharers: Option<usize>,
    /// Start workers from this program, for tests and benchmarks of other applications
    #[arg(long, hide = true, requires = "bare")]
    worker_program: Option<PathBuf>,
}

/// `join` stores these. Both commands use the stored ones where they are given none.
#[derive(Clone, Copy, Default, clap::Args, Serialize, Deserialize)]
struct Settings {
    /// The threads to offer [default: as at the last join, or one for each core]
    #[arg(long, value_name = "N", value_parser = crate::solve::count(1024))]
    threads: Option<usize>,
    /// Nobody works at this machine, so the config's times and caps and the idle priority do not apply
    #[arg(long)]
    dedicated: bool,
    /// Where other peers dial this one [default: a free port on the interface that reaches the hub]
    #[arg(long, value_name = "IP:PORT")]
    listen: Option<SocketAddr>,
    /// The most direct links to other peers. The rest go through the hub [default: 32]
    #[arg(long, value_name = "N")]
    max_links: Option<u16>,
    /// The most disk space for jobs' inputs, such as 500Mi or 20Gi [default: 4Gi]
    #[arg(long, value_name = "SIZE", value_parser = covey_core::quantity::parse)]
    max_cache: Option<u64>,
}

impl Record for Settings {
    const VERSION: u32 = 2;
    const REMEDY: &str = "remove it, and run `covey join` again with its flags";
}

impl Settings {
    fn or_stored(self, folder: &Path) -> Result<Self> {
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
    let (token, path): (Token, _) = (args.token.parse()?, args.nodelet.place.folder()?);
    let folder = Folder::open(&path)?;
    let config = folder.prepare_config()?;
    let name = args.name.unwrap_or_else(host_name);
    let membership =
        stop.run_until_cancelled(enrol(&folder, &path, &token, &name)).await.context("interrupted")??;
    // Joining again without --dedicated is the way to turn it off.
    let settings =
        Settings { dedicated: args.nodelet.settings.dedicated, ..args.nodelet.settings.or_stored(&path)? };
    record::save(&path.join(SETTINGS), &settings)?;
    let dir = if args.nodelet.place.dir.is_some() { " with the same --dir" } else { "" };
    let later = if args.ephemeral {
        String::new()
    } else {
        format!(" From now on, `covey nodelet`{dir} needs no token.")
    };
    output::note(&format!("Joined as {}.{later}", membership.name));
    if !settings.dedicated {
        output::note(&format!(
            "{} says when work may run and what it may take. `covey status` shows what runs.",
            config.display()
        ));
    }
    if args.install_service {
        drop(folder);
        return service::install(&path, settings.dedicated);
    }
    service::advise_on_apparmor()?;
    serve(&folder, membership, settings, args.nodelet, stop).await?;
    if args.ephemeral { crate::owner::depart(folder, LEAVING).await } else { Ok(()) }
}

pub async fn nodelet(args: NodeletArgs, stop: CancellationToken) -> Result<()> {
    if let Some(parent) = args.parent {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        ensure!(getppid() == Pid::from_raw(parent), "the parent has already ended");
    }
    let path = args.place.folder()?;
    let folder = Folder::open(&path)?;
    let membership = folder.membership()?;
    let membership = membership
        .with_context(|| format!("{} has not joined a grid: run `covey join TOKEN`", path.display()))?;
    serve(&folder, membership, args.settings.or_stored(&path)?, args, stop).await
}

async fn serve(
    folder: &Folder,
    membership: Membership,
    settings: Settings,
    args: NodeletArgs,
    stop: CancellationToken,
) -> Result<()> {
    let (learnt, mut addresses) = watch::channel(folder.learnt_addresses());
    let mut launcher = process::launcher()?;
    launcher.program = args.worker_program.unwrap_or(launcher.program);
    let host = Host {
        program: launcher.program.clone(),
        folder: args.place.folder()?,
        dedicated: settings.dedicated,
        logs: crate::logging::LOGS,
    };
    let config = covey_nodelet::Config {
        membership,
        threads: settings.threads.unwrap_or_else(process::cores),
        network: std::sync::Arc::new(covey_link::Tcp),
        listen: settings.listen,
        learnt,
        max_links: settings.max_links.map_or(covey_nodelet::DEFAULT_MAX_LINKS, usize::from),
        cache: folder.cache()?,
        max_cache_bytes: settings.max_cache.unwrap_or(DEFAULT_MAX_CACHE),
        launcher: std::sync::Arc::new(launcher),
        host: (!args.bare).then_some(host),
        memory_sharers: args.memory_sharers,
    };
    let remember = async {
        while addresses.changed().await.is_ok() {
            if let Err(error) = folder.save_learnt_addresses(addresses.borrow().clone()) {
                tracing::warn!(%error, "cannot store the hub's addresses");
            }
        }
    };
    Ok(tokio::join!(covey_nodelet::run(config, stop), remember).0?)
}

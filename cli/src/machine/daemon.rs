//! Running the nodelet of a machine that has joined a grid.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::Result;
use covey_nodelet::{Folder, Host, Membership};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{
    proxy,
    settings::{Place, Settings},
};
use crate::process;

const DEFAULT_MAX_CACHE: u64 = 4 << 30;
/// How long a nodelet runs before it gives up the code that only its start needed.
const START_UP: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct NodeletArgs {
    #[command(flatten)]
    pub place: Place,
    #[command(flatten)]
    pub settings: Settings,
    /// End with this process, which must be the parent
    #[arg(long, hide = true)]
    pub parent: Option<i32>,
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

/// Runs until `stop` is cancelled. `settings` are those of `args`, completed with the stored ones.
pub async fn serve(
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
        speed: (!args.bare).then(covey_nodelet::measure_speed),
        network: Arc::new(proxy::network(&host.folder)?),
        listen: settings.listen,
        learnt,
        max_links: settings.max_links.map_or(covey_nodelet::DEFAULT_MAX_LINKS, usize::from),
        cache: folder.cache()?,
        max_cache_bytes: settings.max_cache.unwrap_or(DEFAULT_MAX_CACHE),
        launcher: Arc::new(launcher),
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
    tokio::spawn(async {
        tokio::time::sleep(START_UP).await;
        covey_host::release_code_pages();
    });
    Ok(tokio::join!(covey_nodelet::run(config, stop), remember).0?)
}

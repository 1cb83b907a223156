//! `covey etcd-member`, a hidden command for the chart: starts a member of etcd, which rejoins if it has lost its data.

use std::{ffi::OsString, path::PathBuf, process::Command};

use anyhow::{Context, Result};
use covey_hub::Members;

use crate::flags::EtcdKeyFlags;

#[derive(clap::Args)]
pub struct Args {
    /// etcd's --data-dir
    #[arg(long)]
    data_dir: PathBuf,
    /// etcd's --initial-advertise-peer-urls
    #[arg(long)]
    peer_url: String,
    /// A file that exists once the cluster has held data
    #[arg(long)]
    founded: PathBuf,
    /// The client address of each member
    #[arg(long, required = true)]
    etcd: Vec<String>,
    #[command(flatten)]
    keys: EtcdKeyFlags,
    /// etcd and its flags
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

/// Becomes etcd, and so returns only an error.
pub async fn run(args: Args) -> Result<()> {
    let mut etcd = Command::new(&args.command[0]);
    etcd.args(&args.command[1..]);
    if !args.data_dir.join("member/wal").try_exists()? {
        covey_link::install_crypto();
        let members = Members::new(&args.etcd, &args.keys.files().read()?).await?;
        let joins = members.readmit(&args.peer_url, args.founded.try_exists()?).await.context(
            "this member has no data, and can rejoin only while the other two run. To start with an empty ledger, \
             delete the Secret covey-etcd, and restart etcd and the control plane",
        )?;
        etcd.args(joins.then_some("--initial-cluster-state=existing"));
    }
    Err(covey_platform::process::exec(&mut etcd)).context("cannot start etcd")
}

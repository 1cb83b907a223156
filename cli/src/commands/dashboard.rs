//! `covey dashboard`.

use anyhow::Result;
use covey_client::Access;
use covey_dashboard::Server;

use crate::{output, process};

#[derive(clap::Args)]
#[command(mut_arg("namespace", |arg| arg.help("Show only this namespace's jobs, and submit there")))]
pub struct Args {
    /// The port on 127.0.0.1 [default: a free one]
    #[arg(long, value_name = "N")]
    port: Option<u16>,
    #[command(flatten)]
    access: Access,
}

pub async fn run(Args { port, access }: Args) -> Result<()> {
    let server = Server::open(access, port, process::program()?, covey_solver::NAME).await?;
    let (url, interrupted) = (server.url()?, process::interrupted()?);
    output::note("Open this address, and keep it to yourself: it acts with your rights. Ctrl-C ends it.");
    output::print(|output| writeln!(output, "{url}"))?;
    tokio::select! {
        served = server.serve() => served,
        () = interrupted => Ok(()),
    }
}

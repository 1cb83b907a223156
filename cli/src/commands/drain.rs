//! `covey drain` and `covey undrain`.

use std::time::Duration;

use anyhow::{Result, ensure};
use covey_api::{OperationState, PeerAction};
use covey_client::{Access, drain, jobs::object_name};

use crate::output;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("choice").required(true).args(["peers", "selector", "all"]))]
pub struct Choice {
    /// The peers, by name
    #[arg(value_parser = object_name)]
    peers: Vec<String>,
    /// The peers with these labels, such as room=lab
    #[arg(long, short = 'l')]
    selector: Option<String>,
    /// Every peer
    #[arg(long)]
    all: bool,
    /// Return at once, and do not wait for the peers
    #[arg(long)]
    detach: bool,
    #[command(flatten)]
    access: Access,
}

#[derive(clap::Args)]
pub struct Args {
    /// Let running tasks finish for up to this long, such as 2h [default: they are evicted at once]
    #[arg(long, value_name = "DURATION", value_parser = crate::flags::duration)]
    grace: Option<Duration>,
    #[command(flatten)]
    choice: Choice,
}

pub async fn drain(args: Args) -> Result<()> {
    run(args.choice, PeerAction::Drain, args.grace).await
}

pub async fn undrain(choice: Choice) -> Result<()> {
    run(choice, PeerAction::Resume, None).await
}

async fn run(choice: Choice, action: PeerAction, grace: Option<Duration>) -> Result<()> {
    let client = choice.access.client().await?;
    let names = match &choice.selector {
        Some(selector) => Some(drain::select(&client, selector).await?),
        None => Some(choice.peers).filter(|_| !choice.all),
    };
    let name = drain::begin(&client, action, names, grace).await?;
    output::note(&format!("peeroperation/{name} created"));
    if choice.detach {
        return Ok(());
    }
    let mut said = String::new();
    let status = drain::follow(&client, &name, |message| {
        if std::mem::replace(&mut said, message.into()) != message {
            output::note(message);
        }
    })
    .await?;
    let done = if action == PeerAction::Drain { "drained" } else { "takes work again" };
    output::print(|output| {
        status.results.iter().try_for_each(|it| match it.state {
            OperationState::Succeeded => writeln!(output, "{} {done}", it.peer),
            state => writeln!(output, "{} {state:?}. {}", it.peer, it.output),
        })
    })?;
    let why = status.conditions.first().map_or("", |condition| &condition.message);
    ensure!(status.failed == 0 && status.peers > 0, "{why}");
    Ok(())
}

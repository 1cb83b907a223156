//! `covey token`.

use std::time::Duration;

use anyhow::{Context, Result};
use covey_api::access::TokenRecord;
use covey_client::{Access, tokens::Tokens};
use covey_link::Token;
use k8s_openapi::jiff::Timestamp;

use crate::output::{self, table};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a join token on standard output, and the join command on standard error
    #[command(mut_arg("namespace", |namespace| namespace.help("The control plane's namespace [default: covey-system]")))]
    Create {
        #[command(flatten)]
        options: TokenOptions,
        #[command(flatten)]
        access: Access,
    },
    /// Show each token's id, uses, expiry and labels
    #[command(mut_arg("namespace", |namespace| namespace.help("The control plane's namespace [default: covey-system]")))]
    List(Access),
    /// Let no more machines join with a token. Those that have joined stay
    #[command(mut_arg("namespace", |namespace| namespace.help("The control plane's namespace [default: covey-system]")))]
    Revoke {
        /// The token, or its id
        token: String,
        #[command(flatten)]
        access: Access,
    },
}

#[derive(clap::Args)]
pub struct TokenOptions {
    /// How long the token lets machines join
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = crate::flags::duration)]
    ttl: Duration,
    /// How many machines may join with it [default: any number]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    uses: Option<u32>,
    /// A label for the Peers that join with it. May be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = label, value_delimiter = ',')]
    label: Vec<(String, String)>,
}

fn label(text: &str) -> Result<(String, String)> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into())).context("write KEY=VALUE")
}

pub async fn run(command: Command) -> Result<()> {
    match command {
        Command::Create { options, access } => create(&open(&access).await?, &options).await,
        Command::List(access) => list(&open(&access).await?).await,
        Command::Revoke { token, access } => revoke(&open(&access).await?, token).await,
    }
}

async fn open(access: &Access) -> Result<Tokens> {
    // Whoever may only manage tokens can read where the hub is only in the control plane's namespace.
    Tokens::open(&access.client_in(Some(covey_api::access::DEFAULT_NAMESPACE.into())).await?).await
}

async fn list(tokens: &Tokens) -> Result<()> {
    let row = |(id, TokenRecord { expires, uses, max_uses, labels, .. })| {
        let state = match () {
            () if expires <= Timestamp::now() => "Expired",
            () if max_uses.is_some_and(|most| uses >= most) => "UsedUp",
            () => "Valid",
        };
        [
            id,
            state.into(),
            max_uses.map_or(uses.to_string(), |most| format!("{uses}/{most}")),
            if expires == Timestamp::MAX { "never".into() } else { format!("{expires:.0}") },
            Vec::from_iter(labels.iter().map(|(key, value)| format!("{key}={value}"))).join(","),
        ]
    };
    let rows = tokens.list().await?.into_iter().map(row);
    let lines = table::lay_out(["ID", "STATE", "USES", "EXPIRES", "LABELS"], rows);
    output::print(|output| writeln!(output, "{}", lines.join("\n")))
}

async fn revoke(tokens: &Tokens, token: String) -> Result<()> {
    let id = token.parse().map_or(token, |token: Token| token.id);
    tokens.revoke(&id).await?;
    output::note(&format!(
        "The token {id} is revoked. Machines that joined with it stay until their Peers are deleted."
    ));
    Ok(())
}

async fn create(tokens: &Tokens, options: &TokenOptions) -> Result<()> {
    let token = tokens.issue(options.ttl, options.uses, options.label.iter().cloned().collect()).await?;
    let until = humantime::format_rfc3339_seconds(std::time::SystemTime::now() + options.ttl);
    output::note(&format!("Until {until}, a machine can join with:\n\n  covey join {token}\n"));
    if token
        .addresses
        .iter()
        .all(|address| address.parse().is_ok_and(|to: std::net::SocketAddr| to.ip().is_loopback()))
    {
        output::note(
            "The hub listens on loopback, so only this machine can join. `covey up --listen 0.0.0.0` opens it.",
        );
    }
    output::print(|output| writeln!(output, "{token}"))
}

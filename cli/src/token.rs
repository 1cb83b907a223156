//! `covey token create`.

use std::time::Duration;

use anyhow::Result;
use covey_api::access::TokenRecord;
use covey_core::Digest;
use covey_link::Token;
use k8s_openapi::{api::core::v1::Secret, jiff::Timestamp};
use kube::{Api, Client, api::PostParams};

use crate::{
    kubernetes::{self, Access, explain},
    output,
};

#[derive(clap::Args)]
#[command(mut_arg("namespace", |namespace| namespace.hide(true)))]
pub struct Args {
    /// How long the token lets machines join
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = crate::solve::duration)]
    ttl: Duration,
    #[command(flatten)]
    access: Access,
}

pub async fn create(args: Args) -> Result<()> {
    let (token, _) = issue(&args.access.client().await?, args.ttl).await?;
    let until = humantime::format_rfc3339_seconds(std::time::SystemTime::now() + args.ttl);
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

/// Returns the token, and where its Secret is.
pub async fn issue(client: &Client, ttl: Duration) -> Result<(Token, Api<Secret>)> {
    let info = kubernetes::hub_info(client).await?;
    let token = Token::generate(info.authority, info.addresses);
    let record =
        TokenRecord { secret_digest: Digest::of(token.secret.as_bytes()), expires: Timestamp::now() + ttl };
    let secrets = Api::namespaced(client.clone(), &info.namespace);
    secrets.create(&PostParams::default(), &record.to_secret(&token.id)).await.map_err(explain)?;
    Ok((token, secrets))
}

//! `covey token`.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use covey_api::access::TokenRecord;
use covey_link::Token;
use k8s_openapi::{api::core::v1::Secret, jiff::Timestamp};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, ListParams, PostParams},
};

use crate::{
    kubernetes::{self, Access, explain},
    output, table,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a join token on standard output, and the join command on standard error
    #[command(mut_arg("namespace", |namespace| namespace.hide(true)))]
    Create {
        #[command(flatten)]
        terms: Terms,
        #[command(flatten)]
        access: Access,
    },
    /// Show each token's id, uses, expiry and labels
    #[command(mut_arg("namespace", |namespace| namespace.hide(true)))]
    List(Access),
    /// Let no more machines join with a token. Those that have joined stay
    #[command(mut_arg("namespace", |namespace| namespace.hide(true)))]
    Revoke {
        /// The token, or its id
        token: String,
        #[command(flatten)]
        access: Access,
    },
}

#[derive(clap::Args)]
pub struct Terms {
    /// How long the token lets machines join
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = crate::solve::duration)]
    ttl: Duration,
    /// How many machines may join with it [default: any number]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    uses: Option<u32>,
    /// A label for the Peers that join with it. May be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = label, value_delimiter = ',')]
    label: Vec<(String, String)>,
}

impl Terms {
    pub fn lasting(ttl: Duration) -> Self {
        Self { ttl, uses: None, label: Vec::new() }
    }
}

fn label(text: &str) -> Result<(String, String)> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into())).context("write KEY=VALUE")
}

pub async fn run(command: Command) -> Result<()> {
    match command {
        Command::Create { terms, access } => create(&access.client().await?, &terms).await,
        Command::List(access) => list(&secrets(&access).await?).await,
        Command::Revoke { token, access } => revoke(&secrets(&access).await?, token).await,
    }
}

async fn secrets(access: &Access) -> Result<Api<Secret>> {
    let client = access.client().await?;
    Ok(Api::namespaced(client.clone(), &kubernetes::hub_info(&client).await?.namespace))
}

async fn list(secrets: &Api<Secret>) -> Result<()> {
    let tokens = ListParams::default().fields(&format!("type={}", TokenRecord::TYPE));
    let row = |secret: Secret| {
        let TokenRecord { expires, uses, max_uses, labels, .. } = TokenRecord::from_secret(&secret)?;
        let state = match () {
            () if expires <= Timestamp::now() => "Expired",
            () if max_uses.is_some_and(|most| uses >= most) => "UsedUp",
            () => "Valid",
        };
        Some([
            secret.name_any().strip_prefix(TokenRecord::PREFIX)?.into(),
            state.into(),
            max_uses.map_or(uses.to_string(), |most| format!("{uses}/{most}")),
            if expires == Timestamp::MAX { "never".into() } else { format!("{expires:.0}") },
            Vec::from_iter(labels.iter().map(|(key, value)| format!("{key}={value}"))).join(","),
        ])
    };
    let rows = secrets.list(&tokens).await.map_err(explain)?.into_iter().filter_map(row);
    let lines = table::lay_out(["ID", "STATE", "USES", "EXPIRES", "LABELS"], rows);
    output::print(|output| writeln!(output, "{}", lines.join("\n")))
}

async fn revoke(secrets: &Api<Secret>, token: String) -> Result<()> {
    let id = token.parse().map_or(token, |token: Token| token.id);
    let name =
        TokenRecord::secret_name(&id).context("give a whole token, or an id from `covey token list`")?;
    match secrets.delete(&name, &DeleteParams::default()).await {
        Err(kube::Error::Api(status)) if status.is_not_found() => {
            bail!("there is no token {id}: see `covey token list`")
        }
        deleted => deleted.map_err(explain)?,
    };
    output::note(&format!(
        "The token {id} is revoked. Machines that joined with it stay until their Peers are deleted."
    ));
    Ok(())
}

async fn create(client: &Client, terms: &Terms) -> Result<()> {
    let (token, _) = issue(client, terms).await?;
    let until = humantime::format_rfc3339_seconds(std::time::SystemTime::now() + terms.ttl);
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
pub async fn issue(client: &Client, terms: &Terms) -> Result<(Token, Api<Secret>)> {
    let info = kubernetes::hub_info(client).await?;
    let token = Token::generate(info.authority, info.addresses);
    let record = TokenRecord {
        max_uses: terms.uses,
        labels: terms.label.iter().cloned().collect(),
        ..TokenRecord::new(&token.secret, Timestamp::now() + terms.ttl)
    };
    let secrets = Api::namespaced(client.clone(), &info.namespace);
    secrets.create(&PostParams::default(), &record.to_secret(&token.id)).await.map_err(explain)?;
    Ok((token, secrets))
}

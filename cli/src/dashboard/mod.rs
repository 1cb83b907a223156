//! `covey dashboard`: a page on loopback, which acts with the user's own kubeconfig.
//!
//! Only the terminal shows its key. The page sends that in a header, never in a cookie, so neither another
//! site nor another user of this machine can use the server.

mod actions;
mod views;

use std::{net::Ipv4Addr, sync::Arc};

use anyhow::{Context, Result};
use axum::{
    Router,
    extract::{Request, State},
    http::{HeaderValue, StatusCode, header},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use covey_core::Digest;
use tokio::net::TcpListener;

use crate::{kubernetes::Access, output, overview::Overview, process};

macro_rules! files {
    ($($name:literal),*) => { [$((concat!("/", $name), include_str!(concat!("../../web/", $name)))),*] };
}

const PAGE: &str = include_str!("../../web/index.html");
const FILES: [(&str, &str); 8] =
    files!["style.css", "main.js", "dom.js", "server.js", "jobs.js", "peers.js", "network.js", "plans.js"];
/// With Trusted Types and no policy, the browser itself refuses to read any text as markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

#[derive(clap::Args)]
#[command(mut_arg("namespace", |arg| arg.help("Show only this namespace's jobs, and submit there")))]
pub struct Args {
    /// The port on 127.0.0.1 [default: a free one]
    #[arg(long, value_name = "N")]
    port: Option<u16>,
    #[command(flatten)]
    access: Access,
}

struct Dashboard {
    overview: Overview,
    access: Access,
    key: String,
}

type Shared = State<Arc<Dashboard>>;

/// The page shows its text.
struct Failure(anyhow::Error);

impl<E: Into<anyhow::Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (StatusCode::BAD_REQUEST, output::describe(&self.0)).into_response()
    }
}

pub async fn run(Args { port, access }: Args) -> Result<()> {
    let access = access.pinned();
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port.unwrap_or(0))).await;
    let listener = listener.context("cannot listen on that port; choose another with --port")?;
    let dashboard = Arc::new(Dashboard {
        overview: Overview::open(&access).await?,
        access,
        key: covey_link::random_secret(),
    });
    let mut router = Router::new()
        .route("/", get(axum::response::Html(PAGE)))
        .route("/api/grid", get(views::grid))
        .route("/api/survey", get(views::survey))
        .route("/api/logs", get(actions::logs))
        .route("/api/answer", get(actions::answer))
        .route("/api/submit", post(actions::submit))
        .route("/api/jobs/{verb}", post(actions::steer));
    for (path, text) in FILES {
        let kind =
            if path.ends_with(".css") { "text/css; charset=utf-8" } else { "text/javascript; charset=utf-8" };
        router = router.route(path, get(([(header::CONTENT_TYPE, kind)], text)));
    }
    let router =
        router.layer(middleware::from_fn_with_state(dashboard.clone(), guard)).with_state(dashboard.clone());
    let (address, interrupted) = (listener.local_addr()?, process::interrupted()?);
    output::note("Open this address, and keep it to yourself: it acts with your rights. Ctrl-C ends it.");
    output::print(|output| writeln!(output, "http://{address}/#key={}", dashboard.key))?;
    tokio::select! {
        served = axum::serve(listener, router) => Ok(served?),
        () = interrupted => Ok(()),
    }
}

async fn guard(State(dashboard): Shared, request: Request, next: Next) -> Response {
    let headers = request.headers();
    let field =
        |name| headers.get(name).and_then(|value: &HeaderValue| value.to_str().ok()).unwrap_or_default();
    // Another name for this address would be another site's. Any port will do, for SSH's forwarding.
    let is_local = matches!(field(header::HOST).split(':').next(), Some("127.0.0.1" | "localhost"));
    let key = field(header::AUTHORIZATION).strip_prefix("Bearer ").unwrap_or_default();
    let has_key = Digest::of(key.as_bytes()) == Digest::of(dashboard.key.as_bytes());
    let mut response = match is_local && (has_key || !request.uri().path().starts_with("/api/")) {
        true => next.run(request).await,
        false => {
            (StatusCode::FORBIDDEN, "Open the whole address that `covey dashboard` printed.").into_response()
        }
    };
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
        (header::REFERRER_POLICY, "no-referrer"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

//! The server of `covey dashboard`. It listens on loopback, and acts with the user's own kubeconfig. The page is in `web/`.
//!
//! Every API call needs a random key, which only the user's terminal shows. The page sends it in a header, never in a cookie, so neither another
//! site nor another user of this machine can use the server.

mod actions;
mod downloads;
mod plans;
mod state;
mod tasks;
mod views;

use std::{net::Ipv4Addr, path::PathBuf, sync::Arc};

use anyhow::{Context, Result};
use axum::{
    Router,
    extract::{Request, State},
    http::{HeaderValue, StatusCode, header},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use covey_client::{Access, overview::Overview};
use covey_core::Digest;
use tokio::net::TcpListener;

use crate::state::{Dashboard, Shared};

macro_rules! files {
    ($($name:literal),*) => { [$((concat!("/", $name), include_str!(concat!("../web/", $name)))),*] };
}

const PAGE: &str = include_str!("../web/index.html");
const FILES: [(&str, &str); 13] = files![
    "style.css",
    "main.js",
    "dom.js",
    "server.js",
    "notices.js",
    "submit.js",
    "jobs.js",
    "tasks.js",
    "peers.js",
    "network.js",
    "graph.js",
    "plans.js",
    "usage.js"
];
/// With Trusted Types and no policy, the browser itself refuses to read any text as markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

pub struct Server {
    listener: TcpListener,
    dashboard: Arc<Dashboard>,
}

impl Server {
    /// Listens on `port`, or on a free one, and starts watching the grid. `program` is the `covey` executable.
    pub async fn open(
        access: Access,
        port: Option<u16>,
        program: PathBuf,
        solver: &'static str,
    ) -> Result<Self> {
        let access = access.pinned();
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port.unwrap_or(0))).await;
        let listener = listener.context("cannot listen on that port; choose another with --port")?;
        let overview = Overview::open(&access).await?;
        let dashboard = Dashboard { overview, access, program, solver, key: covey_link::random_secret() };
        Ok(Self { listener, dashboard: dashboard.into() })
    }

    /// The page's address, with the key. Whoever has it acts with the user's rights.
    pub fn url(&self) -> Result<String> {
        Ok(format!("http://{}/#key={}", self.listener.local_addr()?, self.dashboard.key))
    }

    pub async fn serve(self) -> Result<()> {
        Ok(axum::serve(self.listener, router(self.dashboard)).await?)
    }
}

fn router(dashboard: Arc<Dashboard>) -> Router {
    let mut router = Router::new()
        .route("/", get(axum::response::Html(PAGE)))
        .route("/api/grid", get(views::grid))
        .route("/api/survey", get(views::survey))
        .route("/api/usage", get(views::usage))
        .route("/api/tasks", get(tasks::list))
        .route("/api/logs", get(downloads::logs))
        .route("/api/answer", get(downloads::answer))
        .route("/api/proof", get(downloads::proof))
        .route("/api/files", get(downloads::files))
        .route("/api/solve", post(actions::solve))
        .route("/api/run", post(actions::run))
        .route("/api/jobs/{verb}", post(actions::control));
    for (path, text) in FILES {
        let kind =
            if path.ends_with(".css") { "text/css; charset=utf-8" } else { "text/javascript; charset=utf-8" };
        router = router.route(path, get(([(header::CONTENT_TYPE, kind)], text)));
    }
    router.layer(middleware::from_fn_with_state(dashboard.clone(), guard)).with_state(dashboard)
}

/// Refuses requests for another host name and API calls without the key, and adds the security headers.
async fn guard(State(dashboard): Shared, request: Request, next: Next) -> Response {
    let headers = request.headers();
    let field =
        |name| headers.get(name).and_then(|value: &HeaderValue| value.to_str().ok()).unwrap_or_default();
    // A request for any other host name comes from another site, by DNS rebinding. Any port is accepted, since SSH
    // may forward from a different one.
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

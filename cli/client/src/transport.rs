//! A client of Kubernetes whose calls have deadlines, and whose credentials are renewed.
//!
//! kube waits for ever for a server that has fallen silent. It renews the tokens of an exec plugin, but not its
//! certificates.

use std::{sync::Arc, time::Duration};

use futures::StreamExt;
use http_body_util::{BodyStream, StreamBody};
use k8s_openapi::jiff::Timestamp;
use kube::{Client, Config, client::Body};
use tokio::{sync::Mutex, task::spawn_blocking, time::timeout};
use tonic::codegen::http::{Method, Request};
use tower::BoxError;

/// How long the server may be silent in a read.
const READ_SILENCE: Duration = Duration::from_secs(20);
/// The API server gives a write a minute, and the caller should hear whether it took effect.
const WRITE_SILENCE: Duration = Duration::from_secs(70);
/// A watch is silent for as long as nothing changes. kube's watcher renews one well before this.
const WATCH_SILENCE: Duration = Duration::from_secs(3600);
/// A certificate is renewed when it has this long left, or half its life if that is less.
const RENEWAL_MARGIN: Duration = Duration::from_secs(60);

struct Renewing {
    config: Config,
    /// The client with the latest certificate, and when that is to be renewed.
    current: Mutex<(Client, Option<Timestamp>)>,
}

/// It runs the exec plugin, if there is one.
async fn build(config: Config) -> anyhow::Result<(Client, Option<Timestamp>)> {
    let client = spawn_blocking(|| Client::try_from(config)).await??;
    let renewal = client.valid_until().map(|expiry| {
        let life = Duration::try_from(expiry.duration_since(Timestamp::now())).unwrap_or_default();
        expiry - RENEWAL_MARGIN.min(life / 2)
    });
    Ok((client, renewal))
}

impl Renewing {
    async fn client(&self) -> anyhow::Result<Client> {
        let mut current = self.current.lock().await;
        if current.1.is_some_and(|renewal| renewal <= Timestamp::now()) {
            *current = build(self.config.clone()).await?;
        }
        Ok(current.0.clone())
    }
}

pub(crate) async fn connect(config: Config) -> anyhow::Result<Client> {
    let namespace = config.default_namespace.clone();
    let renewing = Arc::new(Renewing { current: build(config.clone()).await?.into(), config });
    let call = move |request: Request<Body>| {
        let renewing = renewing.clone();
        async move {
            let limit = if request.method() == Method::GET { READ_SILENCE } else { WRITE_SILENCE };
            let is_watch =
                request.uri().query().is_some_and(|it| it.split('&').any(|pair| pair == "watch=true"));
            // On a task of its own, so that a caller that gives up does not leave the next to start another plugin.
            let own = renewing.clone();
            let renewal = timeout(READ_SILENCE, tokio::spawn(async move { own.client().await })).await;
            let client =
                renewal.map_err(|_| "the kubeconfig's exec plugin has not renewed its certificate")???;
            let server = renewing.config.cluster_url.authority().map(ToString::to_string).unwrap_or_default();
            let silent =
                move || BoxError::from(format!("{server} has not answered for {} s", limit.as_secs()));
            let response = timeout(limit, client.send(request)).await.map_err(|_| silent())??;
            let body_limit = if is_watch { WATCH_SILENCE } else { limit };
            Ok::<_, BoxError>(response.map(|body| {
                let frames = tokio_stream::StreamExt::timeout(BodyStream::new(body), body_limit);
                StreamBody::new(frames.map(move |frame| Ok::<_, BoxError>(frame.map_err(|_| silent())??)))
            }))
        }
    };
    Ok(Client::new(tower::service_fn(call), namespace))
}

//! Whether what the overview shows is current. A status stays as it was while the control plane is down, and a watch
//! says nothing while the API server is silent, so both are asked again and again.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use covey_api::access::HubInfo;
use covey_link::Identity;
use covey_proto::v1::Empty;
use kube::Client;
use serde::Serialize;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use crate::portal::{self, Portal};

const PERIOD: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, PartialEq)]
enum State {
    Current,
    NoKubernetes,
    SignedOut,
    /// The user's rights have ended, which the watches report for each kind.
    Refused,
    NoControlPlane,
}

#[derive(Serialize)]
pub struct Outage {
    /// One sentence, without the age.
    pub cause: &'static str,
    /// How long ago all that is shown was known to be current. `None` if it has not been since the overview began.
    pub seconds: Option<u64>,
}

#[derive(Clone)]
pub(super) struct Health(Arc<Mutex<(State, Option<Instant>)>>);

impl Health {
    /// Also returns a signal for the watches to start afresh: when Kubernetes is back, and when the user's rights change.
    pub async fn start(client: Client) -> (Self, watch::Receiver<()>) {
        let (mut probe, (restart, restarts)) = (Probe { client, hub: None }, watch::channel(()));
        let (health, mut last) = (Self(Arc::new((State::Current, None).into())), probe.ask().await);
        health.note(last);
        let noted = health.clone();
        tokio::spawn(async move {
            loop {
                sleep(PERIOD).await;
                let state = probe.ask().await;
                if state != last
                    && (state == State::Refused
                        || matches!(last, State::NoKubernetes | State::SignedOut | State::Refused))
                {
                    restart.send_replace(());
                }
                noted.note(state);
                last = state;
            }
        });
        (health, restarts)
    }

    fn note(&self, state: State) {
        let mut noted = self.0.lock().expect("a panic ends the process");
        *noted = (state, (state == State::Current).then(Instant::now).or(noted.1));
    }

    /// `has_news` says that a job has made progress of late, which only a living control plane reports.
    pub fn outage(&self, has_news: bool) -> Option<Outage> {
        let (state, current) = *self.0.lock().expect("a panic ends the process");
        let cause = match state {
            State::Current | State::Refused => return None,
            State::NoKubernetes => "Kubernetes does not answer.",
            State::SignedOut => "Kubernetes no longer accepts your credentials.",
            // A viewer may reach Kubernetes, and never the hub.
            State::NoControlPlane if current.is_none() && has_news => return None,
            State::NoControlPlane if current.is_none() => {
                "Covey's control plane is down, or out of reach from here."
            }
            State::NoControlPlane => "Covey's control plane does not answer.",
        };
        Some(Outage { cause, seconds: current.map(|when| when.elapsed().as_secs()) })
    }
}

struct Probe {
    client: Client,
    hub: Option<Portal>,
}

impl Probe {
    async fn ask(&mut self) -> State {
        let info = match timeout(PATIENCE, portal::read_hub_info(&self.client)).await {
            Ok(Ok(Some(info))) => info,
            Ok(Ok(None)) => return State::NoControlPlane,
            Ok(Err(kube::Error::Api(status))) if status.code == 401 => return State::SignedOut,
            Ok(Err(kube::Error::Api(status))) if status.code == 403 => return State::Refused,
            _ => return State::NoKubernetes,
        };
        self.hub = timeout(PATIENCE, ask_hub(self.hub.take(), &info)).await.ok().and_then(Result::ok);
        if self.hub.is_some() { State::Current } else { State::NoControlPlane }
    }
}

/// Returns a connection on which the hub has just answered.
async fn ask_hub(known: Option<Portal>, info: &HubInfo) -> anyhow::Result<Portal> {
    let mut hub = match known {
        Some(hub) => hub,
        None => portal::dial(info, &Identity::generate()?).await?,
    };
    hub.describe(Empty {}).await?;
    Ok(hub)
}

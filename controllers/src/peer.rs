//! A `Peer`'s status shows what the hub sees of the machine.

use std::{sync::Arc, time::Duration};

use covey_api::{Peer, PeerState, PeerStatus};
use covey_hub::{Change, Hub, PeerReport};
use covey_proto::v1::DispatchRole;
use futures::{Stream, StreamExt};
use k8s_openapi::jiff::Timestamp;
use kube::{
    Api, Client,
    runtime::{
        Controller,
        controller::{self, Action},
        reflector::ObjectRef,
    },
};

use crate::{
    rate_limit::RateLimit,
    reason::{ConditionType, Reason},
    registry::Registry,
    roster::key,
    writer::{self, Explanation, Writer},
};

const RESYNC: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_secs(2);
/// A job that starts and ends within this time causes no write of the status.
const DEBOUNCE: Duration = Duration::from_millis(200);
const WRITES_PER_SECOND: u32 = 25;
const BURST: u32 = 200;
const SKEW_TOLERANCE_SECONDS: u64 = 30;

struct Context {
    api: Api<Peer>,
    hub: Hub,
    writer: Writer,
    rate_limit: RateLimit,
}

pub(crate) async fn run(
    client: Client,
    registry: Registry,
    peers: impl Stream<Item = Peer> + Send + 'static,
) {
    let (hub, store) = (registry.hub.clone(), registry.peers.clone());
    let changed = crate::watch::hub_changes(&hub).filter_map(move |change| {
        std::future::ready(match change {
            Change::Peer(key) => registry.known().names.get(&key).map(|name| ObjectRef::new(name)),
            _ => None,
        })
    });
    let rate_limit = RateLimit::new(WRITES_PER_SECOND, BURST);
    let context = Context { api: Api::all(client.clone()), hub, writer: Writer::new(client), rate_limit };
    let retry = |_, error: &kube::Error, _| {
        tracing::warn!(%error, "cannot write a Peer's status");
        Action::requeue(RETRY)
    };
    Controller::for_stream(peers.map(Ok), store)
        .with_config(controller::Config::default().debounce(DEBOUNCE).concurrency(8))
        .reconcile_on(changed)
        .run(reconcile, retry, Arc::new(context))
        .for_each(|_| async {})
        .await;
}

async fn reconcile(peer: Arc<Peer>, context: Arc<Context>) -> Result<Action, kube::Error> {
    let current = || decide(&peer, key(&peer).and_then(|key| context.hub.peer(key)), writer::now());
    if peer.status.as_ref() != Some(&current()) {
        // While writes wait for the rate limit, events are left out to save writes.
        let (was_at_once, status) = (context.rate_limit.wait(1).await, current());
        let new_state =
            peer.status.as_ref().map(|old| (old.state, &old.reason)) != Some((status.state, &status.reason));
        let updated = Peer { status: Some(status.clone()), ..(*peer).clone() };
        if context.writer.write_status(&context.api, &updated).await? && new_state && was_at_once {
            context.rate_limit.wait(1).await;
            context.writer.announce(&updated, explain(&status), false).await;
        }
    }
    Ok(Action::requeue(RESYNC))
}

fn explain(status: &PeerStatus) -> Explanation<'_> {
    let reason = if status.reason.is_empty() {
        Reason::Peer(status.state)
    } else {
        Reason::Pause(status.reason.clone())
    };
    Explanation { reason, message: &status.message }
}

/// The measured skew varies with the time since the peer was heard, which must not cause a write of its status.
fn steady_skew(shown: i64, measured: i64) -> i64 {
    [0, shown].into_iter().find(|near| near.abs_diff(measured) <= SKEW_TOLERANCE_SECONDS).unwrap_or(measured)
}

fn decide(peer: &Peer, session: Option<PeerReport>, now: Timestamp) -> PeerStatus {
    let mut status = peer.status.clone().unwrap_or_default();
    let pause = session.as_ref().and_then(|it| it.node_status.pause.as_ref()).filter(|_| !peer.spec.cordoned);
    let (state, message) = match (&session, pause) {
        (None, _) => (PeerState::Offline, "The machine has no session with the hub."),
        _ if peer.spec.cordoned => {
            (PeerState::Cordoned, "The machine gets no work while spec.cordoned is true.")
        }
        (_, Some(pause)) => (PeerState::Paused, &*pause.message),
        (_, None) => (PeerState::Ready, "The machine is connected."),
    };
    status.reason = pause.map(|pause| pause.reason().to_string()).unwrap_or_default();
    status.plan = session.as_ref().map(|session| session.node_status.plan.clone()).unwrap_or_default();
    (status.state, status.message, status.busy_threads) = (state, message.into(), 0);
    status.segment =
        session.as_ref().map(|session| format!("segment-{}", session.segment.0)).unwrap_or_default();
    let role = session.as_ref().and_then(|session| session.role).filter(|role| *role != DispatchRole::Worker);
    status.role = role.map(|role| format!("{role:?}")).unwrap_or_default();
    if let Some(session) = session {
        (status.threads, status.busy_threads) = (session.threads as i32, session.busy_threads as i32);
        let clock = session.unix_seconds.map_or(now.as_second(), |it| it.try_into().unwrap_or(i64::MAX));
        status.clock_skew_seconds = steady_skew(status.clock_skew_seconds, clock - now.as_second());
        status.speed = session.speed as i32;
        (status.address, status.version) = (session.address, session.version);
        let capabilities = session.node_status.capabilities.clone().unwrap_or_default();
        (status.sandbox, status.platform) = (capabilities.sandbox().to_string(), capabilities.platform);
        status.gpus = capabilities
            .gpus
            .iter()
            .map(|it| format!("{}, {}", it.model, covey_core::quantity::describe(it.memory)))
            .collect();
        (status.virtual_machines, status.shortcomings) = (capabilities.machines, capabilities.shortcomings);
        status.message.extend(session.troubles.iter().map(|trouble| format!(" {trouble}")));
    }
    let ready = state == PeerState::Ready;
    status.conditions = vec![explain(&status).condition(
        ConditionType::Ready,
        ready,
        peer.metadata.generation,
        &status.conditions,
        now,
    )];
    status
}

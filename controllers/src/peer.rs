//! `Peer` resources are the hub's roster, and show what the hub sees of each machine.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use covey_api::{Peer, PeerState, PeerStatus};
use covey_core::PeerKey;
use covey_hub::{Admission, Change, Hub, PeerReport};
use futures::StreamExt;
use k8s_openapi::jiff::Timestamp;
use kube::{
    Api, Client,
    runtime::{
        Controller,
        controller::{self, Action},
        reflector::ObjectRef,
    },
};

use crate::writer::{self, Explanation, Writer};

const RESYNC: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_secs(2);
/// Short jobs come and go within this time, and then cost no write.
const DEBOUNCE: Duration = Duration::from_millis(200);

struct Context {
    api: Api<Peer>,
    hub: Hub,
    writer: Writer,
}

fn key(peer: &Peer) -> Option<PeerKey> {
    peer.spec.key.parse().ok().map(PeerKey)
}

pub(crate) fn roster<'a>(peers: impl IntoIterator<Item = &'a Peer>) -> BTreeMap<PeerKey, Admission> {
    let entry = |peer: &Peer| {
        let max_threads = peer.spec.max_threads.map(|threads| threads as usize);
        Some((key(peer)?, Admission { cordoned: peer.spec.cordoned, max_threads }))
    };
    peers.into_iter().filter(|peer| peer.metadata.deletion_timestamp.is_none()).filter_map(entry).collect()
}

pub(crate) async fn run(client: Client, hub: Hub) {
    let listener = hub.clone();
    let (store, peers) = crate::watch_all(client.clone(), move |store, _| {
        listener.set_roster(roster(store.state().iter().map(Arc::as_ref)));
    });
    let known = store.clone();
    let changed = crate::hub_changes(&hub).filter_map(move |change| {
        let found = match change {
            Change::Peer(changed) => known.find(|peer| key(peer) == Some(changed)),
            _ => None,
        };
        std::future::ready(found.map(|peer| ObjectRef::from_obj(&*peer)))
    });
    let context = Context { api: Api::all(client.clone()), hub, writer: Writer::new(client) };
    let retry = |_, error: &kube::Error, _| {
        tracing::warn!(%error, "cannot write a Peer's status");
        Action::requeue(RETRY)
    };
    Controller::for_stream(peers, store)
        .with_config(controller::Config::default().debounce(DEBOUNCE).concurrency(8))
        .reconcile_on(changed)
        .run(reconcile, retry, Arc::new(context))
        .for_each(|_| async {})
        .await;
}

async fn reconcile(peer: Arc<Peer>, context: Arc<Context>) -> Result<Action, kube::Error> {
    let status = decide(&peer, key(&peer).and_then(|key| context.hub.peer(key)), writer::now());
    if peer.status.as_ref() != Some(&status) {
        let new_state = peer.status.as_ref().map(|old| old.state) != Some(status.state);
        let updated = Peer { status: Some(status.clone()), ..(*peer).clone() };
        if context.writer.write_status(&context.api, &updated).await? && new_state {
            context.writer.announce(&updated, explain(&status), false).await;
        }
    }
    Ok(Action::requeue(RESYNC))
}

fn explain(status: &PeerStatus) -> Explanation<'_> {
    Explanation { reason: format!("{:?}", status.state), message: &status.message }
}

fn decide(peer: &Peer, session: Option<PeerReport>, now: Timestamp) -> PeerStatus {
    let mut status = peer.status.clone().unwrap_or_default();
    let (state, message) = match (&session, peer.spec.cordoned) {
        (None, _) => (PeerState::Offline, "The machine has no session with the hub."),
        (Some(_), true) => (PeerState::Cordoned, "The machine gets no work while spec.cordoned is true."),
        (Some(_), false) => (PeerState::Ready, "The machine is connected."),
    };
    (status.state, status.message, status.busy_threads) = (state, message.into(), 0);
    if let Some(session) = session {
        (status.threads, status.busy_threads) = (session.threads as i32, session.busy_threads as i32);
        (status.address, status.version) = (session.address.to_string(), session.version);
    }
    let ready = state == PeerState::Ready;
    status.conditions =
        vec![explain(&status).condition("Ready", ready, peer.metadata.generation, &status.conditions, now)];
    status
}

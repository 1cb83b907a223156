//! Peers' sessions. A peer is alive exactly while its stream is, by the hub's own clock.

use std::{collections::BTreeMap, net::SocketAddr};

use covey_core::{JobId, Moment, PeerKey, tracker::SILENCE};
use covey_proto::{
    Malformed, PROTOCOL,
    v1::{self, from_peer, to_peer},
};
use tokio::sync::mpsc;
use tonic::Status;

use super::{Change, State};

/// The messages that may wait for one peer. A peer that falls further behind loses its session.
const QUEUE: usize = 8192;
const MAX_THREADS: u32 = 1024;
const MAX_VERSION_CHARS: usize = 64;

/// What the operator allows an enrolled peer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Admission {
    pub cordoned: bool,
    pub max_threads: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PeerReport {
    pub threads: usize,
    pub busy_threads: usize,
    pub address: SocketAddr,
    pub version: String,
}

pub(crate) struct Receipt {
    peer: PeerKey,
    session: u64,
    sequence: u64,
}

pub(super) struct Session {
    id: u64,
    heard: Moment,
    /// The sequence number of the last update, until a save takes it.
    unsaved: Option<u64>,
    queue: mpsc::Sender<v1::ToPeer>,
    overflowed: bool,
    pub threads: usize,
    pub address: SocketAddr,
    version: String,
}

impl Session {
    fn send_addresses(&mut self, addresses: &[String]) {
        if !addresses.is_empty() {
            self.send("", to_peer::Body::Addresses(v1::Addresses { addresses: addresses.into() }));
        }
    }

    pub fn send(&mut self, job: &str, body: to_peer::Body) {
        // Once a message is lost, later ones could be misread.
        self.overflowed =
            self.overflowed || self.queue.try_send(v1::ToPeer { job: job.into(), body: Some(body) }).is_err();
    }
}

impl State {
    pub fn set_roster(&mut self, roster: BTreeMap<PeerKey, Admission>) {
        if roster != self.roster {
            let before = std::mem::replace(&mut self.roster, roster);
            let enrolled = self.roster.keys().filter(|key| !before.contains_key(key));
            enrolled.for_each(|key| self.announce(Change::Peer(*key)));
            self.end_dead_sessions();
            self.reschedule();
        }
    }

    pub fn set_addresses(&mut self, addresses: Vec<String>) {
        self.sessions.values_mut().for_each(|session| session.send_addresses(&addresses));
        self.addresses = addresses;
    }

    /// The updates that a save made now would hold.
    pub fn take_receipts(&mut self) -> Vec<Receipt> {
        let receipt = |(peer, session): (&PeerKey, &mut Session)| {
            Some(Receipt { peer: *peer, session: session.id, sequence: session.unsaved.take()? })
        };
        self.sessions.iter_mut().filter_map(receipt).collect()
    }

    /// Tells peers that those updates are durable.
    pub fn send_receipts(&mut self, receipts: Vec<Receipt>) {
        for Receipt { peer, session, sequence } in receipts {
            self.send(peer, session, to_peer::Body::Durable(sequence));
        }
    }

    fn send(&mut self, peer: PeerKey, id: u64, body: to_peer::Body) {
        if let Some(session) = self.sessions.get_mut(&peer).filter(|session| session.id == id) {
            session.send("", body);
        }
    }

    pub fn require_enrolled(&self, key: PeerKey) -> Result<(), Status> {
        let unknown = || {
            Status::permission_denied(
                "this machine is not enrolled, or its Peer was deleted; run `covey join` again",
            )
        };
        self.roster.get(&key).map(drop).ok_or_else(unknown)
    }

    /// Returns the session's id and its messages. An earlier session of the same key ends.
    pub fn open_session(
        &mut self,
        key: PeerKey,
        hello: v1::Hello,
    ) -> Result<(u64, mpsc::Receiver<v1::ToPeer>), Status> {
        self.require_enrolled(key)?;
        if hello.protocol != PROTOCOL {
            let why = format!(
                "the hub speaks protocol {PROTOCOL} and this nodelet {}: upgrade the older",
                hello.protocol
            );
            return Err(Status::failed_precondition(why));
        }
        let address = hello.address.parse().map_err(|_| Malformed("address"))?;
        if let Some(earlier) = self.sessions.get(&key) {
            self.close_session(key, earlier.id);
        }
        for v1::Running { job, lanes } in hello.running {
            if let Some(job) = self.jobs.get_mut(&JobId::new(&job)) {
                job.announced.insert(key, lanes);
            }
        }
        self.sessions_opened += 1;
        let (queue, messages) = mpsc::channel(QUEUE);
        let mut session = Session {
            id: self.sessions_opened,
            heard: self.now,
            unsaved: None,
            queue,
            overflowed: false,
            threads: hello.threads.min(MAX_THREADS) as usize,
            address,
            version: hello.version.chars().take(MAX_VERSION_CHARS).collect(),
        };
        tracing::info!(peer = ?key.0, %address, threads = session.threads, "peer connected");
        session.send_addresses(&self.addresses);
        self.sessions.insert(key, session);
        self.announce(Change::Peer(key));
        self.reschedule();
        Ok((self.sessions_opened, messages))
    }

    pub fn close_session(&mut self, key: PeerKey, id: u64) {
        if self.sessions.get(&key).is_some_and(|session| session.id == id) {
            tracing::info!(peer = ?key.0, "peer disconnected");
            self.sessions.remove(&key);
            self.announce(Change::Peer(key));
            self.reschedule();
        }
    }

    /// Returns false if the session has ended.
    pub fn handle_message(
        &mut self,
        key: PeerKey,
        id: u64,
        message: v1::FromPeer,
    ) -> Result<bool, Malformed> {
        let Some(session) = self.sessions.get_mut(&key).filter(|session| session.id == id) else {
            return Ok(false);
        };
        session.heard = self.now;
        match message.body {
            Some(from_peer::Body::Heartbeat(heartbeat)) => {
                for inventory in heartbeat.jobs {
                    self.handle_inventory(key, inventory)?;
                }
            }
            Some(from_peer::Body::Update(update)) => {
                let sequence = *session.unsaved.insert(update.sequence);
                if self.handle_update(key, &JobId::new(&update.job), update.try_into()?).is_err() {
                    self.send(key, id, to_peer::Body::Gap(sequence));
                }
            }
            Some(from_peer::Body::WorkerFailed(failure)) => {
                self.handle_worker_failure(key, &JobId::new(&failure.job), &failure.reason);
            }
            Some(from_peer::Body::Hello(_)) | None => {}
        }
        Ok(true)
    }

    pub fn peer(&self, key: PeerKey) -> Option<PeerReport> {
        let Session { threads, address, version, .. } = self.sessions.get(&key)?;
        let busy_threads = self.jobs.values().filter_map(|job| job.lanes.get(&key)).map(Vec::len).sum();
        Some(PeerReport { threads: *threads, busy_threads, address: *address, version: version.clone() })
    }

    pub fn connected_peers(&self) -> usize {
        self.sessions.len()
    }

    /// The threads that jobs may use on each connected peer that is not cordoned.
    pub(super) fn usable_threads(&self) -> BTreeMap<PeerKey, usize> {
        let usable = |(key, session): (&PeerKey, &Session)| {
            let admission = self.roster.get(key).filter(|admission| !admission.cordoned)?;
            Some((*key, session.threads.min(admission.max_threads.unwrap_or(usize::MAX))))
        };
        self.sessions.iter().filter_map(usable).collect()
    }

    pub(super) fn end_dead_sessions(&mut self) {
        let dead = self.sessions.iter().filter(|(key, session)| {
            session.overflowed || self.now > session.heard + SILENCE || !self.roster.contains_key(key)
        });
        for (key, id) in dead.map(|(key, session)| (*key, session.id)).collect::<Vec<_>>() {
            self.close_session(key, id);
        }
    }
}

//! Peers' sessions. A peer is alive exactly while its stream is, by the hub's own clock.

use std::{collections::BTreeMap, net::SocketAddr, time::Duration};

use covey_core::{JobId, Moment, PeerKey};
use covey_proto::{
    Malformed, PROTOCOL,
    v1::{self, from_peer, to_peer},
};
use tokio::sync::mpsc;
use tonic::Status;

use super::{Change, State};

/// A peer that sends nothing for this long is taken for dead.
const SILENCE: Duration = Duration::from_secs(4);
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

pub(super) struct Session {
    id: u64,
    heard: Moment,
    queue: mpsc::Sender<v1::ToPeer>,
    overflowed: bool,
    pub threads: usize,
    pub address: SocketAddr,
    version: String,
}

impl Session {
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
        let session = Session {
            id: self.sessions_opened,
            heard: self.now,
            queue,
            overflowed: false,
            threads: hello.threads.min(MAX_THREADS) as usize,
            address,
            version: hello.version.chars().take(MAX_VERSION_CHARS).collect(),
        };
        tracing::info!(peer = ?key.0, %address, threads = session.threads, "peer connected");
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
                session.send("", to_peer::Body::Acknowledged(update.sequence));
                self.handle_update(key, &JobId::new(&update.job), update.try_into()?);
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

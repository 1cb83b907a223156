//! What the hub holds of one connected peer. A peer is alive exactly while its session is, by the hub's own clock.

use std::{collections::BTreeMap, net::SocketAddr, sync::Arc, time::Duration};

use covey_core::{
    Moment, PeerKey, Resources, ViewChange,
    matchmaking::GPUS,
    segments::Segment,
    topology::{REFERENCE_SPEED, Traits, capability},
    tracker::{IDLE_SILENCE, SILENCE},
};
use covey_proto::{Malformed, v1};

use super::status;
use crate::Admission;

const MAX_THREADS: u32 = 1024;
const MAX_SPEED: u32 = 100 * REFERENCE_SPEED;
const MAX_VERSION_CHARS: usize = 64;

/// Tells a peer's session from its earlier ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SessionId(pub(super) u64);

/// A peer's first message, checked.
pub(crate) struct Hello {
    pub(super) address: Option<SocketAddr>,
    threads: usize,
    speed: u32,
    uptime: Duration,
    version: String,
    unix_seconds: u64,
    status: Arc<v1::NodeStatus>,
    /// The workers that it kept from an earlier session.
    pub running: Vec<v1::Running>,
}

impl TryFrom<v1::Hello> for Hello {
    type Error = Malformed;

    fn try_from(hello: v1::Hello) -> Result<Self, Malformed> {
        let address = (!hello.address.is_empty()).then(|| hello.address.parse());
        Ok(Self {
            address: address.transpose().map_err(|_| Malformed("address"))?,
            threads: hello.threads.min(MAX_THREADS) as usize,
            speed: if hello.speed == 0 { REFERENCE_SPEED } else { hello.speed.min(MAX_SPEED) },
            uptime: Duration::from_secs(hello.uptime.into()),
            version: hello.version.chars().take(MAX_VERSION_CHARS).collect(),
            unix_seconds: hello.unix_seconds,
            status: status::check(hello.node_status.unwrap_or_default())?,
            running: hello.running,
        })
    }
}

pub(crate) struct Session {
    pub(super) id: SessionId,
    pub opened: Moment,
    /// How long the nodelet had been up by then.
    uptime: Duration,
    last_heard: Moment,
    has_jobs: bool,
    /// Whether it goes on over trunks, whose heartbeats stand for the peer's.
    pub is_redirected: bool,
    /// What its wall clock last said, and when.
    clock: (u64, Moment),
    /// The sequence number of the last update, until a save takes it.
    pub(super) unsaved: Option<u64>,
    /// As many as it offered when it connected.
    pub threads: usize,
    pub speed: u32,
    /// Empty if the peer takes no calls.
    pub address: String,
    pub version: String,
    pub traits: Traits,
    pub status: Arc<v1::NodeStatus>,
    /// What the peer has been sent in this session.
    pub(super) terms: Option<v1::Terms>,
    pub plan: Option<Arc<v1::Plan>>,
    /// Each with its result, once that has come. Peers remember them, so nothing here is durable.
    pub(super) operations: BTreeMap<String, Option<v1::OperationResult>>,
}

impl Session {
    pub(super) fn new(id: SessionId, now: Moment, hello: Hello, segment: Segment) -> Self {
        Self {
            id,
            opened: now,
            uptime: hello.uptime,
            last_heard: now,
            has_jobs: false,
            is_redirected: false,
            clock: (hello.unix_seconds, now),
            unsaved: None,
            threads: hello.threads,
            speed: hello.speed,
            address: hello.address.map(|address| address.to_string()).unwrap_or_default(),
            version: hello.version,
            traits: Traits::new(segment, capability(hello.threads, hello.speed, hello.uptime)),
            status: hello.status,
            terms: None,
            plan: None,
            operations: BTreeMap::new(),
        }
    }

    /// When the nodelet started, in seconds on the hub's clock.
    pub fn started(&self) -> i64 {
        self.opened.as_secs() as i64 - self.uptime.as_secs() as i64
    }

    /// The threads that its owner allows now.
    pub fn allowed_threads(&self) -> usize {
        self.status.threads.map_or(self.threads, |most| self.threads.min(most as usize))
    }

    /// All that it could give to tasks. A nodelet that names no capabilities has no limits on memory and disk.
    pub(super) fn resources(&self, admission: &Admission) -> Resources {
        let capabilities = self.status.capabilities.as_ref();
        let found = capabilities.map(|it| it.gpus.len() as u64).filter(|count| *count > 0);
        let gpus = found.or(admission.resources.get(GPUS).copied()).unwrap_or(0);
        let cores = self.allowed_threads().min(admission.max_threads.unwrap_or(usize::MAX));
        let (memory, disk) = capabilities.map_or((u64::MAX, u64::MAX), |it| (it.memory, it.disk));
        Resources::new(gpus, cores as u64, memory, disk)
    }

    /// What its wall clock said when it was last heard, which is a few seconds ago at the most.
    pub fn unix_seconds(&self) -> Option<u64> {
        let (said, when) = self.clock;
        (said > 0).then(|| said.saturating_add((self.last_heard - when).as_secs()))
    }

    pub(super) fn hear(&mut self, now: Moment, message: &v1::FromPeer) {
        self.last_heard = now;
        match &message.body {
            Some(v1::from_peer::Body::Heartbeat(heartbeat)) => {
                (self.has_jobs, self.clock) = (!heartbeat.jobs.is_empty(), (heartbeat.unix_seconds, now));
            }
            Some(v1::from_peer::Body::Update(update)) => self.unsaved = Some(update.sequence),
            _ => {}
        }
    }

    pub(super) fn has_expired(&mut self, now: Moment) -> bool {
        if self.is_redirected {
            self.last_heard = now;
        }
        now > self.last_heard + if self.has_jobs { SILENCE } else { IDLE_SILENCE }
    }

    /// A peer that has lasted ranks higher in the topologies. Returns whether its rank has changed.
    pub(super) fn update_capability(&mut self, now: Moment) -> bool {
        let current = capability(self.threads, self.speed, self.uptime + (now - self.opened));
        std::mem::replace(&mut self.traits.capability, current) != current
    }
}

pub(crate) type Sessions = BTreeMap<PeerKey, Session>;

fn address(sessions: &Sessions, peer: PeerKey) -> String {
    sessions.get(&peer).map(|session| session.address.clone()).unwrap_or_default()
}

/// How other peers reach this one.
pub(crate) fn member(sessions: &Sessions, peer: PeerKey) -> v1::Member {
    v1::Member::new(peer, address(sessions, peer), Default::default())
}

/// Changes to a peer's view, with the addresses that it needs.
pub(crate) fn view_change(sessions: &Sessions, changes: Vec<ViewChange>) -> v1::ViewChange {
    v1::ViewChange::new(changes, |peer| address(sessions, peer))
}

//! The life of sessions. A peer is alive exactly while its stream is, by the hub's own clock.

use std::{net::SocketAddr, time::Duration};

use covey_core::{
    JobId, PeerKey,
    topology::{Traits, capability},
    tracker::{IDLE_SILENCE, SILENCE},
};
use covey_proto::{
    Malformed,
    v1::{self, from_peer::Body, to_peer},
};
use tokio::sync::mpsc;
use tonic::Status;

use super::{
    Change, State,
    flows::Flow,
    plans,
    session::{QUEUE, Session},
};
use crate::PeerReport;

const MAX_THREADS: u32 = 1024;
const MAX_VERSION_CHARS: usize = 64;
const MAX_TROUBLES: usize = 4;

pub(crate) struct Receipt {
    peer: PeerKey,
    session: u64,
    sequence: u64,
}

impl State {
    pub fn set_addresses(&mut self, addresses: Vec<String>) {
        self.addresses = addresses;
        self.sessions
            .keys()
            .copied()
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|key| self.send_addresses(key));
    }

    fn send_addresses(&mut self, key: PeerKey) {
        if !self.addresses.is_empty() {
            self.sessions
                .send(key, to_peer::Body::Addresses(v1::Addresses { addresses: self.addresses.clone() }));
        }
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
            if self.is_current(peer, session) {
                self.sessions.send(peer, to_peer::Body::Durable(sequence));
            }
        }
    }

    fn is_current(&self, key: PeerKey, id: u64) -> bool {
        self.sessions.get(&key).is_some_and(|session| session.id == id)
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
        let address = (!hello.address.is_empty()).then(|| hello.address.parse::<SocketAddr>());
        let address = address.transpose().map_err(|_| Malformed("address"))?;
        let node_status = plans::check(hello.node_status.unwrap_or_default())?;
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
        let (threads, uptime) =
            (hello.threads.min(MAX_THREADS) as usize, Duration::from_secs(hello.uptime.into()));
        let session = Session {
            id: self.sessions_opened,
            expires: self.now + IDLE_SILENCE,
            patience: IDLE_SILENCE,
            unsaved: None,
            queue,
            overflowed: false,
            threads,
            address: address.map(|address| address.to_string()).unwrap_or_default(),
            version: hello.version.chars().take(MAX_VERSION_CHARS).collect(),
            opened: (self.now, uptime),
            traits: Traits { segment: self.place(key, address), capability: capability(threads, uptime) },
            node_status,
            terms: None,
            plan: None,
            operations: Default::default(),
        };
        tracing::info!(peer = ?key.0, address = session.address, threads, "peer connected");
        self.sessions.insert(key, session);
        self.send_addresses(key);
        self.announce(Change::Peer(key));
        self.regroup(key);
        self.probe_soon();
        // What it announced is honoured at once, or its first heartbeat would be answered with a stop.
        if self.jobs.values().any(|job| job.announced.contains_key(&key)) {
            self.reschedule();
        } else {
            self.reschedule_soon();
        }
        Ok((self.sessions_opened, messages))
    }

    pub fn close_session(&mut self, key: PeerKey, id: u64) {
        if self.is_current(key, id) {
            self.end_session(key);
            self.regroup(key);
            self.reschedule_soon();
        }
    }

    /// The caller must then regroup the peer.
    pub(super) fn end_session(&mut self, key: PeerKey) {
        if self.sessions.remove(&key).is_some() {
            tracing::info!(peer = ?key.0, "peer disconnected");
            self.segments.iter_mut().for_each(|segments| segments.handle_leave(key));
            self.announce(Change::Peer(key));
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
        if let Some(Body::Heartbeat(heartbeat)) = &message.body {
            session.patience = if heartbeat.jobs.is_empty() { IDLE_SILENCE } else { SILENCE };
        }
        session.expires = self.now + session.patience;
        self.meters.count_message(&message);
        match message.body {
            Some(Body::Heartbeat(heartbeat)) => {
                heartbeat.jobs.into_iter().try_for_each(|inventory| self.handle_inventory(key, inventory))?
            }
            Some(Body::Update(update)) => {
                let sequence = *session.unsaved.insert(update.sequence);
                if self.handle_update(key, &JobId::new(&update.job), update.try_into()?).is_err() {
                    self.sessions.send(key, to_peer::Body::Gap(sequence));
                }
            }
            Some(Body::WorkerFailed(failure)) if failure.is_unfit => {
                self.handle_unfit(key, &JobId::new(&failure.job), &failure.reason);
            }
            Some(Body::WorkerFailed(failure)) => {
                self.handle_worker_failure(key, &JobId::new(&failure.job), &failure.reason);
            }
            Some(Body::Note(note)) => self.handle_note(key, &JobId::new(&message.scope), note),
            Some(Body::NodeStatus(node_status)) => self.handle_node_status(key, *node_status)?,
            Some(Body::Relay(frame)) => self.relay(key, frame)?,
            Some(Body::Probed(probed)) => self.handle_probed(key, probed)?,
            Some(Body::Cast(cast)) => self.handle_cast(key, &JobId::new(&message.scope), cast)?,
            Some(Body::Multicast(data)) => self.handle_multicast(key, &JobId::new(&message.scope), data)?,
            Some(Body::Reduction(reduction)) => self.handle_reduction(key, &message.scope, reduction)?,
            Some(Body::OperationResult(result)) => self.handle_operation_result(key, result),
            Some(Body::Hello(_)) | None => {}
        }
        Ok(true)
    }

    pub fn peer(&self, key: PeerKey) -> Option<PeerReport> {
        let Session { threads, address, version, traits, node_status, .. } = self.sessions.get(&key)?;
        let busy_threads =
            self.jobs.values().filter_map(|job| Some(job.lanes.get(&key)?.len() * job.lane_width())).sum();
        let has_jobs = self.jobs.values().any(|job| job.lanes.contains_key(&key));
        let (address, version) = (address.clone(), version.clone());
        let (threads, node_status) =
            (node_status.threads.map_or(*threads, |most| (*threads).min(most as usize)), node_status.clone());
        Some(PeerReport {
            threads,
            busy_threads,
            has_jobs,
            troubles: self.troubles_of(key),
            address,
            segment: traits.segment,
            version,
            node_status,
        })
    }

    /// Operators see these and may read no job, so they hold nothing that a job's programs said.
    fn troubles_of(&self, key: PeerKey) -> Vec<String> {
        let unfit = self.jobs.values().filter_map(|job| job.unfit.get(&key));
        let unfit = unfit.map(|(_, why)| format!("It cannot take a job for now: {why}."));
        let is_excluded =
            |flow: &Flow| flow.book.exclusions.iter().any(|it| !it.is_faulty && it.peer[..] == key.0.0);
        let excluded = self.flows.iter().filter(|(_, flow)| is_excluded(flow)).map(|(id, flow)| {
            let job = format!("the job {id} of the namespace {}", flow.spec.namespace);
            format!("It failed tasks that succeeded on other peers, so it gets no more of {job}.")
        });
        unfit.chain(excluded).take(MAX_TROUBLES).collect()
    }

    pub fn connected_peers(&self) -> usize {
        self.sessions.len()
    }

    /// Ends the sessions of the dead, and raises the capabilities of those that have lasted.
    pub(super) fn review_sessions(&mut self) {
        let (mut dead, mut risen) = (Vec::new(), Vec::new());
        for (key, session) in self.sessions.iter_mut() {
            let current = capability(session.threads, session.opened.1 + (self.now - session.opened.0));
            if session.overflowed || self.now > session.expires {
                dead.push((*key, session.id));
            } else if std::mem::replace(&mut session.traits.capability, current) != current {
                risen.push(*key);
            }
        }
        dead.into_iter().for_each(|(key, id)| self.close_session(key, id));
        risen.into_iter().for_each(|key| self.regroup(key));
    }
}

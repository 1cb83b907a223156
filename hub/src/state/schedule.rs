//! Giving threads to jobs, and telling peers only what changed.

use std::collections::BTreeSet;

use bytes::Bytes;
use covey_core::{
    JobId, PeerKey,
    allot::{Claim, Lanes, allot},
};
use covey_proto::v1::{self, to_peer::Body};

use super::{Change, State, job::Work};
use crate::Wait;

/// Adds the announced lanes that no other peer has taken meanwhile.
fn with_announced(lanes: &Lanes, announced: &Lanes) -> Lanes {
    let mut taken: BTreeSet<_> = lanes.values().flatten().copied().collect();
    let free = |(peer, wanted): (&PeerKey, &Vec<u32>)| {
        (*peer, wanted.iter().copied().filter(|lane| taken.insert(*lane)).collect())
    };
    announced.iter().map(free).chain(lanes.clone()).collect()
}

impl State {
    pub(super) fn reschedule(&mut self) {
        let usable = self.usable_threads();
        let mut wanting: Vec<_> = self.jobs.iter().filter(|(_, job)| job.wants_threads()).collect();
        wanting.sort_by_key(|(_, job)| job.spec.created);
        let current: Vec<_> =
            wanting.iter().map(|(_, job)| with_announced(&job.lanes, &job.announced)).collect();
        let claims = wanting.iter().zip(&current).map(|((_, job), current)| Claim {
            namespace: &job.spec.namespace,
            priority: job.policy.priority,
            max_peers: job.policy.max_peers.unwrap_or(usize::MAX),
            barred: &job.barred,
            current,
        });
        let allotted = allot(&usable, &claims.collect::<Vec<_>>());
        let idle = self
            .jobs
            .iter()
            .filter(|(_, job)| !job.wants_threads())
            .map(|(id, _)| (id.clone(), Lanes::new()));
        for (id, lanes) in
            idle.chain(wanting.iter().map(|(id, _)| (*id).clone()).zip(allotted)).collect::<Vec<_>>()
        {
            self.assign(&id, lanes);
        }

        let wait = match (self.sessions.is_empty(), usable.is_empty()) {
            (true, _) => Wait::NoPeers,
            (false, true) => Wait::Cordoned,
            (false, false) => Wait::Busy,
        };
        for (id, job) in &mut self.jobs {
            job.announced.clear();
            job.give_up_if_hopeless(&usable);
            let phase = job.current_phase(if job.is_barred_from(&usable) { Wait::Barred } else { wait });
            if std::mem::replace(&mut job.phase, phase) != job.phase {
                self.changes.send(Change::Job(id.clone())).ok();
            }
        }
        self.send_grants();
    }

    pub(super) fn assign(&mut self, id: &JobId, lanes: Lanes) {
        let Some(job) = self.jobs.get_mut(id).filter(|job| job.lanes != lanes) else { return };
        let Some(Work { prepared, tracker, saved, .. }) = &mut job.work else { return };
        job.veterans.extend(lanes.keys());
        *saved = None;
        let before = std::mem::replace(&mut job.lanes, lanes);
        let members: Vec<_> =
            job.lanes.keys().filter_map(|key| Some((*key, self.sessions.get(key)?.address))).collect();
        let view = |keep: &dyn Fn(&PeerKey) -> bool| {
            let kept = members.iter().filter(|(key, _)| keep(key));
            kept.map(|(key, address)| v1::Member {
                key: Bytes::from_owner(key.0.0),
                address: address.to_string(),
            })
            .collect()
        };
        let left: Vec<_> = before.keys().filter(|key| !job.lanes.contains_key(key)).copied().collect();
        let change = v1::ViewChange {
            joined: view(&|key| !before.contains_key(key)),
            left: left.iter().map(|key| Bytes::from_owner(key.0.0)).collect(),
        };

        let (mut messages, mut missing) = (Vec::new(), false);
        for key in left {
            missing |= tracker.handle_departure(self.now, key);
            messages.push((key, Body::Stop(v1::Empty {})));
        }
        for (key, lanes) in &job.lanes {
            if before.get(key) != Some(lanes) {
                let assignment = v1::Assignment {
                    application: job.spec.application.clone(),
                    params: job.spec.params.clone(),
                    input: Bytes::from_owner(prepared.0),
                    lanes: lanes.clone(),
                    view: view(&|other| other != key),
                };
                messages.push((*key, Body::Assignment(assignment)));
            } else if change != v1::ViewChange::default() {
                messages.push((*key, Body::View(change.clone())));
            }
        }
        messages.extend(job.lanes.keys().filter(|_| missing).map(|key| (*key, Body::Locate(v1::Empty {}))));
        for (key, body) in messages {
            if matches!(body, Body::Assignment(_) | Body::Stop(_)) {
                self.announce(Change::Peer(key));
            }
            if let Some(session) = self.sessions.get_mut(&key) {
                session.send(&id.to_string(), body);
            }
        }
    }

    pub(super) fn send_grants(&mut self) {
        for (id, job) in &mut self.jobs {
            let Some(Work { tracker, .. }) = &mut job.work else { continue };
            // A task that went from one weak peer to the next would look like poison.
            let (sound, weak): (Vec<_>, Vec<_>) =
                job.lanes.keys().partition(|peer| !job.failures.contains_key(peer));
            for (peer, task) in tracker.poll_grants(self.now, if sound.is_empty() { &weak } else { &sound }) {
                if let Some(session) = self.sessions.get_mut(&peer) {
                    session.send(&id.to_string(), Body::Grant(task.into()));
                }
            }
        }
    }
}

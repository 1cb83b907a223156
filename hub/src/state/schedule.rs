//! Giving threads to jobs.

use std::collections::{BTreeMap, BTreeSet};

use covey_core::{
    JobId, PeerKey,
    allot::{Claim, Lanes, Need, allot},
};
use covey_proto::v1::to_peer::Body;

use super::{
    Change, SMALL_GRID, State,
    job::{Job, Work},
    matching::Offers,
};
use crate::Wait;

/// Adds the announced lanes that no other peer has taken meanwhile.
fn with_announced(lanes: &Lanes, announced: &Lanes) -> Lanes {
    let mut taken: BTreeSet<_> = lanes.values().flatten().copied().collect();
    let free = |(peer, wanted): (&PeerKey, &Vec<u32>)| {
        (*peer, wanted.iter().copied().filter(|lane| taken.insert(*lane)).collect())
    };
    announced.iter().map(free).chain(lanes.clone()).collect()
}

fn need(job: &Job) -> Need {
    job.work.as_ref().map(|work| work.footprint.need()).unwrap_or_default()
}

impl State {
    /// Scheduling looks at every peer, so in a large grid it waits for the next tick.
    pub(super) fn reschedule_soon(&mut self) {
        self.unscheduled = true;
        if self.sessions.len() <= SMALL_GRID {
            self.reschedule();
        }
    }

    pub(super) fn reschedule(&mut self) {
        self.unscheduled = false;
        if self.jobs.is_empty() {
            return;
        }
        let (mut threads, mut memory) = (self.usable_threads(), self.usable_memory());
        let offers = self.offers(&threads);
        let elastic = self.jobs.iter().filter(|(_, job)| !job.has_numbered_tasks());
        let mut jobs: Vec<_> =
            elastic.map(|(id, job)| (id, job, self.candidates(job, &threads, &offers))).collect();
        jobs.sort_by_key(|(_, job, _)| job.spec.created);
        let mut claims = Vec::from_iter(jobs.iter().map(|(_, job, candidates)| Claim {
            namespace: &job.spec.namespace,
            priority: job.policy.priority,
            max_peers: job.policy.max_peers.unwrap_or(usize::MAX),
            peers: candidates.as_ref().ok().filter(|_| job.wants_threads()).cloned().unwrap_or_default(),
            need: need(job),
            share: usize::MAX,
            current: with_announced(&job.lanes, &job.announced),
        }));
        let matched = self.match_steps(&offers, &mut claims, &mut threads, &mut memory);
        let allotted = allot(&threads, &memory, &claims);
        let waits =
            jobs.into_iter().map(|(id, _, candidates)| (id.clone(), candidates.err().unwrap_or(Wait::Busy)));
        for ((id, wait), mut lanes) in waits.zip(allotted).chain(matched).collect::<Vec<_>>() {
            self.add_draining(&id, &mut lanes);
            self.assign(&id, lanes);
            let Some(job) = self.jobs.get_mut(&id) else { continue };
            job.announced.clear();
            if wait == Wait::Barred {
                job.give_up_if_hopeless();
            }
            let phase = job.current_phase(wait);
            if std::mem::replace(&mut job.phase, phase) != job.phase {
                self.announce(Change::Job(id));
            }
        }
        self.send_grants();
    }

    /// The threads that jobs may use on each connected peer that is not cordoned.
    pub(super) fn usable_threads(&self) -> BTreeMap<PeerKey, usize> {
        let usable = self.sessions.iter().filter_map(|(key, session)| {
            let admission = self.roster.get(key).filter(|admission| !admission.cordoned)?;
            let caps = admission
                .max_threads
                .into_iter()
                .chain(session.node_status.threads.map(|most| most as usize));
            Some((*key, caps.fold(session.threads, usize::min)))
        });
        usable.collect()
    }

    fn usable_memory(&self) -> BTreeMap<PeerKey, u64> {
        self.sessions.iter().filter_map(|(key, session)| Some((*key, session.node_status.memory?))).collect()
    }

    /// The peers that may run a job, or why there are none.
    pub(super) fn candidates(
        &self,
        job: &Job,
        threads: &BTreeMap<PeerKey, usize>,
        offers: &Offers,
    ) -> Result<BTreeSet<PeerKey>, Wait> {
        let members = self.group_for(&job.spec)?.overlay.members();
        let mut usable = members.keys().filter(|key| threads.contains_key(key)).peekable();
        if usable.peek().is_none() {
            let in_group =
                |key: &&PeerKey| self.roster.get(key).is_some_and(|it| it.groups.contains(&job.spec.group));
            let (mut connected, mut allowed) =
                (self.sessions.keys().filter(in_group), threads.keys().filter(in_group));
            return Err(allowed
                .next()
                .map(|_| Wait::Paused)
                .or(connected.next().map(|_| Wait::Cordoned))
                .unwrap_or(Wait::NoPeers));
        }
        let (barred, allowed): (Vec<_>, Vec<_>) = usable.partition(|key| job.barred.contains(key));
        let (unfit, allowed): (Vec<_>, Vec<_>) =
            allowed.into_iter().partition(|key| job.unfit.contains_key(key));
        if allowed.is_empty() && !unfit.is_empty() {
            return Err(Wait::Unfit);
        }
        if let Some(part) = job.part.as_ref().filter(|_| !allowed.is_empty()) {
            return part.choose(&allowed, offers).map_err(|wait| match wait {
                Wait::Unmatched(_) if part.choose(&unfit, offers).is_ok() => Wait::Unfit,
                Wait::Unmatched(_) if part.choose(&barred, offers).is_ok() => Wait::Barred,
                Wait::Unmatched(_) => self.withheld_peer(job, part, offers).unwrap_or(wait),
                other => other,
            });
        }
        let largest = allowed
            .iter()
            .map(|key| self.sessions[key].node_status.memory.unwrap_or(0))
            .max()
            .ok_or(Wait::Barred)?;
        let needs = need(job).of(1);
        let fits = |key: &PeerKey| self.sessions[key].node_status.memory.is_none_or(|bytes| bytes >= needs);
        let fitting: BTreeSet<_> = allowed.into_iter().filter(fits).collect();
        Some(fitting).filter(|fitting| !fitting.is_empty()).ok_or(Wait::Memory { needs, largest })
    }

    pub(super) fn assign(&mut self, id: &JobId, lanes: Lanes) {
        let Some(job) = self.jobs.get_mut(id) else { return };
        let changed =
            job.set_lanes(self.now, id, lanes, self.groups.get(&job.spec.group), &mut self.sessions);
        changed.into_iter().for_each(|key| self.announce(Change::Peer(key)));
    }

    pub(super) fn send_grants(&mut self) {
        for (id, job) in &mut self.jobs {
            let Some(Work { tracker, .. }) = &mut job.work else { continue };
            // A task that went from one weak peer to the next would look like poison.
            let (sound, weak): (Vec<_>, Vec<_>) = job
                .lanes
                .iter()
                .filter(|(_, lanes)| !lanes.is_empty())
                .map(|(peer, _)| peer)
                .partition(|peer| !job.failures.contains_key(peer));
            for (peer, task) in tracker.poll_grants(self.now, if sound.is_empty() { &weak } else { &sound }) {
                self.sessions.send_about_job(peer, id, Body::Grant(task.into()));
            }
        }
    }
}

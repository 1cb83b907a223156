//! A job's peers as a group of their own, in the topology of the group that they are drawn from.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use covey_core::{
    JobId, Moment, PeerKey,
    allot::Lanes,
    cast::{
        bimodal,
        ordered::{Cast, Sequencer},
    },
    topology::{Overlay, Shape},
};
use covey_proto::{
    Malformed,
    v1::{self, to_peer::Body},
};

use super::{State, groups::Group, job::Job, session::Sessions};

#[derive(Default)]
pub(super) struct Crew {
    pub overlay: Overlay,
    sequencer: Sequencer,
    multicasts: u32,
    /// The size that the peers were last told.
    told: usize,
    /// Departed peers whose tasks may have been stolen by those that saw them.
    missed: BTreeSet<PeerKey>,
}

impl Job {
    /// Returns the peers whose lanes changed. `group` is `None` only if there are no lanes.
    pub fn set_lanes(
        &mut self,
        now: Moment,
        id: &JobId,
        lanes: Lanes,
        group: Option<&Group>,
        sessions: &mut Sessions,
    ) -> Vec<PeerKey> {
        let mut changed: Vec<_> = self.lanes.keys().filter(|key| !lanes.contains_key(key)).copied().collect();
        changed.iter().for_each(|key| self.dismiss(now, id, *key, sessions));
        let mut joined = BTreeSet::new();
        if let Some(Group { spec, overlay, .. }) = group {
            // The job's statistics climb the ranked tree.
            let tree = (!spec.topology.is_empty()).then_some(Shape::Ranked);
            self.crew.overlay.set_shapes(spec.topology.iter().copied().chain(tree).collect());
            for (key, lanes) in lanes {
                match self.lanes.insert(key, lanes.clone()) {
                    Some(before) if before == lanes => continue,
                    Some(_) => sessions.send_about_job(key, id, Body::Lanes(v1::Lanes { lanes })),
                    None => {
                        self.crew.overlay.join(key, overlay.members()[&key]);
                        self.veterans.insert(key);
                        self.work.iter_mut().for_each(|work| work.saved = None);
                        joined.insert(key);
                    }
                }
                changed.push(key);
            }
        }
        self.share_views(id, &joined, sessions);
        changed
    }

    /// The views must be shared afterwards.
    pub fn dismiss(&mut self, now: Moment, id: &JobId, key: PeerKey, sessions: &mut Sessions) {
        self.lanes.remove(&key);
        self.part.iter_mut().for_each(|part| part.forget(key));
        self.crew.overlay.leave(key);
        sessions.send_about_job(key, id, Body::Stop(v1::Empty {}));
        if let Some(work) = &mut self.work {
            work.saved = None;
            work.stock.swarm.handle_leave(key);
            self.crew.missed.extend(work.tracker.handle_departure(now, key).then_some(key));
        }
    }

    /// Tells peers what has changed, and those that `joined` all that they need.
    pub fn share_views(&mut self, id: &JobId, joined: &BTreeSet<PeerKey>, sessions: &mut Sessions) {
        let Some(work) = &self.work else { return };
        let (crew, size) = (&mut self.crew, self.lanes.len());
        let (mut changes, missed) =
            (BTreeMap::from_iter(crew.overlay.poll_changes()), std::mem::take(&mut crew.missed));
        // Everyone hears of the size only when it is off by an eighth, which keeps a join cheap.
        if size.abs_diff(crew.told) > crew.told / 8 {
            crew.told = size;
            let others = self.lanes.keys().filter(|key| !joined.contains(key));
            others.for_each(|key| sessions.send_about_job(*key, id, Body::Peers(size as u32 - 1)));
        }
        for key in joined {
            let assignment = v1::Assignment {
                application: self.spec.application.clone(),
                params: self.spec.params.clone(),
                input: Bytes::from_owner(work.prepared.0),
                topic: Bytes::from_owner(work.topic.0),
                footprint: Some(work.footprint),
                quarters: self.part.as_ref().map(|part| part.quarters.clone()),
                input_bytes: work.stock.bytes,
                group: self.spec.group.clone(),
                lanes: self.lanes[key].clone(),
                peers: size as u32 - 1,
                view: sessions.describe(changes.remove(key).unwrap_or_default()).joined,
            };
            sessions.send_about_job(*key, id, Body::Assignment(assignment.into()));
            crew.sequencer
                .log()
                .for_each(|cast| sessions.send_about_job(*key, id, Body::Cast(cast.clone().into())));
        }
        for (key, changes) in changes {
            let saw_missed = changes.iter().any(|(seen, _)| missed.contains(seen));
            sessions.send_about_job(key, id, Body::View(sessions.describe(changes)));
            if saw_missed {
                sessions.send_about_job(key, id, Body::Locate(v1::Empty {}));
            }
        }
    }
}

impl State {
    pub(super) fn handle_cast(
        &mut self,
        peer: PeerKey,
        id: &JobId,
        message: v1::Cast,
    ) -> Result<(), Malformed> {
        let cast = Cast::try_from(message.clone())?;
        if let Some(job) = self.jobs.get_mut(id).filter(|job| job.lanes.contains_key(&peer)) {
            // A repeat goes back to its sender alone, which waits for that.
            let new = job.crew.sequencer.handle_cast(&cast);
            let receivers = job.lanes.keys().filter(|key| new || **key == peer);
            receivers.for_each(|key| self.sessions.send_about_job(*key, id, Body::Cast(message.clone())));
        }
        Ok(())
    }

    pub(super) fn handle_multicast(
        &mut self,
        peer: PeerKey,
        id: &JobId,
        mut data: v1::Multicast,
    ) -> Result<(), Malformed> {
        bimodal::Message::try_from(data.clone())?;
        if let Some(Job { crew, .. }) = self.jobs.get_mut(id).filter(|job| job.lanes.contains_key(&peer)) {
            crew.multicasts = crew.multicasts.wrapping_add(1);
            data.id = self.epoch << 32 | u64::from(crew.multicasts);
            for key in crew.overlay.injection_points() {
                if self.sessions.has_room(key) {
                    self.sessions.send_about_job(key, id, Body::Multicast(data.clone()));
                }
            }
        }
        Ok(())
    }
}

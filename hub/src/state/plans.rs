//! What each peer says of itself, and the terms and the plan that it is given.

use std::{collections::BTreeMap, sync::Arc};

use covey_core::{Digest, PeerKey, isolation::Rule};
use covey_proto::{
    Malformed,
    v1::{self, to_peer::Body},
};

use super::{Change, State, inputs::Stock};
use crate::Site;

const MAX_RULES: usize = 64;
const MAX_SHORTCOMINGS: usize = 16;
const MAX_TEXT_BYTES: usize = 1024;

/// Its texts end up in statuses, and its rules in plans.
pub(super) fn check(node_status: v1::NodeStatus) -> Result<Arc<v1::NodeStatus>, Malformed> {
    let (capabilities, pause) =
        (node_status.capabilities.clone().unwrap_or_default(), node_status.pause.clone().unwrap_or_default());
    let texts = [&pause.message, &capabilities.platform, &node_status.plan]
        .into_iter()
        .chain(&capabilities.shortcomings)
        .chain(&capabilities.folders)
        .chain(node_status.modules.values().map(|state| &state.message));
    let are_short = texts.map(String::len).max() <= Some(MAX_TEXT_BYTES);
    let sound = are_short
        && capabilities.shortcomings.len() <= MAX_SHORTCOMINGS
        && capabilities.rules.len().max(capabilities.folders.len()) <= MAX_RULES
        && capabilities.rules.iter().all(|rule| Rule::try_from(rule.clone()).is_ok());
    sound.then(|| Arc::new(node_status)).ok_or(Malformed("node_status"))
}

impl State {
    pub(super) fn handle_node_status(
        &mut self,
        key: PeerKey,
        node_status: v1::NodeStatus,
    ) -> Result<(), Malformed> {
        let (new, Some(session)) = (check(node_status)?, self.sessions.get_mut(&key)) else { return Ok(()) };
        let old = std::mem::replace(&mut session.node_status, new.clone());
        self.announce(Change::Peer(key));
        // Steps are matched with more of it.
        self.unscheduled |= (&old.pause, &old.capabilities) != (&new.pause, &new.capabilities);
        if (old.away, old.threads, old.memory) != (new.away, new.threads, new.memory) {
            self.regroup(key);
            self.reschedule_soon();
        }
        Ok(())
    }

    /// Tells a peer of its terms, if they are new to it.
    pub(super) fn share_terms(&mut self, key: PeerKey) {
        if let Some((session, admission)) = self.sessions.get_mut(&key).zip(self.roster.get(&key))
            && session.node_status.capabilities.is_some()
            && session.terms.replace(admission.terms.clone()).as_ref() != Some(&admission.terms)
        {
            self.sessions.send(key, Body::Terms(admission.terms.clone()));
        }
    }

    pub fn sites(&self) -> Vec<Site> {
        let planned = self.sessions.iter().filter(|(_, session)| session.node_status.capabilities.is_some());
        let site = planned.map(|(key, session)| {
            // Evicted tasks keep their place until they have had their notice.
            let has_tasks = || self.jobs.values().any(|job| job.lanes.contains_key(key));
            let groups =
                self.roster.get(key).filter(|it| !it.cordoned || has_tasks()).map(|it| it.groups.clone());
            Site { key: *key, groups: groups.unwrap_or_default(), node_status: session.node_status.clone() }
        });
        site.collect()
    }

    pub fn set_plan(&mut self, peers: &[PeerKey], plan: &Arc<v1::Plan>) {
        for key in peers {
            let known = self.sessions.get_mut(key).and_then(|session| session.plan.replace(plan.clone()));
            if known.is_none_or(|known| !Arc::ptr_eq(&known, plan)) {
                self.sessions.send(*key, Body::Plan(v1::Plan::clone(plan)));
            }
        }
    }

    /// Takes each blob with its length.
    pub fn set_code(&mut self, code: BTreeMap<Digest, u64>) {
        self.code.retain(|digest, _| code.contains_key(digest));
        for (digest, bytes) in code {
            self.code.entry(digest).or_insert_with(|| Stock::new(digest, bytes));
        }
    }
}

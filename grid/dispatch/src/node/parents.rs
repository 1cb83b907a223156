//! Choosing a peer's parent: a dispatcher, else a monitor, else the hub.

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use covey_core::Moment;
use covey_proto::v1::{DispatchRole, Forwarder, Route};

/// `None` is the hub.
pub(super) type Parent = Option<Forwarder>;

#[derive(Default)]
pub(super) struct Parents {
    /// Best first. Those of one rank are equally good.
    chain: Vec<(u8, Parent)>,
    /// Until when each that has failed is left alone.
    shunned: BTreeMap<Bytes, Moment>,
}

/// A ticket names one appointment of one forwarder.
fn name(parent: &Parent) -> Bytes {
    parent.as_ref().map(|forwarder| forwarder.ticket.clone()).unwrap_or_default()
}

impl Parents {
    /// The session's random id picks among equals. That spreads the peers, and gets a new session past a faulty one.
    pub fn set_route(&mut self, route: &Route, session: u64) {
        let (dispatchers, monitors) = match route.role() {
            DispatchRole::Worker => (&route.dispatchers[..], &route.monitors[..]),
            DispatchRole::Dispatcher => (&[][..], &route.monitors[..]),
            DispatchRole::Monitor => Default::default(),
        };
        let ranked = [(0, dispatchers), (1, monitors)].into_iter().flat_map(|(rank, equals)| {
            let first = session as usize % equals.len().max(1);
            equals[first..].iter().chain(&equals[..first]).map(move |it| (rank, it))
        });
        self.chain = ranked.map(|(rank, it)| (rank, Some(it.clone()))).chain([(2, None)]).collect();
        self.shunned.retain(|shunned, _| self.chain.iter().any(|(_, parent)| name(parent) == *shunned));
    }

    pub fn shun(&mut self, now: Moment, parent: &Parent, time: Duration) {
        self.shunned.insert(name(parent), now + time);
    }

    /// The best parent to try, if it is better than the present one.
    pub fn better_than(&self, now: Moment, present: Option<&Parent>) -> Option<Parent> {
        let rank = self.chain.iter().find(|(_, it)| Some(it) == present).map_or(u8::MAX, |(rank, _)| *rank);
        let mut better = self.chain.iter().take_while(|(other, _)| *other < rank).map(|(_, parent)| parent);
        better.find(|parent| self.shunned.get(&name(parent)).is_none_or(|until| *until <= now)).cloned()
    }
}

//! Which peers are dispatchers and monitors, and whom each peer turns to.
//!
//! Only the peers of one segment are known to reach each other, so each segment of each group is a *site* with a
//! hierarchy of its own.

mod partition;
mod site;

use std::collections::{BTreeMap, BTreeSet};

use covey_core::{PeerKey, segments::Segment};
use covey_proto::v1::DispatchRole;

use self::site::Site;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rules {
    /// A segment with more peers than this gets dispatchers.
    pub above: usize,
    /// The most peers of a work group.
    pub work_group_size: usize,
    /// The most work groups under one group of monitors. A segment with more than this gets monitors.
    pub monitor_group_size: usize,
    /// The dispatchers of each work group, and the monitors of each group of monitors.
    pub forwarders: usize,
}

impl Default for Rules {
    fn default() -> Self {
        Self { above: 50, work_group_size: 256, monitor_group_size: 16, forwarders: 2 }
    }
}

/// A connected peer of a group that has dispatchers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub group: String,
    pub segment: Segment,
    /// Those of the group.
    pub rules: Rules,
    pub may_forward: bool,
    /// When its nodelet started, in seconds on the hub's clock.
    pub started: i64,
}

impl Member {
    fn site(&self) -> (String, Segment) {
        (self.group.clone(), self.segment)
    }
}

/// One peer's term as a forwarder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Appointment {
    pub peer: PeerKey,
    pub serial: u64,
}

/// A peer's place. With the default, it talks to the hub itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Order {
    pub role: Option<(DispatchRole, Appointment)>,
    /// Those of its work group, and those above them.
    pub dispatchers: Vec<Appointment>,
    pub monitors: Vec<Appointment>,
}

#[derive(Default)]
pub struct Hierarchy {
    members: BTreeMap<PeerKey, Member>,
    sites: BTreeMap<(String, Segment), (Rules, Site)>,
    changed: BTreeSet<(String, Segment)>,
    /// The peers that have left their sites since the last plan.
    left: BTreeSet<PeerKey>,
    told: BTreeMap<PeerKey, Order>,
    appointments: u64,
}

impl Hierarchy {
    /// With `None`, the peer is to have no forwarders, and to be none.
    pub fn set_member(&mut self, peer: PeerKey, member: Option<Member>) {
        if self.members.get(&peer) == member.as_ref() {
            return;
        }
        let before = self.members.remove(&peer).map(|it| it.site());
        if let Some(name) = before.filter(|name| member.as_ref().is_none_or(|it| it.site() != *name)) {
            self.sites.entry(name.clone()).and_modify(|(_, site)| site.remove(peer));
            self.changed.insert(name);
            self.left.insert(peer);
        }
        if let Some(member) = member {
            let (rules, site) = self.sites.entry(member.site()).or_default();
            *rules = member.rules;
            site.insert(peer, &member);
            self.changed.insert(member.site());
            self.members.insert(peer, member);
        }
    }

    /// The peer's session has ended, and with it all that it was told.
    pub fn forget(&mut self, peer: PeerKey) {
        self.set_member(peer, None);
        self.told.remove(&peer);
    }

    /// The orders that have changed. A forwarder is told of its role one call before others are sent to it.
    pub fn poll_orders(&mut self) -> BTreeMap<PeerKey, Order> {
        let mut orders = BTreeMap::from_iter(
            std::mem::take(&mut self.left).into_iter().map(|peer| (peer, Order::default())),
        );
        for name in std::mem::take(&mut self.changed) {
            let Some((rules, site)) = self.sites.get_mut(&name) else { continue };
            site.plan(*rules, &mut self.appointments, &mut orders);
            if site.is_empty() {
                self.sites.remove(&name);
            } else if site.is_unsettled() {
                self.changed.insert(name);
            }
        }
        orders.retain(|peer, order| self.told.get(peer).unwrap_or(&Order::default()) != order);
        self.told.extend(orders.clone());
        orders
    }
}

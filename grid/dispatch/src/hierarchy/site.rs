//! The work groups and the monitors among the peers of one group in one segment.

use std::collections::{BTreeMap, BTreeSet};

use covey_core::PeerKey;
use covey_proto::v1::DispatchRole;

use super::{
    Appointment, Member, Order, Rules,
    partition::{Group, GroupId, Partition},
};

#[derive(Default)]
pub(super) struct Site {
    /// Each with the time at which it started, if it may be a forwarder.
    members: BTreeMap<PeerKey, Option<i64>>,
    work_groups: Partition<PeerKey>,
    monitor_groups: Partition<GroupId>,
    roles: BTreeMap<PeerKey, (DispatchRole, Appointment)>,
}

impl Site {
    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn insert(&mut self, peer: PeerKey, member: &Member) {
        self.members.insert(peer, member.may_forward.then_some(member.started));
        self.work_groups.insert(peer);
    }

    pub fn remove(&mut self, peer: PeerKey) {
        self.members.remove(&peer);
        self.work_groups.remove(peer);
        // If it comes back, it has a new session that knows of no role.
        self.roles.remove(&peer);
    }

    /// Whether the next plan would differ, though no member changes.
    pub fn is_unsettled(&self) -> bool {
        self.work_groups.groups.values().any(|it| it.ready < it.forwarders.len())
            || self.monitor_groups.groups.values().any(|it| it.ready < it.forwarders.len())
    }

    /// Adds the orders that may have changed. `serial` counts all appointments.
    pub fn plan(&mut self, rules: Rules, serial: &mut u64, orders: &mut BTreeMap<PeerKey, Order>) {
        let Self { members, work_groups, monitor_groups, roles } = self;
        let before = roles.clone();
        let freed = work_groups.balance(rules.above, rules.work_group_size, |peer| roles.contains_key(&peer));
        orders.extend(freed.into_iter().map(|peer| (peer, Order::default())));

        let ended =
            Vec::from_iter(monitor_groups.members().filter(|id| !work_groups.groups.contains_key(id)));
        ended.into_iter().for_each(|id| monitor_groups.remove(id));
        let new =
            Vec::from_iter(work_groups.groups.keys().filter(|id| monitor_groups.group_of(**id).is_none()));
        new.into_iter().for_each(|id| monitor_groups.insert(*id));
        let mut affected =
            monitor_groups.balance(rules.monitor_group_size, rules.monitor_group_size, |_| false);

        let may_stay = |it: &Appointment| {
            before.contains_key(&it.peer) && members.get(&it.peer).is_some_and(Option::is_some)
        };
        roles.clear();
        for group in work_groups.groups.values_mut() {
            keep(group, rules.forwarders, |it, members| may_stay(it) && members.contains(&it.peer));
            roles.extend(group.forwarders.iter().map(|it| (it.peer, (DispatchRole::Dispatcher, *it))));
        }
        for group in monitor_groups.groups.values_mut() {
            keep(group, rules.forwarders, |it, _| may_stay(it));
            roles.extend(group.forwarders.iter().map(|it| (it.peer, (DispatchRole::Monitor, *it))));
        }
        // The peer that has been up longest is the likeliest to stay.
        let mut promote = |role, forwarders: &mut Vec<Appointment>, pool: &[&BTreeSet<PeerKey>]| {
            while forwarders.len() < rules.forwarders {
                let free = pool.iter().copied().flatten().filter(|peer| !roles.contains_key(peer));
                let Some((_, peer)) = free.filter_map(|peer| Some((members[peer]?, *peer))).min() else {
                    return;
                };
                *serial += 1;
                forwarders.push(Appointment { peer, serial: *serial });
                roles.insert(peer, (role, Appointment { peer, serial: *serial }));
            }
        };
        for group in work_groups.groups.values_mut() {
            promote(DispatchRole::Dispatcher, &mut group.forwarders, &[&group.members]);
        }
        for group in monitor_groups.groups.values_mut() {
            let pool = Vec::from_iter(group.members.iter().map(|id| &work_groups.groups[id].members));
            promote(DispatchRole::Monitor, &mut group.forwarders, &pool);
            affected.extend(
                std::mem::take(&mut group.has_changed).then_some(&group.members).into_iter().flatten(),
            );
        }

        let has_new_role =
            |peer: &&PeerKey| before.get(peer) != roles.get(peer) && members.contains_key(peer);
        before.keys().chain(roles.keys()).filter(has_new_role).for_each(|peer| work_groups.insert(*peer));
        for (id, group) in &mut work_groups.groups {
            if std::mem::take(&mut group.has_changed) || affected.contains(id) {
                let monitors = monitor_groups.group_of(*id).map_or(&[][..], Group::ready_forwarders);
                // A new group's workers stay where they are until its dispatchers are ready for them.
                let waits = group.ready == 0 && !group.forwarders.is_empty();
                let told = group
                    .members
                    .iter()
                    .filter(|peer| !waits || roles.contains_key(peer) || before.contains_key(peer));
                orders.extend(told.map(|peer| {
                    let [dispatchers, monitors] = [group.ready_forwarders(), monitors]
                        .map(|all| all.iter().copied().filter(|it| it.peer != *peer).collect());
                    (*peer, Order { role: roles.get(peer).copied(), dispatchers, monitors })
                }));
            }
        }
    }
}

/// Keeps the forwarders that may stay, all of which are ready by now.
fn keep<T>(group: &mut Group<T>, most: usize, may_stay: impl Fn(&Appointment, &BTreeSet<T>) -> bool) {
    let before = group.ready_forwarders().to_vec();
    group.forwarders.retain(|it| may_stay(it, &group.members));
    group.forwarders.truncate(most);
    group.ready = group.forwarders.len();
    group.has_changed |= before != group.forwarders;
}

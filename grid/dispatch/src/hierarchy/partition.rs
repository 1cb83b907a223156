//! Dividing things into groups of bounded size, with few moves: peers into work groups, and those among monitors.

use std::collections::{BTreeMap, BTreeSet};

use super::Appointment;

pub(super) type GroupId = u64;

pub(super) struct Group<T> {
    pub members: BTreeSet<T>,
    pub forwarders: Vec<Appointment>,
    /// How many of those, from the first, have had time to learn of their roles.
    pub ready: usize,
    /// Whether its members' orders may have changed.
    pub has_changed: bool,
}

impl<T> Group<T> {
    fn new(members: BTreeSet<T>) -> Self {
        Self { members, forwarders: Vec::new(), ready: 0, has_changed: true }
    }

    pub fn ready_forwarders(&self) -> &[Appointment] {
        &self.forwarders[..self.ready]
    }
}

pub(super) struct Partition<T> {
    pub groups: BTreeMap<GroupId, Group<T>>,
    places: BTreeMap<T, GroupId>,
    unplaced: BTreeSet<T>,
    made: GroupId,
}

impl<T> Default for Partition<T> {
    fn default() -> Self {
        Self { groups: BTreeMap::new(), places: BTreeMap::new(), unplaced: BTreeSet::new(), made: 0 }
    }
}

impl<T: Ord + Copy> Partition<T> {
    pub fn members(&self) -> impl Iterator<Item = T> {
        self.places.keys().chain(&self.unplaced).copied()
    }

    pub fn group_of(&self, member: T) -> Option<&Group<T>> {
        self.groups.get(self.places.get(&member)?)
    }

    /// Adds a member, or has its group looked at again.
    pub fn insert(&mut self, member: T) {
        match self.places.get(&member).and_then(|id| self.groups.get_mut(id)) {
            Some(group) => group.has_changed = true,
            None => _ = self.unplaced.insert(member),
        }
    }

    pub fn remove(&mut self, member: T) {
        self.unplaced.remove(&member);
        if let Some(group) = self.places.remove(&member).and_then(|id| self.groups.get_mut(&id)) {
            group.members.remove(&member);
        }
    }

    /// There are groups once there are more members than `above`, and until they are half as many. A group of more than
    /// `size` splits, and keeps those members that `stay`. Returns the members that no longer have a group.
    pub fn balance(&mut self, above: usize, size: usize, stays: impl Fn(T) -> bool) -> Vec<T> {
        let count = self.places.len() + self.unplaced.len();
        if count <= if self.groups.is_empty() { above } else { above / 2 } {
            let freed = Vec::from_iter(std::mem::take(&mut self.places).into_keys());
            self.groups.clear();
            self.unplaced.extend(&freed);
            return freed;
        }
        while self.groups.len() > 1 && count * 2 <= (self.groups.len() - 1) * size {
            let dissolved = self.smallest().and_then(|id| self.groups.remove(&id));
            self.unplaced.extend(dissolved.into_iter().flat_map(|group| group.members));
        }
        for member in std::mem::take(&mut self.unplaced) {
            let id = self.smallest().unwrap_or_else(|| self.add_group(BTreeSet::new()));
            self.places.insert(member, id);
            self.groups.entry(id).and_modify(|group| {
                group.members.insert(member);
                group.has_changed = true;
            });
        }
        while let Some(group) = self.groups.values_mut().find(|group| group.members.len() > size.max(1)) {
            let mut members = Vec::from_iter(std::mem::take(&mut group.members));
            members.sort_by_key(|member| !stays(*member));
            let moved = members.split_off(members.len().div_ceil(2));
            (group.members, group.has_changed) = (members.into_iter().collect(), true);
            self.add_group(moved.into_iter().collect());
        }
        Vec::new()
    }

    fn smallest(&self) -> Option<GroupId> {
        self.groups.iter().min_by_key(|(_, group)| group.members.len()).map(|(id, _)| *id)
    }

    fn add_group(&mut self, members: BTreeSet<T>) -> GroupId {
        self.made += 1;
        self.places.extend(members.iter().map(|member| (*member, self.made)));
        self.groups.insert(self.made, Group::new(members));
        self.made
    }
}

//! The state of a local search: modules assigned to a fixed set of environments at one depth, here called slots.

use std::{collections::BTreeSet, ops::Range};

use covey_core::isolation::Location;

use super::Neighbours;

/// The slot of a module that is in none.
pub(super) const NOWHERE: usize = usize::MAX;

pub(super) struct Assignment<'a> {
    neighbours: &'a [Vec<Vec<u32>>],
    /// Sorted, so the slots inside one outer environment lie side by side.
    slots: Vec<Location>,
    /// For each slot and depth, the slots that share that depth's environment with it.
    spans: Vec<[Range<usize>; 3]>,
    pub slot_of: Vec<usize>,
    /// For each module and slot, how many modules it would clash with there.
    clashes: Vec<i16>,
}

impl<'a> Assignment<'a> {
    /// Takes the plan's environments at `depth`, and removes one that has a sibling. Its modules start unassigned.
    pub fn without_one(
        neighbours: &'a Neighbours,
        plan: &[Location],
        depth: usize,
        rng: &mut fastrand::Rng,
    ) -> Option<Self> {
        let slot = |location: &Location| -> Location {
            std::array::from_fn(|place| if place <= depth { location[place] } else { 0 })
        };
        let mut slots = Vec::from_iter(plan.iter().map(slot).collect::<BTreeSet<_>>());
        let siblings: Vec<_> = slots
            .chunk_by(|a, b| a[..depth] == b[..depth])
            .filter(|all| all.len() > 1)
            .flatten()
            .copied()
            .collect();
        let size = |candidate: &Location| plan.iter().filter(|location| slot(location) == *candidate).count();
        let removed = rng.choose_multiple(siblings, 4).into_iter().min_by_key(size)?;
        slots.retain(|slot| *slot != removed);
        let span = |of: &Location, depth: usize| {
            slots.partition_point(|it| it[..=depth] < of[..=depth])
                ..slots.partition_point(|it| it[..=depth] <= of[..=depth])
        };
        let mut assignment = Self {
            neighbours: &neighbours[..=depth],
            spans: slots.iter().map(|slot| [0, 1, 2].map(|depth| span(slot, depth))).collect(),
            slot_of: vec![NOWHERE; plan.len()],
            clashes: vec![0; plan.len() * slots.len()],
            slots,
        };
        for (module, location) in plan.iter().enumerate() {
            assignment.put(module, assignment.slots.binary_search(&slot(location)).unwrap_or(NOWHERE));
        }
        Some(assignment)
    }

    pub fn width(&self) -> usize {
        self.slots.len()
    }

    /// Whether all slots have one parent, and so are alike.
    pub fn is_flat(&self) -> bool {
        self.neighbours.len() == 1 || self.spans[0][self.neighbours.len() - 2].len() == self.width()
    }

    pub fn clashes(&self, module: usize) -> &[i16] {
        &self.clashes[module * self.width()..][..self.width()]
    }

    /// How many modules it clashes with where it is.
    pub fn own_clashes(&self, module: usize) -> i16 {
        self.clashes[module * self.width() + self.slot_of[module]]
    }

    pub fn put(&mut self, module: usize, slot: usize) {
        let (old, width) = (std::mem::replace(&mut self.slot_of[module], slot), self.width());
        for (depth, neighbours) in self.neighbours.iter().enumerate() {
            let [from, to] =
                [old, slot].map(|slot| self.spans.get(slot).map_or(0..0, |spans| spans[depth].clone()));
            let rows = neighbours[module].iter().map(|other| *other as usize * width);
            if from.len() == 1 && to.len() == 1 {
                for row in rows {
                    self.clashes[row + from.start] -= 1;
                    self.clashes[row + to.start] += 1;
                }
            } else if from != to {
                for row in rows {
                    self.clashes[row..][from.clone()].iter_mut().for_each(|count| *count -= 1);
                    self.clashes[row..][to.clone()].iter_mut().for_each(|count| *count += 1);
                }
            }
        }
    }

    pub fn put_all(&mut self, slots: &[usize]) {
        slots.iter().enumerate().for_each(|(module, slot)| self.put(module, *slot));
    }

    /// The modules that it would clash with in the slot.
    pub fn clashing(&self, module: usize, slot: usize) -> Vec<usize> {
        let at = |(depth, neighbours): (usize, &'a Vec<Vec<u32>>)| {
            let others = neighbours[module].iter().map(|other| *other as usize);
            others.filter(move |other| self.spans[slot][depth].contains(&self.slot_of[*other]))
        };
        self.neighbours.iter().enumerate().flat_map(at).collect()
    }

    pub fn locations(&self) -> Vec<Location> {
        self.slot_of.iter().map(|slot| self.slots[*slot]).collect()
    }
}

/// Keeps one of the best moves offered, each as likely as the others.
pub(super) struct Choice {
    pub cost: i16,
    ties: u32,
    pub chosen: Option<(usize, usize)>,
}

impl Choice {
    pub fn new() -> Self {
        Self { cost: i16::MAX, ties: 0, chosen: None }
    }

    /// The cost must be no higher than the best so far.
    pub fn offer(&mut self, cost: i16, module: usize, slot: usize, rng: &mut fastrand::Rng) {
        self.ties = if cost < self.cost { 1 } else { self.ties + 1 };
        self.cost = cost;
        if self.ties == 1 || rng.u32(..self.ties) == 0 {
            self.chosen = Some((module, slot));
        }
    }
}

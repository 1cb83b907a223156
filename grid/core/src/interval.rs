//! Exact binary intervals, and disjoint sets of them.

use std::{collections::BTreeMap, fmt};

use bytes::Bytes;

/// A share of `[0, 1)`, as the path of halvings that leads to it.
///
/// Paths sort so that everything inside an interval directly follows it.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Interval(Vec<bool>);

impl Interval {
    /// Tasks at this depth are no longer split, which bounds the size of messages.
    pub const MAX_DEPTH: usize = 4096;
    pub const WHOLE: Self = Self(Vec::new());

    /// Returns `None` for a path deeper than [`Self::MAX_DEPTH`].
    pub fn from_path(path: Vec<bool>) -> Option<Self> {
        (path.len() <= Self::MAX_DEPTH).then_some(Self(path))
    }

    pub fn path(&self) -> &[bool] {
        &self.0
    }

    pub fn depth(&self) -> usize {
        self.0.len()
    }

    pub fn half(&self, upper: bool) -> Self {
        Self([&self.0[..], &[upper]].concat())
    }

    pub fn contains(&self, other: &Self) -> bool {
        other.0.starts_with(&self.0)
    }

    /// For display only: no decision may rest on a float.
    pub(crate) fn width(&self) -> f64 {
        0.5f64.powi(self.depth() as i32)
    }

    /// For display only.
    pub(crate) fn start(&self) -> f64 {
        self.0.iter().rev().fold(0.0, |start, upper| (start + f64::from(*upper)) / 2.0)
    }

    fn parent_and_sibling(&self) -> Option<(Self, Self)> {
        let (&upper, above) = self.0.split_last()?;
        let parent = Self(above.to_vec());
        let sibling = parent.half(!upper);
        Some((parent, sibling))
    }
}

impl fmt::Debug for Interval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bits: String = self.0.iter().map(|&upper| if upper { '1' } else { '0' }).collect();
        write!(f, "[{bits}]")
    }
}

/// Disjoint intervals with their tasks' results, and siblings merged.
#[derive(Clone, Debug, Default)]
pub(crate) struct Cover(pub BTreeMap<Interval, Vec<Bytes>>);

impl Cover {
    /// Adds an interval, which replaces everything inside it, results too, so that nothing counts
    /// twice. Returns the member that now holds it.
    pub fn insert(&mut self, mut interval: Interval, mut results: Vec<Bytes>) -> Interval {
        if let Some(member) = self.member_around(&interval) {
            return member.clone();
        }
        for inside in self.inside(&interval).cloned().collect::<Vec<_>>() {
            self.0.remove(&inside);
        }
        while let Some((parent, sibling)) = interval.parent_and_sibling()
            && let Some(mut more) = self.0.remove(&sibling)
        {
            results.append(&mut more);
            interval = parent;
        }
        self.0.insert(interval.clone(), results);
        interval
    }

    /// The results, once the cover is whole.
    pub fn whole(&self) -> Option<&[Bytes]> {
        self.0.get(&Interval::WHOLE).map(Vec::as_slice)
    }

    pub fn covers(&self, interval: &Interval) -> bool {
        self.member_around(interval).is_some()
    }

    pub fn width_inside(&self, interval: &Interval) -> f64 {
        self.inside(interval).fold(0.0, |sum, member| sum + member.width())
    }

    fn member_around(&self, interval: &Interval) -> Option<&Interval> {
        self.0
            .range(..=interval)
            .next_back()
            .map(|(member, _)| member)
            .filter(|member| member.contains(interval))
    }

    fn inside<'a>(&'a self, interval: &'a Interval) -> impl Iterator<Item = &'a Interval> {
        self.0.range(interval..).map(|(member, _)| member).take_while(|member| interval.contains(member))
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    const DEPTH: usize = 4;

    fn leaf(n: usize) -> Interval {
        Interval((0..DEPTH).map(|bit| n >> bit & 1 == 1).collect())
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_cover_is_exactly_the_union_of_what_was_inserted(
            paths in vec(vec(any::<bool>(), 1..=DEPTH), 0..24),
        ) {
            let intervals: Vec<_> = paths.into_iter().map(Interval).collect();
            let mut cover = Cover::default();
            for interval in &intervals {
                let leaves = vec![Bytes::new(); 16 >> interval.depth()];
                prop_assert!(cover.insert(interval.clone(), leaves).contains(interval));
            }
            let mut covered = 0;
            for leaf in (0..1 << DEPTH).map(leaf) {
                let expected = intervals.iter().any(|interval| interval.contains(&leaf));
                prop_assert_eq!(cover.covers(&leaf), expected);
                covered += u32::from(expected);
            }
            prop_assert_eq!(cover.0.values().flatten().count(), covered as usize);
            prop_assert_eq!(cover.covers(&Interval::WHOLE), covered == 16);
            prop_assert_eq!(cover.width_inside(&Interval::WHOLE), f64::from(covered) / 16.0);
        }
    }

    #[test]
    fn a_sliver_too_thin_for_a_float_keeps_the_cover_open() {
        let (mut cover, mut rest) = (Cover::default(), Interval::WHOLE);
        for _ in 0..2000 {
            cover.insert(rest.half(false), Vec::new());
            rest = rest.half(true);
        }
        assert!(!cover.covers(&Interval::WHOLE));
        assert_eq!(cover.insert(rest, Vec::new()), Interval::WHOLE);
    }
}

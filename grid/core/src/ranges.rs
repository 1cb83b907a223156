//! Sets of task numbers, whose size follows their gaps and not their count.

use std::{collections::BTreeMap, ops::Range};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ranges {
    /// Starts and ends. No two ranges touch.
    ranges: BTreeMap<u64, u64>,
    count: u64,
}

impl Ranges {
    pub fn len(&self) -> u64 {
        self.count
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn contains(&self, number: u64) -> bool {
        self.ranges.range(..=number).next_back().is_some_and(|(_, end)| number < *end)
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Range<u64>> {
        self.ranges.iter().map(|(start, end)| *start..*end)
    }

    pub fn insert(&mut self, Range { mut start, mut end }: Range<u64>) {
        if start >= end {
            return;
        }
        while let Some((&from, &to)) = self.ranges.range(..=end).next_back().filter(|(_, to)| **to >= start) {
            self.ranges.remove(&from);
            self.count -= to - from;
            (start, end) = (start.min(from), end.max(to));
        }
        self.ranges.insert(start, end);
        self.count += end - start;
    }

    pub fn remove(&mut self, Range { start, end }: Range<u64>) {
        while let Some((&from, &to)) =
            self.ranges.range(..end).next_back().filter(|(_, to)| **to > start && start < end)
        {
            self.ranges.remove(&from);
            self.count -= to - from;
            self.insert(from..start);
            self.insert(end..to);
        }
    }

    pub fn pop_first(&mut self) -> Option<u64> {
        let first = *self.ranges.keys().next()?;
        self.remove(first..first + 1);
        Some(first)
    }

    /// Takes the highest `count` numbers out.
    pub fn split_off(&mut self, count: u64) -> Self {
        let mut taken = Self::default();
        while let Some((&start, &end)) = self.ranges.last_key_value().filter(|_| taken.count < count) {
            let part = start.max(end.saturating_sub(count - taken.count))..end;
            self.remove(part.clone());
            taken.insert(part);
        }
        taken
    }
}

impl FromIterator<Range<u64>> for Ranges {
    fn from_iter<I: IntoIterator<Item = Range<u64>>>(ranges: I) -> Self {
        let mut all = Self::default();
        ranges.into_iter().for_each(|range| all.insert(range));
        all
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn ranges_act_as_a_set(steps in vec((0..4, 0..30u64, 0..30u64), 0..40)) {
            let (mut ranges, mut set) = (Ranges::default(), BTreeSet::new());
            for (kind, start, end) in steps {
                match kind {
                    0 => {
                        ranges.insert(start..end);
                        set.extend(start..end);
                    }
                    1 => {
                        ranges.remove(start..end);
                        set.retain(|number| !(start..end).contains(number));
                    }
                    2 => prop_assert_eq!(ranges.pop_first(), set.pop_first()),
                    _ => {
                        let highest: BTreeSet<_> = (0..start).filter_map(|_| set.pop_last()).collect();
                        prop_assert!(ranges.split_off(start).iter().flatten().eq(highest));
                    }
                }
                prop_assert_eq!(&ranges, &set.iter().map(|number| *number..number + 1).collect());
                prop_assert_eq!((ranges.len(), ranges.contains(end)), (set.len() as u64, set.contains(&end)));
            }
        }
    }
}

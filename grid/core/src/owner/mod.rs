//! What a desktop's owner allows, and how work gives way.

mod bucket;
mod hours;

use std::time::Duration;

pub use bucket::Bucket;
pub use hours::{BadHours, Hours};

use crate::Moment;

/// When work may run, and how much it may take. The default allows everything.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Terms {
    pub only_when_idle: bool,
    pub only_on_mains: bool,
    /// Work runs only while all of these allow it.
    pub hours: Vec<Hours>,
    /// Of all the cores together.
    pub cpu_percent: Option<u32>,
    pub memory: Option<u64>,
    pub disk: Option<u64>,
    /// In bytes a second.
    pub bandwidth: Option<u64>,
}

fn least<T: Ord>(a: Option<T>, b: Option<T>) -> Option<T> {
    a.into_iter().chain(b).min()
}

impl Terms {
    /// What both allow. So the cluster can tighten an owner's terms, and never loosen them.
    pub fn and(&self, other: &Self) -> Self {
        Self {
            only_when_idle: self.only_when_idle || other.only_when_idle,
            only_on_mains: self.only_on_mains || other.only_on_mains,
            hours: [&self.hours[..], &other.hours].concat(),
            cpu_percent: least(self.cpu_percent, other.cpu_percent),
            memory: least(self.memory, other.memory),
            disk: least(self.disk, other.disk),
            bandwidth: least(self.bandwidth, other.bandwidth),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stance {
    #[default]
    Working,
    /// Since this time. The work keeps its memory, in case the pause is short.
    Frozen(Moment),
    /// The tasks are handed on, and the memory is released.
    Away,
}

impl Stance {
    /// `grace` is how long work stays frozen.
    pub fn next(self, now: Moment, paused: bool, has_work: bool, grace: Duration) -> Self {
        match self {
            _ if !paused => Self::Working,
            Self::Working if has_work => Self::Frozen(now),
            Self::Frozen(since) if has_work && now - since < grace => self,
            _ => Self::Away,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cluster_tightens_terms_and_never_loosens_them() {
        let owner = Terms { only_when_idle: true, memory: Some(5), disk: Some(5), ..Terms::default() };
        let cluster = Terms {
            only_on_mains: true,
            memory: Some(9),
            disk: Some(1),
            bandwidth: Some(2),
            ..Terms::default()
        };
        assert_eq!(owner.and(&cluster), Terms { only_when_idle: true, memory: Some(5), ..cluster });
        assert_eq!(owner.and(&Terms::default()), owner);
    }

    #[test]
    fn work_freezes_at_once_and_goes_only_if_the_owner_stays() {
        let (second, mut stance) = (Duration::from_secs, Stance::Working);
        let stances =
            [(1, true), (9, false), (10, true), (39, true), (40, true), (41, false)].map(|(now, paused)| {
                stance = stance.next(second(now), paused, true, second(30));
                stance
            });
        use Stance::*;
        assert_eq!(
            stances,
            [Frozen(second(1)), Working, Frozen(second(10)), Frozen(second(10)), Away, Working]
        );
        assert_eq!(Working.next(second(0), true, false, second(30)), Away);
    }
}

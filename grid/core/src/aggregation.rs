//! Reducing sensors over a tree whose root is the hub.
//!
//! Each round a peer merges its readings with its children's last reports, and reports the result. A
//! peer without a parent reports to the hub, so a broken tree costs load and not accuracy. A summary
//! serves every function, so one measurement serves all who ask.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use crate::{Moment, PeerKey, Role, View};

pub const ROUND: Duration = Duration::from_secs(1);
/// The most children of a peer.
pub const FANOUT: usize = 8;
pub const MAX_SENSORS: usize = 64;
/// How long a child's report counts.
const VALIDITY: Duration = Duration::from_millis(3500);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Method {
    /// The hub places peers by their order of capability, and no peer negotiates.
    Id,
    /// Peers apply to the most capable parent that they know, and parents keep the most capable children.
    Competition,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Summary {
    pub count: u64,
    pub sum: f64,
    pub min: f64,
    pub max: f64,
}

/// What an aggregation makes of the readings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Function {
    Sum,
    Min,
    Max,
    Mean,
    Count,
}

impl Summary {
    pub fn value(&self, function: Function) -> f64 {
        match function {
            Function::Sum => self.sum,
            Function::Min => self.min,
            Function::Max => self.max,
            Function::Mean => self.sum / self.count as f64,
            Function::Count => self.count as f64,
        }
    }

    pub fn of(value: f64) -> Self {
        Self { count: 1, sum: value, min: value, max: value }
    }

    fn merge(self, other: Self) -> Self {
        let (count, sum) = (self.count.saturating_add(other.count), self.sum + other.sum);
        Self {
            count,
            sum: sum.clamp(f64::MIN, f64::MAX),
            min: self.min.min(other.min),
            max: self.max.max(other.max),
        }
    }
}

/// A summary for each sensor.
pub type Readings = BTreeMap<String, Summary>;

#[derive(Clone, Debug, PartialEq)]
pub enum Message {
    Report(Readings),
    /// The child reports elsewhere from now on.
    Withdraw,
    /// The parent has no place for the child.
    Refuse,
}

/// The last reports of a node's children. The hub has one too.
#[derive(Debug, Default)]
pub struct Children(BTreeMap<PeerKey, (Readings, Moment)>);

impl Children {
    pub fn insert(&mut self, now: Moment, child: PeerKey, readings: Readings) {
        self.0.insert(child, (readings, now + VALIDITY));
    }

    pub fn remove(&mut self, child: PeerKey) {
        self.0.remove(&child);
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// Merges the reports into `total`.
    pub fn reduce(&mut self, now: Moment, mut total: Readings) -> Readings {
        self.0.retain(|_, (_, until)| now < *until);
        for (sensor, summary) in self.0.values().flat_map(|(readings, _)| readings) {
            let has_room = total.len() < MAX_SENSORS;
            match total.get_mut(sensor) {
                Some(total) => *total = total.merge(*summary),
                None if has_room => _ = total.insert(sensor.clone(), *summary),
                None => {}
            }
        }
        total
    }
}

/// One peer's node in one tree. Messages to `None` are for the hub.
#[derive(Debug)]
pub struct Reducer {
    me: PeerKey,
    method: Method,
    view: View,
    parent: Option<PeerKey>,
    refused: BTreeSet<PeerKey>,
    children: Children,
    next_round: Moment,
    /// Whether the next report goes at once, since a subtree has moved.
    urgent: bool,
    outgoing: Vec<(Option<PeerKey>, Message)>,
}

impl Reducer {
    pub fn new(me: PeerKey, method: Method) -> Self {
        Self {
            me,
            method,
            view: View::default(),
            parent: None,
            refused: BTreeSet::new(),
            children: Children::default(),
            next_round: Moment::ZERO,
            urgent: false,
            outgoing: Vec::new(),
        }
    }

    pub fn handle_view(&mut self, view: &View) {
        self.view = view.clone();
        self.refused.retain(|peer| view.get(peer).is_some_and(|it| it.is(Role::Candidate)));
        let unfit: Vec<_> = self.children.0.keys().copied().filter(|child| !self.may_adopt(*child)).collect();
        self.urgent |= !unfit.is_empty();
        unfit.into_iter().for_each(|child| self.children.remove(child));
        self.choose_parent();
    }

    pub fn handle_message(&mut self, now: Moment, from: PeerKey, message: Message) {
        let before = self.children.count();
        match message {
            Message::Report(readings) if self.may_adopt(from) => {
                self.children.insert(now, from, readings);
                let weakest = self.children.0.keys().copied().max_by_key(|child| self.rank(*child));
                if let Some(weakest) = weakest.filter(|_| self.children.count() > FANOUT) {
                    self.children.remove(weakest);
                    self.urgent |= weakest != from;
                    self.outgoing.push((Some(weakest), Message::Refuse));
                }
            }
            Message::Report(_) => self.outgoing.push((Some(from), Message::Refuse)),
            Message::Withdraw => self.children.remove(from),
            Message::Refuse if self.method == Method::Competition && self.parent == Some(from) => {
                self.refused.insert(from);
                self.choose_parent();
            }
            Message::Refuse => {}
        }
        self.urgent |= self.children.count() != before;
    }

    pub fn poll_deadline(&self) -> Moment {
        self.next_round
    }

    /// `measure` is called only if a report is due.
    pub fn poll_messages(
        &mut self,
        now: Moment,
        measure: impl FnOnce() -> Readings,
    ) -> Vec<(Option<PeerKey>, Message)> {
        // The hub answers each report with new candidates, so those to it keep to the rounds.
        let urgent = std::mem::take(&mut self.urgent) && (self.parent.is_some() || self.method == Method::Id);
        if urgent || now >= self.next_round {
            self.next_round = now + ROUND;
            self.outgoing.push((self.parent, Message::Report(self.children.reduce(now, measure()))));
        }
        std::mem::take(&mut self.outgoing)
    }

    /// Lower is more capable. Parents outrank their children, so no cycle can last.
    fn rank(&self, peer: PeerKey) -> (Reverse<i32>, PeerKey) {
        (Reverse(self.view.get(&peer).map_or(0, |neighbour| neighbour.lead)), peer)
    }

    fn may_adopt(&self, child: PeerKey) -> bool {
        self.view.get(&child).is_some_and(|neighbour| match self.method {
            Method::Id => neighbour.is(Role::Reporter),
            Method::Competition => neighbour.is(Role::Applicant) && self.rank(self.me) < self.rank(child),
        })
    }

    fn choose_parent(&mut self) {
        let parent = match self.method {
            Method::Id => self.view.with(Role::Collector).next(),
            Method::Competition => (self.view.with(Role::Candidate))
                .filter(|peer| self.rank(*peer) < self.rank(self.me) && !self.refused.contains(peer))
                .min_by_key(|peer| (Some(*peer) != self.parent, self.rank(*peer))),
        };
        if parent != self.parent {
            self.outgoing.push((std::mem::replace(&mut self.parent, parent), Message::Withdraw));
            self.urgent = true;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Neighbour, ids::peer};

    #[test]
    fn a_full_parent_trades_its_weakest_child_for_a_stronger_and_forgets_the_silent() {
        let (mut parent, mut view) = (Reducer::new(peer(0), Method::Competition), View::default());
        let applicant = |n: u8| Neighbour {
            roles: 1 << Role::Applicant as u32,
            lead: i32::from(n) - 10,
            ..Neighbour::default()
        };
        view.apply((1..=9).map(|n| (peer(n), Some(applicant(n)))));
        parent.handle_view(&view);
        let reading = |value: f64| Readings::from([("load".into(), Summary::of(value))]);
        (1..=9)
            .for_each(|n| parent.handle_message(Moment::ZERO, peer(n), Message::Report(reading(n.into()))));
        let total = Readings::from([("load".into(), Summary { count: 9, sum: 44.0, min: 0.0, max: 9.0 })]);
        assert_eq!(
            parent.poll_messages(Moment::ZERO, || reading(0.0)),
            [(Some(peer(1)), Message::Refuse), (None, Message::Report(total))]
        );
        assert_eq!(parent.poll_messages(VALIDITY, || reading(0.0)), [(None, Message::Report(reading(0.0)))]);
    }
}

//! Teams: once every task has begun, idle lanes join those that still run, and the first result counts.

use std::{collections::BTreeMap, time::Duration};

use super::{Attempt, AttemptId, Tally, Vote};
use crate::{Moment, PeerKey};

/// A task that ends sooner would be over before its helper has read its input.
const HEAD_START: Duration = Duration::from_millis(100);
/// Long enough for a lane that was freed to get its task.
const DISMISSAL_PERIOD: Duration = Duration::from_secs(1);
/// More lanes than any grid has.
const ALL_LANES: usize = 1 << 30;

/// An errand that adds a lane to a team.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Help {
    pub peer: PeerKey,
    pub attempt: AttemptId,
    pub task: u64,
    pub place: u32,
    /// The peer that has run the task longest, if this one is new to it.
    pub mentor: Option<PeerKey>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Member {
    since: Moment,
    place: u32,
    peer: PeerKey,
    attempt: AttemptId,
}

impl Tally {
    /// Gives the idle lanes to the smallest teams. `lanes` has those of each peer, and `name` makes ids.
    pub fn poll_help(
        &mut self,
        now: Moment,
        lanes: impl Iterator<Item = (PeerKey, usize)>,
        mut name: impl FnMut() -> AttemptId,
    ) -> Vec<Help> {
        let mut helps = Vec::new();
        if self.helpers_wanted() == 0 || !self.waiting.is_empty() {
            return helps;
        }
        let busy = |peer| self.attempts.get(&peer).map_or(0, BTreeMap::len);
        let idle = Vec::from_iter(lanes.flat_map(|(peer, lanes)| (busy(peer)..lanes).map(move |_| peer)));
        let mut teams = if idle.is_empty() { BTreeMap::new() } else { self.teams() };
        teams.retain(|_, team| now >= team[0].since + HEAD_START);
        for peer in idle {
            let is_new = |team: &[Member]| team.iter().all(|member| member.peer != peer);
            let open = teams.iter_mut().filter(|(task, _)| !self.open[*task].dropouts.contains(&peer));
            // Lanes on one peer share their input and more of what they learn, which is worth one member.
            let best = open.min_by_key(|(_, team)| (team.len() + usize::from(is_new(team)), is_new(team)));
            let Some((&task, team)) = best else { continue };
            let mut taken = Vec::from_iter(team.iter().map(|member| member.place));
            taken.sort_unstable();
            let place = taken.into_iter().fold(0, |free, place| free + u32::from(place == free));
            let attempt = name();
            helps.push(Help { peer, attempt, task, place, mentor: is_new(team).then_some(team[0].peer) });
            team.push(Member { since: now, place, peer, attempt });
            self.attempts
                .entry(peer)
                .or_default()
                .insert(attempt, Attempt { task, since: now, seen: false, place });
            self.add_runner(task, peer);
        }
        helps
    }

    /// Returns the helpers that must give way to tasks with no lane, such as those of a peer that vanished.
    pub fn poll_dismissals(&mut self, now: Moment) -> Vec<(PeerKey, AttemptId)> {
        if !self.rules.teams || now < self.next_dismissal {
            return Vec::new();
        }
        self.next_dismissal = now + DISMISSAL_PERIOD;
        let starved = (self.count_unbegun() as usize).saturating_add(self.waiting.len());
        let teams = if starved > 0 { self.teams() } else { BTreeMap::new() };
        let mut helpers = Vec::from_iter(teams.values().flat_map(|team| team.iter().enumerate().skip(1)));
        helpers.sort_by_key(|(seniors, _)| *seniors);
        helpers.iter().rev().take(starved).map(|(_, member)| (member.peer, member.attempt)).collect()
    }

    /// How long a team has worked on the other peers: the longest of its lanes, and all together.
    pub fn effort_beside(&self, now: Moment, task: u64, peer: PeerKey) -> (Duration, Duration) {
        let mut others = Vec::from_iter(self.open.get(&task).into_iter().flat_map(|open| &open.running));
        others.retain(|other| self.rules.teams && **other != peer);
        others.sort();
        others.dedup();
        let attempts = others.into_iter().flat_map(|other| self.attempts[other].values());
        let times = attempts.filter(|it| it.task == task).map(|it| now.saturating_sub(it.since));
        times.fold(Default::default(), |(longest, all), time| (time.max(longest), all + time))
    }

    /// A new leader learns the places from the peers.
    pub fn handle_place(&mut self, peer: PeerKey, id: AttemptId, place: u32) {
        self.attempts
            .get_mut(&peer)
            .and_then(|all| all.get_mut(&id))
            .into_iter()
            .for_each(|it| it.place = place);
    }

    pub(super) fn helping(&self) -> BTreeMap<PeerKey, usize> {
        let counts =
            self.attempts.iter().map(|(peer, all)| (*peer, all.values().filter(|it| it.place > 0).count()));
        counts.filter(|(_, count)| *count > 0).collect()
    }

    pub(super) fn helpers_wanted(&self) -> usize {
        if self.rules.teams && self.count_unbegun() == 0 && !self.open.is_empty() { ALL_LANES } else { 0 }
    }

    /// A team goes on when one of its peers fails, unless its time is up.
    pub(super) fn outlasts(&self, task: u64, vote: &Vote) -> bool {
        let has_others = self.open.get(&task).is_some_and(|it| it.running.iter().any(|it| *it != vote.peer));
        self.rules.teams && vote.success.is_none() && !vote.timed_out && has_others
    }

    /// Each one's oldest member first.
    fn teams(&self) -> BTreeMap<u64, Vec<Member>> {
        let mut teams = BTreeMap::<_, Vec<_>>::new();
        for (&peer, attempts) in &self.attempts {
            for (&attempt, it) in attempts.iter().filter(|(_, it)| self.open.contains_key(&it.task)) {
                teams.entry(it.task).or_default().push(Member {
                    since: it.since,
                    place: it.place,
                    peer,
                    attempt,
                });
            }
        }
        teams.values_mut().for_each(|team| team.sort());
        teams
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        ids::peer,
        tally::{Judgement, Rules},
    };

    const LATER: Moment = Moment::from_secs(5);

    /// Each of the first `begun` tasks runs on the peer of its number.
    fn tally(tasks: u64, begun: u8) -> Tally {
        let mut tally =
            Tally::new(Rules { runs: 1, quorum: 1, retries: 0, races: false, teams: true }, tasks);
        (0..begun).for_each(|n| _ = tally.handle_start(Moment::ZERO, peer(n), AttemptId(n.into()), n.into()));
        tally
    }

    /// Three peers of two lanes.
    fn help(tally: &mut Tally, now: Moment) -> Vec<Help> {
        let mut ids = 10..;
        tally.poll_help(now, (0..3).map(|n| (peer(n), 2)), || AttemptId(ids.next().unwrap()))
    }

    fn fail(tally: &mut Tally, from: u8, attempt: u64, timed_out: bool) -> Judgement {
        let (attempt, duration) = (AttemptId(attempt), Duration::ZERO);
        tally.handle_vote(0, Vote { attempt, peer: peer(from), success: None, duration, timed_out })
    }

    #[test]
    fn idle_lanes_join_only_once_every_task_has_begun_and_prefer_their_own_peer() {
        assert_eq!((help(&mut tally(3, 2), LATER), tally(3, 2).appetite().lanes), (Vec::new(), 3));
        let tally = &mut tally(2, 2);
        assert_eq!(help(tally, Moment::ZERO), []);
        let helps = Vec::from_iter(help(tally, LATER).iter().map(|it| (it.task, it.place, it.mentor)));
        assert_eq!(helps, [(0, 1, None), (1, 1, None), (0, 2, Some(peer(0))), (0, 3, None)]);
        assert_eq!(tally.effort_beside(LATER * 2, 0, peer(2)), (LATER * 2, LATER * 3));
    }

    #[test]
    fn helpers_give_way_to_a_task_whose_peer_vanished() {
        let tally = &mut tally(3, 3);
        help(tally, LATER);
        assert_eq!(tally.poll_dismissals(LATER), []);
        tally.retain_peers(|it| it != peer(2));
        let [(from, helper)] = tally.poll_dismissals(LATER * 2)[..] else { panic!() };
        assert!(helper.0 >= 10 && tally.poll_dismissals(LATER * 2).is_empty());
        tally.handle_loss(from, helper, false);
        let errands = tally.poll_errands(LATER * 2, [(from, 2)].into_iter(), || AttemptId(99));
        assert_eq!(errands, [(from, AttemptId(99), 2)]);
    }

    #[test]
    fn a_team_outlasts_one_peers_failure_but_not_its_time_limit() {
        let tally = &mut tally(1, 1);
        let helps = help(tally, LATER);
        assert_eq!(fail(tally, 2, helps[4].attempt.0, false), Judgement::Ignored);
        assert_eq!(help(tally, LATER), []);
        assert!(matches!(fail(tally, 0, 0, true), Judgement::Accepted { succeeded: false, .. }));
    }
}

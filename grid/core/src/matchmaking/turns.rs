//! The order in which jobs get slots: first by namespace, then by user, then by priority.
//!
//! The next slot goes to the namespace that has the fewest cores for its weight. A part of its recent use counts as
//! cores that it has. Whole slots seldom divide evenly, so whoever has used least lately also gets the remainder.
//! Over time, use is thus in proportion to the weights even on a small grid.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

/// The part of recent use that counts as cores held. Of two equals, one that had the whole grid keeps a quarter.
const RECENT_PART: f64 = 0.5;
/// The part of a slot that is added to the lightest user's cores, and to the heaviest's. Both are less than one, so
/// that they decide only about remainders.
const ROUNDING: [f64; 2] = [0.1, 0.9];

/// Whose job it is, and what they are due.
#[derive(Clone, Copy, Debug)]
pub struct Account<'a> {
    pub namespace: &'a str,
    pub user: &'a str,
    pub weight: u32,
    /// The cores that the namespace, and the user in it, have lately had on average.
    pub namespace_use: f64,
    pub user_use: f64,
}

impl<'a> Account<'a> {
    pub fn of(namespace: &'a str) -> Self {
        Self { namespace, user: "", weight: 1, namespace_use: 0.0, user_use: 0.0 }
    }

    /// How many cores the namespace counts as having, for each unit of its weight.
    pub(super) fn level(&self, cores: u64) -> f64 {
        (cores as f64 + RECENT_PART * self.namespace_use) / f64::from(self.weight)
    }
}

/// A job that takes turns.
#[derive(Clone, Copy)]
pub struct Entrant<'a> {
    pub account: Account<'a>,
    pub priority: i32,
    /// The cores of one slot.
    pub width: u64,
    /// The cores that it has before the first turn.
    pub held: u64,
    /// Its namespace's turns come as if that had so many cores less.
    pub lead: u64,
}

/// Lower comes first. The number has the bits of a float that is not negative, which sort as the floats do.
type Turn = (u64, Reverse<u64>);

fn turn(cores: u64, width: u64, lead: u64, handicap: f64, weight: u32) -> Turn {
    // A wide first slot comes before all others, or narrow tasks would leave no room for it.
    let level = (cores + width).saturating_sub(1 + lead) as f64 + handicap;
    (if cores == 0 && width > 1 { 0 } else { (level / f64::from(weight)).to_bits() }, Reverse(width))
}

/// The cores that recent use adds to each of several rivals, which are given by that use and their weight.
fn handicaps(rivals: Vec<(f64, u32)>) -> Vec<f64> {
    let level = |(cores, weight): &(f64, u32)| cores / f64::from(*weight);
    let mut levels = Vec::from_iter(rivals.iter().map(level));
    levels.sort_by(f64::total_cmp);
    let step = (ROUNDING[1] - ROUNDING[0]) / (rivals.len().max(2) - 1) as f64;
    let lighter = |rival| levels.partition_point(|other| *other < level(rival)) as f64;
    rivals.iter().map(|rival| RECENT_PART * rival.0 + ROUNDING[0] + step * lighter(rival)).collect()
}

/// Divides jobs by a name. The part with the oldest job comes first, which breaks ties.
fn divide<'a>(jobs: impl Iterator<Item = usize>, name: impl Fn(usize) -> &'a str) -> Vec<Vec<usize>> {
    let mut parts = BTreeMap::<_, Vec<_>>::new();
    jobs.for_each(|job| parts.entry(name(job)).or_default().push(job));
    let mut parts = Vec::from_iter(parts.into_values());
    parts.sort();
    parts
}

struct User {
    cores: u64,
    handicap: f64,
    /// Each job's priority, its turn, its place, and its cores.
    jobs: BTreeSet<(Reverse<i32>, Turn, usize, u64)>,
}

impl User {
    fn new(jobs: Vec<usize>, handicap: f64, all: &[Entrant]) -> Self {
        let cores = jobs.iter().map(|job| all[*job].held).sum();
        let mut user = Self { cores, handicap, jobs: BTreeSet::new() };
        jobs.into_iter().for_each(|job| user.queue(job, all[job].held, all));
        user
    }

    fn queue(&mut self, job: usize, cores: u64, all: &[Entrant]) {
        self.jobs.insert((Reverse(all[job].priority), turn(cores, all[job].width, 0, 0.0, 1), job, cores));
    }

    fn next_job(&self) -> Option<usize> {
        self.jobs.first().map(|queued| queued.2)
    }

    fn turn(&self, all: &[Entrant]) -> Option<Turn> {
        Some(turn(self.cores, all[self.next_job()?].width, 0, self.handicap, 1))
    }
}

struct Namespace {
    cores: u64,
    handicap: f64,
    users: Vec<User>,
    order: BTreeSet<(Turn, usize)>,
}

impl Namespace {
    fn new(jobs: Vec<usize>, handicap: f64, all: &[Entrant]) -> Self {
        let parts = divide(jobs.into_iter(), |job| all[job].account.user);
        let handicaps = handicaps(parts.iter().map(|jobs| (all[jobs[0]].account.user_use, 1)).collect());
        let users = Vec::from_iter(parts.into_iter().zip(handicaps).map(|it| User::new(it.0, it.1, all)));
        let order =
            users.iter().zip(0..).filter_map(|(user, place)| Some((user.turn(all)?, place))).collect();
        Self { cores: users.iter().map(|user| user.cores).sum(), handicap, users, order }
    }

    fn turn(&self, all: &[Entrant]) -> Option<Turn> {
        let job = &all[self.users[self.order.first()?.1].next_job()?];
        Some(turn(self.cores, job.width, job.lead, self.handicap, job.account.weight))
    }

    fn take_turn(&mut self, all: &[Entrant], give: &mut impl FnMut(usize) -> bool) -> Option<()> {
        let place = self.order.pop_first()?.1;
        let user = &mut self.users[place];
        let (.., job, cores) = user.jobs.pop_first()?;
        if give(job) {
            self.cores += all[job].width;
            user.cores += all[job].width;
            user.queue(job, cores + all[job].width, all);
        }
        self.order.insert((user.turn(all)?, place));
        Some(())
    }
}

/// Offers one slot after another to the jobs, which are given oldest first. `give` gets the place of the job whose
/// turn it is. If it returns false, that job has no further turn.
pub fn take_turns(all: &[Entrant], mut give: impl FnMut(usize) -> bool) {
    let parts = divide(0..all.len(), |job| all[job].account.namespace);
    let accounts = parts.iter().map(|jobs| all[jobs[0]].account);
    let handicaps = handicaps(accounts.map(|it| (it.namespace_use, it.weight)).collect());
    let mut namespaces =
        Vec::from_iter(parts.into_iter().zip(handicaps).map(|it| Namespace::new(it.0, it.1, all)));
    let mut order = BTreeSet::from_iter(
        namespaces.iter().zip(0..).filter_map(|(it, place)| Some((it.turn(all)?, place))),
    );
    while let Some((_, place)) = order.pop_first() {
        let namespace: &mut Namespace = &mut namespaces[place];
        namespace.take_turn(all, &mut give);
        order.extend(namespace.turn(all).map(|turn| (turn, place)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn deal<const N: usize>(mut cores: u64, jobs: [(Account, i32); N]) -> [u64; N] {
        let all = jobs.map(|(account, priority)| Entrant { account, priority, width: 1, held: 0, lead: 0 });
        let mut dealt = [0; N];
        take_turns(&all, |job| {
            let has_room = cores > 0;
            (dealt[job], cores) = (dealt[job] + u64::from(has_room), cores.saturating_sub(1));
            has_room
        });
        dealt
    }

    #[test]
    fn use_comes_to_be_in_proportion_to_the_weights_on_any_grid() {
        for (cores, weights) in (1..=12).flat_map(|cores| [[3, 1], [1, 1], [2, 5]].map(|it| (cores, it))) {
            let (mut recent, mut used) = ([0.0; 2], [0; 2]);
            for _ in 0..2000 {
                let account = |at: usize| Account {
                    weight: weights[at],
                    namespace_use: recent[at],
                    ..Account::of(["a", "b"][at])
                };
                let dealt = deal(cores, [(account(0), 0), (account(1), 0)]);
                for at in 0..2 {
                    recent[at] += (dealt[at] as f64 - recent[at]) / 200.0;
                    used[at] += dealt[at];
                }
            }
            let ratio = used[0] as f64 / used[1] as f64 * f64::from(weights[1]) / f64::from(weights[0]);
            assert!((0.95..1.05).contains(&ratio), "{cores} cores, {weights:?}: {used:?}");
        }
    }

    #[test]
    fn a_light_user_goes_first_and_a_heavy_one_is_not_starved() {
        let heavy = Account { namespace_use: 100.0, ..Account::of("a") };
        assert_eq!(deal(100, [(heavy, 0), (Account::of("b"), 0)]), [25, 75]);
        let user = |user, user_use| Account { user, user_use, ..Account::of("a") };
        assert_eq!(deal(1, [(user("ann", 0.01), 0), (user("bob", 0.0), 0)]), [0, 1]);
    }

    #[test]
    fn neither_more_jobs_nor_a_priority_takes_from_another_user() {
        let [ann, bob] = ["ann", "bob"].map(|user| Account { user, ..Account::of("a") });
        assert_eq!(
            deal(16, [(ann, 9), (ann, 9), (ann, 0), (bob, 0), (Account::of("b"), 0)]),
            [2, 2, 0, 4, 8]
        );
    }
}

//! Each user's recent use, as the scheduler is to see it.

use std::{
    collections::{BTreeMap, BTreeSet},
    f64::consts::LN_2,
    time::Duration,
};

use covey_core::Moment;
use covey_proto::v1;

use crate::{
    JobSpec,
    state::{Context, Urgency, jobs::Jobs, peers::Peers},
};

const DEFAULT_HALF_LIFE: Duration = Duration::from_secs(24 * 3600);
/// The scheduler's figures stay the same for so long. Numbered tasks can change hands at no cost.
const HOLD: Duration = Duration::from_secs(2);
/// A splittable job loses what a thread has learnt when that moves. So beside one, they stay for this part of a half-life.
const LONG_HOLD_DIVISOR: u32 = 24;
/// Use below this is forgotten.
const LEAST_CORES: f64 = 1e-9;

#[derive(Default)]
pub(crate) struct RecentUse {
    /// By group, namespace and user: the mean number of cores, in which older use counts less.
    cores: BTreeMap<[String; 3], f64>,
    decayed: Moment,
    /// What the scheduler sees, by namespace and user, and since when.
    held: BTreeMap<String, BTreeMap<String, f64>>,
    held_since: Moment,
    /// The namespaces and users that had jobs then.
    rivals: BTreeSet<[String; 2]>,
}

fn half_life(peers: &Peers, group: &str) -> Duration {
    peers.groups().get(group).and_then(|group| group.spec.half_life).unwrap_or(DEFAULT_HALF_LIFE)
}

impl RecentUse {
    pub(super) fn resume(saved: Vec<v1::RecentUse>) -> Self {
        let cores = saved.into_iter().map(|it| ([it.group, it.namespace, it.user], it.cores)).collect();
        Self { cores, ..Self::default() }
    }

    pub(super) fn save(&self) -> Vec<v1::RecentUse> {
        let entry = |([group, namespace, user], cores): ([String; 3], f64)| v1::RecentUse {
            group,
            namespace,
            user,
            cores,
        };
        self.cores.clone().into_iter().map(entry).collect()
    }

    pub(super) fn add(&mut self, peers: &Peers, spec: &JobSpec, core_seconds: f64) {
        let key = [&spec.group, &spec.namespace, &spec.submitter].map(String::clone);
        *self.cores.entry(key).or_default() +=
            core_seconds * LN_2 / half_life(peers, &spec.group).as_secs_f64();
    }

    /// That of the job's namespace, and that of its submitter there.
    pub fn of(&self, spec: &JobSpec) -> (f64, f64) {
        let users = self.held.get(&spec.namespace);
        users.map_or((0.0, 0.0), |it| (it.values().sum(), it.get(&spec.submitter).copied().unwrap_or(0.0)))
    }

    pub(super) fn review(&mut self, cx: &mut Context, peers: &Peers, jobs: &Jobs) {
        let elapsed = cx.now - std::mem::replace(&mut self.decayed, cx.now);
        self.cores.retain(|[group, ..], cores| {
            *cores *= 0.5f64.powf(elapsed.div_duration_f64(half_life(peers, group)));
            *cores > LEAST_CORES
        });
        let rivals =
            jobs.under_way().map(|job| [&job.spec.namespace, &job.spec.submitter].map(String::clone));
        let is_same = std::mem::replace(&mut self.rivals, rivals.collect()) == self.rivals;
        let splittable =
            jobs.prepared().filter(|(job, work)| work.splittable().is_some() && !job.policy.suspended);
        let holds = splittable.map(|(job, _)| half_life(peers, &job.spec.group) / LONG_HOLD_DIVISOR);
        if is_same && cx.now < self.held_since + holds.fold(HOLD, Duration::max) {
            return;
        }
        (self.held, self.held_since) = (BTreeMap::new(), cx.now);
        for ([_, namespace, user], cores) in &self.cores {
            *self.held.entry(namespace.clone()).or_default().entry(user.clone()).or_default() += cores;
        }
        if self.rivals.len() > 1 {
            cx.reschedule(Urgency::NextTick);
        }
    }
}

//! Who has used the grid, hour by hour, and lately.
//!
//! A step's worker reports the total time of all its attempts so far, and the hub counts what is new in that. The
//! rows and the totals that they include are saved as one record. So a repeated report counts nothing, and a new
//! leader counts the time in which there was none. A splittable job is charged for the threads that it holds.

mod recent;
mod rows;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use bytes::Bytes;
use covey_core::{JobId, Moment, PeerKey};
use covey_proto::v1;

use self::rows::Rows;
pub(crate) use self::{recent::RecentUse, rows::Sums};
use super::{
    Context,
    jobs::{Job, Jobs, Life},
    peers::Peers,
};

/// How often splittable jobs are charged, and workers are looked after.
const ROUND: Duration = Duration::from_millis(250);
/// A worker with running attempts that says nothing for so long is taken for dead, until it speaks again.
const SILENCE: Duration = Duration::from_secs(10);
/// How long the total of a worker that has ended is kept for its late notes.
const ENDED: Duration = Duration::from_secs(60);
/// The same for one whose peer has left the job. That peer may only be asleep, and its worker then counts on.
const ABSENT: Duration = Duration::from_secs(30 * 24 * 3600);

struct Worker {
    job: JobId,
    counted: v1::WorkerTime,
    heard: Moment,
    /// Whether its peer has started another for the job.
    is_replaced: bool,
}

#[derive(Default)]
pub(crate) struct Accounts {
    pub rows: Rows,
    pub recent: RecentUse,
    /// Those that this hub has charged.
    pub namespaces: BTreeSet<String>,
    /// Rises with each charge.
    pub revision: u64,
    workers: BTreeMap<(PeerKey, u64), Worker>,
    last_round: Moment,
}

impl Accounts {
    pub fn resume(saved: v1::Accounts) -> Self {
        let mut accounts = Self { recent: RecentUse::resume(saved.recent), ..Self::default() };
        saved.rows.into_iter().for_each(|row| accounts.rows.open.add(row));
        for v1::CountedWorker { job, peer, time } in saved.workers {
            if let (Ok(peer), Some(counted)) = (covey_proto::peer_key(&peer), time) {
                let worker =
                    Worker { job: JobId::new(&job), counted, heard: Moment::ZERO, is_replaced: false };
                accounts.workers.insert((peer, counted.worker), worker);
            }
        }
        accounts
    }

    pub fn save(&self) -> v1::Accounts {
        let workers = self.workers.iter().map(|((peer, _), worker)| v1::CountedWorker {
            job: worker.job.to_string(),
            peer: Bytes::from_owner(peer.0.0),
            time: Some(worker.counted),
        });
        v1::Accounts {
            rows: self.rows.open.rows().collect(),
            workers: workers.collect(),
            recent: self.recent.save(),
        }
    }

    /// Takes the totals from a note of a step's worker.
    pub(super) fn handle_time(
        &mut self,
        now: Moment,
        peers: &Peers,
        job: &Job,
        peer: PeerKey,
        time: v1::WorkerTime,
    ) {
        if !self.workers.contains_key(&(peer, time.worker)) {
            let on_peer = self.workers.range_mut((peer, 0)..=(peer, u64::MAX));
            on_peer.for_each(|(_, earlier)| earlier.is_replaced |= earlier.job == job.id);
        }
        let new =
            || Worker { job: job.id.clone(), counted: Default::default(), heard: now, is_replaced: false };
        let worker = self.workers.entry((peer, time.worker)).or_insert_with(new);
        // Notes travel by two ways, so an older one can come later.
        if time.note <= worker.counted.note {
            return;
        }
        (worker.heard, worker.is_replaced) = (now, false);
        let before = std::mem::replace(&mut worker.counted, time);
        let since = |now: u64, then: u64| now.wrapping_sub(then) as i64;
        let (ran, lost) =
            (since(time.ran_micros, before.ran_micros), since(time.lost_micros, before.lost_micros));
        self.charge(peers, job, peer, ran, lost);
    }

    pub(super) fn tick(&mut self, cx: &mut Context, peers: &Peers, jobs: &Jobs) {
        let elapsed = cx.now - self.last_round;
        if elapsed < ROUND {
            return;
        }
        self.last_round = cx.now;
        let works = |peer: &PeerKey| peers.sessions().get(peer).is_some_and(|it| it.status.pause.is_none());
        for (job, _) in jobs.prepared().filter(|(_, work)| work.splittable().is_some()) {
            for (peer, slots) in job.slots().iter().filter(|(peer, _)| works(peer)) {
                self.charge(peers, job, *peer, elapsed.as_micros() as i64 * slots.len() as i64, 0);
            }
        }
        self.review_workers(cx.now, peers, jobs);
        self.recent.review(cx, peers, jobs);
    }

    /// What a worker that has gone was running is lost. If it comes back, its next note takes that back.
    fn review_workers(&mut self, now: Moment, peers: &Peers, jobs: &Jobs) {
        let mut losses = Vec::new();
        self.workers.retain(|(peer, _), Worker { job, counted, heard, is_replaced }| {
            let Some(job) = jobs.get(job).and_then(Life::job) else { return now < *heard + ENDED };
            // A redirected peer sends a note only when it has news.
            let is_quiet = !*is_replaced && peers.sessions().get(peer).is_some_and(|it| it.is_redirected);
            if counted.unsaved_micros > 0 && (!job.has_peer(*peer) || now >= *heard + SILENCE && !is_quiet) {
                let lost = std::mem::take(&mut counted.unsaved_micros);
                counted.lost_micros = counted.lost_micros.wrapping_add(lost);
                losses.push((job, *peer, lost as i64));
            }
            now < *heard + ENDED || !*is_replaced && (job.has_peer(*peer) || now < *heard + ABSENT)
        });
        losses.into_iter().for_each(|(job, peer, lost)| self.charge(peers, job, peer, 0, lost));
    }

    /// The times are those of single slots.
    fn charge(&mut self, peers: &Peers, job: &Job, peer: PeerKey, ran_micros: i64, lost_micros: i64) {
        if (ran_micros, lost_micros) == (0, 0) {
            return;
        }
        let (spec, needs) = (&job.spec, job.owner.step().map(|step| &step.needs));
        let [cores, gpus] =
            needs.map_or([1, 0], |it| [it.amounts.cores, it.gpus.count].map(|count| count as i64));
        let core_micros = ran_micros.saturating_mul(cores);
        self.rows.open.add(v1::UsageRow {
            hour: self.rows.hour,
            namespace: spec.namespace.clone(),
            user: spec.submitter.clone(),
            peer: peers.name(peer).into(),
            core_micros,
            gpu_micros: ran_micros.saturating_mul(gpus),
            lost_micros: lost_micros.saturating_mul(cores),
        });
        let is_own =
            peers.groups().values().any(|it| it.spec.owners.contains(&spec.namespace) && it.has_member(peer));
        if !is_own {
            self.recent.add(peers, spec, core_micros.max(0) as f64 / 1e6);
        }
        if !self.namespaces.contains(&spec.namespace) {
            self.namespaces.insert(spec.namespace.clone());
        }
        self.revision += 1;
    }
}

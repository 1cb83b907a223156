//! Giving threads to jobs. Each job makes a request of [`covey_core::scheduler`], and then gets what that decides.

mod among_peers;
mod eligibility;
mod standing;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use covey_core::{
    JobId, PeerKey,
    matchmaking::Account,
    scheduler::{Capacity, Need, Request, Slots, Workload, schedule},
};

pub(crate) use self::among_peers::Scope;
pub(super) use self::among_peers::{handle_match, send_requests};
use self::{eligibility::Supply, standing::Standing};
use super::{
    Context,
    accounts::RecentUse,
    flows::{Welcome, peers_of},
    jobs::{End, Job, Jobs, Life, Owner, Tasks, Work},
    peers::Peers,
};
use crate::Wait;

/// What the scheduler has decided for one job.
struct Decision {
    job: JobId,
    slots: Slots,
    /// Why it would have none.
    wait: Wait,
    wants_threads: bool,
    /// For a step in its tail: the threads that its promoted jobs would get together, if there were one more.
    promotion_threads: usize,
    /// For a step whose peers are found among themselves.
    scope: Option<Scope>,
}

/// The peers that their owners have work for, each with how long the tasks of others may go on there.
type WantedBack = BTreeMap<PeerKey, Duration>;

/// The peers that could run a job.
pub(super) fn fitting_peers(peers: &Peers, job: &Job, work: &Work) -> BTreeSet<PeerKey> {
    Supply::new(peers, true).eligible(job, work).unwrap_or_default()
}

pub(super) fn run(cx: &mut Context, peers: &Peers, recent: &RecentUse, jobs: &mut Jobs) {
    if jobs.prepared().next().is_none() {
        return;
    }
    let supply = Supply::new(peers, jobs.prepared().any(|(job, _)| job.owner.step().is_some()));
    let (decisions, wanted_back) = decide(&supply, peers, recent, jobs);
    for decision in decisions {
        apply(cx, (&supply, &wanted_back), peers, jobs, decision);
    }
    jobs.send_grants(cx);
}

fn decide(supply: &Supply, peers: &Peers, recent: &RecentUse, jobs: &Jobs) -> (Vec<Decision>, WantedBack) {
    let mut oldest_first = Vec::from_iter(jobs.lives().filter_map(|life| Some((life, life.prepared()?))));
    oldest_first.sort_by_key(|(_, (job, _))| job.spec.created);
    let (mut requests, mut waits, mut scopes) = (Vec::new(), Vec::new(), Vec::new());
    for (life, (job, work)) in &oldest_first {
        let eligible = supply.eligible(job, work);
        waits.push(eligible.as_ref().err().cloned());
        let eligible = eligible.ok().filter(|_| life.wants_threads()).unwrap_or_default();
        let mut request = request((supply, recent), jobs, job, work, eligible);
        scopes.push(among_peers::narrow(peers, job, work, &mut request));
        requests.push(request);
    }
    merge_unknown_users(&mut requests);
    // A step that yields ranks between its own priority and the next lower one.
    for (request, (_, (_, work))) in requests.iter_mut().zip(&oldest_first) {
        let yields = matches!(&work.tasks, Tasks::Numbered(tasks) if tasks.yields);
        request.priority = request.priority.saturating_mul(2).saturating_sub(yields.into());
    }
    let licences = peers.groups().iter().flat_map(|(name, group)| {
        group.spec.licences.iter().map(|(licence, count)| ((name.as_str(), licence.as_str()), *count))
    });
    let capacity = Capacity {
        threads: supply.threads.clone(),
        memory: peers.sessions().iter().filter_map(|(peer, it)| Some((*peer, it.status.memory?))).collect(),
        offers: &supply.offers,
        licences: licences.collect(),
    };
    let jobs_in_order = Vec::from_iter(oldest_first.iter().map(|(_, prepared)| *prepared));
    let promotion_threads = threads_for_promotions(&capacity, &jobs_in_order, &requests);

    let slots = schedule(capacity, &requests);
    let standing = Standing::new(&requests, &slots);
    let (queue, wanted_back) = (standing.queue(), standing.wanted_back(supply));
    let waits = waits.into_iter().zip(queue).map(|(wait, queued)| wait.unwrap_or(Wait::Busy(queued)));
    let outcomes = slots.into_iter().zip(waits).zip(scopes);
    let decisions =
        oldest_first.iter().zip(outcomes).map(|((life, (job, _)), ((slots, wait), scope))| Decision {
            scope,
            job: job.id.clone(),
            slots,
            wait,
            wants_threads: life.wants_threads(),
            promotion_threads: promotion_threads.get(&job.id).copied().unwrap_or(0),
        });
    (decisions.collect(), wanted_back)
}

/// A job without a submitter may be anybody's. So if its priority differs from another's in its namespace, that
/// namespace counts as one user, among whose jobs the priorities decide.
fn merge_unknown_users(requests: &mut [Request]) {
    let unknown = requests.iter().filter(|it| it.account.user.is_empty());
    let priorities = BTreeMap::from_iter(unknown.map(|it| (it.account.namespace, it.priority)));
    let differs =
        |it: &&Request| priorities.get(it.account.namespace).is_some_and(|other| *other != it.priority);
    let merged = BTreeSet::from_iter(requests.iter().filter(differs).map(|it| it.account.namespace));
    for Request { account, .. } in requests.iter_mut().filter(|it| merged.contains(it.account.namespace)) {
        (account.user, account.user_use) = ("", 0.0);
    }
}

/// Schedules as if each step in its tail had one more promoted job, and adds up what its promoted jobs would get.
/// So a step may promote for threads that are idle, and also for its fair share of those that other jobs use.
fn threads_for_promotions(
    capacity: &Capacity,
    jobs: &[(&Job, &Work)],
    requests: &[Request],
) -> BTreeMap<JobId, usize> {
    let no_slots = Slots::new();
    let is_in_tail = |work: &Work| matches!(&work.tasks, Tasks::Numbered(tasks) if tasks.promoter.is_in_tail);
    let (mut steps, mut trials) = (Vec::new(), Vec::new());
    for ((job, _), request) in jobs.iter().zip(requests).filter(|((_, work), _)| is_in_tail(work)) {
        let mut peers = request.peers.clone();
        peers.retain(|peer| job.slots().len() < request.max_peers || job.has_peer(*peer));
        let workload = Workload::Splittable(Need::default());
        trials.push(Request { peers, current: &no_slots, announced: &no_slots, workload, ..*request });
        steps.push(*job);
    }
    if steps.is_empty() {
        return BTreeMap::new();
    }
    let slots = schedule(capacity.clone(), &[requests, &trials].concat());
    let threads = Vec::from_iter(slots.iter().map(|slots| slots.values().map(Vec::len).sum::<usize>()));
    let (real, of_trials) = threads.split_at(requests.len());

    let place = |job: &Job| job.owner.step().map(|step| (step.flow.clone(), step.index));
    let mut of_promoted = BTreeMap::<_, usize>::new();
    for ((job, _), threads) in jobs.iter().zip(real).filter(|((job, _), _)| job.owner.promotion().is_some()) {
        *of_promoted.entry(place(job)).or_default() += threads;
    }
    let total = |(step, threads): (&&Job, &usize)| {
        (step.id.clone(), threads + of_promoted.get(&place(step)).unwrap_or(&0))
    };
    steps.iter().zip(of_trials).map(total).collect()
}

fn request<'a>(
    (supply, recent): (&'a Supply, &RecentUse),
    jobs: &Jobs,
    job: &'a Job,
    work: &'a Work,
    mut peers: BTreeSet<PeerKey>,
) -> Request<'a> {
    let workload = match (&work.tasks, job.owner.step()) {
        (Tasks::Numbered(tasks), Some(step)) => {
            peers.retain(|peer| !tasks.is_suspect(*peer));
            Workload::Numbered {
                needs: &step.needs,
                wanted: &tasks.demand,
                occupied: &tasks.occupied,
                cached: &tasks.cached,
            }
        }
        _ => Workload::Splittable(work.footprint.need()),
    };
    // A flow's limit on peers holds for its step and the step's promoted tasks together.
    if let (Owner::Task(step, _), Some(most)) = (&job.owner, job.policy.max_peers) {
        let in_use = peers_of(jobs, &step.flow);
        let more = Vec::from_iter(peers.difference(&in_use).take(most.saturating_sub(in_use.len())).copied());
        peers.retain(|peer| in_use.contains(peer) || more.contains(peer));
    }
    let (share, (namespace_use, user_use)) = (supply.share(job), recent.of(&job.spec));
    let (namespace, user) = (&job.spec.namespace, &job.spec.submitter);
    Request {
        account: Account { namespace, user, weight: share.weight, namespace_use, user_use },
        cap: share.max_cores,
        owned: supply.owned_by(namespace),
        group: &job.spec.group,
        priority: job.policy.priority,
        max_peers: job.policy.max_peers.unwrap_or(usize::MAX),
        peers,
        current: job.slots(),
        announced: &job.overlay.announced,
        workload,
    }
}

fn apply(
    cx: &mut Context,
    (supply, wanted_back): (&Supply, &WantedBack),
    peers: &Peers,
    jobs: &mut Jobs,
    mut decision: Decision,
) {
    let is_preparing = matches!(jobs.get(&decision.job), Some(Life::Preparing { .. }));
    let Some((job, work)) = jobs.prepared_mut(&decision.job) else { return };
    if let Tasks::Numbered(tasks) = &mut work.tasks {
        let group = supply.group_for(job).ok().filter(|_| !is_preparing);
        let is_guest = |peer: PeerKey| !supply.owned_by(&job.spec.namespace).contains(&peer);
        tasks.give_way(cx, job, &decision.slots, |peer| {
            wanted_back.get(&peer).copied().filter(|_| is_guest(peer))
        });
        let welcome = |peer| match () {
            () if job.barred.contains(&peer) || !group.is_some_and(|group| group.has_member(peer)) => {
                Welcome::No
            }
            () if decision.wants_threads
                && (supply.threads.contains_key(&peer) || supply.finishing.contains(&peer)) =>
            {
                Welcome::Yes
            }
            () => Welcome::UntilEvicted,
        };
        tasks.keep_busy_peers(cx, job, &mut decision.slots, welcome);
        tasks.promoter.available_threads = decision.promotion_threads;
    }
    job.set_slots(cx, work, peers, decision.slots);
    job.overlay.announced.clear();
    among_peers::follow(cx, job, work, decision.scope);
    if std::mem::replace(&mut job.wait, decision.wait) != job.wait && job.slots().is_empty() {
        cx.announce_job(&job.id);
    }
    // A job that is being checked may have its answer already.
    if decision.wants_threads && job.is_hopeless() {
        let why = job.trouble.clone().unwrap_or_default();
        if matches!(jobs.get(&decision.job), Some(Life::Working { .. })) {
            jobs.end(cx, &decision.job, End::Broken(why));
        }
    }
}

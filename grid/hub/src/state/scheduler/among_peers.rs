//! For groups whose peers find where tasks run: sending the requests, and hearing where they have ended.

use std::collections::BTreeSet;

use covey_core::{
    Digest, JobId, PeerKey, Resources,
    matchmaking::{
        Counts, Search, Start,
        pushing::{MAX_EXCLUDED, Push, short_name},
    },
    scheduler::Request,
};
use covey_proto::{
    Malformed,
    v1::{self, to_peer::Body},
};

use crate::state::{
    Context, Urgency,
    jobs::{Job, Jobs, Tasks, Work},
    peers::Peers,
};

/// The peers that may run a step, as of the last schedule.
pub(crate) struct Scope {
    needs: Resources,
    fitting: BTreeSet<PeerKey>,
    /// Those that are large enough, but lack a label or the like.
    excluded: Vec<u32>,
}

/// If the step's peers are to be found among themselves, this narrows its request to those that have been.
pub(super) fn narrow(
    peers: &Peers,
    job: &Job,
    work: &Work,
    Request { peers: eligible, owned, .. }: &mut Request,
) -> Option<Scope> {
    let group = peers.groups().get(&job.spec.group).filter(|group| group.matches_among_peers())?;
    let (Tasks::Numbered(tasks), Some(step)) = (&work.tasks, job.owner.step()) else { return None };
    let needs = Resources::from(&step.needs.amounts);
    // Tasks without cores take no room, and a batch's last tasks are due whole peers that no request would ask for.
    if needs.cores() == 0 || tasks.promoter.is_in_tail {
        return None;
    }
    let unfit = group
        .overlay
        .members()
        .iter()
        .filter(|(peer, it)| it.resources.covers(needs) && !eligible.contains(peer));
    let excluded = Vec::from_iter(unfit.map(|(peer, _)| short_name(*peer)).take(MAX_EXCLUDED + 1));
    if excluded.len() > MAX_EXCLUDED {
        return None;
    }
    let fitting = eligible.clone();
    let is_found = |peer| tasks.search.as_deref().is_some_and(|(search, _)| search.admits(peer));
    // The time until an owner gets its peers back must not start anew with each request.
    eligible.retain(|peer| {
        owned.contains(peer)
            || is_found(*peer)
            || job.has_peer(*peer)
            || job.overlay.announced.contains_key(peer)
    });
    Some(Scope { needs, fitting, excluded })
}

/// Call it after each schedule.
pub(super) fn follow(cx: &Context, job: &Job, work: &mut Work, scope: Option<Scope>) {
    let Tasks::Numbered(tasks) = &mut work.tasks else { return };
    let before = tasks.search.take();
    tasks.search = scope.map(|scope| {
        let mut search = before.map_or_else(Search::default, |kept| kept.0);
        search.handle_slots(
            cx.now,
            &Counts::from_iter(job.slots().iter().map(|(peer, slots)| (*peer, slots.len()))),
        );
        Box::new((search, scope))
    });
}

pub(in crate::state) fn send_requests(cx: &mut Context, peers: &Peers, jobs: &mut Jobs) {
    for (job, work) in jobs.all_prepared_mut() {
        let Tasks::Numbered(tasks) = &mut work.tasks else { continue };
        let Some(((search, scope), group)) =
            tasks.search.as_deref_mut().zip(peers.groups().get(&job.spec.group))
        else {
            continue;
        };
        let may_grow = search.lacking(tasks.demand.slots) > 0
            && job.policy.max_peers.is_none_or(|most| job.slots().len() < most);
        let others = Vec::from_iter(
            scope.fitting.iter().copied().take_while(|_| may_grow).filter(|peer| !search.admits(*peer)),
        );
        for (id, start) in search.poll_requests(cx.now, tasks.demand.slots, others.len()) {
            let any = fastrand::choice(&others).copied();
            let first = match start {
                Start::Owner => {
                    group.overlay.owner(scope.needs, PeerKey(Digest::of(&fastrand::u64(..).to_le_bytes())))
                }
                Start::Fitting => any,
                Start::Hub => {
                    search.handle_match(cx.now, id, any);
                    cx.reschedule(Urgency::NextTick);
                    continue;
                }
            };
            let (needs, excluded) = (scope.needs, scope.excluded.clone());
            let push = Push { job: job.id.clone(), id, needs, excluded, visited: Vec::new(), best: None };
            let message = v1::ToPeer {
                group: job.spec.group.clone(),
                body: Some(Body::Push(Box::new(push.into()))),
                job: String::new(),
            };
            first.into_iter().for_each(|peer| cx.send_if_room(peer, message.clone()));
        }
    }
}

pub(in crate::state) fn handle_match(
    cx: &mut Context,
    jobs: &mut Jobs,
    found: v1::Match,
) -> Result<(), Malformed> {
    let run_node =
        (!found.run_node.is_empty()).then(|| covey_proto::peer_key(&found.run_node)).transpose()?;
    if let Some((_, Work { tasks: Tasks::Numbered(tasks), .. })) = jobs.prepared_mut(&JobId::new(&found.job))
        && let Some((search, scope)) = tasks.search.as_deref_mut()
    {
        let is_usable = |peer: &PeerKey| scope.fitting.contains(peer) && !tasks.demand.shunned.contains(peer);
        if search.handle_match(cx.now, found.id, run_node.filter(is_usable)) {
            cx.reschedule(Urgency::NextTick);
        }
    }
    Ok(())
}

//! What the hub tells of a peer, which takes the word of its session, its jobs and its flows together.

use covey_core::PeerKey;

use super::{
    State,
    flows::{Flow, Flows},
    jobs::{Job, Jobs, Tasks, Work},
    peers::Peers,
};
use crate::{PeerReport, Site};

const MAX_TROUBLES: usize = 4;

/// The threads that a job takes on a peer. A slot of a numbered task may be several.
pub(super) fn threads_on(job: &Job, work: &Work, peer: PeerKey) -> usize {
    let width = match (&work.tasks, job.owner.step()) {
        (Tasks::Numbered(_), Some(step)) => step.needs.amounts.cores as usize,
        _ => 1,
    };
    job.slots().get(&peer).map_or(0, Vec::len) * width
}

/// `None` unless the peer is connected.
pub(crate) fn peer(State { peers, jobs, flows, dispatch, .. }: &State, peer: PeerKey) -> Option<PeerReport> {
    let session = peers.sessions().get(&peer)?;
    Some(PeerReport {
        threads: session.allowed_threads(),
        speed: session.speed,
        busy_threads: jobs.prepared().map(|(job, work)| threads_on(job, work, peer)).sum(),
        has_jobs: jobs.under_way().any(|job| job.has_peer(peer)),
        troubles: troubles(jobs, flows, peer),
        address: session.address.clone(),
        segment: session.traits.segment,
        role: dispatch.root.role(peer),
        version: session.version.clone(),
        unix_seconds: session.unix_seconds(),
        node_status: session.status.clone(),
    })
}

/// Operators see these and may read no job, so they hold nothing that a job's programs said.
fn troubles(jobs: &Jobs, flows: &Flows, peer: PeerKey) -> Vec<String> {
    let unfit = jobs.under_way().filter_map(|job| job.unfit.get(&peer));
    let unfit = unfit.map(|(_, why)| format!("It cannot take a job for now: {why}."));
    let is_excluded =
        |flow: &&Flow| flow.log.exclusions.iter().any(|it| !it.is_faulty && it.peer[..] == peer.0.0);
    let excluded = flows.iter().filter(is_excluded).map(|flow| {
        let job = format!("the job {} of the namespace {}", flow.id, flow.spec.namespace);
        format!("It failed tasks that succeeded on other peers, so it gets no more of {job}.")
    });
    unfit.chain(excluded).take(MAX_TROUBLES).collect()
}

/// The connected peers that take isolation plans.
pub(crate) fn sites(peers: &Peers, jobs: &Jobs) -> Vec<Site> {
    let planned = peers.sessions().iter().filter(|(_, session)| session.status.capabilities.is_some());
    let site = planned.map(|(peer, session)| {
        // Evicted tasks keep their place until they have had their notice.
        let has_tasks = || jobs.under_way().any(|job| job.has_peer(*peer));
        let admission = peers.roster().get(peer).filter(|it| !it.cordoned || has_tasks());
        Site {
            key: *peer,
            groups: admission.map(|it| it.groups.clone()).unwrap_or_default(),
            node_status: session.status.clone(),
        }
    });
    site.collect()
}

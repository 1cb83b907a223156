//! What the hub tells operators of itself and of its groups.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    time::Duration,
};

use covey_core::{Moment, PeerKey, Totals};
use covey_proto::{
    counters::BYTES_DIRECT,
    v1::{self, from_peer::Body},
};
use prost::Message;

use super::{Refusal, jobs::Jobs, peers::Peers, reports::threads_on, throttle::Throttle};
use crate::Phase;

/// An open tunnel carries a ping more often than this.
const TUNNEL_SILENCE: Duration = Duration::from_secs(25);
/// Enough for the densest topologies but a large complete one, and well within a message.
const MAX_LINKS: usize = 100_000;

type Counts = BTreeMap<&'static str, u64>;

/// The names in its maps come from fixed lists, but for `work`, which has 32 at most.
#[derive(Clone, Debug, Default)]
pub struct Census {
    pub peers: Counts,
    pub threads: Counts,
    /// Unfinished ones. Each step of a flow counts.
    pub jobs: Counts,
    /// This and the rest are totals since the hub started.
    pub traffic: Counts,
    pub work: BTreeMap<String, u64>,
    pub sessions_opened: u64,
    pub failed_enrolments: u64,
}

#[derive(Default)]
pub(crate) struct Meters {
    traffic: Counts,
    work: Totals,
    /// When a frame last passed between two peers, with the lower key first.
    tunnels: BTreeMap<[PeerKey; 2], Moment>,
    swept: Moment,
    failed_enrolments: u64,
    throttle: Throttle,
}

impl Meters {
    pub fn count_message(&mut self, message: &v1::FromPeer) {
        let kind = match &message.body {
            Some(Body::Heartbeat(heartbeat)) => {
                let counters = heartbeat.jobs.iter().flat_map(|inventory| &inventory.counters);
                counters.for_each(|counters| self.work.merge(&counters.amounts));
                "heartbeats"
            }
            Some(Body::Update(_) | Body::Note(_)) => "tasks",
            Some(Body::Relay(_)) => "relayed",
            Some(Body::Cast(_) | Body::Multicast(_)) => "groupcast",
            Some(Body::Reduction(_)) => "aggregation",
            _ => "control",
        };
        *self.traffic.entry(kind).or_default() += message.encoded_len() as u64;
    }

    pub fn note_tunnel(&mut self, now: Moment, [a, b]: [PeerKey; 2]) {
        if now > self.swept + TUNNEL_SILENCE {
            self.tunnels.retain(|_, last| now < *last + TUNNEL_SILENCE);
            self.swept = now;
        }
        self.tunnels.insert([a.min(b), a.max(b)], now);
    }

    fn traffic(&self) -> Counts {
        let direct = self.work.amounts().get(BYTES_DIRECT).copied().unwrap_or(0);
        self.traffic.clone().into_iter().chain([("direct", direct)]).collect()
    }

    pub fn count_traffic(&mut self, kind: &'static str, bytes: u64) {
        *self.traffic.entry(kind).or_default() += bytes;
    }

    pub fn allow_enrolment(&self, now: Moment, from: Option<IpAddr>) -> Result<(), Refusal> {
        self.throttle.wait(now, from).map_or(Ok(()), |wait| Err(Refusal::Throttled(wait)))
    }

    pub fn handle_failed_enrolment(&mut self, now: Moment, from: Option<IpAddr>) {
        self.failed_enrolments += 1;
        self.throttle.handle_failure(now, from);
    }

    pub fn census(&self, peers: &Peers, jobs: &Jobs) -> Census {
        let peer_states = peers.roster().iter().map(|(peer, admission)| match peers.sessions().get(peer) {
            None => "offline",
            Some(_) if admission.cordoned => "cordoned",
            Some(session) if session.status.pause.is_some() => "paused",
            Some(_) => "ready",
        });
        let job_states = jobs.lives().filter(|life| life.job().is_some()).map(|life| match life.phase() {
            Phase::Preparing => "preparing",
            Phase::Waiting(_) => "waiting",
            Phase::Running | Phase::Checking => "running",
            Phase::Suspended | Phase::Overdue | Phase::Finished(_) => "suspended",
        });
        let offered = peers.sessions().values().map(|session| session.threads as u64).sum();
        let busy = jobs
            .prepared()
            .flat_map(|(job, work)| job.slots().keys().map(|peer| threads_on(job, work, *peer)));
        Census {
            peers: count(&["ready", "paused", "cordoned", "offline"], peer_states),
            threads: [("offered", offered), ("busy", busy.sum::<usize>() as u64)].into(),
            jobs: count(&["preparing", "waiting", "running", "suspended"], job_states),
            traffic: self.traffic(),
            work: self.work.amounts().clone(),
            sessions_opened: peers.sessions_opened(),
            failed_enrolments: self.failed_enrolments,
        }
    }

    /// A group's members, and the links between them.
    pub fn survey(&self, now: Moment, peers: &Peers, group: &str) -> Option<v1::Survey> {
        let overlay = &peers.groups().get(group)?.overlay;
        let places = BTreeMap::from_iter(overlay.members().keys().zip(0..));
        let open = self.tunnels.iter().filter(|(_, last)| now < **last + TUNNEL_SILENCE);
        let relayed = BTreeSet::from_iter(open.map(|(pair, _)| *pair));
        let link = |pair: [PeerKey; 2]| {
            let (first, second) = (*places.get(&pair[0])?, *places.get(&pair[1])?);
            Some(v1::SurveyedLink { first, second, relayed: relayed.contains(&pair) })
        };
        let pairs = relayed.iter().copied().chain(overlay.pairs().filter(|pair| !relayed.contains(pair)));
        Some(v1::Survey {
            peers: overlay.members().keys().map(|peer| peers.name(*peer).into()).collect(),
            links: pairs.filter_map(link).take(MAX_LINKS).collect(),
            traffic: self.traffic().into_iter().map(|(kind, bytes)| (kind.into(), bytes)).collect(),
        })
    }
}

/// Every name is counted, even one that never comes up.
fn count(names: &[&'static str], found: impl Iterator<Item = &'static str>) -> Counts {
    let mut counts = Counts::from_iter(names.iter().map(|name| (*name, 0)));
    found.for_each(|name| *counts.entry(name).or_default() += 1);
    counts
}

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
use tonic::Status;

use super::State;
use crate::{Phase, throttle::Throttle};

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
pub(super) struct Meters {
    traffic: Counts,
    pub work: Totals,
    /// When a frame last passed between two peers, with the lower key first.
    tunnels: BTreeMap<[PeerKey; 2], Moment>,
    swept: Moment,
    failed_enrolments: u64,
    throttle: Throttle,
}

impl Meters {
    pub fn count_message(&mut self, message: &v1::FromPeer) {
        let kind = match message.body {
            Some(Body::Heartbeat(_)) => "heartbeats",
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
}

fn tally<const N: usize>(names: [&'static str; N], places: impl Iterator<Item = usize>) -> Counts {
    let mut counts = [0; N];
    places.for_each(|place| counts[place] += 1);
    names.into_iter().zip(counts).collect()
}

impl State {
    pub fn count_traffic(&mut self, kind: &'static str, bytes: u64) {
        *self.meters.traffic.entry(kind).or_default() += bytes;
    }

    pub fn allow_enrolment(&self, from: Option<IpAddr>) -> Result<(), Status> {
        self.meters.throttle.wait(self.now, from).map_or(Ok(()), |wait| {
            let seconds = wait.as_secs() + 1;
            Err(Status::resource_exhausted(format!(
                "too many joins from this address failed; try again in {seconds} s"
            )))
        })
    }

    pub fn handle_failed_enrolment(&mut self, from: Option<IpAddr>) {
        self.meters.failed_enrolments += 1;
        self.meters.throttle.handle_failure(self.now, from);
    }

    pub fn census(&self) -> Census {
        let peers = self.roster.iter().map(|(key, admission)| match self.sessions.get(key) {
            None => 3,
            Some(_) if admission.cordoned => 2,
            Some(session) => session.node_status.pause.is_some().into(),
        });
        let jobs = self.jobs.values().map(|job| match job.phase {
            Phase::Preparing => 0,
            Phase::Waiting(_) => 1,
            Phase::Running | Phase::Checking => 2,
            _ => 3,
        });
        let offered = self.sessions.values().map(|session| session.threads as u64).sum();
        let busy = self
            .jobs
            .values()
            .flat_map(|job| job.lanes.values().map(|it| (it.len() * job.lane_width()) as u64))
            .sum();
        Census {
            peers: tally(["ready", "paused", "cordoned", "offline"], peers),
            threads: [("offered", offered), ("busy", busy)].into(),
            jobs: tally(["preparing", "waiting", "running", "suspended"], jobs),
            traffic: self.meters.traffic(),
            work: self.meters.work.amounts().clone(),
            sessions_opened: self.sessions_opened,
            failed_enrolments: self.meters.failed_enrolments,
        }
    }

    pub fn survey(&self, group: &str) -> Option<v1::Survey> {
        let overlay = &self.groups.get(group)?.overlay;
        let places = BTreeMap::from_iter(overlay.members().keys().zip(0..));
        let open = self.meters.tunnels.iter().filter(|(_, last)| self.now < **last + TUNNEL_SILENCE);
        let relayed = BTreeSet::from_iter(open.map(|(pair, _)| *pair));
        let link = |pair: [PeerKey; 2]| {
            let (first, second) = (*places.get(&pair[0])?, *places.get(&pair[1])?);
            Some(v1::SurveyedLink { first, second, relayed: relayed.contains(&pair) })
        };
        let pairs = relayed.iter().copied().chain(overlay.pairs().filter(|pair| !relayed.contains(pair)));
        let name = |key| self.roster.get(key).map(|admission| admission.name.clone()).unwrap_or_default();
        Some(v1::Survey {
            peers: overlay.members().keys().map(name).collect(),
            links: pairs.filter_map(link).take(MAX_LINKS).collect(),
            traffic: self.meters.traffic().into_iter().map(|(kind, bytes)| (kind.into(), bytes)).collect(),
        })
    }
}

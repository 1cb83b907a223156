//! Which peers may run a job, or why none may.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use covey_core::{
    PeerKey,
    matchmaking::{Amounts, GPUS, Gpu, Needs, Offer},
};
use covey_proto::v1;

use crate::{
    Absence, Share, Wait,
    state::{
        jobs::{Job, Tasks, Work},
        peers::{Group, Peers},
    },
};

/// What the connected peers that are not cordoned have for jobs.
pub(super) struct Supply<'a> {
    peers: &'a Peers,
    pub threads: BTreeMap<PeerKey, usize>,
    /// Those of the peers that are not paused.
    pub offers: BTreeMap<PeerKey, Offer>,
    /// The cordoned peers whose running tasks may go on.
    pub finishing: BTreeSet<PeerKey>,
    /// The peers that each namespace owns, and for each such peer how long its owners wait for the tasks of others.
    owned: BTreeMap<&'a str, BTreeSet<PeerKey>>,
    pub reclaim_after: BTreeMap<PeerKey, Duration>,
}

impl<'a> Supply<'a> {
    /// Offers are costly to make, and only the jobs of flows need them.
    pub fn new(peers: &'a Peers, with_offers: bool) -> Self {
        let (threads, offers, finishing, owned, reclaim_after) = Default::default();
        let mut supply = Self { peers, threads, offers, finishing, owned, reclaim_after };
        for Group { spec, overlay, .. } in peers.groups().values() {
            for (owner, peer) in
                spec.owners.iter().flat_map(|it| overlay.members().keys().map(move |peer| (it, *peer)))
            {
                supply.owned.entry(owner).or_default().insert(peer);
                let shortest = supply.reclaim_after.entry(peer).or_insert(spec.reclaim_after);
                *shortest = spec.reclaim_after.min(*shortest);
            }
        }
        for (peer, session) in peers.sessions() {
            let Some(admission) = peers.roster().get(peer) else { continue };
            if admission.cordoned {
                supply.finishing.extend(admission.finishes_tasks.then_some(*peer));
                continue;
            }
            let threads = session.allowed_threads().min(admission.max_threads.unwrap_or(usize::MAX));
            supply.threads.insert(*peer, threads);
            if with_offers && session.status.pause.is_none() {
                supply.offers.extend(offer(peers, *peer, threads).map(|offer| (*peer, offer)));
            }
        }
        supply
    }

    pub fn owned_by(&self, namespace: &str) -> &BTreeSet<PeerKey> {
        static NONE: BTreeSet<PeerKey> = BTreeSet::new();
        self.owned.get(namespace).unwrap_or(&NONE)
    }

    pub fn share(&self, job: &Job) -> Share {
        let listed =
            self.peers.groups().get(&job.spec.group).and_then(|it| it.spec.shares.get(&job.spec.namespace));
        listed.copied().unwrap_or(Share { weight: 1, max_cores: None })
    }

    /// The group that a job may run in, or why there is none.
    pub fn group_for(&self, job: &Job) -> Result<&'a Group, Wait> {
        let group = self.peers.groups().get(&job.spec.group).ok_or(Wait::NoGroup)?;
        let is_allowed = group.spec.namespaces.as_ref().is_none_or(|it| it.contains(&job.spec.namespace));
        is_allowed.then_some(group).ok_or(Wait::Forbidden)
    }

    pub fn eligible(&self, job: &Job, work: &Work) -> Result<BTreeSet<PeerKey>, Wait> {
        let group = self.group_for(job)?;
        let needs = job.owner.step().map(|step| &step.needs);
        if let Some(wait) = needs.and_then(|needs| lacking_licence(needs, group)) {
            return Err(wait);
        }
        let cores = needs.map_or(1, |needs| needs.amounts.cores);
        if let Some(cap) = self.share(job).max_cores.filter(|cap| *cap < cores) {
            let why = format!(
                "needs {cores} cores for a task, and its namespace has maxCores: {cap} in its peer group"
            );
            return Err(Wait::Unmatched(why));
        }
        let (mut allowed, mut unfit, mut barred) = (Vec::new(), Vec::new(), Vec::new());
        for peer in group.overlay.members().keys().filter(|peer| self.threads.contains_key(peer)) {
            match () {
                () if job.barred.contains(peer) => barred.push(*peer),
                () if job.unfit.contains_key(peer) => unfit.push(*peer),
                () => allowed.push(*peer),
            }
        }
        match () {
            () if !allowed.is_empty() => {}
            () if !unfit.is_empty() => return Err(Wait::Unfit),
            () if !barred.is_empty() => return Err(Wait::Barred),
            () => return Err(self.why_nobody(&job.spec.group)),
        }
        let Some(needs) = needs else { return self.with_memory(work, allowed) };
        let matching = |peers: &[PeerKey]| self.matching(job, work, needs, peers);
        let fitting = matching(&allowed).map_err(|wait| match wait {
            Wait::Unmatched(_) if matching(&unfit).is_ok() => Wait::Unfit,
            Wait::Unmatched(_) if matching(&barred).is_ok() => Wait::Barred,
            Wait::Unmatched(_) => self.withheld_peer(job, needs).unwrap_or(wait),
            other => other,
        })?;
        match job.owner.promotion() {
            Some(_) => self.with_memory(work, fitting.into_iter().collect()),
            None => Ok(fitting),
        }
    }

    fn why_nobody(&self, group: &str) -> Wait {
        let is_in_group =
            |peer: &PeerKey| self.peers.roster().get(peer).is_some_and(|it| it.groups.contains(group));
        match () {
            () if self.threads.keys().any(is_in_group) => Wait::Paused,
            () if self.peers.sessions().keys().any(is_in_group) => Wait::Cordoned,
            () => Wait::NoPeers,
        }
    }

    /// Those of the peers whose memory holds one thread of the job.
    fn with_memory(&self, work: &Work, peers: Vec<PeerKey>) -> Result<BTreeSet<PeerKey>, Wait> {
        let (needs, memory) =
            (work.footprint.need().of(1), |peer: &PeerKey| self.peers.sessions()[peer].status.memory);
        let fitting = BTreeSet::from_iter(
            peers.iter().copied().filter(|peer| memory(peer).is_none_or(|it| it >= needs)),
        );
        match fitting.is_empty() {
            true => Err(Wait::Memory { needs, largest: peers.iter().filter_map(memory).max().unwrap_or(0) }),
            false => Ok(fitting),
        }
    }

    /// Those of the peers that meet a step's needs.
    fn matching(
        &self,
        job: &Job,
        work: &Work,
        needs: &Needs,
        peers: &[PeerKey],
    ) -> Result<BTreeSet<PeerKey>, Wait> {
        let offered = || peers.iter().filter_map(|peer| self.offers.get_key_value(peer));
        let fitting = BTreeSet::from_iter(
            offered().filter(|(_, offer)| needs.are_met_by(offer)).map(|(peer, _)| *peer),
        );
        let has_slots = || job.slots().values().any(|slots| !slots.is_empty());
        match &work.tasks {
            _ if offered().next().is_none() => Err(Wait::Paused),
            _ if fitting.is_empty() => Err(Wait::Unmatched(
                needs.mismatch(offered().map(|(_, offer)| offer).collect()).unwrap_or_default(),
            )),
            Tasks::Numbered(tasks) if fitting.is_subset(&tasks.demand.shunned) && !has_slots() => {
                Err(Wait::Unmatched(
                    "needs another peer for its quorum, and each one that fits has had its say".into(),
                ))
            }
            _ => Ok(fitting),
        }
    }

    /// A peer that would meet the step's needs if it took work, so that "not now" is told from "never".
    fn withheld_peer(&self, job: &Job, needs: &Needs) -> Option<Wait> {
        let absent = self.peers.roster().iter().filter(|(peer, admission)| {
            admission.groups.contains(&job.spec.group)
                && !self.offers.contains_key(peer)
                && !job.barred.contains(peer)
        });
        let fitting = absent.filter_map(|(peer, admission)| {
            let Some(session) = self.peers.sessions().get(peer) else {
                // Of a peer that is offline, the hub knows only what its Peer says.
                let (labels, counted) = (&needs.labels, &needs.amounts.counted);
                let fits = labels.iter().all(|(name, value)| admission.labels.get(name) == Some(value))
                    && counted.iter().all(|(name, count)| admission.resources.get(name) >= Some(count));
                return (fits && labels.len() + counted.len() > 0)
                    .then_some((Absence::Offline, &admission.name));
            };
            let absence = if admission.cordoned { Absence::Cordoned } else { Absence::Paused };
            needs
                .are_met_by(&offer(self.peers, *peer, session.threads)?)
                .then_some((absence, &admission.name))
        });
        fitting.min().map(|(absence, name)| Wait::Withheld(name.clone(), absence))
    }
}

fn lacking_licence(needs: &Needs, group: &Group) -> Option<Wait> {
    let held = |name: &String| group.spec.licences.get(name).copied().unwrap_or(0);
    let (name, count) = needs.licences.iter().find(|(name, count)| held(name) < **count)?;
    let why = format!(
        "needs {count} of the licence {name}, and spec.licences of its peer group has {}",
        held(name)
    );
    Some(Wait::Unmatched(why))
}

fn offer(peers: &Peers, peer: PeerKey, threads: usize) -> Option<Offer> {
    let (status, admission) = (&peers.sessions().get(&peer)?.status, peers.roster().get(&peer)?);
    // A nodelet that names no capabilities belongs to the user who runs the job.
    let own = || v1::Capabilities {
        network: true,
        folders: vec!["/".into()],
        disk: u64::MAX,
        ..Default::default()
    };
    let capabilities = status.capabilities.clone().unwrap_or_else(own);
    let memory = status.memory.or(admission.terms.memory).unwrap_or(u64::MAX);
    let gpus =
        Vec::from_iter(capabilities.gpus.iter().map(|it| Gpu { model: it.model.clone(), memory: it.memory }));
    let mut counted = admission.resources.clone();
    counted.extend((!gpus.is_empty()).then(|| (GPUS.into(), gpus.len() as u64)));
    Some(Offer {
        amounts: Amounts { cores: threads as u64, memory, disk: capabilities.disk, counted },
        whole_memory: capabilities.memory,
        runs_commands: capabilities.sandbox() != v1::SandboxLevel::None,
        gpus,
        // The user's own machine has no platform here.
        runs_images: capabilities.sandbox() == v1::SandboxLevel::Full || capabilities.platform.is_empty(),
        platform: capabilities.platform,
        labels: admission.labels.clone(),
        network: capabilities.network,
        folders: capabilities.folders.into_iter().map(Into::into).collect(),
    })
}

//! Giving lanes to the steps of flows, before other jobs share what is left.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use covey_core::{
    JobId, PeerKey,
    allot::{Claim, Lanes},
    matchmaking::{Amounts, Contender, Counts, Demand, Needs, Offer, share_out},
    tally::Appetite,
};
use covey_proto::v1::{self, to_peer::Body};

use super::{State, job::Job, steps::Part};
use crate::{Absence, Wait};

/// How long evicted tasks get to checkpoint. Their worker kills them sooner.
const EVICTION: Duration = Duration::from_secs(60);

pub(super) type Offers = BTreeMap<PeerKey, Offer>;

impl Part {
    /// Those of the peers that meet the step's needs, or why there are none.
    pub fn choose(&self, peers: &[PeerKey], offers: &Offers) -> Result<BTreeSet<PeerKey>, Wait> {
        let offered = || peers.iter().filter_map(|peer| offers.get_key_value(peer));
        let fitting = BTreeSet::from_iter(
            offered().filter(|(_, offer)| self.needs.are_met_by(offer)).map(|(peer, _)| *peer),
        );
        if offered().next().is_none() {
            Err(Wait::Paused)
        } else if fitting.is_empty() {
            Err(Wait::Unmatched(
                self.needs.mismatch(offered().map(|(_, offer)| offer).collect()).unwrap_or_default(),
            ))
        } else if fitting.is_subset(&self.appetite.shunned) {
            Err(Wait::Unmatched(
                "needs another peer for its quorum, and each one that fits has had its say".into(),
            ))
        } else {
            Ok(fitting)
        }
    }
}

impl State {
    /// What the peers that are not paused offer. Empty while no step could use it.
    pub(super) fn offers(&self, threads: &BTreeMap<PeerKey, usize>) -> Offers {
        let has_steps = self.jobs.values().any(|job| job.part.is_some());
        let at_work = threads
            .iter()
            .take_while(|_| has_steps)
            .filter(|it| self.sessions[it.0].node_status.pause.is_none());
        at_work.filter_map(|(peer, threads)| Some((*peer, self.offer(peer, *threads)?))).collect()
    }

    fn offer(&self, peer: &PeerKey, threads: usize) -> Option<Offer> {
        let (node_status, admission) = (&self.sessions.get(peer)?.node_status, self.roster.get(peer)?);
        // A nodelet without capabilities belongs to the user who runs the job.
        let own = || v1::Capabilities {
            network: true,
            folders: vec!["/".into()],
            disk: u64::MAX,
            ..Default::default()
        };
        let capabilities = node_status.capabilities.clone().unwrap_or_else(own);
        let memory = node_status.memory.or(admission.terms.memory).unwrap_or(u64::MAX);
        Some(Offer {
            amounts: Amounts {
                cores: threads as u64,
                memory,
                disk: capabilities.disk,
                counted: admission.resources.clone(),
            },
            runs_commands: capabilities.sandbox() != v1::SandboxLevel::None,
            whole_memory: capabilities.memory,
            platform: capabilities.platform,
            labels: admission.labels.clone(),
            network: capabilities.network,
            folders: capabilities.folders.into_iter().map(Into::into).collect(),
        })
    }

    /// A peer that would meet the step's needs if it took work, so that "not now" is told from "never".
    pub(super) fn withheld_peer(&self, job: &Job, part: &Part, offers: &Offers) -> Option<Wait> {
        let Needs { labels, amounts, .. } = &part.needs;
        let absent = self
            .roster
            .iter()
            .filter(|(key, it)| it.groups.contains(&job.spec.group) && !offers.contains_key(key));
        let fitting = absent.filter(|(key, _)| !job.barred.contains(key)).filter_map(|(key, admission)| {
            let Some(session) = self.sessions.get(key) else {
                // Of a peer that is offline, the hub knows only what its Peer says.
                let fits = labels.iter().all(|(name, value)| admission.labels.get(name) == Some(value))
                    && amounts
                        .counted
                        .iter()
                        .all(|(name, count)| admission.resources.get(name) >= Some(count));
                return (fits && labels.len() + amounts.counted.len() > 0)
                    .then_some((Absence::Offline, &admission.name));
            };
            let absence = if admission.cordoned { Absence::Cordoned } else { Absence::Paused };
            part.needs.are_met_by(&self.offer(key, session.threads)?).then_some((absence, &admission.name))
        });
        fitting.min().map(|(absence, name)| Wait::Withheld(name.clone(), absence))
    }

    fn admits(&self, job: &Job, peer: PeerKey) -> bool {
        job.wants_threads()
            && !job.barred.contains(&peer)
            && self.roster.get(&peer).is_some_and(|admission| !admission.cordoned)
            && self.group_for(&job.spec).is_ok_and(|group| group.overlay.members().contains_key(&peer))
    }

    /// Returns each step's lanes, with why it would have none, and takes them out of `threads` and `memory`.
    /// It also sets the shares of the `others`.
    pub(super) fn match_steps(
        &self,
        offers: &Offers,
        others: &mut [Claim],
        threads: &mut BTreeMap<PeerKey, usize>,
        memory: &mut BTreeMap<PeerKey, u64>,
    ) -> Vec<((JobId, Wait), Lanes)> {
        let steps = self.jobs.iter().filter(|(_, job)| job.has_numbered_tasks());
        let mut steps = Vec::from_iter(steps.filter_map(|(id, job)| Some((id, job, job.part.as_ref()?))));
        if steps.is_empty() {
            return Vec::new();
        }
        steps.sort_by_key(|(_, job, _)| (Reverse(job.policy.priority), job.spec.created));
        let waits =
            Vec::from_iter(steps.iter().map(|(_, job, part)| self.hindrance(job, part, threads, offers)));
        // What peers still run from an earlier session counts as theirs.
        let holdings = Vec::from_iter(steps.iter().map(|(_, job, part)| {
            let lanes = Counts::from_iter(
                job.announced.iter().chain(&job.lanes).map(|(peer, lanes)| (*peer, lanes.len())),
            );
            let occupied = Counts::from_iter(lanes.clone().into_iter().chain(part.occupied.clone()));
            (lanes, occupied, move |peer| self.admits(job, peer) && !job.is_held_back(peer))
        }));
        let (none, nobody, nowhere) = (Appetite::default(), BTreeSet::new(), Counts::new());
        let contenders =
            Vec::from_iter(steps.iter().zip(&holdings).zip(&waits).map(|(((_, job, part), held), wait)| {
                Contender {
                    namespace: &job.spec.namespace,
                    priority: job.policy.priority,
                    demand: Demand {
                        needs: &part.needs,
                        appetite: if wait.is_none() && job.wants_threads() { &part.appetite } else { &none },
                        group: &job.spec.group,
                        admits: &held.2,
                        share: 0,
                        plan: None,
                        max_peers: job.policy.max_peers.unwrap_or(usize::MAX),
                        lanes: &held.0,
                        occupied: &held.1,
                        cached: &part.cached,
                    },
                }
            }));
        // A splittable job competes as a step would whose tasks each take one core.
        let wishes = Vec::from_iter(others.iter().map(|claim| {
            let amounts = Amounts { cores: 1, memory: claim.need.per_lane, ..Amounts::default() };
            let lanes = claim.peers.iter().take(claim.max_peers).map(|peer| threads[peer]).sum();
            let held = Counts::from_iter(claim.current.iter().map(|(peer, lanes)| (*peer, lanes.len())));
            let needs = Needs { amounts, is_built_in: true, ..Needs::default() };
            (needs, Appetite { lanes, ..Appetite::default() }, held, |peer| claim.peers.contains(&peer))
        }));
        let splittable =
            Vec::from_iter(others.iter().zip(&wishes).map(|(claim, (needs, appetite, lanes, admits))| {
                Contender {
                    namespace: claim.namespace,
                    priority: claim.priority,
                    demand: Demand {
                        needs,
                        appetite,
                        group: "",
                        admits,
                        share: 0,
                        plan: None,
                        max_peers: claim.max_peers,
                        lanes,
                        occupied: &nowhere,
                        cached: &nobody,
                    },
                }
            }));
        let licences = self.groups.iter().flat_map(|(group, it)| {
            it.spec.licences.iter().map(|(name, count)| ((group.as_str(), name.as_str()), *count))
        });
        let sharing = share_out(offers, licences.collect(), &contenders, &splittable);
        others.iter_mut().zip(sharing.threads).for_each(|(claim, share)| claim.share = share);
        for (peer, free) in &sharing.free {
            threads.insert(*peer, free.cores as usize);
            memory.entry(*peer).and_modify(|memory| *memory = free.memory);
        }
        let numbered = |counts: Counts| {
            counts.into_iter().map(|(peer, count)| (peer, (0..count as u32).collect())).collect()
        };
        let ids = steps.iter().zip(waits).map(|((id, ..), wait)| ((*id).clone(), wait.unwrap_or(Wait::Busy)));
        ids.zip(sharing.lanes.into_iter().map(numbered)).collect()
    }

    /// Why a step could have no lanes, even on an idle grid.
    fn hindrance(
        &self,
        job: &Job,
        part: &Part,
        threads: &BTreeMap<PeerKey, usize>,
        offers: &Offers,
    ) -> Option<Wait> {
        let licences = match self.group_for(&job.spec) {
            Ok(group) => &group.spec.licences,
            Err(wait) => return Some(wait),
        };
        let held = |name| licences.get(name).copied().unwrap_or(0);
        if let Some((name, count)) = part.needs.licences.iter().find(|(name, count)| held(*name) < **count) {
            let why = format!(
                "needs {count} of the licence {name}, and spec.licences of its peer group has {}",
                held(name)
            );
            return Some(Wait::Unmatched(why));
        }
        // Looking at every peer is worth it only for a step that may be about to have none.
        let is_at_work = job
            .lanes
            .iter()
            .any(|(peer, lanes)| !lanes.is_empty() && self.admits(job, *peer) && !job.is_held_back(*peer));
        if is_at_work { None } else { self.candidates(job, threads, offers).err() }
    }

    /// Keeps the peers whose tasks still run in the step, with no lanes, and evicts those that must go.
    pub(super) fn add_draining(&mut self, id: &JobId, lanes: &mut Lanes) {
        let Some(job @ Job { part: Some(part), .. }) =
            self.jobs.get(id).filter(|job| job.has_numbered_tasks())
        else {
            return;
        };
        let returned = job.announced.iter().map(|(peer, lanes)| (*peer, lanes.len().max(1)));
        let mut occupied = Counts::from_iter(returned.chain(part.occupied.clone()));
        for (peer, lanes) in lanes.iter() {
            occupied.entry(*peer).and_modify(|count| *count = lanes.len().max(*count)).or_insert(lanes.len());
        }
        let members = self.group_for(&job.spec).ok().map(|group| group.overlay.members());
        occupied.retain(|peer, count| {
            let may_stay =
                part.evicted.get(peer).is_none_or(|until| self.now < *until) || lanes.contains_key(peer);
            *count > 0
                && may_stay
                && !job.barred.contains(peer)
                && members.is_some_and(|all| all.contains_key(peer))
        });
        let unwanted = Vec::from_iter(
            occupied.keys().copied().filter(|peer| !self.admits(job, *peer) && job.lanes.contains_key(peer)),
        );
        let Some(part) = self.jobs.get_mut(id).and_then(|job| job.part.as_mut()) else { return };
        part.evicted.retain(|peer, _| unwanted.contains(peer));
        for peer in unwanted {
            part.evicted.entry(peer).or_insert_with(|| {
                self.sessions.send_about_job(
                    peer,
                    id,
                    Body::Directive(v1::Directive { evict: true, ..Default::default() }),
                );
                self.now + EVICTION
            });
        }
        occupied.keys().for_each(|peer| _ = lanes.entry(*peer).or_default());
        part.occupied = occupied;
    }
}

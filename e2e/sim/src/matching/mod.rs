//! Matchmaking on unequal peers, against a central scheduler that knows everything at once.
//!
//! Jobs are sweeps that arrive at random. Covey's side is the hub's own code, which acts at its ticks. A worker
//! fills its slots without the hub, and a task takes a steal to begin. The rival places each task itself,
//! with no delay: first come first served, with backfilling, on the peer that it fits most tightly.

mod peers;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, BinaryHeap, VecDeque},
};

use covey_core::{
    Digest, PeerKey, Resources,
    matchmaking::{Amounts, Bid, Counts, Demand, GPUS, Market, Needs, Offer, shares},
    tally::SlotDemand,
    tracker::TICK,
};
use fastrand::Rng;

pub use self::peers::{Finder, Peers};

/// Of every 20 peers, so many have these cores, GiB and GPUs.
const PEERS: [(usize, u64, u64, u64); 5] =
    [(8, 4, 8, 0), (6, 8, 16, 0), (3, 8, 32, 0), (2, 16, 64, 0), (1, 32, 256, 5)];
/// The same for jobs, and each of their tasks. They load the GPUs to 80%, and memory to 50%.
const JOBS: [(usize, u64, u64, u64); 7] =
    [(8, 1, 1, 0), (4, 1, 2, 0), (3, 2, 4, 0), (2, 4, 8, 0), (1, 8, 16, 0), (1, 2, 12, 0), (1, 2, 8, 1)];
const LOAD: f64 = 0.9;
/// Times are in milliseconds.
const MEAN_TASK: f64 = 300e3;
const ARRIVALS: f64 = 7200e3;
const STEAL: u64 = 20;

struct Job {
    arrival: u64,
    needs: Needs,
    durations: Vec<u64>,
}

pub struct Workload {
    offers: BTreeMap<PeerKey, Offer>,
    jobs: Vec<Job>,
}

fn pick(table: &[(usize, u64, u64, u64)], place: usize) -> Amounts {
    let (_, cores, memory, gpus) =
        *table.iter().flat_map(|row| std::iter::repeat_n(row, row.0)).nth(place % 20).unwrap();
    Amounts {
        cores,
        memory: memory << 30,
        disk: 0,
        counted: [(GPUS.into(), gpus)].into_iter().filter(|_| gpus > 0).collect(),
    }
}

impl Workload {
    /// A job has from one task to as many as there are peers, evenly on a log scale.
    pub fn new(peers: usize, seed: u64) -> Self {
        let offer = |n: usize| {
            (
                PeerKey(Digest::of(&n.to_le_bytes())),
                Offer { amounts: pick(&PEERS, n), runs_commands: true, ..Offer::default() },
            )
        };
        let (offers, mut rng, mut jobs) =
            (BTreeMap::from_iter((0..peers).map(offer)), Rng::with_seed(seed), Vec::new());
        let mut work = LOAD * ARRIVALS * offers.values().map(|offer| offer.amounts.cores as f64).sum::<f64>();
        while work > 0.0 {
            let (amounts, tasks) = (pick(&JOBS, rng.usize(..)), (peers as f64).powf(rng.f64()) as usize);
            let durations =
                Vec::from_iter((0..tasks).map(|_| (-MEAN_TASK * (1.0 - rng.f64()).ln()) as u64 + 1));
            work -= (amounts.cores * durations.iter().sum::<u64>()) as f64;
            jobs.push(Job {
                arrival: (rng.f64() * ARRIVALS) as u64,
                needs: Needs { amounts, ..Needs::default() },
                durations,
            });
        }
        jobs.sort_by_key(|job| job.arrival);
        Self { offers, jobs }
    }

    /// The mean seconds from a task's arrival to its start. With `peers`, those find where tasks run.
    pub fn wait_under_covey(&self, mut peers: Option<&mut Peers>) -> f64 {
        let (mut run, tick, none) = (Run::new(self), TICK.as_millis() as u64, BTreeSet::new());
        let (cores, mut slots) =
            (self.offers.values().map(|it| it.amounts.cores).sum(), vec![Counts::new(); self.jobs.len()]);
        let (mut due, mut now) = (None, 0);
        while let Some(next) = run.next_event().into_iter().chain(due).min() {
            now = next.max(now);
            if run.next_event() == Some(now) {
                if let (job, Some(peer)) = run.take_event()
                    && run.busy[job].get(&peer).unwrap_or(&0) < slots[job].get(&peer).unwrap_or(&0)
                {
                    run.start(job, peer, now + STEAL);
                }
                due.get_or_insert((now / tick + 1) * tick);
                continue;
            }
            let states = Vec::from_iter(run.open.iter().map(|&job| {
                let (busy, mut occupied) = (run.busy[job].clone(), slots[job].clone());
                busy.iter().for_each(|(peer, busy)| {
                    _ = occupied.insert(*peer, *slots[job].get(peer).unwrap_or(&0).max(busy))
                });
                (
                    job,
                    SlotDemand {
                        slots: run.left(job) + busy.values().sum::<usize>(),
                        busy,
                        shunned: none.clone(),
                    },
                    occupied,
                )
            }));
            let bid = |(job, it, _): &(usize, SlotDemand, _)| Bid {
                namespace: "",
                priority: 0,
                cores: it.slots as u64 * self.jobs[*job].needs.amounts.cores,
            };
            let found = peers.as_deref();
            let admits = Vec::from_iter(
                states.iter().map(|(job, ..)| move |peer| found.is_none_or(|it| it.admits(*job, peer))),
            );
            let demands =
                states.iter().zip(shares(cores, &Vec::from_iter(states.iter().map(bid)))).zip(&admits).map(
                    |(((job, wanted, occupied), share), admits)| {
                        let (needs, slots) = (&self.jobs[*job].needs, &slots[*job]);
                        Demand {
                            needs,
                            wanted,
                            group: "",
                            admits,
                            share,
                            plan: None,
                            max_peers: usize::MAX,
                            slots,
                            occupied,
                            cached: &none,
                        }
                    },
                );
            let demands = Vec::from_iter(demands);
            let placed = Market::new(&self.offers, BTreeMap::new()).place(&demands, cores);
            due = None;
            for ((job, ..), placed) in states.iter().zip(placed) {
                for (peer, count) in &placed {
                    (run.busy[*job].get(peer).copied().unwrap_or(0)..*count)
                        .for_each(|_| run.start(*job, *peer, now + STEAL));
                }
                // Workers answer a change of slots, and the hub then looks again.
                due = due
                    .or((std::mem::replace(&mut slots[*job], placed) != slots[*job]).then_some(now + tick));
            }
            if let Some(peers) = &mut peers {
                let open =
                    states.iter().map(|(job, wanted, _)| (*job, wanted.slots, &slots[*job], &run.busy[*job]));
                due = due.into_iter().chain(peers.handle_schedule(self, now, open.collect())).min();
            }
        }
        run.mean_wait()
    }

    /// Each task waits in the queue of a peer that it picks at random among those that fit.
    pub fn wait_under_random_choice(&self) -> f64 {
        let (mut run, mut rng, needs) =
            (Run::new(self), Rng::with_seed(0), |job: usize| Resources::from(&self.jobs[job].needs.amounts));
        let mut queues = BTreeMap::<PeerKey, (VecDeque<usize>, Vec<usize>)>::new();
        while let Some(now) = run.next_event() {
            let (job, freed) = run.take_event();
            let mut changed = Vec::from_iter(freed);
            if let Some((_, running)) = freed.and_then(|peer| queues.get_mut(&peer)) {
                running.swap_remove(running.iter().position(|it| *it == job).unwrap());
            } else {
                let fitting = self.fitting(job);
                changed.extend((0..run.left(job)).map(|_| fitting[rng.usize(..fitting.len())]));
                changed.iter().for_each(|peer| queues.entry(*peer).or_default().0.push_back(job));
            }
            for peer in changed {
                let (queue, running) = queues.get_mut(&peer).unwrap();
                let size = Resources::from(&self.offers[&peer].amounts);
                let mut free = running.iter().fold(size, |free, job| free.less(needs(*job), 1));
                // A peer backfills, as the central scheduler does.
                queue.retain(|job| {
                    let fits = free.covers(needs(*job));
                    if fits {
                        free = free.less(needs(*job), 1);
                        running.push(*job);
                        run.start(*job, peer, now);
                    }
                    !fits
                });
            }
        }
        run.mean_wait()
    }

    fn fitting(&self, job: usize) -> Vec<PeerKey> {
        self.offers
            .iter()
            .filter(|(_, offer)| self.jobs[job].needs.are_met_by(offer))
            .map(|(peer, _)| *peer)
            .collect()
    }

    pub fn wait_under_central(&self) -> f64 {
        let size = |it: &Amounts| [it.counted.get(GPUS).copied().unwrap_or(0), it.cores, it.memory];
        let (mut run, mut free) = (
            Run::new(self),
            BTreeMap::from_iter(self.offers.iter().map(|(peer, it)| (*peer, size(&it.amounts)))),
        );
        while let Some(now) = run.next_event() {
            let (job, freed) = run.take_event();
            freed.map(|peer| {
                free.entry(peer).and_modify(|free| {
                    (0..3).for_each(|at| free[at] += size(&self.jobs[job].needs.amounts)[at])
                })
            });
            for job in if freed.is_some() { Vec::from_iter(run.open.clone()) } else { vec![job] } {
                let needs = size(&self.jobs[job].needs.amounts);
                while run.left(job) > 0 {
                    let peers = freed.map_or(free.range(..), |peer| free.range(peer..=peer));
                    let fitting = peers.filter(|(_, free)| (0..3).all(|at| free[at] >= needs[at]));
                    let Some(peer) = fitting.min_by_key(|(_, free)| **free).map(|(peer, _)| *peer) else {
                        break;
                    };
                    free.entry(peer).and_modify(|free| (0..3).for_each(|at| free[at] -= needs[at]));
                    run.start(job, peer, now);
                }
            }
        }
        run.mean_wait()
    }
}

struct Run<'a> {
    jobs: &'a [Job],
    /// A job's arrival, or the end of one of its tasks on a peer.
    events: BinaryHeap<Reverse<(u64, usize, Option<PeerKey>)>>,
    open: BTreeSet<usize>,
    begun: Vec<usize>,
    busy: Vec<Counts>,
    waited: u64,
}

impl<'a> Run<'a> {
    fn new(Workload { jobs, .. }: &'a Workload) -> Self {
        let events =
            jobs.iter().enumerate().map(|(index, job)| Reverse((job.arrival, index, None))).collect();
        Self {
            jobs,
            events,
            open: BTreeSet::new(),
            begun: vec![0; jobs.len()],
            busy: vec![Counts::new(); jobs.len()],
            waited: 0,
        }
    }

    fn left(&self, job: usize) -> usize {
        self.jobs[job].durations.len() - self.begun[job]
    }

    fn next_event(&self) -> Option<u64> {
        self.events.peek().map(|Reverse((time, ..))| *time)
    }

    fn take_event(&mut self) -> (usize, Option<PeerKey>) {
        let Reverse((_, job, peer)) = self.events.pop().unwrap();
        peer.map(|peer| self.busy[job].entry(peer).and_modify(|busy| *busy -= 1));
        self.busy[job].retain(|_, busy| *busy > 0);
        _ = if self.left(job) > 0 || !self.busy[job].is_empty() {
            self.open.insert(job)
        } else {
            self.open.remove(&job)
        };
        (job, peer)
    }

    /// Does nothing if all the job's tasks have begun.
    fn start(&mut self, job: usize, peer: PeerKey, now: u64) {
        if let Some(duration) = self.jobs[job].durations.get(self.begun[job]) {
            self.begun[job] += 1;
            self.waited += now - self.jobs[job].arrival;
            *self.busy[job].entry(peer).or_default() += 1;
            self.events.push(Reverse((now + duration, job, Some(peer))));
        }
    }

    fn mean_wait(&self) -> f64 {
        assert!(self.open.is_empty(), "some tasks never ran, though a peer fits them");
        self.waited as f64 / 1000.0 / self.begun.iter().sum::<usize>() as f64
    }
}

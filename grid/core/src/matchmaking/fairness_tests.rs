//! Shares on a simulated grid, whose jobs arrive one after the other and never run out of tasks.

use super::*;
use crate::ids::peer;

const LONGEST_TASK: u32 = 20;

#[derive(Default)]
struct Sweep {
    namespace: String,
    priority: i32,
    needs: Needs,
    slots: Counts,
    /// Each running task's peer, and the rounds that it has left.
    tasks: Vec<(PeerKey, u32)>,
    length: u32,
}

fn sweep(namespace: usize, priority: i32, cores: u64, length: u32) -> Sweep {
    let needs = Needs { amounts: Amounts { cores, ..Amounts::default() }, ..Needs::default() };
    Sweep { namespace: namespace.to_string(), priority, needs, length, ..Sweep::default() }
}

fn grid(sizes: impl IntoIterator<Item = u64>) -> BTreeMap<PeerKey, Offer> {
    let offer = |cores| Offer {
        amounts: Amounts { cores, memory: 4 * cores, ..Amounts::default() },
        runs_commands: true,
        ..Offer::default()
    };
    (0..).map(peer).zip(sizes.into_iter().map(offer)).collect()
}

impl Sweep {
    fn busy(&self) -> Counts {
        let mut busy = Counts::new();
        self.tasks.iter().for_each(|(peer, _)| *busy.entry(*peer).or_default() += 1);
        busy
    }
}

/// Tasks end, a worker refills the slots that it has, and the hub deals again.
fn round(offers: &BTreeMap<PeerKey, Offer>, sweeps: &mut [Sweep], rng: &mut fastrand::Rng) {
    for sweep in sweeps.iter_mut() {
        sweep.tasks.retain_mut(|(_, left)| std::mem::replace(left, left.saturating_sub(1)) > 1);
        for (peer, slots) in &sweep.slots {
            let idle = slots.saturating_sub(sweep.tasks.iter().filter(|task| task.0 == *peer).count());
            sweep.tasks.extend((0..idle).map(|_| (*peer, rng.u32(1..=sweep.length))));
        }
    }
    let demands = Vec::from_iter(sweeps.iter().map(|it| SlotDemand {
        slots: 900,
        busy: it.busy(),
        ..SlotDemand::default()
    }));
    let cached = BTreeSet::new();
    let contenders = Vec::from_iter(sweeps.iter().zip(&demands).map(|(it, wanted)| Contender {
        account: Account::of(&it.namespace),
        owned: &cached,
        is_capped: false,
        priority: it.priority,
        demand: Demand {
            needs: &it.needs,
            wanted,
            group: "",
            admits: &|_| true,
            share: 0,
            plan: None,
            max_peers: usize::MAX,
            slots: &it.slots,
            occupied: &wanted.busy,
            cached: &cached,
        },
    }));
    let dealt = share_out(offers, Licences::new(), &contenders, &[]).slots;
    sweeps.iter_mut().zip(dealt).for_each(|(sweep, slots)| sweep.slots = slots);
    for (peer, offer) in offers {
        let cores = |it: &Sweep| {
            it.needs.amounts.cores * *it.busy().get(peer).max(it.slots.get(peer)).unwrap_or(&0) as u64
        };
        assert!(sweeps.iter().map(cores).sum::<u64>() <= offer.amounts.cores, "a peer is overbooked");
    }
}

/// Returns the jobs once the running tasks have turned over after the last arrival.
fn settle(offers: &BTreeMap<PeerKey, Offer>, arrivals: Vec<Sweep>, rng: &mut fastrand::Rng) -> Vec<Sweep> {
    let mut sweeps = Vec::new();
    for sweep in arrivals {
        sweeps.push(sweep);
        (0..3).for_each(|_| round(offers, &mut sweeps, rng));
    }
    (0..2 * LONGEST_TASK).for_each(|_| round(offers, &mut sweeps, rng));
    sweeps
}

fn cores_of(sweeps: &[Sweep], namespace: usize) -> u64 {
    let own = sweeps.iter().filter(|it| it.namespace == namespace.to_string());
    own.map(|it| it.tasks.len() as u64 * it.needs.amounts.cores).sum()
}

#[test]
fn a_namespace_gets_half_however_many_jobs_the_other_had_first() {
    for jobs in [1, 3] {
        let arrivals = (0..jobs).map(|_| sweep(0, 0, 1, 9)).chain([sweep(1, 0, 1, 9)]).collect();
        let sweeps = settle(&grid([8, 4, 1]), arrivals, &mut fastrand::Rng::with_seed(1));
        assert_eq!([0, 1].map(|namespace| cores_of(&sweeps, namespace)), [7, 6]);
    }
}

#[test]
fn a_higher_priority_takes_its_own_namespaces_cores_and_no_others() {
    for (arrivals, expected) in [
        (vec![sweep(0, 0, 1, 9), sweep(1, 0, 1, 9), sweep(0, 100, 1, 9)], vec![0, 6, 7]),
        (vec![sweep(0, 0, 1, 9), sweep(0, 100, 1, 9)], vec![0, 13]),
    ] {
        let sweeps = settle(&grid([8, 4, 1]), arrivals, &mut fastrand::Rng::with_seed(1));
        assert_eq!(Vec::from_iter(sweeps.iter().map(|it| it.tasks.len())), expected);
    }
}

#[test]
fn a_namespace_gets_the_only_peer_that_it_can_use_and_its_other_job_the_rest_of_its_share() {
    let mut offers = grid([2, 4, 4, 4]);
    offers.get_mut(&peer(0)).unwrap().labels.insert("room".into(), "lab".into());
    let mut narrow = sweep(1, 100, 1, 9);
    narrow.needs.labels = offers[&peer(0)].labels.clone();
    let sweeps =
        settle(&offers, vec![sweep(0, 0, 1, 9), narrow, sweep(1, 0, 1, 9)], &mut fastrand::Rng::with_seed(1));
    assert_eq!(Vec::from_iter(sweeps.iter().map(|it| it.tasks.len())), [7, 2, 5]);
}

/// Tasks cannot be cut, so where some take several cores, the margin is the widest task and not one core.
#[test]
fn each_namespace_is_within_a_tenth_or_one_task_of_its_share() {
    for seed in 0..std::env::var("SEEDS").map_or(400, |it| it.parse().unwrap()) {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let (namespaces, widest) = (rng.usize(2..=5), [1, 1, 2, 4][rng.usize(..4)]);
        let mut offers = grid(Vec::from_iter((0..rng.usize(namespaces..=12)).map(|_| 4 << rng.u8(..3))));
        for offer in offers.values_mut().step_by(2) {
            offer.labels.insert("room".into(), "lab".into());
        }
        let mut arrivals = Vec::new();
        for namespace in 0..namespaces {
            for number in 0..rng.usize(1..=3) {
                let mut job = sweep(namespace, rng.i32(0..3), rng.u64(1..=widest), rng.u32(1..=LONGEST_TASK));
                job.needs.amounts.memory = job.needs.amounts.cores * rng.u64(..=4);
                // Each namespace has one job that fits everywhere, so that it can use its share.
                job.needs.labels = offers[&peer(u8::from(number == 0 || rng.bool()))].labels.clone();
                arrivals.push(job);
            }
        }
        rng.shuffle(&mut arrivals);
        let mut sweeps = settle(&offers, arrivals, rng);
        for _ in 0..LONGEST_TASK {
            let cores = Vec::from_iter((0..namespaces).map(|namespace| cores_of(&sweeps, namespace) as f64));
            // Tasks of three cores leave gaps, which are nobody's.
            let usable = if widest < 3 {
                offers.values().map(|it| it.amounts.cores as f64).sum()
            } else {
                cores.iter().sum::<f64>()
            };
            let share = usable / namespaces as f64;
            let least = cores.iter().copied().fold(share, f64::min);
            assert!(
                share - least <= (share / 10.0).max(widest as f64),
                "seed {seed}: {cores:?} of {share} each"
            );
            round(&offers, &mut sweeps, rng);
        }
    }
}

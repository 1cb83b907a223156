use super::*;
use crate::ids::peer;

const GI: u64 = 1 << 30;

fn amounts(cores: u64, gibibytes: u64) -> Amounts {
    Amounts { cores, memory: gibibytes * GI, ..Amounts::default() }
}

fn offers(sizes: &[(u64, u64)]) -> BTreeMap<PeerKey, Offer> {
    let offer = |&(cores, memory): &_| Offer {
        amounts: amounts(cores, memory),
        runs_commands: true,
        ..Offer::default()
    };
    (0..).map(peer).zip(sizes.iter().map(offer)).collect()
}

#[derive(Default)]
struct Step {
    needs: Needs,
    wanted: SlotDemand,
    slots: Counts,
    cached: BTreeSet<PeerKey>,
}

fn step(tasks: usize, cores: u64, memory: u64) -> Step {
    let needs = Needs { amounts: amounts(cores, memory), ..Needs::default() };
    Step { needs, wanted: SlotDemand { slots: tasks, ..SlotDemand::default() }, ..Step::default() }
}

/// Plays one round, with three licences of "tool". Returns each step's slots on each peer.
fn round(offers: &BTreeMap<PeerKey, Offer>, steps: &[Step]) -> Vec<Vec<usize>> {
    let cores = offers.values().map(|offer| offer.amounts.cores).sum();
    let bid = |it: &Step| Bid {
        namespace: "",
        priority: 0,
        cores: it.wanted.slots as u64 * it.needs.amounts.cores,
    };
    let demands =
        steps.iter().zip(shares(cores, &Vec::from_iter(steps.iter().map(bid)))).map(|(step, share)| {
            let Step { needs, wanted, slots, cached } = step;
            let occupied = if slots.is_empty() { &wanted.busy } else { slots };
            Demand {
                needs,
                wanted,
                group: "",
                admits: &|_| true,
                share,
                plan: None,
                max_peers: usize::MAX,
                slots,
                occupied,
                cached,
            }
        });
    let demands = Vec::from_iter(demands);
    let placed = Market::new(offers, [(("", "tool"), 3)].into()).place(&demands, cores);
    placed
        .iter()
        .map(|slots| offers.keys().map(|peer| slots.get(peer).copied().unwrap_or(0)).collect())
        .collect()
}

#[test]
fn small_peers_serve_first_load_is_balanced_and_a_cache_breaks_ties() {
    let offers = offers(&[(32, 256), (4, 8), (4, 8)]);
    assert_eq!(round(&offers, &[step(4, 1, 1)]), [[0, 2, 2]]);
    assert_eq!(round(&offers, &[step(9, 1, 4), step(1, 1, 32)]), [[5, 2, 2], [1, 0, 0]]);
    assert_eq!(round(&offers, &[Step { cached: [peer(2)].into(), ..step(1, 1, 1) }]), [[0, 0, 1]]);
}

#[test]
fn counted_resources_hold_on_a_peer_and_licences_across_the_group() {
    let mut offers = offers(&[(4, 8), (4, 8), (16, 64)]);
    offers.get_mut(&peer(0)).unwrap().amounts.counted.insert("gpu".into(), 2);
    let [mut first, mut second, mut third] = [(); 3].map(|()| step(100, 1, 0));
    first.needs.amounts.counted.insert("gpu".into(), 1);
    _ = [&mut second, &mut third].map(|step| step.needs.licences.insert("tool".into(), 1));
    assert_eq!(round(&offers, &[first, second, third]), [[2, 0, 0], [0, 2, 0], [0, 1, 0]]);
}

#[test]
fn a_wide_task_gets_a_peer_once_its_running_tasks_have_ended() {
    let offers = offers(&[(4, 8), (4, 8)]);
    let sweep = |busy: [usize; 2], keeps: bool| {
        let mut sweep = step(1000, 1, 0);
        sweep.wanted.busy = (0..).map(peer).zip(busy).filter(|(_, busy)| *busy > 0).collect();
        Step { slots: sweep.wanted.busy.clone().into_iter().filter(|_| keeps).collect(), ..sweep }
    };
    assert_eq!(round(&offers, &[sweep([4, 4], true), step(1, 4, 0)]), [[4, 0], [0, 0]]);
    assert_eq!(round(&offers, &[sweep([4, 1], false), step(1, 4, 0)]), [[4, 0], [0, 0]]);
    assert_eq!(round(&offers, &[sweep([4, 0], true), step(1, 4, 0)]), [[4, 0], [0, 1]]);
}

#[test]
fn a_mismatch_names_the_need_and_the_best_offer() {
    let mut offers = offers(&[(4, 16), (8, 8)]);
    offers.get_mut(&peer(1)).unwrap().labels.insert("room".into(), "lab".into());
    let why = |needs: Needs| needs.mismatch(offers.values().collect()).unwrap_or_default();
    assert_eq!(why(step(1, 1, 32).needs), "needs 32Gi of memory, and the largest peer offers 16Gi");
    assert_eq!(
        why(Needs { labels: offers[&peer(1)].labels.clone(), ..step(1, 1, 12).needs }),
        "needs 12Gi of memory, and the largest peer that meets its other needs offers 8Gi"
    );
    let exactly = |cores| why(Needs { exact: ["cores".into()].into(), ..step(1, cores, 0).needs });
    assert_eq!([exactly(2), exactly(4)], ["needs exactly 2 cores, and no peer offers that", ""]);
}

#[test]
fn namespaces_share_equally_and_priority_counts_within_one() {
    let bid = |namespace, priority, cores| Bid { namespace, priority, cores };
    assert_eq!(shares(9, &[bid("b", 0, 99), bid("a", 0, 99), bid("a", 1, 3)]), [5, 1, 3]);
    assert_eq!(shares(2, &[bid("a", 0, 1); 3]), [1, 1, 0]);
}

#[test]
fn a_step_waits_for_its_model_of_gpu_and_leaves_the_cores_to_others() {
    let mut offers = offers(&[(8, 8)]);
    let offer = offers.get_mut(&peer(0)).unwrap();
    offer.gpus = [("A100", 40), ("A10", 24)]
        .map(|(model, size)| Gpu { model: model.into(), memory: size * GI })
        .into();
    offer.amounts.counted.insert(GPUS.into(), 2);
    let [first, second] = ["A100"; 2].map(|model| {
        let mut step = step(1, 1, 0);
        step.needs.gpus = GpuNeeds { count: 1, model: model.into(), memory: 0 };
        step.needs.amounts.counted.insert(GPUS.into(), 1);
        step
    });
    assert_eq!(round(&offers, &[first, second, step(3, 1, 0)]), [[1], [0], [3]]);
}

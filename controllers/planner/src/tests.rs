use covey_core::isolation::Level;

use super::*;

/// The planner stops once it has a proof, which it finds for all these problems, so no test takes this long.
const AMPLE: Duration = Duration::from_secs(300);

fn edge(level: Level, a: usize, b: usize) -> Separation {
    Separation { level, first: vec![a], second: vec![b] }
}

fn random(size: usize, rng: &mut fastrand::Rng) -> Vec<Separation> {
    let (density, pairs) = (0.3 + rng.f64() / 2.0, (0..size).flat_map(|a| (0..a).map(move |b| (a, b))));
    let chosen: Vec<_> = pairs.filter(|_| rng.f64() < density).collect();
    chosen.into_iter().map(|(a, b)| edge(Level::ALL[rng.usize(..3)], a, b)).collect()
}

/// Tries every plan, each module in every environment that exists or in a new one.
fn brute_force(size: usize, edges: &[Separation], placed: &mut Vec<Location>, best: &mut Counts) {
    if count(placed) >= *best {
        return;
    }
    if placed.len() == size {
        *best = count(placed);
        return;
    }
    let new = placed.len() as u32;
    let beside = placed.iter().flat_map(|&[machine, sandbox, cgroup]| {
        [[machine, sandbox, cgroup], [machine, sandbox, new], [machine, new, new]]
    });
    for location in beside.chain([[new; 3]]).collect::<std::collections::BTreeSet<_>>() {
        placed.push(location);
        if edges.iter().filter(|edge| edge.first[0] == new as usize).all(|edge| edge.breach(placed).is_none())
        {
            brute_force(size, edges, placed, best);
        }
        placed.pop();
    }
}

#[track_caller]
fn checked(modules: &[Module], separations: &[Separation], limit: Duration) -> Plan {
    let plan = plan(modules, separations, limit, 1);
    assert_eq!(separations.iter().find_map(|it| it.breach(&plan.locations)), None);
    plan
}

fn placed(locations: &[Location]) -> Vec<Module> {
    locations.iter().map(|location| Module { previous: Some(*location), anchor: 0 }).collect()
}

#[test]
fn the_planner_and_the_program_alone_both_equal_brute_force() {
    let mut beyond_cliques = 0;
    for seed in 0..300 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let (size, mut best) = (rng.usize(2..=8), [usize::MAX; 3]);
        let edges = random(size, rng);
        brute_force(size, &edges, &mut Vec::new(), &mut best);
        let plan = checked(&vec![Module::default(); size], &edges, AMPLE);
        assert_eq!((plan.counts, plan.lower_bound), (best, best), "seed {seed}");
        let graph = Graph::new(size, &edges);
        beyond_cliques += usize::from([0, 1, 2].map(|depth| graph.clique(depth, || false).len()) != best);
        if seed % 4 == 0 && !edges.is_empty() {
            let (exact, proven) = exact::solve(&graph, [1; 3], AMPLE).unwrap();
            assert!(
                proven && count(&exact) == best && edges.iter().all(|it| it.breach(&exact).is_none()),
                "seed {seed}"
            );
        }
    }
    assert!(beyond_cliques > 10, "only {beyond_cliques} needed the program's proof");
}

#[test]
fn the_heuristics_keep_every_constraint_of_a_large_hierarchy() {
    for seed in 0..4 {
        let edges = random(60, &mut fastrand::Rng::with_seed(seed));
        let plan = checked(&[Module::default(); 60], &edges, Duration::from_millis(300));
        assert!(plan.lower_bound <= plan.counts);
    }
}

#[test]
fn the_local_searches_find_a_hidden_colouring() {
    let (rng, pairs) = (&mut fastrand::Rng::with_seed(1), (0..150).flat_map(|a| (0..a).map(move |b| (a, b))));
    let edges: Vec<_> = pairs
        .filter(|(a, b)| a % 5 != b % 5 && (*a < 5 || rng.f64() < 0.25))
        .map(|(a, b)| edge(Level::Sandbox, a, b))
        .collect();
    assert_eq!(checked(&[Module::default(); 150], &edges, AMPLE).counts, [1, 5, 5]);
}

#[test]
fn a_new_module_moves_no_other_and_opens_nothing_if_it_fits() {
    for seed in 0..100 {
        let edges = random(8, &mut fastrand::Rng::with_seed(seed));
        let earlier: Vec<_> = edges.iter().filter(|edge| edge.first[0] < 7).cloned().collect();
        let before = checked(&[Module::default(); 7], &earlier, AMPLE);
        let after = checked(&[placed(&before.locations), vec![Module::default()]].concat(), &edges, AMPLE);
        assert_eq!((&after.locations[..7], after.moves), (&before.locations[..], 0));
        let fits = |location: &Location| {
            edges.iter().all(|edge| edge.breach(&[&before.locations[..], &[*location]].concat()).is_none())
        };
        assert_eq!(after.counts == before.counts, before.locations.iter().any(fits));
    }
}

#[test]
fn a_new_constraint_moves_the_fewest_and_the_plan_reports_its_gap() {
    let star = Separation { level: Level::Sandbox, first: vec![0], second: vec![1, 2, 3] };
    let plan = checked(&placed(&[[0, 0, 0], [0, 0, 0], [0, 0, 0], [0, 0, 1]]), &[star], AMPLE);
    assert_eq!(plan.locations, [[0, 1, 0], [0, 0, 0], [0, 0, 0], [0, 0, 1]]);
    assert_eq!((plan.moves, plan.lower_bound, plan.is_minimal()), (1, [1, 2, 2], false));
}

#[test]
fn matching_undoes_any_renumbering() {
    let previous = [[0, 0, 0], [0, 0, 1], [0, 3, 0], [2, 0, 0], [2, 0, 0], [2, 1, 5]];
    assert_eq!(
        align::align(&previous.map(|location| location.map(|index| 9 - index)), &placed(&previous)),
        previous
    );
}

#[test]
fn what_belongs_on_the_peer_itself_takes_its_place_and_gets_it_back() {
    let worker = Module { previous: None, anchor: 2 };
    let plan = checked(&[placed(&[[0, 0, 0]])[0], worker], &[edge(Level::Machine, 0, 1)], AMPLE);
    assert_eq!(plan.locations, [[1, 0, 0], [0, 0, 0]]);
    assert_eq!(
        checked(&[Module { previous: Some([1, 0, 0]), anchor: 1 }], &[], AMPLE).locations,
        [[0, 0, 0]]
    );
    assert_eq!(checked(&[], &[], AMPLE).counts, [0; 3]);
}

//! The real search against brute force, with two workers that split and share as much as they can.

use std::{
    collections::BTreeMap,
    sync::{
        atomic::{AtomicU64, Ordering::Relaxed},
        mpsc,
    },
};

use covey_checker::{Checker, Format, Reader};
use covey_cores::{Kissat, Outcome};
use covey_sdk::{Application, Ending, Job, Trail, pacing::Pacer};

use super::*;
use crate::{Evidence, Solver, Strategy, derived::Name, read_clauses, testing::*};
use covey_cores::NoSharing;

const DIGEST: Digest = [3; 32];
/// No formula of these tests has more.
const VARIABLES: u32 = 200;
const FORCED: Tuning = Tuning {
    split_after: 0,
    eager_depth: 3,
    review_after: 1,
    warmup: Warmup { conflicts: 0, cpu_time: Duration::ZERO },
    breaker: BreakerTuning { delay: Duration::ZERO, limit: Duration::from_secs(1), reach: 0.0, bits: 0.0 },
    // Otherwise preprocessing decides such small formulas before any lemma is imported, and nothing else simplifies them.
    kissat: &[
        (c"lucky", 0),
        (c"preprocess", 0),
        (c"eliminateinit", 0),
        (c"eliminateint", 10),
        (c"probeinit", 0),
        (c"probeint", 2),
        (c"factordelay", 12),
    ],
    memory: || None,
};

#[derive(Debug, Default)]
struct Totals {
    models: u64,
    splits: u64,
    closed: u64,
    gossiped: u64,
    ended_by_cubes: u64,
    counters: BTreeMap<&'static str, u64>,
}

/// Stands in for two nodelets. It also orders splits, which race with the ends of cubes.
fn solve(clauses: &[Vec<i32>], cubes: Option<&[Vec<i32>]>, params: Params, totals: &mut Totals) -> Answer {
    let lines = |mark, all: &[Vec<i32>]| {
        String::from_iter(
            all.iter()
                .map(|line| line.iter().fold(String::from(mark), |text, it| format!("{text} {it}")) + " 0\n"),
        )
    };
    let (text, cubes) = (
        format!("p cnf {VARIABLES} {}\n{}", clauses.len(), lines("", clauses)),
        cubes.map(|it| lines("a", it)),
    );
    let (bytes, mut prepared, mut results) = (params.to_bytes(), Vec::new(), Vec::new());
    Solver
        .prepare(&bytes, cubes.as_ref().map(String::as_bytes), &mut text.as_bytes(), &mut prepared)
        .unwrap();
    let check = |ending: Ending, fragments: Vec<_>| {
        let (job, mut result) = (Job::new(&bytes, DIGEST), Vec::new());
        let proof_log = &mut Trail::new(fragments.into_iter().rev().map(Ok), Vec::new());
        match params.proof().has_proof_log() {
            true => Solver.audit(job, ending, &mut text.as_bytes(), proof_log, &mut result).unwrap(),
            false => Solver.check(job, ending, &mut text.as_bytes(), &mut result).unwrap(),
        };
        verify(&text, &result)
    };
    let mut fragments = Vec::new();
    let (sender, reports) = mpsc::channel();
    let mut workers = [0, 1].map(|index: usize| {
        let sender = sender.clone();
        let reporter = Reporter::new(move |report| drop(sender.send((index, report))));
        let mut worker =
            Search::new(Guide::load(&mut &prepared[..]).unwrap(), DIGEST, &params, FORCED, reporter).unwrap();
        worker.handle(Order::Peers(1)).unwrap();
        worker.handle(Order::Lanes(vec![index as u32, index as u32 + 2])).unwrap();
        worker
    });
    let (mut queue, mut running, mut slots) = (vec![ROOT_CUBE.to_vec()], BTreeMap::new(), [0; 2]);
    for ticket in 0.. {
        let (from, report) = reports.recv().unwrap();
        match report {
            Report::Answer(claim) => return check(Ending::Answer(&claim), fragments),
            // A hub can get one twice.
            Report::Trail(data) => {
                fragments.extend(vec![([from as u8 + 1; 32], data); 1 + usize::from(ticket % 5 == 0)])
            }
            Report::Slots(count) => slots[from] = count,
            Report::Split { given, .. } => {
                totals.splits += 1;
                queue.push(given);
            }
            Report::Closed { ticket, result } => {
                results.push(result);
                totals.closed += 1;
                running.remove(&ticket).unwrap();
                // A round would come too late for formulas this small.
                workers[from].shared.flush();
            }
            Report::Items(items) => {
                totals.gossiped += items.len() as u64;
                workers[1 - from].handle(Order::Items(items)).unwrap();
            }
            Report::Derived(kind, bytes) => workers
                .iter_mut()
                .for_each(|worker| worker.handle(Order::Derived(kind, bytes.clone())).unwrap()),
            Report::Count(name, amount) => {
                *totals.counters.entry(name).or_default() += amount;
                if name == counters::THREADS_MOVED {
                    workers.iter().for_each(|worker| worker.shared.flush());
                }
            }
            Report::Returned(_) => panic!("a cube was started without a free slot"),
            _ => {}
        }
        for (index, worker) in workers.iter_mut().enumerate() {
            while running.values().filter(|holder| **holder == index).count() < slots[index]
                && let Some(cube) = queue.pop()
            {
                let ticket = ticket << 8 | running.len() as u64;
                running.insert(ticket, index);
                let shallow =
                    CubeTask::decode_for(&cube, &worker.shared.guide, DIGEST, VARIABLES).unwrap().path.len()
                        < 5;
                worker.handle(Order::Start(ticket, cube)).unwrap();
                if shallow {
                    worker.handle(Order::Split(ticket)).unwrap();
                }
            }
        }
        if queue.is_empty() && running.is_empty() {
            break;
        }
    }
    totals.ended_by_cubes += 1;
    check(Ending::AllClosed(&Vec::from_iter(results.iter().map(Vec::as_slice))), fragments)
}

/// A proof must also hold as DRAT, for which the checker has other code.
fn verify(formula: &str, mut result: &[u8]) -> Answer {
    let answer = Answer::read(&mut result).unwrap();
    let Answer::Proved { by_cubes, ref core } = answer else { return answer };
    let (mut evidence, mut cover, mut proof) = (Evidence::open(result).unwrap(), Vec::new(), Vec::new());
    evidence
        .copy_cover(&mut cover)
        .and_then(|()| evidence.copy_proof(Format::default(), &mut proof))
        .unwrap();
    let mut checker = Checker::new(Format::default());
    read_clauses(if by_cubes { &cover } else { formula.as_bytes() }, false, |clause, _| {
        checker.assume(clause)
    })
    .unwrap();
    core.iter().flatten().filter(|_| !by_cubes).for_each(|literal| checker.assume(&[*literal]));
    assert_eq!(checker.check(&mut Reader::new(&proof[..], Format::default())).unwrap(), Ok(()));
    assert!(proof.ends_with(b"\n0\n") || proof == b"0\n");
    answer
}

#[test]
fn the_search_agrees_with_brute_force() {
    let (mut totals, mut seed) = (Totals::default(), 0);
    // Whether the last cube closes before a thread refutes the whole formula is a race, so it may take further formulas.
    while seed < 4000 || totals.ended_by_cubes <= 10 && seed < 40_000 {
        let (variables, clauses) = random_formula(&mut fastrand::Rng::with_seed(seed), 6..=20);
        let strategy =
            [Strategy::Split, Strategy::Auto, Strategy::Split, Strategy::Portfolio][seed as usize % 4];
        match solve(&clauses, None, Params::new(strategy, seed as u32, false), &mut totals) {
            Answer::Sat(mut model) => {
                model.variables = variables;
                let literals: Vec<_> = model.literals().collect();
                assert!(
                    clauses.iter().all(|clause| clause.iter().any(|l| literals.contains(l))),
                    "seed {seed}"
                );
                totals.models += 1;
            }
            other => assert!(other == Answer::Unsat && !has_model(variables, &clauses), "seed {seed}"),
        }
        seed += 1;
    }
    let Totals { models, splits, closed, gossiped, ended_by_cubes, .. } = totals;
    assert!((seed / 4..seed * 3 / 4).contains(&models), "{totals:?}");
    assert!(splits > 1000 && closed > 1000 && gossiped > 1000 && ended_by_cubes > 10, "{totals:?}");
}

/// Makes threads take turns at every conflict. Otherwise the first would decide a small formula before others start.
struct Turns;

impl Pacer for Turns {
    fn fork(&self) -> Box<dyn Pacer> {
        Box::new(Self)
    }

    fn wait(&mut self, idle: Duration) {
        if idle.is_zero() { thread::yield_now() } else { thread::sleep(idle) }
    }
}

/// `COVEY_FORMULAS=20000` makes it a longer test.
#[test]
fn simplified_and_broken_formulas_give_the_answers_of_plain_kissat_and_sound_proofs() {
    let count = std::env::var("COVEY_FORMULAS").map_or(600, |count| count.parse().unwrap());
    let test = move || {
        let mut totals = Totals::default();
        (0..count).for_each(|seed| compare_with_plain_kissat(seed, &mut totals));
        let total = |name| totals.counters.get(name).copied().unwrap_or(0);
        let is_forced =
            total(counters::THREADS_MOVED) > count / 3 && total(counters::SYMMETRY_CLAUSES) > count / 4;
        assert!(is_forced && (count / 4..count).contains(&totals.models), "{totals:?}");
        assert_eq!(total(counters::FORMULAS_REJECTED), 0);
        println!("{totals:?}");
    };
    pacing::spawn_with(Some(Box::new(Turns)), thread::Builder::new(), test).unwrap().join().unwrap();
}

fn compare_with_plain_kissat(seed: u64, totals: &mut Totals) {
    let rng = &mut fastrand::Rng::with_seed(seed);
    let (variables, clauses) = match seed % 4 {
        0 => random_formula(rng, 30..=60),
        1 => symmetric_formula(rng, 50..=130),
        2 => circuit_formula(rng, 60..=VARIABLES),
        _ => colouring_formula(rng),
    };
    let some = rng.usize(1..4);
    for (assumed, proof) in [(0, Proof::None), (some, Proof::None), (some % 2 * 2, Proof::Whole)] {
        let mut params =
            Params::new(if rng.bool() { Strategy::Auto } else { Strategy::Portfolio }, seed as u32, false);
        params.assumptions = (0..assumed).map(|_| literal(rng, variables)).collect();
        params.set_proof(proof);
        let holds = |units: &[i32]| {
            let all = clauses.iter().cloned().chain(units.iter().map(|unit| vec![*unit]));
            let formula = (variables, Vec::from_iter(all.flat_map(|clause| clause.into_iter().chain([0]))));
            matches!(Kissat::new(&formula, &[]).solve(&[], &mut NoSharing), Outcome::Model(_))
        };
        match solve(&clauses, None, params.clone(), totals) {
            Answer::Sat(_) => {
                assert!(holds(&params.assumptions), "seed {seed}");
                totals.models += u64::from(assumed == 0 && proof == Proof::None);
            }
            Answer::Unsat => assert!(!holds(&[]), "seed {seed}"),
            Answer::Core(core) => assert!(!holds(&core), "seed {seed}"),
            Answer::Proved { core, .. } => assert!(!holds(&core.unwrap_or_default()), "seed {seed}"),
            other => panic!("{other:?} was not asked for"),
        }
    }
}

#[test]
fn a_worker_leaves_a_simplified_formula_whose_model_does_not_hold() {
    let (formula, (sender, reports)) =
        (Packed::of(&[vec![1, 2], vec![-1, 2], vec![1, -2]]).unwrap(), mpsc::channel());
    let reporter = Reporter::new(move |report| drop(sender.send(report)));
    let mut worker =
        Search::new((formula, Guide::default()), DIGEST, &Params::default(), FORCED, reporter).unwrap();
    let faulty = Derived::broken(Name { source: DIGEST, id: 1, serial: 1 }, 2, &[vec![-1], vec![2]]);
    let orders =
        [Order::Derived(Kind::Simplified as u8, faulty.to_bytes()), Order::Peers(1), Order::Lanes(vec![3])];
    orders.into_iter().try_for_each(|order| worker.handle(order)).unwrap();
    reports.iter().find(|report| matches!(report, Report::Count(counters::FORMULAS_REJECTED, 1))).unwrap();
    let Some(Report::Answer(claim)) = reports.iter().find(|it| matches!(it, Report::Answer(_))) else {
        panic!()
    };
    let Ok((Answer::Sat(model), _)) = Answer::from_claim(&claim, DIGEST) else { panic!() };
    assert_eq!(Vec::from_iter(model.literals()), [1, 2]);
}

/// The leaves of a random decision tree, with some left out and some odd ones added.
fn random_cubes(rng: &mut fastrand::Rng, variables: i32) -> Vec<Vec<i32>> {
    let mut cubes = vec![Vec::new()];
    for _ in 0..rng.u8(1..12) {
        let (stem, variable) = (cubes.swap_remove(rng.usize(..cubes.len())), rng.i32(1..=variables));
        cubes.extend([variable, -variable].map(|literal| [&stem[..], &[literal]].concat()));
    }
    cubes.truncate(if rng.bool() { rng.usize(1..cubes.len()) } else { usize::MAX });
    cubes.extend((0..rng.u8(..2)).map(|_| vec![rng.i32(1..=20), -rng.i32(1..=20)]));
    cubes
}

#[test]
fn whatever_the_cubes_the_answer_is_right_and_a_core_is_enough() {
    let (mut totals, mut smaller_cores, mut samples) = (Totals::default(), 0, 0);
    for seed in 0..2000 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let ((variables, mut clauses), mut params) =
            (random_formula(rng, 6..=20), Params::new(Strategy::Auto, 0, false));
        let cubes = (seed % 4 > 0).then(|| random_cubes(rng, variables as i32));
        if seed % 2 == 0 {
            clauses.truncate(clauses.len() * 2 / 3);
            let literal = |_| rng.i32(1..=variables as i32) * if rng.bool() { 1 } else { -1 };
            params.assumptions = (0..seed % 7 + 1).map(literal).collect();
        }
        params.sample = if seed % 20 == 1 { 2 } else { 0 };
        let holds = |literals: &[i32]| {
            has_model(variables, &Vec::from_iter(literals.iter().map(|it| vec![*it]).chain(clauses.clone())))
        };
        match solve(&clauses, cubes.as_deref(), params.clone(), &mut totals) {
            Answer::Sat(_) => assert!(holds(&params.assumptions), "seed {seed}"),
            Answer::Unsat => assert!(params.assumptions.is_empty() && !holds(&[]), "seed {seed}"),
            Answer::Core(core) => {
                assert!(!holds(&core), "seed {seed}");
                smaller_cores += usize::from((1..params.assumptions.len()).contains(&core.len()));
            }
            Answer::Sampled => samples += 1,
            other @ (Answer::Proved { .. } | Answer::OutsideCubes) => panic!("{other:?} was not asked for"),
        }
    }
    assert!(
        totals.ended_by_cubes > 100 && smaller_cores > 100 && samples > 10,
        "{totals:?} {smaller_cores} {samples}"
    );
}

#[test]
fn every_refutation_has_a_proof_whatever_the_strategy_and_the_cubes() {
    let (mut totals, mut proofs) = (Totals::default(), 0);
    for seed in 0..2400 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let ((variables, clauses), by_cubes) = (random_formula(rng, 6..=20), seed % 5 == 0);
        let strategy =
            [Strategy::Split, Strategy::Auto, Strategy::Split, Strategy::Portfolio][seed as usize % 4];
        let (mut params, cubes) =
            (Params::new(strategy, 0, false), (seed % 3 == 0).then(|| random_cubes(rng, variables as i32)));
        params.set_proof(if by_cubes { Proof::Cubes } else { Proof::Whole });
        let is_proved =
            solve(&clauses, cubes.as_deref(), params, &mut totals) == Answer::Proved { by_cubes, core: None };
        assert_eq!(is_proved, !has_model(variables, &clauses), "seed {seed}");
        proofs += u32::from(is_proved);
    }
    assert!(proofs > 800 && totals.gossiped > 500 && totals.ended_by_cubes > 20, "{proofs} {totals:?}");
}

/// A worker on twelve pigeons in eleven holes, which take a core far longer than any test.
fn endless(strategy: Strategy, tuning: Tuning) -> (Search, mpsc::Receiver<Report>) {
    let (_, clauses) = pigeons(11);
    let (sender, reports) = mpsc::channel();
    let reporter = Reporter::new(move |report| drop(sender.send(report)));
    let formula = Packed::of(&clauses).unwrap();
    (
        Search::new((formula, Guide::default()), DIGEST, &Params::new(strategy, 0, false), tuning, reporter)
            .unwrap(),
        reports,
    )
}

#[test]
fn a_scouts_refutation_is_the_workers_answer() {
    let (mut worker, reports) = endless(Strategy::Portfolio, Tuning::default());
    worker.handle(Order::Lanes(vec![0])).unwrap();
    let Some(Report::Answer(claim)) = reports.iter().find(|it| matches!(it, Report::Answer(_))) else {
        panic!()
    };
    assert!(matches!(Answer::from_claim(&claim, DIGEST), Ok((Answer::Unsat, _))));
}

#[test]
fn under_pressure_a_worker_reduces_then_splits_then_sheds_a_thread_and_grows_again() {
    static USED: AtomicU64 = AtomicU64::new(0);
    let (mut worker, reports) =
        endless(Strategy::Split, Tuning { memory: || Some(USED.load(Relaxed) << 30), ..Tuning::default() });
    let starts = [7, 8].map(|ticket| Order::Start(ticket, ROOT_CUBE.into()));
    [Order::Memory(100 << 30), Order::Lanes(vec![0, 1])]
        .into_iter()
        .chain(starts)
        .try_for_each(|order| worker.handle(order))
        .unwrap();
    let expect = |used, test: fn(&Report) -> bool| {
        USED.store(used, Relaxed);
        reports.iter().find(test).unwrap()
    };
    expect(76, |report| matches!(report, Report::Count(counters::REDUCTIONS, _)));
    expect(85, |report| matches!(report, Report::Split { .. }));
    expect(91, |report| matches!(report, Report::Returned(8)));
    USED.store(0, Relaxed);
    worker.handle(Order::Memory(200 << 30)).unwrap();
    expect(0, |report| matches!(report, Report::Slots(2)));
}

#[test]
fn a_thread_that_is_taken_away_returns_its_cube_and_closes_nothing() {
    let (mut worker, reports) = endless(Strategy::Split, Tuning::default());
    worker.handle(Order::Lanes(vec![0])).unwrap();
    worker.handle(Order::Start(7, ROOT_CUBE.into())).unwrap();
    reports.iter().find(|report| matches!(report, Report::Count(counters::CONFLICTS, _))).unwrap();
    worker.handle(Order::Lanes(vec![])).unwrap();
    drop(worker);
    let rest: Vec<_> =
        reports.iter().filter(|report| !matches!(report, Report::Count(..) | Report::Items(_))).collect();
    assert!(
        matches!(
            rest[..],
            [Report::Slots(0), Report::Returned(7)]
                | [Report::Slots(0), Report::Returned(7), Report::Slots(0)]
        ),
        "{rest:?}"
    );
}

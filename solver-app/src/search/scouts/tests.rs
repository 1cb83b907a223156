//! Each scout against Kissat.

use std::cell::RefCell;

use covey_checker::{Drat, Lrat};
use covey_cores::{Event, Kissat, NoSharing, Outcome, Trace};

use super::*;

/// Checks each step as LRAT and as DRAT.
struct Checked<'a>(&'a RefCell<(Lrat, Drat)>);

impl Trace for Checked<'_> {
    fn step(&mut self, event: Event, id: u64, literals: &[i32], hints: &[i64]) {
        let (lrat, drat) = &mut *self.0.borrow_mut();
        if !drat.is_refuted() {
            drat.add(literals).unwrap();
        }
        if event == Event::Defined { lrat.add(id, literals, hints) } else { lrat.infer(id, literals, hints) }
            .unwrap()
    }
}

/// Runs a scout with a proof. Its verdict must be the one that it has without, and a refutation must be proved.
fn with_proof(
    formula: &(u32, Vec<i32>),
    scout: impl Fn(&Clauses, &NewProof) -> Option<Verdict>,
) -> Option<Verdict> {
    let (clauses, checkers) = (Clauses::new(formula.0, &formula.1), RefCell::<(Lrat, Drat)>::default());
    let new_proof = || {
        let (mut lrat, mut drat) = (Lrat::default(), Drat::default());
        for clause in formula.1[..formula.1.len() - 1].split(|literal| *literal == 0) {
            lrat.assume(clause);
            drat.assume(clause);
        }
        let mut proof = Elaborator::new(formula.0, lrat.assumed(), Box::new(Checked(&checkers)));
        checkers.replace((lrat, drat));
        proof.assume(formula);
        Some(proof)
    };
    let verdict = scout(&clauses, &new_proof);
    assert_eq!(verdict, scout(&clauses, &|| None));
    assert_eq!(verdict == Some(Verdict::Refuted), checkers.borrow().0.is_refuted());
    verdict
}

/// Returns how many formulas the scout found satisfiable, how many it refuted, and how many it left.
fn compare(
    make: impl Fn(&mut fastrand::Rng, i32) -> Vec<Vec<i32>>,
    scout: impl Fn(&Clauses, &NewProof) -> Option<Verdict>,
) -> [usize; 3] {
    let mut counts = [0; 3];
    for seed in 0..600 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let variables = rng.i32(8..70);
        let made = make(&mut rng, variables);
        let literals = Vec::from_iter(made.iter().flat_map(|it| it.iter().copied().chain([0])));
        let formula = (variables as u32, literals);
        match with_proof(&formula, &scout) {
            Some(Verdict::Model(values)) => {
                let holds = |literal: &i32| values[literal.unsigned_abs() as usize - 1] == (*literal > 0);
                assert!(made.iter().all(|clause| clause.iter().any(holds)), "seed {seed}");
                counts[0] += 1;
            }
            Some(Verdict::Refuted) => {
                assert!(
                    matches!(Kissat::new(&formula, &[]).solve(&[], &mut NoSharing), Outcome::Refuted(_)),
                    "seed {seed}"
                );
                counts[1] += 1;
            }
            None => counts[2] += 1,
        }
    }
    counts
}

/// Near the threshold, with repeats, tautologies and a few short clauses.
fn three_literals(rng: &mut fastrand::Rng, variables: i32) -> Vec<Vec<i32>> {
    let clause = |index| {
        (0..if index < 2 { 1 + index } else { 3 })
            .map(|_| rng.i32(1..=variables) * if rng.bool() { 1 } else { -1 })
            .collect()
    };
    (0..variables * 4).map(clause).collect()
}

/// XORs, a few of which lack a clause and so are none.
fn parities(rng: &mut fastrand::Rng, variables: i32) -> Vec<Vec<i32>> {
    let mut clauses = Vec::new();
    for _ in 0..variables.min(30) {
        let (chosen, odd) = (rng.choose_multiple(1..=variables.min(30), 4), rng.u32(..2));
        let (width, spoilt) = (rng.usize(2..=4), rng.u8(..40) == 0);
        let patterns = (0..1u32 << width).filter(|signs| signs.count_ones() % 2 == odd).skip(spoilt.into());
        clauses.extend(patterns.map(|signs| {
            (0..width).map(|at| if signs >> at & 1 == 1 { -chosen[at] } else { chosen[at] }).collect()
        }));
    }
    rng.shuffle(&mut clauses);
    clauses
}

#[test]
fn lookahead_decides_as_kissat_does_however_often_it_is_interrupted() {
    let counts = compare(three_literals, |clauses, new_proof| {
        let mut lookahead = Lookahead::new(clauses, new_proof)?;
        std::iter::repeat_with(|| lookahead.run(0)).find_map(|verdict| verdict)
    });
    assert!(counts[0] > 100 && counts[1] > 100, "{counts:?}");
}

#[test]
fn a_walk_finds_only_models() {
    let counts = compare(three_literals, |clauses, _| Walk::new(clauses, 1).run(clauses, 50_000));
    assert!(counts[0] > 100 && counts[1] == 0, "{counts:?}");
}

#[test]
fn elimination_decides_xors_as_kissat_does() {
    let counts = compare(parities, parity::eliminate);
    assert!(counts[0] > 50 && counts[1] > 50 && counts[2] > 0, "{counts:?}");
}

/// Pigeons that each fit a few holes, in random polarity. A few pairs may share a hole, and a few
/// pigeons may sit on another's seat.
fn seatings(rng: &mut fastrand::Rng, variables: i32) -> Vec<Vec<i32>> {
    let holes = (variables as usize / 4).clamp(2, 9);
    let mut seats = (1..=variables).map(|variable| if variable % 3 == 0 { -variable } else { variable });
    let (mut clauses, mut by_hole) = (Vec::<Vec<i32>>::new(), vec![Vec::new(); holes]);
    for _ in 0..holes + rng.usize(..2) {
        let chosen = rng.choose_multiple(0..holes, 3).into_iter().zip(&mut seats);
        let mut clause = Vec::from_iter(chosen.map(|(hole, seat)| {
            by_hole[hole].push(seat);
            seat
        }));
        clause.extend(clauses.last().filter(|_| rng.u8(..30) == 0).map(|other| other[0]));
        clauses.extend((!clause.is_empty()).then_some(clause));
    }
    for seats in by_hole {
        let pairs = (0..seats.len()).flat_map(|a| (0..a).map(move |b| (a, b)));
        clauses.extend(pairs.filter(|_| rng.u8(..25) > 0).map(|(a, b)| vec![-seats[a], -seats[b]]));
    }
    rng.shuffle(&mut clauses);
    clauses
}

fn count(clauses: &Clauses, new_proof: &NewProof) -> Option<Verdict> {
    counting::refutes(clauses, new_proof).then_some(Verdict::Refuted)
}

#[test]
fn counting_refutes_only_what_kissat_does() {
    let counts = compare(seatings, count);
    assert!(counts[1] > 50 && counts[2] > 50, "{counts:?}");
    compare(three_literals, count);
}

#[test]
fn counting_finds_that_dominoes_cannot_cover_a_board_without_two_opposite_corners() {
    for (missing, coverable) in [([0, 399], false), ([0, 19], true)] {
        let squares = (0..400).filter(|square| !missing.contains(square));
        let pairs = squares.flat_map(|a| [(a, a + 1, a % 20 < 19), (a, a + 20, a < 380)]);
        let dominoes = Vec::from_iter(pairs.filter(|(_, b, inside)| *inside && !missing.contains(b)));
        let mut clauses = Vec::new();
        for square in (0..400).filter(|square| !missing.contains(square)) {
            let covers = |domino: &i32| matches!(dominoes[*domino as usize - 1], (a, b, _) if a == square || b == square);
            let on = Vec::from_iter((1..=dominoes.len() as i32).filter(covers));
            clauses.extend(
                on.iter().flat_map(|a| on.iter().filter(move |b| a < b).map(move |b| vec![-a, -b, 0])),
            );
            clauses.push([on, vec![0]].concat());
        }
        fastrand::Rng::with_seed(1).shuffle(&mut clauses);
        assert_eq!(with_proof(&(dominoes.len() as u32, clauses.concat()), count).is_none(), coverable);
    }
}

fn random_three_sat(variables: i32, clauses: i32) -> Packed {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut literal = || rng.i32(1..=variables) * if rng.bool() { 1 } else { -1 };
    Packed::of(&Vec::from_iter((0..clauses).map(|_| vec![literal(), literal(), literal()]))).unwrap()
}

const EXACT: ScoutChoice = ScoutChoice { walk: None, exact: true };

#[test]
fn scouts_give_one_verdict_and_then_rest() {
    let formula = random_three_sat(50, 100);
    let mut scouts = Scouts::new(&formula, EXACT, Box::new(|| None));
    let verdicts = Vec::from_iter((0..1000).filter_map(|turn| scouts.poll(turn * TURN)));
    assert!(matches!(verdicts[..], [Verdict::Model(_)]), "{verdicts:?}");
}

#[test]
fn a_lookahead_that_is_far_from_its_end_leaves_the_thread_to_the_core() {
    let formula = random_three_sat(450, 2100);
    let mut scouts = Scouts::new(&formula, EXACT, Box::new(|| None));
    assert!((0..=40).all(|turn| scouts.poll(turn * TURN).is_none()));
    let steps = scouts.running.unwrap().lookahead.unwrap().steps;
    assert!(steps < 40 * TURN * CONFLICT_STEPS / 2, "{steps}");
}

#[test]
fn a_walk_judges_a_formula_alike_whichever_clause_is_first() {
    for (common, rare, uniform) in [(3, 2, true), (2, 9, false)] {
        for place in [0, 50] {
            let mut widths = vec![common; 100];
            widths[place] = rare;
            let literals = Vec::from_iter(widths.into_iter().flat_map(|width| (1..=width).chain([0])));
            assert_eq!(Walk::new(&Clauses::new(9, &literals), 1).is_uniform(), uniform);
        }
    }
}

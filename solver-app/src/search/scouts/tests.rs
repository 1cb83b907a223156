//! Each scout against Kissat.

use covey_cores::{Kissat, Lemma, Outcome, Port, Signal};

use super::*;

struct Alone;

impl Port for Alone {
    fn wants(&mut self, _: usize, _: u32) -> bool {
        false
    }

    fn export(&mut self, _: Lemma) {}

    fn poll(&mut self, _: u64) -> Signal {
        Signal::Continue
    }

    fn next_import(&mut self) -> Option<Lemma<'_>> {
        None
    }
}

/// Returns how many formulas the scout found satisfiable, how many it refuted, and how many it left.
fn compare(
    make: impl Fn(&mut fastrand::Rng, i32) -> Vec<Vec<i32>>,
    scout: impl Fn(&Clauses) -> Option<Verdict>,
) -> [usize; 3] {
    let mut counts = [0; 3];
    for seed in 0..600 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let variables = rng.i32(8..70);
        let made = make(&mut rng, variables);
        let formula = Formula::new(
            variables as u32,
            made.iter().flat_map(|it| it.iter().copied().chain([0])).collect(),
        )
        .unwrap();
        match scout(&Clauses::new(formula.variables(), formula.literals())) {
            Some(Verdict::Model(values)) => {
                let holds = |literal: &i32| values[literal.unsigned_abs() as usize - 1] == (*literal > 0);
                assert!(made.iter().all(|clause| clause.iter().any(holds)), "seed {seed}");
                counts[0] += 1;
            }
            Some(Verdict::Refuted) => {
                assert!(
                    matches!(Kissat::new(&formula, &[]).solve(&mut Alone), Outcome::Refuted(_)),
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
    let counts = compare(three_literals, |clauses| {
        let mut lookahead = Lookahead::new(clauses)?;
        std::iter::repeat_with(|| lookahead.run(0)).find_map(|verdict| verdict)
    });
    assert!(counts[0] > 100 && counts[1] > 100, "{counts:?}");
}

#[test]
fn a_walk_finds_only_models() {
    let counts = compare(three_literals, |clauses| Walk::new(clauses, 1).run(clauses, 50_000));
    assert!(counts[0] > 100 && counts[1] == 0, "{counts:?}");
}

#[test]
fn elimination_decides_xors_as_kissat_does() {
    let counts = compare(parities, parity::eliminate);
    assert!(counts[0] > 50 && counts[1] > 50 && counts[2] > 0, "{counts:?}");
}

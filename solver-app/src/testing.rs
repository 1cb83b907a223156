//! Seeded formulas for tests, and brute force to decide small ones.

use std::ops::RangeInclusive;

use fastrand::Rng;

/// The number of variables, and the clauses.
pub(crate) type Cnf = (u32, Vec<Vec<i32>>);

pub(crate) fn literal(rng: &mut Rng, variables: u32) -> i32 {
    rng.i32(1..=variables as i32) * if rng.bool() { 1 } else { -1 }
}

/// Mostly three-literal clauses near the threshold, with gaps, repeats, tautologies and a few short ones.
pub(crate) fn random_formula(rng: &mut Rng, variables: RangeInclusive<u32>) -> Cnf {
    let variables = rng.u32(variables);
    let width = rng.usize(3..=4);
    let count = variables as usize * if width == 3 { rng.usize(3..=6) } else { rng.usize(9..=13) };
    let mut clause = |_| {
        let size = if rng.u8(..60) == 0 { rng.usize(1..=2) } else { width };
        (0..size).map(|_| literal(rng, variables)).collect()
    };
    (variables, (0..count).map(&mut clause).collect())
}

/// Random clauses, each with its images under up to three random permutations of the literals.
pub(crate) fn symmetric_formula(rng: &mut Rng, variables: RangeInclusive<u32>) -> Cnf {
    let variables = rng.u32(variables);
    let permutation = |rng: &mut Rng| {
        let (mut order, mut image) =
            (Vec::from_iter(1..=variables as i32), Vec::from_iter(0..=variables as i32));
        rng.shuffle(&mut order);
        let (length, flips) = (rng.usize(2..=3), rng.u8(..3) == 0);
        for cycle in order[..rng.usize(2..=order.len())].chunks_exact(length) {
            let sign = if flips && rng.bool() { -1 } else { 1 };
            (0..length).for_each(|at| image[cycle[at] as usize] = sign * cycle[(at + 1) % length]);
        }
        image
    };
    let images = Vec::from_iter((0..*rng.choice(&[1, 1, 1, 2, 3]).unwrap()).map(|_| permutation(rng)));
    let (mut clauses, count) = (Vec::<Vec<i32>>::new(), variables as usize * rng.usize(30..50) / 10);
    while clauses.len() < count {
        let mut waiting = vec![Vec::from_iter((0..3).map(|_| literal(rng, variables)))];
        // An orbit that is cut short leaves a formula that is only nearly symmetric.
        while let Some(mut clause) = waiting.pop().filter(|_| clauses.len() < 2 * count) {
            clause.sort_unstable();
            if !clauses.contains(&clause) {
                let map = |image: &Vec<i32>| {
                    clause.iter().map(|it| it.signum() * image[it.unsigned_abs() as usize]).collect()
                };
                waiting.extend(images.iter().map(map));
                clauses.push(clause);
            }
        }
    }
    (variables, clauses)
}

/// A circuit of AND and XOR gates, some of them twice, with random clauses over its wires.
pub(crate) fn circuit_formula(rng: &mut Rng, variables: RangeInclusive<u32>) -> Cnf {
    let (variables, xor_share) = (rng.u32(variables), *rng.choice(&[0.0, 0.3, 1.0]).unwrap());
    let (inputs, mut clauses, mut last) = (variables / 2, Vec::new(), None);
    for out in inputs as i32 + 1..=variables as i32 {
        let fresh = (literal(rng, out as u32 - 1), literal(rng, out as u32 - 1), rng.f64() < xor_share);
        let (a, b, is_xor) = *last.insert(last.filter(|_| rng.u8(..6) == 0).unwrap_or(fresh));
        clauses.extend(match is_xor {
            true => vec![vec![-out, a, b], vec![-out, -a, -b], vec![out, -a, b], vec![out, a, -b]],
            false => vec![vec![-out, a], vec![-out, b], vec![out, -a, -b]],
        });
    }
    let count = inputs * rng.u32(30..55) / 10;
    clauses.extend((0..count).map(|_| (0..3).map(|_| literal(rng, variables)).collect()));
    (variables, clauses)
}

/// Colouring a random graph. Its clauses that allow a vertex only one colour make Kissat add variables.
pub(crate) fn colouring_formula(rng: &mut Rng) -> Cnf {
    let (colours, vertices) = (rng.i32(3..=7), rng.i32(8..16));
    let (paint, density) =
        (|vertex: i32, colour: i32| vertex * colours + colour + 1, 0.12 * f64::from(colours));
    let mut clauses =
        Vec::from_iter((0..vertices).map(|v| Vec::from_iter((0..colours).map(|c| paint(v, c)))));
    for (v, c) in (0..vertices).flat_map(|v| (0..colours).map(move |c| (v, c))) {
        clauses.extend((0..c).map(|d| vec![-paint(v, c), -paint(v, d)]));
    }
    for (v, w) in (0..vertices).flat_map(|v| (0..v).map(move |w| (v, w))).filter(|_| rng.f64() < density) {
        clauses.extend((0..colours).map(|c| vec![-paint(v, c), -paint(w, c)]));
    }
    ((vertices * colours) as u32, clauses)
}

/// One pigeon more than there are holes.
pub(crate) fn pigeons(holes: i32) -> Cnf {
    let seat = |pigeon: i32, hole: i32| pigeon * holes + hole + 1;
    let mut clauses = Vec::from_iter((0..=holes).map(|p| Vec::from_iter((0..holes).map(|h| seat(p, h)))));
    for (p, q, h) in (0..=holes).flat_map(|p| (0..p).flat_map(move |q| (0..holes).map(move |h| (p, q, h)))) {
        clauses.push(vec![-seat(p, h), -seat(q, h)]);
    }
    ((holes * (holes + 1)) as u32, clauses)
}

/// Tries every assignment, 64 at a time. There must be six variables at least.
pub(crate) fn has_model(variables: u32, clauses: &[Vec<i32>]) -> bool {
    let low: [u64; 6] = std::array::from_fn(|bit| (0..64).map(|row: u64| (row >> bit & 1) << row).sum());
    (0..1u64 << (variables - 6)).any(|high| {
        let rows = |literal: &i32| {
            let index = literal.unsigned_abs() as usize - 1;
            let truth = low.get(index).copied().unwrap_or_else(|| (high >> (index - 6) & 1).wrapping_neg());
            if *literal > 0 { truth } else { !truth }
        };
        let satisfy = |left: u64, clause: &Vec<i32>| left & clause.iter().map(rows).fold(0, |a, b| a | b);
        clauses
            .iter()
            .try_fold(!0, |left, clause| Some(satisfy(left, clause)).filter(|left| *left != 0))
            .is_some()
    })
}

use super::*;
use crate::testing::{has_model, pigeons, symmetric_formula};

fn breaking(variables: u32, clauses: &[Vec<i32>], mut nodes: u32) -> Breaking {
    let literals = Vec::from_iter(clauses.iter().flat_map(|clause| clause.iter().copied().chain([0])));
    break_symmetries(variables, &literals, 0.0, &mut || {
        nodes.checked_sub(1).map(|left| nodes = left).is_some()
    })
}

#[test]
fn breaking_keeps_a_model_wherever_the_search_is_ended() {
    let (mut broken, mut with_binaries, mut models) = (0, 0, 0);
    for seed in 0..5000 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let (variables, clauses) = symmetric_formula(rng, 6..=14);
        let added = breaking(variables, &clauses, if rng.bool() { u32::MAX } else { rng.u32(..60) });
        let expected = has_model(variables, &clauses);
        assert_eq!(has_model(variables, &[clauses, added.clauses.clone()].concat()), expected, "seed {seed}");
        broken += u32::from(expected && added.bits > 0.0);
        with_binaries += u32::from(expected && added.clauses.iter().any(|clause| clause.len() == 2));
        models += u32::from(expected);
    }
    assert!(broken > 1000 && with_binaries > 200 && models < 4500, "{broken} {with_binaries} {models}");
}

#[test]
fn units_alone_refute_the_pigeonhole_formula() {
    let (variables, clauses) = pigeons(11);
    let added = breaking(variables, &clauses, u32::MAX);
    assert!(added.clauses.iter().all(|clause| clause.len() == 1), "{added:?}");
    let all = [clauses, added.clauses].concat();
    let literals = Vec::from_iter(all.iter().flat_map(|clause| clause.iter().copied().chain([0])));
    assert!(!Residue::new(variables, &literals).simplify());
}

use super::*;

/// The example of the papers on DRAT, whose first step is a RAT and no consequence.
const FORMULA: [[i32; 3]; 8] =
    [[1, 2, -3], [-1, -2, 3], [2, 3, -4], [-2, -3, 4], [-1, -3, -4], [1, 3, 4], [-1, 2, 4], [1, -2, -4]];
const DRAT: &str = "c a comment\r\n-1 0\r\nd -1 2 4 0\n2 0\n0\n";
const LRAT: &str =
    "9 1 2 0 1 6 3 0\n9 d 1 0\n10 1 3 0 9 8 6 0\n11 1 0 10 9 4 8 0\n12 2 0 11 7 5 3 0\n13 0 11 12 2 4 5 0\n";

fn check(formula: &[impl AsRef<[i32]>], proof: &[u8]) -> io::Result<Result<(), Flaw>> {
    let format = Format::of(proof);
    let mut checker = Checker::new(format);
    formula.iter().for_each(|clause| checker.assume(clause.as_ref()));
    checker.check(&mut Reader::new(proof, format))
}

fn converted(format: Format) -> Vec<u8> {
    let (mut lrat, mut bytes) = (Reader::new(LRAT.as_bytes(), Format::of(LRAT.as_bytes())), Vec::new());
    convert(&mut lrat, &mut Writer::new(&mut bytes, format)).unwrap();
    bytes
}

fn formats() -> [Format; 4] {
    [0, 1, 2, 3].map(|bits| Format { has_hints: bits & 1 == 1, is_binary: bits & 2 == 2 })
}

#[test]
fn every_format_is_recognised_and_holds_only_for_its_formula() {
    for format in formats() {
        let proof = converted(format);
        assert_eq!((Format::of(&proof), check(&FORMULA, &proof).unwrap()), (format, Ok(())));
        assert!(check(&FORMULA[..7], &proof).unwrap().is_err());
    }
    assert_eq!(converted(Format { has_hints: true, is_binary: false }), LRAT.as_bytes());
    assert_eq!(check(&FORMULA, DRAT.as_bytes()).unwrap(), Ok(()));
    assert_eq!(check(&FORMULA, b"1 2 0\n").unwrap(), Err(Flaw::Incomplete));
}

#[test]
fn a_rat_needs_every_resolvent() {
    let add = |hints: &[i64]| {
        let mut lrat = Lrat::default();
        FORMULA.iter().for_each(|clause| lrat.assume(clause));
        (lrat.infer(9, &[1], hints), lrat.add(9, &[1], hints))
    };
    assert_eq!(add(&[-2, 6, 8, -5, 1, 8, -7, 6, 1]), (Err(Flaw::Unjustified), Ok(())));
    assert_eq!(add(&[-2, 6, 8, -5, 1, 8, -5, 1, 8]).1, Err(Flaw::Unjustified));
    assert_eq!(add(&[-2, 6, 8, -5, 1, 8, -7, 6, 77]).1, Err(Flaw::Missing(77)));
}

#[test]
fn any_literal_can_be_the_pivot_unless_the_first_is_false() {
    let formula: [&[i32]; 2] = [&[-1], &[-3, 4]];
    for (step, flaw) in
        [("2 1 0", Flaw::Incomplete), ("3 2 0", Flaw::Incomplete), ("1 2 0", Flaw::Unjustified)]
    {
        assert_eq!(check(&formula, step.as_bytes()).unwrap(), Err(flaw), "{step}");
    }
}

#[test]
fn a_deleted_reason_justifies_nothing_more() {
    assert_eq!(check(&[[1]], b"d 1 0\n-1 0\n0\n").unwrap(), Err(Flaw::Unjustified));
    assert_eq!(check(&[[1, 1], [-1, 2]], b"d -1 2 0\n-2 0\n0\n").unwrap(), Err(Flaw::Unjustified));
}

#[test]
fn bad_text_names_its_line() {
    for (proof, why) in
        [("1 2 0\n1 x 0\n", "line 2: expected a whole"), ("1 2 0\n\n3", "line 3: the last step")]
    {
        assert!(check(&FORMULA, proof.as_bytes()).unwrap_err().to_string().starts_with(why));
    }
}

#[test]
fn no_damage_panics_or_refutes_a_satisfiable_formula() {
    let mut rng = fastrand::Rng::with_seed(1);
    for proof in formats().map(converted).into_iter().chain([DRAT.into()]) {
        for _ in 0..20_000 {
            let (mut formula, mut proof) = (FORMULA, proof.clone());
            formula[rng.usize(..8)] = [5, 6, -2_000_000_000];
            for _ in 0..rng.u8(..4) {
                let (at, from) = (rng.usize(..proof.len()), rng.usize(..proof.len()));
                proof[at] = if rng.bool() { proof[from] } else { rng.u8(..) };
            }
            assert!(!matches!(check(&formula, &proof), Ok(Ok(()))), "{proof:?}");
        }
    }
}

/// Random steps reach the RAT rule far more often than damage does.
#[test]
fn no_random_steps_refute_a_satisfiable_formula() {
    let (mut rng, mut accepted) = (fastrand::Rng::with_seed(2), 0);
    let clause = |rng: &mut fastrand::Rng| {
        Vec::from_iter((0..rng.u8(1..4)).map(|_| rng.i32(1..=5) * if rng.bool() { 1 } else { -1 }))
    };
    for _ in 0..2000 {
        let (mut drat, mut lrat) = (Drat::default(), Lrat::default());
        let mut known =
            Vec::from_iter((0..8).map(|_| clause(&mut rng)).filter(|it| it.iter().any(|it| *it > 0)));
        known.iter().for_each(|clause| _ = (drat.assume(clause), lrat.assume(clause)));
        for id in 9..100 {
            let (new, hints) =
                (clause(&mut rng), Vec::from_iter((0..rng.u8(..5)).map(|_| rng.i64(-20..20) | 1)));
            accepted += u32::from(drat.add(&new).is_ok()) + u32::from(lrat.add(id, &new, &hints).is_ok());
            known.push(new);
            drat.delete(&known[rng.usize(..known.len())]);
            lrat.forget(rng.u64(1..id));
            assert!(!drat.is_refuted() && lrat.add(1000, &[], &hints).is_err());
        }
    }
    assert!(accepted > 100_000, "{accepted}");
}

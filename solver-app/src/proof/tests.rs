//! Small proof logs, each with one flaw.

use covey_sdk::Author;

use super::{
    record::{Kind, Record, put, write_literals},
    *,
};

const CLAUSES: [[i32; 2]; 4] = [[1, 2], [1, -2], [-1, 2], [-1, -2]];
const FORMULA: &str = "p cnf 2 4\n1 2 0\n1 -2 0\n-1 2 0\n-1 -2 0\n";

type Fragment = (Author, Vec<u8>);
/// A record's kind, its id, and its rest.
type Step = (Kind, u64, Vec<u8>);

fn rest(literals: &[i32], tail: impl IntoIterator<Item = u64>) -> Vec<u8> {
    let mut rest = Vec::new();
    write_literals(literals.iter().copied(), &mut rest);
    tail.into_iter().for_each(|number| put(number, &mut rest));
    rest
}

fn derived(kind: Kind, id: u64, literals: &[i32], hints: &[u64]) -> Step {
    let code = |&hint: &u64| if hint <= CLAUSES.len() as u64 { hint << 1 | 1 } else { (id - hint) << 1 };
    (kind, id, rest(literals, hints.iter().map(code)))
}

fn checked(id: u64, literal: i32, clauses: &[[i32; 2]]) -> Step {
    let fingerprint = clauses.iter().fold(0, |hash, clause| record::fold(hash, clause.iter().copied()));
    let verdict = [rest(&[literal], []), vec![7; 32]].concat();
    (Kind::Checked, id, [&verdict[..], &record::checksum(fingerprint, &verdict)].concat())
}

fn tag(peer: u8) -> u64 {
    u64::from(peer) << 8
}

fn fragment(peer: u8, steps: &[Step]) -> Fragment {
    let mut records = Vec::new();
    steps.iter().for_each(|&(kind, id, ref rest)| Record { kind, core: 0, id, rest }.write(&mut records));
    ([peer; 32], record::pack(tag(peer), &records).unwrap())
}

/// Peer 2 refutes the formula with a lemma of peer 1's.
fn importer() -> Fragment {
    let import = (Kind::Imported, 5, rest(&[1], [record::mark(tag(1)).into()]));
    fragment(2, &[import, derived(Kind::Concluded, 6, &[], &[5, 3, 4])])
}

/// The error is the peer that is blamed.
fn audit(proof: Proof, oldest_first: &[Fragment], closers: &[u8]) -> Result<(), Option<u8>> {
    let mut params = Params::default();
    params.set_proof(proof);
    let closers = closers.iter().map(|peer| [*peer; 32]).collect();
    let mut proof_log = Trail::new(oldest_first.iter().rev().cloned().map(Ok), closers);
    assemble(&params, (false, true), &mut FORMULA.as_bytes(), &mut proof_log, &mut Vec::new()).map_err(
        |error| {
            let Error::Blamed(_, peer) = error else { panic!("{error}") };
            peer.map(|peer| peer[0])
        },
    )
}

#[test]
fn a_lemma_is_its_exporters_fault_unless_it_was_derived_before_its_import() {
    let exporter = |hints: &[u64]| fragment(1, &[derived(Kind::Shared, 5, &[1], hints)]);
    assert_eq!(audit(Proof::Whole, &[exporter(&[1, 2]), importer()], &[]), Ok(()));
    for proof_log in
        [[exporter(&[1, 3]), importer()], [importer(), exporter(&[1, 2])], [fragment(1, &[]), importer()]]
    {
        assert_eq!(audit(Proof::Whole, &proof_log, &[]), Err(Some(1)));
    }
}

#[test]
fn a_fragment_that_is_there_twice_is_harmless_and_one_cut_short_is_its_peers_fault() {
    let (peer, whole) = fragment(1, &[derived(Kind::Shared, 5, &[1], &[1, 2])]);
    let with = |part: &[u8]| [(peer, whole.clone()), (peer, part.to_vec()), importer()];
    assert_eq!(audit(Proof::Whole, &with(&whole), &[]), Ok(()));
    for length in 0..whole.len() {
        assert_eq!(audit(Proof::Whole, &with(&whole[..length]), &[]), Err(Some(1)), "{length}");
    }
}

#[test]
fn cubes_that_leave_a_gap_prove_nothing() {
    let halves = [(1, [1, 2]), (-1, [3, 4])]
        .map(|(literal, hints)| fragment(hints[0] as u8, &[derived(Kind::Concluded, 5, &[literal], &hints)]));
    assert_eq!(audit(Proof::Whole, &halves, &[1, 3]), Ok(()));
    assert_eq!(audit(Proof::Whole, &halves[..1], &[1, 3]), Err(Some(3)));
    assert_eq!(audit(Proof::Whole, &halves[..1], &[1]), Err(None));
}

#[test]
fn a_salvage_keeps_the_sound_lemmas_and_the_proof_after_it_may_use_them() {
    let import = (Kind::Imported, 5, rest(&[-1], [0]));
    let mut log = vec![
        fragment(3, &[derived(Kind::Shared, 5, &[-1], &[1]), derived(Kind::Concluded, 6, &[], &[5])]),
        ([3; 32], b"damaged".to_vec()),
        fragment(
            1,
            &[import, derived(Kind::Shared, 6, &[2], &[5, 1]), derived(Kind::Concluded, 7, &[1], &[1, 2])],
        ),
    ];
    let (formula, mut params) =
        (crate::formula::Packed::of(&CLAUSES.map(Vec::from)).unwrap(), Params::default());
    params.set_proof(Proof::Whole);
    let mut proof_log = Trail::new(log.clone().into_iter().rev().map(Ok), Vec::new());
    let items = salvage(&params, &formula, &mut FORMULA.as_bytes(), &mut proof_log).unwrap();
    assert_eq!(Vec::from_iter(items.iter().map(|item| item.key)), [crate::search::wire::key(0, &[1])]);

    log.extend([(Trail::RESTART, Vec::new()), importer()]);
    assert_eq!(audit(Proof::Whole, &log, &[]), Ok(()));
    assert_eq!(audit(Proof::Whole, &log[..4], &[]), Err(None));
}

#[test]
fn a_definition_holds_only_for_a_variable_that_is_free() {
    let with = |pivot| {
        let uses = derived(Kind::Concluded, 6, &[], &[5, 3, 4]);
        [fragment(1, &[(Kind::Defined, 5, rest(&[pivot], [])), uses])]
    };
    assert_eq!([1, 3].map(|pivot| audit(Proof::Whole, &with(pivot), &[])), [Err(Some(1)); 2]);
}

#[test]
fn a_verdict_counts_only_for_its_own_literals_and_formula_and_only_by_cubes() {
    let with = |step| [fragment(1, &[checked(5, 1, &CLAUSES)]), fragment(2, &[step])];
    assert_eq!(audit(Proof::Cubes, &with(checked(5, -1, &CLAUSES)), &[]), Ok(()));
    assert_eq!(audit(Proof::Whole, &with(checked(5, -1, &CLAUSES)), &[]), Err(Some(2)));
    let mut negated = checked(5, 1, &CLAUSES);
    negated.2[1] ^= 1;
    for step in [negated, checked(5, -1, &CLAUSES[1..])] {
        assert_eq!(audit(Proof::Cubes, &with(step), &[]), Err(Some(2)));
    }
}

//! The shims on one thread, so that every run of a seed is the same: lemmas that one core exported are
//! fed to another at random points of its search.

use covey_cores::{Cadical, Formula, Kissat, Outcome, Port, Progress, Setting, Signal};

type Clauses = Vec<Vec<i32>>;

struct Feed {
    rng: fastrand::Rng,
    waiting: Clauses,
    current: Vec<i32>,
    exported: Clauses,
    imported: usize,
}

impl Feed {
    fn new(seed: u64, mut waiting: Clauses) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        rng.shuffle(&mut waiting);
        Self { rng, waiting, current: Vec::new(), exported: Vec::new(), imported: 0 }
    }
}

impl Port for Feed {
    fn wants(&mut self, _: usize) -> bool {
        true
    }

    fn export(&mut self, lemma: &[i32]) {
        let mut literals = lemma.to_vec();
        literals.sort_by_key(|literal| literal.abs());
        self.exported.push(literals);
    }

    fn poll(&mut self, _: &Progress) -> Signal {
        match self.rng.u16(..600) {
            0 => Signal::Reduce,
            1 => Signal::Purge,
            2..300 => Signal::Import,
            _ => Signal::Continue,
        }
    }

    fn next_import(&mut self) -> Option<&[i32]> {
        self.current = self.waiting.pop().filter(|_| self.rng.u8(..4) != 0)?;
        self.imported += 1;
        Some(&self.current)
    }
}

fn formula(variables: i32, clauses: &Clauses) -> impl Formula + use<> {
    let literals = clauses.iter().flat_map(|clause| clause.iter().copied().chain([0]));
    (variables as u32, Vec::from_iter(literals))
}

fn holds(model: &[bool], clause: &[i32]) -> bool {
    clause.iter().any(|&literal| model[literal.unsigned_abs() as usize - 1] == (literal > 0))
}

/// Whether the core found a model. If so, the model is checked, and so are the lemmas against it.
fn is_sat(outcome: Outcome, clauses: &Clauses, lemmas: &Clauses) -> bool {
    match outcome {
        Outcome::Model(model) => assert!(clauses.iter().chain(lemmas).all(|clause| holds(&model, clause))),
        Outcome::Refuted(_) => return false,
        Outcome::Stopped => panic!("nothing stopped the core"),
    }
    true
}

#[test]
fn imports_and_reductions_at_any_point_change_no_answer() {
    let (mut imported, mut models) = (0, 0);
    for seed in 0..150 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let variables = rng.i32(60..130);
        let mut literal = || rng.i32(1..=variables) * if rng.bool() { 1 } else { -1 };
        let clauses: Clauses =
            (0..variables * 43 / 10).map(|_| vec![literal(), literal(), literal()]).collect();
        let formula = formula(variables, &clauses);

        let mut first = Feed::new(seed, Vec::new());
        let expected = is_sat(Kissat::new(&formula, &[]).solve(&[], &mut first), &clauses, &first.exported);
        models += u32::from(expected);

        let mut second = Feed::new(seed, first.exported.clone());
        let mut cadical = Cadical::new(&formula, &[(c"elimint", 20)]);
        let (a, b) = (literal().abs(), cadical.split_variable(&[]).unwrap());
        let mut any = false;
        for cube in [[a, b], [a, -b], [-a, b], [-a, -b]] {
            any |= is_sat(cadical.solve(&cube, &mut second), &clauses, &first.exported);
        }
        assert_eq!(any, expected, "seed {seed}");

        let mut third = Feed::new(seed, [first.exported, second.exported.clone()].concat());
        let outcome = Kissat::new(&formula, &[(c"phase", 0), (c"eliminateinit", 20)]).solve(&[], &mut third);
        assert_eq!(is_sat(outcome, &clauses, &second.exported), expected, "seed {seed}");
        imported += second.imported.min(third.imported);
    }
    assert!(imported > 5000 && (30..120).contains(&models), "{imported} imports, {models} models");
}

#[test]
fn kissat_refutes_a_cube_only_by_literals_that_have_no_model() {
    let (mut refuted, mut smaller) = (0, 0);
    for seed in 0..100 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let variables = rng.i32(80..130);
        let mut literal = || rng.i32(1..=variables) * if rng.bool() { 1 } else { -1 };
        let clauses: Clauses =
            (0..variables * 42 / 10).map(|_| vec![literal(), literal(), literal()]).collect();
        let (formula, mut port) = (formula(variables, &clauses), Feed::new(seed, Vec::new()));
        let mut kissat = Kissat::new(&formula, &[(c"lucky", 0), (c"eliminateinit", 2), (c"probeinit", 1)]);
        let mut cadical = Cadical::new(&formula, &[]);
        for size in [20, 12, 9, 7, 5, 3, 1, 0] {
            let cube = Vec::from_iter((0..size).map(|_| literal()));
            match kissat.solve(&cube, &mut port) {
                Outcome::Refuted(failed) => {
                    assert!(failed.iter().all(|it| cube.contains(it)), "seed {seed}");
                    assert!(!is_sat(
                        cadical.solve(&failed, &mut Feed::new(0, Vec::new())),
                        &clauses,
                        &port.exported
                    ));
                    (refuted, smaller) =
                        (refuted + 1, smaller + usize::from((1..size).contains(&failed.len())));
                }
                model => {
                    assert!(is_sat(model, &clauses, &port.exported));
                    break;
                }
            }
        }
    }
    assert!(refuted > 400 && smaller > 100, "{refuted} refuted, {smaller} by fewer literals");
}

/// Colourings of random graphs, whose at-most-one constraints make Kissat add variables.
#[test]
fn clauses_over_added_variables_neither_leave_nor_enter() {
    const COLOURS: i32 = 7;
    const ADDING: [Setting; 2] = [(c"factordelay", 12), (c"lucky", 0)];
    let mut exported = 0;
    for seed in 0..20 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (nodes, paint) = (rng.i32(24..30), |node, colour| node * COLOURS + colour + 1);
        let mut clauses: Clauses = (0..nodes).map(|n| (0..COLOURS).map(|c| paint(n, c)).collect()).collect();
        for (n, c) in (0..nodes).flat_map(|n| (0..COLOURS).map(move |c| (n, c))) {
            clauses.extend((0..c).map(|d| vec![-paint(n, c), -paint(n, d)]));
        }
        for (n, m) in (0..nodes).flat_map(|n| (0..n).map(move |m| (n, m))).filter(|_| rng.u8(..100) < 55) {
            clauses.extend((0..COLOURS).map(|c| vec![-paint(n, c), -paint(m, c)]));
        }
        // The header's spare numbers are those that Kissat gives to its own variables.
        let (used, formula) = (nodes * COLOURS, formula(nodes * COLOURS + 100, &clauses));
        let mut first = Feed::new(seed, Vec::new());
        let expected =
            is_sat(Kissat::new(&formula, &ADDING).solve(&[], &mut first), &clauses, &first.exported);
        assert!(first.exported.iter().flatten().all(|literal| literal.abs() <= used), "seed {seed}");
        exported += first.exported.len();

        let poison = (used + 1..used + 100).flat_map(|variable| [vec![variable], vec![-variable]]).collect();
        let outcome = Kissat::new(&formula, &ADDING).solve(&[], &mut Feed::new(seed, poison));
        assert_eq!(is_sat(outcome, &clauses, &first.exported), expected, "seed {seed}");
    }
    assert!(exported > 0);
}

#[test]
fn kissat_loads_units_repeats_and_tautologies_in_any_order() {
    /// Hands the literals over one at a time, so that every clause spans blocks.
    struct Dripping(Vec<i32>);
    impl Formula for Dripping {
        fn variables(&self) -> u32 {
            8
        }

        /// Too few, so that the core's arrays must grow while it loads.
        fn occurring(&self) -> u32 {
            1
        }

        fn read(&self, take: &mut dyn FnMut(&[i32])) {
            self.0.chunks(1).for_each(take);
        }
    }
    let (mut rng, mut models) = (fastrand::Rng::with_seed(1), 0);
    for seed in 0..3000 {
        let mut clauses = Clauses::new();
        for _ in 0..rng.u8(..30) {
            let size = if rng.u8(..200) == 0 { 0 } else { rng.u8(1..7) };
            clauses.push((0..size).map(|_| rng.i32(1..=8) * if rng.bool() { 1 } else { -1 }).collect());
        }
        let holds = |value: &dyn Fn(usize) -> bool| {
            clauses
                .iter()
                .all(|clause| clause.iter().any(|it| value(it.unsigned_abs() as usize - 1) == (*it > 0)))
        };
        let formula =
            Dripping(clauses.iter().flat_map(|clause| clause.iter().chain(&[0])).copied().collect());
        match Kissat::new(&formula, &[]).solve(&[], &mut Feed::new(seed, Vec::new())) {
            Outcome::Model(values) => {
                assert!(holds(&|index| values[index]), "{clauses:?}");
                models += 1;
            }
            _ => assert!(!(0..256).any(|bits| holds(&|index| bits >> index & 1 == 1)), "{clauses:?}"),
        }
    }
    assert!((500..2500).contains(&models), "{models}");
}

//! Formulas made on the spot, and a check of answers that shares no code with the solver's.

use std::{
    collections::HashSet,
    fmt::Write,
    fs,
    path::{Path, PathBuf},
};

use crate::process::Ran;

pub struct Formula {
    pub variables: i32,
    pub clauses: Vec<Vec<i32>>,
}

impl Formula {
    /// UNSAT. Each further hole makes it about ten times harder.
    pub fn pigeonhole(holes: i32) -> Self {
        let seat = |pigeon: i32, hole: i32| pigeon * holes + hole + 1;
        let mut clauses: Vec<Vec<_>> =
            (0..=holes).map(|p| (0..holes).map(|h| seat(p, h)).collect()).collect();
        for (p, q) in (0..=holes).flat_map(|p| (0..p).map(move |q| (p, q))) {
            clauses.extend((0..holes).map(|h| vec![-seat(p, h), -seat(q, h)]));
        }
        Self { variables: holes * (holes + 1), clauses }
    }

    /// No test lasts long enough to decide it: random 3-SAT, large and far above the threshold.
    pub fn endless() -> Self {
        Self::random(1500, 7500, 1, |_| true)
    }

    /// SAT: random 3-SAT in which making the odd variables true satisfies every clause.
    pub fn planted(variables: i32, clauses: usize, seed: u64) -> Self {
        Self::random(variables, clauses, seed, |clause| clause.iter().any(|l| (*l > 0) == (l % 2 != 0)))
    }

    /// Two numbers of `bits` bits whose product is given: SAT for a product of two primes, and UNSAT for
    /// a prime. Each further bit makes it about twice as hard.
    pub fn factoring(bits: u32, satisfiable: bool) -> Self {
        let prime_below = |n: u64| (2..n).rev().find(|n| (2..=n.isqrt()).all(|d| n % d != 0)).unwrap();
        let (small, large) =
            (prime_below((618_034 << bits) / 1_000_000), prime_below((866_025 << bits) / 1_000_000));
        let product = if satisfiable { small * large } else { prime_below(small * large) };
        let (bits, zero) = (bits as i32, 2 * bits as i32 + 1);
        let mut circuit = Self { variables: zero, clauses: vec![vec![-zero]] };
        let mut sum = vec![zero; 2 * bits as usize];
        for row in 0..bits {
            let mut carry = zero;
            for column in 0..bits {
                let term = circuit.gate(&[1 + row, 1 + bits + column], |ones| ones == 2);
                let (place, inputs) = ((row + column) as usize, [sum[(row + column) as usize], term, carry]);
                (sum[place], carry) =
                    (circuit.gate(&inputs, |ones| ones % 2 == 1), circuit.gate(&inputs, |ones| ones >= 2));
            }
            sum[(row + bits) as usize] = carry;
        }
        circuit.clauses.extend(
            sum.iter().zip(0..).map(|(wire, bit)| vec![if product >> bit & 1 == 1 { *wire } else { -wire }]),
        );
        circuit
    }

    /// Adds a variable that is `output` of the number of true inputs.
    fn gate(&mut self, inputs: &[i32], output: fn(u32) -> bool) -> i32 {
        self.variables += 1;
        for row in 0..1u32 << inputs.len() {
            let others =
                inputs.iter().zip(0..).map(|(input, bit)| if row >> bit & 1 == 1 { -input } else { *input });
            self.clauses.push(
                others
                    .chain([if output(row.count_ones()) { self.variables } else { -self.variables }])
                    .collect(),
            );
        }
        self.variables
    }

    fn random(variables: i32, count: usize, seed: u64, keep: fn(&Vec<i32>) -> bool) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let clause = || (0..3).map(|_| rng.i32(1..=variables) * if rng.bool() { 1 } else { -1 }).collect();
        Self { variables, clauses: std::iter::repeat_with(clause).filter(keep).take(count).collect() }
    }

    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let mut clauses = Vec::new();
        let shape = covey_solver::read_clauses(fs::File::open(path)?, false, |clause, _| {
            clauses.push(clause.into())
        })?;
        Ok(Self { variables: shape.variables as i32, clauses })
    }

    /// The same formula with its variables and clauses in another order.
    pub fn shuffled(&self, seed: u64) -> Self {
        let (mut rng, mut names) = (fastrand::Rng::with_seed(seed), Vec::from_iter(1..=self.variables));
        rng.shuffle(&mut names);
        let rename = |literal: &i32| literal.signum() * names[literal.unsigned_abs() as usize - 1];
        let mut clauses: Vec<_> =
            self.clauses.iter().map(|clause| clause.iter().map(rename).collect()).collect();
        rng.shuffle(&mut clauses);
        Self { variables: self.variables, clauses }
    }

    pub fn text(&self) -> String {
        let mut text = format!("p cnf {} {}\n", self.variables, self.clauses.len());
        for clause in &self.clauses {
            clause.iter().for_each(|literal| write!(text, "{literal} ").unwrap());
            text.push_str("0\n");
        }
        text
    }

    pub fn save(&self, folder: &Path, name: &str) -> PathBuf {
        fs::write(folder.join(name), self.text()).unwrap();
        folder.join(name)
    }

    /// The run must have printed a model that names each variable in turn, and satisfies every clause.
    #[track_caller]
    pub fn assert_model(&self, ran: &Ran) {
        let answer = ran.expect(10).answer();
        let values = answer.strip_prefix("c model checked\ns SATISFIABLE\n").expect("a status line");
        let words = values.lines().flat_map(|line| line.strip_prefix("v ").expect("a v line").split(' '));
        let model: Vec<i32> = words.map(|word| word.parse().unwrap()).collect();
        assert!(model.iter().map(|literal| literal.abs()).eq((1..=self.variables).chain([0])));
        let model: HashSet<_> = model.into_iter().collect();
        assert!(self.clauses.iter().all(|clause| clause.iter().any(|literal| model.contains(literal))));
    }
}

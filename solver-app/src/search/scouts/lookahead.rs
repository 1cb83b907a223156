//! A lookahead search for small formulas of three-literal clauses, on which learning gains little.
//!
//! Each node tries the most promising variables both ways. A literal that fails is set false, and the
//! node branches on the variable that leaves the most constraining two-literal clauses on both sides.
//! Literals are weighted by how much they would constrain, recursively, as in Heule's march.

use super::{
    NewProof, Verdict,
    clauses::{Clauses, literal},
};
use crate::proof::TreeProof;

const MAX_VARIABLES: usize = 1023;
/// A power of two, so that masking a literal spares the check of its index.
const SLOTS: usize = 2048;
/// Always false. It pads shorter clauses.
const PAD: u16 = SLOTS as u16 - 1;
/// A two-literal clause weighs as much as this many with three.
const BINARY_WEIGHT: f32 = 3.5;
const HEAVIEST: f32 = 20.0;
/// How often a node refines the weights, and one in how many variables it tries.
const ROUNDS: usize = 2;
const TRIED: usize = 10;

type Clause = [u16; 3];

/// What is left of the formula under some decisions.
struct Node {
    clauses: Vec<Clause>,
    trail: Vec<u16>,
    /// Its share of the whole space.
    share: f64,
}

pub(super) struct Lookahead<'a> {
    proof: Option<TreeProof<'a>>,
    variables: usize,
    open: Vec<Node>,
    /// For each literal, the rest of each clause that its truth shortens.
    shortened: Vec<Vec<[u16; 2]>>,
    /// 1 for true and -1 for false.
    values: Box<[i8; SLOTS]>,
    weights: Box<[f32; SLOTS]>,
    trail: Vec<u16>,
    pub steps: u64,
    /// The share of the space that is refuted.
    pub closed: f64,
}

fn slot(code: u16) -> usize {
    usize::from(code) % SLOTS
}

impl<'a> Lookahead<'a> {
    /// `None` for a formula that it does not suit.
    pub fn new(clauses: &Clauses, new_proof: &NewProof<'a>) -> Option<Self> {
        let pad = |clause: &[u32]| {
            (1..=3)
                .contains(&clause.len())
                .then(|| [0, 1, 2].map(|at| clause.get(at).map_or(PAD, |code| *code as u16)))
        };
        let padded: Vec<_> = clauses
            .iter()
            .map(|clause| pad(clause).filter(|_| clauses.variables <= MAX_VARIABLES))
            .collect::<Option<_>>()?;
        (padded.iter().filter(|clause| clause[2] == PAD).count() <= padded.len() / 10).then(|| Self {
            proof: new_proof().map(TreeProof::new),
            variables: clauses.variables,
            open: vec![Node { clauses: padded, trail: Vec::new(), share: 1.0 }],
            shortened: vec![Vec::new(); SLOTS],
            values: Box::new([0; SLOTS]),
            weights: Box::new([1.0; SLOTS]),
            trail: Vec::new(),
            steps: 0,
            closed: 0.0,
        })
    }

    /// Searches until it has taken `until` steps in all.
    pub fn run(&mut self, until: u64) -> Option<Verdict> {
        while let Some(node) = self.open.pop() {
            if node.clauses.is_empty() {
                let mut values = vec![false; self.variables];
                node.trail.iter().for_each(|code| values[slot(*code) / 2] = code & 1 == 0);
                return Some(Verdict::Model(values));
            }
            self.expand(&node);
            if self.steps >= until {
                return None;
            }
        }
        Some(Verdict::Refuted)
    }

    fn expand(&mut self, node: &Node) {
        self.load(&node.clauses);
        let candidates = self.candidates(&node.clauses);
        let Some(first) = self.choose(&candidates) else {
            self.proof.iter_mut().for_each(TreeProof::close);
            return self.closed += node.share;
        };
        let mut children = 0;
        for code in [first ^ 1, first] {
            let before = self.trail.len();
            if self.assume(code).is_some() {
                let child = Node {
                    clauses: self.rest(&node.clauses),
                    trail: [&node.trail[..], &self.trail].concat(),
                    share: node.share / 2.0,
                };
                self.open.push(child);
                children += 1;
            } else {
                self.proof.iter_mut().for_each(|proof| proof.fail(literal(code.into())));
                self.closed += node.share / 2.0;
            }
            self.undo(before);
        }
        // The child that is searched last needs no decision, since the other is refuted by then.
        match (&mut self.proof, children) {
            (Some(proof), 0) => proof.close(),
            (Some(proof), 2) => proof.decide(literal(first.into())),
            _ => {}
        }
    }

    fn load(&mut self, clauses: &[Clause]) {
        self.undo(0);
        self.values[slot(PAD)] = -1;
        self.shortened[..2 * self.variables].iter_mut().for_each(Vec::clear);
        for &[a, b, c] in clauses {
            self.shortened[slot(a ^ 1)].push([b, c]);
            if b != PAD {
                self.shortened[slot(b ^ 1)].push([a, c]);
            }
            if c != PAD {
                self.shortened[slot(c ^ 1)].push([a, b]);
            }
        }
        self.steps += 12 * clauses.len() as u64;
    }

    /// Refines the last node's weights, and returns the variables worth trying, as positive literals.
    fn candidates(&mut self, clauses: &[Clause]) -> Vec<u16> {
        let occurs = |code: &u16| {
            !self.shortened[slot(*code)].is_empty() || !self.shortened[slot(code ^ 1)].is_empty()
        };
        let mut free: Vec<_> = (0..2 * self.variables as u16).step_by(2).filter(occurs).collect();
        for _ in 0..ROUNDS {
            let (weights, mut next) = (&mut *self.weights, [0.0; SLOTS]);
            let mean = free.iter().map(|code| weights[slot(*code)] + weights[slot(code ^ 1)]).sum::<f32>()
                / (2 * free.len()) as f32;
            weights[slot(PAD)] = BINARY_WEIGHT * mean;
            for &[a, b, c] in clauses {
                let [x, y, z] = [a, b, c].map(|code| weights[slot(code)]);
                next[slot(a ^ 1)] += y * z;
                next[slot(b ^ 1)] += x * z;
                next[slot(c ^ 1)] += x * y;
            }
            free.iter()
                .flat_map(|code| [*code, code ^ 1])
                .for_each(|code| weights[slot(code)] = HEAVIEST.min(0.1 + next[slot(code)] / (mean * mean)));
        }
        let (count, promise) = ((free.len() / TRIED).max(1), |code: &u16| {
            std::cmp::Reverse((self.weights[slot(*code)] * self.weights[slot(code ^ 1)]).to_bits())
        });
        free.select_nth_unstable_by_key(count - 1, promise);
        free.truncate(count);
        free.sort_unstable_by_key(promise);
        free
    }

    /// The literal to branch on first, or `None` if the node is refuted. It may already have a value.
    fn choose(&mut self, candidates: &[u16]) -> Option<u16> {
        let (mut best, mut quiet) = ((-1.0, candidates[0]), 0);
        for &code in candidates.iter().cycle() {
            if quiet == candidates.len() {
                break;
            }
            quiet += 1;
            if self.values[slot(code)] != 0 {
                continue;
            }
            match self.probe(code).ok_or(code).and_then(|up| Ok((up, self.probe(code ^ 1).ok_or(code ^ 1)?)))
            {
                Ok((up, down)) if (up + 0.001) * (down + 0.001) > best.0 => {
                    best = ((up + 0.001) * (down + 0.001), code ^ u16::from(down < up))
                }
                Ok(_) => {}
                Err(failed) => {
                    self.proof.iter_mut().for_each(|proof| proof.fail(literal(failed.into())));
                    self.assume(failed ^ 1)?;
                    (best.0, quiet) = (-1.0, 0);
                }
            }
        }
        Some(best.1)
    }

    fn probe(&mut self, code: u16) -> Option<f32> {
        let before = self.trail.len();
        let weight = self.assume(code);
        self.undo(before);
        weight
    }

    /// Propagates a literal. Returns the weight of the clauses that it shortens, or `None` on a conflict.
    fn assume(&mut self, code: u16) -> Option<f32> {
        let Self { values, trail, shortened, weights, steps, .. } = self;
        let set = |values: &mut [i8; SLOTS], trail: &mut Vec<u16>, code| {
            (values[slot(code)], values[slot(code ^ 1)]) = (1, -1);
            trail.push(code);
        };
        let (mut next, mut weight) = (trail.len(), 0.0);
        match values[slot(code)] {
            0 => set(values, trail, code),
            value => return (value > 0).then_some(0.0),
        }
        while let Some(rests) = trail.get(next).map(|code| &shortened[slot(*code)]) {
            (next, *steps) = (next + 1, *steps + 4 + rests.len() as u64);
            for &[a, b] in rests {
                let (x, y) = (values[slot(a)], values[slot(b)]);
                weight += weights[slot(a)] * weights[slot(b)] * f32::from(x | y == 0);
                match x + y {
                    -1 => set(values, trail, if x == 0 { a } else { b }),
                    -2 => return None,
                    _ => {}
                }
            }
        }
        Some(weight)
    }

    fn undo(&mut self, length: usize) {
        self.trail
            .drain(length..)
            .for_each(|code| (self.values[slot(code)], self.values[slot(code ^ 1)]) = (0, 0));
    }

    /// The clauses that are not true, with their false literals padded over and last.
    fn rest(&self, clauses: &[Clause]) -> Vec<Clause> {
        let (mut rest, mut length) = (vec![[PAD; 3]; clauses.len()], 0);
        for clause in clauses {
            let [a, b, c] = clause.map(|code| if self.values[slot(code)] < 0 { PAD } else { code });
            let (low, high) = (a.min(b), a.max(b));
            rest[length] = [low.min(c), low.max(c).min(high), high.max(c)];
            length +=
                usize::from(clause.iter().fold(true, |open, code| open & (self.values[slot(*code)] <= 0)));
        }
        rest.truncate(length);
        rest
    }
}

//! Local search, as Balint and Schöning's probSAT does it: take a false clause, and flip one of its
//! variables, the more likely the fewer clauses that breaks.

use super::{
    Verdict,
    clauses::{Clauses, is_true},
};

/// Flips that break more than this are all equally unlikely.
const MOST_BREAKS: usize = 31;
/// The base of the odds against a break, for formulas whose clauses all have 4, 5, 6 or more literals.
const BASES: [f32; 4] = [2.85, 3.7, 5.1, 5.4];
/// Other formulas try these in turn.
const MIXED_BASES: [f32; 3] = [8.0, 20.0, 50.0];

#[derive(Clone, Copy, Default)]
struct State {
    true_literals: u32,
    /// The XOR of their variables, which names the only one when there is one.
    critical: u32,
}

pub(super) struct Walk {
    /// The clauses that each literal is in.
    occurrences: Vec<Vec<u32>>,
    states: Vec<State>,
    /// The false clauses, and each one's place in that list.
    broken: Vec<u32>,
    places: Vec<u32>,
    breaks: Vec<u32>,
    values: Vec<bool>,
    /// The length of nearly all clauses, if they have the same.
    width: Option<usize>,
    rng: fastrand::Rng,
    pub steps: u64,
    /// The fewest false clauses so far.
    pub best: usize,
}

/// Binary clauses do not count: many of them are a sign of structure, as in a colouring.
fn common_width(clauses: &Clauses) -> Option<usize> {
    let mut widths = Vec::from_iter(clauses.iter().map(<[_]>::len));
    widths.sort_unstable();
    let width = *widths.get(widths.len() / 2)?;
    (width >= 3 && widths.iter().filter(|it| **it != width).count() <= widths.len() / 20).then_some(width)
}

impl Walk {
    /// No clause may be empty.
    pub fn new(clauses: &Clauses, seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut walk = Self {
            occurrences: vec![Vec::new(); 2 * clauses.variables],
            states: vec![State::default(); clauses.len()],
            broken: Vec::new(),
            places: vec![0; clauses.len()],
            breaks: vec![0; clauses.variables],
            values: (0..clauses.variables).map(|_| rng.bool()).collect(),
            width: common_width(clauses),
            rng,
            steps: 0,
            best: usize::MAX,
        };
        for (index, clause) in clauses.iter().enumerate() {
            clause.iter().for_each(|code| walk.occurrences[*code as usize].push(index as u32));
            let state = &mut walk.states[index];
            for code in clause.iter().filter(|code| is_true(&walk.values, **code)) {
                (state.true_literals, state.critical) =
                    (state.true_literals + 1, state.critical ^ (code / 2));
            }
            match state.true_literals {
                0 => {
                    walk.places[index] = walk.broken.len() as u32;
                    walk.broken.push(index as u32);
                }
                1 => walk.breaks[state.critical as usize] += 1,
                _ => {}
            }
        }
        walk
    }

    /// Whether nearly all clauses have one length, as in random formulas.
    pub fn is_uniform(&self) -> bool {
        self.width.is_some()
    }

    /// Walks until it has taken `until` steps in all.
    pub fn run(&mut self, clauses: &Clauses, until: u64) -> Option<Verdict> {
        let odds: [f32; MOST_BREAKS + 1] = std::array::from_fn(|breaks| match self.width {
            Some(3) => (0.9 + breaks as f32).powf(-2.06),
            Some(width) => BASES[(width - 4).min(3)].powi(-(breaks as i32)),
            None => MIXED_BASES[(self.steps >> 23) as usize % MIXED_BASES.len()]
                .powi(-(breaks as i32))
                .max(f32::MIN_POSITIVE),
        });
        while !self.broken.is_empty() {
            self.best = self.best.min(self.broken.len());
            if self.steps >= until {
                return None;
            }
            let clause = clauses.get(self.broken[self.rng.usize(..self.broken.len())] as usize);
            let odds_of = |code: &u32| odds[MOST_BREAKS.min(self.breaks[*code as usize / 2] as usize)];
            let mut draw = self.rng.f32() * clause.iter().map(odds_of).sum::<f32>();
            let chosen = clause.iter().find(|code| {
                draw -= odds_of(code);
                draw <= 0.0
            });
            self.steps += 2 * clause.len() as u64;
            self.make_true(*chosen.unwrap_or(&clause[0]));
        }
        Some(Verdict::Model(self.values.clone()))
    }

    fn make_true(&mut self, code: u32) {
        let (variable, [gaining, losing]) =
            (code / 2, [code, code ^ 1].map(|code| &self.occurrences[code as usize]));
        self.values[variable as usize] ^= true;
        self.steps += (gaining.len() + losing.len()) as u64;
        for &index in gaining {
            let state = &mut self.states[index as usize];
            match state.true_literals {
                0 => {
                    let place = self.places[index as usize];
                    self.places[self.broken[self.broken.len() - 1] as usize] = place;
                    self.broken.swap_remove(place as usize);
                    self.breaks[variable as usize] += 1;
                }
                1 => self.breaks[state.critical as usize] -= 1,
                _ => {}
            }
            (state.true_literals, state.critical) = (state.true_literals + 1, state.critical ^ variable);
        }
        for &index in losing {
            let state = &mut self.states[index as usize];
            (state.true_literals, state.critical) = (state.true_literals - 1, state.critical ^ variable);
            match state.true_literals {
                0 => {
                    self.places[index as usize] = self.broken.len() as u32;
                    self.broken.push(index);
                    self.breaks[variable as usize] -= 1;
                }
                1 => self.breaks[state.critical as usize] += 1,
                _ => {}
            }
        }
    }
}

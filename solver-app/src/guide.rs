//! The user's cubes and assumptions, which guide the search.
//!
//! The search space is divided into numbered *regions*: one for each cube, and last the *remainder*, which is all
//! that no cube covers. So a file that lacks some cubes costs time, and never gives a wrong answer. With no cubes,
//! the remainder is the whole space. For a proof, the remainder is replaced by further cubes that cover it, since
//! its refutation would otherwise depend on the negations of cubes that are still open.

use std::{
    collections::HashMap,
    io::{self, Read, Write},
    sync::OnceLock,
};

use covey_sdk::Error;
use prost::Message;

use crate::{Params, Proof, Scope, Strategy, binary, formula::Packed, input::MAX_CUBE_LITERALS, refused};

/// A prepared input starts with the formula in binary CNF. If there are cubes or assumptions, a [`Stored`] follows,
/// then its length in eight bytes, and then this magic.
const MAGIC: &[u8; 8] = b"CVYCUB\0\x01";

#[derive(Message)]
struct Stored {
    #[prost(sint32, repeated, tag = "1")]
    assumptions: Vec<i32>,
    /// In binary CNF.
    #[prost(bytes, tag = "2")]
    cubes: Vec<u8>,
    #[prost(uint32, repeated, tag = "3")]
    sampled: Vec<u32>,
    #[prost(uint32, tag = "4")]
    listed: u32,
}

#[derive(Default)]
pub(crate) struct Cubes {
    literals: Vec<i32>,
    ends: Vec<u32>,
}

impl Cubes {
    pub fn push(&mut self, cube: &[i32]) {
        self.literals.extend(cube);
        self.ends.push(self.literals.len() as u32);
    }

    pub fn len(&self) -> u32 {
        self.ends.len() as u32
    }

    /// An index past the last cube gives the empty cube.
    pub fn get(&self, index: u32) -> &[i32] {
        let Some(end) = self.ends.get(index as usize) else { return &[] };
        &self.literals
            [index.checked_sub(1).map_or(0, |before| self.ends[before as usize]) as usize..*end as usize]
    }

    pub fn iter(&self) -> impl Iterator<Item = &[i32]> {
        (0..self.len()).map(|index| self.get(index))
    }

    /// Sorts so that cubes with a common prefix are adjacent, and so are the two signs of the literal after it.
    fn sorted(&self) -> Vec<&[i32]> {
        let (mut sorted, key) = (Vec::from_iter(self.iter()), |literal: &i32| (literal.abs(), *literal));
        sorted.sort_unstable_by(|a, b| a.iter().map(key).cmp(b.iter().map(key)));
        sorted
    }

    /// Cubes that cover all that these leave out. For a decision tree, they are its missing leaves.
    fn gaps(&self) -> Result<Self, Error> {
        let (sorted, mut gaps) = (self.sorted(), Self::default());
        let mut stems = vec![(0, &sorted[..])];
        while let Some((depth, cubes)) = stems.pop() {
            let Some(stem) = cubes.first().filter(|cube| cube.len() > depth).map(|cube| &cube[..depth])
            else {
                continue;
            };
            let branches = Vec::from_iter(cubes.chunk_by(|a, b| a[depth] == b[depth]));
            let both_signs = branches.windows(2).find(|pair| pair[0][0][depth] == -pair[1][0][depth]);
            if both_signs.is_none() {
                gaps.literals.extend(stem);
                gaps.push(&Vec::from_iter(branches.iter().map(|branch| -branch[0][depth])));
            }
            if gaps.literals.len() as u64 > MAX_CUBE_LITERALS {
                return Err(refused(
                    "the cubes leave too many gaps for a proof: give the leaves of a decision tree",
                ));
            }
            stems.extend(both_signs.unwrap_or(&branches).iter().map(|branch| (depth + 1, *branch)));
        }
        Ok(gaps)
    }
}

#[derive(Default)]
pub(crate) struct Guide {
    pub assumptions: Vec<i32>,
    pub cubes: Cubes,
    /// For a sample: each cube's place in the user's list, from 0.
    pub sampled: Vec<u32>,
    /// How many cubes that list has.
    pub listed: u32,
    /// From the job's parameters. It is not stored.
    pub scope: Scope,
    /// The first index of each literal in `assumptions`.
    places: OnceLock<HashMap<i32, u32>>,
    negations: OnceLock<Vec<i32>>,
}

impl Guide {
    pub fn new(params: &Params, mut cubes: Cubes) -> Result<Self, Error> {
        let (listed, mut sampled) = (cubes.len(), Vec::new());
        if params.sample > 0 {
            if listed == 0 {
                return Err(refused("a sample needs cubes: give an iCNF file, or --cubes (spec.cubes)"));
            }
            let count = params.sample.min(listed) as usize;
            sampled = fastrand::Rng::with_seed(params.seed.into()).choose_multiple(0..listed, count);
            sampled.sort_unstable();
            let all = std::mem::take(&mut cubes);
            sampled.iter().for_each(|index| cubes.push(all.get(*index)));
        }
        if params.proof() != Proof::None {
            cubes.gaps()?.iter().for_each(|gap| cubes.push(gap));
        }
        Ok(Self {
            assumptions: params.units_and_assumptions().1.into(),
            cubes,
            sampled,
            listed,
            scope: params.scope(),
            ..Self::default()
        })
    }

    /// Appends the guide to a prepared input, after the formula.
    pub fn write(&self, output: &mut dyn Write) -> io::Result<()> {
        if self.is_plain() {
            return Ok(());
        }
        let (assumptions, sampled) = (self.assumptions.clone(), self.sampled.clone());
        let mut stored = Stored { assumptions, cubes: Vec::new(), sampled, listed: self.listed };
        if self.has_cubes() {
            let mut writer = binary::Writer::new(&mut stored.cubes)?;
            self.cubes.iter().for_each(|cube| writer.push(cube));
            writer.finish()?;
        }
        let bytes = stored.encode_to_vec();
        [&bytes[..], &(bytes.len() as u64).to_le_bytes(), MAGIC]
            .iter()
            .try_for_each(|it| output.write_all(it))
    }

    /// Reads a whole prepared input. The guide then has the cores' numbers for its variables.
    pub fn load(prepared: &mut dyn Read) -> Result<(Packed, Self), Error> {
        let (mut bytes, unknown) = (Vec::new(), || refused("the prepared formula is of no known version"));
        prepared.read_to_end(&mut bytes)?;
        let Some((rest, length)) = bytes.strip_suffix(MAGIC).and_then(<[u8]>::split_last_chunk) else {
            // A guide of another version is no zstd frame, so it is refused here.
            return Ok((Packed::new(bytes, &[])?, Self::default()));
        };
        let start = rest.len().checked_sub(u64::from_le_bytes(*length) as usize).ok_or_else(unknown)?;
        let Stored { mut assumptions, cubes: packed, sampled, listed } =
            Stored::decode(&rest[start..]).map_err(refused)?;
        bytes.truncate(start);
        let mut cubes = Cubes::default();
        let mut take = |literal: &i32| match *literal {
            0 => cubes.push(&[]),
            literal => cubes.literals.push(literal),
        };
        if !packed.is_empty() {
            binary::read(&packed, |block| block.iter().for_each(&mut take))?;
        }
        let formula = Packed::new(bytes, &[&assumptions, &cubes.literals])?;
        assumptions.iter_mut().chain(&mut cubes.literals).for_each(|literal| formula.renumber(literal));
        Ok((formula, Self { assumptions, cubes, sampled, listed, ..Self::default() }))
    }

    pub fn has_cubes(&self) -> bool {
        self.cubes.len() > 0
    }

    /// Whether there are neither cubes nor assumptions.
    pub fn is_plain(&self) -> bool {
        !self.has_cubes() && self.assumptions.is_empty()
    }

    pub fn is_sample(&self) -> bool {
        !self.sampled.is_empty()
    }

    /// Whether a model from this region lies outside the user's cubes, in a job where such a model is no answer.
    pub fn is_outside(&self, region: u32, values: &[bool]) -> bool {
        let holds = |literal: &i32| values[literal.unsigned_abs() as usize - 1] == (*literal > 0);
        self.scope != Scope::WholeFormula
            && self.is_remainder(region)
            && !self.cubes.iter().take(self.listed as usize).any(|cube| cube.iter().all(holds))
    }

    /// Whether the region stands for what the user's cubes leave out.
    pub fn is_remainder(&self, region: u32) -> bool {
        self.has_cubes() && region >= self.listed
    }

    /// The number of regions. There is no remainder for a sample, or if the user asks only about the cubes.
    pub fn regions(&self) -> u32 {
        self.cubes.len()
            + u32::from(!(self.is_sample() || (self.has_cubes() && self.scope == Scope::OnlyCubes)))
    }

    pub fn bytes(&self) -> u64 {
        4 * (self.cubes.literals.len() + 2 * self.cubes.ends.len()) as u64
    }

    /// The strategy to use. It is `Split` where a thread on the whole formula would answer the wrong question,
    /// since such a thread ignores assumptions, cubes and samples.
    pub fn strategy(&self, params: &Params) -> Strategy {
        let must_split = self.is_sample() || !self.assumptions.is_empty() || params.proof() == Proof::Cubes;
        let chosen = params.strategy();
        if must_split
            || (self.has_cubes() && (chosen == Strategy::Auto || params.scope() != Scope::WholeFormula))
        {
            Strategy::Split
        } else {
            chosen
        }
    }

    pub fn place_of(&self, assumption: i32) -> Option<u32> {
        let places = || self.assumptions.iter().enumerate().rev().map(|(at, it)| (*it, at as u32)).collect();
        self.places.get_or_init(places).get(&assumption).copied()
    }

    /// Clauses that hold exactly where no cube does, each with its 0.
    ///
    /// Two cubes that differ only in the sign of their last literal are joined. So the cubes of a whole
    /// decision tree come to the empty clause, with no search.
    pub fn negations(&self) -> &[i32] {
        self.negations.get_or_init(|| {
            let mut joined = Vec::<&[i32]>::new();
            for mut cube in self.cubes.sorted() {
                while let Some((last, stem)) = cube.split_last()
                    && joined.pop_if(|other| other.split_last() == Some((&-last, stem))).is_some()
                {
                    cube = stem;
                }
                joined.push(cube);
            }
            joined.iter().flat_map(|cube| cube.iter().map(|literal| -literal).chain([0])).collect()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn negations(list: &[&[i32]]) -> Vec<i32> {
        let mut cubes = Cubes::default();
        list.iter().for_each(|cube| cubes.push(cube));
        Guide::new(&Params::default(), cubes).unwrap().negations().into()
    }

    #[test]
    fn a_bare_formula_has_a_plain_guide_and_a_guide_of_another_version_is_refused() {
        let mut bytes = Vec::new();
        let mut writer = binary::Writer::new(&mut bytes).unwrap();
        writer.push(&[1, -2]);
        writer.finish().unwrap();
        assert!(Guide::load(&mut &bytes[..]).unwrap().1.is_plain());
        Guide { assumptions: vec![2], ..Guide::default() }.write(&mut bytes).unwrap();
        assert_eq!(Guide::load(&mut &bytes[..]).unwrap().1.assumptions, [2]);
        *bytes.last_mut().unwrap() += 1;
        assert!(Guide::load(&mut &bytes[..]).is_err());
    }

    #[test]
    fn only_cubes_that_cover_everything_come_to_the_empty_clause() {
        assert_eq!(negations(&[&[-1, 3], &[1, 2], &[-1, -3], &[1, -2]]), [0]);
        assert_eq!(negations(&[&[-1, 3], &[1, 2], &[1, -2]]), [1, -3, 0, -1, 0]);
        assert_eq!(negations(&[&[1, 2], &[-1, -2]]), [1, 2, 0, -1, -2, 0]);
    }
}

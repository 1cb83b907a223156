//! The symmetries of a formula, as the automorphisms of a graph.
//!
//! The graph has a vertex for each literal, one for each variable that joins its two literals, and one for each
//! clause that joins all of its. A binary clause is only an edge.

use covey_cores::{AutomorphismSearch, find_automorphisms};
use petgraph::unionfind::UnionFind;

use super::{Code, colours::refine, residue::Residue};

const LITERAL: u64 = 0;
const VARIABLE: u64 = 1;
const CLAUSE: u64 = 2;
const FIRST_LEADER: u64 = 3;

pub(super) struct Group {
    /// For each literal, one that stands for its orbit. That one's entry in `members` lists the orbit, if it is moved.
    orbits: Vec<Code>,
    members: Vec<Vec<Code>>,
    /// For each variable, one that stands for all that a chain of overlapping generators links it with.
    components: Vec<u32>,
    /// The share of the variables that are moved.
    pub reach: f64,
}

/// Takes the generators that nauty finds.
struct Collector<'a> {
    residue: &'a Residue,
    occurrences: Vec<Vec<u32>>,
    /// The literal of each of the first vertices.
    codes: Vec<Code>,
    /// The identity, except while a generator is checked.
    image: Vec<Code>,
    orbits: UnionFind<Code>,
    components: UnionFind<u32>,
    goes_on: &'a mut dyn FnMut() -> bool,
}

impl Collector<'_> {
    /// An answer rests on each generator, so none is taken on trust.
    fn is_symmetry(&self, moves: &[(Code, Code)]) -> bool {
        let [mut sources, mut targets]: [Vec<_>; 2] =
            <(Vec<_>, Vec<_>)>::from_iter(moves.iter().copied()).into();
        sources.sort_unstable();
        targets.sort_unstable();
        let mut clause = Vec::new();
        let mut keeps = |index: &u32| {
            clause.clear();
            clause.extend(
                self.residue.clauses()[*index as usize].iter().map(|code| self.image[*code as usize]),
            );
            self.residue.contains(&mut clause)
        };
        sources == targets
            && moves.iter().all(|&(from, to)| {
                self.image[from as usize ^ 1] == to ^ 1
                    && self.occurrences[from as usize].iter().all(&mut keeps)
            })
    }
}

impl AutomorphismSearch for Collector<'_> {
    fn found(&mut self, permutation: &[u32]) {
        let images = self
            .codes
            .iter()
            .zip(permutation)
            .map(|(from, to)| Some((*from, *self.codes.get(*to as usize)?)));
        let Some(mut moves) = images.collect::<Option<Vec<_>>>() else { return };
        moves.retain(|(from, to)| from != to);
        moves.iter().for_each(|&(from, to)| self.image[from as usize] = to);
        if self.is_symmetry(&moves) {
            for &(from, to) in &moves {
                self.orbits.union(from, to);
                self.components.union(from >> 1, moves[0].0 >> 1);
            }
        }
        moves.iter().for_each(|&(from, _)| self.image[from as usize] = from);
    }

    fn goes_on(&mut self) -> bool {
        (self.goes_on)()
    }
}

impl Group {
    /// The symmetries that leave the leaders in place, or some of them if the search is ended.
    /// It finds none where they plainly move less than the share `least_reach` of the graph.
    pub fn of(
        residue: &Residue,
        leaders: &[Code],
        least_reach: f64,
        goes_on: &mut dyn FnMut() -> bool,
    ) -> Self {
        let (count, occurrences) = (residue.codes(), residue.occurrences());
        let occurs = |code: &Code| [*code, code ^ 1].iter().any(|it| !occurrences[*it as usize].is_empty());
        let codes = Vec::from_iter((0..count as Code).filter(occurs));
        let (mut colours, edges) = graph(residue, &codes, leaders);
        let (image, variables) = ((0..count as Code).collect(), codes.len() / 2);
        let (orbits, components) = (UnionFind::new(count), UnionFind::new(count / 2));
        let mut collector = Collector { residue, occurrences, codes, image, orbits, components, goes_on };
        if refine(&mut colours, &edges, least_reach, collector.goes_on) {
            find_automorphisms(&colours, &edges, &mut collector);
        }

        let (orbits, components) = (collector.orbits.into_labeling(), collector.components.into_labeling());
        let mut members = vec![Vec::new(); count];
        collector.codes.iter().for_each(|code| members[orbits[*code as usize] as usize].push(*code));
        members.iter_mut().filter(|orbit| orbit.len() == 1).for_each(Vec::clear);
        let reach = (members.iter().flatten().count() / 2) as f64 / variables.max(1) as f64;
        Self { orbits, members, components, reach }
    }

    pub fn moved(&self) -> impl Iterator<Item = Code> {
        self.members.iter().flatten().copied()
    }

    pub fn orbit(&self, code: Code) -> &[Code] {
        &self.members[self.orbits[code as usize] as usize]
    }

    pub fn are_symmetric(&self, a: Code, b: Code) -> bool {
        self.orbits[a as usize] == self.orbits[b as usize]
    }

    pub fn component(&self, code: Code) -> u32 {
        self.components[code as usize >> 1]
    }
}

/// The colours and the edges. The first vertices are those of `codes`.
fn graph(residue: &Residue, codes: &[Code], leaders: &[Code]) -> (Vec<u64>, Vec<[u32; 2]>) {
    let mut vertices = vec![None; residue.codes()];
    (0..).zip(codes).for_each(|(vertex, code)| vertices[*code as usize] = Some(vertex));
    let (mut colours, mut edges) = (vec![LITERAL; codes.len()], Vec::new());
    for (colour, vertex) in (FIRST_LEADER..).zip(leaders.iter().filter_map(|code| vertices[*code as usize])) {
        colours[vertex as usize] = colour;
    }
    let variables = codes.chunks(2).map(|literals| (VARIABLE, literals));
    for (colour, literals) in variables.chain(residue.clauses().iter().map(|clause| (CLAUSE, &clause[..]))) {
        let ends = Vec::from_iter(literals.iter().filter_map(|code| vertices[*code as usize]));
        if let (CLAUSE, &[a, b]) = (colour, &ends[..]) {
            edges.push([a, b]);
        } else {
            edges.extend(ends.iter().map(|end| [*end, colours.len() as u32]));
            colours.push(colour);
        }
    }
    (colours, edges)
}

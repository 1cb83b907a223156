//! Which pairs of modules must be apart, as a matrix of bits for each level.

use covey_core::isolation::Separation;

/// A set of modules.
pub(crate) type Bits = Vec<u64>;

pub(crate) fn contains(bits: &[u64], module: usize) -> bool {
    bits[module / 64] >> (module % 64) & 1 == 1
}

pub(crate) fn unite(bits: &mut [u64], others: &[u64]) {
    bits.iter_mut().zip(others).for_each(|(word, other)| *word |= other);
}

pub(crate) fn members(bits: &[u64]) -> impl Iterator<Item = usize> {
    bits.iter().enumerate().flat_map(|(index, word)| {
        let rest = std::iter::successors(Some(*word), |word| Some(word & word.wrapping_sub(1)));
        rest.take_while(|word| *word != 0).map(move |word| index * 64 + word.trailing_zeros() as usize)
    })
}

fn common(a: &[u64], b: &[u64]) -> u32 {
    a.iter().zip(b).map(|(a, b)| (a & b).count_ones()).sum()
}

/// An edge joins two modules that must be apart. There is one graph for each depth: 0 for machines, 1 for sandboxes
/// and 2 for cgroups. Each depth has all the edges of the one before it.
pub(crate) struct Graph {
    pub size: usize,
    rows: [Vec<Bits>; 3],
}

impl Graph {
    pub fn new(size: usize, separations: &[Separation]) -> Self {
        let mut graph = Self { size, rows: [(); 3].map(|()| vec![vec![0; size.div_ceil(64)]; size]) };
        for Separation { level, first, second } in separations {
            for (these, those) in [(first, second), (second, first)] {
                let those = graph.set(those.iter().copied());
                for rows in &mut graph.rows[*level as usize..] {
                    for module in these {
                        unite(&mut rows[*module], &those);
                        rows[*module][module / 64] &= !(1 << (module % 64));
                    }
                }
            }
        }
        graph
    }

    pub fn set(&self, modules: impl IntoIterator<Item = usize>) -> Bits {
        let mut bits = vec![0; self.size.div_ceil(64)];
        modules.into_iter().for_each(|module| bits[module / 64] |= 1 << (module % 64));
        bits
    }

    pub fn row(&self, depth: usize, module: usize) -> &[u64] {
        &self.rows[depth][module]
    }

    pub fn are_apart(&self, depth: usize, a: usize, b: usize) -> bool {
        contains(self.row(depth, a), b)
    }

    pub fn degree(&self, depth: usize, module: usize) -> u32 {
        common(self.row(depth, module), self.row(depth, module))
    }

    /// Whether the depth has edges of its own. If not, each environment above it needs just one inside.
    pub fn matters(&self, depth: usize) -> bool {
        match depth {
            0 => self.rows[0].iter().flatten().any(|word| *word != 0),
            _ => self.rows[depth] != self.rows[depth - 1],
        }
    }

    /// The graph of these modules alone, numbered in this order.
    pub fn induced(&self, modules: &[usize]) -> Self {
        let mut graph = Self::new(modules.len(), &[]);
        for (depth, (new, old)) in
            (0..3).flat_map(|depth| modules.iter().enumerate().map(move |it| (depth, it)))
        {
            graph.rows[depth][new] =
                graph.set((0..modules.len()).filter(|other| self.are_apart(depth, *old, modules[*other])));
        }
        graph
    }

    /// Sets aside each module that can share any cgroup with some other, its stand-in. Selectors make many
    /// modules alike, so few are left. Returns the modules that are left, and each other one with its stand-in.
    pub fn kernel(&self) -> (Vec<usize>, Vec<(usize, usize)>) {
        let (mut left, mut aside) = (self.set(0..self.size), Vec::new());
        for module in 0..self.size {
            let covers = |other: usize, depth: usize| {
                let words = self.row(depth, module).iter().zip(self.row(depth, other)).zip(&left);
                words.into_iter().all(|((own, others), left)| own & left & !others == 0)
            };
            let stand_in = members(&left)
                .find(|other| *other != module && (0..3).rev().all(|depth| covers(*other, depth)));
            if let Some(other) = stand_in {
                left[module / 64] &= !(1 << (module % 64));
                aside.push((module, other));
            }
        }
        (members(&left).collect(), aside)
    }

    /// Finds a large set of modules that are all apart at this depth, and so need an environment each.
    pub fn clique(&self, depth: usize, stop: impl Fn() -> bool) -> Vec<usize> {
        let mut starts: Vec<_> = (0..self.size).collect();
        starts.sort_by_cached_key(|module| std::cmp::Reverse(self.degree(depth, *module)));
        let mut best = Vec::new();
        for start in starts {
            if self.degree(depth, start) < best.len() as u32 || (!best.is_empty() && stop()) {
                break;
            }
            let (mut clique, mut candidates) = (vec![start], self.row(depth, start).to_vec());
            // A sample of the candidates keeps a huge clique from taking cubic time.
            while let Some(next) =
                members(&candidates).take(256).max_by_key(|it| common(self.row(depth, *it), &candidates))
            {
                clique.push(next);
                candidates.iter_mut().zip(self.row(depth, next)).for_each(|(word, other)| *word &= other);
            }
            best = std::cmp::max_by_key(clique, best, Vec::len);
        }
        best
    }
}

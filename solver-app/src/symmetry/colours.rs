//! Colour refinement: vertices whose neighbourhoods differ get different colours, so no automorphism is lost.
//!
//! nauty starts with the same step, but cannot be interrupted in it, and takes quadratic time on a deep circuit.
//! Most formulas are also shown to have few symmetries after a few rounds here.

const MAX_ROUNDS: usize = 100;
/// Each of nauty's later refinements may go through the largest class once for every vertex. This many such steps
/// take a few seconds.
const MAX_STEPS: usize = 1 << 33;

fn mix(value: u64) -> u64 {
    let product = (value ^ value >> 31).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ product >> 29
}

/// Returns false if a search for automorphisms is not worthwhile: less than the share `least_reach` of the vertices
/// could be moved, the search could not be interrupted in time, or `goes_on` has ended it.
pub(super) fn refine(
    colours: &mut [u64],
    edges: &[[u32; 2]],
    least_reach: f64,
    goes_on: &mut dyn FnMut() -> bool,
) -> bool {
    let mut classes_before = 0;
    for _ in (0..MAX_ROUNDS).take_while(|_| goes_on()) {
        let mixed = Vec::from_iter(colours.iter().map(|colour| mix(*colour)));
        colours.iter_mut().zip(&mixed).for_each(|(colour, mixed)| *colour = mix(*mixed));
        for (from, to) in edges.iter().flat_map(|&[a, b]| [(a, b), (b, a)]) {
            colours[to as usize] = colours[to as usize].wrapping_add(mixed[from as usize]);
        }
        let mut sorted = colours.to_vec();
        sorted.sort_unstable();
        let sizes = Vec::from_iter(sorted.chunk_by(PartialEq::eq).map(<[_]>::len));
        if (sizes.iter().filter(|size| **size > 1).sum::<usize>() as f64) < least_reach * colours.len() as f64
        {
            return false;
        }
        if std::mem::replace(&mut classes_before, sizes.len()) == sizes.len() {
            return sizes.iter().all(|size| size.saturating_mul(colours.len()) <= MAX_STEPS);
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_graph_that_is_symmetric_and_neither_too_deep_nor_too_uniform_goes_on_to_nauty() {
        let is_searched = |vertices: u32, ends: &[[u32; 2]]| {
            let edges =
                Vec::from_iter((1..vertices).map(|vertex| [vertex - 1, vertex]).chain(ends.iter().copied()));
            refine(&mut vec![0; vertices as usize], &edges, 0.3, &mut || true)
        };
        assert!(is_searched(50, &[]) && is_searched(1000, &[[0, 999]]));
        assert!(
            !is_searched(50, &[[0, 2]]) && !is_searched(1000, &[]) && !is_searched(100_000, &[[0, 99_999]])
        );
    }
}

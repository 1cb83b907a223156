//! Two placements that are crossed and improved by tabu search in turn (Moalic and Gondran's HEAD).

use super::{
    assignment::{Assignment, NOWHERE},
    tabu,
};

const FIRST_STEPS: u64 = 4000;
/// After this many generations, the best of the cycle before takes a parent's place, for variety.
const CYCLE: usize = 10;

/// Returns whether the assignment now has no clashes. Its slots must be alike.
pub(super) fn run(assignment: &mut Assignment, stop: &dyn Fn() -> bool, rng: &mut fastrand::Rng) -> bool {
    let (blank, mut steps) = (vec![NOWHERE; assignment.slot_of.len()], FIRST_STEPS);
    if tabu::run(assignment, 20 * steps, stop, rng) == 0 {
        return true;
    }
    while !stop() {
        let mut parents = [blank.clone(), blank.clone()];
        let (mut elite, mut old_elite) = ((i32::MAX, blank.clone()), blank.clone());
        for generation in 1.. {
            let children =
                [0, 1].map(|first| cross([&parents[first], &parents[1 - first]], assignment.width(), rng));
            // Once the parents are identical, crossing them yields nothing new.
            if stop() || !children[0].contains(&NOWHERE) {
                break;
            }
            for (parent, child) in parents.iter_mut().zip(children) {
                assignment.put_all(&child);
                let clashes = tabu::run(assignment, steps, stop, rng);
                if clashes == 0 {
                    return true;
                }
                parent.copy_from_slice(&assignment.slot_of);
                if clashes < elite.0 {
                    elite = (clashes, parent.clone());
                }
            }
            if generation % CYCLE == 0 {
                parents[0] = std::mem::replace(
                    &mut old_elite,
                    std::mem::replace(&mut elite, (i32::MAX, blank.clone())).1,
                );
            }
        }
        steps += steps / 2;
    }
    false
}

/// The child takes from each parent in turn the slot with the most modules that it still lacks.
fn cross(parents: [&[usize]; 2], width: usize, rng: &mut fastrand::Rng) -> Vec<usize> {
    let mut child = vec![NOWHERE; parents[0].len()];
    for (slot, parent) in (0..width).zip(parents.into_iter().cycle()) {
        let mut sizes = vec![0; width];
        let lacking =
            child.iter().zip(parent).filter(|(own, theirs)| **own == NOWHERE && **theirs != NOWHERE);
        lacking.for_each(|(_, theirs)| sizes[*theirs] += 1);
        let largest = (0..width).max_by_key(|slot| (sizes[*slot], rng.u32(..)));
        child
            .iter_mut()
            .zip(parent)
            .filter(|(own, theirs)| **own == NOWHERE && Some(**theirs) == largest)
            .for_each(|(own, _)| *own = slot);
    }
    child
}

//! Tabu search among placements without clashes, towards one of all modules (Blöchliger and Zufferey's
//! PartialCol). It succeeds on graphs with a hidden structure, where the other search is stuck.

use super::assignment::{Assignment, Choice, NOWHERE};

/// The search looks back this often, and forbids moves for longer if it has been going in circles.
const REVIEW: u64 = 5000;

pub(super) fn run(
    assignment: &mut Assignment,
    steps: u64,
    stop: &dyn Fn() -> bool,
    rng: &mut fastrand::Rng,
) -> bool {
    let (size, width) = (assignment.slot_of.len(), assignment.width());
    let mut unassigned: Vec<_> = (0..size).filter(|module| assignment.slot_of[*module] == NOWHERE).collect();
    let (mut fewest, mut taboo_until) = (unassigned.len(), vec![0; size * width]);
    let (mut extra, mut range) = (0u64, (usize::MAX, 0));
    for step in 0..steps {
        if unassigned.is_empty() || (step % 256 == 0 && stop()) {
            break;
        }
        let mut choice = Choice::new();
        for (place, module) in unassigned.iter().enumerate() {
            for (slot, clashes) in assignment.clashes(*module).iter().enumerate() {
                if *clashes <= choice.cost
                    && (taboo_until[module * width + slot] <= step
                        || unassigned.len() + *clashes as usize <= fewest)
                {
                    choice.offer(*clashes, place, slot, rng);
                }
            }
        }
        let (place, slot) =
            choice.chosen.unwrap_or_else(|| (rng.usize(..unassigned.len()), rng.usize(..width)));
        let module = unassigned.swap_remove(place);
        for other in assignment.clashing(module, slot) {
            let taboo_steps = 1 + extra + rng.u64(..10) + unassigned.len() as u64 * 3 / 5;
            taboo_until[other * width + assignment.slot_of[other]] = step + taboo_steps;
            assignment.put(other, NOWHERE);
            unassigned.push(other);
        }
        assignment.put(module, slot);
        (fewest, range) =
            (fewest.min(unassigned.len()), (range.0.min(unassigned.len()), range.1.max(unassigned.len())));
        if step % REVIEW == REVIEW - 1 {
            extra = if range.1 - range.0 <= 2 { extra + rng.u64(5..30) } else { extra * 3 / 4 };
            range = (usize::MAX, 0);
        }
    }
    unassigned.is_empty()
}

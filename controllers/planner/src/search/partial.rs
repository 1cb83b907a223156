//! Tabu search among placements without clashes, towards one of all modules (Blöchliger and Zufferey's
//! PartialCol). It succeeds on graphs with a hidden structure, where the other search is stuck.

use super::board::{Board, Choice, NOWHERE};

/// The search looks back this often, and forbids moves for longer if it has been going in circles.
const REVIEW: u64 = 5000;

pub(super) fn run(board: &mut Board, steps: u64, stop: &dyn Fn() -> bool, rng: &mut fastrand::Rng) -> bool {
    let (size, width) = (board.slot_of.len(), board.width());
    let mut homeless: Vec<_> = (0..size).filter(|module| board.slot_of[*module] == NOWHERE).collect();
    let (mut fewest, mut taboo_until) = (homeless.len(), vec![0; size * width]);
    let (mut extra, mut range) = (0u64, (usize::MAX, 0));
    for step in 0..steps {
        if homeless.is_empty() || (step % 256 == 0 && stop()) {
            break;
        }
        let mut choice = Choice::new();
        for (place, module) in homeless.iter().enumerate() {
            for (slot, clashes) in board.clashes(*module).iter().enumerate() {
                if *clashes <= choice.cost
                    && (taboo_until[module * width + slot] <= step
                        || homeless.len() + *clashes as usize <= fewest)
                {
                    choice.offer(*clashes, place, slot, rng);
                }
            }
        }
        let (place, slot) =
            choice.chosen.unwrap_or_else(|| (rng.usize(..homeless.len()), rng.usize(..width)));
        let module = homeless.swap_remove(place);
        for rival in board.rivals(module, slot) {
            let tenure = 1 + extra + rng.u64(..10) + homeless.len() as u64 * 3 / 5;
            taboo_until[rival * width + board.slot_of[rival]] = step + tenure;
            board.put(rival, NOWHERE);
            homeless.push(rival);
        }
        board.put(module, slot);
        (fewest, range) =
            (fewest.min(homeless.len()), (range.0.min(homeless.len()), range.1.max(homeless.len())));
        if step % REVIEW == REVIEW - 1 {
            extra = if range.1 - range.0 <= 2 { extra + rng.u64(5..30) } else { extra * 3 / 4 };
            range = (usize::MAX, 0);
        }
    }
    homeless.is_empty()
}

//! Tabu search among placements of all modules, towards one without clashes (Hertz and de Werra's TabuCol).

use super::assignment::{Assignment, Choice, NOWHERE};

/// Leaves the assignment at the best placement seen, and returns its clashes.
pub(super) fn run(
    assignment: &mut Assignment,
    steps: u64,
    stop: &dyn Fn() -> bool,
    rng: &mut fastrand::Rng,
) -> i32 {
    let (size, width) = (assignment.slot_of.len(), assignment.width());
    for module in 0..size {
        if assignment.slot_of[module] == NOWHERE {
            assignment.put(module, rng.usize(..width));
        }
    }
    let mut total = (0..size).map(|module| i32::from(assignment.own_clashes(module))).sum::<i32>() / 2;
    let (mut best, mut taboo_until) = ((total, assignment.slot_of.clone()), vec![0; size * width]);
    for step in 0..steps {
        if total == 0 || (step % 256 == 0 && stop()) {
            break;
        }
        let (mut choice, mut clashing) = (Choice::new(), 0);
        for module in 0..size {
            let own = assignment.own_clashes(module);
            if own == 0 {
                continue;
            }
            clashing += 1;
            for (slot, clashes) in assignment.clashes(module).iter().enumerate() {
                let change = clashes - own;
                if change <= choice.cost
                    && slot != assignment.slot_of[module]
                    && (taboo_until[module * width + slot] <= step || total + i32::from(change) < best.0)
                {
                    choice.offer(change, module, slot, rng);
                }
            }
        }
        let Some((module, slot)) = choice.chosen else { continue };
        taboo_until[module * width + assignment.slot_of[module]] =
            step + 1 + rng.u64(..10) + clashing * 3 / 5;
        assignment.put(module, slot);
        total += i32::from(choice.cost);
        if total <= best.0 {
            best.0 = total;
            best.1.copy_from_slice(&assignment.slot_of);
        }
    }
    assignment.put_all(&best.1);
    best.0
}

//! The solver and the settings for each slot. They differ, so that threads explore differently.

use covey_cores::Setting;

use super::{Plan, scouts::ScoutChoice};
use crate::{Proof, Strategy};

pub(super) enum Role {
    /// Kissat on the whole formula.
    Whole(Vec<Setting>, ScoutChoice),
    /// CaDiCaL on the whole formula, since only its proofs have the hints that make them quick to trim and check.
    Proving(Vec<Setting>),
    /// CaDiCaL on cubes.
    Cubes(Vec<Setting>),
}

/// The Kissat threads take these settings in turn, each with a seed of its own.
const KISSAT: [&[Setting]; 8] = [
    &[(c"stable", 2)],
    &[(c"stable", 0)],
    &[(c"phase", 0)],
    &[(c"target", 2), (c"restartint", 50), (c"tumble", 0)],
    &[(c"stable", 0), (c"phase", 0), (c"tumble", 0)],
    &[(c"stable", 2), (c"walkinitially", 1)],
    &[(c"eliminate", 0), (c"factor", 0)],
    &[(c"chrono", 0), (c"randecstable", 1)],
];

/// The same for CaDiCaL.
const CADICAL: [&[Setting]; 4] = [
    &[(c"stabilizeonly", 1)],
    &[(c"stabilize", 0)],
    &[(c"phase", 0)],
    &[(c"target", 2), (c"restartint", 50)],
];

/// Under `Auto`, one slot in this many works on cubes.
const CUBE_STRIDE: u32 = 4;
const FIRST_CUBE_SLOT: u32 = 2;

/// `alone` is for a job's only thread, which gets the core's own balanced defaults.
pub(super) fn role(plan: Plan, slot: u32, alone: bool) -> Role {
    // CaDiCaL takes seeds up to two billion.
    let seed = (c"seed", (plan.seed.wrapping_mul(7919).wrapping_add(slot) % 2_000_000_000) as i32);
    let cubes = Role::Cubes(vec![seed, (c"phase", i32::from(slot.is_multiple_of(2)))]);
    let turn = match plan.strategy {
        Strategy::Split => return cubes,
        Strategy::Auto if slot % CUBE_STRIDE == FIRST_CUBE_SLOT => return cubes,
        Strategy::Auto => slot - (slot + CUBE_STRIDE - 1 - FIRST_CUBE_SLOT) / CUBE_STRIDE,
        Strategy::Portfolio => slot,
    };
    if plan.proof != Proof::None {
        return Role::Proving(
            [if alone { &[] } else { CADICAL[turn as usize % CADICAL.len()] }, &[seed]].concat(),
        );
    }
    let style = if alone { &[] } else { KISSAT[turn as usize % KISSAT.len()] };
    let walks = alone || turn as usize % KISSAT.len() == 1;
    Role::Whole(
        [style, &[seed]].concat(),
        ScoutChoice { walk: walks.then_some(seed.1 as u64), exact: alone || slot == 0 },
    )
}

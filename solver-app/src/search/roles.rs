//! The solver and the settings for each slot. They differ, so that threads explore differently.

use covey_cores::Setting;

use super::{Plan, scouts::ScoutChoice};
use crate::{Proof, Strategy};

pub(super) enum Role {
    /// Kissat, on a cube if it takes cubes and has one, and else on the whole formula.
    Kissat(KissatRole),
    /// CaDiCaL on cubes.
    Cubes(Vec<Setting>),
}

pub(super) struct KissatRole {
    pub settings: Vec<Setting>,
    pub duty: Duty,
    pub symmetry: Symmetry,
    pub scouts: ScoutChoice,
    /// Whether it takes cubes while the [balance](super::balance) calls for that.
    pub takes_cubes: bool,
}

/// What a Kissat thread does about symmetry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Symmetry {
    Ignore,
    /// Once the job has a formula with its symmetries broken, the thread searches that, and simplifies it for itself.
    Use,
    /// It also makes that formula.
    Break,
}

/// What a Kissat thread does about simplification.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Duty {
    /// It simplifies for all threads.
    Simplify,
    /// It simplifies for itself.
    Inprocess,
    /// It does so only until there is a simplified formula, and from then on searches the latest.
    Search,
}

/// All threads gain from the simplifier's first formula, so it starts to simplify sooner than Kissat does by default.
const EAGER: &[Setting] = &[(c"eliminateinit", 40), (c"probeinit", 20)];
/// What has been done to a simplified formula already.
const NO_PREPROCESSING: &[Setting] = &[(c"lucky", 0), (c"preprocess", 0)];
/// Only the thread's own learnt clauses are still simplified, by vivification.
const SEARCH_ONLY: &[Setting] = &[
    (c"backbone", 0),
    (c"congruence", 0),
    (c"eliminate", 0),
    (c"factor", 0),
    (c"substitute", 0),
    (c"sweep", 0),
    (c"transitive", 0),
    (c"vivifyirr", 0),
];

impl Duty {
    /// The settings for a core on the job's own formula, or on a simplified one.
    pub fn settings(self, is_simplified: bool) -> Vec<Setting> {
        let own = match self {
            Self::Search if is_simplified => SEARCH_ONLY,
            Self::Simplify | Self::Inprocess | Self::Search => &[],
        };
        [own, if is_simplified { NO_PREPROCESSING } else { &[] }].concat()
    }
}

/// The Kissat threads take these settings in turn, each with a seed of its own. Shared lemmas soon make their
/// searches differ anyway. Stable mode alone is slow to refute, so only one in eight keeps to it.
const KISSAT: [&[Setting]; 8] = [
    &[],
    &[(c"phase", 0)],
    &[(c"stable", 0)],
    &[(c"target", 2)],
    &[(c"stable", 0), (c"phase", 0)],
    &[(c"walkinitially", 1)],
    &[(c"stable", 0)],
    &[(c"stable", 2), (c"phase", 0)],
];

/// The same for CaDiCaL.
const CADICAL: [&[Setting]; 4] = [
    &[(c"stabilizeonly", 1)],
    &[(c"stabilize", 0)],
    &[(c"phase", 0)],
    &[(c"target", 2), (c"restartint", 50)],
];

/// The settings of a helper of an incremental solver, whose own core has CaDiCaL's defaults.
pub(crate) fn helper_settings(slot: u32) -> Vec<Setting> {
    let turn = slot as usize + 1;
    [CADICAL[turn % CADICAL.len()], &[(c"seed", (turn % 2_000_000_000) as i32)]].concat()
}

/// Added variables would need steps that only one core's proof can have, and a reason that skips links is no clause.
const FOR_PROOFS: &[Setting] = &[(c"factor", 0), (c"jumpreasons", 0)];
/// One slot in this many simplifies for itself. Some formulas, such as miters, are decided by that alone.
const INPROCESSING_STRIDE: u32 = 16;
/// One slot in this many, from slot 1, searches the formula with its symmetries broken.
const SYMMETRY_STRIDE: u32 = 4;

/// `alone` is for a job's only thread, which gets the core's own balanced defaults.
pub(super) fn role(plan: Plan, slot: u32, alone: bool) -> Role {
    // CaDiCaL takes seeds up to two billion.
    let seed = (c"seed", (plan.seed.wrapping_mul(7919).wrapping_add(slot) % 2_000_000_000) as i32);
    if plan.strategy == Strategy::Split {
        return Role::Cubes(vec![seed, (c"phase", i32::from(slot.is_multiple_of(2)))]);
    }
    let style = if alone { &[] } else { KISSAT[slot as usize % KISSAT.len()] };
    let settings = [style, &[seed], if plan.proof == Proof::None { &[] } else { FOR_PROOFS }].concat();
    Role::Kissat(kissat_role(plan, slot, alone, settings, seed.1 as u64))
}

fn kissat_role(plan: Plan, slot: u32, alone: bool, mut settings: Vec<Setting>, seed: u64) -> KissatRole {
    let (duty, symmetry) = match slot {
        _ if !plan.is_sharing => (Duty::Inprocess, Symmetry::Ignore),
        _ if slot == 0 || alone => (Duty::Simplify, Symmetry::Ignore),
        1 if plan.breaks_symmetries => (Duty::Search, Symmetry::Break),
        _ if plan.breaks_symmetries && slot % SYMMETRY_STRIDE == 1 => (Duty::Search, Symmetry::Use),
        _ if slot.is_multiple_of(INPROCESSING_STRIDE) => (Duty::Inprocess, Symmetry::Ignore),
        _ => (Duty::Search, Symmetry::Ignore),
    };
    settings.extend(EAGER.iter().filter(|_| duty == Duty::Simplify && !alone));
    let walks = alone || slot as usize % KISSAT.len() == 1;
    let scouts = ScoutChoice { walk: walks.then_some(seed), exact: alone || slot == 0 };
    let takes_cubes =
        plan.strategy == Strategy::Auto && duty != Duty::Simplify && symmetry == Symmetry::Ignore;
    KissatRole { settings, duty, symmetry, scouts, takes_cubes }
}

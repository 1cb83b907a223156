//! Plugs the solver into the controllers and the job compiler, which do not depend on it.

use covey_api::{SatJobSpec, Statistics, Strategy};
use covey_controllers::{SatApplication, SatVerdict};
use covey_hub::Progress;
use covey_jobs::Solver;
use covey_proto::v1;
use covey_solver::{Answer, JobVerdict, Keeping, Params, Proof, Scope};

pub const SOLVER: Solver =
    Solver { name: covey_solver::NAME, params: |spec| params(spec).to_bytes(), result_check };
pub const APPLICATION: SatApplication = SatApplication { solver: SOLVER, statistics, verdict };

fn result_check(spec: &SatJobSpec) -> v1::ResultCheck {
    let (mut params, mut check) = (params(spec), v1::ResultCheck::default());
    if params.keeping() == Keeping::Never {
        params.set_keeping(Keeping::ForTheHub);
        check.kept_start = Answer::Proved { by_cubes: false, core: None }.to_bytes().into();
    }
    if !spec.is_proved() {
        check.unchecked = Answer::Unsat.to_bytes().into();
    }
    v1::ResultCheck { application: covey_solver::NAME.into(), params: params.to_bytes().into(), ..check }
}

fn verdict(word: &str) -> SatVerdict {
    match JobVerdict::from_word(word) {
        JobVerdict::Sat => SatVerdict::Sat,
        JobVerdict::Unsat => SatVerdict::Unsat,
        JobVerdict::OutsideCubes => SatVerdict::ModelOutsideCubes,
        JobVerdict::Sampled => SatVerdict::Sampled,
    }
}

pub fn params(spec: &SatJobSpec) -> Params {
    let strategy = match spec.strategy {
        Strategy::Portfolio => covey_solver::Strategy::Portfolio,
        Strategy::Split => covey_solver::Strategy::Split,
        _ => covey_solver::Strategy::Auto,
    };
    let mut params = Params::new(strategy, spec.seed.unsigned_abs(), spec.relaxed);
    (params.assumptions, params.sample) =
        (spec.assumptions.clone(), spec.sample.map_or(0, i32::unsigned_abs));
    (params.no_sharing, params.incremental) = (spec.sharing == Some(false), spec.incremental);
    params.set_scope(match () {
        () if spec.only_cubes => Scope::OnlyCubes,
        // Cubes from a separate file only divide the search, so a model outside them counts too.
        () if spec.whole_formula || spec.cubes.is_some() => Scope::WholeFormula,
        () => Scope::Either,
    });
    if spec.is_proved() {
        params.set_keeping(if spec.proof { Keeping::Always } else { Keeping::Never });
        params.set_proof(if spec.proof_by_cubes { Proof::Cubes } else { Proof::Whole });
    }
    params
}

pub fn statistics(progress: &Progress) -> Statistics {
    let total =
        |name| progress.counters.get(name).map_or(0, |total| i64::try_from(*total).unwrap_or(i64::MAX));
    let mut statistics = Statistics::default();
    statistics.threads = total(covey_proto::counters::MOST_THREADS);
    statistics.lemmas_salvaged = total(covey_proto::counters::ITEMS_SALVAGED);
    statistics.conflicts = total(covey_solver::counters::CONFLICTS);
    statistics.lemmas_shared = total(covey_solver::counters::LEMMAS_SHARED);
    statistics.lemmas_filtered = total(covey_solver::counters::LEMMAS_FILTERED);
    statistics.lemmas_imported = total(covey_solver::counters::LEMMAS_IMPORTED);
    statistics.lemmas_dropped = total(covey_solver::counters::LEMMAS_DROPPED);
    statistics.lemmas_used = total(covey_solver::counters::LEMMAS_USED);
    statistics.threads_moved = total(covey_solver::counters::THREADS_MOVED);
    statistics.symmetry_clauses = total(covey_solver::counters::SYMMETRY_CLAUSES);
    statistics.lemmas_received = total(covey_proto::counters::ITEMS_RECEIVED);
    statistics.lemmas_recalled = total(covey_proto::counters::ITEMS_RECALLED);
    statistics.steals = total(covey_proto::counters::STEALS);
    statistics.lemmas_across_segments = total(covey_proto::counters::ITEMS_FROM_AFAR);
    statistics.bytes_direct = total(covey_proto::counters::BYTES_DIRECT);
    statistics.bytes_relayed = total(covey_proto::counters::BYTES_RELAYED);
    statistics.memory_reductions = total(covey_solver::counters::REDUCTIONS);
    statistics.threads_shed = total(covey_solver::counters::THREADS_SHED);
    statistics.proof_milliseconds = total(covey_proto::counters::AUDIT_MILLIS);
    statistics
}

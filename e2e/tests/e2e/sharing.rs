//! What threads and peers pass on: lemmas, simplified formulas and broken symmetries.

use std::{env, sync::Arc, time::Duration};

use covey_e2e::{covey, eventually, formula::Formula, process::feed};
use covey_hub::Ending;
use covey_sim::emulation::{Emulation, Loss, Origin};
use covey_solver::{Params, Solver, counters};
use serde_json::Value;

fn statistics(flags: &[&str], formula: &Formula) -> Value {
    let ran = feed(covey(&["solve", "-", "--json", "--timeout", "3s"]).args(flags), formula.text());
    serde_json::from_str::<Value>(&ran.expect(0).out).unwrap()["statistics"].take()
}

#[test]
fn the_statistics_follow_lemmas_to_their_use_unless_sharing_is_off() {
    const TOTALS: [&str; 6] =
        ["lemmasShared", "lemmasReceived", "lemmasImported", "lemmasDropped", "lemmasUsed", "threadsMoved"];
    let (flags, formula) = (["--peers", "2", "--threads", "2"], Formula::factoring(28, false));
    eventually("every total to be counted", || {
        let shared = statistics(&flags, &formula);
        TOTALS.iter().all(|total| shared[total].as_i64() > Some(0)).then_some(())
    });
    let alone = eventually("conflicts", || {
        Some(statistics(&[&flags[..], &["--no-sharing"]].concat(), &formula))
            .filter(|it| it["conflicts"].as_i64() > Some(0))
    });
    assert!(TOTALS.iter().all(|total| alone[total] == 0), "{alone}");
}

/// Counting cannot refute it, since no binary clause keeps two pigeons out of one hole.
#[test]
fn a_second_thread_refutes_a_symmetric_formula_that_search_cannot() {
    let Formula { variables, clauses } = Formula::pigeonhole(14);
    let split = |clause: Vec<i32>| match clause[..] {
        [a, b] => vec![vec![a, b, variables + 1], vec![a, b, -variables - 1]],
        _ => vec![clause],
    };
    let (clauses, variables) = (clauses.into_iter().flat_map(split).collect(), variables + 1);
    feed(&mut covey(&["solve", "-", "--threads", "2"]), Formula { variables, clauses }.text()).expect_unsat();
}

/// The delays fall while the formula is uploaded, announced, fetched, loaded and saved.
/// `COVEY_ALL_LOSSES=1` tries each with every loss.
#[test]
fn in_virtual_time_a_loss_at_any_step_of_moving_over_changes_no_answer() {
    let losses = [Loss::Peer(0), Loss::Leader, Loss::Peer(1)];
    let cases =
        [0, 2, 4, 6, 10, 20, 100, 400].into_iter().flat_map(|millis| losses.map(|loss| (millis, loss)));
    let stride = if env::var_os("COVEY_ALL_LOSSES").is_some() { 1 } else { 7 };
    for (seed, (millis, loss)) in (0..).zip(cases).step_by(stride) {
        let satisfiable = seed % 2 == 1;
        let emulation = Emulation {
            application: Arc::new(Solver),
            params: Params::default().to_bytes().into(),
            input: Formula::factoring(if satisfiable { 20 } else { 19 }, satisfiable).text().into(),
            peers: 2,
            threads: 2,
            losses: vec![(Duration::from_millis(millis), loss)],
            origin: Origin::FirstDerived,
            limit: Duration::from_secs(600),
        };
        let run = emulation.run(seed).unwrap();
        println!("{loss:?} after {millis} ms: {run:?}");
        let Some(Ending::Succeeded { verdict, .. }) = &run.ending else { panic!() };
        assert_eq!(verdict, if satisfiable { "SAT" } else { "UNSAT" });
        assert_eq!(run.counters.get(counters::FORMULAS_REJECTED), None);
        assert!(satisfiable || run.losses == 1);
    }
}

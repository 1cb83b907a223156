//! `covey-sat`, as tools call it.

use std::{os::unix::process::CommandExt, process::Command};

use covey_e2e::{
    built,
    formula::Formula,
    process::{feed, run},
};

fn covey_sat(flags: &[&str]) -> Command {
    let mut command = Command::new(built("covey-sat"));
    command.arg0("").args(flags).env_remove("COVEY_GRID");
    command
}

#[test]
fn it_takes_kissats_flags_and_needs_no_name_of_its_own() {
    let (scratch, formula) = (tempfile::tempdir().unwrap(), Formula::planted(50, 200, 1));
    let file = formula.save(scratch.path(), "f.cnf");
    formula.assert_model(&run(covey_sat(&[]).arg(&file)));
    let brief = run(covey_sat(&["-q", "-n", "--time=0", "--sat", "--seed=3"]).arg(&file));
    assert_eq!((&*brief.expect(10).out, &*brief.err), ("s SATISFIABLE\n", ""));
    feed(&mut covey_sat(&["--relaxed"]), "1 0\n-1 0\n").expect_unsat();
    assert_eq!(feed(&mut covey_sat(&["--time=1"]), Formula::endless().text()).expect(0).out, "s UNKNOWN\n");
    run(covey_sat(&[]).arg("proof").arg(&file)).expect_error("named as a formula");
    let proof = scratch.path().join("proof");
    feed(covey_sat(&["-"]).arg(&proof), Formula::pigeonhole(3).text()).expect_proved();
    assert!(std::fs::read(proof).unwrap().ends_with(b"a\0"));
}

//! Public instances with known answers.

use covey_e2e::{corpus, covey, formula::Formula, process::run};

fn check(set: &str, flags: &str) {
    let Some(instances) = corpus::instances(set) else {
        return covey_e2e::skip(&format!("{set} with {flags}"), "../shared/data/cnf is missing");
    };
    assert!(!instances.is_empty());
    for instance in instances {
        println!("{} with {flags}", instance.name);
        let ran = run(covey(&["solve"]).args(flags.split(' ')).arg(&instance.path));
        if instance.satisfiable {
            Formula::read(&instance.path).unwrap().assert_model(&ran)
        } else {
            ran.expect_unsat()
        }
    }
}

/// One test, so that its instances take the cores in turn.
#[test]
fn every_instance_gets_its_known_answer() {
    check("quick", "--threads 2");
    for strategy in ["Auto", "Portfolio", "Split"] {
        check("quick", &format!("--peers 3 --threads 1 --strategy {strategy}"));
    }
}

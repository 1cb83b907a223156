//! Public instances with known answers.

use covey_e2e::{corpus, covey, formula::Formula, process::run};

fn check(set: &str, flags: &str, chosen: impl Fn(usize) -> bool) {
    let Some(instances) = corpus::instances(set) else {
        return covey_e2e::skip(&format!("{set} with {flags}"), "../shared/data/cnf is missing");
    };
    assert!(!instances.is_empty());
    for (_, instance) in instances.iter().enumerate().filter(|(index, _)| chosen(*index)) {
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
    // With the value "threads", each instance is solved once. With any other, in each of the four ways.
    let whole = std::env::var("COVEY_WHOLE_CORPUS").ok();
    if whole.as_deref() == Some("threads") {
        return check("quick", "--threads 2", |_| true);
    }
    let on_peers = ["Auto", "Portfolio", "Split"].map(|it| format!("--peers 3 --threads 1 --strategy {it}"));
    for (turn, flags) in on_peers.iter().map(String::as_str).chain(["--threads 2"]).enumerate() {
        check("quick", flags, |index| whole.is_some() || index % 4 == turn);
    }
}

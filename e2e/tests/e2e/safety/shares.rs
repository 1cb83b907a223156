//! Namespaces get equal shares of real nodelets.

use covey_e2e::{
    desk::{ALWAYS, Desk},
    eventually,
    grid::Grid,
    process::feed,
};
use serde_json::json;

#[test]
fn three_sweeps_of_one_namespace_and_one_of_another_get_seven_and_six_threads() {
    let grid = Grid::up(&["--peers", "0"]);
    let _desks = ["8", "5"]
        .map(|it| Desk::join(&grid, &format!("has-{it}"), ALWAYS, &["--threads", it, "--dedicated"], &[]));
    let submit = |namespace: &str, name: &str, priority: i32| {
        let spec = json!({"priority": priority, "steps": [{"command": ["sleep", "2"], "array": 900}]});
        let job = json!({"apiVersion": "covey.grid/v1", "kind": "GridJob", "metadata": {"name": name}, "spec": spec});
        feed(&mut grid.kubectl(&format!("-n {namespace} create -f -")), job.to_string()).expect(0);
    };
    let status = grid.status_reader();
    let count = |field: &str, namespace: &str, names: &[&str]| -> i64 {
        names
            .iter()
            .filter_map(|name| status(&format!("gridjob {name} -n {namespace}"))?[field].as_i64())
            .sum()
    };
    let await_shares = |names: &[&str]| {
        eventually("7 and 6", || {
            let shares = [count("running", "default", names), count("running", "other", &["d"])];
            (shares == [7, 6] || shares == [6, 7]).then_some(())
        })
    };
    grid.ask("create namespace other");
    ["a", "b", "c"].iter().for_each(|name| submit("default", name, 0));
    eventually("a full grid", || (count("running", "default", &["a", "b", "c"]) == 13).then_some(()));
    submit("other", "d", 0);
    await_shares(&["a", "b", "c"]);

    // A priority counts only inside its own namespace.
    submit("default", "urgent", 100);
    eventually("its turn", || (count("succeeded", "default", &["urgent"]) >= 6).then_some(()));
    await_shares(&["urgent"]);
}

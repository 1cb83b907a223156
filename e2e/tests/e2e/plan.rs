//! `covey isolation plan`.

use std::fs;

use covey_e2e::{
    covey,
    process::{Ran, feed},
    repository,
};
use serde_json::{Value, json};

fn plan(input: impl AsRef<[u8]>) -> Ran {
    feed(&mut covey(&["isolation", "plan", "-", "--json"]), input)
}

fn parsed(ran: &Ran) -> Value {
    serde_json::from_str(&ran.expect(0).out).unwrap()
}

#[test]
fn manifests_are_planned_however_an_editor_saved_them() {
    let text = fs::read_to_string(repository().join("examples/modules.yaml")).unwrap();
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    for input in [
        text.clone().into_bytes(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.into_bytes(),
    ] {
        let plan = parsed(&plan(input));
        assert_eq!(
            (&plan["counts"], &plan["minimal"]),
            (&json!({"machines": 1, "sandboxes": 2, "cgroups": 3}), &json!(true))
        );
        assert_ne!(plan["locations"]["plugin"][1], plan["locations"]["cache"][1]);
    }
    plan(text.replace("first: {matchLabels", "first: {matchLabel"))
        .expect_error("no field spec.first.matchLabel");
    plan(text.replace("level: Sandbox", "level: Jail")).expect_error("Jail");
    plan(text.replace("name: ledger", "name: cache")).expect_error("listed twice");
    plan(text.replace("kind: Module", "kind: module")).expect_error("no such kind");
    plan("").expect_error("neither a Module nor a graph");
}

#[test]
fn a_graph_is_coloured_and_its_self_loops_are_skipped_with_a_warning() {
    let ran = plan("c five in a ring\np edge 5 7\ne 1 2\ne 2 1\ne 2 3\ne 3 4\ne 4 5\ne 5 1\ne 3 3\n");
    let plan = parsed(&ran);
    assert!(
        ran.err.contains("line 9") && plan["counts"]["cgroups"] == 3 && plan["minimal"] == true,
        "{ran:?}"
    );
    assert!((1..=5).all(
        |vertex| plan["locations"][vertex.to_string()] != plan["locations"][(vertex % 5 + 1).to_string()]
    ));
}

use prost::Message;
use serde_json::{Value, json};

use super::*;

/// Compiles steps of the command `true`, for a job with the files `a` and `lines`.
fn steps(mut steps: Value, lines: &[u8]) -> Result<Vec<v1::Step>, String> {
    steps.as_array_mut().unwrap().iter_mut().for_each(|step| step["command"] = json!(["true"]));
    let file = |path: &'static str| {
        (path.into(), v1::File { path: path.into(), data: Some(Default::default()), ..Default::default() })
    };
    let materials = Materials {
        files: [file("a"), file("lines")].into(),
        lines: [("lines".into(), lines.to_vec().into())].into(),
        ..Default::default()
    };
    compile(&serde_json::from_value(json!({"steps": steps})).unwrap(), &materials).map(|it| it.outline.steps)
}

fn dependencies(list: Value) -> Vec<Vec<u32>> {
    steps(list, b"").unwrap().into_iter().map(|step| step.after).collect()
}

#[test]
fn a_step_waits_only_for_the_last_writers_of_what_it_reads() {
    let list = json!([
        {"inputs": ["a"], "outputs": ["x", "d/1"]},
        {"inputs": ["x"], "outputs": ["d/2"]},
        {"outputs": ["x", "d/2"]},
        {"inputs": ["x"]},
        {"inputs": ["d"], "array": 3, "outputs": ["e/{}.txt"]},
        {"inputs": ["e/{index}.txt", "a"], "array": 3},
    ]);
    assert_eq!(dependencies(list), [vec![], vec![0], vec![], vec![2], vec![0, 2], vec![4]]);
}

#[test]
fn a_repeat_lists_its_steps_again() {
    let list = json!([
        {"name": "spread", "inputs": ["a"], "array": 2, "stdout": "parts"},
        {"stdin": "parts", "outputs": ["a", "log{round}"], "repeat": 2, "repeatFrom": "spread"},
        {"inputs": ["log1"]},
    ]);
    assert_eq!(dependencies(list), [vec![], vec![0], vec![1], vec![2], vec![1]]);
}

#[test]
fn a_job_that_could_never_run_is_refused_with_its_cause() {
    for (list, cause) in [
        (json!([{"inputs": ["b"]}, {"outputs": ["b"]}]), "step 1: nothing provides the input \"b\""),
        (json!([{"outputs": ["../b"]}]), "leaves the task's folder"),
        (json!([{"stdout": "/etc/passwd"}]), "leaves the task's folder"),
        (json!([{"eachFile": ["*.txt"]}]), "matches none"),
        (json!([{"array": 100_000_000, "params": [{"name": "p", "values": ["1", "2"]}]}]), "the limit is"),
        (json!([{"params": [{"name": "index", "values": ["1"]}]}]), "is taken"),
        (json!([{"repeat": 2}, {"repeat": 2, "repeatFrom": "1"}]), "no repeat since"),
        (json!([{"redundancy": {"runs": 2, "quorum": 3}}]), "quorum"),
        (json!([{"memoryLimit": "4"}]), "memoryLimit: write"),
    ] {
        let error = steps(list, b"").unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn lines_are_the_same_however_an_editor_saved_them() {
    let clean = "one 'two'\nтри\n";
    let windows = clean.replace('\n', "\r\n");
    let utf16 = [0xfeff].into_iter().chain(windows.encode_utf16()).flat_map(u16::to_le_bytes);
    let values = |text: &[u8]| {
        let step = steps(json!([{"eachLine": "lines"}]), text).unwrap().remove(0);
        (step.tasks, v1::Recipe::decode(step.recipe).unwrap().dimensions.remove(0).values.unwrap().inline)
    };
    for text in [
        clean.into(),
        format!("\u{feff}{clean} \r\n\x1a").into(),
        clean.trim().replace('\n', " \r").into(),
        Vec::from_iter(utf16),
    ] {
        assert_eq!(values(&text), (2, "one 'two'\0три\0".into()));
    }
}

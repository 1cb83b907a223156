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
fn a_task_waits_only_for_the_tasks_whose_outputs_it_reads() {
    let sources = |list| {
        let last = steps(list, b"").unwrap().pop().unwrap().task_sources.into_iter();
        Vec::from_iter(last.map(|it| (it.step, Vec::from_iter(it.tasks.into_iter().zip(it.sources)))))
    };
    let (sweep, each) = (json!({"array": 11, "stdout": "r"}), json!({"array": 2, "inputs": ["r/{}"]}));
    assert_eq!(sources(json!([sweep, each])), [(0, vec![(0, 0), (1, 1)])]);
    assert_eq!(sources(json!([sweep, {"stdin": "r/11"}])), [(0, vec![(0, 10)])]);
    let table =
        json!({"params": [{"name": "a", "values": ["x", "y"]}], "array": 2, "outputs": ["t/{a}/{array}"]});
    let rows = json!({"params": [{"name": "a", "values": ["y"]}], "inputs": ["t/{a}", "t/x/1/inside"]});
    assert_eq!(sources(json!([table, rows])), [(0, vec![(0, 0), (0, 1), (0, 3)])]);

    // These wait for the whole step.
    for list in [
        json!([sweep, {"inputs": ["r"]}]),
        json!([sweep, {"stdout": "r/2"}, each]),
        json!([{"array": 2, "stdout": "r", "stopCodes": [3]}, each]),
        json!([sweep, {"array": 2, "inputs": ["r/{}"], "space": true}]),
        json!([{"array": 200_001, "stdout": "r"}, each]),
    ] {
        assert_eq!(sources(list.clone()), [], "{list}");
    }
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

#[test]
fn a_steps_programs_decide_its_platforms() {
    let builds =
        [("x86", "linux/amd64"), ("arm", "linux/arm64"), ("x.exe", "windows/amd64"), ("x.wasm", "wasi")];
    let file = |path: &'static str| {
        (
            path.into(),
            v1::File { path: path.into(), data: Some(v1::Data::in_place(path)), ..Default::default() },
        )
    };
    let materials = Materials {
        files: builds.map(|it| it.0).into_iter().chain(["script"]).map(file).collect(),
        platforms: Some(
            builds.map(|(path, platform)| (v1::Data::in_place(path).fingerprint(), platform)).into(),
        ),
        ..Default::default()
    };
    let choose = |step: Value| {
        let compiled = compile(&serde_json::from_value(json!({"steps": [step]})).unwrap(), &materials)?;
        let step = &compiled.outline.steps[0];
        let (needs, recipe) = (
            step.requirements.clone().unwrap(),
            <v1::Recipe as prost::Message>::decode(step.recipe.clone()).unwrap(),
        );
        let code = Vec::from_iter(recipe.code.into_keys());
        Ok::<_, String>(
            format!("{:?} {} {code:?} {}", needs.platforms, needs.built_in, recipe.command.len())
                .replace('"', ""),
        )
    };
    let on = |platform| json!({"platform": platform});
    for (step, expected) in [
        (json!({"command": ["sh", "x"]}), "[] false [] 2"),
        (json!({"command": ["./script"]}), "[] false [] 1"),
        (json!({"command": ["sh"], "needs": on("darwin/arm64")}), "[darwin/arm64] false [] 1"),
        (json!({"command": ["Sort.EXE"]}), "[windows/amd64] false [] 1"),
        (json!({"command": ["sort.exe"], "needs": on("linux/amd64")}), "[linux/amd64] false [] 1"),
        (json!({"command": ["/opt/wrf.exe"]}), "[] false [] 1"),
        (
            json!({"command": ["./a{p}"], "params": [{"name": "p", "values": ["rm"]}]}),
            "[linux/arm64] false [] 1",
        ),
        (json!({"command": ["./arm"]}), "[linux/arm64] false [] 1"),
        (json!({"command": ["./x.wasm", "1"]}), "[wasi] true [wasi] 1"),
        (json!({"command": ["./x.wasm"], "needs": on("windows/amd64")}), "[windows/amd64] true [wasi] 0"),
        (
            json!({"command": ["./x86", "1"], "builds": ["x.exe", "x.wasm"]}),
            "[linux/amd64, wasi, windows/amd64] false [linux/amd64, wasi, windows/amd64] 1",
        ),
        (json!({"command": ["./x86"], "builds": ["x.wasm"], "needs": on("wasi")}), "[] true [wasi] 0"),
        (
            json!({"command": ["./x86"], "builds": ["x.wasm"], "network": true}),
            "[linux/amd64] false [linux/amd64] 0",
        ),
    ] {
        assert_eq!(choose(step.clone()).as_deref(), Ok(expected), "{step}");
    }
    let sweep = |values| json!({"command": ["{p}"], "params": [{"name": "p", "values": values}]});
    for (step, cause) in [
        (
            json!({"command": ["./arm"], "needs": on("linux/amd64")}),
            "built for linux/arm64, and not linux/amd64",
        ),
        (json!({"command": ["sh"], "needs": on("wasi")}), "must be a WebAssembly file"),
        (json!({"command": ["./x86"], "builds": ["script"]}), "\"script\" is no program"),
        (json!({"command": ["true"], "builds": ["arm"]}), "\"true\" is none of the job's files"),
        (
            json!({"command": ["./x86"], "builds": ["arm"], "needs": on("windows/amd64")}),
            "no build for windows",
        ),
        (json!({"command": ["./x.wasm"], "network": true}), "no network"),
        (sweep(json!(["./x86", "./arm"])), "both linux/amd64 and linux/arm64"),
        (sweep(json!(["./x.wasm"])), "give each a step"),
    ] {
        let why = choose(step).unwrap_err();
        assert!(why.contains(cause), "{why}");
    }
}

#[test]
fn a_step_with_a_name_that_windows_lacks_says_so() {
    let flaw = |output| {
        steps(json!([{"outputs": [output]}]), b"").unwrap()[0].requirements.clone().unwrap().not_for_windows
    };
    assert_eq!(flaw("out/{index}.txt"), "");
    assert!(flaw("12:00/log").starts_with("\"12:00/log\" cannot exist there"));
}

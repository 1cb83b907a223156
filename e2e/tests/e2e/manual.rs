//! The commands of the README, of getting started and of the recipes, as a reader would type them.

use std::{env, fs, os::unix::fs::symlink, process::Command};

use covey_e2e::{built, covey, on_path, process::run, repository, skip};

/// These build the program, or need a kubelet. `make test-cluster` covers the second kind.
const ELSEWHERE: [&str; 3] = ["make ", "cargo ", "helm "];
/// Answers exit with 10 or 20. Whatever happens, the grid is stopped.
const PRELUDE: &str = r#"
trap 'code=$?; [[ $code == [12]0 ]] || { echo "failed: $BASH_COMMAND" >&2; exit 1; }' ERR
trap 'kill $(jobs -p) 2>/dev/null || true; covey down 2>/dev/null || true' EXIT
"#;

fn page(name: &str) -> String {
    fs::read_to_string(repository().join(name)).unwrap()
}

/// The output of one section of the recipes. `None` if it needs a program that is missing.
fn recipe(heading: &str, program: &str) -> Option<String> {
    if on_path(program).is_none() {
        let skip = if program == "berkeley-abc" { covey_e2e::skip_uninstalled } else { skip };
        skip(&format!("the recipe {heading}"), &format!("{program} is not on PATH"));
        return None;
    }
    let all = page("docs/recipes.md");
    Some(follow(all.split_once(&format!("# {heading}\n")).unwrap().1.split("\n##").next().unwrap()))
}

fn follow(text: &str) -> String {
    let blocks = text.split("```sh\n").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    let script: String =
        blocks.filter(|block| !ELSEWHERE.iter().any(|start| block.starts_with(start))).collect();
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("target")).unwrap();
    let programs = built("covey").parent().unwrap().to_owned();
    symlink(&programs, folder.path().join("target/release")).unwrap();
    run(Command::new("cp").arg("-r").args(["docs", "examples"]).arg(folder.path()).current_dir(repository()))
        .expect(0);
    let mut shell = Command::new("bash");
    shell.args(["-c", &format!("{PRELUDE}{script}true")]);
    shell.current_dir(folder.path()).env("XDG_STATE_HOME", folder.path()).env_remove("KUBECONFIG");
    shell.env("PATH", format!("{}:{}", programs.display(), env::var("PATH").unwrap()));
    run(shell.stdin(std::process::Stdio::null())).expect(0).out.clone()
}

#[test]
fn the_readme_works() {
    let output = follow(&page("README.md"));
    assert!(output.contains("s UNSATISFIABLE") && output.contains(" docs/jobs.md"), "{output}");
}

#[test]
fn getting_started_works() {
    let output = follow(&page("docs/getting-started.md"));
    assert!(
        ["s SATISFIABLE", "s UNSATISFIABLE", "task 3", "ok    Hub", "satjob/demo"]
            .iter()
            .all(|it| output.contains(it)),
        "{output}"
    );
}

#[test]
fn the_page_on_proofs_works() {
    let output = follow(&page("docs/proofs.md"));
    assert!(output.matches("s VERIFIED").count() == 3 && output.contains("c cubes checked"), "{output}");
}

#[test]
fn cbmc_proves_a_correct_program_and_traces_a_faulty_one() {
    let Some(output) = recipe("CBMC", "cbmc") else { return };
    let (correct, faulty) = output.split_once("VERIFICATION SUCCESSFUL").unwrap();
    assert!(
        correct.contains("Solver returned code: 20") && faulty.contains("VERIFICATION FAILED"),
        "{output}"
    );
    let value = |name: &str| {
        faulty.rsplit_once(&format!("  {name}=")).unwrap().1.split('u').next().unwrap().parse::<u64>()
    };
    assert!(value("low").unwrap() + value("high").unwrap() > u32::MAX.into(), "{output}");
}

#[test]
fn the_other_recipes_work() {
    for (heading, program, parts) in [
        ("A miter from ABC", "berkeley-abc", &["s UNSATISFIABLE"][..]),
        ("Cube and conquer", "bash", &["all 256 cubes take", "s UNSATISFIABLE", "rest,UNSAT"]),
        ("With march_cu", "march_cu", &["s UNSATISFIABLE"]),
        ("A nightly batch", "bash", &["UNSAT    unchecked", "(decided earlier)"]),
    ] {
        let output = recipe(heading, program);
        assert!(output.iter().all(|output| parts.iter().all(|part| output.contains(part))), "{output:?}");
    }
}

#[test]
fn bash_completes_commands_and_kubectl_finds_the_plugin() {
    let script = run(&mut covey(&["completions", "bash"])).expect(0).out.clone();
    let complete = "COMP_WORDS=(covey do); COMP_CWORD=1; _covey covey do covey; echo ${COMPREPLY[@]}";
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("script"), script + complete).unwrap();
    assert_eq!(run(Command::new("bash").arg(folder.path().join("script"))).out, "down doctor\n");

    symlink(built("covey"), folder.path().join("kubectl-covey")).unwrap();
    let kubectl = run(&mut covey(&["tool", "kubectl"])).expect(0).out.clone();
    let plugin = |args: &[&str]| {
        run(Command::new(kubectl.trim())
            .arg("covey")
            .args(args)
            .env("PATH", folder.path())
            .current_dir(repository()))
    };
    assert!(plugin(&["top", "--help"]).out.contains("Usage: kubectl covey top"));
    plugin(&["solve", "examples/queens.cnf"]).expect(10);
}

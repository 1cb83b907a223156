//! The commands of the README and of getting started, as a reader would type them.

use std::{env, fs, os::unix::fs::symlink, process::Command};

use covey_e2e::{built, covey, process::run, repository};

/// These build the program, or need a kubelet. `make test-cluster` covers the second kind.
const ELSEWHERE: [&str; 3] = ["make ", "cargo ", "helm "];
/// Answers exit with 10 or 20. Whatever happens, the grid is stopped.
const PRELUDE: &str = r#"
trap 'code=$?; [[ $code == [12]0 ]] || { echo "failed: $BASH_COMMAND" >&2; exit 1; }' ERR
trap 'kill $(jobs -p) 2>/dev/null || true; covey down 2>/dev/null || true' EXIT
"#;

fn follow(page: &str) -> String {
    let text = fs::read_to_string(repository().join(page)).unwrap();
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
    shell.args(["-c", &format!("{PRELUDE}{script}")]);
    shell.current_dir(folder.path()).env("XDG_STATE_HOME", folder.path()).env_remove("KUBECONFIG");
    shell.env("PATH", format!("{}:{}", programs.display(), env::var("PATH").unwrap()));
    run(shell.stdin(std::process::Stdio::null())).expect(0).out.clone()
}

#[test]
fn the_readme_works() {
    let output = follow("README.md");
    assert!(output.contains("s UNSATISFIABLE") && output.contains(" docs/jobs.md"), "{output}");
}

#[test]
fn getting_started_works() {
    let output = follow("docs/getting-started.md");
    assert!(
        ["s SATISFIABLE", "s UNSATISFIABLE", "task 3", "ok    Hub", "satjob/demo"]
            .iter()
            .all(|it| output.contains(it)),
        "{output}"
    );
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

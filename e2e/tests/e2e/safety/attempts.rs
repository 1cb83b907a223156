//! Tasks do not touch each other, and nothing outlives what started it.

use std::{path::Path, process::Command};

use covey_e2e::{
    built,
    desk::{ALWAYS, Desk},
    eventually,
    formula::Formula,
    grid::Grid,
    process::{Running, is_alive, run, signal},
    skip, skip_uninstalled,
};
use rustix::process::Signal;

use super::{Folder, cases, on_one_grid};

#[test]
fn on_a_grid() {
    on_one_grid(cases![
        two_attempts_share_no_writable_place,
        installed_programs_run_in_the_sandbox,
        a_killed_covey_sat_leaves_no_job
    ]);
}

fn two_attempts_share_no_writable_place(grid: &Grid) {
    let desk = Desk::join(grid, "wide", ALWAYS, &["--threads", "4", "--dedicated"], &[]);
    if desk.peer["sandbox"] == "None" {
        return skip("attempts' own folders", "this machine has no sandboxes");
    }
    let script = r#"set -- "$TMPDIR" "$HOME" /tmp /dev/shm ..
        for place; do { echo {} > "$place/s"; } 2>&-; done; sleep 1; for place; do cat "$place/s" 2>&-; done | sort -u"#;
    let ran = run(Folder::with(&[]).on(grid, "run --grid -k --array 4 -- sh -c").arg(script));
    assert_eq!(ran.expect(0).out, "1\n2\n3\n4\n");
}

fn installed_programs_run_in_the_sandbox(grid: &Grid) {
    let (folder, _nodelet) = (Folder::with(&[]), grid.join("desktop"));
    if grid.get("peer desktop")["status"]["sandbox"] == "None" {
        return skip("installed programs", "this machine has no sandboxes");
    }
    let script = |script: &str| run(folder.on(grid, "run --grid -- sh -c").arg(script));
    assert_eq!(script("printf é | wc -m; ! cat /etc/shadow 2>&-").expect(0).out, "1\n");
    if !Path::new("/usr/bin/java").exists() {
        return skip_uninstalled("Java in a sandbox", "/usr/bin/java is missing");
    }
    assert!(script("java -XshowSettings:security -version").expect(0).err.contains("Runtime Environment"));
}

fn a_killed_covey_sat_leaves_no_job(grid: &Grid) {
    let folder = Folder::with(&[("f.cnf", &Formula::endless().text())]);
    let count_jobs = || grid.ask("get satjobs -o name").lines().count();
    let [asked, killed] = [(); 2].map(|()| {
        let mut command = Command::new(built("covey-sat"));
        command.env("COVEY_GRID", "1").env("KUBECONFIG", grid.folder().join("kubeconfig"));
        let running = Running::start(command.arg(folder.path("f.cnf")));
        eventually("a job", || running.said()[1].contains("created").then_some(()));
        running
    });
    signal(asked.pid(), Signal::TERM);
    assert_eq!((asked.wait().expect(0).out.as_str(), count_jobs()), ("s UNKNOWN\n", 1));
    drop(killed);
    eventually("the job's deletion", || (count_jobs() == 0).then_some(()));
}

#[test]
fn without_a_grid_each_attempt_has_its_own_temporary_folder() {
    let ran = Folder::with(&[])
        .script("run -k -j 4 --array 4", r#"echo {} > "$TMPDIR/s"; sleep 1; cat "$TMPDIR/s""#);
    assert_eq!(ran.expect(0).out, "1\n2\n3\n4\n");
}

#[test]
fn a_child_in_a_session_of_its_own_ends_with_its_task() {
    let folder = Folder::with(&[]);
    let script = "(setsid sh -c 'echo $$ > pid; exec sleep 99' <&- >&- 2>&- &); sleep 99";
    folder.script("run --timeout 2", script).expect_error("timed out");
    let pid = folder.read("pid").trim().parse().unwrap();
    let has_outlived = is_alive(pid);
    has_outlived.then(|| signal(pid, Signal::KILL));
    assert!(!has_outlived);
}

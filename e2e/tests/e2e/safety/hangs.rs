//! A worker that stops holds nothing up.

use std::fs;

use covey_e2e::{
    built, eventually,
    formula::Formula,
    grid::Grid,
    process::{Running, descendants, is_alive, run, signal, solving_workers},
};
use rustix::process::Signal;
use serde_json::json;

use super::{Folder, cases, on_one_grid};

fn worker_of(ancestor: u32, application: &str) -> Option<u32> {
    let ending = format!("\0worker\0--\0{application}\0");
    let is_worker =
        |pid: &u32| fs::read_to_string(format!("/proc/{pid}/cmdline")).is_ok_and(|it| it.ends_with(&ending));
    // A sandbox's first processes have the same command line as the worker inside it.
    descendants(ancestor).into_iter().rfind(is_worker)
}

fn await_task(nodelet: u32) -> u32 {
    let is_task = |pid: &u32| fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|it| it == "sleep\n");
    eventually("a task", || descendants(nodelet).into_iter().find(is_task))
}

/// Stops a process, and waits until Covey has given it up.
fn stop_until_killed(pid: u32) {
    struct Stopped(u32);
    impl Drop for Stopped {
        fn drop(&mut self) {
            signal(self.0, Signal::CONT);
        }
    }
    let _stopped = Stopped(pid);
    signal(pid, Signal::STOP);
    eventually("the stopped worker's end", || (!is_alive(pid)).then_some(()));
}

#[test]
fn on_a_grid() {
    on_one_grid(cases![
        a_stopped_worker_of_a_sweep_is_replaced,
        a_stopped_solver_is_replaced,
        a_stopped_worker_of_the_hub_is_replaced,
        a_drained_peer_has_no_running_tasks,
    ]);
}

fn a_stopped_worker_of_a_sweep_is_replaced(grid: &Grid) {
    let (folder, nodelet) = (Folder::with(&[]), grid.join("sweeper"));
    let sweep = Running::start(&mut folder.on(grid, "run --grid --array 3 --timeout 5s sleep 1"));
    await_task(nodelet.pid());
    stop_until_killed(eventually("a worker", || worker_of(nodelet.pid(), covey_proto::RUNNER)));
    sweep.wait().expect(0);
}

fn a_stopped_solver_is_replaced(grid: &Grid) {
    let nodelet = grid.join("solver");
    grid.submit("split", &Formula::endless(), json!({"strategy": "Split"}));
    let worker = eventually("a worker", || solving_workers(nodelet.pid()).pop());
    stop_until_killed(worker);
    eventually("another worker", || solving_workers(nodelet.pid()).pop().filter(|it| *it != worker));
}

fn a_stopped_worker_of_the_hub_is_replaced(grid: &Grid) {
    let (folder, hub) = (Folder::with(&[]), grid.pid("control-plane"));
    folder.write("f.cnf", format!("p cnf 3 8000000\n{}", "1 2 3 0\n".repeat(8_000_000)));
    let _submitting = Running::start(&mut folder.on(grid, "solve f.cnf --grid --detach --name read"));
    let worker = eventually("a worker", || worker_of(hub, covey_solver::NAME));
    stop_until_killed(worker);
    grid.await_reason("read", "NoPeers");
}

fn a_drained_peer_has_no_running_tasks(grid: &Grid) {
    let nodelet = grid.join("drained");
    grid.create("GridJob", "long", json!({"steps": [{"command": ["sleep", "999"]}]})).expect(0);
    let task = await_task(nodelet.pid());
    grid.create("PeerOperation", "drain", json!({"action": "Drain", "selector": {}})).expect(0);
    eventually("the task's end", || (!is_alive(task)).then_some(()));
    grid.await_status("gridjob long", |status| status["running"] == 0);
    let status = grid.await_status("peeroperation drain", |status| status["completionTime"].is_string());
    assert_eq!(status["succeeded"], 1, "{status:#}");
}

#[test]
fn a_module_that_answers_ends_its_step() {
    let step = json!({"module": "answerer", "args": ["42"]});
    let job = json!({"apiVersion": "covey.grid/v1", "kind": "GridJob", "metadata": {"name": "j"}, "spec": {"steps": [step]}});
    let folder = Folder::with(&[("job.yaml", &job.to_string())]);
    let ran = run(folder
        .command("run -f job.yaml")
        .arg(format!("--module=answerer={}", built("answerer").display())));
    assert_eq!(ran.expect(0).out, "42\n");
}

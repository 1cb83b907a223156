//! A SAT and an UNSAT job, side by side on four real nodelets, through each kind of fault.

use std::{
    fs, io,
    process::Command,
    sync::{Mutex, MutexGuard, PoisonError},
    thread,
    time::{Duration, Instant},
};

use covey_e2e::{
    eventually,
    formula::Formula,
    grid::Grid,
    process::{Running, cpu_ticks, run, signal, solving_workers},
};
use rustix::process::Signal;
use serde_json::json;

const NODELETS: [&str; 4] = ["a", "b", "c", "d"];
/// The sizes of the SAT and the UNSAT job. Each grows if it ends before the fault can land.
const BITS: [u32; 2] = [17, 16];

/// Side by side, these tests starve each other's polling. Their jobs then end before the fault lands, and grow
/// until each test takes minutes.
fn take_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

struct Trial {
    grid: Grid,
    nodelets: Vec<Running>,
    bits: [u32; 2],
}

impl Trial {
    fn new() -> Self {
        Self::on(Grid::up(&["--peers", "0"]))
    }

    fn on(grid: Grid) -> Self {
        let mut trial = Self { nodelets: Vec::new(), grid, bits: BITS };
        (0..2).for_each(|kind| trial.submit(kind));
        let token = trial.grid.token(&[]);
        trial.nodelets =
            NODELETS.map(|name| Running::start(&mut trial.grid.join_command(&token, name))).into();
        trial
    }

    fn names(&self) -> [String; 2] {
        [format!("sat-{}", self.bits[0]), format!("unsat-{}", self.bits[1])]
    }

    fn formula(&self, kind: usize) -> Formula {
        Formula::factoring(self.bits[kind], kind == 0)
    }

    fn submit(&self, kind: usize) {
        self.grid.submit(&self.names()[kind], &self.formula(kind), json!({"strategy": "Split"}));
    }

    fn phases(&self) -> [String; 2] {
        let status = self.grid.status_reader();
        self.names().map(|name| {
            status(&format!("satjob {name}")).unwrap()["phase"].as_str().unwrap_or_default().into()
        })
    }

    fn workers(&self) -> Vec<u32> {
        self.nodelets.iter().flat_map(|nodelet| solving_workers(nodelet.pid())).collect()
    }

    fn replace_by_larger(&mut self, kind: usize) {
        self.expect_answer(kind);
        self.bits[kind] += 1;
        self.submit(kind);
    }

    /// Lands `fault` in the middle of both jobs. Their workers are frozen meanwhile, and a worker that
    /// has answered is ended at once, so neither job can have been over.
    fn strike<T>(&mut self, fault: impl FnOnce(&mut Self) -> T) -> T {
        let mut frozen = Vec::new();
        eventually("both jobs to be under way", || {
            // Beside busy workers, a request can take longer than the jobs.
            frozen = self.workers();
            frozen.iter().for_each(|worker| signal(*worker, Signal::STOP));
            let busy = frozen.iter().filter(|worker| cpu_ticks(**worker) >= 10).count();
            let phases = self.phases();
            (0..2).filter(|kind| phases[*kind] == "Succeeded").for_each(|kind| self.replace_by_larger(kind));
            if phases == ["Running"; 2] && busy == NODELETS.len() && frozen == self.workers() {
                return Some(());
            }
            frozen.iter().for_each(|worker| signal(*worker, Signal::CONT));
            None
        });
        let outcome = fault(self);
        frozen.iter().for_each(|worker| signal(*worker, Signal::CONT));
        outcome
    }

    fn expect_answer(&self, kind: usize) {
        let ran = run(&mut self.grid.covey(&["results", &self.names()[kind], "--wait"]));
        if kind == 0 { self.formula(kind).assert_model(&ran) } else { ran.expect_unsat() }
    }

    fn expect_answers(&self) {
        (0..2).for_each(|kind| self.expect_answer(kind));
    }
}

#[test]
fn a_nodelet_is_killed_every_two_seconds() {
    let _turn = take_turn();
    let (mut trial, mut landed) = (Trial::new(), [0; 2]);
    // Only a nodelet that has joined can be restarted. The jobs may be over before the last has a worker.
    for name in NODELETS {
        trial.grid.await_status(&format!("peer {name}"), |status| status["state"] == "Ready");
    }
    for turn in (0..NODELETS.len()).cycle() {
        let (next, victim) = (Instant::now() + Duration::from_secs(2), trial.nodelets.remove(turn));
        let was_working = !solving_workers(victim.pid()).is_empty();
        drop(victim);
        trial.nodelets.insert(turn, trial.grid.restart_nodelet(NODELETS[turn]));
        let phases = trial.phases();
        if phases == ["Succeeded"; 2] && landed.iter().all(|kills| *kills >= 2) {
            return trial.expect_answers();
        }
        for kind in 0..2 {
            landed[kind] += u32::from(was_working && phases[kind] == "Running");
            if phases[kind] == "Succeeded" && landed[kind] < 2 {
                landed[kind] = 0;
                trial.replace_by_larger(kind);
            }
        }
        assert!(!phases.contains(&"Failed".into()));
        // The pace of the fault, and no wait for anything.
        thread::sleep(next.saturating_duration_since(Instant::now()));
    }
}

#[test]
fn all_nodelets_are_killed_and_new_ones_join() {
    let _turn = take_turn();
    let mut trial = Trial::new();
    trial.strike(|trial| trial.nodelets.clear());
    trial.names().iter().for_each(|name| drop(trial.grid.await_reason(name, "NoPeers")));
    trial.nodelets = ["e", "f"].map(|name| trial.grid.join(name)).into();
    trial.expect_answers();
}

#[test]
fn the_leader_is_killed_and_a_standby_takes_over() {
    let _turn = take_turn();
    let grid = Grid::up(&["--peers", "0"]);
    let _standby = grid.add_replica(&mut grid.replica_command());
    let mut trial = Trial::on(grid);
    trial.strike(|trial| trial.grid.kill("control-plane"));
    trial.expect_answers();
}

#[test]
fn the_only_leader_is_killed_and_finished_work_is_delivered_later() {
    let _turn = take_turn();
    let mut trial = Trial::new();
    trial.strike(|trial| trial.grid.kill("control-plane"));
    // With no hub, only an answer ends a worker.
    eventually("an answer", || {
        trial.nodelets.iter().find(|nodelet| solving_workers(nodelet.pid()).is_empty())
    });
    trial.grid.in_folder("up", &["--peers", "0"]).expect(0);
    trial.expect_answers();
}

#[test]
fn a_paused_leader_wakes_after_its_successor_took_over() {
    let _turn = take_turn();
    let grid = Grid::up(&["--peers", "0"]);
    let (_standby, successor) = grid.add_replica(&mut grid.replica_command());
    let mut trial = Trial::on(grid);
    let (old, pid) = (
        trial.grid.hub_addresses().into_iter().find(|it| *it != successor).unwrap(),
        trial.grid.pid("control-plane"),
    );
    trial.strike(|trial| {
        signal(pid, Signal::STOP);
        eventually("the successor", || (trial.grid.hub_addresses() == [successor.clone()]).then_some(()));
        signal(pid, Signal::CONT);
    });
    trial.expect_answers();

    // The old leader now stands by, and its address still serves.
    eventually("the old leader", || trial.grid.hub_addresses().contains(&old).then_some(()));
    let token = covey_link::Token { addresses: vec![old], ..trial.grid.token(&[]).parse().unwrap() };
    let _late = Running::start(&mut trial.grid.join_command(&token.to_string(), "late"));
    eventually("a peer", || {
        trial
            .grid
            .ask("get peers")
            .lines()
            .any(|it| it.starts_with("late") && it.contains("Ready"))
            .then_some(())
    });
    assert!(
        fs::read_to_string(trial.grid.folder().join("logs/control-plane.log"))
            .unwrap()
            .contains("standing by")
    );
}

#[test]
fn etcd_is_killed_and_restarted() {
    let _turn = take_turn();
    let mut trial = Trial::new();
    trial.strike(|trial| trial.grid.kill("etcd"));
    trial.grid.in_folder("up", &["--peers", "0"]).expect(0);
    trial.expect_answers();
}

#[test]
fn the_whole_grid_goes_down_and_comes_up() {
    let _turn = take_turn();
    let mut trial = Trial::new();
    trial.strike(|trial| {
        trial.grid.in_folder("down", &[]).expect(0);
        trial.nodelets.clear();
    });
    trial.grid.in_folder("up", &["--peers", "2"]).expect(0);
    trial.expect_answers();
}

#[test]
fn the_blob_disk_fills_up_and_is_emptied() {
    let _turn = take_turn();
    let private = |script: &str| {
        let mut command = Command::new("unshare");
        command.args(["--user", "--map-root-user", "--mount", "sh", "-c", script]);
        command
    };
    if !private("mount -t tmpfs none /mnt").output().is_ok_and(|output| output.status.success()) {
        return covey_e2e::skip("a full blob disk", "this machine lets no user mount a tmpfs");
    }
    // The leader gets a small disk that only it can see.
    let grid = Grid::up(&["--peers", "0"]);
    let (replica, mut command) =
        (grid.replica_command(), private("mount -t tmpfs -o size=16m none blobs && exec \"$0\" \"$@\""));
    command.arg(replica.get_program()).args(replica.get_args()).current_dir(grid.folder());
    let (leader, address) = grid.add_replica(&mut command);
    signal(grid.pid("control-plane"), Signal::TERM);
    eventually("the handover", || (grid.hub_addresses() == [address.clone()]).then_some(()));

    let (mut trial, ballast) = (Trial::on(grid), format!("/proc/{}/cwd/blobs/ballast", leader.pid()));
    let full = trial.strike(|_| {
        io::copy(&mut io::Read::take(io::repeat(1), 64 << 20), &mut fs::File::create(&ballast).unwrap())
    });
    assert_eq!(full.unwrap_err().kind(), io::ErrorKind::StorageFull);
    for name in trial.names() {
        let status = trial.grid.await_job(&name, |status| {
            status["message"].as_str().is_some_and(|it| it.contains("No space left"))
        });
        assert!(status["result"].is_null());
    }
    fs::remove_file(ballast).unwrap();
    trial.expect_answers();
}

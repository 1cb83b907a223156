//! An etcd that loses members, fills up, and loses a member's data.

use std::fs;

use covey_e2e::{
    etcd::{self, ThreeMembers},
    eventually,
    formula::Formula,
    grid::Grid,
    process::{feed, run, signal},
};
use covey_hub::{Campaign, Members, Replica};
use etcd_client::{AlarmAction, AlarmType};
use rustix::process::Signal;

fn solve(grid: &Grid) {
    let formula = Formula::planted(40, 160, 3);
    formula.assert_model(&feed(&mut grid.covey(&["solve", "-", "--grid"]), formula.text()));
}

/// The frozen member still has the first commit when it wakes.
#[tokio::main(flavor = "current_thread")]
async fn a_commit_that_a_frozen_member_held_undoes_no_later_one(
    grid: &Grid,
    members: &ThreeMembers,
    frozen: usize,
) {
    let mut endpoints = members.endpoints.clone();
    endpoints.swap(0, frozen);
    let etcd = Members::new(&endpoints, &etcd::tls(grid)).await.unwrap();
    let replica = Replica::register(etcd, &[]).await.unwrap();
    let Campaign::Won(ledger) = replica.campaign(&[]).await.unwrap() else { panic!("nobody else runs") };
    let commit = async |value: Option<&str>| {
        ledger.commit(&[("key".into(), value.map(Into::into))].into()).await.unwrap()
    };
    let scenario = async {
        signal(members.running[frozen].pid(), Signal::STOP);
        commit(Some("old")).await;
        commit(Some("new")).await;
        signal(members.running[frozen].pid(), Signal::CONT);
        let mut woken = etcd::client(grid, &endpoints[0]).await;
        while woken.put("/probe", "", None).await.is_err() {}
        assert_eq!(ledger.load().await.unwrap(), [("key".into(), b"new".into())]);
        commit(None).await;
    };
    tokio::select! {
        () = scenario => replica.resign().await.unwrap(),
        () = replica.keep_alive() => panic!("the lease was lost"),
    }
}

#[test]
fn the_grid_outlasts_any_one_member_and_a_full_quota() {
    let grid = Grid::up(&["--peers", "0"]);
    grid.kill("control-plane");
    let mut members = ThreeMembers::start(&grid, 32 << 20);
    a_commit_that_a_frozen_member_held_undoes_no_later_one(&grid, &members, (members.leader() + 1) % 3);

    // The control plane starts beside a dead member, which is the one that it would ask first.
    members.fill_ledger();
    members.running[0].kill();
    let (mut leader, address) = grid.add_replica(&mut members.replica_command());
    eventually("a leader", || (grid.hub_addresses() == [address.clone()]).then_some(()));
    let _desk = grid.join("desk");
    solve(&grid);

    fs::remove_dir_all(members.data(0)).unwrap();
    members.restart(0);
    let (_standby, successor) = grid.add_replica(&mut members.replica_command());
    members.fill_ledger();
    // The other two have a quorum only if the first has truly rejoined.
    let frozen = members.leader().max(1);
    signal(members.running[frozen].pid(), Signal::STOP);
    leader.kill();
    eventually("its successor", || (grid.hub_addresses() == [successor.clone()]).then_some(()));
    solve(&grid);

    let is_full = |error: etcd_client::Error| error.to_string().contains("database space exceeded");
    etcd::ask(&grid, &members.endpoints[0], async |etcd| {
        while !etcd.put("/ballast", vec![7; 1 << 20], None).await.is_err_and(is_full) {}
    });
    solve(&grid);

    // Alone, a member without data founds no new cluster.
    members.running.clear();
    fs::remove_dir_all(members.data(0)).unwrap();
    run(&mut members.member_command(0)).expect_error("only while the other two run");
}

#[test]
fn a_local_cluster_starts_with_an_etcd_that_is_full() {
    let grid = Grid::up(&[]);
    grid.kill("control-plane");
    let raise = async |etcd: &mut etcd_client::Client| {
        etcd.alarm(AlarmAction::Activate, AlarmType::Nospace, None).await
    };
    etcd::ask(&grid, &etcd::endpoint(&grid), raise).unwrap();
    grid.in_folder("down", &[]).expect(0);
    grid.in_folder("up", &[]).expect(0);
    solve(&grid);
}

//! The ledger in a real etcd.

use std::fs;

use covey_e2e::{etcd, eventually, formula::Formula, grid::Grid, process::run};
use covey_hub::{Campaign, LedgerError, Members, Replica};
use serde_json::json;

/// The kind of each entry in the ledger.
fn entries(grid: &Grid) -> Vec<String> {
    let found = etcd::ask(grid, &etcd::endpoint(grid), async |etcd| {
        etcd.get("/covey/ledger/", Some(etcd::prefix())).await
    })
    .unwrap();
    found.kvs().iter().map(|entry| entry.key_str().unwrap().split('/').nth(4).unwrap().into()).collect()
}

#[test]
fn a_finished_job_leaves_only_its_result_and_a_deleted_one_only_its_use() {
    let (grid, formula) = (Grid::up(&["--keep-blobs", "3s"]), Formula::planted(40, 160, 7));
    let blobs = || fs::read_dir(grid.folder().join("blobs/v1")).unwrap().count();
    let await_left = |kinds: &[&str], count| {
        eventually("the collector", || (entries(&grid) == kinds && blobs() == count).then_some(()))
    };
    grid.submit("long", &Formula::endless(), json!({"strategy": "Split"}));
    grid.await_job("long", |status| status["statistics"]["conflicts"].as_i64() > Some(0));
    grid.patch("satjob long", json!({"suspend": true}));
    grid.submit("done", &formula, json!({}));
    grid.ask("wait --for=condition=Complete satjob/done --timeout=5m");
    // The suspended job keeps its input, its binary form and its bank.
    await_left(&["jobs", "outcomes", "rights", "usage"], 4);
    grid.ask("delete satjob long");
    await_left(&["outcomes", "usage"], 1);
    formula.assert_model(&run(&mut grid.covey(&["results", "done"])));
    grid.ask("delete satjob done");
    await_left(&["usage"], 0);
}

#[tokio::test]
async fn etcd_itself_refuses_a_deposed_leader_and_takes_the_largest_batch() {
    let grid = Grid::up(&["--peers", "0"]);
    grid.kill("control-plane");
    let etcd = Members::new(&[etcd::endpoint(&grid)], &etcd::tls(&grid)).await.unwrap();
    let lead = async || loop {
        let replica = Replica::register(etcd.clone(), &[]).await.unwrap();
        if let Campaign::Won(ledger) = replica.campaign(&[]).await.unwrap() {
            return (replica, ledger);
        }
        tokio::time::sleep(std::time::Duration::from_millis(200)).await;
    };
    // The first never renews its lease, as if it were paused.
    let ((_, old), (replica, new)) = (lead().await, lead().await);
    tokio::spawn(async move { replica.keep_alive().await });
    assert!(new.epoch() > old.epoch());
    assert!(matches!(
        old.commit(&[("stale".into(), Some(Vec::new()))].into()).await,
        Err(LedgerError::Deposed)
    ));
    for batch in 0..4 {
        new.commit(&(0..100).map(|n| (format!("{batch}/{n}"), Some(vec![7; 13 << 10]))).collect())
            .await
            .unwrap();
    }
    assert_eq!(new.load().await.unwrap().len(), 400);
}

//! Blame lands where the fault is.

use std::{fs, os::unix::fs::PermissionsExt, path::PathBuf};

use covey_core::JobId;
use covey_e2e::{
    app_grid::AppGrid,
    batch::{results, rows},
    built,
    desk::{ALWAYS, Desk},
    eventually,
    formula::Formula,
    grid::Grid,
    process::{Running, run},
    skip,
};
use covey_hub::{Phase, Wait};
use serde_json::json;

use super::{Folder, cases, files_in, flip_last_byte, on_one_grid, says};
use crate::run::columns;

#[test]
fn on_a_grid() {
    on_one_grid(cases![
        a_damaged_formula_in_the_hub_blames_no_peer,
        a_damaged_prepared_formula_is_prepared_again,
        a_damaged_checkpoint_costs_only_work,
        a_job_waits_for_a_peer_with_room,
        a_peer_that_lacks_the_program_spends_no_retry,
        a_batch_withdraws_the_rows_of_a_faulty_peer,
    ]);
}

/// Submits a formula while there is no peer, and returns the hub's blobs that came with it.
fn submit_large(grid: &Grid, folder: &Folder, name: &str, seed: u64) -> (Formula, Running, Vec<PathBuf>) {
    let (formula, blobs) = (Formula::planted(100_000, 150_000, seed), grid.folder().join("blobs/v1"));
    folder.write("f.cnf", formula.text());
    let before = files_in(&blobs);
    let solving = Running::start(&mut folder.on(grid, &format!("solve f.cnf --grid --name {name}")));
    grid.await_reason(name, "NoPeers");
    let is_new =
        |path: &PathBuf| !before.contains(path) && path.metadata().is_ok_and(|it| it.len() > 100_000);
    (formula, solving, files_in(&blobs).into_iter().filter(is_new).collect())
}

fn is_formula(path: &PathBuf) -> bool {
    fs::read(path).unwrap().starts_with(b"p cnf")
}

fn a_damaged_formula_in_the_hub_blames_no_peer(grid: &Grid) {
    let folder = Folder::with(&[]);
    let (formula, solving, blobs) = submit_large(grid, &folder, "damaged", 1);
    // The first clause becomes one that no model satisfies, and one that is no clause at all.
    let blob = blobs.into_iter().find(is_formula).unwrap();
    fs::write(&blob, formula.text().replacen("\n", "\n0 x", 1)).unwrap();
    let _sound = grid.join("sound");
    formula.assert_model(&solving.wait());
    assert!(!grid.ask("get peers").contains("Cordoned"));
}

fn a_damaged_prepared_formula_is_prepared_again(grid: &Grid) {
    let folder = Folder::with(&[]);
    let (formula, solving, blobs) = submit_large(grid, &folder, "prepared", 2);
    flip_last_byte(blobs.iter().find(|it| !is_formula(it)).unwrap());
    let _peer = grid.join("reader");
    formula.assert_model(&solving.wait());
}

fn a_damaged_checkpoint_costs_only_work(grid: &Grid) {
    let folder = Folder::with(&[]);
    let (first, state) = (grid.join("saver"), vec![0; 100_000]);
    let script =
        r#"head -c 100000 /dev/zero > "$COVEY_CHECKPOINT/state"; covey checkpoint; echo saved; sleep 999"#;
    run(folder.on(grid, "run --grid --detach --name saved --checkpoint sh -c").arg(script)).expect(0);
    let has_saved = || run(&mut folder.on(grid, "logs saved")).out.contains("saved").then_some(());
    eventually("a checkpoint", has_saved);
    drop(first);
    let blob = grid.folder().join("blobs/v1").join(blake3::hash(&state).to_hex().as_str());
    flip_last_byte(&blob);
    let _second = grid.join("resumer");
    eventually("the checkpoint again", || (fs::read(&blob).ok()? == state).then_some(()));
    assert_eq!(grid.await_status("gridjob saved", |status| status["running"] == 1)["failed"], 0);
}

fn a_job_waits_for_a_peer_with_room(grid: &Grid) {
    let folder = Folder::with(&[]);
    let (formula, solving, _) = submit_large(grid, &folder, "roomy", 3);
    let _small = Running::start(grid.join_command(&grid.token(&[]), "small").args(["--max-cache", "64Ki"]));
    let status = grid.await_job("roomy", |it| it["reason"] == "PeersUnfit" || it["phase"] == "Failed");
    assert!(status["phase"] == "Pending" && says(&status, "--max-cache"), "{status:#}");
    let _large = grid.join("large");
    formula.assert_model(&solving.wait());
}

fn a_peer_that_lacks_the_program_spends_no_retry(grid: &Grid) {
    let _sound = ["one", "two"].map(|name| grid.join(name));
    if grid.get("peer one")["status"]["sandbox"] == "None" {
        return skip("a peer without a program", "this machine has no sandboxes");
    }
    let hide = ["unshare", "-rm", "sh", "-c", r#"mount --bind /dev/null /usr/bin/factor && exec "$0" "$@""#];
    let _lacking = Desk::join(grid, "lacking", ALWAYS, &["--threads", "1", "--dedicated"], &hide);
    let folder = Folder::with(&[]);
    let mut sweep = folder.on(grid, "run --grid --name sweep --array 60 --retries 0 --csv sh -c");
    let ran = run(sweep.arg("factor {} && sleep 0.05"));
    let rows = columns(&ran.expect(0).out, &["verdict", "peer"]);
    assert!(
        rows.len() == 60 && rows.iter().all(|row| row.starts_with("Succeeded") && !row.contains("lacking"))
    );
    assert!(says(&grid.get("gridjob sweep")["status"], "lacking"));
    grid.await_status("peer lacking", |status| says(status, "failed tasks that succeeded on other peers"));
    run(&mut folder.on(grid, "run --grid --array 60 false")).expect_error("60 of 60 tasks failed");
}

fn a_batch_withdraws_the_rows_of_a_faulty_peer(grid: &Grid) {
    let (plain, other) = ("p cnf 1 1\n1 0\n", "p cnf 2 1\n1 0\n");
    let folder = Folder::with(&[("earlier.cnf", other), ("a.cnf", plain), ("z.cnf", &format!("c\n{plain}"))]);
    let mut join = grid.join_command(&grid.token(&[]), "faulty");
    let _faulty = Running::start(join.args(["--bare", "--worker-program"]).arg(built("faulty")));
    let solve = |files: &str| folder.on(grid, &format!("solve --grid --json --report r.json {files}"));
    assert_eq!(results(&run(&mut solve("earlier.cnf")))["earlier.cnf"], "UNSAT");

    folder.write("known.cnf", "p cnf 3 1\n1 0\n");
    folder.covey("solve known.cnf --fresh").expect(0);
    assert!(run(&mut solve("known.cnf --fresh")).expect(1).out.contains("an earlier batch found a model"));

    let batch = Running::start(&mut solve("earlier.cnf a.cnf z.cnf"));
    eventually("the cordon", || (grid.get("peer faulty")["spec"]["cordoned"] == true).then_some(()));
    let _sound = grid.join("honest");
    let ran = batch.wait();
    assert!(
        ran.expect(1).err.contains("Of 3: 2 SAT, 1 ERROR.") && !folder.read("r.json").contains("\"UNSAT\""),
        "{ran:#?}"
    );
    let again = rows(&run(&mut solve("earlier.cnf a.cnf")));
    assert!(again.iter().all(|row| row["result"] == json!("SAT")), "{again:#?}");
}

#[tokio::test]
async fn an_unsat_is_not_published_if_its_peer_is_caught_during_the_check() -> anyhow::Result<()> {
    let (truth, lie) = ("p cnf 1 1\n1 0\n", "p cnf 1 2\n1 0\n-1 0\n");
    let folder = Folder::with(&[("wrong.cnf", lie), ("armed", "")]);
    // The peers' first worker closes a gate, at which the hub's next worker, the check, waits until it is removed.
    let script = format!(
        "#!/bin/sh\ncd {:?}\n[ $PPID = {} ] || {{ mv armed gate 2>&-; exec {:?} claims wrong.cnf; }}\n\
         if mv gate held 2>&-; then while [ -e held ]; do :; done; fi\nexec {:?} worker sat\n",
        folder.path(""),
        std::process::id(),
        built("faulty"),
        built("covey"),
    );
    folder.write("worker", script);
    fs::set_permissions(folder.path("worker"), PermissionsExt::from_mode(0o755))?;
    let grid = AppGrid::start(folder.path("worker").to_str().unwrap(), 2, &[]).await?;
    let first: JobId = grid.submit("first", truth.as_bytes(), String::new()).await?;
    grid.report_when(&first, |_| folder.path("held").exists()).await?;

    folder.write("wrong.cnf", "p cnf 1 1\n-1 0\n");
    let second = grid.submit("second", b"p cnf 2 1\n1 0\n", String::new()).await?;
    grid.report_when(&second, |it| it.trouble.as_ref().is_some_and(|it| it.contains("failed its check")))
        .await?;
    fs::remove_file(folder.path("held"))?;
    let has_settled = |phase: &Phase| matches!(phase, Phase::Waiting(Wait::Barred) | Phase::Finished(_));
    let phase = grid.report_when(&first, |it| has_settled(&it.phase)).await?.phase;
    assert_eq!(phase, Phase::Waiting(Wait::Barred));
    // The held check ends before that of a later job, and must not have published its answer.
    let third = grid.submit("third", b"no formula", String::new()).await?;
    grid.report_when(&third, |it| has_settled(&it.phase)).await?;
    grid.hub.flush().await?;
    assert_eq!(grid.hub.job(&first).map(|it| it.phase), Some(phase));
    Ok(())
}

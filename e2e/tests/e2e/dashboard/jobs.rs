//! Submitting jobs from the page, and finding out why they failed.

use std::{fs, io::Read};

use covey_e2e::{browser::Browser, eventually, formula::Formula, grid::Grid, process::run};
use serde_json::json;
use tempfile::TempDir;

use super::{downloaded, drop_file, photograph, serve, start_browser};

#[test]
fn jobs_are_submitted_steered_and_explained() {
    let Some((browser, downloads)) = start_browser() else { return };
    let grid = Grid::up(&[]);
    let (_server, url) = serve(&mut grid.covey(&["dashboard"]));
    browser.post("/url", json!({"url": url}));
    browser.await_text("There are no jobs.");
    a_failed_task_of_a_sweep_is_shown_and_retried(&browser, &grid, &downloads);
    a_slow_job_has_a_live_log_and_a_steady_rate(&browser, &grid);
    formulas_are_named_checked_and_proved(&browser, &grid, &downloads);
}

fn fill(browser: &Browser, selector: &str, text: &str) {
    browser.run("document.querySelector(arguments[0]).value = arguments[1]", json!([selector, text]));
}

fn a_failed_task_of_a_sweep_is_shown_and_retried(browser: &Browser, grid: &Grid, downloads: &TempDir) {
    browser.click("Run a command", 1);
    let script = r#"mkdir -p out; echo "$1" {} > "out/$1"; seq -f "line %g of task $1" 60; [ "$1" != 137 ] || { echo broken >&2; exit 3; }"#;
    [("script", script), ("count", "200"), ("lines", "a"), ("output", "out/")]
        .iter()
        .for_each(|(name, text)| fill(browser, &format!("[name={name}]"), text));
    browser.click("Run", 1);
    browser.await_text("but not both");
    photograph(browser, "form");
    fill(browser, "[name=lines]", "");
    browser.click("Run", 1);
    browser.await_text("The command is gridjob/mkdir-p-out-");
    let name = grid.ask("get gridjobs -o jsonpath={.items[0].metadata.name}");
    browser.click(&name, 1);
    browser.await_text("Task 137: exit code 3, on local-1.");
    browser.await_text("array=137, attempts: 1");
    browser.await_text("line 60 of task 137\nbroken");
    assert!(browser.count(".failure") == 1 && !browser.text().contains("line 1 of"));
    grid.await_status(&format!("gridjob {name}"), |status| status["phase"] == "Failed");
    browser.await_text("Download the results as CSV");
    browser.click("Its whole log", 1);
    browser.await_text("line 1 of task 137");
    photograph(browser, "failed");

    browser.click("Download the output files", 1);
    let archive = downloaded(downloads, &format!("{name}.tar"));
    let (mut archive, mut content) = (tar::Archive::new(&archive[..]), String::new());
    let last =
        archive.entries().unwrap().flatten().find(|entry| entry.path().unwrap().ends_with("out/200/200"));
    last.unwrap().read_to_string(&mut content).unwrap();
    assert_eq!(content, "200 {}\n");
    browser.click("Retry the failed tasks", 1);
    eventually("a retry", || (grid.get(&format!("gridjob {name}"))["spec"]["retry"] == 1).then_some(()));
}

fn a_slow_job_has_a_live_log_and_a_steady_rate(browser: &Browser, grid: &Grid) {
    grid.patch("peer local-1", json!({"maxThreads": 1}));
    let script = "echo started {}; sleep 5; echo ended";
    run(&mut grid
        .covey(&["run", "--grid", "--detach", "--name", "slow", "--array", "99", "--", "sh", "-c", script]))
    .expect(0);
    browser.click("slow", 1);
    browser.await_text("GridJob default/slow");
    fill(browser, "#task", "3");
    browser.click("Show the logs", 1);
    browser.await_text("The log of task 3, live");
    browser.await_text("started 3");
    browser.await_text("started 3\nended");
    // The statuses come every two seconds, so most of them count no new task.
    let rates =
        "return [...document.querySelector('.chart .trace')?.points ?? []].map(it => (100 - it.y) / 92)";
    let rates =
        eventually("rates", || browser.run(rates, json!([])).as_array().filter(|it| it.len() >= 4).cloned());
    assert!(rates.iter().all(|share| share.as_f64() > Some(0.0)), "{rates:?}");

    browser.click("Suspend", 1);
    grid.await_status("gridjob slow", |status| status["phase"] == "Suspended");
    browser.click("Resume", 1);
    browser.await_text("Suspend\n");
    let before = grid.get("gridjob slow")["metadata"]["generation"].take();
    browser.click("Suspend", 2);
    browser.click("Cancel", 1);
    assert_eq!(grid.get("gridjob slow")["metadata"]["generation"], before);
    browser.post("/alert/accept", json!({}));
    grid.ask("wait --for=delete gridjob/slow --timeout=5m");
}

fn formulas_are_named_checked_and_proved(browser: &Browser, grid: &Grid, downloads: &TempDir) {
    let formula = Formula::pigeonhole(5);
    browser.run("document.getElementById('proof').click()", json!([]));
    drop_file(browser, "broken.cnf", "p cnf 2 1\n1 x 0\n");
    let is_held = "const event = new Event('beforeunload', {cancelable: true}); dispatchEvent(event); return event.defaultPrevented";
    assert!(browser.run(is_held, json!([])) == true || browser.text().contains("not submitted"));
    for number in [7, 8] {
        drop_file(browser, &format!("eq.atree.braun.{number}.cnf"), &formula.text());
    }
    for number in [7, 8] {
        browser.await_text(&format!("eq.atree.braun.{number}.cnf is satjob/eq-atree-braun-{number}-"));
    }
    browser.await_text("broken.cnf was not submitted: ");
    let names = grid.ask("get satjobs -o jsonpath={.items[*].metadata.name}");
    assert!(!names.contains("broken") && browser.run(is_held, json!([])) == false);

    let name = names.split(' ').next().unwrap();
    browser.click(name, 1);
    browser.click("Download the proof", 1);
    fs::write(grid.scratch().join("proof"), downloaded(downloads, &format!("{name}.drat"))).unwrap();
    formula.save(grid.scratch(), "f.cnf");
    run(grid.covey(&["verify", "f.cnf", "--proof", "proof"]).current_dir(grid.scratch())).expect(0);

    grid.create_job("applied", json!({"formula": {"inline": "no formula"}})).expect(0);
    browser.await_text("Failed\tBadFormula");

    // The notices stay in view on a small screen, and the header keeps its words whole.
    browser.post("/window/rect", json!({"width": 760, "height": 500}));
    let lines = "const it = document.getElementById('summary'); return it.offsetHeight / parseFloat(getComputedStyle(it).lineHeight)";
    assert!(browser.run(lines, json!([])).as_f64() < Some(1.5));
    photograph(browser, "narrow");
    let top = "scrollTo(0, 1e6); return [scrollY > 0, document.getElementById('notices').getBoundingClientRect().top >= 0]";
    assert_eq!(browser.run(top, json!([])), json!([true, true]));
    let notices = browser.count("#notices p");
    browser.click("Dismiss", 1);
    assert_eq!(browser.count("#notices p"), notices - 1);

    let link = browser.run("return location.href", json!([]));
    let tab = browser.post("/window/new", json!({"type": "tab"}))["handle"].take();
    browser.post("/window", json!({"handle": tab}));
    browser.post("/url", json!({"url": link}));
    browser.await_text(&format!("SatJob default/{name}"));
}

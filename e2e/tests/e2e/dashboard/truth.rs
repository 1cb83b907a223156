//! The page says so when what it shows is old, is not running, or is not for this user to see.

use covey_e2e::{
    browser::Browser,
    desk::Desk,
    eventually,
    formula::Formula,
    grid::Grid,
    process::{run, signal},
};
use rustix::process::Signal;
use serde_json::json;

use super::{photograph, serve, start_browser};

const ARROW_DOWN: char = '\u{e015}';

#[test]
fn it_does_not_mislead() {
    let Some((browser, _downloads)) = start_browser() else { return };
    let grid = Grid::up(&["--peers", "0"]);
    let _desk =
        Desk::join(&grid, "desk", "[machine]\nenabled = false", &["--dedicated", "--threads", "1"], &[]);
    let (_server, url) = serve(&mut grid.covey(&["dashboard"]));
    browser.post("/url", json!({"url": url}));
    the_menu_and_the_graph_are_of_one_group(&browser, &grid);
    modules_show_their_states(&browser, &grid);
    outages_are_shown_with_their_age(&browser, &grid);
    a_viewer_is_told_what_is_hidden(&browser, &grid);
}

fn await_gone(browser: &Browser, text: &str) {
    eventually(text, || (!browser.text().contains(text)).then_some(()));
}

fn the_menu_and_the_graph_are_of_one_group(browser: &Browser, grid: &Grid) {
    let shown = |group: &str, peers: u64| {
        let is_shown = || {
            browser.run("return document.getElementById('group')?.value", json!([])) == group
                && browser.count(".peer") == peers
        };
        eventually(group, || is_shown().then_some(()));
    };
    grid.create("PeerGroup", "empty", json!({"selector": {"matchLabels": {"no": "one"}}})).expect(0);
    browser.click("Network", 1);
    shown("default", 1);
    browser.await_text("● Paused");
    eventually("two groups", || (browser.count("#group option") == 2).then_some(()));
    browser.run("document.getElementById('group').focus()", json!([]));
    browser.press([ARROW_DOWN]);
    shown("empty", 0);
    grid.create("PeerGroup", "a-first", json!({"selector": {}, "topology": "missing"})).expect(0);
    eventually("three groups", || (browser.count("#group option") == 3).then_some(()));
    shown("empty", 0);
    grid.ask("delete peergroup empty");
    shown("a-first", 1);
    browser.await_text("There is no Topology \"missing\"");
    photograph(browser, "group");
    grid.ask("delete peergroup a-first default");
    browser.await_text("There is no peer group.");
    assert_eq!(browser.count(".peer"), 0);
    grid.create("PeerGroup", "default", json!({"selector": {}})).expect(0);
}

fn modules_show_their_states(browser: &Browser, grid: &Grid) {
    let code = |line: &str| json!([{"inline": format!("#!/bin/sh\n{line}\n")}]);
    grid.ask("apply -f examples/modules.yaml");
    grid.create("Module", "crashing", json!({"code": code("exit 1")})).expect(0);
    let apart = json!([{"selector": {}, "level": "Machine"}]);
    grid.create("Module", "loner", json!({"code": code("exec sleep infinity"), "apartFrom": apart}))
        .expect(0);
    browser.click("Isolation", 1);
    for text in [
        "default/crashing BackOff, runs on 0 of 1 peers",
        "default/loner Refused, runs on 0 of 1 peers",
        "default/ledger Ready, runs on 1 of 1 peers",
        "Virtual machine 1, which none of these peers can start",
        "The constraint default/distrust keeps trust=high apart from trust=low, at the level Sandbox.",
        "The module default/loner is kept apart from everything, at the level Machine.",
        "Followed by desk.",
    ] {
        browser.await_text(text);
    }
    photograph(browser, "modules");
    grid.ask("delete modules --all");
}

fn outages_are_shown_with_their_age(browser: &Browser, grid: &Grid) {
    grid.submit("long", &Formula::endless(), json!({}));
    browser.click("Jobs", 1);
    browser.await_text("conflicts/s");
    grid.kill("control-plane");
    browser.await_text("Covey's control plane does not answer. What is shown is ");
    assert!(browser.text().contains("Last known: 1 of 1 peers") && !browser.text().contains("conflicts/s"));
    photograph(browser, "outage");
    assert!(run(&mut grid.covey(&["top"])).expect(0).out.starts_with("Covey's control plane is down"));

    signal(grid.pid("kube-apiserver"), Signal::STOP);
    browser.await_text("Kubernetes does not answer. What is shown is ");
    grid.kill("kube-apiserver");
    grid.in_folder("up", &[]).expect(0);
    let start = std::time::Instant::now();
    grid.ask("delete satjob long");
    browser.await_text("There are no jobs.");
    await_gone(browser, "What is shown");
    println!("The page was current {:.1?} after `covey up` returned", start.elapsed());
}

fn a_viewer_is_told_what_is_hidden(browser: &Browser, grid: &Grid) {
    grid.ask("create serviceaccount ann");
    grid.ask("create rolebinding ann --clusterrole=covey-viewer --serviceaccount=default:ann");
    grid.submit("hers", &Formula::pigeonhole(3), json!({}));
    let (_server, url) = serve(grid.covey(&["dashboard"]).env("KUBECONFIG", grid.account("default", "ann")));
    browser.post("/url", json!({"url": url}));
    for (view, what) in [("Peers", "peers"), ("Network", "peer groups"), ("Isolation", "isolation plans")] {
        browser.click(view, 1);
        browser.await_text(&format!("You may not see the {what}."));
    }
    browser.click("Jobs", 1);
    browser.click("hers", 1);
    browser.click("Delete", 1);
    browser.post("/alert/accept", json!({}));
    browser.await_text("forbidden");
    browser.click("Jobs", 1);
    await_gone(browser, "forbidden");
    grid.ask("delete rolebinding ann");
    browser.await_text("You may not see the jobs of default.");
    assert!(!browser.text().contains("hers") && !browser.text().contains("Status {"));
}

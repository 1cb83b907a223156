//! A tour of every view, by keyboard alone.

use std::{env, time::Instant};

use covey_e2e::{
    eventually,
    formula::Formula,
    grid::Grid,
    http,
    process::{Ran, Running, run},
};
use covey_link::{Identity, Token};
use covey_proto::v1::{self, from_peer::Body, hub_client::HubClient};
use futures::{StreamExt, stream};
use serde_json::json;

use super::{downloaded, drop_file, photograph, serve, start_browser};

const MARKUP: &str = "<img src=x onerror=alert(1)><script>alert(2)</script>";

/// A session with no nodelet behind it, whose owner has paused it with markup.
async fn paused_peer(token: Token, name: String) {
    let link = covey_link::dial_hub(
        &covey_link::Tcp,
        &token.addresses,
        &Identity::generate().unwrap(),
        token.pin,
        covey_link::PATIENT,
    )
    .await;
    let mut hub = HubClient::new(link.unwrap().channel);
    hub.enrol(v1::EnrolRequest { token_id: token.id, token_secret: token.secret, name }).await.unwrap();
    let pause = Some(v1::Pause { reason: v1::PauseReason::PausedByOwner.into(), message: MARKUP.into() });
    let node_status = Some(v1::NodeStatus { pause, ..Default::default() });
    let hello = Body::Hello(
        v1::Hello { protocol: *covey_proto::PROTOCOLS.end(), node_status, ..Default::default() }.into(),
    );
    let heartbeats = stream::repeat(()).then(async |()| {
        tokio::time::sleep(covey_core::tracker::HEARTBEAT).await;
        Body::Heartbeat(Default::default())
    });
    let messages = stream::iter([hello])
        .chain(heartbeats)
        .map(|body| v1::FromPeer { body: Some(body), scope: String::new() });
    tokio::spawn(hub.session(messages).await.unwrap().into_inner().count());
}

#[tokio::test(flavor = "multi_thread")]
async fn it_shows_and_steers_the_grid_keeps_markup_as_text_and_serves_nobody_else() {
    let Some((browser, downloads)) = start_browser() else { return };
    let grid = Grid::up(&["--peers", "0"]);
    // It takes no direct links, so the hub relays for it.
    let _far = Running::start(grid.join_command(&grid.token(&[]), "far").arg("--max-links=0"));
    let _near = grid.join("near");
    let (_server, url) = serve(&mut grid.covey(&["dashboard"]));
    let (base, key) = url.split_once("#key=").unwrap();
    let (path, bearer) = (format!("{base}api/grid"), format!("Bearer {key}"));
    let status = |headers: &[(&str, &str)]| http::request("GET", &path, headers, "").unwrap().0;
    let (ours, rebound) = (("Authorization", &*bearer), ("Host", "other.example"));
    assert_eq!(
        [status(&[]), status(&[("Authorization", "Bearer x")]), status(&[ours, rebound]), status(&[ours])],
        [403, 403, 403, 200]
    );

    // Kubernetes keeps markup out of names and labels, so it goes wherever else it can.
    let named = json!({"steps": [{"command": ["true"]}]});
    grid.create("GridJob", MARKUP, named).expect_error("is invalid");
    run(&mut grid.covey(&["run", "--grid", "--name", "marked", "--", "echo", MARKUP])).expect(0);
    run(&mut grid.kubectl("label gridjob marked a=<b>")).expect_error("invalid label value");
    grid.ask("label gridjob marked script=alert");
    grid.create("GridJob", "refused", json!({"steps": [{"command": ["true"], "inputs": [MARKUP]}]}))
        .expect(0);
    browser.post("/url", json!({"url": url}));
    browser.choose("marked");
    browser.await_text("script=alert");
    browser.choose("Show the logs");
    browser.await_text(MARKUP);
    browser.choose("refused");
    browser.await_text(&format!("nothing provides the input \"{MARKUP}"));

    let formula = Formula::planted(40, 160, 5);
    drop_file(&browser, &format!("{MARKUP}.cnf"), &formula.text());
    browser.await_text(&format!("{MARKUP}.cnf is satjob/img-src-x"));
    let name = grid.ask("get satjobs -o jsonpath={.items[0].metadata.name}");
    browser.choose(&name);
    browser.choose("Download the answer");
    let out = String::from_utf8(downloaded(&downloads, &format!("{name}.txt"))).unwrap();
    formula.assert_model(&Ran { code: Some(10), out, err: String::new() });
    assert_eq!(browser.count("body img, body script"), 0);

    grid.ask("apply -f examples/modules.yaml");
    grid.submit("pigeons", &Formula::pigeonhole(15), json!({"strategy": "Split"}));
    browser.choose("pigeons");
    browser.await_text("Rate over");
    assert_eq!(browser.count("#space .open"), 64);
    photograph(&browser, "jobs");
    browser.choose("Isolation");
    browser.await_text("default/plugin");
    eventually("two sandboxes", || (browser.count(".Machine .Sandbox") >= 2).then_some(()));
    photograph(&browser, "isolation");
    browser.choose("Usage");
    browser.await_text("Lost to evictions");
    assert!(browser.count("#chart rect") > 0);
    photograph(&browser, "usage");
    browser.choose("Network");
    browser.await_text("1 relayed by the hub");
    browser.await_text("Relayed between peers");
    browser.choose("Jobs");
    browser.choose("pigeons");
    browser.choose("Suspend");
    grid.await_reason("pigeons", "Suspended");
    browser.choose("Cancel");
    browser.post("/alert/accept", json!({}));
    grid.ask("wait --for=delete satjob/pigeons --timeout=5m");

    let crowd = env::var("COVEY_DASHBOARD_PEERS").map_or(20, |count| count.parse().unwrap());
    let token: Token = grid.token(&[]).parse().unwrap();
    stream::iter(0..crowd)
        .for_each_concurrent(8, |number| paused_peer(token.clone(), format!("desk-{number}")))
        .await;
    browser.choose("Network");
    eventually("the graph", || (browser.count(".peer") == crowd + 2).then_some(()));
    photograph(&browser, "network");
    // Each name is tested along its middle line, against the other names and the links.
    let crossed = "const names = [...document.querySelectorAll('.graph text')], links = [...document.querySelectorAll('.graph path')];
        return names.filter(name => [0, 0.25, 0.5, 0.75, 1].some(share => {
            const box = name.getBBox(), at = new DOMPoint(box.x + share * box.width, box.y + box.height / 2).matrixTransform(name.getScreenCTM());
            const within = it => at.matrixTransform(it.getScreenCTM().inverse());
            const covers = other => { const { x, y } = within(other), b = other.getBBox(); return x > b.x && x < b.x + b.width && y > b.y && y < b.y + b.height; };
            return links.some(link => link.isPointInStroke(within(link))) || names.some(other => other !== name && covers(other));
        })).length";
    assert!(browser.count(".graph .name") > 0 || crowd > 40);
    assert_eq!(browser.run(crossed, json!([])), 0);
    let background = || browser.run("return getComputedStyle(document.body).backgroundColor", json!([]));
    let light = background();
    browser.choose("Light or dark");
    assert_ne!(background(), light);
    browser.choose("Peers");
    eventually("the table", || (browser.count("td .Paused") == crowd).then_some(()));
    browser.await_text(MARKUP);
    photograph(&browser, "peers");
    let start = Instant::now();
    browser.run("document.getElementById('filter').focus()", json!([]));
    browser.press("ready".chars());
    browser.await_text(&format!("2 of {}\n", crowd + 2));
    println!("Filtering {crowd} peers took {:?}", start.elapsed());
    assert_eq!(
        (browser.count("body img, body script"), browser.post("/se/log", json!({"type": "browser"}))),
        (0, json!([]))
    );
}

//! An office whose only way out is a real proxy, in network namespaces of the test's own.
//!
//! ```text
//! office, 192.168.1.2 --- 192.168.1.1, the proxies | the hub, Kubernetes and a web server, 198.51.100.1
//! ```

use std::{collections::BTreeMap, env, fs, net::TcpStream, process::Command};

use covey_e2e::{
    covey, eventually,
    formula::Formula,
    forwarder::Forwarder,
    grid::Grid,
    http::{self, Page},
    on_path,
    process::{Running, feed, run},
};
use serde_json::{Value, json};

const OUTSIDE: &str = "198.51.100.1";
const PROXY: &str = "ann:secret@192.168.1.1:3128";
const INSIDE_NAMESPACES: &str = "COVEY_TEST_NAMESPACES";
const NETWORK: &str = "
mount -t tmpfs none /run
ip link set lo up
ip address add 198.51.100.1/32 dev lo
ip netns add office
ip link add lan up type veth peer name lan netns office
ip address add 192.168.1.1/24 dev lan
ip -n office link set lo up
ip -n office link set lan up
ip -n office address add 192.168.1.2/24 dev lan";

fn start_proxy(program: &str, args: &[&str], port: u16, grid: &Grid) -> Running {
    let proxy = Running::start(Command::new(program).args(args).current_dir(grid.scratch()));
    eventually(program, || TcpStream::connect(("192.168.1.1", port)).ok());
    proxy
}

fn in_office(command: &Command, proxy: Option<&str>) -> Command {
    let mut inside = Command::new("ip");
    inside.args(["netns", "exec", "office"]).arg(command.get_program()).args(command.get_args());
    inside.envs(proxy.map(|proxy| ("HTTPS_PROXY", proxy))).env("NO_PROXY", "intranet.test,10.0.0.0/8,");
    inside
}

#[test]
fn a_desktop_and_a_client_work_through_a_proxy() {
    if env::var_os(INSIDE_NAMESPACES).is_some() {
        return scenario();
    } else if on_path("tinyproxy").and(on_path("microsocks")).is_none() {
        return covey_e2e::skip_uninstalled("proxies", "it needs tinyproxy and microsocks");
    }
    match covey_e2e::private_network() {
        Ok(mut command) => {
            command
                .arg(env::current_exe().unwrap())
                .args(["proxies::", "--nocapture"])
                .env(INSIDE_NAMESPACES, "1");
            for name in ["HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY"] {
                command.env_remove(name).env_remove(name.to_lowercase());
            }
            assert!(run(&mut command).expect(0).out.contains("1 passed"));
        }
        Err(why) => covey_e2e::skip("proxies", why),
    }
}

fn scenario() {
    assert!(
        fs::read_to_string("/proc/net/route").unwrap().lines().count() <= 1,
        "this is a real machine's network"
    );
    run(Command::new("sh").args(["-ec", NETWORK])).expect(0);
    let (grid, formula) = (Grid::down(), Formula::planted(40, 160, 9));
    let config = "Listen 192.168.1.1\nPort 3128\nBasicAuth ann secret\nLogLevel Connect\n";
    fs::write(grid.scratch().join("proxy.conf"), config).unwrap();
    let tinyproxy = || start_proxy("tinyproxy", &["-d", "-c", "proxy.conf"], 3128, &grid);
    let mut proxy = tinyproxy();

    // HTTPS_PROXY is dead, and neither Kubernetes on loopback nor the hub on this machine needs it.
    let mut up =
        covey(&["up", "--peers", "0", "--listen", "198.51.100.1:7447", "--allow-host", OUTSIDE, "--dir"]);
    run(up.arg(grid.folder()).envs([
        ("HTTPS_PROXY", "192.168.1.1:9"),
        ("HTTP_PROXY", PROXY),
        ("NO_PROXY", ","),
    ]))
    .expect(0);

    let token = grid.token(&[]);
    let join = |name, proxy| in_office(&grid.join_command(&token, name), proxy);
    run(&mut join("desk", None)).expect_error("cannot reach 198.51.100.1:7447");
    let refused = run(&mut join("desk", Some("ann:wrong@192.168.1.1:3128")));
    refused.expect_error("the proxy 192.168.1.1:3128 failed");
    assert!(!refused.err.contains("wrong"));
    let await_state = |name: &str, state: &str| {
        grid.await_status(&format!("peer {name}"), |status| status["state"] == state)
    };
    let desk = Running::start(&mut join("desk", Some(PROXY)));
    await_state("desk", "Ready");
    drop(desk);
    await_state("desk", "Offline");
    // As a service starts it, with no variables.
    let _desk =
        Running::start(&mut in_office(covey(&["nodelet", "--dir"]).arg(grid.scratch().join("desk")), None));
    await_state("desk", "Ready");

    let api_server = Forwarder::start(OUTSIDE, format!("127.0.0.1:{}", grid.record()["apiPort"]));
    let mut kubeconfig: Value =
        serde_json::from_slice(&fs::read(grid.folder().join("kubeconfig")).unwrap()).unwrap();
    let cluster = &mut kubeconfig["clusters"][0]["cluster"];
    (cluster["server"], cluster["tls-server-name"]) =
        (json!(format!("https://{}", api_server.address)), json!("localhost"));
    fs::write(grid.scratch().join("office.json"), kubeconfig.to_string()).unwrap();
    let solve = |proxy| {
        let mut command = in_office(&covey(&["solve", "-", "--grid"]), Some(proxy));
        formula.assert_model(&feed(
            command.env("KUBECONFIG", grid.scratch().join("office.json")),
            formula.text(),
        ));
    };
    solve(PROXY);

    // Only the gateway leads from the office to the API server's own address.
    let cluster = &mut kubeconfig["clusters"][0]["cluster"];
    (cluster["server"], cluster["proxy-url"]) =
        (json!(format!("https://127.0.0.1:{}", grid.record()["apiPort"])), json!("http://127.0.0.1:7448"));
    let through_gateway = grid.scratch().join("gateway.json");
    fs::write(&through_gateway, kubeconfig.to_string()).unwrap();
    let at_desk =
        |command: &Command| run(in_office(command, Some(PROXY)).env("KUBECONFIG", &through_gateway));
    let kubectl =
        |line: &str| at_desk(Command::new(grid.kubectl("version").get_program()).args(line.split(' ')));
    kubectl("get peers").expect_error("refused");
    grid.patch("peer desk", json!({"gatewayPort": 7448}));
    eventually("the gateway", || kubectl("get peers").out.contains("desk").then_some(()));
    assert_eq!(at_desk(&covey(&["run", "--grid", "echo", "hello"])).expect(0).out, "hello\n");
    kubectl("get peers --as nobody").expect_error("forbidden");
    grid.patch("peer desk", json!({"gatewayPort": null}));
    eventually("the gateway to close", || (kubectl("get peers").code == Some(1)).then_some(()));

    grid.submit("long", &Formula::endless(), json!({}));
    grid.await_job("long", |status| status["peers"] == 1);
    proxy.kill();
    await_state("desk", "Offline");
    proxy = tinyproxy();
    grid.await_job("long", |status| status["peers"] == 1);
    grid.ask("delete satjob long");

    let web = Forwarder::start(
        OUTSIDE,
        http::serve(BTreeMap::from([("/f".into(), Page::File(formula.text().into()))])),
    );
    let source = json!({"url": format!("http://{}/f", web.address), "sha256": crate::sha256(formula.text().as_bytes())});
    grid.create_job("fetched", json!({"formula": source})).expect(0);
    formula.assert_model(&run(&mut grid.covey(&["results", "fetched", "--wait"])));
    assert!(proxy.said().concat().contains(&web.address.to_string()));

    let _open = start_proxy("microsocks", &["-i", "192.168.1.1", "-p", "1080"], 1080, &grid);
    solve("socks5://192.168.1.1");
    let _closed = start_proxy(
        "microsocks",
        &["-i", "192.168.1.1", "-p", "1081", "-u", "ann", "-P", "p@ss"],
        1081,
        &grid,
    );
    let _laptop = Running::start(&mut join("laptop", Some("socks5://ann:p%40ss@192.168.1.1:1081")));
    await_state("laptop", "Ready");
}

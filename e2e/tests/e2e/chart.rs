//! The Helm chart on a real API server: its values, its service account, and its roles. It has no kubelet here.

use std::{fs, path::Path, process::Command};

use covey_cluster::tools::{Tool, Toolbox};
use covey_e2e::{
    eventually,
    formula::Formula,
    grid::Grid,
    http,
    process::{Running, feed, run},
    repository,
};
use covey_link::{Identity, Token};
use covey_proto::v1::{self, portal_client::PortalClient};
use serde_json::{Value, json};
use tonic::Code;

fn helm(grid: &Grid, line: &str) -> Command {
    let mut helm = Command::new(Toolbox::from_environment().unwrap().find(Tool::Helm).unwrap());
    helm.env("KUBECONFIG", grid.folder().join("kubeconfig"))
        .env("HOME", grid.scratch())
        .current_dir(repository());
    helm.args(line.split(' ')).args(["--namespace", "covey-system"]);
    helm
}

/// Returns it with the address of its metrics.
fn start_control_plane(grid: &Grid) -> (Running, String) {
    let (metrics, etcd) = (format!("127.0.0.1:{}", http::free_port()), &grid.record()["etcdPort"]);
    let flags = format!(
        "control-plane --listen=127.0.0.1:0 --metrics={metrics} --blobs=blobs --pod-token=hub:7447 \
         --etcd=https://127.0.0.1:{etcd} --etcd-secret=covey-etcd"
    );
    // The control plane would make this Secret for the chart's own etcd, which needs a kubelet.
    let keys = "--from-file=ca.crt=etcd-ca.crt --from-file=tls.crt=etcd-client.crt --from-file=tls.key=etcd-client.key";
    let mut create = grid.kubectl(&format!("-n covey-system create secret generic covey-etcd {keys}"));
    run(create.current_dir(grid.folder().join("pki"))).expect(0);
    let mut command = grid.covey(&Vec::from_iter(flags.split_whitespace()));
    command.current_dir(grid.folder()).env("KUBECONFIG", grid.account("covey-system", "covey"));
    let running = Running::start(command.env("COVEY_LOG_FORMAT", "json"));
    eventually("the pods' token", || {
        grid.ask("-n covey-system get secrets").contains("covey-nodelet-token").then_some(())
    });
    (running, format!("http://{metrics}"))
}

#[test]
fn the_chart_installs_upgrades_and_uninstalls_and_its_account_suffices() {
    let grid = Grid::bare();
    let doctor = || run(&mut grid.covey(&["doctor"]));
    assert!(doctor().expect(1).out.contains("The cluster lacks Aggregation, GridJob"));
    let install = |values: &str| {
        run(&mut helm(&grid, &format!("upgrade --install covey charts/covey --create-namespace{values}")))
    };
    install(" --set controlPlane.replicas=2").expect_error("several replicas need shared blobs");
    install(" --set hub.service.type=LoadBalancer").expect_error("set hub.advertise");
    install(" --set etcd.members=2").expect_error("/etcd/members");
    install(" --set replicas=2").expect_error("'replicas' not allowed");
    assert!(install("").expect(0).out.contains("covey token create"));
    let (control_plane, metrics) = start_control_plane(&grid);
    assert!(doctor().expect(0).out.contains("WARN  Peers        No machine has joined"));

    eventually("the API server to load the schemas that its policies need", || {
        let trial = "create --dry-run=server -f examples/sweep.yaml -f examples/satjob.yaml";
        (run(&mut grid.kubectl(trial)).code == Some(0)).then_some(())
    });

    // All that the control plane writes.
    let _peer = grid.join("desk");
    grid.ask("create configmap formula --from-file=cnf=examples/queens.cnf");
    let spec =
        json!({"formula": {"configMap": {"name": "formula", "key": "cnf"}}, "ttlSecondsAfterFinished": 0});
    grid.create_job("brief", spec).expect(0);
    grid.ask("apply -f examples/sweep.yaml -f examples/groups.yaml -f examples/modules.yaml");
    grid.ask("wait --for=delete satjob/brief --timeout=5m");
    run(&mut grid.covey(&["results", "sweep", "--wait"])).expect(0);
    eventually("every status", || {
        let objects = grid.get("covey");
        objects["items"].as_array().unwrap().iter().all(|object| object["status"].is_object()).then_some(())
    });
    grid.create("PeerOperation", "drain", json!({"selector": {}, "action": "Drain"})).expect(0);
    grid.ask("wait --for=condition=Complete peeroperation/drain --timeout=5m");
    let leaver = Running::start(grid.join_command(&grid.token(&[]), "spot").arg("--ephemeral"));
    eventually("a session", || leaver.said()[1].contains("connected to the hub").then_some(()));
    covey_e2e::process::signal(leaver.pid(), rustix::process::Signal::TERM);
    leaver.wait().expect(0);
    assert_eq!(grid.ask("get peers -o name"), "peer.covey.grid/desk\n");
    assert!(grid.ask("get events").contains("satjob/brief"));
    for line in control_plane.said()[1].lines() {
        assert!(
            serde_json::from_str::<Value>(line).unwrap()["level"].is_string() && !line.contains("orbidden"),
            "{line}"
        );
    }
    for ability in
        ["get secrets -n default", "list configmaps -A", "create pods -n covey-system", "create satjobs"]
    {
        let ask = format!("auth can-i {ability} --as system:serviceaccount:covey-system:covey");
        assert_eq!(run(&mut grid.kubectl(&ask)).out, "no\n", "{ability}");
    }

    let get = |path: &str| http::request("GET", &format!("{metrics}/{path}"), &[], "").unwrap();
    let page = get("metrics").1;
    assert_eq!([get("healthz").0, get("readyz").0], [200, 200]);
    assert!(page.contains("covey_peers{state=\"cordoned\"} 1\n"), "{page}");
    let panels = fs::read_to_string(repository().join("charts/covey/grafana.json")).unwrap();
    for name in
        panels.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| word.starts_with("covey_"))
    {
        assert!(page.contains(&format!("# TYPE {} ", name.trim_end_matches("_total"))), "{name}");
    }

    let secrets = || grid.ask("-n covey-system get secrets covey-etcd covey-authority -o jsonpath={..data}");
    let before = secrets();
    let old_release = grid.scratch().join("chart");
    run(Command::new("cp").arg("-r").arg(repository().join("charts/covey")).arg(&old_release)).expect(0);
    let peers = old_release.join("definitions/peers.yaml");
    fs::write(&peers, fs::read_to_string(&peers).unwrap().replace("onlyOnMains", "onlyOnSolar")).unwrap();
    run(helm(&grid, "upgrade covey").arg(&old_release)).expect(0);
    assert!(doctor().out.contains("Those of Peer are of another release"));
    install(" --set nodelets.enabled=true,hub.service.type=LoadBalancer,hub.advertise={hub.example:7447}")
        .expect(0);
    assert!(doctor().expect(0).out.contains("ok    Definitions"));
    assert_eq!(secrets(), before);
    install(" --set etcd.members=3").expect_error("etcd.members was \"1\"");

    run(&mut helm(&grid, "uninstall covey")).expect(0);
    grid.ask("get gridjob/sweep peer/desk");
    grid.ask("-n covey-system get secret/covey-authority pvc/covey-blobs");
    drop(control_plane);
    assert!(doctor().expect(1).out.contains("FAIL  Hub          It does not answer"));
    grid.ask("-n covey-system delete configmap covey-storage");
    install(" --set controlPlane.replicas=3,blobs.s3.url=s3://b/p,blobs.s3.secret=keys,etcd.external.endpoints={https://etcd.example:2379},etcd.external.secret=etcd").expect(0);
    assert_eq!(grid.ask("-n covey-system get statefulsets"), "");
}

#[test]
fn the_rendered_chart_is_the_same_each_time_and_suits_managed_clusters() {
    let grid = Grid::down();
    let render = |flags: &str| {
        run(&mut helm(&grid, &format!("template covey charts/covey --set nodelets.enabled=true{flags}")))
            .expect(0)
            .out
            .clone()
    };
    let plain = render("");
    assert_eq!(render(""), plain);
    assert!(!plain.contains("system:authenticated") && plain.contains("--quota-backend-bytes=2147483648\n"));
    assert_eq!(plain.matches("runAsUser: 65532\n").count(), 3);
    let openshift = render(" --api-versions security.openshift.io/v1");
    assert!(!openshift.contains("runAsUser") && !openshift.contains("fsGroup:"));
    let proxied = render(" --set extraEnv[0].name=HTTPS_PROXY,extraEnv[0].value=proxy:3128");
    assert_eq!(proxied.matches("proxy:3128").count(), 2);
}

#[tokio::test]
async fn each_role_may_do_its_own_work_and_nothing_else() {
    let grid = Grid::up(&[]);
    let users = [
        ("viewer", "covey-viewer"),
        ("submitter", "covey-submitter"),
        ("provider", "covey-provider"),
        ("operator", "covey-operator"),
    ];
    let aggregated = [("view", "view"), ("edit", "edit"), ("admin", "admin")];
    grid.ask("create namespace team");
    for (name, role) in users.into_iter().chain(aggregated).chain([("rival", "covey-submitter")]) {
        let namespace = if name == "rival" { "default" } else { "team" };
        let binding = if name == "operator" { "clusterrolebinding" } else { "rolebinding" };
        grid.ask(&format!("-n {namespace} create serviceaccount {name}"));
        grid.ask(&format!(
            "-n {namespace} create {binding} {name} --clusterrole={role} --serviceaccount={namespace}:{name}"
        ));
    }
    grid.ask(
        "-n covey-system create rolebinding tokens --clusterrole=covey-tokens --serviceaccount=team:operator",
    );
    eventually("aggregation", || {
        grid.ask("get clusterrole admin -o yaml").contains("gridjobs").then_some(())
    });
    let formula = Formula::planted(40, 160, 5);
    let by = |user: &Path, line: &str| {
        let words = Vec::from_iter(line.split(' '));
        let mut command =
            if words[0] == "kubectl" { grid.kubectl(&words[1..].join(" ")) } else { grid.covey(&words) };
        feed(command.env("KUBECONFIG", user).current_dir(repository()), formula.text())
    };
    let admin = grid.folder().join("kubeconfig");
    formula.assert_model(&by(&admin, "solve - --grid -n team --name secret"));
    by(&admin, "run --grid -n team --name words -- echo private").expect(0);
    by(&admin, "kubectl -n team apply -f examples/modules.yaml").expect(0);

    // Those that are not named must be refused.
    let readers = "viewer submitter provider view edit admin";
    for (name, _) in users.into_iter().chain(aggregated).chain([("rival", "")]) {
        let user = grid.account(if name == "rival" { "default" } else { "team" }, name);
        for (line, allowed) in [
            ("results secret -n team", readers),
            ("logs words -n team", readers),
            ("solve - --grid --detach -n team", "submitter edit admin"),
            ("run --grid --detach -n team --input README.md -- true", "submitter edit admin"),
            ("module upload plugin -n team scripts/protoc", "provider admin"),
            ("kubectl -n team delete isolationconstraint distrust --dry-run=server", "provider admin"),
            ("kubectl create -f examples/operation.yaml --dry-run=server", "operator"),
            ("kubectl delete peer local-1 --dry-run=server", "operator"),
            ("kubectl get peergroup default", "operator"),
            ("kubectl -n team annotate configmap covey-hub forged=yes --dry-run=server", ""),
            ("token create", "operator"),
            ("token list", "operator"),
        ] {
            let ran = by(&user, line);
            match allowed.split(' ').any(|it| it == name) {
                true => assert!(matches!(ran.code, Some(0 | 10)), "{name}: {line}: {ran:?}"),
                false => {
                    assert!(ran.code == Some(1) && ran.err.contains("forbidden"), "{name}: {line}: {ran:?}")
                }
            }
        }
    }
    grid.ask("-n team create serviceaccount doorman");
    grid.ask(
        "-n covey-system create rolebinding doorman --clusterrole=covey-tokens --serviceaccount=team:doorman",
    );
    by(&grid.account("team", "doorman"), "token create").expect(0);
    let top = by(&grid.account("team", "viewer"), "top").expect(0).out.clone();
    assert!(top.contains("satjob/secret") && top.contains("You may not list peers."), "{top}");

    // At the hub, a job of one's own and a known digest open nothing of another namespace.
    by(&grid.account("default", "rival"), "run --grid --name mine -- true").expect(0);
    let token: Token = grid.token(&[]).parse().unwrap();
    let link = covey_link::dial_hub(
        &covey_link::Tcp,
        &token.addresses,
        &Identity::generate().unwrap(),
        token.pin,
        covey_link::PATIENT,
    )
    .await;
    let mut portal = PortalClient::new(link.unwrap().channel);
    let result_key: String = grid.get("gridjob mine")["status"]["resultKey"].as_str().unwrap().into();
    let job = |kind: &str, namespace: &str, name: &str| {
        Some(v1::Resource { kind: kind.into(), namespace: namespace.into(), name: name.into() })
    };
    let digest = covey_core::Digest::of(formula.text().as_bytes()).0.to_vec();
    let download = |job, digest: &[u8]| v1::DownloadRequest {
        snapshot: false,
        job,
        result_key: result_key.clone(),
        digest: digest.to_vec().into(),
    };
    let log = v1::ResultLogRequest {
        job: job("GridJob", "team", "words"),
        result_key: result_key.clone(),
        ..Default::default()
    };
    let refusals = [
        portal.download(download(job("SatJob", "team", "secret"), &[])).await.err(),
        portal.read_result_log(log).await.err(),
        portal
            .find_missing(v1::BlobList {
                job: job("GridJob", "team", "words"),
                digests: vec![digest.clone().into()],
            })
            .await
            .err(),
        portal
            .survey_group(v1::SurveyRequest { group: "default".into(), survey_key: String::new() })
            .await
            .err(),
    ];
    assert_eq!(refusals.map(|refusal| refusal.unwrap().code()), [Code::PermissionDenied; 4]);
    let through_mine = portal.download(download(job("GridJob", "default", "mine"), &digest)).await;
    assert_eq!(through_mine.unwrap_err().code(), Code::NotFound);
}

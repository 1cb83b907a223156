//! Who may join, upload and read, and what a faulty peer can do.

use std::path::PathBuf;

use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use covey_core::{Digest, PeerKey};
use covey_e2e::{
    eventually,
    formula::Formula,
    grid::Grid,
    process::{Running, feed, run},
};
use covey_link::{Identity, Token, Trust};
use covey_proto::v1::{self, hub_client::HubClient, peer_client::PeerClient, portal_client::PortalClient};
use futures::{StreamExt, stream};
use serde_json::{Value, json};
use tonic::{Code, transport::Channel};

async fn dial_hub(token: &Token, identity: &Identity) -> Channel {
    covey_link::dial_hub(&covey_link::Tcp, &token.addresses, identity, token.pin, covey_link::PATIENT)
        .await
        .unwrap()
        .channel
}

fn certificate_user(grid: &Grid, name: &str) -> PathBuf {
    let (key, mut params) = (rcgen::KeyPair::generate().unwrap(), rcgen::CertificateParams::default());
    params.distinguished_name.push(rcgen::DnType::CommonName, name);
    let request = BASE64.encode(params.serialize_request(&key).unwrap().pem().unwrap());
    let spec = json!({"request": request, "signerName": "kubernetes.io/kube-apiserver-client", "usages": ["client auth"]});
    let (version, kind) = ("certificates.k8s.io/v1", "CertificateSigningRequest");
    let object = json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec});
    feed(&mut grid.kubectl("create -f -"), object.to_string()).expect(0);
    grid.ask(&format!("certificate approve {name}"));
    let signed =
        || Some(grid.get(&format!("csr {name}"))["status"]["certificate"].take()).filter(Value::is_string);
    let key = BASE64.encode(key.serialize_pem());
    grid.kubeconfig(
        name,
        "team",
        json!({"client-certificate-data": eventually("a certificate", signed), "client-key-data": key}),
    )
}

#[tokio::test]
async fn uploading_and_reading_take_the_rights_to_create_and_get_the_job() {
    let grid = Grid::up(&[]);
    for line in [
        "create namespace team",
        "-n team create serviceaccount reader",
        "-n team create role submit --verb=create --resource=satjobs",
        "-n team create role read --verb=get --resource=satjobs",
        "-n team create role find --verb=get --resource=configmaps --resource-name=covey-hub",
        "-n team create rolebinding find --role=find --user=submitter --serviceaccount=team:reader",
        "-n team create rolebinding submit --role=submit --user=submitter",
        "-n team create rolebinding read --role=read --serviceaccount=team:reader",
    ] {
        grid.ask(line);
    }
    let submitter = certificate_user(&grid, "submitter");
    let reader = grid.account("team", "reader");
    let formula = Formula::planted(40, 160, 5);
    let by = |user: &PathBuf, line: &str| {
        feed(grid.covey(&[]).args(line.split(' ')).env("KUBECONFIG", user), formula.text())
    };

    assert_eq!(by(&submitter, "solve - --grid --name secret --detach").expect(0).out, "satjob/secret\n");
    formula.assert_model(&by(&reader, "results secret --wait"));
    by(&submitter, "results secret").expect_error("forbidden");
    by(&reader, "solve - --grid").expect_error("forbidden");
    by(&submitter, "solve - --grid -n default").expect_error("forbidden");
    by(&submitter, "token create").expect_error("forbidden");

    // Knowing a digest gives another namespace nothing.
    let digest = grid.get("-n team satjob secret")["spec"]["formula"]["blob"].take();
    grid.create_job("copy", json!({"formula": {"blob": digest}})).expect(0);
    grid.await_reason("copy", "WaitingForUpload");

    // Nor does going straight to the hub.
    let mut portal =
        PortalClient::new(dial_hub(&grid.token(&[]).parse().unwrap(), &Identity::generate().unwrap()).await);
    let job = Some(v1::Resource { kind: "SatJob".into(), namespace: "team".into(), name: "secret".into() });
    let upload = stream::iter([v1::UploadPart {
        job: job.clone(),
        data: formula.text().into(),
        ..Default::default()
    }]);
    assert_eq!(portal.upload(upload).await.unwrap_err().code(), Code::PermissionDenied);
    let download = portal.download(v1::DownloadRequest { job, ..Default::default() });
    assert_eq!(download.await.unwrap_err().code(), Code::PermissionDenied);
}

#[test]
fn a_failed_join_prints_its_real_cause() {
    let grid = Grid::up(&["--peers", "0"]);
    let good: Token = grid.token(&[]).parse().unwrap();
    let join = |token: &str| run(&mut grid.join_command(token, "desk"));
    join(&grid.token(&["--ttl", "1ms"])).expect_error("expired");
    join(&good.to_string()[..90]).expect_error("cut short");
    join(&Token { secret: "0".into(), ..good.clone() }.to_string()).expect_error("unknown or was revoked");
    join(&Token { pin: Digest([0; 32]), ..good.clone() }.to_string()).expect_error("another grid");
    assert_eq!(grid.ask("get peers"), "");

    let nodelet = grid.join("desk");
    join(&good.to_string()).expect_error("another nodelet is using");
    let mut twin = covey_e2e::covey(&["join", &good.to_string(), "--name", "desk", "--dedicated", "--dir"]);
    let _twin = Running::start(twin.arg(grid.scratch().join("twin")));
    eventually("a second name", || grid.ask("get peers").contains("desk-").then_some(()));
    grid.ask("delete peer desk");
    nodelet.wait().expect_error("Peer was deleted");

    let limited = grid.token(&["--uses", "1", "--label", "room=lab"]);
    let _lab = Running::start(&mut grid.join_command(&limited, "lab"));
    eventually("a label", || grid.ask("get peers -l room=lab").contains("lab").then_some(()));
    run(&mut grid.join_command(&limited, "second")).expect_error("used up");
    run(&mut grid.covey(&["token", "create", "--label", "no good=1"])).expect_error("metadata.labels");
    let listed = run(&mut grid.covey(&["token", "list"])).out;
    let row = listed.lines().find(|row| row.ends_with("room=lab")).unwrap();
    assert_eq!(
        row.split_whitespace().take(3).collect::<Vec<_>>(),
        [&limited.parse::<Token>().unwrap().id, "UsedUp", "1/1"]
    );
    run(&mut grid.covey(&["token", "revoke", &good.id])).expect(0);
    run(&mut grid.covey(&["token", "revoke", &good.to_string()])).expect_error("there is no token");
    let stranger = || run(&mut grid.join_command(&good.to_string(), "stranger"));
    stranger().expect_error("unknown or was revoked");
    eventually("a rate limit", || {
        stranger().err.contains("too many joins from this address failed").then_some(())
    });

    grid.in_folder("down", &[]).expect(0);
    join(&good.to_string()).expect_error("Connection refused");
}

#[tokio::test(flavor = "multi_thread")]
async fn strangers_get_nothing_and_a_wrong_model_is_never_shown() {
    let grid = Grid::up(&[]);
    let (token, identity): (Token, _) = (grid.token(&[]).parse().unwrap(), Identity::generate().unwrap());
    let mut hub = HubClient::new(dial_hub(&token, &identity).await);
    let say = |body| v1::FromPeer { body: Some(body), scope: String::new() };
    // It is of a later release.
    let session = |oldest_protocol| {
        let hello = v1::Hello {
            protocol: 99,
            oldest_protocol,
            threads: 1,
            address: "127.0.0.1:1".into(),
            ..Default::default()
        };
        let heartbeats = stream::repeat(()).then(move |()| async move {
            tokio::time::sleep(covey_core::tracker::HEARTBEAT).await;
            say(v1::from_peer::Body::Heartbeat(v1::Heartbeat::default()))
        });
        stream::iter([say(v1::from_peer::Body::Hello(hello.into()))]).chain(heartbeats)
    };
    assert_eq!(hub.session(session(2)).await.unwrap_err().code(), Code::PermissionDenied);

    let peer = grid.get("peer local-1");
    let trust = Trust::Peer(PeerKey(peer["spec"]["key"].as_str().unwrap().parse().unwrap()));
    let link = covey_link::dial(
        &covey_link::Tcp,
        peer["status"]["address"].as_str().unwrap(),
        &identity,
        trust,
        covey_link::PATIENT,
    )
    .await
    .unwrap();
    assert_eq!(
        PeerClient::new(link.channel).link(stream::pending()).await.unwrap_err().code(),
        Code::PermissionDenied
    );

    let enrolment =
        v1::EnrolRequest { token_id: token.id, token_secret: token.secret, name: "faulty".into() };
    hub.enrol(enrolment).await.unwrap();
    assert!(hub.session(session(98)).await.unwrap_err().message().ends_with("upgrade the control plane"));
    let (headers, mut orders, _) = hub.session(session(2)).await.unwrap().into_parts();
    assert_eq!(headers.get(covey_proto::PROTOCOL_HEADER).unwrap(), &covey_proto::PROTOCOLS.end().to_string());
    grid.submit("long", &Formula::endless(), json!({}));
    let (job, assignment) = loop {
        let v1::ToPeer { job, body, .. } = orders.message().await.unwrap().unwrap();
        if let Some(v1::to_peer::Body::Assignment(assignment)) = body {
            break (job, assignment);
        }
    };

    // A model in which every variable is false.
    let bits = zstd::encode_all(&[0][..], 1).unwrap();
    let claim = [&assignment.input[..], b"CVYANS\0\x01\x0a\x01\0\0\0", &bits].concat();
    let answer = stream::iter([v1::AnswerPart {
        job,
        length: claim.len() as u64,
        data: claim.into(),
        generation: assignment.generation,
    }]);
    hub.submit_answer(answer).await.unwrap();
    let status = grid.await_job("long", |status| {
        status["message"].as_str().is_some_and(|m| m.contains("failed its check"))
    });
    assert!(status["message"].as_str().unwrap().contains("without a true literal"), "{status}");
    assert_eq!(
        [&status["phase"], &status["peers"], &status["result"]],
        [&json!("Running"), &json!(1), &Value::Null]
    );
}

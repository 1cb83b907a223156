//! Damaged messages from a peer, through every decoder and into the hub's state.

#[path = "../../../../proto/fuzz/mutate.rs"]
mod mutate;

use bytes::Bytes;
use covey_core::aggregation::Method;
use covey_proto::v1::{self, from_peer::Body, update::Change};

use super::{tests::*, *};
use crate::Policy;

#[test]
fn no_message_from_a_peer_causes_a_panic() {
    let (mut rig, mut roster) = (Rig::with_job(Policy::default()), roster());
    roster
        .groups
        .values_mut()
        .for_each(|group| group.sensors = [(Method::Competition, BTreeSet::new())].into());
    rig.set_roster(roster);
    let sessions = [1, 2].map(|n| rig.connect(n));

    let (job, peer) = (id().to_string(), Bytes::from_owner(key(2).0.0));
    let input = Some(v1::Input { tail: "cube".into(), shared: 0, base: 1 });
    let update = |depth, change| {
        let task = Some(v1::TaskId { path: vec![true; depth], ..mutate::task_id() });
        Body::Update(v1::Update { sequence: 1, job: job.clone(), task, change: Some(change) })
    };
    let held = vec![v1::Holding { id: Some(mutate::task_id()), counter: u64::MAX }];
    let deposit = Some(v1::Items { generation: vec![9; 32].into(), items: vec![v1::Item::default()] });
    let inventory =
        v1::Inventory { job: job.clone(), held, counters: Some(mutate::counters()), deposit, hungry: true };
    let samples = [
        Body::Heartbeat(v1::Heartbeat { jobs: vec![inventory], unix_seconds: 1 }),
        update(0, Change::Split(v1::Halves { lower: input.clone(), upper: input.clone() })),
        update(1, Change::Checkpoint(v1::Checkpoint { counter: u64::MAX, input })),
        update(40, Change::Closed("result".into())),
        update(1, Change::Released(v1::Empty {})),
        Body::NodeStatus(
            v1::NodeStatus {
                memory: Some(500),
                threads: Some(1),
                capabilities: Some(v1::Capabilities {
                    rules: vec![v1::Rule::default()],
                    ..Default::default()
                }),
                ..Default::default()
            }
            .into(),
        ),
        Body::Relay(v1::Frame { peer: peer.clone(), tunnel: 1, opens: true, data: "tls".into() }),
        Body::Probed(v1::Probed { peer, reached: true }),
        Body::Cast(v1::Cast { origin: 1, sequence: u64::MAX, body: "news".into() }),
        Body::Multicast(v1::Multicast { id: 0, body: "news".into() }),
        Body::Reduction(mutate::reduction()),
    ];
    let samples = samples.map(|body| {
        let scope =
            if matches!(body, Body::Reduction(_)) { crate::DEFAULT_GROUP.into() } else { job.clone() };
        v1::FromPeer { body: Some(body), scope }
    });
    let mut outcomes = [0, 0];
    for (message, n) in mutate::mutants(&samples).zip([1, 2].into_iter().cycle()) {
        let session = sessions[usize::from(n) - 1];
        assert!(rig.update(|state| state.peers.is_current(key(n), session)), "a peer lost its session");
        outcomes[usize::from(rig.update(|state| state.handle_message(key(n), message)).is_ok())] += 1;
        rig.update(|state| state.tick(Duration::from_millis(1)));
        rig.effects.clear();
    }
    assert!(outcomes.iter().all(|count| *count > 20), "{outcomes:?} were refused and accepted");
}

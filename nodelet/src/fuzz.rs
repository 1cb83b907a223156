//! Feeds damaged messages from a peer through every decoder, and into the protocols behind them.

#[path = "../../proto/fuzz/mutate.rs"]
mod mutate;

use std::time::Duration;

use bytes::Bytes;
use covey_core::{Digest, Neighbour, PeerKey, Side};
use covey_link::Identity;
use covey_proto::v1::{self, payload, peer_message::Body, to_peer};
use prost::Message;

use crate::{
    group::Group,
    job::Job,
    links::{Route, Tunnels},
    testing,
    uplink::Uplink,
};

#[tokio::test]
async fn no_message_from_a_peer_causes_a_panic() {
    let scratch = tempfile::tempdir().unwrap();
    let (identity, input, other) = (Identity::generate().unwrap(), testing::INPUT, PeerKey(Digest([9; 32])));
    let (me, (tunnels, _accepted)) = (identity.key(), Tunnels::new());
    let context = testing::context(scratch.path(), identity, tunnels.clone());
    let links = context.links.clone();
    let (mut job, mut group, mut uplink) =
        (Job::start(me, testing::spec(), &context), Group::default(), Uplink::default());
    let neighbour = Some(Neighbour { roles: u32::MAX, segment: None, lead: -1, side: Some(Side::NEXT) });
    let view = v1::ViewChange::new(vec![(other, neighbour), (PeerKey(input), neighbour)], |_| String::new());
    job.handle_hub(Duration::ZERO, to_peer::Body::View(view.clone())).unwrap();
    job.handle_report(v1::from_worker::Body::Capacity(1)).unwrap();
    let sensing = v1::Sensing { trees: [0, 1].map(|method| v1::Tree { method, sensors: vec![] }).into() };
    let size = v1::Resources { gpus: 0, cores: 2, memory: u64::MAX, disk: 1 };
    for body in [to_peer::Body::View(view), to_peer::Body::Sensing(sensing), to_peer::Body::Matchmaking(size)]
    {
        group.handle_hub(me, body).unwrap();
    }

    let (generation, items) =
        (Bytes::from_owner(input.0), vec![v1::Item { key: 1, rank: 0, body: "item".into() }; 3]);
    let payload = v1::Payload {
        body: Some(payload::Body::Items(v1::Items { generation: generation.clone(), items: items.clone() })),
    };
    let task = v1::Task { id: Some(mutate::task_id()), counter: u64::MAX, input: "cube".into() };
    let samples = [
        Body::Steal(1),
        Body::Give(v1::Gift { request: 1, task: Some(task) }),
        Body::Refuse(1),
        Body::Wake(v1::Empty {}),
        Body::Batch(v1::Batch { generation: generation.clone(), origin: generation, sequence: 1, items }),
        Body::Multicast(v1::Multicast { id: u64::MAX, body: payload.encode_to_vec().into() }),
        Body::Held(v1::Ids { ids: vec![0, u64::MAX, 9, 3] }),
        Body::Solicit(v1::Ids { ids: vec![u64::MAX, 2] }),
        Body::Counters(mutate::counters()),
        Body::Reduction(mutate::reduction()),
        Body::Load(v1::Load {
            size: Some(size),
            free: None,
            queued_cores: u64::MAX,
            peers: vec![1.0; 6],
            spare: vec![-1.0; 6],
        }),
        Body::Push(v1::Push { needs: Some(size), visited: vec![1, 2], ..Default::default() }),
    ];
    let samples = samples.map(|body| v1::PeerMessage { scope: String::new(), body: Some(body) });
    let (mut now, mut outcomes, mut frames) = (Duration::ZERO, [0, 0], tunnels.begin_session());
    for body in mutate::mutants(&samples).filter_map(|message| message.body) {
        now += Duration::from_millis(10);
        let outcome = match body {
            Body::Reduction(_) | Body::Load(_) | Body::Push(_) => group.handle_peer(now, other, body),
            body => job.handle_peer(now, other, Route::Direct, body).map(drop),
        };
        outcomes[usize::from(outcome.is_ok())] += 1;
        job.act(now, &mut uplink, &links);
        group.act(now, "group", &mut uplink, &links, |_| None);
        group.matchmaking.as_mut().unwrap().act(now, "group", &mut uplink, &links, |size| [size; 2]);
    }
    assert!(outcomes.iter().all(|count| *count > 100), "{outcomes:?} were refused and accepted");

    let frame = v1::Frame { peer: Bytes::from_owner(other.0.0), tunnel: 1, opens: true, data: "tls".into() };
    mutate::mutants(&[frame]).for_each(|frame| tunnels.handle_frame(frame));
    assert!(frames.recv().await.unwrap().data.is_empty(), "a frame for no tunnel is answered by closing it");
}

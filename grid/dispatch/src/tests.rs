//! The rules of the hierarchy, and what a forwarder cannot do. The simulator runs whole grids.

use std::{collections::BTreeMap, time::Duration};

use covey_core::{Digest, Moment, PeerKey, segments::Segment};
use covey_proto::v1::{self, DispatchRole, PacketKind, Packets, from_peer, to_peer::Body};

use super::*;

fn key(number: u32) -> PeerKey {
    PeerKey(Digest::of(&number.to_le_bytes()))
}

const RULES: Rules = Rules { above: 6, work_group_size: 12, monitor_group_size: 3, forwarders: 2 };

fn member(number: u32, may_forward: bool) -> Member {
    Member { group: "g".into(), segment: Segment(1), rules: RULES, may_forward, started: number.into() }
}

fn settle(hierarchy: &mut Hierarchy, orders: &mut BTreeMap<PeerKey, Order>) {
    for _ in 0..3 {
        let new = hierarchy.poll_orders();
        for named in new.values().flat_map(|order| order.dispatchers.iter().chain(&order.monitors)) {
            assert_eq!(orders[&named.peer].role.map(|it| it.1), Some(*named), "it knows its role first");
        }
        orders.extend(new);
    }
    assert!(hierarchy.poll_orders().is_empty());
}

#[test]
fn the_longest_up_are_promoted_and_a_newcomer_is_told_once() {
    let (mut hierarchy, mut orders) = Default::default();
    (0..6).for_each(|number| {
        Hierarchy::set_member(&mut hierarchy, key(number), Some(member(number, number > 0)))
    });
    settle(&mut hierarchy, &mut orders);
    assert!(orders.is_empty());
    hierarchy.set_member(key(6), Some(member(6, true)));
    settle(&mut hierarchy, &mut orders);
    let promoted = |orders: &BTreeMap<_, Order>| {
        Vec::from_iter((0..7).filter(|n| orders.get(&key(*n)).is_some_and(|it| it.role.is_some())))
    };
    assert_eq!(promoted(&orders), [1, 2]);

    hierarchy.set_member(key(7), Some(member(7, true)));
    assert_eq!([(); 2].map(|()| Vec::from_iter(hierarchy.poll_orders().into_keys())), [vec![key(7)], vec![]]);
    hierarchy.set_member(key(1), Some(member(1, false)));
    settle(&mut hierarchy, &mut orders);
    assert_eq!(promoted(&orders), [2, 3]);
}

#[test]
fn groups_keep_their_sizes_and_their_forwarders_through_any_joins_and_leaves() {
    let (mut hierarchy, mut orders, mut present) = (Hierarchy::default(), BTreeMap::new(), BTreeMap::new());
    let (mut rng, mut most_monitors) = (fastrand::Rng::with_seed(1), 0);
    for round in 0..300 {
        for number in Vec::from_iter((0..rng.usize(1..12)).map(|_| rng.u32(..150))) {
            if rng.f64() < if round % 150 < 75 { 0.9 } else { 0.0 } {
                present.insert(key(number), rng.f64() < 0.95);
                hierarchy.set_member(key(number), Some(member(number, present[&key(number)])));
            } else {
                hierarchy.forget(key(number));
                present.remove(&key(number));
                orders.remove(&key(number));
            }
        }
        settle(&mut hierarchy, &mut orders);
        let (mut sizes, mut monitored) = (BTreeMap::<_, usize>::new(), BTreeMap::<_, usize>::new());
        for (peer, order) in &orders {
            assert!(order.role.is_none() || present[peer]);
            for (named, role) in
                [(&order.dispatchers, DispatchRole::Dispatcher), (&order.monitors, DispatchRole::Monitor)]
            {
                assert!(named.iter().all(|it| orders[&it.peer].role == Some((role, *it))));
            }
            order.dispatchers.iter().for_each(|it| *sizes.entry(it.peer).or_default() += 1);
            if order.role.is_some_and(|it| it.0 == DispatchRole::Dispatcher) {
                order.monitors.iter().for_each(|it| *monitored.entry(it.peer).or_default() += 1);
            }
        }
        assert!(present.len() <= RULES.above || orders.len() == present.len());
        assert!(sizes.values().all(|others| *others < RULES.work_group_size));
        assert!(monitored.values().all(|count| *count <= RULES.monitor_group_size * RULES.forwarders));
        most_monitors = monitored.len().max(most_monitors);
    }
    assert!(most_monitors >= 6, "groups of monitors have split");
}

/// A hub and a worker. The test is the worker's two dispatchers, which are the peers 1 and 2.
struct Rig {
    now: Moment,
    root: Root,
    node: Node,
    redirect: v1::Redirect,
    /// The dispatcher in use, and the trunks on either side of it.
    path: Option<(PeerKey, TrunkId, TrunkId)>,
    at_hub: Vec<v1::FromPeer>,
    at_peer: Vec<v1::ToPeer>,
}

fn appoint(root: &mut Root, number: u32) -> (Appointment, v1::Route) {
    let own = Appointment { peer: key(number), serial: number.into() };
    let order = Order { role: Some((DispatchRole::Dispatcher, own)), ..Order::default() };
    let Body::Redirect(redirect) = root.tell(Moment::ZERO, own.peer, &order, 1, |_| String::new()) else {
        panic!()
    };
    (own, redirect.route.unwrap())
}

fn note(number: u8) -> v1::FromPeer {
    v1::FromPeer {
        body: Some(from_peer::Body::Probed(v1::Probed::default())),
        scope: format!("secret {number}"),
    }
}

impl Rig {
    fn new() -> Self {
        let (now, mut root) = (Moment::ZERO, Root::new([7; 32], 1));
        let order =
            Order { dispatchers: vec![appoint(&mut root, 1).0, appoint(&mut root, 2).0], ..Order::default() };
        let Body::Redirect(redirect) = root.tell(now, key(0), &order, 200_000, |_| String::new()) else {
            panic!()
        };
        root.handle_switch(now, key(0));
        let node = Node::new(now, key(0), &redirect).unwrap();
        Self { now, root, node, redirect: *redirect, path: None, at_hub: Vec::new(), at_peer: Vec::new() }
    }

    /// The first dispatcher does `tamper` to each batch that it forwards.
    fn run(&mut self, seconds: u32, mut tamper: impl FnMut(&mut Vec<v1::Packet>)) {
        for _ in 0..seconds * 2 {
            let Self { now, root, node, path, .. } = self;
            *now += TICK;
            node.tick(*now);
            assert!(!root.tick(*now).contains(&key(0)));
            if let Some(parent) = node.poll_dial(*now) {
                let parent = covey_proto::peer_key(&parent.unwrap().key).unwrap();
                *path = Some((parent, node.handle_dial(*now, true).unwrap(), root.open_trunk(*now, parent)));
            }
            let (parent, below, above) = path.unwrap();
            let mut forward = |actions: Vec<TrunkAction>, on| {
                let sent = |action| {
                    if let TrunkAction::Send(id, batch) = action { (id == on).then_some(batch) } else { None }
                };
                let mut packets =
                    Vec::from_iter(actions.into_iter().filter_map(sent).flat_map(|batch| batch.packets));
                assert!(packets.iter().all(|it| !it.sealed.windows(6).any(|text| text == b"secret")));
                if parent == key(1) {
                    tamper(&mut packets);
                }
                Packets { packets }
            };
            self.at_hub.extend(
                root.handle_packets(*now, above, forward(node.poll_actions(*now), below))
                    .into_iter()
                    .map(|it| it.1),
            );
            self.at_peer.extend(node.handle_packets(*now, below, forward(root.poll_actions(*now), above)));
        }
    }
}

#[test]
fn whatever_a_dispatcher_does_both_ends_get_each_message_once_and_in_order() {
    type Tamper = fn(&mut Vec<v1::Packet>);
    let tamperings: [(Tamper, u32); 8] = [
        (|_| {}, 1),
        (|packets| packets.extend(packets.clone()), 1),
        (|packets| packets.clear(), 2),
        (|packets| packets.retain(|it| it.kind() != PacketKind::Message || it.number != 2), 2),
        // Only the hub's messages are so long.
        (|packets| packets.retain(|it| it.kind() != PacketKind::Message || it.sealed.len() < 50), 2),
        (|packets| packets.reverse(), 2),
        (|packets| packets.iter_mut().for_each(|it| it.number += 1), 2),
        (
            |packets| {
                packets.iter_mut().for_each(|it| it.sealed = it.sealed.iter().map(|byte| byte ^ 1).collect())
            },
            2,
        ),
    ];
    for (case, (tamper, last_parent)) in tamperings.into_iter().enumerate() {
        let mut rig = Rig::new();
        rig.run(1, |_| {});
        let stops = Vec::from_iter((0..9).map(|n| v1::ToPeer {
            job: format!("secret {n:50}"),
            body: Some(Body::Stop(v1::Empty {})),
            ..Default::default()
        }));
        for (number, stop) in (0..).zip(&stops) {
            rig.node.send(rig.now, &note(number));
            assert!(rig.root.send(rig.now, key(0), stop, false));
        }
        rig.run(25, tamper);
        assert_eq!((rig.at_hub, rig.at_peer), ((0..9).map(note).collect(), stops), "{case}");
        assert!(rig.path.unwrap().0 == key(last_parent) || case == 5, "{case}");
    }
}

#[test]
fn a_role_and_its_tickets_end_with_the_appointment_and_with_the_leader() {
    let mut rig = Rig::new();
    let ticket = &rig.redirect.route.clone().unwrap().dispatchers[0].ticket;
    let [same, later] = [1, 2].map(|epoch| appoint(&mut Root::new([7; 32], epoch), 1).1);
    let valid = [(&same, 0), (&same, 3), (&later, 0), (&v1::Route::default(), 0)];
    assert_eq!(
        valid.map(|(route, peer)| is_valid_ticket(route, key(peer), ticket)),
        [true, false, false, false]
    );

    rig.root.tell(rig.now, key(1), &Order::default(), 0, |_| String::new());
    rig.run(10, |_| {});
    assert_eq!(rig.path.unwrap().0, key(2));
}

#[test]
fn a_later_leader_opens_a_copy_of_a_result_unless_it_was_changed_or_has_another_author() {
    let (rig, update) = (Rig::new(), v1::Update { job: "job".into(), ..Default::default() });
    let [copy, other] =
        [0, 1].map(|author| seal_result(&rig.redirect.results_key, key(author), &update).unwrap());
    let leader = Root::new([7; 32], 9);
    assert_eq!((leader.open_result(&copy), leader.open_result(&other)), (Some((key(0), update)), None));
    for at in 0..copy.len() {
        let mut changed = copy.to_vec();
        changed[at] ^= 1;
        assert_eq!((leader.open_result(&changed), leader.open_result(&copy[..at])), (None, None));
    }
}

#[test]
fn heartbeats_and_notes_are_sent_only_when_they_have_news() {
    use prost::Message;
    let (mut repeats, second) = (repeats::Repeats::default(), Duration::from_secs(1));
    let message = |body| v1::FromPeer { body: Some(body), scope: "job".into() };
    let beat = |hungry| {
        let jobs = vec![v1::Inventory { job: "job".into(), hungry, ..Default::default() }];
        message(from_peer::Body::Heartbeat(v1::Heartbeat { jobs, unix_seconds: 1 }))
    };
    assert_eq!(
        [false, false, true, true].map(|it| repeats.is_news(second, &beat(it))),
        [true, false, true, false]
    );
    let note = |task, seconds| {
        let (running, time) = (
            vec![v1::Attempt { task, ..Default::default() }],
            v1::WorkerTime { note: seconds, ..Default::default() },
        );
        message(from_peer::Body::Note(
            v1::Note { running, time: Some(time), ..Default::default() }.encode_to_vec().into(),
        ))
    };
    let sent = [(1, 0), (1, 1), (2, 2), (2, 31), (2, 32)]
        .map(|(task, at)| repeats.is_news(second * at, &note(task, at.into())));
    assert_eq!(sent, [true, false, true, false, true]);
}

//! Dispatchers and monitors on a very large grid, on the shipped state machines of `covey-dispatch` and the shipped outbox.
//!
//! Time moves in ticks, and a packet crosses all its trunks within one. Peers come and go, and some offices lose their
//! uplinks for a minute. Each message that the hub gets is counted, and so is each that it would get without dispatchers.

mod peer;

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
    time::Duration,
};

use covey_core::{Moment, PeerKey, segments::Segment};
use covey_dispatch::{Hierarchy, Member, Root, Rules, TICK, TrunkAction, TrunkId};
use covey_proto::v1::{self, DispatchRole, from_peer, to_peer, update::Change};

use self::peer::{Peer, Session};
use crate::Churn;

/// Messages count from then on. Before that, the whole grid connects at once.
const WARM_UP: Duration = Duration::from_secs(15);
/// After the run, no peer leaves and no task ends for this long.
const COOL_DOWN: Duration = Duration::from_secs(40);
const CUT: Range<Moment> = Duration::from_secs(30)..Duration::from_secs(90);
/// A new session's hello and its probes, and the time until its segment is known.
const OPENING: (u64, Duration) = (4, Duration::from_secs(1));
/// A peer that cannot reach the hub has copied a result to its dispatchers by then.
const COPYING: Duration = Duration::from_secs(4);

pub struct Plan {
    /// The peers of each segment.
    pub segments: Vec<usize>,
    /// So many of the last segments lose their uplinks.
    pub cut: usize,
    pub rules: Rules,
    pub churn: Churn,
    /// The mean time after which a dispatcher or a monitor dies too. Churn alone hardly ever takes peers that are so stable.
    pub forwarder_life: Duration,
    /// The mean length of the one task that each peer runs at a time. With `None`, the grid is idle.
    pub task: Option<Duration>,
    pub length: Duration,
}

#[derive(Debug, Default)]
pub struct Outcome {
    /// Each packet counts as one, though many travel together, and so does a trunk's heartbeat.
    pub messages: u64,
    pub messages_without: u64,
    pub departures: u64,
    pub forwarder_departures: u64,
    pub dispatchers: usize,
    pub monitors: usize,
    pub results: usize,
    /// The results that reached the hub only as a dispatcher's copy.
    pub saved_by_copies: usize,
    /// Those that never reached it: because their peer died before it could copy them, and for any other reason.
    pub died_with_peer: usize,
    pub lost: usize,
}

/// The hub, or a peer by its number.
type End = Option<usize>;

struct Grid<'a> {
    plan: &'a Plan,
    now: Moment,
    rng: fastrand::Rng,
    root: Root,
    hierarchy: Hierarchy,
    /// All that have ever joined. Those that have left keep no state.
    peers: Vec<Peer>,
    numbers: BTreeMap<PeerKey, usize>,
    /// The other end of each of the hub's trunks.
    hub_trunks: BTreeMap<TrunkId, (End, TrunkId)>,
    /// The ends that have something to send.
    active: VecDeque<End>,
    /// Each result's peer and time, and whether it has come by itself and as a copy.
    results: Vec<(usize, Moment, [bool; 2])>,
    /// The peers whose updates the hub is saving.
    unsaved: BTreeMap<PeerKey, u64>,
    outcome: Outcome,
}

pub fn run(plan: &Plan, seed: u64) -> Outcome {
    let (now, hierarchy, peers, numbers, hub_trunks, active, results, unsaved, outcome) = Default::default();
    let (rng, root) = (fastrand::Rng::with_seed(seed), Root::new([1; 32], 1));
    let mut grid = Grid {
        plan,
        now,
        rng,
        root,
        hierarchy,
        peers,
        numbers,
        hub_trunks,
        active,
        results,
        unsaved,
        outcome,
    };
    for (segment, size) in plan.segments.iter().enumerate() {
        for _ in 0..*size {
            let life = plan.churn.session_under_way(&mut grid.rng);
            let age = life.mul_f64(grid.rng.f64());
            grid.join(segment, age, life - age);
        }
    }
    let mut counted = (0, 0);
    while grid.now < WARM_UP + plan.length + COOL_DOWN {
        grid.now += TICK;
        grid.tick();
        match grid.now {
            WARM_UP => (grid.outcome.messages, grid.outcome.messages_without) = (0, 0),
            now if now <= WARM_UP + plan.length => {
                counted = (grid.outcome.messages, grid.outcome.messages_without)
            }
            _ => {}
        }
    }
    let count = |role| grid.numbers.keys().filter(|peer| grid.root.role(**peer) == Some(role)).count();
    let missing = || grid.results.iter().filter(|(.., came)| *came == [false; 2]);
    let died_with_peer = missing()
        .filter(|(peer, made, _)| grid.peers[*peer].is_gone && grid.peers[*peer].dies < *made + COPYING)
        .count();
    Outcome {
        messages: counted.0,
        messages_without: counted.1,
        dispatchers: count(DispatchRole::Dispatcher),
        monitors: count(DispatchRole::Monitor),
        results: grid.results.len(),
        saved_by_copies: grid.results.iter().filter(|(.., came)| *came == [false, true]).count(),
        died_with_peer,
        lost: missing().count() - died_with_peer,
        ..grid.outcome
    }
}

impl Grid<'_> {
    fn join(&mut self, segment: usize, age: Duration, life: Duration) {
        let peer = Peer::new(
            self.peers.len(),
            segment,
            self.now.as_secs() as i64 - age.as_secs() as i64,
            self.now + life,
        );
        self.numbers.insert(peer.key, self.peers.len());
        self.peers.push(peer);
    }

    fn is_cut(&self, peer: usize) -> bool {
        CUT.contains(&self.now) && self.peers[peer].segment + self.plan.cut >= self.plan.segments.len()
    }

    fn tick(&mut self) {
        let is_running = self.now <= WARM_UP + self.plan.length;
        for number in 0..self.peers.len() {
            let peer = &mut self.peers[number];
            if is_running
                && peer.route.role() != DispatchRole::Worker
                && self.rng.f64() < TICK.div_duration_f64(self.plan.forwarder_life)
            {
                peer.dies = self.now;
            }
            if self.peers[number].is_gone {
                continue;
            } else if is_running && self.peers[number].dies <= self.now {
                self.replace(number);
            } else {
                self.tick_peer(number, is_running);
                self.deliver();
            }
        }
        self.tick_hub();
        self.deliver();
    }

    fn tick_hub(&mut self) {
        self.root.tick(self.now).into_iter().for_each(|peer| self.end_session(peer));
        for (peer, sequence) in std::mem::take(&mut self.unsaved) {
            self.root.send(
                self.now,
                peer,
                &v1::ToPeer { body: Some(to_peer::Body::Durable(sequence)), ..Default::default() },
                false,
            );
        }
        let orders =
            if self.now.subsec_millis() == 0 { self.hierarchy.poll_orders() } else { BTreeMap::new() };
        for (key, order) in orders {
            let number = self.numbers[&key];
            match self.root.tell(self.now, key, &order, self.rng.u64(..), |_| String::new()) {
                to_peer::Body::Redirect(redirect) if !self.is_cut(number) && !self.peers[number].is_gone => {
                    self.outcome.messages += 1;
                    self.root.handle_switch(self.now, key);
                    self.peers[number].redirect(self.now, *redirect);
                }
                to_peer::Body::Redirect(_) => {}
                route => {
                    _ = self.root.send(
                        self.now,
                        key,
                        &v1::ToPeer { body: Some(route), ..Default::default() },
                        false,
                    )
                }
            }
        }
        self.active.push_back(None);
    }

    fn end_session(&mut self, peer: PeerKey) {
        self.root.end_session(peer);
        self.hierarchy.forget(peer);
        self.unsaved.remove(&peer);
    }

    /// Half of the peers that go lose power, so that nobody is told.
    fn replace(&mut self, number: usize) {
        let (key, life) = (self.peers[number].key, self.plan.churn.session(&mut self.rng));
        self.outcome.departures += 1;
        self.outcome.messages_without += OPENING.0;
        self.outcome.forwarder_departures +=
            u64::from(self.root.role(key).is_some_and(|it| it != DispatchRole::Worker));
        if self.root.role(key).is_none() {
            self.end_session(key);
        }
        let is_silent = self.rng.f64() < self.plan.churn.crashes;
        self.drop_trunks(number, is_silent);
        self.peers[number].leave();
        self.join(self.peers[number].segment, Duration::ZERO, life);
    }

    fn drop_trunks(&mut self, number: usize, is_silent: bool) {
        for other in std::mem::take(&mut self.peers[number].trunks).into_values().filter(|_| !is_silent) {
            self.carry(Some(number), other, None);
        }
    }

    fn tick_peer(&mut self, number: usize, is_running: bool) {
        let (now, is_cut) = (self.now, self.is_cut(number));
        let peer = &mut self.peers[number];
        let task = self.plan.task.filter(|_| is_running && peer.has_work());
        if let Some(mean) = task
            && self.rng.f64() < TICK.div_duration_f64(mean)
        {
            self.outcome.messages_without += peer.end_task(self.results.len());
            self.results.push((number, now, [false; 2]));
        }
        let usual = peer.usual_messages(now, task.is_some());
        self.outcome.messages_without += if is_cut { 0 } else { usual };
        let key = peer.key;
        match &mut peer.session {
            Session::None | Session::Direct(_) if is_cut => {
                peer.session = Session::None;
                if self.root.role(key).is_none() {
                    self.hierarchy.forget(key);
                }
            }
            Session::None => {
                peer.begin_session(now);
                self.outcome.messages += OPENING.0;
                self.end_session(key);
            }
            Session::Direct(since) => {
                if now == *since + OPENING.1 {
                    let (segment, rules) = (Segment(peer.segment as u64), self.plan.rules);
                    self.hierarchy.set_member(
                        key,
                        Some(Member {
                            group: String::new(),
                            segment,
                            rules,
                            may_forward: true,
                            started: peer.started,
                        }),
                    );
                }
                let updates = Vec::from_iter(std::iter::from_fn(|| peer.poll_update()));
                self.outcome.messages += usual + updates.len() as u64;
                peer.outbox.handle_durable(u64::MAX);
                updates.into_iter().for_each(|update| self.handle_update(key, update));
            }
            Session::Redirected(_) => {
                peer.tick(now, task.is_some());
                self.active.push_back(Some(number));
            }
        }
        for (dispatcher, copies) in self.peers[number].poll_copies(now) {
            if let Some(holder) = self.admitting(&dispatcher, key) {
                copies.into_iter().for_each(|copy| self.peers[holder].outbox.hold(copy));
            }
        }
    }

    /// The forwarder's number, if it is there and takes the peer's ticket.
    fn admitting(&self, forwarder: &v1::Forwarder, peer: PeerKey) -> Option<usize> {
        let number = self.numbers[&covey_proto::peer_key(&forwarder.key).ok()?];
        covey_dispatch::is_valid_ticket(&self.peers[number].route, peer, &forwarder.ticket).then_some(number)
    }

    fn handle_update(&mut self, from: PeerKey, update: v1::Update) {
        self.unsaved.extend(self.root.role(from).map(|_| (from, update.sequence)));
        let (update, is_copy) = match update.change {
            Some(Change::Copy(copy)) => {
                (self.root.open_result(&copy).expect("a copy that a peer has sealed").1, true)
            }
            _ => (update, false),
        };
        if let Some(result) = peer::result_in(&update) {
            self.results[result].2[usize::from(is_copy)] = true;
        }
    }

    /// Carries packets until no end has any more.
    fn deliver(&mut self) {
        while let Some(end) = self.active.pop_front() {
            let now = self.now;
            let actions = match end {
                None => self.root.poll_actions(now),
                Some(number) => {
                    self.dial(number);
                    self.peers[number].node().map(|node| node.poll_actions(now)).unwrap_or_default()
                }
            };
            for action in actions {
                let (other, packets) = match action {
                    TrunkAction::Send(id, packets) => (self.trunks(end).get(&id).copied(), Some(packets)),
                    TrunkAction::Close(id) => (self.trunks(end).remove(&id), None),
                };
                other.into_iter().for_each(|other| self.carry(end, other, packets.clone()));
            }
            if let Some(number) =
                end.filter(|number| self.peers[*number].node().is_some_and(|node| node.is_over()))
            {
                self.peers[number].session = Session::None;
                self.drop_trunks(number, false);
            }
        }
    }

    fn trunks(&mut self, end: End) -> &mut BTreeMap<TrunkId, (End, TrunkId)> {
        match end {
            Some(number) => &mut self.peers[number].trunks,
            None => &mut self.hub_trunks,
        }
    }

    fn dial(&mut self, number: usize) {
        let (now, key) = (self.now, self.peers[number].key);
        while let Some(parent) = self.peers[number].node().and_then(|node| node.poll_dial(now)) {
            let other = match parent {
                None => (!self.is_cut(number)).then(|| (None, self.root.open_trunk(now, key))),
                Some(forwarder) => self
                    .admitting(&forwarder, key)
                    .and_then(|other| Some((Some(other), self.peers[other].node()?.handle_child(now, key)?))),
            };
            let own = self.peers[number].node().and_then(|node| node.handle_dial(now, other.is_some()));
            if let Some((own, (end, id))) = own.zip(other) {
                self.trunks(Some(number)).insert(own, (end, id));
                self.trunks(end).insert(id, (Some(number), own));
            }
        }
    }

    /// `None` closes the trunk.
    fn carry(&mut self, from: End, (to, id): (End, TrunkId), packets: Option<v1::Packets>) {
        let crosses_cut = from.xor(to).is_some_and(|peer| self.is_cut(peer));
        // A peer's new session numbers its trunks anew.
        if crosses_cut || self.trunks(to).get(&id).is_none_or(|(other, _)| *other != from) {
            return;
        }
        let has_news = packets.as_ref().is_none_or(|it| !it.packets.is_empty());
        match (to, packets) {
            (Some(number), packets) => self.peers[number].handle_packets(self.now, id, packets),
            (None, None) => self.root.handle_close(self.now, id),
            (None, Some(packets)) => {
                self.outcome.messages += packets.packets.len().max(1) as u64;
                for (peer, message) in self.root.handle_packets(self.now, id, packets) {
                    if let Some(from_peer::Body::Update(update)) = message.body {
                        self.handle_update(peer, update);
                    }
                }
            }
        }
        self.active.extend(has_news.then_some(to));
    }
}

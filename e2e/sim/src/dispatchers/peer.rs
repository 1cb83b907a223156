//! One peer of the large grid: what a nodelet and its worker would say, and the shipped code that sends it.

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use covey_core::{
    Digest, Input, JobId, Moment, Outbox, PeerKey, SpectrumId, TaskId, Update,
    tracker::{HEARTBEAT, IDLE_HEARTBEAT},
};
use covey_dispatch::{Node, TICK, TrunkId};
use covey_proto::v1::{self, from_peer::Body, to_peer, update::Change};
use prost::Message;

use super::End;

/// How often a worker says what it runs.
const NOTES: Duration = Duration::from_millis(250);
/// A node drops the heartbeats and notes that have no news. To save time, it is given those only this often.
const REPEAT_SECONDS: u64 = 5;
const JOB: &str = "job";

pub(super) enum Session {
    None,
    /// Since then.
    Direct(Moment),
    Redirected(Box<Node>),
}

pub(super) struct Peer {
    pub key: PeerKey,
    pub segment: usize,
    pub started: i64,
    pub dies: Moment,
    pub is_gone: bool,
    pub session: Session,
    pub route: v1::Route,
    results_key: Bytes,
    pub trunks: BTreeMap<TrunkId, (End, TrunkId)>,
    pub outbox: Outbox,
    /// How many tasks it has ended, and whether it has said so.
    ended: u64,
    has_news: bool,
}

fn task() -> TaskId {
    TaskId::whole(SpectrumId { epoch: 1, serial: 0 })
}

/// The number of the result that an update reports.
pub(super) fn result_in(update: &v1::Update) -> Option<usize> {
    let Some(Change::Note(note)) = &update.change else { return None };
    Some(v1::Note::decode(note.clone()).ok()?.endings.first()?.record.as_ref()?.task as usize)
}

impl Peer {
    pub fn new(number: usize, segment: usize, started: i64, dies: Moment) -> Self {
        let (is_gone, route, results_key, trunks, outbox, ended, has_news) = Default::default();
        let (key, session) = (PeerKey(Digest::of(&number.to_le_bytes())), Session::None);
        Self {
            key,
            segment,
            started,
            dies,
            is_gone,
            session,
            route,
            results_key,
            trunks,
            outbox,
            ended,
            has_news,
        }
    }

    pub fn leave(&mut self) {
        (self.is_gone, self.session, self.route, self.outbox) =
            (true, Session::None, Default::default(), Outbox::default());
    }

    /// It gets its first task once it has been redirected, a second or two after it has first reached the hub.
    pub fn has_work(&self) -> bool {
        !self.results_key.is_empty()
    }

    pub fn node(&mut self) -> Option<&mut Node> {
        if let Session::Redirected(node) = &mut self.session { Some(node) } else { None }
    }

    pub fn begin_session(&mut self, now: Moment) {
        (self.session, self.route) = (Session::Direct(now), Default::default());
        self.outbox.handle_session();
    }

    pub fn redirect(&mut self, now: Moment, redirect: v1::Redirect) {
        self.session =
            Session::Redirected(Node::new(now, self.key, &redirect).expect("the hub's own redirect").into());
        (self.route, self.results_key, self.has_news) =
            (redirect.route.unwrap_or_default(), redirect.results_key, true);
    }

    /// The heartbeats and notes that it would send in this tick, on a stream of its own.
    pub fn usual_messages(&self, now: Moment, is_busy: bool) -> u64 {
        let due = |period: Duration| {
            (now.as_millis() / period.as_millis() - (now - TICK).as_millis() / period.as_millis()) as u64
        };
        if is_busy { due(HEARTBEAT) + due(NOTES) } else { due(IDLE_HEARTBEAT) }
    }

    /// Reports the result, and the pool's task that has one number less. Returns how many messages those are.
    pub fn end_task(&mut self, result: usize) -> u64 {
        (self.ended, self.has_news) = (self.ended + 1, true);
        let ending = v1::Ending {
            record: Some(v1::Record { task: result as u64, ..Default::default() }),
            ..Default::default()
        };
        let note = v1::Note { endings: vec![ending], ..self.note() }.encode_to_vec().into();
        let checkpoint =
            Update::Checkpoint { id: task(), counter: self.ended, input: Input::Whole(Bytes::new()) };
        [Update::Note(note), checkpoint]
            .map(|update| self.outbox.push(JobId::new(JOB), update, Bytes::new()))
            .len() as u64
    }

    pub fn poll_update(&mut self) -> Option<v1::Update> {
        self.outbox.poll_update().map(|(sequence, job, update)| v1::Update::new(sequence, &job, update))
    }

    pub fn tick(&mut self, now: Moment, is_busy: bool) {
        let mut bodies = Vec::from_iter(std::iter::from_fn(|| self.poll_update()).map(Body::Update));
        let is_due = now.subsec_millis() == 0
            && (now.as_secs() + u64::from(self.key.0.0[0])).is_multiple_of(REPEAT_SECONDS);
        if std::mem::take(&mut self.has_news) || is_due && is_busy {
            let held = vec![v1::Holding { id: Some(task().into()), counter: self.ended }];
            let jobs = Vec::from_iter(is_busy.then(|| v1::Inventory {
                job: JOB.into(),
                held,
                ..Default::default()
            }));
            bodies.push(Body::Heartbeat(v1::Heartbeat { jobs, unix_seconds: now.as_secs() }));
            bodies.extend(is_busy.then(|| Body::Note(self.note().encode_to_vec().into())));
        }
        let Some(node) = self.node() else { return };
        node.tick(now);
        bodies
            .into_iter()
            .for_each(|body| node.send(now, &v1::FromPeer { body: Some(body), scope: JOB.into() }));
    }

    /// `None` is the trunk's end.
    pub fn handle_packets(&mut self, now: Moment, id: TrunkId, packets: Option<v1::Packets>) {
        let Some(node) = self.node() else { return };
        let Some(packets) = packets else { return node.handle_close(now, id) };
        for message in node.handle_packets(now, id, packets) {
            match message.body {
                Some(to_peer::Body::Durable(sequence)) => self.outbox.handle_durable(sequence),
                Some(to_peer::Body::Route(route)) => self.route = route,
                _ => {}
            }
        }
    }

    /// For each dispatcher, the results that it is to hold.
    pub fn poll_copies(&mut self, now: Moment) -> Vec<(v1::Forwarder, Vec<Bytes>)> {
        if self.route.dispatchers.is_empty() || self.node().is_some_and(|node| !node.is_stalled(now)) {
            return Vec::new();
        }
        let updates = std::iter::from_fn(|| self.outbox.poll_result())
            .map(|(job, update)| v1::Update::new(0, &job, update));
        let copies = Vec::from_iter(
            updates.flat_map(|it| covey_dispatch::seal_result(&self.results_key, self.key, &it)),
        );
        self.route
            .dispatchers
            .iter()
            .filter(|_| !copies.is_empty())
            .map(|it| (it.clone(), copies.clone()))
            .collect()
    }

    fn note(&self) -> v1::Note {
        v1::Note {
            slots: 1,
            running: vec![v1::Attempt { id: self.ended, ..Default::default() }],
            ..Default::default()
        }
    }
}

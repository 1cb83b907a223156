//! Leaving out the heartbeats and notes that tell the hub nothing new.
//!
//! On a stream of its own, a busy peer says several times a second what it holds and runs. A redirected session loses
//! no message and needs none to stay alive, so the hub can go by the last that it got.

use std::{collections::BTreeMap, time::Duration};

use covey_core::Moment;
use covey_proto::v1::{self, from_peer, to_peer, update::Change};
use prost::Message;

/// A note also has its tasks' running time, so the accounts lag by this much.
const NOTE_PERIOD: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(crate) struct Repeats {
    /// Those of the last heartbeat, without what adds up.
    inventories: Option<Vec<v1::Inventory>>,
    /// By job: what its last note said of the worker's state, and when.
    notes: BTreeMap<String, (v1::Note, Moment)>,
}

impl Repeats {
    pub fn is_news(&mut self, now: Moment, message: &v1::FromPeer) -> bool {
        match &message.body {
            Some(from_peer::Body::Heartbeat(heartbeat)) => self.handle_heartbeat(heartbeat),
            Some(from_peer::Body::Note(note)) => self.handle_note(now, &message.scope, note),
            Some(from_peer::Body::Update(v1::Update { job, change: Some(Change::Note(note)), .. })) => {
                self.handle_note(now, job, note);
                true
            }
            _ => true,
        }
    }

    /// The hub waits for a worker's word after it has changed its slots or its tasks, and for an inventory that it has asked for.
    pub fn handle_order(&mut self, message: &v1::ToPeer) {
        use to_peer::Body::{Assignment, Directive, Locate, Slots, Stop};
        match message.body {
            Some(Assignment(_) | Directive(_) | Slots(_) | Stop(_)) => _ = self.notes.remove(&message.job),
            Some(Locate(_)) => self.inventories = None,
            _ => {}
        }
    }

    fn handle_heartbeat(&mut self, heartbeat: &v1::Heartbeat) -> bool {
        let adds = |it: &v1::Inventory| {
            it.counters.as_ref().is_some_and(|counters| !counters.amounts.is_empty())
                || it.deposit.as_ref().is_some_and(|deposit| !deposit.items.is_empty())
        };
        let state = Some(heartbeat.jobs.iter().map(v1::Inventory::state).collect());
        self.notes.retain(|job, _| heartbeat.jobs.iter().any(|it| it.job == *job));
        std::mem::replace(&mut self.inventories, state) != self.inventories || heartbeat.jobs.iter().any(adds)
    }

    fn handle_note(&mut self, now: Moment, job: &str, note: &bytes::Bytes) -> bool {
        let Ok(v1::Note { slots, mut running, queued, generation, endings, declined, .. }) =
            Message::decode(note.clone())
        else {
            return true;
        };
        let has_output = running.iter().any(|attempt| !attempt.output.is_empty());
        running.iter_mut().for_each(|attempt| attempt.output.clear());
        let state =
            v1::Note { slots, running, queued, generation: generation.to_vec().into(), ..Default::default() };
        let is_known =
            self.notes.get(job).is_some_and(|(last, sent)| *last == state && now < *sent + NOTE_PERIOD);
        let is_news = !is_known || has_output || !endings.is_empty() || !declined.is_empty();
        if is_news {
            self.notes.insert(job.into(), (state, now));
        }
        is_news
    }
}

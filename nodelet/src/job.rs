//! This peer's part in one job: its worker, wired to the task pool and to gossip.

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use covey_core::{
    Bank, Moment, PeerKey, Update,
    gossip::Gossip,
    pool::{Effect, Pool, Progress, Ticket},
};
use covey_proto::{
    Malformed, counters,
    v1::{self, from_worker, peer_message, to_worker},
};

use crate::{
    links::{Directory, Links},
    uplink::Uplink,
    worker::{Recipe, Supplies, Worker},
};

const RESTART_DELAY: Duration = Duration::from_secs(1);
/// What all of a job's peers together deposit in its bank with each heartbeat, beside the essential items.
const DEPOSIT_BYTES: usize = 64 << 10;
/// The most that one heartbeat carries. Only a flood of essential items reaches it.
const LARGEST_DEPOSIT_BYTES: usize = 256 << 10;

pub(crate) struct Job {
    pub recipe: Recipe,
    pub pool: Pool,
    pub view: Directory,
    worker: Worker,
    gossip: Gossip,
    /// The best of what the worker has gossiped since the last heartbeat.
    deposit: Bank,
    pub lanes: Vec<u32>,
    /// What has been counted since the last heartbeat.
    counted: BTreeMap<String, u64>,
}

impl Job {
    pub fn start(me: PeerKey, recipe: Recipe, supplies: &Supplies) -> Self {
        Self {
            pool: Pool::new(me, fastrand::u64(..)),
            view: Directory::new(),
            worker: Worker::start(supplies.clone(), recipe.clone(), Duration::ZERO),
            gossip: Gossip::new(me, recipe.input),
            deposit: Bank::new(DEPOSIT_BYTES),
            lanes: Vec::new(),
            counted: BTreeMap::new(),
            recipe,
        }
    }

    pub fn is_life(&self, life: u64) -> bool {
        self.worker.life == life
    }

    pub fn set_lanes(&mut self, lanes: Vec<u32>) {
        self.lanes = lanes;
        self.worker.order(to_worker::Body::Lanes(v1::Lanes { lanes: self.lanes.clone() }));
    }

    pub fn change_view(&mut self, change: v1::ViewChange) -> Result<(), Malformed> {
        for key in change.left {
            self.view.remove(&covey_proto::peer_key(&key)?);
        }
        for member in change.joined {
            self.view.insert(covey_proto::peer_key(&member.key)?, member.address);
        }
        let peers = self.view.keys().copied().collect();
        self.pool.handle_view(&peers);
        self.gossip.handle_view(&peers);
        self.deposit.set_budget(DEPOSIT_BYTES / (peers.len() + 1));
        self.worker.order(to_worker::Body::Peers(peers.len() as u32));
        Ok(())
    }

    pub fn restart_worker(&mut self, supplies: &Supplies) {
        self.pool.handle_worker_crash();
        self.worker = Worker::start(supplies.clone(), self.recipe.clone(), RESTART_DELAY);
        self.worker.order(to_worker::Body::Peers(self.view.len() as u32));
        self.set_lanes(self.lanes.clone());
    }

    /// Returns whether the message brought a task.
    pub fn handle_peer(&mut self, from: PeerKey, body: peer_message::Body) -> Result<bool, Malformed> {
        let peer_message::Body::Batch(batch) = body else {
            let stolen = self.pool.handle_message(from, body.try_into()?);
            self.count(counters::STEALS, stolen.into());
            return Ok(stolen);
        };
        let items = self.gossip.handle_batch(batch.try_into()?);
        if !items.is_empty() {
            self.count(counters::ITEMS_RECEIVED, items.len() as u64);
            self.worker.gossip(v1::Items::new(self.recipe.input, items));
        }
        Ok(false)
    }

    pub fn handle_report(&mut self, report: from_worker::Body) -> Result<(), Malformed> {
        use from_worker::Body;
        match report {
            Body::Slots(slots) => self.pool.handle_progress(Progress::Slots(slots as usize)),
            Body::Split(v1::Split { ticket, kept, given }) => {
                self.pool.handle_progress(Progress::Split { ticket: Ticket(ticket), kept, given });
            }
            Body::Unsplittable(ticket) => self.pool.handle_progress(Progress::Unsplittable(Ticket(ticket))),
            Body::Spare(spare) => self.pool.handle_progress(Progress::Spare(spare as usize)),
            Body::Checkpoint(v1::Start { ticket, input }) => {
                self.pool.handle_progress(Progress::Checkpoint { ticket: Ticket(ticket), input });
            }
            Body::Closed(v1::Closed { ticket, result }) => {
                self.pool.handle_progress(Progress::Closed { ticket: Ticket(ticket), result });
            }
            Body::Returned(ticket) => self.pool.handle_progress(Progress::Returned(Ticket(ticket))),
            Body::Items(items) => {
                let items = items.about(self.recipe.input);
                items.iter().for_each(|item| self.deposit.insert(item));
                self.gossip.handle_local(items);
            }
            Body::Counters(counters) => {
                counters.amounts.iter().for_each(|(name, amount)| self.count(name, *amount))
            }
            Body::Chunk(_) | Body::Done(_) | Body::Refused(_) | Body::Answer(_) => {
                return Err(Malformed("report"));
            }
        }
        Ok(())
    }

    /// Carries out what the pool and gossip want done.
    pub fn act(&mut self, now: Moment, uplink: &mut Uplink, links: &Links) {
        let job = &self.recipe.job;
        let send = |peer, body| links.send(peer, v1::PeerMessage { job: job.to_string(), body: Some(body) });
        for effect in self.pool.poll_effects(now) {
            match effect {
                Effect::Report(update, base) => uplink.report(job, update, base),
                Effect::Send(peer, message) => send(peer, message.into()),
                Effect::Start(Ticket(ticket), input) => {
                    self.worker.order(to_worker::Body::Start(v1::Start { ticket, input }));
                }
                Effect::Split(Ticket(ticket)) => self.worker.order(to_worker::Body::Split(ticket)),
                Effect::Checkpoint(Ticket(ticket)) => self.worker.order(to_worker::Body::Checkpoint(ticket)),
                Effect::Cancel(Ticket(ticket)) => self.worker.order(to_worker::Body::Cancel(ticket)),
            }
        }
        self.gossip.poll_batches(now).into_iter().for_each(|(peer, batch)| send(peer, batch.into()));
    }

    pub fn deadline(&self) -> Option<Moment> {
        self.pool.poll_deadline().into_iter().chain(self.gossip.poll_deadline()).min()
    }

    pub fn inventory(&mut self) -> v1::Inventory {
        v1::Inventory {
            job: self.recipe.job.to_string(),
            held: self.pool.inventory().into_iter().map(Into::into).collect(),
            deposit: Some(v1::Items::new(self.recipe.input, self.deposit.withdraw(LARGEST_DEPOSIT_BYTES))),
            counters: Some(v1::Counters { amounts: std::mem::take(&mut self.counted) }),
        }
    }

    /// Kills the worker, and gives up its tasks.
    pub fn stop(self) -> Vec<(Update, Bytes)> {
        self.pool.release()
    }

    pub fn count(&mut self, name: &str, amount: u64) {
        let total = self.counted.entry(name.into()).or_default();
        *total = total.saturating_add(amount);
    }
}

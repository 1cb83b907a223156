//! The hub's part in a job's task pool: hearing what peers hold and have done, and granting what nobody holds.

use covey_core::{Digest, Holding, JobId, PeerKey, Update, tracker::Gap};
use covey_proto::{
    Malformed,
    v1::{self, to_peer::Body},
};

use super::{Jobs, Life};
use crate::state::{Context, Refusal, Urgency};

const BANK_ITEMS_PER_MESSAGE: usize = 4096;

impl Jobs {
    pub fn handle_update(
        &mut self,
        cx: &mut Context,
        peer: PeerKey,
        id: &JobId,
        update: Update,
    ) -> Result<(), Gap> {
        let Some((job, work)) = self.prepared_mut(id).filter(|(_, work)| work.tracker.results().is_none())
        else {
            return Ok(());
        };
        if let Update::Closed { id: task, .. } = &update {
            // A barred peer's word closes nothing.
            if job.barred.contains(&peer) {
                return Ok(());
            }
            if work.tracker.is_open(task)
                && let Some(log) = work.proof_log_mut()
            {
                log.closers.insert(peer);
            }
        }
        work.tracker.handle_update(cx.now, peer, update)?;
        self.review(cx, id);
        Ok(())
    }

    pub fn handle_inventory(
        &mut self,
        cx: &mut Context,
        peer: PeerKey,
        inventory: v1::Inventory,
    ) -> Result<(), Malformed> {
        let held: Vec<_> = inventory.held.into_iter().map(Holding::try_from).collect::<Result<_, _>>()?;
        let id = JobId::new(&inventory.job);
        if let Some(job) = self.job_mut(&id) {
            job.counters.merge(&inventory.counters.unwrap_or_default().amounts);
        }
        let Some((_, work)) = self.prepared_mut(&id).filter(|(job, _)| job.has_peer(peer)) else {
            // The peer was away when it lost the job.
            cx.send_about_job(peer, &id, Body::Stop(v1::Empty {}));
            return Ok(());
        };
        let deposit = inventory.deposit.unwrap_or_default().about(work.generation);
        if let Some(tasks) = work.splittable_mut() {
            deposit.iter().for_each(|item| tasks.bank.items.insert(item));
        }
        let must_shed = work.tracker.handle_hunger(peer, inventory.hungry, !held.is_empty());
        for task in work.tracker.handle_inventory(cx.now, peer, held) {
            cx.send_about_job(peer, &id, Body::Cancel(task.into()));
        }
        if must_shed {
            cx.send_about_job(peer, &id, Body::Shed(v1::Empty {}));
        }
        Ok(())
    }

    pub(in crate::state) fn send_grants(&mut self, cx: &mut Context) {
        for (job, work) in self.lives.values_mut().filter_map(Life::prepared_mut) {
            // A task that went from one failing peer to the next would look like the cause of their failures.
            let with_slots = job.slots().iter().filter(|(_, slots)| !slots.is_empty()).map(|(peer, _)| *peer);
            let (failing, sound): (Vec<_>, Vec<_>) = with_slots.partition(|peer| job.has_failed_on(*peer));
            for (peer, task) in
                work.tracker.poll_grants(cx.now, if sound.is_empty() { &failing } else { &sound })
            {
                cx.send_about_job(peer, &job.id, Body::Grant(task.into()));
            }
        }
    }

    /// What a worker that starts on the peer gets from the job's bank.
    pub fn bank_for(&self, peer: PeerKey, id: &JobId) -> Result<Vec<v1::Items>, Refusal> {
        let (_, work) = self
            .get(id)
            .and_then(Life::prepared)
            .filter(|(job, _)| job.has_peer(peer))
            .ok_or(Refusal::NoSuchJob)?;
        let items =
            Vec::from_iter(work.splittable().into_iter().flat_map(|tasks| tasks.bank.items.items().cloned()));
        let message = |items: &[_]| v1::Items::new(work.generation, items.to_vec());
        Ok(items.chunks(BANK_ITEMS_PER_MESSAGE).map(message).collect())
    }

    /// Answers and fragments are welcome even from a peer that has lost its slots since, as it may in a failover.
    pub fn require_participant(&self, peer: PeerKey, id: &JobId, generation: Digest) -> Result<(), Refusal> {
        let (job, work) = self.get(id).and_then(Life::prepared).ok_or(Refusal::NoSuchJob)?;
        if job.barred.contains(&peer) {
            return Err(Refusal::Barred(job.trouble.clone().unwrap_or_default()));
        }
        (job.participants.contains(&peer) && work.generation == generation)
            .then_some(())
            .ok_or(Refusal::NoSuchJob)
    }

    /// Returns all the log's blobs, or `None` if the job has ended or started over.
    pub fn extend_proof_log(
        &mut self,
        id: &JobId,
        generation: Digest,
        blob: Digest,
        bytes: u64,
    ) -> Option<&[Digest]> {
        let (_, work) = self.prepared_mut(id).filter(|(_, work)| work.generation == generation)?;
        let log = work.proof_log_mut()?;
        log.blobs.push(blob);
        log.bytes += bytes;
        Some(&log.blobs)
    }

    /// Stops the jobs whose proof logs have passed the quota. They go on once they are well below it.
    pub fn apply_proof_quota(&mut self, cx: &mut Context, quota: u64) {
        for (job, work) in self.lives.values_mut().filter_map(Life::prepared_mut) {
            let Some(log) = work.proof_log_mut() else { continue };
            let is_over = if log.is_over_quota { log.bytes >= quota / 10 * 9 } else { log.bytes > quota };
            if std::mem::replace(&mut log.is_over_quota, is_over) != is_over {
                cx.announce_job(&job.id);
                cx.reschedule(Urgency::Now);
            }
        }
    }
}

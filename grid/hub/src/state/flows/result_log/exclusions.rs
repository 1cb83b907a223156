//! Peers that a step does without, and the results that are withdrawn with a faulty one.

use bytes::Bytes;
use covey_core::PeerKey;
use covey_proto::v1;

use super::ResultLog;

impl ResultLog {
    /// With `is_faulty`, it also takes back every result that the peer worked on and nobody could check.
    pub fn exclude(&mut self, step: usize, (peer, name): (PeerKey, &str), reason: String, is_faulty: bool) {
        let tainted = self.unchecked.get(&(step, peer)).filter(|_| is_faulty).cloned().unwrap_or_default();
        let (step, peer, peer_name) = (step as u32, Bytes::from_owner(peer.0.0), String::from(name));
        for task in tainted.iter().flatten() {
            let mut record =
                v1::Record { step, task, accepted: true, peer_name: peer_name.clone(), ..Default::default() };
            record.set_verdict(v1::Verdict::Withdrawn);
            self.write(v1::Entry { record: Some(record), ..Default::default() });
        }
        let exclusion = v1::Exclusion { step, peer, peer_name, reason, is_faulty };
        self.write(v1::Entry { exclusion: Some(exclusion), ..Default::default() });
    }

    pub fn exclusions_of(&self, step: usize) -> impl Iterator<Item = &v1::Exclusion> {
        self.exclusions.iter().filter(move |it| it.step as usize == step)
    }

    pub fn excluded_from(&self, step: usize) -> impl Iterator<Item = PeerKey> {
        self.exclusions_of(step).flat_map(|it| covey_proto::peer_key(&it.peer))
    }

    /// How many of the step's peers were faulty. Each made it start over.
    pub fn restarts(&self, step: usize) -> u32 {
        self.exclusions_of(step).filter(|it| it.is_faulty).count() as u32
    }

    pub fn rests_on(&self, step: usize, peer: PeerKey) -> bool {
        self.unchecked.get(&(step, peer)).is_some_and(|tasks| !tasks.is_empty())
    }

    pub(super) fn apply_exclusions(&mut self, entry: &v1::Entry) {
        self.exclusions.extend(entry.exclusion.clone());
        // Whoever retries may have mended the peers.
        self.exclusions.retain(|it| entry.retry == 0 || it.is_faulty);
        let Some(record) = entry.record.as_ref().filter(|record| record.accepted) else { return };
        let (step, task) = (record.step as usize, record.task..record.task + 1);
        for peer in record.contributors.iter().flat_map(|key| covey_proto::peer_key(key)) {
            self.unchecked.entry((step, peer)).or_default().insert(task.clone());
        }
        if record.verdict() == v1::Verdict::Withdrawn {
            self.tallies[step].withdraw(record.task);
            self.unchecked
                .iter_mut()
                .filter(|((of, _), _)| *of == step)
                .for_each(|(_, tasks)| tasks.remove(task.clone()));
        }
    }
}

//! Conversions of the messages by which peers match tasks. Those from the wire check everything.

use bytes::Bytes;
use covey_core::{
    JobId, Resources, Side,
    matchmaking::pushing::{Load, MAX_EXCLUDED, MAX_HOPS, Push, Summary},
};

use crate::{Malformed, peer_key, v1};

/// Far more than any grid has, and far below what would overflow a sum.
const MAX_SUMMARY: f32 = 1e9;

impl From<Resources> for v1::Resources {
    fn from(Resources([gpus, cores, memory, disk]): Resources) -> Self {
        Self { gpus, cores, memory, disk }
    }
}

impl From<v1::Resources> for Resources {
    fn from(v1::Resources { gpus, cores, memory, disk }: v1::Resources) -> Self {
        Self::new(gpus, cores, memory, disk)
    }
}

impl From<Load> for v1::Load {
    fn from(Load { size, free, queued, beyond }: Load) -> Self {
        let (peers, spare) = beyond.iter().map(|it| (it.peers, it.spare)).unzip();
        Self { size: Some(size.into()), free: Some(free.into()), queued_cores: queued, peers, spare }
    }
}

impl TryFrom<v1::Load> for Load {
    type Error = Malformed;

    fn try_from(v1::Load { size, free, queued_cores, peers, spare }: v1::Load) -> Result<Self, Malformed> {
        let summaries = peers.into_iter().zip(spare).map(|(peers, spare)| Summary { peers, spare });
        let sound =
            summaries.filter(|it| (0.0..MAX_SUMMARY).contains(&it.peers) && it.spare.abs() < MAX_SUMMARY);
        let beyond: [_; Side::COUNT] = Vec::from_iter(sound).try_into().map_err(|_| Malformed("load"))?;
        let [size, free] = [size, free].map(|it| it.unwrap_or_default().into());
        Ok(Self { size, free, queued: queued_cores, beyond })
    }
}

impl From<Push> for v1::Push {
    fn from(Push { job, id, needs, excluded, visited, best }: Push) -> Self {
        let (best, best_spare) =
            best.map(|(peer, spare)| (Bytes::from_owner(peer.0.0), spare)).unwrap_or_default();
        Self { job: job.to_string(), id, needs: Some(needs.into()), excluded, visited, best, best_spare }
    }
}

impl TryFrom<v1::Push> for Push {
    type Error = Malformed;

    fn try_from(
        v1::Push { job, id, needs, excluded, visited, best, best_spare }: v1::Push,
    ) -> Result<Self, Malformed> {
        if excluded.len() > MAX_EXCLUDED || visited.len() > MAX_HOPS {
            return Err(Malformed("push"));
        }
        let best = (!best.is_empty()).then(|| peer_key(&best)).transpose()?.map(|peer| (peer, best_spare));
        Ok(Self {
            job: JobId::new(&job),
            id,
            needs: needs.unwrap_or_default().into(),
            excluded,
            visited,
            best,
        })
    }
}

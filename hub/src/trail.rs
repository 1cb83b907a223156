//! Keeping a job's trail: what its workers record of their work, in one order, for its check.
//!
//! A peer lets nothing that rests on a fragment go until that is durable. So the order here is one in
//! which every fragment comes after all that it uses, and no peer's death leaves a gap in it.

use std::{io, time::Duration};

use bytes::Bytes;
use covey_core::{Digest, JobId, PeerKey};
use covey_proto::v1::{self, to_worker};
use covey_sdk::host::Orders;
use prost::Message;
use tokio::{sync::oneshot, time::Instant};
use tonic::Status;

use crate::{Hub, state::Offer};

/// A trail's blob opens with this, whose last byte is the version, and then holds a `Fragments`.
const MAGIC: &[u8] = b"CVYTRL\0\x01";
/// Each blob is a write to the ledger. A trail gets its first at once, so that a short job waits for
/// nothing, and the others this far apart.
const PACE: (usize, Duration) = (2000, Duration::from_millis(200));

/// The default quota on a bucket, which has no free space to go by.
const BUCKET_QUOTA: u64 = 100 << 30;
const REVIEW: Duration = Duration::from_secs(5);

impl Hub {
    /// A job whose trail is as large as the room that is left has half of what it could have had.
    fn trail_quota(&self) -> u64 {
        self.0.trail_quota.or_else(|| self.blobs().room()).unwrap_or(BUCKET_QUOTA)
    }

    /// Lets the jobs that are at their quota go on once there is room.
    pub(crate) async fn keep_reviewing_trails(self) {
        loop {
            let quota = self.trail_quota();
            self.state().review_trails(quota);
            tokio::time::sleep(REVIEW).await;
        }
    }

    /// Returns once the fragments are durable.
    pub(crate) async fn append_to_trail(
        &self,
        peer: PeerKey,
        (id, topic): (JobId, Digest),
        mut fragments: Vec<v1::Fragment>,
    ) -> Result<(), Status> {
        fragments.iter_mut().for_each(|fragment| fragment.peer = Bytes::from_owner(peer.0.0));
        let (durable, confirmation) = oneshot::channel();
        if self.state().offer_fragments(&id, topic, Offer { fragments, durable }) {
            self.spawn(self.clone().write_trail(id, topic));
        }
        confirmation.await.map_err(|_| Status::unavailable("the hub did not keep the fragments"))
    }

    async fn write_trail(self, id: JobId, topic: Digest) {
        loop {
            let Some(offers) = self.state().take_fragments(&id, topic) else { return };
            let (start, fragments) =
                (Instant::now(), offers.iter().flat_map(|it| it.fragments.clone()).collect());
            let stored = self.store_fragments(v1::Fragments { fragments }).await;
            self.state().set_stall(&id, stored.as_ref().err());
            let Ok((blob, bytes)) = stored else { continue };
            // Queued under the lock, so that a removal's delete cannot come before this write.
            let record = |blobs: &[Digest]| (blobs.len(), self.0.journal.record_trail(&id, topic, blobs));
            let Some((length, durable)) = self.state().extend_trail(&id, topic, blob, bytes).map(record)
            else {
                return;
            };
            if durable.await.is_ok() {
                offers.into_iter().for_each(|offer| offer.durable.send(()).unwrap_or_default());
            }
            let quota = self.trail_quota();
            self.state().review_trails(quota);
            if length > PACE.0 {
                tokio::time::sleep_until(start + PACE.1).await;
            }
        }
    }

    async fn store_fragments(&self, fragments: v1::Fragments) -> io::Result<(Digest, u64)> {
        let (mut writer, mut bytes) = (self.blobs().writer()?, MAGIC.to_vec());
        fragments.encode(&mut bytes)?;
        writer.write(&bytes).await?;
        Ok((self.finish_blob(writer).await?, bytes.len() as u64))
    }

    /// Sends a trail to a worker, newest first.
    pub(crate) async fn send_trail(&self, blobs: &[Digest], orders: &mut Orders) -> io::Result<()> {
        for blob in blobs.iter().rev() {
            let bytes = self.blobs().load(*blob).await?;
            let content = bytes
                .strip_prefix(MAGIC)
                .ok_or_else(|| io::Error::other("a trail is of no known version"))?;
            for fragment in v1::Fragments::decode(bytes.slice_ref(content))?.fragments.into_iter().rev() {
                if !orders.send(to_worker::Body::Fragment(fragment)).await {
                    return Ok(());
                }
            }
        }
        orders.send(to_worker::Body::Fragment(v1::Fragment::default())).await;
        Ok(())
    }
}

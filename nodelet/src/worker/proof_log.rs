//! Sending a worker's proof log to the hub.
//!
//! A lemma or a closed task must not leave this peer before the part of the proof that derives it is durable.
//! So the worker's later reports wait until the hub has stored the fragments that came before them.

use std::time::Duration;

use bytes::Bytes;
use covey_proto::v1::{self, from_worker::Body};
use prost::Message;

use super::{WorkerContext, WorkerSpec};

/// How many reports may wait for the hub. Beyond that the worker blocks, and so sends fewer, larger fragments.
pub(super) const MAX_WAITING_REPORTS: usize = 32;
const RETRY: Duration = Duration::from_millis(500);

/// Takes the fragments of the proof log out of the reports, and returns once the hub has made them durable.
///
/// It retries for ever. A hub that refuses them for good also stops the job on this peer, which ends the retries.
pub(super) async fn store_fragments(context: &WorkerContext, spec: &WorkerSpec, reports: &mut Vec<Body>) {
    let fragment = |report| match report {
        Body::ProofLog(data) => Some(v1::Fragment { data, peer: Bytes::new() }),
        _ => None,
    };
    let fragments =
        Vec::from_iter(reports.extract_if(.., |it| matches!(it, Body::ProofLog(_))).filter_map(fragment));
    if fragments.is_empty() {
        return;
    }
    let parts = spec.upload_parts(v1::Fragments { fragments }.encode_to_vec().into());
    loop {
        if context.hub.client().await.extend_proof_log(context.paced(parts.clone())).await.is_ok() {
            return;
        }
        tokio::time::sleep(RETRY).await;
    }
}

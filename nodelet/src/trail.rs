//! Sending a worker's trail to the hub, and holding back what rests on it.

use std::time::Duration;

use bytes::Bytes;
use covey_proto::v1::{self, from_worker::Body};
use futures::{StreamExt, stream};
use prost::Message;

use crate::worker::{Recipe, Supplies};

/// The reports that wait together. A worker that has more stalls, and its fragments grow.
pub(crate) const REPORTS: usize = 32;
const RETRY: Duration = Duration::from_millis(500);

/// Takes the fragments out of the reports, and returns once they are durable.
///
/// If the hub refuses them for good, it also ends this peer's part in the job.
pub(crate) async fn secure(supplies: &Supplies, recipe: &Recipe, reports: &mut Vec<Body>) {
    let fragment = |report| match report {
        Body::Trail(data) => Some(v1::Fragment { data, peer: Bytes::new() }),
        _ => None,
    };
    let fragments =
        Vec::from_iter(reports.extract_if(.., |it| matches!(it, Body::Trail(_))).filter_map(fragment));
    if fragments.is_empty() {
        return;
    }
    let parts = recipe.parts_of(v1::Fragments { fragments }.encode_to_vec().into());
    loop {
        let links = supplies.links.clone();
        let paced = stream::iter(parts.clone()).then(move |part| {
            let links = links.clone();
            async move { (links.meter().pace(part.data.len()).await, part).1 }
        });
        if supplies.hub().await.extend_trail(paced).await.is_ok() {
            return;
        }
        tokio::time::sleep(RETRY).await;
    }
}

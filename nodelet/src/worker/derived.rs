//! Carrying a job's derived inputs from the worker that made them to the hub, and from there to every worker.
//!
//! They only save work. So one that cannot be uploaded is given up, and a newer one of its kind always takes its place.
//! The increments of a job whose input grows travel the same way, but the worker gets all of them, in their order.

use std::{collections::BTreeMap, convert::Infallible, future::pending, io, time::Duration};

use bytes::Bytes;
use covey_proto::{DERIVED_KINDS, v1};
use futures::{TryStreamExt, future::join_all};
use prost::Message;
use tokio::{
    sync::{mpsc, watch},
    time::sleep,
};
use tonic::Code;

use super::{WorkerContext, WorkerSpec};
use crate::input::Input;

const RETRY: Duration = Duration::from_millis(500);
/// An upload is given up once its pauses have doubled to this.
const LONGEST_RETRY: Duration = Duration::from_secs(30);

/// The derived inputs that the worker has reported and the hub does not have yet, by their kinds.
pub(super) type Unsent = watch::Sender<BTreeMap<u32, Bytes>>;

pub(super) fn queue(unsent: &Unsent, v1::Derived { kind, body }: v1::Derived) {
    if kind < DERIVED_KINDS {
        unsent.send_modify(|all| _ = all.insert(kind, body));
    }
}

pub(super) async fn upload_all(context: &WorkerContext, spec: &WorkerSpec, unsent: &Unsent) -> Infallible {
    let (mut changes, mut pause) = (unsent.subscribe(), RETRY);
    loop {
        let first = changes.borrow_and_update().first_key_value().map(|(kind, body)| (*kind, body.clone()));
        let Some((kind, body)) = first else {
            changes.changed().await.ok();
            continue;
        };
        let parts = spec.upload_parts(v1::Derived { kind, body: body.clone() }.encode_to_vec().into());
        match context.hub.client().await.submit_derived(context.paced(parts)).await {
            Err(status) if status.code() != Code::InvalidArgument && pause < LONGEST_RETRY => {
                sleep(pause).await;
                pause *= 2;
            }
            outcome => {
                outcome
                    .inspect_err(|status| {
                        tracing::warn!(why = status.message(), "a derived input is given up")
                    })
                    .ok();
                unsent.send_modify(|all| all.retain(|_, waiting| waiting.as_ptr() != body.as_ptr()));
                pause = RETRY;
            }
        }
    }
}

/// Sends the worker each derived input that the hub names.
pub(super) async fn download_all(
    context: &WorkerContext,
    named: &watch::Receiver<Vec<v1::DerivedBlob>>,
    worker: mpsc::Sender<v1::Derived>,
) -> Infallible {
    let latest = join_all((0..DERIVED_KINDS).map(|kind| follow(context, kind, named.clone(), &worker)));
    tokio::join!(latest, follow_increments(context, named.clone(), &worker));
    pending().await
}

async fn follow_increments(
    context: &WorkerContext,
    mut named: watch::Receiver<Vec<v1::DerivedBlob>>,
    worker: &mpsc::Sender<v1::Derived>,
) -> Option<Infallible> {
    let mut kind = DERIVED_KINDS;
    loop {
        let next = |all: &Vec<v1::DerivedBlob>| all.iter().find(|blob| blob.kind == kind).cloned();
        let blob = next(&*named.wait_for(|all| next(all).is_some()).await.ok()?)?;
        match deliver(context, &blob, worker).await {
            Ok(()) => kind += 1,
            // The hub drops one that is lost, and the job's caller then sends it again.
            Err(_) => sleep(RETRY).await,
        }
    }
}

async fn follow(
    context: &WorkerContext,
    kind: u32,
    mut named: watch::Receiver<Vec<v1::DerivedBlob>>,
    worker: &mpsc::Sender<v1::Derived>,
) {
    let latest = |all: &[v1::DerivedBlob]| all.iter().find(|blob| blob.kind == kind).cloned();
    loop {
        let current = latest(&named.borrow());
        let deliver = async {
            let mut pause = RETRY;
            while let Some(blob) = &current
                && let Err(error) = deliver(context, blob, worker).await
            {
                tracing::warn!(%error, "the worker goes on without a derived input for now");
                sleep(pause).await;
                pause = pause.saturating_mul(2);
            }
            pending::<Infallible>().await
        };
        tokio::select! {
            is_stopped = async { named.wait_for(|all| latest(all) != current).await.is_err() } => if is_stopped {
                return;
            },
            never = deliver => match never {},
        }
    }
}

async fn deliver(
    context: &WorkerContext,
    blob: &v1::DerivedBlob,
    worker: &mpsc::Sender<v1::Derived>,
) -> io::Result<()> {
    let input = Input::of_blob(covey_proto::digest(&blob.digest).map_err(io::Error::other)?, blob.bytes);
    let body = context.fetcher.read(&input).await?.try_collect::<Vec<_>>().await?.concat().into();
    worker.send(v1::Derived { kind: blob.kind, body }).await.ok();
    context.fetcher.seed(&input).await;
    Ok(())
}

//! Checking a task's result before it counts, for the steps that ask for that.

use std::{collections::VecDeque, io, sync::Arc};

use bytes::Bytes;
use covey_core::Digest;
use covey_proto::{
    MAX_AUXILIARY_BYTES,
    v1::{self, open::Operation},
};
use futures::TryStreamExt;
use prost::Message;
use tokio::sync::{Mutex, Semaphore};

use super::{
    Driver,
    workers::{Call, Failure},
};
use crate::{
    JobSpec,
    state::{Finding, ResultCheck},
};

/// How many results are checked at once. A task has at most one waiting from each peer.
const CHECKERS: usize = 2;
/// A longer result takes long to check, so it takes its turn with the proof logs.
const LONG_RESULT_BYTES: u64 = 4 << 20;
/// For so many steps, the list of the tasks' inputs is kept in memory.
const KEPT_LISTS: usize = 8;

pub(super) struct ResultChecker {
    turns: Semaphore,
    /// The one that was read last comes first.
    lists: Mutex<VecDeque<(Digest, Arc<[v1::File]>)>>,
}

impl Default for ResultChecker {
    fn default() -> Self {
        Self { turns: Semaphore::new(CHECKERS), lists: Mutex::default() }
    }
}

pub(super) async fn run(driver: Driver, check: ResultCheck) {
    let is_long = check.result.as_ref().is_ok_and(|result| result.bytes > LONG_RESULT_BYTES);
    let turns = if is_long { &driver.workers.proof_checkers } else { &driver.result_checker.turns };
    let _turn = turns.acquire().await;
    if driver.read(|state| state.has_generation(&check.job, check.generation)) {
        let finding = examine(&driver, &check).await;
        driver.update(|state| state.handle_finding(&check, finding));
    }
}

async fn examine(driver: &Driver, check: &ResultCheck) -> Finding {
    let result = match &check.result {
        Ok(data) => data,
        Err(why) => return Finding::Wrong(why.clone()),
    };
    let Ok((start, bytes)) = read_start(driver, result).await else { return Finding::Unreadable };
    let input = input_of(driver, &check.inputs, check.task).await;
    let Some(input) = input.filter(|_| bytes <= MAX_AUXILIARY_BYTES) else { return Finding::NotRefuted };
    let spec = &JobSpec { auxiliary: result.blob(), ..check.spec.clone() };
    let call = Call { spec, operation: Operation::Confirm(result.inline.clone()), input, proof_log: &[] };
    match driver.workers.run(&call).await {
        Ok(_) => Finding::Confirmed(!check.kept_start.is_empty() && start.starts_with(&check.kept_start)),
        Err(Failure::Refused(why)) => Finding::Wrong(why),
        Err(_) => Finding::NotRefuted,
    }
}

/// The first chunk of a result that is whole, and the result's size.
async fn read_start(driver: &Driver, result: &v1::Data) -> io::Result<(Bytes, u64)> {
    let Some(blob) = result.blob() else { return Ok((result.inline.clone(), 0)) };
    let start = driver.store.read_verified(blob).await?.try_next().await?;
    Ok((start.unwrap_or_default(), driver.store.blobs.size(blob)?))
}

/// A task's entry in the list of its step's inputs. `None` if the list cannot be read.
pub(super) async fn input_of(driver: &Driver, list: &v1::Data, task: u64) -> Option<v1::Data> {
    read_list(driver, list).await.ok()?.get(task as usize)?.data.clone()
}

async fn read_list(driver: &Driver, list: &v1::Data) -> io::Result<Arc<[v1::File]>> {
    let (mut lists, name) = (driver.result_checker.lists.lock().await, list.fingerprint());
    if let Some((_, files)) = lists.iter().find(|(known, _)| *known == name) {
        return Ok(files.clone());
    }
    let files = Arc::<[_]>::from(v1::Files::decode(driver.store.load(list).await?)?.files);
    lists.push_front((name, files.clone()));
    lists.truncate(KEPT_LISTS);
    Ok(files)
}

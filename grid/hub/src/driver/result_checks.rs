//! Checking a task's result before it counts, for the steps that ask for that.

use std::{collections::VecDeque, io, sync::Arc};

use covey_core::Digest;
use covey_proto::v1::{self, open::Operation};
use prost::Message;
use tokio::sync::{Mutex, Semaphore};

use super::{
    Driver,
    workers::{Call, Failure},
};
use crate::state::{Finding, ResultCheck};

/// How many results are checked at once. A task has at most one waiting from each peer.
const CHECKERS: usize = 2;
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
    let _turn = driver.result_checker.turns.acquire().await;
    if driver.read(|state| state.has_generation(&check.job, check.generation)) {
        let finding = examine(&driver, &check).await;
        driver.update(|state| state.handle_finding(&check, finding));
    }
}

async fn examine(driver: &Driver, check: &ResultCheck) -> Finding {
    let result = match &check.result {
        Ok(data) => driver.store.load(data).await,
        Err(why) => return Finding::Wrong(why.clone()),
    };
    let Ok(result) = result else { return Finding::Unreadable };
    let Some(input) = input_of(driver, &check.inputs, check.task).await else {
        return Finding::NotRefuted;
    };
    let call = Call { spec: &check.spec, operation: Operation::Confirm(result), input, proof_log: &[] };
    match driver.workers.run(&call).await {
        Err(Failure::Refused(why)) => Finding::Wrong(why),
        // Whoever fetches the result checks it again, so a check that could not run need not hold it up.
        _ => Finding::NotRefuted,
    }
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

//! Carrying out PeerOperations. A journal on disk ensures that each runs at most once, even across restarts.

use std::{collections::VecDeque, io, path::PathBuf, sync::Mutex, time::Duration};

use covey_host::Supervisor;
use covey_proto::{
    MAX_OUTPUT_BYTES,
    v1::{self, peer_operation::Action},
};
use covey_store::record::{self, Record};
use serde::{Deserialize, Serialize};
use tokio::{sync::broadcast, task::spawn_blocking, time::timeout};

use crate::{Host, Request, ask, input::InputCache, placement::ModuleRunner};

pub(crate) const FILE: &str = "operations.json";
const SCRIPT_TIMEOUT: Duration = Duration::from_secs(600);
/// Clearing the cache while work runs spares files as recent as this. They may be outputs that the hub lacks.
const IN_USE: Duration = Duration::from_secs(3600);
/// How many results the journal keeps. The hub sends the next operation only once the last result is in a
/// status, so a few are enough.
const REMEMBERED: usize = 16;

/// Access to the nodelet's own log.
#[derive(Clone, Copy)]
pub struct Logs {
    pub set_level: fn(&str) -> io::Result<()>,
    /// Returns the last lines of the log.
    pub recent: fn() -> String,
}

#[derive(Clone, Serialize, Deserialize)]
struct Done {
    id: String,
    succeeded: bool,
    output: String,
}

/// The latest results, newest first, for each [`Queue`].
#[derive(Default, Serialize, Deserialize)]
struct Journal {
    results: [VecDeque<Done>; 2],
}

impl Record for Journal {
    const VERSION: u32 = 2;
    const REMEDY: &str = "an operation that is still open may be carried out again";
}

/// Operations of one queue run one at a time. Scripts have their own, so that a long one holds up nothing else.
#[derive(Clone, Copy)]
enum Queue {
    Scripts = 0,
    Others = 1,
}

pub(crate) struct Operations {
    folder: PathBuf,
    logs: Logs,
    supervisor: Supervisor,
    modules: ModuleRunner,
    cache: InputCache,
    journal: Mutex<Journal>,
    /// One lock for each [`Queue`].
    queue_locks: [tokio::sync::Mutex<()>; 2],
    cancelled: broadcast::Sender<String>,
}

impl Operations {
    pub fn open(host: &Host, supervisor: Supervisor, modules: ModuleRunner, cache: InputCache) -> Self {
        let journal = record::load(&host.folder.join(FILE)).inspect_err(|error| tracing::warn!("{error}"));
        let journal = Mutex::new(journal.ok().flatten().unwrap_or_default());
        Self {
            folder: host.folder.clone(),
            logs: host.logs,
            supervisor,
            modules,
            cache,
            journal,
            queue_locks: Default::default(),
            cancelled: broadcast::Sender::new(REMEMBERED),
        }
    }

    /// Returns `None` if the operation is cancelled, or is itself a cancellation.
    pub async fn perform(&self, operation: v1::PeerOperation) -> Option<v1::OperationResult> {
        if let Some(Action::Cancel(_)) = operation.action {
            return self.cancelled.send(operation.id).ok().and(None);
        }
        let (id, mut cancelled) = (operation.id.clone(), self.cancelled.subscribe());
        tokio::select! {
            result = self.perform_once(operation) => Some(result),
            () = async { while cancelled.recv().await.as_ref() != Ok(&id) {} } => None,
        }
    }

    async fn perform_once(&self, v1::PeerOperation { id, action }: v1::PeerOperation) -> v1::OperationResult {
        let queue = if matches!(action, Some(Action::RunModule(_))) { Queue::Scripts } else { Queue::Others };
        let _guard = self.queue_locks[queue as usize].lock().await;
        let known = self.journal().results[queue as usize].iter().find(|done| done.id == id).cloned();
        let done = |outcome: io::Result<String>| {
            let (succeeded, mut output) =
                (outcome.is_ok(), outcome.unwrap_or_else(|error| error.to_string()));
            output.truncate(output.floor_char_boundary(MAX_OUTPUT_BYTES));
            Done { id: id.clone(), succeeded, output }
        };
        let Done { id, succeeded, output } = match known {
            Some(known) => known,
            None => {
                tracing::info!(id, ?action, "carrying out an operation");
                // This is journalled first, and stays the result if the nodelet dies before the action ends.
                let cut_short = done(Err(io::Error::other("The nodelet stopped while it carried this out.")));
                let result = done(
                    async {
                        self.remember(queue, cut_short)?;
                        self.act(action).await
                    }
                    .await,
                );
                self.remember(queue, result.clone()).ok();
                result
            }
        };
        v1::OperationResult { id, succeeded, output }
    }

    async fn act(&self, action: Option<Action>) -> io::Result<String> {
        match action.ok_or_else(|| io::Error::other("This nodelet is too old for the action: upgrade it."))? {
            Action::SetLogLevel(level) => {
                (self.logs.set_level)(&level).map(|()| format!("It logs at {level} until it restarts."))
            }
            Action::Cancel(_) => Ok(String::new()),
            Action::ClearCache(_) => {
                let spared = if self.supervisor.is_busy() { IN_USE } else { Duration::ZERO };
                let cache = self.cache.clone();
                let clear = move || (cache.reserved_within(0), cache.blobs.evict(spared)).1;
                Ok(format!("Files removed: {}.", spawn_blocking(clear).await??))
            }
            Action::CollectDiagnostics(_) => {
                let (folder, version) = (self.folder.clone(), env!("CARGO_PKG_VERSION"));
                let status =
                    spawn_blocking(move || ask(&folder, Request::Status)).await??.unwrap_or_default();
                Ok(format!("Version:   {version}\n{status}\n{}", (self.logs.recent)()))
            }
            Action::RunModule(script) => {
                let late =
                    |_| io::Error::other(format!("It did not end within {} s.", SCRIPT_TIMEOUT.as_secs()));
                timeout(SCRIPT_TIMEOUT, self.modules.run_script(script)).await.map_err(late)?
            }
        }
    }

    fn remember(&self, queue: Queue, done: Done) -> io::Result<()> {
        let mut journal = self.journal();
        journal.results[queue as usize].retain(|earlier| earlier.id != done.id);
        journal.results[queue as usize].push_front(done);
        journal.results[queue as usize].truncate(REMEMBERED);
        record::save(&self.folder.join(FILE), &*journal)
    }

    fn journal(&self) -> std::sync::MutexGuard<'_, Journal> {
        self.journal.lock().expect("a panic ends the process")
    }
}

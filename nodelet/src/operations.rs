//! Carrying out the operator's operations, each at most once, whatever restarts meanwhile.

use std::{collections::VecDeque, io, path::PathBuf, sync::Mutex, time::Duration};

use covey_proto::{
    MAX_OUTPUT_BYTES,
    v1::{self, peer_operation::Action},
};
use covey_store::record::{self, Record};
use serde::{Deserialize, Serialize};
use tokio::{sync::broadcast, task::spawn_blocking, time::timeout};

use crate::{Host, Request, ask, estate::Estate, worker::Supplies};

pub(crate) const FILE: &str = "operations.json";
const SCRIPT_TIME: Duration = Duration::from_secs(600);
/// While work runs, files as recent as this may be outputs that the hub has yet to take.
const IN_USE: Duration = Duration::from_secs(3600);
/// The hub moves on only once a result is in its operation's status, so a few are enough.
const REMEMBERED: usize = 16;

/// The process's log.
#[derive(Clone, Copy)]
pub struct Logs {
    pub set_level: fn(&str) -> io::Result<()>,
    /// The last lines.
    pub recent: fn() -> String,
}

#[derive(Clone, Serialize, Deserialize)]
struct Done {
    id: String,
    succeeded: bool,
    output: String,
}

/// The latest results of scripts, and of all else.
#[derive(Default, Serialize, Deserialize)]
struct Journal {
    results: [VecDeque<Done>; 2],
}

impl Record for Journal {
    const VERSION: u32 = 2;
    const REMEDY: &str = "an operation that is still open may be carried out again";
}

pub(crate) struct Operations {
    folder: PathBuf,
    logs: Logs,
    estate: Estate,
    supplies: Supplies,
    journal: Mutex<Journal>,
    /// A long script holds up only other scripts.
    turns: [tokio::sync::Mutex<()>; 2],
    cancelled: broadcast::Sender<String>,
}

impl Operations {
    pub fn open(host: &Host, estate: Estate, supplies: Supplies) -> Self {
        let journal = record::load(&host.folder.join(FILE)).inspect_err(|error| tracing::warn!("{error}"));
        let journal = Mutex::new(journal.ok().flatten().unwrap_or_default());
        Self {
            folder: host.folder.clone(),
            logs: host.logs,
            estate,
            supplies,
            journal,
            turns: Default::default(),
            cancelled: broadcast::Sender::new(REMEMBERED),
        }
    }

    /// `None` if it is cancelled, or is itself a cancellation.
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
        let queue = usize::from(!matches!(action, Some(Action::RunModule(_))));
        let _turn = self.turns[queue].lock().await;
        let known = self.journal().results[queue].iter().find(|done| done.id == id).cloned();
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
                let spared = if *self.estate.site.occupied.borrow() { IN_USE } else { Duration::ZERO };
                let cache = self.supplies.shelf.cache.clone();
                Ok(format!("Files removed: {}.", spawn_blocking(move || cache.evict(spared)).await??))
            }
            Action::CollectDiagnostics(_) => {
                let (folder, version) = (self.folder.clone(), env!("CARGO_PKG_VERSION"));
                let status =
                    spawn_blocking(move || ask(&folder, Request::Status)).await??.unwrap_or_default();
                Ok(format!("Version:   {version}\n{status}\n{}", (self.logs.recent)()))
            }
            Action::RunModule(script) => {
                let late =
                    |_| io::Error::other(format!("It did not end within {} s.", SCRIPT_TIME.as_secs()));
                timeout(SCRIPT_TIME, self.estate.run_script(&self.supplies, script)).await.map_err(late)?
            }
        }
    }

    fn remember(&self, queue: usize, done: Done) -> io::Result<()> {
        let mut journal = self.journal();
        journal.results[queue].retain(|earlier| earlier.id != done.id);
        journal.results[queue].push_front(done);
        journal.results[queue].truncate(REMEMBERED);
        record::save(&self.folder.join(FILE), &*journal)
    }

    fn journal(&self) -> std::sync::MutexGuard<'_, Journal> {
        self.journal.lock().expect("a panic ends the process")
    }
}

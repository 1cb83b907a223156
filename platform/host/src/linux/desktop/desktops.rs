//! The signal `desktop`, which shows the owner at a graphical session, and the lock that keeps the machine awake.

use std::{
    collections::{BTreeMap, BTreeSet},
    os::fd::OwnedFd,
    time::Duration,
};

use tokio::time::{Instant, timeout};

use super::{Display, Logind, Reading, Session, Watcher, judge};
use crate::{Probe, Verdict, probe::TIMEOUT};

/// How long to wait before logind is tried again, after it has failed.
const RETRY_AFTER: Duration = Duration::from_secs(60);
/// How often to look for displays that are new. Until a session's display is found, the session counts as in use.
const SEARCH: Duration = Duration::from_secs(15);

#[derive(Default)]
pub struct Desktops {
    /// The connection, or why there is none, and when it was tried.
    logind: Option<(Result<Logind, String>, Instant)>,
    search: Probe<BTreeSet<Display>>,
    /// When displays were last looked for, and the `idleAfter` of their watchers.
    searched: Option<(Instant, Duration)>,
    watchers: BTreeMap<Display, Watcher>,
    /// The locks that keep the machine awake, why one was refused, and when they were asked for.
    awake: Option<(Vec<OwnedFd>, Option<String>, Instant)>,
}

impl Desktops {
    /// It fails if neither logind nor any display can be asked.
    pub async fn judge(&mut self, idle_after: Duration) -> Result<Verdict, String> {
        let (readings, sessions) = (self.readings(idle_after).await, self.sessions().await);
        match sessions {
            Err(why) if readings.iter().all(|it| it.has_input.is_err()) => {
                Err([why].into_iter().chain(judge(&[], &readings).trouble).collect::<Vec<_>>().join(", and "))
            }
            sessions => Ok(judge(&sessions.unwrap_or_default(), &readings)),
        }
    }

    async fn readings(&mut self, idle_after: Duration) -> Vec<Reading> {
        if self.searched.take_if(|(_, was)| *was != idle_after).is_some() {
            self.watchers.clear();
        }
        if self.searched.is_none_or(|(when, _)| when.elapsed() >= SEARCH)
            && let Some(displays) = self.search.read(Display::find_all).await
        {
            self.searched = Some((Instant::now(), idle_after));
            let mut old = std::mem::take(&mut self.watchers);
            for display in displays {
                // One that has failed is tried again, and keeps its reason until the new watcher has answered.
                let watcher = match old.remove(&display) {
                    Some(watcher) if !watcher.has_ended() => Some(watcher),
                    ended => Watcher::start(&display, idle_after, ended.map(|it| it.read().has_input)),
                };
                self.watchers.extend(watcher.map(|watcher| (display, watcher)));
            }
        }
        self.watchers.values().map(Watcher::read).collect()
    }

    async fn sessions(&mut self) -> Result<Vec<Session>, String> {
        let logind = self.logind().await?;
        // A busy desktop may be slow once, so only an error drops the connection.
        in_time(async {
            logind
                .sessions()
                .await
                .inspect_err(|error| self.logind = Some((Err(error.to_string()), Instant::now())))
        })
        .await
    }

    async fn logind(&mut self) -> Result<Logind, String> {
        self.logind.take_if(|(connected, since)| connected.is_err() && since.elapsed() >= RETRY_AFTER);
        match &self.logind {
            Some((connected, _)) => connected.clone(),
            None => self.logind.insert((in_time(Logind::connect()).await, Instant::now())).0.clone(),
        }
    }

    /// Takes or releases the locks that keep the machine awake. Returns why one cannot be taken.
    pub async fn keep_awake(&mut self, wanted: bool) -> Option<String> {
        let is_due = |(_, refusal, since): &(_, Option<_>, Instant)| {
            refusal.is_some() && since.elapsed() >= RETRY_AFTER
        };
        if !wanted {
            self.awake = None;
        } else if self.awake.as_ref().is_none_or(is_due) {
            let taken = async { in_time(self.logind().await?.keep_awake()).await }.await;
            let (locks, refusal) = taken.unwrap_or_else(|why| (Vec::new(), Some(why)));
            self.awake = Some((locks, refusal, Instant::now()));
        }
        self.awake.as_ref()?.1.clone()
    }
}

async fn in_time<T>(call: impl Future<Output = zbus::Result<T>>) -> Result<T, String> {
    timeout(TIMEOUT, call).await.map_err(|_| "it does not answer")?.map_err(|error| error.to_string())
}

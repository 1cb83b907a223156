//! The objects of one kind, kept current by a watch.

use std::{
    fmt::Debug,
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::TryStreamExt;
use kube::{
    Api, Resource, ResourceExt,
    runtime::{
        WatchStreamExt,
        reflector::{self, Store, store::Writer},
        watcher::{self, Event, watcher},
    },
};
use serde::de::DeserializeOwned;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

const FIRST_LISTING: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_secs(1);
const RETRY_FORBIDDEN: Duration = Duration::from_secs(30);
/// A watch that is back within this time is not worth a warning.
const GRACE: Duration = Duration::from_secs(3);

pub trait Kind:
    Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static
{
}

impl<K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static> Kind for K {}

#[derive(Clone, Copy)]
enum State {
    Current,
    Forbidden,
    StaleSince(Instant),
}

pub struct Watched<K: Kind> {
    store: Store<K>,
    state: watch::Receiver<State>,
}

impl<K: Kind> Watched<K> {
    /// Watches through the first of `apis` that the user may list. `note` sees each object whenever it changes.
    pub(super) async fn start(
        apis: Vec<Api<K>>,
        mut restarts: watch::Receiver<()>,
        note: impl Fn(&K) + Send + Sync + 'static,
    ) -> Self {
        let ((store, mut writer), (report, mut state)) =
            (reflector::store(), watch::channel(State::StaleSince(Instant::now())));
        tokio::spawn(async move {
            loop {
                let follow_any = async {
                    for api in &apis {
                        if !follow(api.clone(), &mut writer, &report, &note).await {
                            report.send_modify(|state| {
                                if !matches!(state, State::StaleSince(_)) {
                                    *state = State::StaleSince(Instant::now());
                                }
                            });
                            return sleep(RETRY).await;
                        }
                    }
                    [Event::Init, Event::InitDone].iter().for_each(|event| writer.apply_watcher_event(event));
                    report.send_replace(State::Forbidden);
                    sleep(RETRY_FORBIDDEN).await;
                };
                tokio::select! {
                    () = follow_any => {}
                    Ok(()) = restarts.changed() => {}
                }
            }
        });
        timeout(FIRST_LISTING, state.wait_for(|state| !matches!(state, State::StaleSince(_)))).await.ok();
        Self { store, state }
    }

    /// In the order of their names. It is empty if the user may not list them.
    pub fn all(&self) -> Vec<Arc<K>> {
        let mut all = self.store.state();
        all.sort_by_cached_key(|object| object.name_any());
        all
    }

    pub fn is_forbidden(&self) -> bool {
        matches!(*self.state.borrow(), State::Forbidden)
    }

    /// The kind's plural name, whether it is forbidden, and for how long it has been out of date.
    pub(super) fn condition(&self) -> (String, bool, Option<Duration>) {
        let stale = match *self.state.borrow() {
            State::StaleSince(since) => Some(since.elapsed()).filter(|age| *age > GRACE),
            _ => None,
        };
        (K::plural(&()).into(), self.is_forbidden(), stale)
    }
}

/// Returns when the watch fails, and says whether that is for want of rights.
async fn follow<K: Kind>(
    api: Api<K>,
    writer: &mut Writer<K>,
    report: &watch::Sender<State>,
    note: impl Fn(&K),
) -> bool {
    let mut events =
        pin!(watcher(api, Default::default()).modify(|object| object.meta_mut().managed_fields = None));
    loop {
        let event = match events.try_next().await {
            Ok(Some(event)) => event,
            Err(
                watcher::Error::InitialListFailed(kube::Error::Api(status))
                | watcher::Error::WatchStartFailed(kube::Error::Api(status))
                | watcher::Error::WatchFailed(kube::Error::Api(status))
                | watcher::Error::WatchError(status),
            ) => return status.code == 403,
            _ => return false,
        };
        writer.apply_watcher_event(&event);
        match event {
            Event::Apply(object) | Event::InitApply(object) => note(&object),
            Event::InitDone => _ = report.send_replace(State::Current),
            _ => {}
        }
    }
}

//! The grid as far as this user may see it, kept current by watches. `covey top` and the dashboard show it.

mod job;

use std::{
    collections::BTreeMap,
    fmt::Debug,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use anyhow::Result;
use covey_api::{GridJob, IsolationPlan, Peer, PeerGroup, SatJob};
use futures::StreamExt;
use k8s_openapi::NamespaceResourceScope;
use kube::{
    Api, Client, Resource,
    api::ListParams,
    runtime::{
        WatchStreamExt,
        reflector::{self, Store},
        watcher,
    },
};
use serde::de::DeserializeOwned;

pub use self::job::Job;
use self::job::Rates;
use crate::{access::Access, error::explain, jobs::JobHandle};

/// A failing watch reports its error again within this time, so an older error is no longer shown.
const ERROR_LIFETIME: Duration = Duration::from_secs(65);
const FIRST_LISTING: Duration = Duration::from_secs(10);

trait Kind: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static {}

impl<K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static> Kind for K {}

/// By a kind's plural name: why its objects are missing or stale, and when that was last seen. The time is `None`
/// if the user may not list the kind.
type Troubles = Arc<Mutex<BTreeMap<String, (String, Option<Instant>)>>>;

pub struct Overview {
    pub client: Client,
    pub peers: Store<Peer>,
    pub groups: Store<PeerGroup>,
    pub plans: Store<IsolationPlan>,
    solvers: Store<SatJob>,
    runners: Store<GridJob>,
    rates: Rates,
    troubles: Troubles,
}

impl Overview {
    /// Without `-n`, it has the jobs of all namespaces if the user may list them.
    pub async fn open(access: &Access) -> Result<Self> {
        let (client, rates, troubles) = (access.client().await?, Rates::default(), Troubles::default());
        crate::portal::hub_info(&client).await?;
        let (ours, theirs, is_narrow) = (rates.clone(), rates.clone(), access.namespace.is_some());
        let (solvers, runners, peers, groups, plans) = tokio::try_join!(
            follow(widest(&client, is_narrow).await, &troubles, move |job| ours.note(&Job::of_solver(job))),
            follow(widest(&client, is_narrow).await, &troubles, move |job| theirs.note(&Job::of_runner(job))),
            follow(Api::all(client.clone()), &troubles, |_| ()),
            follow(Api::all(client.clone()), &troubles, |_| ()),
            follow(Api::all(client.clone()), &troubles, |_| ()),
        )?;
        Ok(Self { client, peers, groups, plans, solvers, runners, rates, troubles })
    }

    /// Unfinished jobs come first. Within each part, the newest come first.
    pub fn jobs(&self) -> Vec<Job> {
        let (solvers, runners) = (self.solvers.state(), self.runners.state());
        let jobs = solvers
            .iter()
            .map(|job| Job::of_solver(job))
            .chain(runners.iter().map(|job| Job::of_runner(job)));
        let mut jobs = Vec::from_iter(jobs);
        jobs.sort_by(|a, b| (a.has_ended, b.created, &a.uid).cmp(&(b.has_ended, a.created, &b.uid)));
        self.rates.fill_in(&mut jobs);
        jobs
    }

    pub fn handle(&self, job: Job) -> JobHandle {
        JobHandle::new(self.client.clone(), job.kind, &job.namespace, job.name, job.uid)
    }

    pub fn may_list<K: Resource<DynamicType = ()>>(&self) -> bool {
        self.troubles
            .lock()
            .expect("a panic ends the process")
            .get(&*K::plural(&()))
            .is_none_or(|(_, since)| since.is_some())
    }

    pub fn troubles(&self) -> Vec<String> {
        let troubles = self.troubles.lock().expect("a panic ends the process");
        let current =
            troubles.values().filter(|(_, since)| since.is_none_or(|it| it.elapsed() < ERROR_LIFETIME));
        current.map(|(text, _)| text.clone()).collect()
    }
}

async fn is_forbidden<K: Kind>(api: &Api<K>) -> Result<bool> {
    match api.list_metadata(&ListParams::default().limit(1)).await {
        Err(kube::Error::Api(status)) if status.code == 403 => Ok(true),
        listed => listed.map(|_| false).map_err(explain),
    }
}

/// All namespaces, unless the user chose one or may not list them all.
async fn widest<K: Kind<Scope = NamespaceResourceScope>>(client: &Client, is_narrow: bool) -> Api<K> {
    let all = Api::all(client.clone());
    if is_narrow || is_forbidden(&all).await.unwrap_or(true) {
        Api::default_namespaced(client.clone())
    } else {
        all
    }
}

/// The store stays empty for a kind that the user may not list.
async fn follow<K: Kind>(
    api: Api<K>,
    troubles: &Troubles,
    note: impl Fn(&K) + Send + 'static,
) -> Result<Store<K>> {
    let ((store, writer), troubles, kind) =
        (reflector::store(), troubles.clone(), K::plural(&()).into_owned());
    if is_forbidden(&api).await? {
        let trouble = (format!("You may not list {kind}."), None);
        troubles.lock().expect("a panic ends the process").insert(kind, trouble);
        return Ok(store);
    }
    let events = watcher(api, Default::default()).default_backoff();
    let events = events.modify(|object: &mut K| object.meta_mut().managed_fields = None).reflect(writer);
    tokio::spawn(events.for_each(move |event| {
        let mut troubles = troubles.lock().expect("a panic ends the process");
        troubles.remove(&kind);
        match event {
            Ok(watcher::Event::Apply(object) | watcher::Event::InitApply(object)) => note(&object),
            Ok(_) => {}
            Err(error) => {
                _ = troubles.insert(
                    kind.clone(),
                    (format!("The {kind} may be out of date: {error}"), Some(Instant::now())),
                )
            }
        }
        std::future::ready(())
    }));
    tokio::time::timeout(FIRST_LISTING, store.wait_until_ready()).await.ok();
    Ok(store)
}

//! The grid as far as this user may see it, kept current by watches. `covey top` and the dashboard show it.

mod health;
mod job;
mod rate;
mod watched;

use anyhow::Result;
use covey_api::{GridJob, IsolationConstraint, IsolationPlan, Module, Peer, PeerGroup, SatJob};
use k8s_openapi::NamespaceResourceScope;
use kube::{Api, Client};

use self::{health::Health, job::Rates, watched::Kind};
pub use self::{health::Outage, job::Job, watched::Watched};
use crate::{access::Access, jobs::JobHandle};

pub struct Overview {
    pub client: Client,
    pub peers: Watched<Peer>,
    pub groups: Watched<PeerGroup>,
    pub plans: Watched<IsolationPlan>,
    pub modules: Watched<Module>,
    pub constraints: Watched<IsolationConstraint>,
    pub solvers: Watched<SatJob>,
    pub runners: Watched<GridJob>,
    rates: Rates,
    health: Health,
}

impl Overview {
    /// Without `-n`, it has the jobs of all namespaces if the user may list them.
    pub async fn open(access: &Access) -> Result<Self> {
        let (client, rates) = (access.client().await?, Rates::default());
        crate::portal::hub_info(&client).await?;
        let (health, restarts) = Health::start(client.clone()).await;
        let (ours, theirs, is_narrow) = (rates.clone(), rates.clone(), access.namespace.is_some());
        let (solvers, runners, modules, constraints, peers, groups, plans) = tokio::join!(
            Watched::start(scopes(&client, is_narrow), restarts.clone(), move |job| ours
                .note(&Job::of_solver(job))),
            Watched::start(scopes(&client, is_narrow), restarts.clone(), move |job| theirs
                .note(&Job::of_runner(job))),
            Watched::start(scopes(&client, false), restarts.clone(), |_| ()),
            Watched::start(scopes(&client, false), restarts.clone(), |_| ()),
            Watched::start(vec![Api::all(client.clone())], restarts.clone(), |_| ()),
            Watched::start(vec![Api::all(client.clone())], restarts.clone(), |_| ()),
            Watched::start(vec![Api::all(client.clone())], restarts.clone(), |_| ()),
        );
        Ok(Self { client, peers, groups, plans, modules, constraints, solvers, runners, rates, health })
    }

    /// Unfinished jobs come first. Within each part, the newest come first. In an outage they have no rates.
    pub fn jobs(&self) -> Vec<Job> {
        let (solvers, runners) = (self.solvers.all(), self.runners.all());
        let jobs = solvers
            .iter()
            .map(|job| Job::of_solver(job))
            .chain(runners.iter().map(|job| Job::of_runner(job)));
        let mut jobs = Vec::from_iter(jobs);
        jobs.sort_by(|a, b| (a.has_ended, b.created, &a.uid).cmp(&(b.has_ended, a.created, &b.uid)));
        if self.outage().is_none() {
            self.rates.fill_in(&mut jobs);
        }
        jobs
    }

    pub fn handle(&self, job: Job) -> JobHandle {
        JobHandle::new(self.client.clone(), job.kind, &job.namespace, job.name, job.uid)
    }

    fn conditions(&self) -> [(String, bool, Option<std::time::Duration>); 7] {
        [
            self.solvers.condition(),
            self.runners.condition(),
            self.modules.condition(),
            self.constraints.condition(),
            self.peers.condition(),
            self.groups.condition(),
            self.plans.condition(),
        ]
    }

    /// The plural names of the kinds that the user may not list.
    pub fn forbidden(&self) -> Vec<String> {
        self.conditions()
            .into_iter()
            .filter_map(|(kind, is_forbidden, _)| is_forbidden.then_some(kind))
            .collect()
    }

    /// Why what is shown may be out of date.
    pub fn outage(&self) -> Option<Outage> {
        self.health.outage(self.rates.has_news()).or_else(|| {
            let age = self.conditions().into_iter().filter_map(|(.., age)| age).max()?;
            Some(Outage { cause: "Kubernetes sends no updates.", seconds: Some(age.as_secs()) })
        })
    }
}

/// All namespaces, unless the user chose one, and then the user's own.
fn scopes<K: Kind<Scope = NamespaceResourceScope>>(client: &Client, is_narrow: bool) -> Vec<Api<K>> {
    let all = (!is_narrow).then(|| Api::all(client.clone()));
    all.into_iter().chain([Api::default_namespaced(client.clone())]).collect()
}

//! Keeping the cluster's `IsolationPlan`s equal to the plans in use. Peers do not wait for this.

use std::time::Duration;

use covey_api::IsolationPlan;
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, Patch, PatchParams},
    runtime::reflector::{ObjectRef, Store},
};
use tokio::{sync::watch, time::sleep};

use super::plan_cache::Plans;
use crate::rate_limit::RateLimit;

/// A plan that is in use for less than this is usually never written.
const TICK: Duration = Duration::from_millis(500);

/// `plans` is `None` until the stored ones have been read.
pub(super) async fn run(client: Client, store: &Store<IsolationPlan>, plans: watch::Receiver<Option<Plans>>) {
    let (api, rate_limit) = (Api::<IsolationPlan>::all(client), RateLimit::new(10, 50));
    loop {
        sleep(TICK).await;
        let Some(wanted) = plans.borrow().clone() else { continue };
        for (name, spec) in wanted
            .iter()
            .filter(|(name, spec)| store.get(&ObjectRef::new(name)).is_none_or(|it| it.spec != ***spec))
        {
            rate_limit.wait(1).await;
            let plan = Patch::Apply(IsolationPlan::new(name, (**spec).clone()));
            if let Err(error) = api.patch(name, &PatchParams::apply("covey").force(), &plan).await {
                tracing::warn!(%error, "cannot write an IsolationPlan");
            }
        }
        for name in store.state().iter().map(|plan| plan.name_any()).filter(|name| !wanted.contains_key(name))
        {
            rate_limit.wait(1).await;
            api.delete(&name, &DeleteParams::default()).await.ok();
        }
    }
}

//! Keeping the cluster's `IsolationPlan`s equal to the plans in use. Peers do not wait for this.

use std::time::Duration;

use covey_api::IsolationPlan;
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, Patch, PatchParams},
    runtime::reflector::{ObjectRef, Store},
};
use tokio::{sync::watch, time::sleep};

use super::atlas::Plans;
use crate::pace::Pace;

/// The plan of a job that is over sooner costs no write.
const TICK: Duration = Duration::from_millis(500);

/// `plans` is `None` until the stored ones have been read.
pub(super) async fn run(client: Client, store: &Store<IsolationPlan>, plans: watch::Receiver<Option<Plans>>) {
    let (api, pace) = (Api::<IsolationPlan>::all(client), Pace::new(10, 50));
    loop {
        sleep(TICK).await;
        let Some(wanted) = plans.borrow().clone() else { continue };
        for (name, spec) in wanted
            .iter()
            .filter(|(name, spec)| store.get(&ObjectRef::new(name)).is_none_or(|it| it.spec != ***spec))
        {
            pace.wait(1).await;
            let plan = Patch::Apply(IsolationPlan::new(name, (**spec).clone()));
            if let Err(error) = api.patch(name, &PatchParams::apply("covey").force(), &plan).await {
                tracing::warn!(%error, "cannot write an IsolationPlan");
            }
        }
        for name in store.state().iter().map(|plan| plan.name_any()).filter(|name| !wanted.contains_key(name))
        {
            pace.wait(1).await;
            api.delete(&name, &DeleteParams::default()).await.ok();
        }
    }
}

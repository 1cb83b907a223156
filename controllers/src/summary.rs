//! The reconciler for resources whose status only sums up what the hub sees, such as `PeerGroup` and `Module`.

use std::{collections::BTreeMap, fmt::Debug, time::Duration};

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Condition, jiff::Timestamp};
use kube::{Api, Client, Resource, ResourceExt, core::object::HasStatus, runtime::reflector::Store};
use serde::{Serialize, de::DeserializeOwned};
use tokio::time::{Instant, sleep};

use crate::{
    rate_limit::RateLimit,
    reason::{ConditionType, Reason},
    writer::{self, Explanation, Writer},
};

const TICK: Duration = Duration::from_millis(500);
const WRITES_PER_SECOND: u32 = 10;

/// A status without its one condition, and what that condition says.
#[derive(Clone)]
pub(crate) struct Finding<S> {
    pub status: S,
    pub holds: bool,
    pub reason: Reason,
    pub message: String,
}

/// A kind of resource that [`run`] can reconcile.
pub(crate) trait SummaryStatus:
    Resource<DynamicType = ()> + Sized + HasStatus<Status: Clone + Default + PartialEq>
{
    /// The type of the one condition that the status has.
    const CONDITION: ConditionType;

    fn conditions(status: &mut Self::Status) -> &mut Vec<Condition>;

    fn api(&self, client: Client) -> Api<Self> {
        Api::all(client)
    }

    /// The least time between two writes, as long as the spec and the reason stay the same.
    fn period(&self) -> Duration {
        Duration::from_secs(2)
    }
}

/// The object with its new status, and the condition before and after.
fn update<K: SummaryStatus + Clone>(
    object: &K,
    finding: Finding<K::Status>,
    now: Timestamp,
) -> (K, Option<Condition>, Condition) {
    let (Finding { mut status, holds, reason, message }, mut updated) = (finding, object.clone());
    let old = std::mem::take(K::conditions(updated.status_mut().get_or_insert_default()));
    let why = Explanation { reason, message: &message };
    let condition = why.condition(K::CONDITION, holds, object.meta().generation, &old, now);
    *K::conditions(&mut status) = vec![condition.clone()];
    *updated.status_mut() = Some(status);
    (updated, old.into_iter().next(), condition)
}

/// Keeps the status of every object in `store` equal to what `decide` finds. That returns `None` while it cannot tell.
pub(crate) async fn run<K>(
    client: &Client,
    store: &Store<K>,
    decide: impl Fn(&K) -> Option<Finding<K::Status>>,
) where
    K: SummaryStatus + Clone + Debug + Serialize + DeserializeOwned,
{
    let (writer, rate_limit) = (Writer::new(client.clone()), RateLimit::new(WRITES_PER_SECOND, 50));
    let mut cooling_down = BTreeMap::new();
    loop {
        sleep(TICK).await;
        cooling_down.retain(|_, until| Instant::now() < *until);
        for object in store.state() {
            let Some(finding) = decide(&object) else { continue };
            let reason = finding.reason.clone();
            let (updated, old, new) = update(&*object, finding, writer::now());
            let name = (object.uid(), new.observed_generation, new.reason.clone());
            if updated.status() == object.status() || cooling_down.contains_key(&name) {
                continue;
            }
            rate_limit.wait(1).await;
            match writer.write_status(&object.api(client.clone()), &updated).await {
                Ok(true) => {
                    cooling_down.insert(name, Instant::now() + object.period());
                    if old.is_none_or(|old| old.reason != new.reason) {
                        writer.announce(&updated, Explanation { reason, message: &new.message }, false).await;
                    }
                }
                Ok(false) => {}
                Err(error) => tracing::warn!(%error, kind = %K::kind(&()), "cannot write a status"),
            }
        }
    }
}

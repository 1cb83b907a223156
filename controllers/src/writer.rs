//! Writing statuses, conditions and events.

use std::fmt::Debug;

use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::{Condition, Time},
    jiff::Timestamp,
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::PostParams,
    runtime::events::{Event, EventType, Recorder},
};
use serde::{Serialize, de::DeserializeOwned};

use crate::reason::{ConditionType, Reason};

/// An event's note may have 1,024 bytes.
const NOTE_BYTES: usize = 1000;

/// The time as Kubernetes stores it, in whole seconds, so that a status reads back as it was written.
pub(crate) fn now() -> Timestamp {
    Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default()
}

/// Why a resource is in its state. All its conditions and events carry the same explanation.
pub(crate) struct Explanation<'a> {
    pub reason: Reason,
    pub message: &'a str,
}

impl Explanation<'_> {
    /// Makes a condition. It keeps the transition time of the old one, unless its truth has changed.
    pub fn condition(
        &self,
        kind: ConditionType,
        holds: bool,
        generation: Option<i64>,
        old: &[Condition],
        now: Timestamp,
    ) -> Condition {
        let (kind, status) = (format!("{kind:?}"), if holds { "True" } else { "False" });
        let same = old.iter().find(|condition| condition.type_ == kind && condition.status == status);
        Condition {
            type_: kind,
            status: status.into(),
            reason: self.reason.to_string(),
            message: self.message.into(),
            observed_generation: generation,
            last_transition_time: same.map_or(Time(now), |condition| condition.last_transition_time.clone()),
        }
    }
}

pub(crate) struct Writer(Recorder);

impl Writer {
    pub fn new(client: Client) -> Self {
        Self(Recorder::new(client, "covey.grid/control-plane".into()))
    }

    /// Returns false if the object has changed or gone since it was read. The watch then brings it again.
    pub async fn write_status<K>(&self, api: &Api<K>, object: &K) -> Result<bool, kube::Error>
    where
        K: Resource + Clone + Debug + Serialize + DeserializeOwned,
    {
        match api.replace_status(&object.name_any(), &PostParams::default(), object).await {
            Err(kube::Error::Api(status)) if status.is_conflict() || status.is_not_found() => Ok(false),
            written => written.map(|_| true),
        }
    }

    /// Records an event for the object. A failure is only logged.
    pub async fn announce(
        &self,
        object: &impl Resource<DynamicType = ()>,
        why: Explanation<'_>,
        warning: bool,
    ) {
        let event = Event {
            type_: if warning { EventType::Warning } else { EventType::Normal },
            reason: why.reason.to_string(),
            note: Some(why.message[..why.message.floor_char_boundary(NOTE_BYTES)].into()),
            action: "Reconcile".into(),
            secondary: None,
        };
        if let Err(error) = self.0.publish(&event, &object.object_ref(&())).await {
            tracing::debug!(%error, "cannot record an event");
        }
    }
}

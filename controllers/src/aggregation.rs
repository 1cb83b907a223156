//! The status of an `Aggregation`.

use std::time::Duration;

use covey_api::{Aggregation, AggregationSpec, AggregationStatus};
use covey_core::aggregation::MAX_SENSORS;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

use crate::{
    reason::{ConditionType, Reason},
    registry::Registry,
    roster::{Groups, function, method},
    summary::{Finding, SummaryStatus},
};

fn rounded(exact: f64) -> f64 {
    format!("{exact:.3}").parse().unwrap_or(exact)
}

pub(crate) fn decide(
    object: &Aggregation,
    groups: &Groups,
    registry: &Registry,
) -> Finding<AggregationStatus> {
    let AggregationSpec { peer_group, sensor, .. } = &object.spec;
    let (summary, mut status) =
        (registry.hub.reading(peer_group, method(object), sensor), AggregationStatus::default());
    status.value = summary.map(|summary| rounded(summary.value(function(object))));
    status.peers = summary.map_or(0, |summary| summary.count.try_into().unwrap_or(i32::MAX));
    let (reason, message) = match groups
        .0
        .get(peer_group)
        .map(|group| group.spec.sensors.get(&method(object)))
    {
        None => (Reason::PeerGroupNotFound, format!("There is no peer group {peer_group:?}.")),
        Some(Some(sensors)) if sensors.len() == MAX_SENSORS && !sensors.contains(sensor) => {
            (Reason::TooManySensors, format!("The group already has {MAX_SENSORS} sensors for this method."))
        }
        Some(_) if summary.is_none() => (
            Reason::NoReadings,
            "No connected peer of the group has the sensor. An application's exists only while its job runs."
                .into(),
        ),
        Some(_) => (Reason::Ready, "The group's peers are measuring.".into()),
    };
    Finding { status, holds: summary.is_some(), reason, message }
}

impl SummaryStatus for Aggregation {
    const CONDITION: ConditionType = ConditionType::Ready;

    fn conditions(status: &mut AggregationStatus) -> &mut Vec<Condition> {
        &mut status.conditions
    }

    fn period(&self) -> Duration {
        Duration::from_secs(self.spec.period_seconds.unsigned_abs().into())
    }
}

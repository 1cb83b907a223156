//! What the page polls. `web/server.js` has the same shapes.

use anyhow::Context;
use axum::{
    Json,
    extract::{Query, State},
};
use covey_client::{hub_error, portal};
use covey_proto::v1::SurveyRequest;
use kube::{ResourceExt, runtime::reflector::ObjectRef};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::state::{Failure, Shared};

const MAX_JOBS: usize = 500;

fn by_name<K: ResourceExt>(mut objects: Vec<std::sync::Arc<K>>, show: impl Fn(&K) -> Value) -> Vec<Value> {
    objects.sort_by_cached_key(|object| object.name_any());
    objects.iter().map(|object| show(object)).collect()
}

pub(super) async fn grid(State(dashboard): Shared) -> Json<Value> {
    let (overview, mut jobs) = (&dashboard.overview, dashboard.overview.jobs());
    let mut notes = overview.troubles();
    notes.extend(
        (jobs.len() > MAX_JOBS).then(|| format!("Only {MAX_JOBS} of the {} jobs are shown.", jobs.len())),
    );
    jobs.truncate(MAX_JOBS);
    let peers = by_name(overview.peers.state(), |peer| {
        let it = peer.status.clone().unwrap_or_default();
        json!({
            "name": peer.name_any(), "labels": peer.labels(), "state": it.state, "reason": it.reason, "message": it.message,
            "threads": it.threads, "busy": it.busy_threads, "segment": it.segment, "version": it.version,
        })
    });
    let groups = by_name(
        overview.groups.state(),
        |group| json!({"name": group.name_any(), "topology": group.status.as_ref().map_or("", |it| &it.topology_type)}),
    );
    let plans = by_name(overview.plans.state(), |plan| {
        let (peers, spec) = (plan.status.as_ref().map_or(0, |it| it.peers), &plan.spec);
        json!({"name": plan.name_any(), "peers": peers, "minimal": spec.minimal, "placements": spec.placements})
    });
    let namespace = overview.client.default_namespace();
    Json(
        json!({"namespace": namespace, "notes": notes, "jobs": jobs, "peers": peers, "groups": groups, "plans": plans}),
    )
}

#[derive(Deserialize)]
pub(super) struct Group {
    group: String,
}

pub(super) async fn survey(
    State(dashboard): Shared,
    Query(Group { group }): Query<Group>,
) -> Result<Json<Value>, Failure> {
    let overview = &dashboard.overview;
    let status = overview.groups.get(&ObjectRef::new(&group)).and_then(|group| group.status.clone());
    let request =
        SurveyRequest { survey_key: status.context("there is no such peer group")?.survey_key, group };
    let mut hub = portal::connect(&overview.client).await?;
    let survey = hub.survey_group(request).await.map_err(hub_error)?.into_inner();
    let links = Vec::from_iter(survey.links.iter().map(|link| (link.first, link.second, link.relayed)));
    Ok(Json(json!({"peers": survey.peers, "links": links, "traffic": survey.traffic})))
}

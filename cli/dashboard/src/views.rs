//! What the page polls. `web/server.js` has the same shapes.

use anyhow::Context;
use axum::{
    Json,
    extract::{Query, State},
};
use covey_client::{hub_error, portal};
use covey_proto::v1::SurveyRequest;
use kube::ResourceExt;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    plans,
    state::{Failure, Shared},
};

const MAX_JOBS: usize = 500;

pub(super) async fn grid(State(dashboard): Shared) -> Json<Value> {
    let (overview, mut jobs) = (&dashboard.overview, dashboard.overview.jobs());
    let unlisted_jobs = jobs.drain(jobs.len().min(MAX_JOBS)..).count();
    let peers = Vec::from_iter(overview.peers.all().iter().map(|peer| {
        let it = peer.status.clone().unwrap_or_default();
        json!({
            "name": peer.name_any(), "labels": peer.labels(), "state": it.state, "reason": it.reason, "message": it.message,
            "threads": it.threads, "busy": it.busy_threads, "segment": it.segment, "version": it.version,
        })
    }));
    let groups = Vec::from_iter(overview.groups.all().iter().map(|group| {
        let status = group.status.clone().unwrap_or_default();
        let unmet = status.conditions.iter().find(|condition| condition.status != "True");
        let trouble = unmet.map(|it| json!({"reason": it.reason, "message": it.message}));
        json!({"name": group.name_any(), "topology": status.topology_type, "trouble": trouble})
    }));
    Json(json!({
        "namespace": overview.client.default_namespace(), "outage": overview.outage(), "forbidden": overview.forbidden(),
        "jobs": jobs, "unlistedJobs": unlisted_jobs, "peers": peers, "groups": groups, "plans": plans::show_all(overview, dashboard.solver),
    }))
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
    let status =
        overview.groups.all().iter().find(|it| it.name_any() == group).and_then(|it| it.status.clone());
    let request =
        SurveyRequest { survey_key: status.context("there is no such peer group")?.survey_key, group };
    let mut hub = portal::connect(&overview.client).await?;
    let survey = hub.survey_group(request).await.map_err(hub_error)?.into_inner();
    let links = Vec::from_iter(survey.links.iter().map(|link| (link.first, link.second, link.relayed)));
    Ok(Json(json!({"peers": survey.peers, "links": links, "traffic": survey.traffic})))
}

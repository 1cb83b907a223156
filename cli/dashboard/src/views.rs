//! What the page polls. `web/server.js` has the same shapes.

use std::time::UNIX_EPOCH;

use anyhow::Context;
use axum::{
    Json,
    extract::{Query, State},
};
use covey_client::{hub_error, portal};
use covey_proto::v1::{SurveyRequest, UsageQuery};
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

#[derive(Deserialize)]
pub(super) struct Span {
    days: u16,
    /// namespace, user or peer.
    by: String,
}

/// A bar for each hour of a short span, and otherwise one for each day.
pub(super) async fn usage(
    State(dashboard): Shared,
    Query(Span { days, by }): Query<Span>,
) -> Result<Json<Value>, Failure> {
    let (now, step) =
        (UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() as u32 / 3600, if days > 7 { 24 } else { 1 });
    let bars = u32::from(days) * 24 / step;
    let first = (now / step + 1).saturating_sub(bars) * step;
    let [by_namespace, by_user, by_peer] = ["namespace", "user", "peer"].map(|subject| by == subject);
    let query = UsageQuery {
        since: first,
        until: now + 1,
        by_namespace,
        by_user,
        by_peer,
        period_hours: step,
        namespace: None,
    };
    let accounts =
        covey_client::usage::read(&dashboard.overview.client, dashboard.access.namespace.is_some(), query)
            .await?;
    let rows = Vec::from_iter(accounts.rows.iter().map(|row| {
        let name = if by_user {
            row.user_name()
        } else if by_peer {
            &row.peer
        } else {
            &row.namespace
        };
        let [cores, gpus, lost] = row.hours();
        json!({"hour": row.hour, "name": name, "cores": cores, "gpus": gpus, "lost": lost})
    }));
    Ok(Json(json!({
        "namespace": accounts.namespace, "first": first, "step": step, "bars": bars, "lostDays": accounts.lost_days, "rows": rows,
    })))
}

//! Compiles a `GridJob` into a flow: the hub's list of steps, each with its numbered tasks and its dependencies.
//!
//! The controller and the embedded mode both submit jobs through this crate.

mod clashes;
mod compile;
mod dimensions;
mod graph;
mod headers;
mod images;
mod materials;
mod programs;
mod reuse;
mod rows;
mod rules;
mod task_sources;
#[cfg(test)]
mod tests;
mod unroll;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use covey_api::GridJobSpec;
use covey_core::JobId;
use covey_hub::{FlowSpec, Hub, HubError, Policy};
use covey_proto::v1;
use covey_tasks::paths;

pub use self::{
    compile::{Compiled, compile},
    dimensions::MAX_LINES_BYTES,
    graph::replaced_paths,
    headers::inspect,
    images::ImageName,
    materials::{Local, MAX_FILES, Materials, PRIVATE, Solver},
    programs::code_for,
    reuse::EarlierResults,
};

#[derive(Debug, thiserror::Error)]
pub enum SubmitError {
    /// The job can never run with this spec.
    #[error("{0}")]
    BadSpec(String),
    #[error("the hub cannot store the job: {0}")]
    Hub(#[from] HubError),
    #[error("some of the job's files have not been uploaded to this namespace")]
    Missing,
}

pub fn policy(spec: &GridJobSpec) -> Policy {
    Policy {
        priority: spec.priority,
        max_peers: spec.max_peers.map(|peers| peers as usize),
        suspended: spec.suspend,
        outlasts_failures: false,
        deadline: spec.active_deadline_seconds.map(|seconds| Duration::from_secs(seconds.unsigned_abs())),
    }
}

/// Compiles the job and hands it to the hub. The blobs that `materials` names must be in the job's namespace.
/// Returns the warnings about its spec.
pub async fn submit(
    hub: &Hub,
    id: &JobId,
    flow: FlowSpec,
    spec: &GridJobSpec,
    mut materials: Materials,
) -> Result<BTreeSet<String>, SubmitError> {
    let data = materials
        .files
        .values()
        .flat_map(|file| &file.data)
        .chain(materials.modules.values().flat_map(BTreeMap::values));
    let is_there = |data: &v1::Data| {
        data.blob().is_none_or(|blob| {
            hub.has_blob(&flow.namespace, blob) && hub.blobs().size(blob).ok() == Some(data.bytes)
        })
    };
    data.into_iter().all(is_there).then_some(()).ok_or(SubmitError::Missing)?;
    let swept =
        spec.steps.iter().flat_map(|step| step.lists()).filter_map(|name| paths::clean(name.as_bytes()).ok());
    let swept = BTreeMap::from_iter(
        swept.filter_map(|path| Some((path.clone(), materials.files.get(&path[..])?.data.clone()?))),
    );
    if swept.values().map(v1::Data::length).sum::<u64>() > MAX_LINES_BYTES {
        return Err(SubmitError::BadSpec(format!("the limit is {} MiB of lines", MAX_LINES_BYTES >> 20)));
    }
    for (path, data) in swept {
        let content = match data.blob() {
            Some(blob) => hub.blobs().load(blob).await.map_err(HubError::from)?,
            None => data.inline,
        };
        materials.lines.insert(path.into(), content);
    }
    images::read_archives(hub, spec, &mut materials).await?;
    materials.platforms = Some(headers::read(hub, spec, &materials).await?);
    let (policy, spec) = (policy(spec), spec.clone());
    let compiled = tokio::task::spawn_blocking(move || compile(&spec, &materials)).await;
    let Compiled { outline, blobs, warnings } =
        compiled.map_err(|error| HubError::Io(error.into()))?.map_err(SubmitError::BadSpec)?;
    for content in blobs.into_values() {
        let mut writer = hub.blobs().writer().map_err(HubError::from)?;
        writer.write(&content).await.map_err(HubError::from)?;
        hub.keep_blob(&flow.namespace, writer).await?;
    }
    hub.submit_flow(id, flow, outline, policy).then_some(warnings).ok_or(SubmitError::Missing)
}

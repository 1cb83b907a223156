//! Reading the programs that a job brings, to learn their platforms and to check those that are WebAssembly.

use std::{collections::BTreeMap, io};

use bytes::Bytes;
use covey_api::GridJobSpec;
use covey_core::Digest;
use covey_hub::{Hub, HubError};
use covey_proto::{WASI, v1};
use covey_tasks::programs::{HEAD_BYTES, MAX_WASI_BYTES, check_wasi, platform};
use futures::TryStreamExt;

use crate::{Materials, SubmitError, programs};

/// Returns a program's platform, unless it is a script or unknown. The inner error is the rest of a sentence that
/// names the file, and says why it may not run.
pub async fn inspect(
    hub: &Hub,
    data: &v1::Data,
    forbidden_imports: &[String],
) -> io::Result<Result<Option<&'static str>, String>> {
    let mut file = Vec::from(data.inline.clone());
    if let Some(blob) = data.blob() {
        let mut pieces = hub.blobs().read(blob)?;
        let is_wanted = |file: &[u8]| {
            file.len() < HEAD_BYTES || platform(file) == Some(WASI) && data.bytes <= MAX_WASI_BYTES
        };
        while is_wanted(&file)
            && let Some::<Bytes>(piece) = pieces.try_next().await?
        {
            file.extend(piece);
        }
    }
    match platform(&file) {
        Some(WASI) if data.length() > MAX_WASI_BYTES => {
            Ok(Err(format!("passes the limit of {} MiB of WebAssembly", MAX_WASI_BYTES >> 20)))
        }
        Some(WASI) => {
            let forbidden = forbidden_imports.to_vec();
            Ok(tokio::task::spawn_blocking(move || check_wasi(&file, &forbidden).map(|()| Some(WASI)))
                .await?)
        }
        other => Ok(Ok(other)),
    }
}

/// The platform of each of the job's programs that has one, by its content.
pub(crate) async fn read(
    hub: &Hub,
    spec: &GridJobSpec,
    materials: &Materials,
) -> Result<BTreeMap<Digest, &'static str>, SubmitError> {
    let brought = |step| programs::expanded_names(step).into_iter().filter(|name| programs::is_brought(name));
    let names = Vec::from_iter(spec.steps.iter().flat_map(|step| brought(step).chain(step.builds.clone())));
    let own = names.iter().filter_map(|name| Some((name, programs::data(materials, name)?)));
    let modules =
        materials.modules.iter().flat_map(|(name, code)| code.values().map(move |data| (name, data)));
    let distinct =
        BTreeMap::from_iter(own.chain(modules).map(|(name, data)| (data.fingerprint(), (name, data))));
    let mut platforms = BTreeMap::new();
    for (content, (name, data)) in distinct {
        let found = inspect(hub, data, &materials.forbidden_imports).await.map_err(HubError::from)?;
        let found = match found {
            Ok(None) if name.ends_with(".wasm") => {
                Err("is not WebAssembly: build it for wasm32-wasip1".into())
            }
            found => found,
        };
        let found = found.map_err(|why| SubmitError::BadSpec(format!("the program {name:?} {why}")))?;
        platforms.extend(found.map(|platform| (content, platform)));
    }
    Ok(platforms)
}

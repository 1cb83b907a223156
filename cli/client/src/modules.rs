//! Uploading a `Module`'s code.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use covey_api::{
    Code, Module, Platform,
    access::{UPLOAD_ANNOTATION, UPLOADER_ANNOTATION},
};
use covey_core::Digest;
use covey_link::Identity;
use covey_store::{Blobs, Durability};
use covey_tasks::programs::{MAX_WASI_BYTES, check_wasi};
use futures::{StreamExt, TryStreamExt};
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use serde_json::json;

use crate::{access::Access, error::explain, portal};

/// Tells a program's platform from its first bytes.
fn platform(start: &[u8]) -> Result<Platform> {
    Ok(match covey_tasks::programs::platform(start) {
        Some(name) => Platform::named(name),
        _ if start.starts_with(b"#!")
            && start.split(|byte| *byte == b'\n').next().is_some_and(|line| line.contains(&b'\r')) =>
        {
            bail!("the script has Windows line ends, which Linux cannot run; save it with LF")
        }
        _ if start.starts_with(b"#!") => Platform::Any,
        _ => bail!(
            "it is neither a program for Linux, Windows or macOS on amd64 or arm64, nor WebAssembly, nor a script that starts with #!"
        ),
    })
}

/// Makes `file` the module's code for the platform that it was built for. A copy is kept in `scratch` meanwhile.
pub async fn upload(
    access: &Access,
    module: &str,
    file: &Path,
    scratch: &Path,
) -> Result<(Platform, Digest)> {
    let blobs = Blobs::open(scratch, Durability::Volatile)?;
    let read = async {
        let mut pieces =
            tokio_util::io::ReaderStream::with_capacity(tokio::fs::File::open(file).await?, 1 << 20);
        let first = pieces.next().await.transpose()?.unwrap_or_default();
        let platform = platform(&first)?;
        let digest = blobs.put(futures::stream::iter([Ok(first)]).chain(pieces).boxed()).await?;
        // The control plane checks it again, also for its size and the operator's rules, but only after the upload.
        if platform == Platform::Wasi && blobs.size(digest)? <= MAX_WASI_BYTES {
            let copy = blobs.read(digest)?.map_ok(Vec::from).try_concat().await?;
            check_wasi(&copy, &[]).map_err(|why| anyhow!("it {why}"))?;
        }
        anyhow::Ok((platform, digest))
    };
    let (platform, digest) = read.await.with_context(|| file.display().to_string())?;
    let (client, identity) = (access.client().await?, Identity::generate()?);
    let mut hub = portal::dial(&portal::hub_info(&client).await?, &identity).await?;
    let modules = Api::<Module>::default_namespaced(client.clone());
    let patch = async |patch| {
        modules.patch(module, &PatchParams::default(), &Patch::Merge(patch)).await.map_err(explain)
    };

    // The annotations give this key the right to upload. The spec names the blob only once the hub has it.
    let annotations =
        json!({UPLOADER_ANNOTATION: identity.key().0.to_string(), UPLOAD_ANNOTATION: digest.to_string()});
    let missing = || {
        format!(
            "the namespace {} has no Module {}; apply its manifest first",
            client.default_namespace(),
            module
        )
    };
    modules.get_opt(module).await.map_err(explain)?.with_context(missing)?;
    patch(json!({"metadata": {"annotations": annotations}})).await?;
    portal::upload(&mut hub, portal::resource::<Module>(&client, module), digest, blobs.read(digest)?)
        .await?;
    let (mut code, mut entry) = (modules.get(module).await.map_err(explain)?.spec.code, Code::default());
    (entry.platform, entry.blob) = (platform, Some(digest.to_string()));
    code.retain(|code| code.platform != platform);
    code.push(entry);
    let annotations = json!({UPLOADER_ANNOTATION: null, UPLOAD_ANNOTATION: null});
    patch(json!({"metadata": {"annotations": annotations}, "spec": {"code": code}})).await?;
    Ok((platform, digest))
}

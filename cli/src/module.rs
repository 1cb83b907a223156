//! `covey module upload`.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use covey_api::{
    Code, Module, Platform,
    access::{UPLOAD_ANNOTATION, UPLOADER_ANNOTATION},
};
use covey_link::Identity;
use covey_store::{Blobs, Durability};
use futures::StreamExt;
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use serde_json::json;

use crate::{
    kubernetes::{self, Access, explain},
    output,
    solve::spool::scratch_folder,
};

#[derive(clap::Args)]
pub struct Args {
    /// A Module that exists
    #[arg(value_parser = crate::job_name::object_name)]
    module: String,
    /// An executable, or a script that starts with #!. The file tells which platform it is for
    file: PathBuf,
    #[command(flatten)]
    access: Access,
}

fn platform(start: &[u8]) -> Result<Platform> {
    // The two bytes at 18 of an ELF file name its processor.
    Ok(match start.strip_prefix(b"\x7fELF").and_then(|rest| rest.get(14..16)) {
        Some([62, 0]) => Platform::LinuxAmd64,
        Some([183, 0]) => Platform::LinuxArm64,
        _ if start.starts_with(b"#!")
            && start.split(|byte| *byte == b'\n').next().is_some_and(|line| line.contains(&b'\r')) =>
        {
            bail!("the script has Windows line ends, which Linux cannot run; save it with LF")
        }
        _ if start.starts_with(b"#!") => Platform::Any,
        _ => bail!("it is neither a Linux program for amd64 or arm64, nor a script that starts with #!"),
    })
}

pub async fn upload(args: Args) -> Result<()> {
    let scratch = scratch_folder()?;
    let blobs = Blobs::open(scratch.path(), Durability::Volatile)?;
    let read = async {
        let mut pieces =
            tokio_util::io::ReaderStream::with_capacity(tokio::fs::File::open(&args.file).await?, 1 << 20);
        let first = pieces.next().await.transpose()?.unwrap_or_default();
        anyhow::Ok((
            platform(&first)?,
            blobs.put(futures::stream::iter([Ok(first)]).chain(pieces).boxed()).await?,
        ))
    };
    let (platform, digest) = read.await.with_context(|| args.file.display().to_string())?;
    let (client, identity) = (args.access.client().await?, Identity::generate()?);
    let mut portal = kubernetes::portal(&kubernetes::hub_info(&client).await?, &identity).await?;
    let modules = Api::<Module>::default_namespaced(client.clone());
    let patch = async |patch| {
        modules.patch(&args.module, &PatchParams::default(), &Patch::Merge(patch)).await.map_err(explain)
    };

    // The spec names the blob only once it is there.
    let annotations =
        json!({UPLOADER_ANNOTATION: identity.key().0.to_string(), UPLOAD_ANNOTATION: digest.to_string()});
    let missing = || {
        format!(
            "the namespace {} has no Module {}; apply its manifest first",
            client.default_namespace(),
            args.module
        )
    };
    modules.get_opt(&args.module).await.map_err(explain)?.with_context(missing)?;
    patch(json!({"metadata": {"annotations": annotations}})).await?;
    kubernetes::upload(
        &mut portal,
        kubernetes::resource(&client, "Module", &args.module),
        digest,
        blobs.read(digest)?,
    )
    .await?;
    let (mut code, mut entry) =
        (modules.get(&args.module).await.map_err(explain)?.spec.code, Code::default());
    (entry.platform, entry.blob) = (platform, Some(digest.to_string()));
    code.retain(|code| code.platform != platform);
    code.push(entry);
    let annotations = json!({UPLOADER_ANNOTATION: null, UPLOAD_ANNOTATION: null});
    patch(json!({"metadata": {"annotations": annotations}, "spec": {"code": code}})).await?;
    output::note(&format!("module/{} has new code for the platform {}", args.module, json!(platform)));
    output::print(|output| writeln!(output, "{digest}"))
}

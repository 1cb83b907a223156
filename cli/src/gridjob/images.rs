//! The environments of a job that runs on this machine. Images are unpacked once, into the user's cache.

use std::{
    fs::{self, File},
    io::{Read, Seek, SeekFrom},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, anyhow, ensure};
use covey_api::GridJobSpec;
use covey_core::Digest;
use covey_host::Unpacker;
use covey_images::{Environment, archive, python, registry::RemoteImage};
use covey_jobs::{ImageName, Materials};
use covey_platform::{PLATFORM, files, names};
use covey_proto::v1;
use covey_store::folder;
use tokio_util::io::{StreamReader, SyncIoBridge};

use crate::progress::ProgressLine;

/// An image in the cache that has not been used for this long is deleted.
const KEPT: Duration = Duration::from_secs(30 * 24 * 3600);

/// Adds the environments to the materials. Archives and Python environments are named by their paths here.
pub(super) async fn prepare(spec: &GridJobSpec, materials: &mut Materials) -> Result<()> {
    for (step, image) in spec.steps.iter().filter_map(|step| Some((step, ImageName::of(step)?))) {
        if materials.images.contains_key(&image) {
            continue;
        }
        let name = &image.name;
        let environment = if step.image.is_none() {
            Environment {
                variables: python::activate(name.as_ref()).with_context(|| name.clone())?,
                ..Default::default()
            }
        } else {
            let (environment, root) = unpack(&image).await.with_context(|| format!("the image {name}"))?;
            materials
                .local
                .get_or_insert_default()
                .unpacked
                .insert(image.clone(), names::path_bytes(root).into());
            environment
        };
        materials.images.insert(image, environment);
    }
    Ok(())
}

async fn unpack(image: &ImageName) -> Result<(Environment, PathBuf)> {
    let architecture = Some(PLATFORM.strip_prefix("linux/").context("images run only on Linux: add --grid")?);
    let progress = ProgressLine::new();
    progress.busy("reading the image");
    let mut layers = Vec::<Box<dyn FnOnce() -> Result<Box<dyn Read>> + Send>>::new();
    let (environment, id) = if image.is_archive {
        let mut hasher = blake3::Hasher::new();
        let digest = hasher.update_reader(File::open(&image.name)?)?.finalize().into();
        let data = v1::Data::in_blob(digest, hasher.count());
        let environment =
            archive::read(File::open(&image.name)?, &data, architecture)?.map_err(|why| anyhow!(why))?;
        for v1::Layer { offset, bytes, .. } in environment.image.layers.clone() {
            let mut file = File::open(&image.name)?;
            layers.push(Box::new(move || {
                Ok(file.seek(SeekFrom::Start(offset)).map(|_| Box::new(file.take(bytes)))?)
            }));
        }
        (environment, digest)
    } else {
        let remote = std::sync::Arc::new(RemoteImage::new(&image.name, None).map_err(|why| anyhow!(why))?);
        let description = remote.describe(architecture).await?;
        let id = Digest::of(String::from_iter(description.layers.iter().map(|it| it.digest())).as_bytes());
        for layer in description.layers {
            let (remote, runtime) = (remote.clone(), tokio::runtime::Handle::current());
            layers.push(Box::new(move || {
                Ok(Box::new(SyncIoBridge::new(StreamReader::new(runtime.block_on(remote.read(&layer))?))))
            }));
        }
        (description.environment, id)
    };
    ensure!(
        environment.platform == PLATFORM,
        "it is for {}, and this machine is {PLATFORM}",
        environment.platform
    );
    let cache = folder::cache_home()?.join("images/v1");
    let root = cache.join(id.hex());
    if File::open(&root).and_then(|it| it.set_modified(SystemTime::now())).is_err() {
        progress.busy("unpacking the image");
        let root = root.clone();
        tokio::task::spawn_blocking(move || {
            folder::create_private(&cache)?;
            remove_unused(&cache);
            let partial = tempfile::tempdir_in(&cache)?;
            let mut unpacker = Unpacker::open(partial.path())?;
            layers.into_iter().try_for_each(|layer| anyhow::Ok(unpacker.add(layer()?, &mut |_| Ok(()))?))?;
            unpacker.sync()?;
            // Another command may have been faster.
            anyhow::Ok(
                fs::rename(partial.path(), &root)
                    .or_else(|error| root.is_dir().then_some(()).ok_or(error))?,
            )
        })
        .await??;
    }
    Ok((environment, root))
}

fn remove_unused(cache: &Path) {
    for entry in fs::read_dir(cache).into_iter().flatten().flatten() {
        let age = entry.metadata().and_then(|it| it.modified()).ok().and_then(|it| it.elapsed().ok());
        // Under another name first, so that half of an image is never taken for the whole.
        let doomed = entry.path().with_extension("old");
        if age.is_some_and(|age| age > KEPT) && fs::rename(entry.path(), &doomed).is_ok() {
            files::remove_all(&doomed).ok();
        }
    }
}

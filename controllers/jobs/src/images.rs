//! A step's environment: its image, or its Python environment.

use std::io;

use covey_api::{GridJobSpec, Step};
use covey_hub::{Hub, HubError};
use covey_images::{Environment, archive, is_archive};
use covey_proto::v1;
use tokio_util::io::{StreamReader, SyncIoBridge};

use crate::{Materials, SubmitError, programs};

/// What a step asks for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ImageName {
    pub name: String,
    /// Whether it is one of the job's files.
    pub is_archive: bool,
    pub architecture: Option<&'static str>,
}

impl ImageName {
    pub fn of(step: &Step) -> Option<Self> {
        let name = step.image.clone().or(step.python_env.clone())?;
        let architecture = step.needs.platform.name().strip_prefix("linux/");
        Some(Self { is_archive: step.image.is_none() || is_archive(&name), name, architecture })
    }
}

/// Finds the images that are among the job's files.
pub(crate) async fn read_archives(
    hub: &Hub,
    spec: &GridJobSpec,
    materials: &mut Materials,
) -> Result<(), SubmitError> {
    for (step, image) in spec.steps.iter().filter_map(|step| Some((step, ImageName::of(step)?))) {
        if !image.is_archive || materials.images.contains_key(&image) {
            continue;
        }
        let (name, architecture) = (&image.name, image.architecture);
        let Some(data) = programs::data(materials, name).cloned() else {
            return Err(SubmitError::BadSpec(match step.image {
                Some(_) => format!("the image {name:?} is none of the job's files"),
                None => "only `covey run -f FILE --grid` can upload a pythonEnv".into(),
            }));
        };
        let pieces = match data.blob() {
            Some(blob) => hub.blobs().read(blob).map_err(HubError::from)?,
            None => Box::pin(futures::stream::iter([Ok(data.inline.clone())])),
        };
        let input = SyncIoBridge::new(StreamReader::new(pieces));
        let read = tokio::task::spawn_blocking(move || archive::read(input, &data, architecture)).await;
        let found = read.map_err(io::Error::from).flatten().map_err(HubError::from)?;
        let found = found.map_err(|why| SubmitError::BadSpec(format!("the image {name:?}: {why}")))?;
        materials.images.insert(image, found);
    }
    Ok(())
}

/// Has the step's tasks run in its environment, if it has one.
pub(crate) fn apply(
    step: &Step,
    materials: &Materials,
    outline: &mut v1::Step,
    recipe: &mut v1::Recipe,
) -> Result<(), String> {
    let Some((name, Environment { image, variables, platform })) =
        ImageName::of(step).and_then(|it| materials.images.get_key_value(&it))
    else {
        return Ok(());
    };
    let needs = outline.requirements.get_or_insert_default();
    if needs.built_in {
        return Err("a WebAssembly program takes no image and no pythonEnv".into());
    }
    recipe.image_variables = variables.clone();
    if let Some(local) = &materials.local {
        if let Some(root) = local.unpacked.get(name) {
            (recipe.has_image, recipe.local_image) = (true, root.clone());
            recipe.inherited.clear();
        }
        return Ok(());
    }
    if !needs.platforms.is_empty() && !needs.platforms.contains(platform) {
        return Err(format!(
            "the environment is for {platform}, and the step needs {}",
            needs.platforms.join(" or ")
        ));
    }
    recipe.has_image = true;
    needs.platforms = vec![platform.clone()];
    needs.image = Some(v1::Image { name: name.name.clone(), ..image.clone() });
    Ok(())
}

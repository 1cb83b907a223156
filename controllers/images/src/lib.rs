//! The environments that tasks run in: OCI images from registries and from archives, and Python environments, which
//! are packed as such archives.
//!
//! This crate finds an image's layers and settings. Only the machine that runs the tasks opens a layer.

pub mod archive;
pub mod python;
pub mod registry;

use std::collections::BTreeMap;

use covey_proto::v1;
use serde::{Deserialize, Serialize};

/// Docker allows no more.
const MAX_LAYERS: usize = 128;
/// The limit for a manifest or a config.
const MAX_JSON_BYTES: u64 = 4 << 20;
/// A packed Python environment has these labels: the version of its format, and its paths as a JSON list.
const VERSION_LABEL: &str = "grid.covey.version";
const PATHS_LABEL: &str = "grid.covey.paths";
const VERSION: &str = "1";

/// Whether a step's `image` names a file, and not an image in a registry.
pub fn is_archive(name: &str) -> bool {
    name.starts_with(['.', '/']) || [".tar", ".tar.gz", ".tgz"].iter().any(|end| name.ends_with(end))
}

/// What a step needs to know of an image.
#[derive(Clone, Debug, Default)]
pub struct Environment {
    pub image: v1::Image,
    /// Its variables, as NAME=VALUE.
    pub variables: Vec<String>,
    pub platform: String,
}

/// The part of an image's config that Covey uses.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Config {
    os: String,
    architecture: String,
    config: Option<Settings>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Settings {
    env: Option<Vec<String>>,
    labels: Option<BTreeMap<String, String>>,
}

impl Environment {
    fn new(config: &[u8], layers: Vec<v1::Layer>) -> Result<Self, String> {
        let Config { os, architecture, config } =
            serde_json::from_slice(config).map_err(|error| format!("its config is unreadable: {error}"))?;
        let (Settings { env, labels }, platform) =
            (config.unwrap_or_default(), format!("{os}/{architecture}"));
        let labels = labels.unwrap_or_default();
        if !["linux/amd64", "linux/arm64"].contains(&platform.as_str()) {
            return Err(format!(
                "it is for {platform:?}, and images run only on linux/amd64 and linux/arm64"
            ));
        } else if layers.len() > MAX_LAYERS {
            return Err(format!("the limit is {MAX_LAYERS} layers"));
        } else if labels.get(VERSION_LABEL).is_some_and(|version| version != VERSION) {
            return Err("a newer Covey has packed it: upgrade the control plane".into());
        }
        let paths = labels.get(PATHS_LABEL).map(|paths| serde_json::from_str(paths)).transpose();
        let paths = paths.map_err(|error| format!("its label {PATHS_LABEL} is unreadable: {error}"))?;
        let mut variables = env.unwrap_or_default();
        variables.retain(|it| !it.contains('\0'));
        let image = v1::Image { layers, paths: paths.unwrap_or_default(), ..Default::default() };
        Ok(Self { image, variables, platform })
    }
}

//! Finding an image in a tar archive, as `docker save` writes it or in the OCI layout.

use std::{
    collections::BTreeMap,
    io::{self, BufRead, BufReader, Read},
    path::{Component, Path, PathBuf},
};

use covey_proto::v1;
use oci_client::manifest::OciManifest;
use serde::{Deserialize, Serialize};

use crate::{Environment, MAX_JSON_BYTES, registry::choose};

pub(crate) const MANIFEST: &str = "manifest.json";
const INDEX: &str = "index.json";
const MAX_ENTRIES: usize = 4096;
const MAX_KEPT_BYTES: usize = 32 << 20;
/// How many indexes may stand above a manifest.
const MAX_DEPTH: usize = 4;

/// One image of Docker's `manifest.json`.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Listed {
    pub config: PathBuf,
    pub layers: Vec<PathBuf>,
}

/// What has been read of the archive.
#[derive(Default)]
struct Contents {
    /// Each file's offset and length.
    places: BTreeMap<PathBuf, (u64, u64)>,
    /// Docker stores a layer that comes twice as a link.
    links: BTreeMap<PathBuf, PathBuf>,
    json: BTreeMap<PathBuf, Vec<u8>>,
}

fn plain(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut plain, part| {
        match part {
            Component::Normal(name) => plain.push(name),
            Component::ParentDir => _ = plain.pop(),
            _ => {}
        }
        plain
    })
}

fn blob_path(digest: &str) -> PathBuf {
    Path::new("blobs").join(digest.replace(':', "/"))
}

impl Contents {
    fn json(&self, path: &Path) -> Result<&[u8], String> {
        self.json.get(&plain(path)).map(Vec::as_slice).ok_or_else(|| format!("it lacks {path:?}"))
    }

    fn parse<T: serde::de::DeserializeOwned>(&self, path: &Path) -> Result<T, String> {
        serde_json::from_slice(self.json(path)?)
            .map_err(|error| format!("its {path:?} is unreadable: {error}"))
    }

    fn listed(&self, architecture: Option<&str>) -> Result<Listed, String> {
        if self.json(MANIFEST.as_ref()).is_ok() {
            let images = <[Listed; 1]>::try_from(self.parse::<Vec<_>>(MANIFEST.as_ref())?);
            return images
                .map(|[one]| one)
                .map_err(|all| format!("it has {} images: save one alone", all.len()));
        }
        self.json(INDEX.as_ref())
            .map_err(|_| "it has no manifest: make it with `docker save`, and not `docker export`")?;
        let mut path = PathBuf::from(INDEX);
        for _ in 0..MAX_DEPTH {
            match self.parse(&path)? {
                OciManifest::ImageIndex(index) => path = blob_path(choose(&index.manifests, architecture)?),
                OciManifest::Image(it) => {
                    let layers = it.layers.iter().map(|layer| blob_path(&layer.digest)).collect();
                    return Ok(Listed { config: blob_path(&it.config.digest), layers });
                }
            }
        }
        Err("its indexes are nested too deeply".into())
    }

    fn environment(&self, archive: &v1::Data, architecture: Option<&str>) -> Result<Environment, String> {
        let Listed { config, layers } = self.listed(architecture)?;
        let layer =
            |path: &PathBuf| match self.places.get(self.links.get(&plain(path)).unwrap_or(&plain(path))) {
                Some(&(offset, bytes)) if offset.saturating_add(bytes) <= archive.length() => {
                    Ok(v1::Layer { blob: Some(archive.clone()), offset, bytes })
                }
                _ => Err(format!("it lacks the layer {path:?}, or is cut short")),
            };
        Environment::new(self.json(&config)?, layers.iter().map(layer).collect::<Result<_, _>>()?)
    }
}

/// `input` is the content of `archive`. The inner error says what is wrong with that.
pub fn read(
    input: impl Read,
    archive: &v1::Data,
    architecture: Option<&str>,
) -> io::Result<Result<Environment, String>> {
    let mut input = BufReader::with_capacity(1 << 20, input);
    if input.fill_buf()?.get(257..262) != Some(b"ustar") {
        return Ok(Err("it is no tar archive: unpack it first if it is compressed".into()));
    }
    let (mut tar, mut contents, mut kept) = (tar::Archive::new(input), Contents::default(), 0);
    for entry in tar.entries()?.take(MAX_ENTRIES) {
        let Ok(mut entry) = entry else { break };
        let (path, bytes) = (plain(&entry.path()?), entry.size());
        if let Some(target) = entry.link_name()? {
            let folder = path.parent().filter(|_| entry.header().entry_type().is_symlink());
            contents.links.insert(path.clone(), plain(&folder.unwrap_or("".as_ref()).join(target)));
        }
        contents.places.insert(path.clone(), (entry.raw_file_position(), bytes));
        let mut content = Vec::new();
        if bytes <= MAX_JSON_BYTES && kept < MAX_KEPT_BYTES {
            entry.read_to_end(&mut content)?;
        }
        if content.starts_with(b"{") || content.starts_with(b"[") {
            kept += content.len();
            contents.json.insert(path, content);
        }
        // A packed Python environment has its one layer last, so that it need not be read.
        if bytes > MAX_JSON_BYTES
            && let Ok(environment) = contents.environment(archive, architecture)
        {
            return Ok(Ok(environment));
        }
    }
    Ok(contents.environment(archive, architecture))
}

#[cfg(test)]
mod tests {
    use super::*;

    const CONFIG: &str =
        r#"{"os": "linux", "architecture": "arm64", "config": {"Env": ["A=1"], "Labels": null}}"#;

    fn read_files(files: &[(&str, &str)]) -> Result<(Vec<String>, Environment), String> {
        let mut builder = tar::Builder::new(Vec::new());
        for (path, text) in files {
            let mut header = tar::Header::new_gnu();
            header.set_size(text.len() as u64);
            builder.append_data(&mut header, path, text.as_bytes()).unwrap();
        }
        let bytes = builder.into_inner().unwrap();
        let found = read(&bytes[..], &v1::Data::in_place(bytes.clone()), None).unwrap()?;
        let text = |it: &v1::Layer| {
            String::from_utf8_lossy(&bytes[it.offset as usize..][..it.bytes as usize]).into()
        };
        Ok((found.image.layers.iter().map(text).collect(), found))
    }

    #[test]
    fn both_kinds_of_archive_give_their_layers_in_order() {
        let blob = |name| format!(r#"{{"mediaType": "x", "digest": "sha256:{name}", "size": 1}}"#);
        let index = format!(r#"{{"schemaVersion": 2, "manifests": [{}]}}"#, blob("m"));
        let manifest = format!(
            r#"{{"schemaVersion": 2, "config": {}, "layers": [{}, {}]}}"#,
            blob("c"),
            blob("b"),
            blob("a")
        );
        let docker = r#"[{"Config": "blobs/sha256/c", "Layers": ["blobs/sha256/b", "./blobs/sha256/a"]}]"#;
        let blobs = [("blobs/sha256/a", "upper"), ("blobs/sha256/b", "lower"), ("blobs/sha256/c", CONFIG)];
        for lists in [&[(MANIFEST, docker)][..], &[(INDEX, &index), ("blobs/sha256/m", &manifest)]] {
            let (layers, found) = read_files(&[&blobs, lists].concat()).unwrap();
            assert_eq!((layers, &*found.platform), (vec!["lower".into(), "upper".into()], "linux/arm64"));
            assert_eq!(found.variables, ["A=1"]);
            assert!(read_files(&[&blobs[1..], lists].concat()).unwrap_err().contains("lacks the layer"));
        }
        assert!(read_files(&blobs).unwrap_err().contains("docker save"));
    }
}

//! Packing a virtualenv or a conda prefix, with its interpreter.
//!
//! Tasks see it at the path that it has here, so nothing in it need be rewritten. The one exception is an interpreter
//! of the system's. It moves into the environment, since each peer has a `/usr` of its own.

mod survey;

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Seek},
    path::{Path, PathBuf},
    time::Duration,
};

use covey_platform::{PLATFORM, files};
use covey_store::folder::{self, at};
use walkdir::WalkDir;

use self::survey::Survey;
use crate::{
    Config, PATHS_LABEL, Settings, VERSION, VERSION_LABEL,
    archive::{Listed, MANIFEST},
};

const VENV_FILE: &str = "pyvenv.cfg";
/// The folder inside a virtualenv that takes the place of `/usr`.
const MOVED_BASE: &str = "covey-base";
const MAX_FILES: usize = 1_000_000;
/// An archive in the cache that has not been used for this long is deleted.
const KEPT: Duration = Duration::from_secs(7 * 24 * 3600);

pub fn is_environment(folder: &Path) -> bool {
    folder.join(VENV_FILE).is_file() || folder.join("conda-meta").is_dir()
}

fn canonical(folder: &Path) -> io::Result<PathBuf> {
    let prefix = files::canonicalize(folder)?;
    is_environment(&prefix)
        .then_some(prefix)
        .ok_or_else(|| io::Error::other("it is no virtualenv and no conda prefix"))
}

fn activation(prefix: &Path, path: &str) -> Vec<String> {
    let name = if prefix.join(VENV_FILE).is_file() { "VIRTUAL_ENV" } else { "CONDA_PREFIX" };
    vec![format!("PATH={}/bin:{path}", prefix.display()), format!("{name}={}", prefix.display())]
}

/// The variables with which a task on this machine uses the environment where it is.
pub fn activate(folder: &Path) -> io::Result<Vec<String>> {
    Ok(activation(&canonical(folder)?, &std::env::var("PATH").unwrap_or_default()))
}

pub struct Packed {
    pub archive: PathBuf,
    /// Folders that the environment imports from, and that are left out. An editable install adds such.
    pub left_out: Vec<PathBuf>,
}

enum Entry {
    /// A file or a folder of this machine's.
    Copy(PathBuf),
    Link(PathBuf),
    Text(String),
}

/// What goes into the layer.
struct Packing {
    /// Each folder or file of this machine's that is packed whole, with its place in the layer.
    roots: Vec<(PathBuf, PathBuf)>,
    skipped: Vec<PathBuf>,
    entries: BTreeMap<PathBuf, Entry>,
}

impl Packing {
    fn place_of(&self, path: &Path) -> Option<PathBuf> {
        let is_packed =
            |root: &Path| !self.skipped.iter().any(|it| path.starts_with(it) && it.starts_with(root));
        let mut roots = self.roots.iter().filter(|(root, _)| is_packed(root));
        roots.find_map(|(root, place)| Some(place.iter().chain(path.strip_prefix(root).ok()?).collect()))
    }

    /// A link that leads out of all that is packed is replaced by what it leads to.
    fn add(&mut self, root: &Path, place: &Path, depth: usize) -> io::Result<()> {
        let skipped = self.skipped.clone();
        for entry in
            WalkDir::new(root).into_iter().filter_entry(|it| !skipped.iter().any(|path| it.path() == path))
        {
            let entry = entry?;
            let (path, kind) = (entry.path(), entry.file_type());
            let place = PathBuf::from_iter(place.iter().chain(path.strip_prefix(root).unwrap_or(path)));
            match files::canonicalize(path).ok().filter(|_| kind.is_symlink()) {
                Some(target) if let Some(target) = self.place_of(&target) => {
                    _ = self.entries.insert(place, Entry::Link(target))
                }
                Some(target) if depth == 0 => self.add(&target, &place, 1)?,
                _ if kind.is_file() || kind.is_dir() => {
                    _ = self.entries.insert(place, Entry::Copy(path.into()))
                }
                _ => {}
            }
            if self.entries.len() > MAX_FILES {
                return Err(io::Error::other(format!("the limit is {MAX_FILES} files")));
            }
        }
        Ok(())
    }

    /// Changes with any file but the bytecode that Python writes as it imports.
    fn fingerprint(&self) -> io::Result<String> {
        let mut hasher = blake3::Hasher::new_derive_key("covey python environment 1");
        for (place, entry) in
            self.entries.iter().filter(|(it, _)| !it.iter().any(|part| part == "__pycache__"))
        {
            let state = match entry {
                Entry::Copy(path) => {
                    let file = Some(path.metadata()?).filter(|it| it.is_file());
                    format!("{:?}", file.map(|it| (it.len(), it.modified().ok(), it.permissions())))
                }
                Entry::Link(target) => format!("{target:?}"),
                Entry::Text(text) => text.clone(),
            };
            hasher.update(format!("{place:?} {state}\n").as_bytes());
        }
        Ok(hasher.finalize().to_hex().to_string())
    }

    fn write_layer(&self, output: &File) -> io::Result<()> {
        let mut tar = tar::Builder::new(zstd::Encoder::new(output, 0)?);
        tar.sparse(false);
        for (place, entry) in &self.entries {
            let (name, mut header) = (place.strip_prefix("/").unwrap_or(place), header(0));
            match entry {
                Entry::Copy(path) => {
                    tar.append_path_with_name(path, name).map_err(|error| at(path, error))?
                }
                Entry::Text(text) => {
                    tar.append_data(&mut self::header(text.len() as u64), name, text.as_bytes())?
                }
                Entry::Link(target) => {
                    header.set_entry_type(tar::EntryType::Symlink);
                    tar.append_link(&mut header, name, target)?
                }
            }
        }
        tar.into_inner()?.finish().map(drop)
    }
}

fn header(bytes: u64) -> tar::Header {
    let mut header = tar::Header::new_gnu();
    header.set_size(bytes);
    header.set_mode(0o644);
    header
}

/// Makes an image archive of the environment in `cache`, unless that has one and nothing has changed.
pub fn pack(folder: &Path, cache: &Path) -> io::Result<Packed> {
    let architecture = PLATFORM
        .strip_prefix("linux/")
        .ok_or_else(|| io::Error::other("it can be shipped only from Linux"))?;
    let prefix = canonical(folder)?;
    let (Survey { base, interpreter, path, libraries }, spelt) =
        (Survey::of(&prefix)?, survey::spelling(&prefix));
    let is_moved = base != prefix && base.starts_with("/usr");
    let new_base = if is_moved { spelt.join(MOVED_BASE) } else { base.clone() };
    let (mut roots, mut left_out) = (vec![(prefix.clone(), spelt.clone())], Vec::new());
    // An installation of its own keeps the libraries of its modules beside them.
    let shared = fs::read_dir(base.join("lib")).into_iter().flatten().flatten().map(|it| it.path());
    let shared = shared.filter(|it| !is_moved && it.to_string_lossy().contains(".so") && it.is_file());
    for path in path.into_iter().chain([interpreter.clone()]).chain(libraries.clone()).chain(shared) {
        match path.strip_prefix(&base) {
            _ if path.starts_with(&prefix) => {}
            Ok(inner) => roots.push((path.clone(), new_base.join(inner))),
            Err(_) => left_out.push(path),
        }
    }
    let unused =
        roots[1..].iter().flat_map(|(root, _)| ["site-packages", "test"].map(|name| root.join(name)));
    let unused = unused.filter(|path| !roots.iter().any(|(root, _)| root == path));
    let skipped = unused.chain(["pkgs", "envs"].map(|name| prefix.join(name))).collect();
    let mut packing = Packing { roots: roots.clone(), skipped, entries: BTreeMap::new() };
    roots.iter().try_for_each(|(root, place)| packing.add(&files::canonicalize(root)?, place, 0))?;

    let (mut env, mut paths) = (activation(&spelt, "/usr/local/bin:/usr/bin:/bin"), vec![spelt.clone()]);
    if base != prefix {
        let home = packing.place_of(&interpreter).unwrap_or_default().with_file_name("");
        let settings = fs::read_to_string(prefix.join(VENV_FILE))?;
        let others =
            settings.lines().filter(|line| !line.starts_with("home")).map(|line| format!("{line}\n"));
        let text = String::from_iter(
            [format!("home = {}\n", home.components().as_path().display())].into_iter().chain(others),
        );
        packing.entries.insert(spelt.join(VENV_FILE), Entry::Text(text));
        paths.extend((!is_moved).then_some(new_base));
    }
    let moved_library = libraries.first().filter(|_| is_moved).and_then(|it| packing.place_of(it));
    env.extend(moved_library.map(|it| format!("LD_LIBRARY_PATH={}", it.with_file_name("").display())));
    let labels =
        [(VERSION_LABEL.into(), VERSION.into()), (PATHS_LABEL.into(), serde_json::to_string(&paths)?)];
    let settings = Settings { env: Some(env), labels: Some(labels.into()) };
    let config = Config { os: "linux".into(), architecture: architecture.into(), config: Some(settings) };

    folder::create_private(cache)?;
    let archive = cache.join(packing.fingerprint()? + ".tar");
    if File::options()
        .append(true)
        .open(&archive)
        .and_then(|it| it.set_modified(std::time::SystemTime::now()))
        .is_err()
    {
        write_archive(&packing, &config, cache, &archive)?;
    }
    Ok(Packed { archive, left_out })
}

fn write_archive(packing: &Packing, config: &Config, cache: &Path, archive: &Path) -> io::Result<()> {
    let is_old = |it: &fs::DirEntry| {
        it.metadata().and_then(|it| it.modified()).is_ok_and(|it| it.elapsed().is_ok_and(|age| age > KEPT))
    };
    fs::read_dir(cache)?.flatten().filter(is_old).for_each(|it| _ = fs::remove_file(it.path()));
    let mut layer = tempfile::tempfile_in(cache)?;
    packing.write_layer(&layer)?;
    let listed = Listed { config: "config.json".into(), layers: vec!["layer.tar.zst".into()] };
    let mut tar = tar::Builder::new(tempfile::NamedTempFile::new_in(cache)?);
    for (name, json) in [
        (MANIFEST.as_ref(), serde_json::to_vec(&[&listed])?),
        (listed.config.as_path(), serde_json::to_vec(config)?),
    ] {
        tar.append_data(&mut header(json.len() as u64), name, &json[..])?;
    }
    let bytes = layer.stream_position()?;
    layer.rewind()?;
    tar.append_data(&mut header(bytes), &listed.layers[0], layer)?;
    let whole = tar.into_inner()?;
    whole.as_file().sync_all()?;
    files::replace(whole, archive)
}

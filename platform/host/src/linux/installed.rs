//! The files outside `/usr` that sandboxes must show for installed programs to work: settings and generated caches.
//!
//! The rest of `/etc` can hold the owner's secrets even where it is open to all users, so it stays hidden.

use std::{
    collections::BTreeSet,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Mutex,
    time::{Duration, Instant},
};

/// Entries of `/etc` that programs open by name. A `*` at the end matches any suffix.
const KNOWN: &str = "ImageMagick* OpenCL R crypto-policies debian_version fonts gai.conf ghostscript groff host.conf \
    java* julia ld.so.conf* libpaper.d locale.alias magic* matplotlibrc mime.types mono octave* openmpi os-release \
    papersize perl protocols python* sgml terminfo texmf timezone xml";
/// Further paths that programs open, which are not directly in `/etc`.
const ELSEWHERE: [&str; 7] = [
    "/etc/ssl/openssl.cnf",
    "/etc/pki/tls/certs",
    "/etc/pki/tls/openssl.cnf",
    "/etc/pki/java",
    "/var/cache/fontconfig",
    "/var/lib/ghostscript",
    "/var/lib/texmf",
];
/// Numerical libraries read this folder to choose their number of threads and their block sizes.
const PROCESSORS: &str = "/sys/devices/system/cpu";
/// Packages keep symbolic links to their settings in `/etc` below these folders, which are searched to this depth.
const LINK_ROOTS: [&str; 4] = ["/usr/lib", "/usr/lib64", "/usr/libexec", "/usr/share"];
const LINK_DEPTH: usize = 3;
/// The search skips large trees that have no such links, and the settings of system services.
const SKIPPED: [&str; 8] =
    ["doc", "icons", "locale", "man", "modules", "node_modules", "systemd", "environment.d"];
/// Settings in which people put passwords and tokens.
const CREDENTIALS: [&str; 8] =
    ["settings.xml", "npmrc", "pip.conf", "private", "Renviron.site", "environment", "gitconfig", "netrc"];
/// The paths are limited in number, since each becomes a mount in every sandbox.
const MAX_PATHS: usize = 200;
/// A program that is installed later is seen after this long.
const RESCAN: Duration = Duration::from_secs(600);

/// Lists the paths to show. It has only those that every user can read, since a nodelet may run as root.
pub fn installed_programs_files() -> Vec<PathBuf> {
    static LINKED: Mutex<Option<(Instant, BTreeSet<PathBuf>)>> = Mutex::new(None);
    let mut linked = LINKED.lock().expect("a panic ends the process");
    linked.take_if(|(since, _)| since.elapsed() > RESCAN);
    let scan = || {
        (
            Instant::now(),
            LINK_ROOTS.iter().flat_map(|it| link_targets(it.as_ref(), "/etc".as_ref(), LINK_DEPTH)).collect(),
        )
    };
    let is_known = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        KNOWN
            .split(' ')
            .any(|known| known.strip_suffix('*').map_or(name == known, |start| name.starts_with(start)))
    };
    let mut wanted =
        BTreeSet::from_iter(entries("/etc".as_ref()).filter(is_known).chain(ELSEWHERE.map(PathBuf::from)));
    wanted.extend(linked.get_or_insert_with(scan).1.iter().cloned());
    let is_covered = |path: &&PathBuf| {
        path.ancestors().skip(1).any(|it| wanted.contains(it))
            || super::confine::SYSTEM.iter().any(|it| path.starts_with(it))
    };
    let is_reachable = |path: &&PathBuf| {
        path.ancestors().skip(1).all(|it| it.metadata().is_ok_and(|it| it.mode() & 0o001 != 0))
    };
    let outermost = wanted.iter().filter(|path| !is_covered(path)).filter(is_reachable);
    outermost.flat_map(|path| public_parts(path)).take(MAX_PATHS).chain([PROCESSORS.into()]).collect()
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// The targets of the symbolic links below `folder` that point into `within`.
fn link_targets(folder: &Path, within: &Path, depth: usize) -> Vec<PathBuf> {
    let targets = |entry: fs::DirEntry| match entry.file_type() {
        Ok(kind) if kind.is_symlink() => {
            let is_relevant = fs::read_link(entry.path())
                .is_ok_and(|target| target.iter().any(|it| Some(it) == within.file_name()));
            Vec::from_iter(
                is_relevant
                    .then(|| entry.path().canonicalize().ok())
                    .flatten()
                    .filter(|it| it.starts_with(within) && it != within),
            )
        }
        Ok(kind) if kind.is_dir() && depth > 0 && !SKIPPED.iter().any(|it| entry.file_name() == *it) => {
            link_targets(&entry.path(), within, depth - 1)
        }
        _ => Vec::new(),
    };
    fs::read_dir(folder).into_iter().flatten().flatten().flat_map(targets).collect()
}

/// The path itself if everyone may read all of it, and otherwise its largest parts that everyone may read.
fn public_parts(path: &Path) -> Vec<PathBuf> {
    let is_credential = CREDENTIALS.iter().any(|name| path.ends_with(name));
    match path.metadata().ok().filter(|it| it.mode() & 0o004 != 0 && !is_credential) {
        Some(metadata) if metadata.is_dir() => {
            // A link inside a folder shows only what the sandbox has anyway.
            let inner = Vec::from_iter(entries(path).filter(|it| !it.is_symlink()));
            let parts = Vec::from_iter(inner.iter().flat_map(|it| public_parts(it)));
            if parts == inner { vec![path.into()] } else { parts }
        }
        Some(metadata) if metadata.is_file() => vec![path.into()],
        _ => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    #[test]
    fn a_programs_linked_settings_are_shown_without_the_private_ones() {
        let root = tempfile::tempdir().unwrap();
        let root = root.path().canonicalize().unwrap();
        for (file, mode) in [
            ("tool/a/x", 0o644),
            ("tool/b/y", 0o644),
            ("tool/b/key", 0o640),
            ("tool/settings.xml", 0o644),
            ("other/z", 0o644),
        ] {
            let path = root.join("etc").join(file);
            fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(&path, "")).unwrap();
            fs::set_permissions(&path, fs::Permissions::from_mode(mode)).unwrap();
            for folder in path.ancestors().skip(1).take(2) {
                fs::set_permissions(folder, fs::Permissions::from_mode(0o755)).unwrap();
            }
        }
        fs::create_dir_all(root.join("usr/tool")).unwrap();
        symlink("../../etc/tool", root.join("usr/tool/conf")).unwrap();
        let [linked] = &link_targets(&root.join("usr"), &root.join("etc"), 3)[..] else { panic!() };
        assert_eq!(BTreeSet::from_iter(public_parts(linked)), [linked.join("a"), linked.join("b/y")].into());
    }
}

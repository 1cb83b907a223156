//! Which releases of etcd are safe to run, and getting one from Debian.
//!
//! etcd upgrades its data by itself, but only from the series before its own. Covey's last release ran 3.4.

use std::{
    ffi::OsString,
    fs, io,
    path::Path,
    process::{Command, Stdio},
};

/// The release that is downloaded from etcd's makers.
pub(crate) const RELEASE: &str = "3.5.30";
/// 3.4 is past its end of life, and the first releases of 3.5 can lose writes in a crash.
const OLDEST_SAFE: [u32; 3] = [3, 5, 6];
/// Debian's etcd needs only the C library, so that of a later suite runs on an earlier one.
const SUITES: [&str; 2] = ["unstable", "stable"];
const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

/// Returns what the command prints, if it succeeds.
fn output(command: &mut Command) -> io::Result<String> {
    let ran = command.stdin(Stdio::null()).output()?;
    match ran.status.success() {
        true => Ok(String::from_utf8_lossy(&ran.stdout).into()),
        false => Err(io::Error::other(String::from_utf8_lossy(&ran.stderr))),
    }
}

fn version(program: &Path) -> Option<[u32; 3]> {
    let text = output(Command::new(program).arg("--version")).ok()?;
    let mut numbers = text.strip_prefix("etcd Version: ")?.split(['.', '-', '\n']).map(|it| it.parse().ok());
    Some([numbers.next()??, numbers.next()??, numbers.next()??])
}

pub(crate) fn is_safe(program: &Path) -> bool {
    version(program).is_some_and(|version| version >= OLDEST_SAFE)
}

/// Unpacks etcd from this machine's mirror of Debian. It needs no root, and leaves the machine's package lists alone.
pub(crate) fn install_from_debian(destination: &Path) -> io::Result<()> {
    let mirrors = output(Command::new("apt-get").args([
        "indextargets",
        "--no-release-info",
        "--format",
        "$(REPO_URI)",
    ]))?;
    let mirror = mirrors.lines().find(|uri| uri.trim_end_matches('/').ends_with("/debian"));
    let mirror = mirror.ok_or(io::ErrorKind::NotFound)?;
    for suite in SUITES {
        let scratch = tempfile::tempdir_in(destination.parent().unwrap_or(Path::new(".")))?;
        let program = scratch.path().join("files/usr/bin/etcd");
        // A later series could not open the data of Covey's last release.
        let is_of_series = || version(&program).is_some_and(|version| version[..2] == OLDEST_SAFE[..2]);
        if unpack(mirror, suite, scratch.path()).is_ok() && is_safe(&program) && is_of_series() {
            fs::File::open(&program)?.sync_all()?;
            return fs::rename(program, destination);
        }
    }
    Err(io::ErrorKind::NotFound.into())
}

fn unpack(mirror: &str, suite: &str, scratch: &Path) -> io::Result<()> {
    ["lists/partial", "parts", "debs"].iter().try_for_each(|name| fs::create_dir_all(scratch.join(name)))?;
    fs::write(
        scratch.join("sources.list"),
        format!("deb [signed-by={KEYRING} target=Packages] {mirror} {suite} main\n"),
    )?;
    let places = [
        ("Dir::Etc::SourceList", "sources.list"),
        ("Dir::Etc::SourceParts", "parts"),
        ("Dir::State::Lists", "lists"),
        ("Dir::Cache", "."),
    ];
    for action in [&["update"][..], &["download", &format!("etcd-server/{suite}")]] {
        let mut apt = Command::new("apt-get");
        for (option, name) in places {
            let setting = [OsString::from(option), scratch.join(name).into()].join("=".as_ref());
            apt.arg("-o").arg(setting);
        }
        output(apt.args(["-o", "Debug::NoLocking=1"]).args(action).current_dir(scratch.join("debs")))?;
    }
    let package = fs::read_dir(scratch.join("debs"))?.next().ok_or(io::ErrorKind::NotFound)??.path();
    output(Command::new("dpkg-deb").arg("--extract").arg(package).arg(scratch.join("files"))).map(drop)
}

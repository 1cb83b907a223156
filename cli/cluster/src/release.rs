//! Downloading a tool from its makers, checked against the SHA-256 that they publish beside it.

use std::{
    env::consts::ARCH,
    io::{self, Seek, Write},
    path::Path,
};

use covey_link::download::{DownloadError, download};
use tempfile::NamedTempFile;

use crate::{ClusterError, etcd, tool::Tool};

const MAX_SUMS_BYTES: usize = 1 << 20;

/// The addresses of a tool's release and of its checksum, without their scheme.
fn addresses(tool: Tool) -> (String, String) {
    let (name, version, arch) =
        (tool.name(), tool.version(), if ARCH == "aarch64" { "arm64" } else { "amd64" });
    match tool {
        Tool::Etcd => {
            let version = etcd::RELEASE;
            let release = format!("github.com/etcd-io/etcd/releases/download/v{version}");
            (format!("{release}/etcd-v{version}-linux-{arch}.tar.gz"), format!("{release}/SHA256SUMS"))
        }
        Tool::Helm => {
            let file = format!("get.helm.sh/helm-v{version}-linux-{arch}.tar.gz");
            (file.clone(), format!("{file}.sha256sum"))
        }
        Tool::ApiServer | Tool::ControllerManager | Tool::Kubectl => {
            let file = format!("dl.k8s.io/release/v{version}/bin/linux/{arch}/{name}");
            (file.clone(), format!("{file}.sha256"))
        }
    }
}

pub(crate) fn install(tool: Tool, mirror: Option<&str>, destination: &Path) -> Result<(), ClusterError> {
    let base = mirror.map_or("https:/", |mirror| mirror.trim_end_matches('/'));
    let (file, sums) = addresses(tool);
    let fetch = |address: &str, sha256: Option<&str>, sink: &mut dyn FnMut(&[u8]) -> io::Result<()>| {
        let url = format!("{base}/{address}");
        download(&url, sha256, |_, _| true, sink).map_err(|error| ClusterError::Download { tool, url, error })
    };

    let mut listing = Vec::new();
    fetch(&sums, None, &mut |chunk| {
        listing.extend(chunk);
        if listing.len() > MAX_SUMS_BYTES { Err(io::ErrorKind::FileTooLarge.into()) } else { Ok(()) }
    })?;
    let listing = String::from_utf8_lossy(&listing);
    let sha256 = checksum_of(&file, &listing).ok_or_else(|| ClusterError::Download {
        tool,
        url: format!("{base}/{sums}"),
        error: DownloadError::Transfer(io::Error::other("it lists no checksum for the release")),
    })?;

    let folder = destination.parent().unwrap_or(Path::new("."));
    let mut program = NamedTempFile::new_in(folder)?;
    fetch(&file, Some(sha256), &mut |chunk| program.write_all(chunk))?;
    if file.ends_with(".tar.gz") {
        program = extract(program, tool.name(), folder)?;
    }
    covey_platform::files::make_executable(program.path())?;
    program.as_file().sync_all()?;
    Ok(program.into_temp_path().persist(destination).map_err(io::Error::from)?)
}

/// Reads a bare checksum, or the file's line in the output of `sha256sum`.
fn checksum_of<'a>(address: &str, listing: &'a str) -> Option<&'a str> {
    listing.lines().find_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [sum] => Some(sum),
        [sum, name] if address.rsplit('/').next() == name.trim_start_matches('*').rsplit('/').next() => {
            Some(sum)
        }
        _ => None,
    })
}

fn extract(mut archive: NamedTempFile, name: &str, folder: &Path) -> io::Result<NamedTempFile> {
    archive.rewind()?;
    for entry in tar::Archive::new(flate2::read::GzDecoder::new(archive)).entries()? {
        let mut entry = entry?;
        if entry.header().entry_type().is_file() && entry.path()?.ends_with(name) {
            let mut program = NamedTempFile::new_in(folder)?;
            io::copy(&mut entry, &mut program)?;
            return Ok(program);
        }
    }
    Err(io::Error::other(format!("the release's archive does not hold {name}")))
}

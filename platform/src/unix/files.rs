use std::{
    env,
    fs::{self, File, Metadata, Permissions},
    io,
    os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
};

use tempfile::{NamedTempFile, TempDir};

use crate::{
    files::{DiskSpace, Home, Identity, Mode, Stamp},
    names,
};

/// Makes a folder, and those above it, for this user alone. One that exists is left as it is.
pub fn create_private_folder(path: &Path) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Makes sure that a temporary file in this folder is closed to other users. Here, each is made that way.
pub fn protect_new_files(_folder: &Path) -> io::Result<()> {
    Ok(())
}

pub fn private_temporary_folder() -> io::Result<TempDir> {
    tempfile::Builder::new().prefix("covey-").permissions(Permissions::from_mode(0o700)).tempdir()
}

/// A temporary file that is as open to others as the user's files usually are.
pub fn temporary_in(folder: &Path, executable: bool) -> io::Result<NamedTempFile> {
    let mode = if executable { 0o777 } else { 0o666 };
    tempfile::Builder::new().permissions(Permissions::from_mode(mode)).tempfile_in(folder)
}

/// The file that is returned can be written, whatever its mode.
pub fn create_new(path: &Path, Mode { writable, executable }: Mode) -> io::Result<File> {
    let mode = if executable { 0o555 } else { 0o444 } | if writable { 0o200 } else { 0 };
    File::options().write(true).create_new(true).mode(mode).open(path)
}

/// Opens a file for reading, and so that its time of change can be set.
pub fn open_touchable(path: &Path) -> io::Result<File> {
    File::open(path)
}

pub fn is_executable(_path: &Path, metadata: &Metadata) -> bool {
    metadata.mode() & 0o100 != 0
}

pub fn make_executable(path: &Path) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(0o755))
}

/// Gives the owner back the rights that it needs to list an entry, or to remove it.
pub(crate) fn open_up(path: &Path, metadata: &Metadata) {
    if metadata.is_dir() && metadata.mode() & 0o700 != 0o700 {
        fs::set_permissions(path, Permissions::from_mode(metadata.mode() | 0o700)).ok();
    }
}

pub fn identity(path: &Path) -> io::Result<Identity> {
    path.metadata().map(|it| (it.dev(), it.ino()))
}

/// The regular files, if any, that standard input, output and error are redirected to.
pub fn stream_identities() -> [Option<Identity>; 3] {
    ["/dev/stdin", "/dev/stdout", "/dev/stderr"]
        .map(|path| fs::metadata(path).ok().filter(Metadata::is_file).map(|it| (it.dev(), it.ino())))
}

pub fn stamp(path: &Path) -> io::Result<Stamp> {
    let it = path.metadata()?;
    Ok(Stamp { identity: (it.dev(), it.ino()), bytes: it.len(), changed: (it.ctime(), it.ctime_nsec()) })
}

/// How many names a file has.
pub fn link_count(path: &Path) -> io::Result<u64> {
    Ok(path.metadata()?.nlink())
}

/// It fails as [`io::ErrorKind::Unsupported`] where this user can make no links.
pub fn symlink(target: &[u8], path: &Path) -> io::Result<()> {
    std::os::unix::fs::symlink(names::from_bytes(target), path)
}

/// A whole path without links, in a form that other programs take.
pub fn canonicalize(path: &Path) -> io::Result<PathBuf> {
    path.canonicalize()
}

/// It replaces a file that is there, even one that is open.
pub fn rename(from: &Path, to: &Path) -> io::Result<()> {
    fs::rename(from, to)
}

/// Makes the names in a folder durable.
pub fn sync_folder(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

/// It may move the file's own position.
pub fn read_exact_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<()> {
    file.read_exact_at(buffer, offset)
}

/// It may move the file's own position.
pub fn write_all_at(file: &File, data: &[u8], offset: u64) -> io::Result<()> {
    file.write_all_at(data, offset)
}

/// The size of the file system that holds a folder.
pub fn disk_space(folder: &Path) -> io::Result<DiskSpace> {
    let disk = rustix::fs::statvfs(folder)?;
    let bytes = |blocks: u64| blocks.saturating_mul(disk.f_frsize);
    Ok(DiskSpace { total: bytes(disk.f_blocks), available: bytes(disk.f_bavail) })
}

/// Covey's folder of this kind, unless the user has chosen another.
pub fn default_home(kind: Home) -> Option<PathBuf> {
    Some(env::home_dir()?.join(match kind {
        Home::State => ".local/state/covey",
        Home::Cache => ".cache/covey",
    }))
}

use std::{
    env,
    fs::{self, File, Metadata},
    io::{self, Read},
    os::windows::{
        fs::{FileExt, OpenOptionsExt},
        io::AsRawHandle,
    },
    path::{Path, PathBuf},
    ptr, thread,
    time::Duration,
};

use tempfile::{NamedTempFile, TempDir};
use windows_sys::Win32::{
    Foundation::{ERROR_ACCESS_DENIED, ERROR_SHARING_VIOLATION},
    Storage::FileSystem::{
        BY_HANDLE_FILE_INFORMATION, FILE_ATTRIBUTE_NORMAL, FILE_ATTRIBUTE_READONLY,
        FILE_FLAG_BACKUP_SEMANTICS, FILE_GENERIC_READ, FILE_READ_ATTRIBUTES, FILE_TYPE_DISK,
        FILE_WRITE_ATTRIBUTES, GetDiskFreeSpaceExW, GetFileInformationByHandle, GetFileType,
    },
};

use super::{
    check, long_form,
    security::{is_private, make_private},
    wide,
};
use crate::{
    files::{DiskSpace, Home, Identity, Mode, Stamp},
    names,
};

/// How scripts, and the programs of Linux, macOS and Windows begin.
const PROGRAM_STARTS: [&[u8]; 4] = [b"#!", b"\x7fELF", b"\xcf\xfa\xed\xfe", b"MZ"];
/// A virus scanner or an indexer holds a new file open for a moment, so a rename is tried this often.
const RENAME_TRIES: u32 = 40;
const RENAME_PAUSE: Duration = Duration::from_millis(50);

pub fn create_private_folder(path: &Path) -> io::Result<()> {
    if path.is_dir() { Ok(()) } else { fs::create_dir_all(path).and_then(|()| make_private(path)) }
}

/// A new file gets its folder's access list.
pub fn protect_new_files(folder: &Path) -> io::Result<()> {
    make_private(folder)?;
    let why = "its drive cannot close a folder to other users: choose a folder on an NTFS drive";
    is_private(folder)?.then_some(()).ok_or_else(|| io::Error::other(why))
}

pub fn private_temporary_folder() -> io::Result<TempDir> {
    // In an AppContainer, Windows overrides the variables that it reads itself.
    let parent =
        env::var_os("TMPDIR").map(PathBuf::from).filter(|it| it.is_dir()).unwrap_or_else(env::temp_dir);
    let folder = tempfile::Builder::new().prefix("covey-").tempdir_in(parent)?;
    make_private(folder.path()).map(|()| folder)
}

pub fn temporary_in(folder: &Path, _executable: bool) -> io::Result<NamedTempFile> {
    NamedTempFile::new_in(long_form(folder)?)
}

pub fn create_new(path: &Path, mode: Mode) -> io::Result<File> {
    let attributes = if mode.writable { FILE_ATTRIBUTE_NORMAL } else { FILE_ATTRIBUTE_READONLY };
    File::options().write(true).create_new(true).attributes(attributes).open(path)
}

pub fn open_touchable(path: &Path) -> io::Result<File> {
    File::options().access_mode(FILE_GENERIC_READ | FILE_WRITE_ATTRIBUTES).open(path)
}

/// Windows has no mark for this, and the file may be meant for a peer that needs one.
pub fn is_executable(path: &Path, _: &Metadata) -> bool {
    let mut start = Vec::new();
    File::open(path).and_then(|file| file.take(4).read_to_end(&mut start)).ok();
    PROGRAM_STARTS.iter().any(|program| start.starts_with(program))
}

pub fn make_executable(_: &Path) -> io::Result<()> {
    Ok(())
}

#[expect(clippy::permissions_set_readonly_false, reason = "on Windows this opens the file to nobody new")]
pub(crate) fn open_up(path: &Path, metadata: &Metadata) {
    let mut permissions = metadata.permissions();
    if permissions.readonly() && !metadata.is_symlink() {
        permissions.set_readonly(false);
        fs::set_permissions(path, permissions).ok();
    }
}

fn describe_open(file: &impl AsRawHandle) -> io::Result<BY_HANDLE_FILE_INFORMATION> {
    let mut information = BY_HANDLE_FILE_INFORMATION::default();
    // SAFETY: the pointer outlives the call.
    check(unsafe { GetFileInformationByHandle(file.as_raw_handle(), &mut information) }).map(|()| information)
}

fn describe(path: &Path) -> io::Result<BY_HANDLE_FILE_INFORMATION> {
    let mut options = File::options();
    describe_open(
        &options.access_mode(FILE_READ_ATTRIBUTES).custom_flags(FILE_FLAG_BACKUP_SEMANTICS).open(path)?,
    )
}

fn join(high: u32, low: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

fn identity_in(it: BY_HANDLE_FILE_INFORMATION) -> Identity {
    (it.dwVolumeSerialNumber.into(), join(it.nFileIndexHigh, it.nFileIndexLow))
}

pub fn identity(path: &Path) -> io::Result<Identity> {
    describe(path).map(identity_in)
}

pub fn stream_identities() -> [Option<Identity>; 3] {
    fn of(stream: impl AsRawHandle) -> Option<Identity> {
        // SAFETY: a handle that is not valid is refused.
        let is_file = unsafe { GetFileType(stream.as_raw_handle()) } == FILE_TYPE_DISK;
        is_file.then(|| describe_open(&stream).ok().map(identity_in))?
    }
    [of(io::stdin()), of(io::stdout()), of(io::stderr())]
}

pub fn stamp(path: &Path) -> io::Result<Stamp> {
    let it = describe(path)?;
    let changed = (it.ftLastWriteTime.dwHighDateTime.into(), it.ftLastWriteTime.dwLowDateTime.into());
    Ok(Stamp { identity: identity_in(it), bytes: join(it.nFileSizeHigh, it.nFileSizeLow), changed })
}

pub fn link_count(path: &Path) -> io::Result<u64> {
    Ok(describe(path)?.nNumberOfLinks.into())
}

/// Only an administrator, or a machine in developer mode, may make links, and each must say if it is to a folder.
pub fn symlink(target: &[u8], path: &Path) -> io::Result<()> {
    let why = format!("Covey makes no links on Windows, such as this one to {:?}", names::from_bytes(target));
    Err(io::Error::new(io::ErrorKind::Unsupported, format!("{}: {why}", path.display())))
}

/// The prefix `\\?\` is left out whatever the length, so that paths can be compared. Rust adds it where it is needed.
pub fn canonicalize(path: &Path) -> io::Result<PathBuf> {
    let whole = match path.canonicalize() {
        // An AppContainer may not ask for a drive's letter.
        Err(_) if path.exists() && !path.ancestors().any(Path::is_symlink) => std::path::absolute(path)?,
        whole => whole?,
    };
    Ok(match whole.to_str().and_then(|text| text.strip_prefix(r"\\?\")) {
        Some(share) if share.starts_with(r"UNC\") => share.replacen("UNC", r"\", 1).into(),
        Some(drive) if drive.get(1..2) == Some(":") => drive.into(),
        _ => whole,
    })
}

/// It fails after two seconds if another program has the file open, and does not share it.
pub fn rename(from: &Path, to: &Path) -> io::Result<()> {
    let is_in_use = |code: i32| [ERROR_ACCESS_DENIED, ERROR_SHARING_VIOLATION].contains(&(code as u32));
    for _ in 0..RENAME_TRIES {
        match fs::rename(from, to) {
            Err(error) if error.raw_os_error().is_some_and(is_in_use) => thread::sleep(RENAME_PAUSE),
            renamed => return renamed,
        }
    }
    let explain = |error: io::Error| format!("{error}; if another program has the file open, close it there");
    fs::rename(from, to).map_err(|error| io::Error::new(error.kind(), explain(error)))
}

/// NTFS journals the names itself.
pub fn sync_folder(_: &Path) -> io::Result<()> {
    Ok(())
}

pub fn read_exact_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<()> {
    let mut done = 0;
    while done < buffer.len() {
        match file.seek_read(&mut buffer[done..], offset + done as u64)? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            count => done += count,
        }
    }
    Ok(())
}

pub fn write_all_at(file: &File, data: &[u8], offset: u64) -> io::Result<()> {
    let mut done = 0;
    while done < data.len() {
        match file.seek_write(&data[done..], offset + done as u64)? {
            0 => return Err(io::ErrorKind::WriteZero.into()),
            count => done += count,
        }
    }
    Ok(())
}

pub fn disk_space(folder: &Path) -> io::Result<DiskSpace> {
    let (folder, mut space) = (wide(folder), DiskSpace { total: 0, available: 0 });
    // SAFETY: the pointers are null, or outlive the call.
    check(unsafe {
        GetDiskFreeSpaceExW(folder.as_ptr(), &mut space.available, &mut space.total, ptr::null_mut())
    })?;
    Ok(space)
}

pub fn default_home(kind: Home) -> Option<PathBuf> {
    let local = env::var_os("LOCALAPPDATA")
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(r"AppData\Local")));
    Some(local?.join(match kind {
        Home::State => r"Covey\state",
        Home::Cache => r"Covey\cache",
    }))
}

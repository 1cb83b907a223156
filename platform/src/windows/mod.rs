//! Windows. The items of the interface are documented in `unix/`.

pub(crate) mod attempts;
pub(crate) mod calls;
pub(crate) mod control;
pub(crate) mod files;
pub mod job;
mod memory;
pub mod pipe;
pub mod process;
pub(crate) mod programs;
pub mod security;
pub(crate) mod signals;
pub(crate) mod stream;
pub(crate) mod terminal;

pub(crate) use self::memory::{machine_memory, within_own_caps};
use std::{
    ffi::OsStr,
    io,
    os::windows::{
        ffi::OsStrExt,
        io::{FromRawHandle, OwnedHandle},
    },
    path::{Path, PathBuf},
    time::Duration,
};

use windows_sys::Win32::Foundation::{FILETIME, HANDLE, INVALID_HANDLE_VALUE};

/// Text as Windows takes it: UTF-16, with a zero at the end.
pub fn wide(text: impl AsRef<OsStr>) -> Vec<u16> {
    text.as_ref().encode_wide().chain([0]).collect()
}

/// A path in the form that may be longer than 260 characters. Rust's own calls do this themselves.
fn long_form(path: &Path) -> io::Result<PathBuf> {
    let whole = std::path::absolute(path)?;
    Ok(match whole.to_str() {
        Some(drive) if drive.get(1..2) == Some(":") => format!(r"\\?\{drive}").into(),
        Some(share) if !matches!(share.get(2..3), Some("?" | ".")) => {
            share.replacen('\\', r"\\?\UNC", 1).into()
        }
        _ => whole,
    })
}

/// For the calls that return false when they fail.
pub fn check(succeeded: i32) -> io::Result<()> {
    if succeeded == 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// For the calls that return an error's code.
pub fn check_code(code: u32) -> io::Result<()> {
    if code == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(code as i32)) }
}

/// For the calls that return a new handle.
///
/// # Safety
/// Nothing else may own the handle.
pub unsafe fn own(handle: HANDLE) -> io::Result<OwnedHandle> {
    if handle.is_null() || handle == INVALID_HANDLE_VALUE {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the handle is valid, and the caller gives it up.
    Ok(unsafe { OwnedHandle::from_raw_handle(handle) })
}

/// Windows counts time in tenths of a microsecond.
pub fn duration(time: FILETIME) -> Duration {
    Duration::from_micros((u64::from(time.dwHighDateTime) << 32 | u64::from(time.dwLowDateTime)) / 10)
}

//! File names and arguments. They travel between machines as bytes, and a path has `/` between its parts.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
};

use crate::{SYSTEM, System};

const FORBIDDEN_ON_WINDOWS: &[u8] = br#"<>:"/\|?*"#;
const DEVICES_ON_WINDOWS: [&str; 6] = ["CON", "PRN", "AUX", "NUL", "CONIN$", "CONOUT$"];

/// On Windows, which takes only Unicode, bytes that are not UTF-8 are replaced.
pub fn from_bytes(bytes: &[u8]) -> OsString {
    cfg_select! {
        unix => <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(bytes).into(),
        _ => String::from_utf8_lossy(bytes).into_owned().into(),
    }
}

/// A path of this machine, with `/` between its parts.
pub fn path_bytes(path: impl AsRef<Path>) -> Vec<u8> {
    let bytes = path.as_ref().as_os_str().as_encoded_bytes().iter();
    bytes.map(|byte| if std::path::is_separator((*byte).into()) { b'/' } else { *byte }).collect()
}

/// Why no file on this machine can have a name that is part of this path.
pub fn obstacle(path: &[u8]) -> Option<&'static str> {
    path.split(|byte| *byte == b'/').find_map(|name| obstacle_on(SYSTEM, name))
}

/// As [`obstacle`] on a Windows machine, whichever this one is.
pub fn obstacle_on_windows(path: &[u8]) -> Option<&'static str> {
    path.split(|byte| *byte == b'/').find_map(|name| obstacle_on(System::Windows, name))
}

/// The place of a relative path in a folder. A name that cannot exist here is percent-encoded, so `C:` or `a\..`
/// never leads out of the folder.
pub fn join(folder: &Path, path: &[u8]) -> PathBuf {
    let mut joined = folder.to_owned();
    joined.extend(path.split(|byte| *byte == b'/').map(|name| from_bytes(&escape_on(SYSTEM, name))));
    joined
}

/// Paths that give the same key name one file, on this system's usual file system.
pub fn key(path: &[u8]) -> Vec<u8> {
    match SYSTEM {
        System::Windows | System::MacOs => {
            let names = Vec::from_iter(path.split(|byte| *byte == b'/').map(|name| escape_on(SYSTEM, name)));
            String::from_utf8_lossy(&names.join(&b'/')).to_lowercase().into()
        }
        System::Linux | System::Wasi => path.into(),
    }
}

fn obstacle_on(system: System, name: &[u8]) -> Option<&'static str> {
    match system {
        System::Linux | System::Wasi => None,
        _ if str::from_utf8(name).is_err() => Some("it is not UTF-8"),
        System::MacOs => None,
        _ if name.iter().any(is_forbidden_on_windows) => {
            Some(r#"Windows allows none of < > : " \ | ? * and no control character"#)
        }
        _ if matches!(name, b"." | b"..") => None,
        _ if matches!(name, [.., b'.' | b' ']) => Some("Windows allows no dot or space at the end of a name"),
        _ if is_device_on_windows(name) => Some("Windows reserves the name for a device"),
        _ => None,
    }
}

fn is_forbidden_on_windows(byte: &u8) -> bool {
    *byte < b' ' || FORBIDDEN_ON_WINDOWS.contains(byte)
}

/// An extension does not make such a name an ordinary one.
fn is_device_on_windows(name: &[u8]) -> bool {
    let name = String::from_utf8_lossy(name).to_uppercase();
    let stem = name.split('.').next().unwrap_or_default().trim_end();
    let port = stem.strip_prefix("COM").or(stem.strip_prefix("LPT"));
    DEVICES_ON_WINDOWS.contains(&stem)
        || port.is_some_and(|it| it.chars().count() == 1 && "0123456789¹²³".contains(it))
}

fn escape_on(system: System, name: &[u8]) -> Vec<u8> {
    if obstacle_on(system, name).is_none() {
        return name.into();
    }
    let (is_utf8, is_device) = (str::from_utf8(name).is_ok(), is_device_on_windows(name));
    let escape = |(place, byte): (usize, &u8)| {
        let is_at_fault = is_forbidden_on_windows(byte)
            || (!is_utf8 && !byte.is_ascii())
            || (is_device && place == 0)
            || (place + 1 == name.len() && b". ".contains(byte));
        if is_at_fault || *byte == b'%' { format!("%{byte:02X}").into() } else { vec![*byte] }
    };
    name.iter().enumerate().flat_map(escape).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_windows_lacks_is_named_and_escaped_to_one_that_it_has() {
        for (name, escaped) in [
            (&b"a:b"[..], "a%3Ab"),
            (br"..\up", "..%5Cup"),
            (b"what? 5%", "what%3F 5%25"),
            (b"line\nbreak", "line%0Abreak"),
            (b"end.", "end%2E"),
            (b"end ", "end%20"),
            (b"nul", "%6Eul"),
            (b"Com1.tar.gz", "%43om1.tar.gz"),
            (b"latin\xe9", "latin%E9"),
        ] {
            assert!(obstacle_on(System::Windows, name).is_some(), "{escaped}");
            assert_eq!(escape_on(System::Windows, name), escaped.as_bytes());
            assert_eq!(obstacle_on(System::Windows, escaped.as_bytes()), None);
            assert_eq!(escape_on(System::Linux, name), name);
        }
        for name in ["a b", "é & $x; 'y'", "100%", "console", "com10", ".hidden", "-rf", ".."] {
            assert_eq!(escape_on(System::Windows, name.as_bytes()), name.as_bytes());
        }
    }
}

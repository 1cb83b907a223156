//! Small JSON files that carry the version of their format, and a checksum.
//!
//! The checksum is the BLAKE3 digest of all other fields, as compact JSON with sorted keys.

use std::{fs, io, path::Path};

use covey_core::Digest;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::folder;

/// The one version whose files have no checksum. They get one when they are next saved.
const UNCHECKED_VERSION: u64 = 1;

pub trait Record: Serialize + DeserializeOwned {
    const VERSION: u32;
    /// What the user can do about a damaged file.
    const REMEDY: &str;
}

fn checksum(fields: &mut Value) -> Value {
    fields.sort_all_objects();
    Digest::of(fields.to_string().as_bytes()).hex().into()
}

pub fn save<R: Record>(path: &Path, record: &R) -> io::Result<()> {
    let mut fields = serde_json::to_value(record)?;
    fields["version"] = R::VERSION.into();
    fields["checksum"] = checksum(&mut fields);
    folder::write_private(path, &serde_json::to_vec_pretty(&fields)?)
}

/// Returns `None` if the file does not exist. Damage is an error of the kind `InvalidData`.
pub fn load<R: Record>(path: &Path) -> io::Result<Option<R>> {
    match fs::read(path).and_then(|bytes| parse(&bytes)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some).map_err(|error| folder::at(path, error)),
    }
}

fn parse<R: Record>(bytes: &[u8]) -> io::Result<R> {
    let damaged = || io::Error::new(io::ErrorKind::InvalidData, format!("it is damaged; {}", R::REMEDY));
    let mut fields: Value = serde_json::from_slice(bytes).map_err(|_| damaged())?;
    let stored = fields.as_object_mut().ok_or_else(damaged)?.remove("checksum");
    let version = fields["version"].as_u64().ok_or_else(damaged)?;
    if !stored.map_or(version == UNCHECKED_VERSION, |stored| stored == checksum(&mut fields)) {
        return Err(damaged());
    } else if version > R::VERSION.into() {
        return Err(io::Error::other(format!("a newer Covey wrote this (format {version}): upgrade")));
    }
    serde_json::from_value(fields).map_err(|_| damaged())
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::*;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Note<const VERSION: u32> {
        port: u16,
        names: Vec<String>,
    }

    impl<const VERSION: u32> Record for Note<VERSION> {
        const VERSION: u32 = VERSION;
        const REMEDY: &str = "remove it";
    }

    fn note<const VERSION: u32>() -> Note<VERSION> {
        Note { port: 7447, names: vec!["hub".into(), "é".into()] }
    }

    #[test]
    fn a_record_opens_unless_a_newer_release_wrote_it() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("note.json");
        assert_eq!(load::<Note<2>>(&path).unwrap(), None);
        fs::write(&path, r#"{"version": 1, "port": 7447, "names": ["hub", "é"]}"#).unwrap();
        assert_eq!(load(&path).unwrap(), Some(note::<2>()));
        save(&path, &note::<3>()).unwrap();
        assert_eq!(load(&path).unwrap(), Some(note::<3>()));
        assert!(load::<Note<2>>(&path).unwrap_err().to_string().contains("a newer Covey"));
    }

    #[test]
    fn a_damaged_record_is_read_as_it_was_or_is_reported() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("note.json");
        save(&path, &note::<2>()).unwrap();
        let whole = fs::read(&path).unwrap();
        for seed in 0..3000 {
            fs::write(&path, covey_core::damage(&whole, seed)).unwrap();
            match load::<Note<2>>(&path) {
                Ok(read) => assert_eq!(read, Some(note()), "seed {seed}"),
                Err(error) => assert!(error.to_string().contains("note.json: it is damaged"), "{error}"),
            }
        }
    }
}

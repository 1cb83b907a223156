//! Small JSON files that carry the version of their format.

use std::{fs, io, path::Path};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::folder;

pub trait Record: Serialize + DeserializeOwned {
    const VERSION: u32;
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    record: T,
}

pub fn save<R: Record>(path: &Path, record: &R) -> io::Result<()> {
    folder::write_private(path, &serde_json::to_vec_pretty(&Versioned { version: R::VERSION, record })?)
}

/// Returns `None` if the file does not exist.
pub fn load<R: Record>(path: &Path) -> io::Result<Option<R>> {
    let read = || {
        let Versioned { version, record } = serde_json::from_slice(&fs::read(path)?)?;
        if version > R::VERSION {
            return Err(io::Error::other(format!("a newer Covey wrote this (format {version}): upgrade")));
        }
        Ok(serde_json::from_value(record)?)
    };
    match read() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some).map_err(|error| folder::at(path, error)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Note {
        port: u16,
    }

    impl Record for Note {
        const VERSION: u32 = 1;
    }

    #[test]
    fn a_record_opens_unless_a_newer_release_wrote_it() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("note.json");
        assert_eq!(load::<Note>(&path).unwrap(), None);
        save(&path, &Note { port: 7 }).unwrap();
        assert_eq!(load(&path).unwrap(), Some(Note { port: 7 }));
        fs::write(&path, r#"{"version": 2, "other": true}"#).unwrap();
        assert!(load::<Note>(&path).unwrap_err().to_string().contains("a newer Covey"));
    }
}

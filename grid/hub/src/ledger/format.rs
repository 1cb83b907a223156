//! How an entry is stored: its key after the format's version, and its value after a checksum of both.
//!
//! Version 1 had no checksums. Its entries are rewritten when a hub first opens the ledger.

use covey_proto::v1::SavedHead;
use prost::Message;

use super::{JOBS, LedgerError};

const CURRENT: &str = "v2/";
const UNCHECKED: &str = "v1/";

pub(super) enum Stored {
    Sound(String, Vec<u8>),
    /// Of version 1.
    Outdated(String, Vec<u8>),
    Damaged,
}

fn checksum(stored_key: &str, value: &[u8]) -> [u8; 32] {
    blake3::Hasher::new().update(stored_key.as_bytes()).update(&[0]).update(value).finalize().into()
}

/// The key and the value to store.
pub(super) fn seal(key: &str, value: Option<&[u8]>) -> (String, Option<Vec<u8>>) {
    let key = format!("{CURRENT}{key}");
    let value = value.map(|value| [&checksum(&key, value), value].concat());
    (key, value)
}

/// Fails for an entry that a newer release wrote, which this one must not take for damage.
pub(super) fn open(stored_key: &str, stored: &[u8]) -> Result<Stored, LedgerError> {
    let checked = |key: &str| stored.split_first_chunk().filter(|(sum, value)| **sum == checksum(key, value));
    if let Some((_, value)) = checked(stored_key) {
        let key =
            stored_key.strip_prefix(CURRENT).ok_or_else(|| LedgerError::Unreadable(stored_key.into()))?;
        return Ok(Stored::Sound(key.into(), value.into()));
    }
    Ok(match stored_key.strip_prefix(UNCHECKED) {
        Some(key) if checked(&format!("{CURRENT}{key}")).is_some() => Stored::Damaged,
        Some(key) if key.starts_with(JOBS) => {
            SavedHead::decode(stored).map_or(Stored::Damaged, |mut head| {
                head.more.iter_mut().for_each(|piece| *piece = piece.trim_start_matches(UNCHECKED).into());
                Stored::Outdated(key.into(), head.encode_to_vec())
            })
        }
        Some(key) => Stored::Outdated(key.into(), stored.into()),
        None => Stored::Damaged,
    })
}

/// Whether a damaged entry's key still starts as those of this kind do.
pub(super) fn is_of_kind(stored_key: &str, kind: &str) -> bool {
    stored_key.get(CURRENT.len()..).is_some_and(|key| key.starts_with(kind))
}

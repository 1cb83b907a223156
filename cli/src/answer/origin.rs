//! What it takes to run a search again.

use std::{fmt, fs, io, path::Path};

use covey_proto::RELEASE;
use prost::Message;
use serde_json::{Value, json};

/// A file that holds one opens with this, whose last byte is the version.
const MAGIC: &[u8] = b"CVYORG\0\x01";

#[derive(Clone, PartialEq, Message)]
pub struct Origin {
    #[prost(int32, tag = "1")]
    pub seed: i32,
    /// The most that worked at once.
    #[prost(uint32, tag = "2")]
    pub threads: u32,
    #[prost(string, tag = "3")]
    pub release: String,
}

impl Origin {
    /// For a search by this command.
    pub fn here(seed: i32, threads: i64) -> Self {
        Self { seed, threads: threads as u32, release: RELEASE.into() }
    }

    pub fn save(&self, path: &Path) -> io::Result<()> {
        fs::write(path, [MAGIC, &self.encode_to_vec()].concat())
    }

    pub fn load(path: &Path) -> Option<Self> {
        Self::decode(fs::read(path).ok()?.strip_prefix(MAGIC)?).ok().filter(|it| !it.release.is_empty())
    }

    /// The fields of the JSON output. They are null for an answer that has no record of them.
    pub fn fields(origin: Option<&Self>) -> [(&'static str, Value); 3] {
        [
            ("seed", json!(origin.map(|it| it.seed))),
            ("threads", json!(origin.map(|it| it.threads))),
            ("release", json!(origin.map(|it| &it.release))),
        ]
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let release = self.release.replace(char::is_control, " ");
        write!(f, "seed {}, threads {}, Covey {release}", self.seed, self.threads)
    }
}

//! The owner's `config.toml`.

use std::{
    fmt, fs,
    io::{self, Read},
    path::{Path, PathBuf},
    time::Duration,
};

use covey_core::{
    isolation::Rule,
    owner::{Hours, Terms},
    quantity,
};
use covey_host::{HAS_TERMINALS, MachineSettings, SandboxLevel};
use covey_platform::{SYSTEM, System};
use covey_store::folder::at;
use serde::{Deserialize, Deserializer, de::Error};

pub(crate) const FILE: &str = "config.toml";
const TEMPLATE: &str = include_str!("config.toml");
const VERSION: u32 = 1;
const MAX_BYTES: u64 = 64 << 10;
const MAX_CONSTRAINTS: usize = 64;

/// A way to tell that the owner is using the machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Signal {
    #[serde(alias = "logind")]
    Desktop,
    Terminals,
    Cpu,
}

/// The signal's name in the config.
impl fmt::Display for Signal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Desktop if SYSTEM == System::Linux => "logind",
            Self::Desktop => "desktop",
            Self::Terminals => "terminals",
            Self::Cpu => "cpu",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Share {
    Percent(u64),
    Bytes(u64),
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub(crate) struct OwnerConfig {
    version: u32,
    only_when_idle: bool,
    signals: Vec<Signal>,
    #[serde(deserialize_with = "duration")]
    pub(super) idle_after: Duration,
    pub(super) busy_cores: f64,
    #[serde(deserialize_with = "duration")]
    pub(super) release_after: Duration,
    only_on_mains: bool,
    #[serde(deserialize_with = "hours")]
    hours: Vec<Hours>,
    pub(super) keep_awake: bool,
    cpu_percent: u32,
    #[serde(deserialize_with = "share")]
    memory: Share,
    #[serde(deserialize_with = "bytes")]
    disk: u64,
    #[serde(deserialize_with = "bytes")]
    bandwidth: u64,
    pub allow_network: bool,
    pub allow_gpus: bool,
    pub allow_folders: Vec<PathBuf>,
    pub sandbox: SandboxLevel,
    pub allow_unsandboxed: bool,
    machine: MachineConfig,
    pub constraints: Vec<Rule>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct MachineConfig {
    pub enabled: bool,
    #[serde(deserialize_with = "bytes")]
    pub memory: u64,
    pub kvm: bool,
    pub qemu: Option<PathBuf>,
    pub kernel: Option<PathBuf>,
    pub modules: Option<PathBuf>,
}

impl Default for MachineConfig {
    fn default() -> Self {
        Self { enabled: true, memory: 512 << 20, kvm: true, qemu: None, kernel: None, modules: None }
    }
}

impl Default for OwnerConfig {
    fn default() -> Self {
        Self {
            version: VERSION,
            only_when_idle: true,
            signals: vec![Signal::Desktop, Signal::Terminals, Signal::Cpu],
            idle_after: Duration::from_secs(300),
            busy_cores: 0.5,
            release_after: Duration::from_secs(30),
            only_on_mains: true,
            hours: Vec::new(),
            keep_awake: false,
            cpu_percent: 75,
            memory: Share::Percent(50),
            disk: 10 << 30,
            bandwidth: 10_000_000,
            allow_network: false,
            allow_gpus: false,
            allow_folders: Vec::new(),
            sandbox: SandboxLevel::Full,
            allow_unsandboxed: false,
            machine: MachineConfig::default(),
            constraints: Vec::new(),
        }
    }
}

fn duration<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    humantime::parse_duration(&String::deserialize(input)?)
        .map_err(|_| Error::custom("write a duration such as \"30s\" or \"5m\""))
}

fn bytes<'de, D: Deserializer<'de>>(input: D) -> Result<u64, D::Error> {
    quantity::parse(&String::deserialize(input)?).map_err(Error::custom)
}

fn share<'de, D: Deserializer<'de>>(input: D) -> Result<Share, D::Error> {
    let text = String::deserialize(input)?;
    let Some(number) = text.strip_suffix('%') else {
        return quantity::parse(&text).map(Share::Bytes).map_err(Error::custom);
    };
    let percent = number.trim().parse().ok().filter(|percent| (1..=100).contains(percent));
    percent.map(Share::Percent).ok_or_else(|| Error::custom("write a whole percentage from 1% to 100%"))
}

fn hours<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<Hours>, D::Error> {
    let hours = Hours::parse(&Vec::deserialize(input)?).map_err(Error::custom)?;
    Ok(Vec::from_iter((!hours.texts.is_empty()).then_some(hours)))
}

impl OwnerConfig {
    /// Writes the commented defaults first if the folder has no config.
    pub fn open(folder: &Path) -> io::Result<Self> {
        let path = folder.join(FILE);
        if fs::symlink_metadata(&path).is_err() {
            covey_store::folder::write_private(&path, TEMPLATE.as_bytes())?;
        }
        Self::read(&path).map_err(|error| at(&path, error))
    }

    pub(super) fn read(path: &Path) -> io::Result<Self> {
        let mut bytes = Vec::new();
        fs::File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
        Self::parse(&bytes).map_err(io::Error::other)
    }

    fn parse(bytes: &[u8]) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        if bytes.len() as u64 > MAX_BYTES {
            return Err(format!("it passes the limit of {} KiB", MAX_BYTES >> 10));
        }
        let text =
            str::from_utf8(bytes).ok().filter(|text| !text.contains('\0')).ok_or("save it as UTF-8")?;
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        // An editor or a full disk can leave the file empty. Taking the defaults would drop the owner's hours and caps.
        if text.lines().all(|line| matches!(line.trim_start().chars().next(), None | Some('#'))) {
            return Err(
                "it has no settings; write yours again, or `version = 1` alone for the defaults".into()
            );
        }
        if let Ok(Versioned { version }) = toml::from_str(&text)
            && version > VERSION
        {
            return Err(format!("it is for a newer Covey (version {version}): upgrade"));
        }
        let config: Self = toml::from_str(&text).map_err(|error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            format!("line {}: {}", 1 + before.matches('\n').count(), error.message())
        })?;
        let checks = [
            ((1..=100).contains(&config.cpu_percent), "cpuPercent must be from 1 to 100".into()),
            (
                SYSTEM != System::Windows || config.allow_folders.is_empty(),
                "allowFolders must be empty on Windows, where a sandbox cannot be lent a folder".into(),
            ),
            (config.busy_cores >= 0.1, "busyCores must be at least 0.1".into()),
            (config.machine.memory >= 256 << 20, "a machine needs at least 256Mi of memory".into()),
            (
                config
                    .allow_folders
                    .iter()
                    .all(|folder| folder.is_absolute() && folder.as_os_str().len() <= 1024),
                "each of allowFolders must start with /, and have at most 1024 bytes".into(),
            ),
            (
                config.constraints.len().max(config.allow_folders.len()) <= MAX_CONSTRAINTS,
                format!("the limit is {MAX_CONSTRAINTS} constraints, and as many folders"),
            ),
        ];
        checks.into_iter().find(|(holds, _)| !holds).map_or(Ok(config), |(_, why)| Err(why))
    }

    /// The signals that are chosen, and that this system has.
    pub(super) fn signals(&self) -> impl Iterator<Item = &Signal> {
        self.signals.iter().filter(|signal| HAS_TERMINALS || **signal != Signal::Terminals)
    }

    pub fn machine(&self) -> MachineSettings {
        let MachineConfig { enabled, memory, kvm, qemu, kernel, modules } = self.machine.clone();
        MachineSettings { enabled, memory, kvm, qemu, kernel, modules }
    }

    pub(super) fn terms(&self, total_memory: u64) -> Terms {
        Terms {
            only_when_idle: self.only_when_idle,
            only_on_mains: self.only_on_mains,
            hours: self.hours.clone(),
            cpu_percent: Some(self.cpu_percent),
            memory: Some(match self.memory {
                Share::Percent(percent) => total_memory / 100 * percent,
                Share::Bytes(bytes) => bytes,
            }),
            disk: Some(self.disk),
            bandwidth: Some(self.bandwidth),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_template_states_the_defaults_however_an_editor_saves_it() {
        for text in
            [TEMPLATE.into(), format!("\u{feff}{}", TEMPLATE.replace('\n', "\r\n")), "version = 1".into()]
        {
            assert_eq!(OwnerConfig::parse(text.as_bytes()), Ok(OwnerConfig::default()));
        }
        let example = TEMPLATE[TEMPLATE.find("# [[constraints]]").unwrap()..].replace("# ", "");
        assert_eq!(OwnerConfig::parse(example.as_bytes()).unwrap().constraints.len(), 1);
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        for (text, cause) in [
            ("version = 1\nonlyWhenIdel = true", "line 2: unknown field `onlyWhenIdel`"),
            ("memory = \"150%\"", "1% to 100%"),
            ("\n\ndisk = \"10\"", "line 3: write a whole number"),
            ("hours = [\"nights\"]", "no time of the week"),
            ("sandbox = \"None\"", "unknown variant"),
            ("busyCores = nan", "busyCores"),
            ("version = 2\nnew = 1", "newer Covey"),
            ("v\0e\0", "UTF-8"),
            ("", "no settings"),
            ("# What Covey may do\n\n", "no settings"),
        ] {
            let error = OwnerConfig::parse(text.as_bytes()).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }
}

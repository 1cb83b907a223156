//! The kinds of sandbox, and finding the strongest that works on this machine by trying each.

use covey_platform::{SYSTEM, System, names};
use covey_proto::v1::{self, Launch, Needs};
use covey_sdk::exit::ExitCause;
use serde::{Deserialize, Serialize};

use crate::{Supervisor, system};

/// The weakest first. The owner's config can name only those of Linux.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum SandboxLevel {
    /// No code of users runs, but for WASI programs.
    #[serde(skip_deserializing)]
    None,
    /// There is no sandbox, and the owner lets users' code run all the same.
    #[serde(skip_deserializing)]
    Unsandboxed,
    /// A sandbox profile of macOS.
    #[serde(skip_deserializing)]
    Seatbelt,
    #[serde(skip_deserializing)]
    AppContainer,
    /// Landlock and seccomp.
    Landlock,
    /// Landlock and seccomp inside namespaces.
    Full,
}

impl From<SandboxLevel> for v1::SandboxLevel {
    fn from(level: SandboxLevel) -> Self {
        match level {
            SandboxLevel::None => Self::None,
            SandboxLevel::Unsandboxed => Self::Unsandboxed,
            SandboxLevel::Seatbelt => Self::Seatbelt,
            SandboxLevel::AppContainer => Self::AppContainer,
            SandboxLevel::Landlock => Self::Landlock,
            SandboxLevel::Full => Self::Full,
        }
    }
}

#[derive(Clone)]
pub struct SandboxSupport {
    pub level: SandboxLevel,
    /// Why no stronger level works. `None` if the level is this system's strongest.
    pub obstacle: Option<String>,
}

impl SandboxSupport {
    pub async fn probe(supervisor: &Supervisor) -> Self {
        let (mut level, mut obstacles) = (SandboxLevel::None, Vec::new());
        for tried in system::SANDBOX_LEVELS {
            let Err(why) = try_level(supervisor, *tried).await else {
                level = *tried;
                break;
            };
            obstacles.push(why);
        }
        Self { level, obstacle: (!obstacles.is_empty()).then(|| obstacles.join("; ")) }
    }

    /// Applies the owner's `allowUnsandboxed`. It does not count on Linux, where any recent kernel has a sandbox.
    pub fn with_consent(self, consents: bool) -> Self {
        let level = match self.level {
            SandboxLevel::None | SandboxLevel::Unsandboxed if consents && SYSTEM != System::Linux => {
                SandboxLevel::Unsandboxed
            }
            SandboxLevel::Unsandboxed => SandboxLevel::None,
            level => level,
        };
        Self { level, ..self }
    }

    /// Why no work at all may run, given the weakest level that the owner accepts.
    /// Other systems than Linux have no levels to choose from, and run Covey's own code without a sandbox.
    pub fn shortfall(&self, accepted: SandboxLevel) -> Option<String> {
        let why = self.obstacle.as_ref().filter(|_| SYSTEM == System::Linux && self.level < accepted)?;
        let fix = match self.level {
            SandboxLevel::Landlock => {
                r#"Allow user namespaces and restart the nodelet, or set sandbox = "Landlock""#
            }
            _ => "It needs Linux 5.12 with user namespaces, or Linux 6.2 with Landlock",
        };
        Some(format!("Work cannot have the sandbox that the config asks for: {why}. {fix}."))
    }
}

/// Runs `covey` in a sandbox of this level. The error says why that failed.
async fn try_level(supervisor: &Supervisor, level: SandboxLevel) -> Result<(), String> {
    if let Some(shown) = system::SHOWN_FOLDERS.iter().find(|shown| supervisor.scratch().starts_with(shown)) {
        return Err(format!("the nodelet's folder is inside {shown}, which sandboxes can read"));
    }
    // Outside Linux, a sandbox that lets a program start may still deny it what a worker needs.
    let trial = if SYSTEM == System::Linux { "--version" } else { "try-sandbox" };
    let launch = Launch {
        namespace: "probe".into(),
        program: names::path_bytes(supervisor.executable()).into(),
        needs: Some(Needs { args: vec![trial.into()], ..Needs::default() }),
        worker: true,
        ..Launch::default()
    };
    let exit = supervisor.start(launch, level).await.map_err(|error| error.to_string())?.exit.await;
    match exit.cause {
        ExitCause::Success => Ok(()),
        _ if exit.output_tail.is_empty() => Err(exit.to_string()),
        _ => Err(exit.output_tail),
    }
}

//! Finding the strongest sandbox that works on this machine, by trying each level.

use std::os::unix::ffi::OsStrExt;

use covey_proto::v1::{Launch, Needs};
use covey_sdk::exit::ExitCause;

use super::Supervisor;
use crate::linux::{SandboxLevel, confine::SYSTEM};

#[derive(Clone)]
pub(crate) struct SandboxSupport {
    pub level: SandboxLevel,
    /// Why no stronger level works. `None` if the level is [`SandboxLevel::Full`].
    pub obstacle: Option<String>,
}

impl SandboxSupport {
    pub async fn probe(supervisor: &Supervisor) -> Self {
        let Err(why) = try_level(supervisor, SandboxLevel::Full).await else {
            return Self { level: SandboxLevel::Full, obstacle: None };
        };
        match try_level(supervisor, SandboxLevel::Landlock).await {
            Ok(()) => Self { level: SandboxLevel::Landlock, obstacle: Some(why) },
            Err(also) => Self { level: SandboxLevel::None, obstacle: Some(format!("{why}; {also}")) },
        }
    }
}

/// Runs `covey --version` in a sandbox of this level. The error says why that failed.
async fn try_level(supervisor: &Supervisor, level: SandboxLevel) -> Result<(), String> {
    if let Some(shown) = SYSTEM.iter().find(|shown| supervisor.scratch().starts_with(shown)) {
        return Err(format!("the nodelet's folder is inside {shown}, which sandboxes can read"));
    }
    let launch = Launch {
        namespace: "probe".into(),
        program: supervisor.executable().as_os_str().as_bytes().to_vec().into(),
        needs: Some(Needs { args: vec!["--version".into()], ..Needs::default() }),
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

//! This process's log: on standard error, as text or JSON, with its last lines kept for diagnostics.

use std::{
    collections::VecDeque,
    io::{self, IsTerminal, Write},
    sync::{Mutex, OnceLock},
};

use covey_nodelet::Logs;
use tracing_subscriber::{
    EnvFilter, Layer, Registry, filter::Targets, fmt, layer::SubscriberExt, reload, util::SubscriberInitExt,
};

const RECENT_BYTES: usize = 12 << 10;

static FILTER: OnceLock<reload::Handle<EnvFilter, Registry>> = OnceLock::new();
static RECENT: Mutex<VecDeque<u8>> = Mutex::new(VecDeque::new());

pub const LOGS: Logs = Logs { set_level, recent };

struct Tee;

impl Write for Tee {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if let Ok(mut recent) = RECENT.lock() {
            recent.extend(bytes);
            let excess = recent.len().saturating_sub(RECENT_BYTES);
            recent.drain(..excess);
        }
        io::stderr().write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Without `COVEY_LOG`, a daemon logs at `info`, and a command logs only warnings about damaged files.
pub fn start(is_daemon: bool) {
    let Some(filter) = EnvFilter::try_from_env("COVEY_LOG").ok().or(is_daemon.then(|| at("info"))) else {
        let plain = fmt::layer().with_writer(io::stderr).without_time().with_target(false).with_ansi(false);
        let damage = Targets::new().with_target(covey_store::DAMAGE, tracing::Level::WARN);
        return drop(tracing_subscriber::registry().with(damage).with(plain).try_init());
    };
    let ((filter, handle), format) =
        (reload::Layer::new(filter), fmt::layer().with_writer(|| Tee).with_target(false));
    let format = match std::env::var("COVEY_LOG_FORMAT").as_deref() {
        Ok("json") => format.json().flatten_event(true).boxed(),
        _ => format.with_ansi(io::stderr().is_terminal()).boxed(),
    };
    if tracing_subscriber::registry().with(filter).with(format).try_init().is_ok() {
        FILTER.set(handle).ok();
    }
}

fn at(level: &str) -> EnvFilter {
    EnvFilter::new(format!("warn,covey={level}"))
}

fn set_level(level: &str) -> io::Result<()> {
    let level: tracing::Level = level.parse().map_err(io::Error::other)?;
    FILTER.get().ok_or(io::ErrorKind::Unsupported)?.reload(at(level.as_str())).map_err(io::Error::other)
}

/// The last lines of the log. The newest comes first, since a `PeerOperation`'s status may cut off the end.
fn recent() -> String {
    let bytes = RECENT.lock().map(|recent| Vec::from(recent.clone())).unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    let lines = Vec::from_iter(
        text.lines().skip((bytes.len() == RECENT_BYTES).into()).map(console::strip_ansi_codes),
    );
    lines.iter().rev().fold("The log, newest first:".into(), |all, line| all + "\n" + line)
}

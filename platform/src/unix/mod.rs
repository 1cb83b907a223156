//! What Linux and macOS share. Each adds the rest in a module of its own.

pub(crate) mod attempts;
pub(crate) mod calls;
pub(crate) mod control;
mod descendants;
pub(crate) mod files;
mod launch;
pub(crate) mod process;
pub(crate) mod programs;
mod reaper;
pub(crate) mod signals;
pub(crate) mod stream;
pub(crate) mod terminal;
pub mod tree;

#[cfg(target_os = "linux")]
use crate::linux as kernel;
#[cfg(target_os = "macos")]
use crate::macos as kernel;

pub use self::kernel::with_socket;
pub(crate) use self::kernel::{machine_memory, within_own_caps};

//! What differs between operating systems, behind one interface.
//!
//! The public modules are that interface. Each names the items that every system's module must have, so a
//! caller needs no `cfg`. Linux and macOS share most of theirs, in `unix/`, where the items are documented.
//! WASI has only what the SDK needs. What only a nodelet needs is in the crate `covey-host`, beside this one.

#[cfg(target_os = "linux")]
pub mod linux;
#[cfg(target_os = "macos")]
mod macos;
#[cfg(unix)]
pub mod unix;
#[cfg(target_os = "wasi")]
mod wasi;
#[cfg(windows)]
pub mod windows;

#[cfg(unix)]
use self::unix as system;
#[cfg(target_os = "wasi")]
use self::wasi as system;
#[cfg(windows)]
use self::windows as system;

#[cfg(any(windows, test))]
mod access_list;
#[cfg(not(target_os = "wasi"))]
pub mod attempts;
#[cfg(not(target_os = "wasi"))]
pub mod files;
#[cfg(not(target_os = "wasi"))]
pub mod memory;
pub mod names;
#[cfg(not(target_os = "wasi"))]
pub mod programs;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum System {
    Linux,
    MacOs,
    Windows,
    Wasi,
}

pub const SYSTEM: System = cfg_select! {
    target_os = "linux" => System::Linux,
    target_os = "macos" => System::MacOs,
    target_os = "wasi" => System::Wasi,
    windows => System::Windows,
};

/// This machine's platform, as a module or a step names the code for it.
pub const PLATFORM: &str = match (SYSTEM, cfg!(target_arch = "aarch64")) {
    (System::Linux, false) => "linux/amd64",
    (System::Linux, true) => "linux/arm64",
    (System::MacOs, false) => "darwin/amd64",
    (System::MacOs, true) => "darwin/arm64",
    // Covey is built only for x86-64 there.
    (System::Windows, _) => "windows/amd64",
    (System::Wasi, _) => "wasi",
};

/// A task's calls to its worker, for checkpoints and spaces. Each is one request and one reply.
pub mod calls {
    pub use crate::system::calls::call;
    #[cfg(not(target_os = "wasi"))]
    pub use crate::system::calls::{Call, Listener, Waker};

    /// In WASI, a request is sent to this descriptor with `sock_send`, and its reply is read with `sock_recv`.
    pub const WASI_DESCRIPTOR: u32 = 1 << 20;
}

/// The socket in a nodelet's folder, which only the folder's owner can use.
#[cfg(not(target_os = "wasi"))]
pub mod control {
    pub use crate::system::control::{Listener, connect};
}

/// The background processes of `covey up`, which outlive the command that started them. Only Linux has them.
#[cfg(not(target_os = "wasi"))]
pub mod daemons;

/// This process: its limits, its priority, its parent and its children.
pub mod process {
    #[cfg(not(target_os = "wasi"))]
    pub use crate::system::process::{
        adopt_orphans, cpu_limit, cpu_time_with_descendants, detach_from_host, die_with_parent, exec,
        fail_oversized_writes, is_stopped, may_want_to_run, peak_memory_floor, private_memory,
        raise_file_limit, reap_children, release_pages, ulimit,
    };
    pub use crate::system::process::{become_worker, limit_memory, lower_priority, thread_cpu_time};

    /// The tighter of the caps that `ulimit -v` and `ulimit -d` set. They count what is reserved, and not only what is used.
    #[derive(Clone, Copy)]
    pub struct Ulimit {
        pub cap: u64,
        pub reserved: u64,
    }
}

/// Requests to stop, from the user or from another program.
#[cfg(not(target_os = "wasi"))]
pub mod signals {
    pub use crate::system::signals::{block_in_this_thread, interrupted, limit_reached};
}

/// The byte stream between a worker and its host. It carries data both ways, and is the worker's standard input.
pub mod stream {
    #[cfg(not(target_os = "wasi"))]
    pub use crate::system::stream::{AsyncStream, async_pair, pair, read_pipe, split};
    pub use crate::system::stream::{Stream, from_stdin};
}

#[cfg(not(target_os = "wasi"))]
pub mod terminal {
    pub use crate::system::terminal::FullScreen;
}

#[cfg(test)]
mod tests;

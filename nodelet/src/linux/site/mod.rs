//! One machine's cgroups and sandboxes, and the programs in them: the peer's own, or a virtual one's.

mod patrol;
mod start;
mod tenant;

use std::{
    collections::BTreeMap,
    io,
    ops::Deref,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, Weak},
    time::Duration,
};

use covey_proto::v1::Needs;
use covey_store::folder;
use rustix::process::Signal;
use tokio::{process::Child, sync::watch};

pub(crate) use self::{
    patrol::Usage,
    tenant::{Doorway, Tenant},
};
use super::{Sandboxing, cgroups::Cgroups, processes::Census, remove_all};

/// Killed processes take a moment to leave their cgroups.
const LINGERING: (u32, Duration) = (100, Duration::from_millis(20));

/// The holder of each sandbox, by its namespace and its index.
type Holders = BTreeMap<(String, u32), Weak<Mutex<Child>>>;

/// What the site knows of a running program.
struct Lodger {
    /// Its helper's.
    pid: i32,
    cgroup: String,
    needs: Needs,
    is_worker: bool,
    /// The bytes of its code, and of what it wrote.
    code: u64,
    disk: u64,
    /// Why the site killed it.
    verdict: Option<String>,
}

#[derive(Default)]
struct State {
    lodgers: BTreeMap<u64, Lodger>,
    census: Census,
    /// For all programs together.
    memory: Option<u64>,
    disk: Option<u64>,
}

#[derive(Clone)]
pub(crate) struct Site(Arc<Inner>);

pub(crate) struct Inner {
    /// Covey's own.
    pub program: PathBuf,
    /// Holds only what may be removed.
    pub scratch: PathBuf,
    yielding: bool,
    cgroups: Cgroups,
    holders: tokio::sync::Mutex<Holders>,
    frozen: watch::Sender<bool>,
    /// Whether any program runs.
    pub occupied: watch::Sender<bool>,
    state: Mutex<State>,
}

impl Deref for Site {
    type Target = Inner;

    fn deref(&self) -> &Inner {
        &self.0
    }
}

impl Site {
    /// With `yielding`, programs run at idle priority. Call [`Self::close`] at the end.
    pub fn open(program: &Path, scratch: &Path, yielding: bool) -> io::Result<Self> {
        remove_all(scratch).map_err(|error| folder::at(scratch, error))?;
        folder::create_private(scratch)?;
        let cgroups = Cgroups::make();
        if yielding {
            cgroups.give_way()?;
        }
        Ok(Self(Arc::new(Inner {
            program: program.into(),
            scratch: scratch.canonicalize()?,
            yielding,
            cgroups,
            holders: Default::default(),
            frozen: watch::Sender::new(false),
            occupied: watch::Sender::new(false),
            state: Mutex::default(),
        })))
    }

    /// Kills all of this process's descendants, and leaves nothing behind. The caller must reap them.
    pub fn close(&self) {
        // A sandbox's first process cannot end until all the others are reaped, which init may be slow to do.
        rustix::process::set_child_subreaper(Some(rustix::process::getpid())).ok();
        self.state().census.kill(&[std::process::id() as i32]);
        for _ in (0..LINGERING.0).take_while(|_| !self.cgroups.close_all()) {
            std::thread::sleep(LINGERING.1);
        }
        remove_all(&self.scratch).ok();
    }

    /// Caps all programs together. Without cgroups, [`Self::patrol`] holds them to the last two.
    pub fn cap(&self, cores: Option<f64>, memory: Option<u64>, disk: Option<u64>) -> io::Result<()> {
        let mut state = self.state();
        (state.memory, state.disk) = (memory, disk);
        self.cgroups.cap_cpu(cores).and(self.cgroups.limit("", memory, None))
    }

    pub fn set_frozen(&self, frozen: bool) {
        let changed = self.frozen.send_if_modified(|was| std::mem::replace(was, frozen) != frozen);
        if !changed || self.cgroups.set_frozen(frozen) {
            return;
        }
        let mut state = self.state();
        let roots = state.roots();
        for process in state.census.stop(&roots).iter().filter(|_| !frozen) {
            process.signal(Signal::CONT);
        }
    }

    pub fn is_frozen(&self) -> bool {
        *self.frozen.borrow()
    }

    /// What holds the processor, memory and processes to their caps, and what freezes.
    pub fn means(&self) -> [(bool, String); 4] {
        let cgroups = format!("cgroup v{}", self.cgroups.version().unwrap_or(2));
        let [cpu, memory, pids] = self.cgroups.coverage();
        let watch = "no cgroup, but a check twice a second";
        let kinds = [(cpu, "no cgroup, but fewer threads"), (memory, watch), (pids, watch)];
        let [cpu, memory, pids] = kinds
            .map(|(covered, fallback)| (covered, if covered { cgroups.clone() } else { fallback.into() }));
        [cpu, memory, pids, (true, if self.cgroups.has_freezer() { "cgroup v2" } else { "signals" }.into())]
    }

    /// The best that works here, and why nothing better does.
    pub async fn probe(&self) -> (Sandboxing, Option<String>) {
        let Err(why) = self.try_out(Sandboxing::Full).await else { return (Sandboxing::Full, None) };
        match self.try_out(Sandboxing::Landlock).await {
            Ok(()) => (Sandboxing::Landlock, Some(why)),
            Err(also) => (Sandboxing::None, Some(format!("{why}; {also}"))),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("a panic ends the process")
    }
}

impl State {
    fn roots(&self) -> Vec<i32> {
        self.lodgers.values().map(|lodger| lodger.pid).collect()
    }
}

//! When a caller's call gets help, and from whom.

use std::{
    env,
    ffi::OsString,
    process,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use covey_cores::Outcome;
use covey_platform::{memory::Memory, process::ulimit};
use covey_sdk::Reporter;

use super::{
    call::Call,
    grid::GridLink,
    helpers::{self, Helpers},
    messages::Question,
};
use crate::search::RESERVED_PER_THREAD;

const MAX_THREADS: usize = 1024;
/// Threads that hold the formula already cost little, so they join a call this soon.
const REJOIN_AFTER: Duration = Duration::from_millis(10);

#[derive(Clone, Debug)]
pub struct Help {
    /// With the caller's own. `None` is one for each core.
    pub threads: Option<usize>,
    pub grid: bool,
    /// The program `covey`, which talks to the grid.
    pub program: OsString,
    /// Its flags that choose the cluster.
    pub flags: Vec<OsString>,
    /// How long a call runs before anything is started for it.
    pub after: Duration,
}

impl Help {
    pub const NONE: Self = Self {
        threads: Some(1),
        grid: false,
        program: OsString::new(),
        flags: Vec::new(),
        after: Duration::ZERO,
    };

    /// Follows `COVEY_THREADS`, `COVEY_GRID`, `COVEY_PROGRAM` and `COVEY_HELP_AFTER`. A value that makes no sense counts as unset.
    pub fn from_environment() -> Self {
        let grid = env::var("COVEY_GRID").unwrap_or_default().to_ascii_lowercase();
        let after = env::var("COVEY_HELP_AFTER")
            .ok()
            .and_then(|it| Duration::try_from_secs_f64(it.parse().ok()?).ok());
        Self {
            threads: env::var("COVEY_THREADS").ok().and_then(|it| it.parse().ok()).filter(|it| *it > 0),
            grid: ["1", "true", "yes"].contains(&grid.as_str()),
            program: env::var_os("COVEY_PROGRAM").filter(|it| !it.is_empty()).unwrap_or("covey".into()),
            flags: Vec::new(),
            after: after.unwrap_or(Duration::from_millis(500)),
        }
    }
}

/// What one process has started. A child of `fork` inherits it without its threads, and with its locks in any state.
struct Started {
    process: u32,
    helpers: Helpers,
    grid: Option<GridLink>,
}

pub(super) struct Helping {
    help: Help,
    started: Option<Started>,
    /// When the present call gets the threads, and the grid, unless it has them.
    due: [Option<Instant>; 2],
    call: Option<Arc<Call>>,
    is_sharing: bool,
    calls: u64,
    pub answered: u64,
    pub trouble: Option<String>,
}

impl Helping {
    pub fn new(help: Help) -> Self {
        let (started, due, call, is_sharing, calls, answered, trouble) = Default::default();
        Self { help, started, due, call, is_sharing, calls, answered, trouble }
    }

    pub fn begin_call(&mut self) {
        let (Help { threads, grid, after, .. }, now) = (&self.help, Instant::now());
        let has_threads = self.started.as_ref().is_some_and(|started| started.helpers.count() > 0);
        let for_threads = if has_threads { REJOIN_AFTER.min(*after) } else { *after };
        self.due = [(*threads != Some(1), for_threads), (*grid, *after)]
            .map(|(is_wanted, wait)| now.checked_add(wait).filter(|_| is_wanted));
    }

    /// Brings in those whose time has come. Returns when to ask again.
    pub fn engage(&mut self, literals: &[i32], variables: u32, assumptions: &[i32]) -> Option<Instant> {
        let now = Instant::now();
        let [threads, grid] = self.due.each_mut().map(|due| due.take_if(|due| *due <= now).is_some());
        if threads || grid {
            self.forget_if_forked();
            let call = self.call.get_or_insert_with(|| {
                self.calls += 1;
                let question = Question::new(self.calls, literals.len() as u64, variables, assumptions);
                Call::new(question, Reporter::new(drop))
            });
            let started = self.started.get_or_insert_with(|| Started {
                process: process::id(),
                helpers: Helpers::default(),
                grid: None,
            });
            if threads {
                self.is_sharing =
                    engage_threads(&mut started.helpers, &mut self.help.threads, call, literals);
                if self.help.threads.is_some_and(|all| started.helpers.count() + 1 < all.min(MAX_THREADS)) {
                    self.trouble = Some("there is too little memory for a helper on every thread".into());
                }
            }
            if grid {
                let ended = started.grid.take_if(|link| link.has_ended());
                self.trouble = ended.and_then(|link| link.take_trouble()).or(self.trouble.take());
                let link = started.grid.get_or_insert_with(|| GridLink::start(self.help.clone()));
                link.begin_call(call, literals);
            }
        }
        self.due.into_iter().flatten().min()
    }

    pub fn call(&self) -> Option<&Arc<Call>> {
        self.call.as_ref()
    }

    /// Whether other threads of this process work on the call.
    pub fn is_sharing(&self) -> bool {
        self.is_sharing
    }

    pub fn take_outcome(&mut self) -> Option<Outcome> {
        self.call.as_ref()?.take_outcome().inspect(|_| self.answered += 1)
    }

    pub fn end_call(&mut self) {
        self.is_sharing = false;
        if let Some((call, started)) = self.call.take().zip(self.started.as_mut()) {
            call.end();
            started.helpers.set_call(None);
            if let Some(link) = &mut started.grid {
                link.end_call();
                self.trouble = link.take_trouble().or(self.trouble.take());
            }
        }
    }

    /// Ends all help for good, since an answer was wrong and any helper may have passed the fault on.
    pub fn dismiss(&mut self) {
        self.end_call();
        (self.help, self.started, self.due, self.answered) = (Help::NONE, None, [None; 2], self.answered - 1);
        self.trouble = Some("a helper gave a wrong answer, so this solver goes on alone".into());
    }

    fn forget_if_forked(&mut self) {
        std::mem::forget(self.started.take_if(|started| started.process != process::id()));
    }
}

impl Drop for Helping {
    fn drop(&mut self) {
        self.forget_if_forked();
    }
}

/// Gives the call to as many threads as the memory holds. Returns whether there are any.
fn engage_threads(
    helpers: &mut Helpers,
    threads: &mut Option<usize>,
    call: &Arc<Call>,
    literals: &[i32],
) -> bool {
    let cores = || thread::available_parallelism().map_or(1, usize::from);
    let (wanted, running) = ((*threads.get_or_insert_with(cores)).clamp(1, MAX_THREADS) - 1, helpers.count());
    let (new, mut copy) = (&literals[helpers.length() as usize..], Vec::new());
    let growth = helpers::bytes_each(call.question.variables, new.len() as u64);
    let count = match running == wanted && growth < SMALL_GROWTH {
        true => running,
        false => fitting(running, growth, helpers::bytes_each(call.question.variables, call.question.length)),
    };
    let count = if count > 0 && copy.try_reserve_exact(new.len()).is_ok() { count.min(wanted) } else { 0 };
    helpers.set_slots(&Vec::from_iter(0..count as u32));
    if helpers.count() > 0 {
        copy.extend_from_slice(new);
        helpers.extend(copy.into());
        call.exchange.set_recipients(helpers.count() + 1, 0);
        helpers.set_call(Some(call.clone()));
    }
    helpers.count() > 0
}

/// Less growth than this is not worth reading how much memory is free.
const SMALL_GROWTH: u64 = 4 << 20;

/// How many helpers fit into half of the free memory. Those that run need only `growth` more.
fn fitting(running: usize, growth: u64, each: u64) -> usize {
    let count = |free: u64, growth: u64, each: u64| match (free / 2).checked_sub(running as u64 * growth) {
        Some(left) => running + (left / each) as usize,
        // One that ends makes room for the others.
        None => ((free / 2 + running as u64 * each) / (each + growth)) as usize,
    };
    let by_memory = Memory::read().map(|memory| count(memory.available, growth, each));
    // The cores' arrays grow by doubling, so they reserve up to twice what they use.
    let by_ulimit = ulimit()
        .map(|it| count(it.cap.saturating_sub(it.reserved), 2 * growth, 2 * each + RESERVED_PER_THREAD));
    by_memory.into_iter().chain(by_ulimit).min().unwrap_or(usize::MAX)
}

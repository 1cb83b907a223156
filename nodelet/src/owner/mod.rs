//! The owner policy, which holds all work to the terms of the machine's owner and of the cluster.
//!
//! It regularly measures the machine, enforces the caps, pauses and resumes work, and updates the node's status.

pub(crate) mod config;
pub(crate) mod control;
mod gpus;
mod meter;
mod pause;
mod presence;
mod report;

use std::{io, path::PathBuf, time::Duration};

use covey_core::owner::{Stance, Terms};
use covey_host::{Probe, SandboxLevel, Supervisor, Usage};
use covey_platform::memory::Memory;
use covey_platform::{control::Listener, files};
use covey_proto::v1;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

pub(crate) use self::{config::OwnerConfig, meter::Meter};
use self::{control::Request, gpus::GpuWatch, presence::Presence};
use crate::{
    gpus::GpuPool, hub_connection::HubConnection, input::InputCache, links::Links, node_state::NodeState,
    placement::Placement,
};

/// The time between two reviews while programs run, and while none does.
const BUSY_PERIOD: Duration = Duration::from_millis(500);
const IDLE_PERIOD: Duration = Duration::from_secs(2);
/// Work leaves the machine's memory divided by this free. It pauses when only half of that is left.
const RESERVE_DIVISOR: u64 = 16;
/// The memory that the cap counts in addition to a worker's own: its helper processes, and the kernel's tables.
const WORKER_OVERHEAD: u64 = 4 << 20;

/// The machine that a nodelet is installed on.
pub struct Host {
    /// The `covey` program, which runs in sandboxes as the workers.
    pub program: PathBuf,
    /// The nodelet's folder.
    pub folder: PathBuf,
    /// Nobody works at the machine, so the config's times and caps do not apply.
    pub dedicated: bool,
    pub logs: crate::Logs,
}

/// The parts of the nodelet that the owner policy limits, or reports on.
pub(crate) struct Parts {
    pub supervisor: Supervisor,
    pub placement: Placement,
    pub cache: InputCache,
    pub links: Links,
    pub hub: HubConnection,
    pub gpus: GpuPool,
    pub node: NodeState,
}

pub(crate) struct OwnerPolicy {
    host: Host,
    peer_name: String,
    parts: Parts,
    control: Listener,
    config: OwnerConfig,
    /// It shows when the config file must be read again.
    config_stamp: Option<files::Stamp>,
    config_error: Option<String>,
    /// The owner's and the cluster's terms together, as last applied.
    terms: Option<Terms>,
    cap_error: Option<String>,
    presence: Presence,
    battery: Probe<bool>,
    gpus: GpuWatch,
    stance: Stance,
    cores: usize,
    start: Instant,
}

impl OwnerPolicy {
    /// The node's status is complete when this returns, so the first session can report it.
    pub async fn start(host: Host, peer_name: String, config: OwnerConfig, parts: Parts) -> io::Result<Self> {
        let mut policy = Self {
            control: control::listen(&host.folder)?,
            host,
            peer_name,
            parts,
            config,
            config_stamp: None,
            config_error: None,
            terms: None,
            cap_error: None,
            presence: Presence::default(),
            battery: Probe::default(),
            gpus: GpuWatch::default(),
            stance: Stance::default(),
            cores: std::thread::available_parallelism().map_or(1, usize::from),
            start: Instant::now(),
        };
        policy.review().await;
        // It takes two samples to see the owner's load.
        for _ in 0..2 {
            if policy.terms.as_ref().is_some_and(|terms| terms.only_when_idle) {
                sleep(BUSY_PERIOD).await;
                policy.review().await;
            }
        }
        Ok(policy)
    }

    /// Reviews the machine for ever, and answers the control socket. It cancels `stop` when the owner asks for that.
    pub async fn run(mut self, stop: CancellationToken) {
        let mut cluster_terms = self.parts.node.terms.subscribe();
        let mut busy = self.parts.supervisor.watch_busy();
        loop {
            let period = if *busy.borrow_and_update() { BUSY_PERIOD } else { IDLE_PERIOD };
            let mut caller = tokio::select! {
                () = sleep(period) => None,
                _ = cluster_terms.changed() => None,
                _ = busy.changed() => None,
                Ok(caller) = self.control.accept() => Some(caller),
            };
            let request = match &mut caller {
                Some(caller) => control::receive(caller).await,
                None => None,
            };
            self.review().await;
            if let Some((caller, request)) = caller.zip(request) {
                control::reply(caller, self.status_report());
                if request == Request::Stop {
                    stop.cancel();
                }
            }
        }
    }

    async fn review(&mut self) {
        self.reload_config();
        let (usage, memory) = (self.parts.supervisor.enforce_caps(), Memory::read());
        let owners_terms =
            (!self.host.dedicated).then(|| self.config.terms(memory.map_or(u64::MAX, |it| it.total)));
        let terms = owners_terms.unwrap_or_default().and(&self.parts.node.terms.borrow());
        if self.terms.replace(terms.clone()).as_ref() != Some(&terms) {
            self.apply_caps(&terms);
        }
        let battery_matters = terms.only_on_mains || self.config.keep_awake;
        let on_battery = battery_matters && self.battery.read(covey_host::is_on_battery).await == Some(true);
        let is_low_on_memory =
            !self.host.dedicated && memory.is_some_and(|it| it.available < it.total / RESERVE_DIVISOR / 2);
        self.review_gpus(&terms);
        let conditions = pause::Conditions {
            config: &self.config,
            config_error: self.config_error.as_deref(),
            terms: &terms,
            owners_pause: control::current_pause(&self.host.folder),
            sandbox: (!self.host.dedicated).then(|| self.parts.placement.sandbox_support()),
            is_low_on_memory,
            on_battery,
            own_cpu: usage.cpu,
            is_gpu_used: self.gpus.shows_owner(),
        };
        let pause = pause::decide(conditions, &mut self.presence).await;

        // Frozen work keeps its memory, so when memory is low the work is given up at once.
        let holds_work = self.parts.supervisor.is_busy() && !is_low_on_memory;
        self.stance =
            self.stance.next(self.start.elapsed(), pause.is_some(), holds_work, self.config.release_after);
        self.parts.supervisor.set_frozen(pause.is_some());
        self.parts.placement.set_away(self.stance == Stance::Away);
        let stay_awake = self.config.keep_awake && holds_work && pause.is_none() && !on_battery;
        let keep_awake_error = self.presence.desktops.keep_awake(stay_awake).await;

        let capabilities = self.capabilities(&terms, memory.map(|it| it.total), keep_awake_error);
        let (threads, memory) = (self.threads_for_jobs(&terms), memory_for_jobs(&terms, usage, memory));
        self.parts.node.update_status(|status| {
            if status.pause != pause {
                match &pause {
                    Some(pause) => tracing::info!("paused: {}", pause.message),
                    None => tracing::info!("work may run"),
                }
            }
            // Free memory changes all the time, and the hub reschedules on each change, so small ones are not sent.
            let is_close = |reported: &u64| memory.is_some_and(|now| reported.abs_diff(now) <= reported / 16);
            status.memory = status.memory.filter(is_close).or(memory);
            status.threads = threads;
            status.away = self.stance == Stance::Away;
            status.pause = pause;
            status.capabilities = Some(capabilities);
        });
    }

    fn review_gpus(&mut self, terms: &Terms) {
        // No other sandbox can give a task some devices and not others.
        if !self.config.allow_gpus || self.parts.placement.sandbox_support().level != SandboxLevel::Full {
            self.gpus = GpuWatch::default();
            self.gpus.error = self.config.allow_gpus.then(|| "they need the sandbox Full".into());
            self.parts.gpus.set(Vec::new());
        } else if let Some(found) = self.gpus.poll(terms.only_when_idle) {
            self.parts.gpus.set(found);
        }
    }

    fn reload_config(&mut self) {
        let path = self.host.folder.join(config::FILE);
        let stamp = files::stamp(&path).ok();
        if std::mem::replace(&mut self.config_stamp, stamp) == stamp {
            return;
        }
        let read = OwnerConfig::read(&path).map(|config| self.config = config);
        self.config_error = read.err().map(|error| format!("{}: {error}", config::FILE));
        self.parts.placement.set_config(&self.config);
    }

    fn apply_caps(&mut self, terms: &Terms) {
        let cores = terms
            .cpu_percent
            .filter(|percent| *percent < 100)
            .map(|percent| self.cores as f64 * f64::from(percent) / 100.0);
        // One half of the disk cap is for what programs write, and the other for the cache.
        let half_disk = terms.disk.map(|disk| disk / 2);
        let capped = self.parts.supervisor.set_total_caps(cores, terms.memory, half_disk);
        self.cap_error = capped.err().map(|error| error.to_string());
        self.parts.cache.set_cap(half_disk);
        self.parts.links.meter().set_rate(terms.bandwidth);
    }

    /// The processor cap in threads. It is rounded up only if the system holds the threads to the exact share.
    fn threads_for_jobs(&self, terms: &Terms) -> Option<u32> {
        let hundredths = self.cores as u32 * terms.cpu_percent.filter(|percent| *percent < 100)?;
        let is_exact = self.parts.supervisor.enforcement().cpu.is_kernels();
        Some(if is_exact { hundredths.div_ceil(100) } else { hundredths / 100 }.max(1))
    }

    fn capabilities(
        &self,
        terms: &Terms,
        total_memory: Option<u64>,
        keep_awake_error: Option<String>,
    ) -> v1::Capabilities {
        let disk = terms
            .disk
            .map(|disk| disk / 2)
            .or_else(|| files::disk_space(&self.host.folder).ok().map(|disk| disk.total));
        v1::Capabilities {
            platform: covey_platform::PLATFORM.into(),
            sandbox: v1::SandboxLevel::from(self.parts.placement.sandbox_support().level).into(),
            machines: self.parts.placement.hypervisor().is_ok(),
            shortcomings: self.shortcomings(terms, keep_awake_error),
            rules: self.config.constraints.iter().cloned().map(Into::into).collect(),
            network: self.config.allow_network,
            folders: self.config.allow_folders.iter().map(|folder| folder.display().to_string()).collect(),
            memory: terms.memory.or(total_memory).unwrap_or(0),
            disk: disk.unwrap_or(0),
            gpus: self.parts.gpus.offered(),
            limits_bandwidth: terms.bandwidth.is_some(),
        }
    }
}

/// What workers hold now plus what is free beyond the reserve, but no more than the memory cap leaves them.
fn memory_for_jobs(terms: &Terms, usage: Usage, machine: Option<Memory>) -> Option<u64> {
    let free =
        machine.map(|it| (usage.worker_memory + it.available).saturating_sub(it.total / RESERVE_DIVISOR));
    let under_cap = terms.memory.map(|cap| cap.saturating_sub(usage.other_memory + WORKER_OVERHEAD));
    free.into_iter().chain(under_cap).min()
}

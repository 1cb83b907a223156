//! The warden, which holds all work to the owner's terms.

pub(crate) mod config;
pub(crate) mod control;
mod meter;
mod presence;
mod report;

use std::{fs, io, os::unix::fs::MetadataExt, path::PathBuf, time::Duration};

use covey_core::{
    owner::{Stance, Terms},
    quantity::describe,
};
use covey_proto::v1;
use tokio::{
    net::UnixListener,
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;

use self::{
    config::Signal,
    control::Request,
    presence::{Presence, Probe},
};
pub(crate) use self::{
    config::{MachineConfig, OwnerConfig},
    meter::Meter,
};
use crate::{
    estate::{Estate, clip},
    linux::{self, Memory, Sandboxing, Usage},
    worker::Supplies,
};

/// How often it looks while programs run, and while none does.
const WATCHFUL: Duration = Duration::from_millis(500);
const RESTFUL: Duration = Duration::from_secs(2);
/// Work leaves one part in so many of the machine's memory free.
const RESERVE: u64 = 16;
/// What the cap counts beside a worker: its helpers, and the kernel's tables.
const OVERHEAD: u64 = 4 << 20;

/// The machine that a nodelet is a guest on.
pub struct Host {
    /// The `covey` program, which runs in sandboxes as the workers.
    pub program: PathBuf,
    /// The nodelet's folder.
    pub folder: PathBuf,
    /// Nobody works there, so the config's times and caps do not apply.
    pub dedicated: bool,
    pub logs: crate::Logs,
}

pub(crate) struct Warden {
    host: Host,
    name: String,
    estate: Estate,
    supplies: Supplies,
    control: UnixListener,
    config: OwnerConfig,
    /// Tells one version of the config file from the next.
    stamp: Option<[i64; 4]>,
    config_error: Option<String>,
    /// The owner's and the cluster's together.
    terms: Option<Terms>,
    cap_error: Option<String>,
    presence: Presence,
    battery: Probe<bool>,
    stance: Stance,
    cores: usize,
    start: Instant,
}

impl Warden {
    /// The peer's node_status is set when this returns.
    pub async fn start(
        host: Host,
        name: String,
        config: OwnerConfig,
        estate: Estate,
        supplies: Supplies,
    ) -> io::Result<Self> {
        let mut warden = Self {
            control: control::listen(&host.folder)?,
            host,
            name,
            estate,
            supplies,
            config,
            stamp: None,
            config_error: None,
            terms: None,
            cap_error: None,
            presence: Presence::default(),
            battery: Probe::default(),
            stance: Stance::default(),
            cores: std::thread::available_parallelism().map_or(1, usize::from),
            start: Instant::now(),
        };
        warden.review().await;
        // It takes two samples to see the owner's load.
        for _ in 0..2 {
            if warden.terms.as_ref().is_some_and(|terms| terms.only_when_idle) {
                sleep(WATCHFUL).await;
                warden.review().await;
            }
        }
        Ok(warden)
    }

    /// Cancels `stop` when the owner says so.
    pub async fn watch(mut self, stop: CancellationToken) {
        let (mut cluster, mut occupied) =
            (self.supplies.dossier.terms.subscribe(), self.estate.site.occupied.subscribe());
        loop {
            let period = if *occupied.borrow_and_update() { WATCHFUL } else { RESTFUL };
            let mut caller = tokio::select! {
                () = sleep(period) => None,
                _ = cluster.changed() => None,
                _ = occupied.changed() => None,
                Ok((caller, _)) = self.control.accept() => Some(caller),
            };
            let request = match &mut caller {
                Some(caller) => control::receive(caller).await,
                None => None,
            };
            self.review().await;
            if let Some((caller, request)) = caller.zip(request) {
                control::reply(caller, self.report());
                (request == Request::Stop).then(|| stop.cancel());
            }
        }
    }

    async fn review(&mut self) {
        self.reload();
        let (usage, memory) = (self.estate.site.patrol(), Memory::read());
        let owner = (!self.host.dedicated).then(|| self.config.terms(memory.map_or(u64::MAX, |it| it.total)));
        let terms = owner.unwrap_or_default().and(&self.supplies.dossier.terms.borrow());
        if self.terms.replace(terms.clone()).as_ref() != Some(&terms) {
            self.apply_caps(&terms);
        }
        let minds_battery = terms.only_on_mains || self.config.keep_awake;
        let on_battery = minds_battery
            && self.battery.read(|| linux::is_on_battery("/sys/class/power_supply".as_ref())).await
                == Some(true);
        let is_short = !self.host.dedicated && memory.is_some_and(|it| it.available < it.total / RESERVE / 2);
        let pause = self.reason_to_pause(&terms, usage, on_battery, is_short).await;

        // Frozen work keeps its memory, so a shortage gives it no grace.
        let holds_work = *self.estate.site.occupied.borrow() && !is_short;
        self.stance =
            self.stance.next(self.start.elapsed(), pause.is_some(), holds_work, self.config.release_after);
        self.estate.site.set_frozen(pause.is_some());
        self.estate.set_away(self.stance == Stance::Away);
        let drowsy = self
            .presence
            .keep_awake(self.config.keep_awake && holds_work && pause.is_none() && !on_battery)
            .await;

        let capabilities = self.capabilities(&terms, memory.map(|it| it.total), drowsy);
        let free = memory.map(|it| (usage.workers + it.available).saturating_sub(it.total / RESERVE));
        let memory =
            free.into_iter().chain(terms.memory.map(|cap| cap.saturating_sub(usage.others + OVERHEAD))).min();
        self.supplies.dossier.revise(|node_status| {
            if node_status.pause != pause {
                tracing::info!(
                    "{}",
                    pause.as_ref().map_or("work may run".into(), |it| format!("paused: {}", it.message))
                );
            }
            // Free memory never rests, and each change makes the hub schedule.
            let is_near = |told: &u64| memory.is_some_and(|now| told.abs_diff(now) <= told / 16);
            node_status.memory = node_status.memory.filter(is_near).or(memory);
            (node_status.threads, node_status.away) = (self.threads(&terms), self.stance == Stance::Away);
            (node_status.pause, node_status.capabilities) = (pause, Some(capabilities));
        });
    }

    fn reload(&mut self) {
        let path = self.host.folder.join(config::FILE);
        let stamp = fs::metadata(&path)
            .ok()
            .map(|it| [it.ino() as i64, it.len() as i64, it.ctime(), it.ctime_nsec()]);
        if std::mem::replace(&mut self.stamp, stamp) == stamp {
            return;
        }
        let read = OwnerConfig::read(&path).map(|config| self.config = config);
        self.config_error = read.err().map(|error| format!("{}: {error}", config::FILE));
        self.estate.set_config(&self.config);
    }

    fn apply_caps(&mut self, terms: &Terms) {
        let cores = terms
            .cpu_percent
            .filter(|percent| *percent < 100)
            .map(|percent| self.cores as f64 * f64::from(percent) / 100.0);
        let half = terms.disk.map(|disk| disk / 2);
        self.cap_error = self.estate.site.cap(cores, terms.memory, half).err().map(|error| error.to_string());
        self.supplies.shelf.cap(half);
        self.supplies.links.meter().set_rate(terms.bandwidth);
    }

    /// Without a cgroup to hold it to its share, part of a thread is too much.
    fn threads(&self, terms: &Terms) -> Option<u32> {
        let hundredths = self.cores as u32 * terms.cpu_percent.filter(|percent| *percent < 100)?;
        let [(has_cgroup, _), ..] = self.estate.site.means();
        Some(if has_cgroup { hundredths.div_ceil(100) } else { hundredths / 100 }.max(1))
    }

    async fn reason_to_pause(
        &mut self,
        terms: &Terms,
        usage: Usage,
        on_battery: bool,
        is_short: bool,
    ) -> Option<v1::Pause> {
        let (reason, message) = if let Some(message) = control::current_pause(&self.host.folder) {
            ("PausedByOwner", message)
        } else if let Some(error) = &self.config_error {
            ("BadConfig", error.clone())
        } else if let Some(why) = self
            .estate
            .lack()
            .filter(|_| !self.host.dedicated && self.estate.sandboxing < self.config.sandbox)
        {
            let fix = match self.estate.sandboxing {
                Sandboxing::Landlock => {
                    r#"Allow user namespaces and restart the nodelet, or set sandbox = "Landlock""#
                }
                _ => "It needs user namespaces, or Linux 6.2 with Landlock",
            };
            ("NoSandbox", format!("Work cannot have the sandbox that the config asks for: {why}. {fix}."))
        } else if is_short {
            ("LowMemory", "The machine is nearly out of memory.".into())
        } else if on_battery && terms.only_on_mains {
            ("OnBattery", "The machine runs on its battery.".into())
        } else if let Some(hours) = terms.hours.iter().find(|hours| !hours.allow(linux::minute_of_week())) {
            ("OutsideHours", format!("Work runs only at these times: {}.", hours.texts.join(", ")))
        } else if terms.only_when_idle {
            match self.presence.detect(&self.config, usage.ticks).await {
                Some(Signal::Logind) => ("OwnerActive", "Somebody is using the desktop.".into()),
                Some(Signal::Terminals) => ("OwnerActive", "Somebody has typed on a terminal.".into()),
                Some(Signal::Cpu) => ("OwnerActive", "Other programs are using the processor.".into()),
                None if self.config.signals.iter().any(|it| !self.presence.failures.contains_key(it)) => {
                    return None;
                }
                None => {
                    let failures = self.presence.failures.iter();
                    let why = String::from_iter(
                        failures.map(|(signal, (why, _))| format!(" {}: {why}.", report::name(*signal))),
                    );
                    let fix = "Add another to signals in config.toml, or set onlyWhenIdle = false.";
                    ("NoSignal", format!("No signal works that could show the owner.{why} {fix}"))
                }
            }
        } else {
            return None;
        };
        Some(v1::Pause { reason: reason.into(), message: clip(message) })
    }

    fn capabilities(
        &self,
        terms: &Terms,
        total_memory: Option<u64>,
        drowsy: Option<String>,
    ) -> v1::Capabilities {
        let (estate, mut shortcomings) = (&self.estate, Vec::new());
        let caps = [
            terms.cpu_percent.map(|percent| format!("processor cap of {percent}%")),
            terms.memory.map(|bytes| format!("memory cap of {}", describe(bytes))),
            Some("modules' caps on processes".into()),
        ];
        for (cap, (_, means)) in
            caps.into_iter().zip(estate.site.means()).filter(|(_, (covered, _))| !covered)
        {
            shortcomings.extend(cap.map(|cap| format!("For the {cap} there is {means}.")));
        }
        shortcomings.extend(self.cap_error.iter().map(|why| format!("A cap could not be set: {why}.")));
        shortcomings.extend(estate.lack().map(|why| match estate.sandboxing {
            Sandboxing::None => format!("There are no sandboxes: {why}."),
            _ => format!("Sandboxes have only Landlock and seccomp: {why}."),
        }));
        shortcomings
            .extend(estate.workshop().err().map(|why| format!("There are no virtual machines: {why}.")));
        let failures = self.presence.failures.iter().filter(|_| terms.only_when_idle);
        shortcomings.extend(
            failures.map(|(signal, (why, _))| {
                format!("The signal {} does not work: {why}.", report::name(*signal))
            }),
        );
        shortcomings.extend(drowsy.map(|why| format!("The machine cannot be kept awake: {why}.")));
        v1::Capabilities {
            platform: linux::PLATFORM.into(),
            sandbox: format!("{:?}", estate.sandboxing),
            machines: estate.workshop().is_ok(),
            shortcomings: shortcomings.into_iter().map(clip).collect(),
            rules: self.config.constraints.iter().cloned().map(Into::into).collect(),
            network: self.config.allow_network,
            folders: self.config.allow_folders.iter().map(|folder| folder.display().to_string()).collect(),
            memory: terms.memory.or(total_memory).unwrap_or(0),
            disk: terms
                .disk
                .map(|disk| disk / 2)
                .or_else(|| linux::disk_size(&self.host.folder))
                .unwrap_or(0),
        }
    }
}

//! What `covey status` prints.

use covey_core::{owner::Stance, quantity::describe};

use super::{Warden, config, config::Signal};

pub(super) fn name(signal: Signal) -> String {
    format!("{signal:?}").to_lowercase()
}

fn section(title: &str, lines: Vec<String>) -> String {
    let lines = if lines.is_empty() { vec!["none".into()] } else { lines };
    // Some of it comes from the cluster's users, and goes to the owner's terminal.
    let indent = |(number, line): (usize, &String)| {
        format!("{:<11}{}\n", if number == 0 { title } else { "" }, line.replace(char::is_control, " "))
    };
    lines.iter().enumerate().map(indent).collect()
}

impl Warden {
    pub(super) fn report(&self) -> String {
        let (node_status, terms) =
            (self.supplies.dossier.node_status.borrow().clone(), self.terms.clone().unwrap_or_default());
        let link = if self.supplies.hub.borrow().is_some() {
            "connected to the hub"
        } else {
            "not connected to the hub"
        };
        let state = match (&node_status.pause, self.stance) {
            (Some(pause), Stance::Frozen(_)) => {
                format!("Paused ({}), with its work frozen. {}", pause.reason, pause.message)
            }
            (Some(pause), _) => format!("Paused ({}). {}", pause.reason, pause.message),
            (None, _) if *self.estate.site.occupied.borrow() => "Working".into(),
            (None, _) => "Waiting for work".into(),
        };
        let signal = |signal: &Signal| {
            let works = if self.presence.failures.contains_key(signal) { "does not work" } else { "works" };
            format!("{}: {works}", name(*signal))
        };
        let [cpu, memory, _, freezer] = self.estate.site.means().map(|(_, means)| means);
        let limits = [
            terms.cpu_percent.map(|percent| format!("processor: {percent}% ({cpu})")),
            terms.memory.map(|bytes| format!("memory: {} ({memory})", describe(bytes))),
            terms.disk.map(|bytes| format!("disk: {} (a check twice a second)", describe(bytes))),
            terms.bandwidth.map(|bytes| format!("bandwidth: {} bytes a second", describe(bytes))),
            (!self.host.dedicated).then(|| "priority: idle, for the processor and the disks".into()),
            Some(format!("freezing: by {freezer}")),
        ];
        let capabilities = node_status.capabilities.clone().unwrap_or_default();
        let machines = if capabilities.machines { "available" } else { "none" };
        let dedicated = if self.host.dedicated { ", dedicated" } else { "" };
        [
            section("Peer:", vec![format!("{}{dedicated}, {link}", self.name)]),
            section("State:", vec![state]),
            section("Work:", self.estate.describe(&node_status)),
            section(
                "Signals:",
                self.config.signals.iter().filter(|_| terms.only_when_idle).map(signal).collect(),
            ),
            section("Limits:", limits.into_iter().flatten().collect()),
            section(
                "Isolation:",
                vec![format!("sandbox: {}", capabilities.sandbox), format!("virtual machines: {machines}")],
            ),
            section("Lacking:", capabilities.shortcomings),
            section(
                "Config:",
                vec![self.estate.site.scratch.with_file_name(config::FILE).display().to_string()],
            ),
        ]
        .concat()
    }
}

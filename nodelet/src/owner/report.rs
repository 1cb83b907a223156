//! The texts that describe the nodelet to people: the output of `covey status`, and the list of shortcomings.

use covey_core::{
    owner::{Stance, Terms},
    quantity::describe,
};
use covey_host::SandboxLevel;

use super::{OwnerPolicy, Parts, config, config::Signal};
use crate::node_state::clip;

fn section(title: &str, lines: Vec<String>) -> String {
    let lines = if lines.is_empty() { vec!["none".into()] } else { lines };
    // Control characters are removed, since some text comes from the cluster's users and goes to a terminal.
    let indent = |(number, line): (usize, &String)| {
        format!("{:<11}{}\n", if number == 0 { title } else { "" }, line.replace(char::is_control, " "))
    };
    lines.iter().enumerate().map(indent).collect()
}

impl OwnerPolicy {
    /// A sentence for each limit, level of isolation or signal that does not fully work on this machine.
    pub(super) fn shortcomings(&self, terms: &Terms, keep_awake_error: Option<String>) -> Vec<String> {
        let Parts { supervisor, placement, .. } = &self.parts;
        let (enforcement, sandbox) = (supervisor.enforcement(), placement.sandbox_support());
        let mut sentences = Vec::new();
        for (cap, mechanism) in [
            (terms.cpu_percent.map(|percent| format!("processor cap of {percent}%")), enforcement.cpu),
            (terms.memory.map(|bytes| format!("memory cap of {}", describe(bytes))), enforcement.memory),
            (Some("modules' caps on processes".into()), enforcement.processes),
        ] {
            if let Some(cap) = cap.filter(|_| !mechanism.is_kernels()) {
                sentences.push(format!("For the {cap} there is {mechanism}."));
            }
        }
        sentences.extend(self.cap_error.iter().map(|why| format!("A cap could not be set: {why}.")));
        sentences.extend(sandbox.obstacle.map(|why| match sandbox.level {
            SandboxLevel::None => format!("There are no sandboxes: {why}."),
            SandboxLevel::Unsandboxed => format!("Commands and modules run with no sandbox, as the owner allows, so nothing keeps namespaces apart: {why}."),
            _ => format!("Sandboxes have only Landlock and seccomp: {why}."),
        }));
        sentences
            .extend(placement.hypervisor().err().map(|why| format!("There are no virtual machines: {why}.")));
        for (signal, why) in self.presence.failures.iter().filter(|_| terms.only_when_idle) {
            sentences.push(format!("The signal {signal} does not work: {why}."));
        }
        let trouble = self.presence.desktop_trouble.as_ref().filter(|_| terms.only_when_idle);
        sentences
            .extend(trouble.map(|why| format!("The signal {} works only in part: {why}.", Signal::Desktop)));
        sentences.extend(self.gpus.error.iter().map(|why| format!("No GPU is offered: {why}.")));
        sentences.extend(keep_awake_error.map(|why| format!("The machine cannot be kept awake: {why}.")));
        sentences.into_iter().map(clip).collect()
    }

    /// What `covey status` prints.
    pub(super) fn status_report(&self) -> String {
        let Parts { supervisor, placement, hub, node, .. } = &self.parts;
        let (status, terms) = (node.status.borrow().clone(), self.terms.clone().unwrap_or_default());
        let link = if hub.is_connected() { "connected to the hub" } else { "not connected to the hub" };
        let state = match (&status.pause, self.stance) {
            (Some(pause), Stance::Frozen(_)) => {
                format!("Paused ({}), with its work frozen. {}", pause.reason(), pause.message)
            }
            (Some(pause), _) => format!("Paused ({}). {}", pause.reason(), pause.message),
            (None, _) if supervisor.is_busy() => "Working".into(),
            (None, _) => "Waiting for work".into(),
        };
        let signal = |signal: &Signal| {
            let works = if self.presence.failures.contains_key(signal) { "does not work" } else { "works" };
            format!("{signal}: {works}")
        };
        let enforcement = supervisor.enforcement();
        let limits = [
            terms.cpu_percent.map(|percent| format!("processor: {percent}% ({})", enforcement.cpu)),
            terms.memory.map(|bytes| format!("memory: {} ({})", describe(bytes), enforcement.memory)),
            terms.disk.map(|bytes| format!("disk: {} (a check twice a second)", describe(bytes))),
            terms.bandwidth.map(|bytes| format!("bandwidth: {} bytes a second", describe(bytes))),
            (!self.host.dedicated).then(|| "priority: idle, for the processor and the disks".into()),
            Some(format!("freezing: by {}", enforcement.freezing)),
        ];
        let capabilities = status.capabilities.clone().unwrap_or_default();
        let machines = if capabilities.machines { "available" } else { "none" };
        let dedicated = if self.host.dedicated { ", dedicated" } else { "" };
        [
            section("Peer:", vec![format!("{}{dedicated}, {link}", self.peer_name)]),
            section("State:", vec![state]),
            section("Work:", placement.describe(&status)),
            section("Signals:", self.config.signals().filter(|_| terms.only_when_idle).map(signal).collect()),
            section("Limits:", limits.into_iter().flatten().collect()),
            section(
                "Isolation:",
                vec![format!("sandbox: {}", capabilities.sandbox()), format!("virtual machines: {machines}")],
            ),
            section(
                "GPUs:",
                capabilities.gpus.iter().map(|it| format!("{}, {}", it.model, describe(it.memory))).collect(),
            ),
            section("Lacking:", capabilities.shortcomings),
            section("Config:", vec![supervisor.scratch().with_file_name(config::FILE).display().to_string()]),
        ]
        .concat()
    }
}

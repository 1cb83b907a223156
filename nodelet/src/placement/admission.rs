//! Deciding whether a program may run at its place, from the owner's config and from what this machine can isolate.

use std::{
    path::{Component, Path, PathBuf},
    sync::Arc,
};

use covey_core::isolation::Rule;
use covey_host::{Hypervisor, MachineSettings, SandboxLevel, SandboxSupport};
use covey_proto::v1::Needs;

use crate::owner::OwnerConfig;

pub(super) struct Admission {
    pub sandbox: SandboxSupport,
    /// The error says why there can be no virtual machines.
    pub hypervisor: Result<Arc<Hypervisor>, String>,
    /// The owner's constraints on plans.
    pub rules: Vec<Rule>,
    pub away: bool,
    allow_network: bool,
    allow_gpus: bool,
    allow_folders: Vec<PathBuf>,
    machine: MachineSettings,
}

impl Admission {
    pub fn new(sandbox: SandboxSupport, config: &OwnerConfig) -> Self {
        Self {
            sandbox: sandbox.with_consent(config.allow_unsandboxed),
            hypervisor: Hypervisor::find(&config.machine()).map(Arc::new),
            rules: config.constraints.clone(),
            away: false,
            allow_network: config.allow_network,
            allow_gpus: config.allow_gpus,
            allow_folders: config.allow_folders.clone(),
            machine: config.machine(),
        }
    }

    pub fn set_config(&mut self, config: &OwnerConfig) {
        if self.machine != config.machine() || self.hypervisor.is_err() {
            self.machine = config.machine();
            self.hypervisor = Hypervisor::find(&config.machine()).map(Arc::new);
        }
        self.sandbox = self.sandbox.clone().with_consent(config.allow_unsandboxed);
        self.rules.clone_from(&config.constraints);
        self.allow_network = config.allow_network;
        self.allow_gpus = config.allow_gpus;
        self.allow_folders.clone_from(&config.allow_folders);
    }

    /// Why a program may not run in the plan's machine of this index.
    /// `needs` is `None` for Covey's own code, which may also run without a sandbox.
    pub fn refusal(&self, needs: Option<&Needs>, machine: u32) -> Option<String> {
        let is_virtual = machine > 0;
        if is_virtual && let Err(why) = &self.hypervisor {
            return Some(format!("it needs a virtual machine, and there are none: {why}"));
        }
        let needs = needs?;
        if let Some(why) = self.owners_refusal(needs) {
            return Some(why);
        }
        if needs.view.is_some() && (is_virtual || self.sandbox.level != SandboxLevel::Full) {
            return Some(
                "it has an environment or GPUs, which need the sandbox Full and no virtual machine".into(),
            );
        }
        (is_virtual && (needs.network || !needs.folders.is_empty())).then(|| {
            let what = if needs.network { "the network" } else { "folders of the peer's" };
            format!("it asks for {what}, which a virtual machine does not have")
        })
    }

    /// Why the owner does not allow a user's program: it would have no sandbox, or asks for the network or a folder.
    pub fn owners_refusal(&self, needs: &Needs) -> Option<String> {
        if let SandboxSupport { level: SandboxLevel::None, obstacle: Some(why) } = &self.sandbox {
            return Some(format!("it needs a sandbox, and there are none: {why}"));
        } else if needs.network && !self.allow_network {
            return Some("it asks for the network, and the owner has not set allowNetwork".into());
        } else if needs.view.as_ref().is_some_and(|view| !view.devices.is_empty()) && !self.allow_gpus {
            return Some("it asks for GPUs, and the owner has not set allowGpus".into());
        }
        let folder = needs.folders.iter().find(|folder| !self.allows_folder(folder.as_ref()))?;
        Some(format!("it asks for the folder {folder}, which is missing or not in the owner's allowFolders"))
    }

    /// A symbolic link or a `..` inside an allowed folder must not lead out of it.
    fn allows_folder(&self, folder: &Path) -> bool {
        let mut allowed = self.allow_folders.iter().flat_map(|allowed| allowed.canonicalize());
        folder.canonicalize().is_ok_and(|folder| allowed.any(|allowed| folder.starts_with(allowed)))
            && !folder.components().any(|part| part == Component::ParentDir)
    }
}

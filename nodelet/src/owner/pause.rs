//! Deciding whether work must pause, and explaining why.

use std::time::Duration;

use covey_core::owner::Terms;
use covey_host::SandboxSupport;
use covey_proto::v1::{Pause, PauseReason};

use super::{OwnerConfig, config::Signal, presence::Presence};
use crate::node_state::clip;

/// The facts that a pause is decided from, apart from the owner's presence.
pub(super) struct Conditions<'a> {
    pub config: &'a OwnerConfig,
    pub config_error: Option<&'a str>,
    pub terms: &'a Terms,
    /// Describes the pause that `covey pause` has set, if there is one.
    pub owners_pause: Option<String>,
    /// `None` on a dedicated machine, which accepts any sandbox.
    pub sandbox: Option<SandboxSupport>,
    pub is_low_on_memory: bool,
    pub on_battery: bool,
    pub is_gpu_used: bool,
    /// The processor time of Covey's own processes so far.
    pub own_cpu: Duration,
}

/// Returns the first reason to pause that applies.
pub(super) async fn decide(conditions: Conditions<'_>, presence: &mut Presence) -> Option<Pause> {
    let Conditions { config, terms, .. } = conditions;
    let (reason, message) = if let Some(message) = conditions.owners_pause {
        (PauseReason::PausedByOwner, message)
    } else if let Some(error) = conditions.config_error {
        (PauseReason::BadConfig, error.into())
    } else if let Some(message) = conditions.sandbox.and_then(|sandbox| sandbox.shortfall(config.sandbox)) {
        (PauseReason::NoSandbox, message)
    } else if conditions.is_low_on_memory {
        (PauseReason::LowMemory, "The machine is nearly out of memory.".into())
    } else if conditions.on_battery && terms.only_on_mains {
        (PauseReason::OnBattery, "The machine runs on its battery.".into())
    } else if let Some(hours) = terms.hours.iter().find(|hours| !hours.allow(covey_host::minute_of_week())) {
        (PauseReason::OutsideHours, format!("Work runs only at these times: {}.", hours.texts.join(", ")))
    } else if terms.only_when_idle && conditions.is_gpu_used {
        (PauseReason::OwnerActive, "Other programs are using a GPU.".into())
    } else if terms.only_when_idle {
        for_presence(config, presence, conditions.own_cpu).await?
    } else {
        return None;
    };
    Some(Pause { reason: reason.into(), message: clip(message) })
}

/// Work pauses if the owner is present, and also if no signal works that could show that.
async fn for_presence(
    config: &OwnerConfig,
    presence: &mut Presence,
    own_cpu: Duration,
) -> Option<(PauseReason, String)> {
    if let Some(signal) = presence.detect(config, own_cpu).await {
        let message = match signal {
            Signal::Desktop => "Somebody is using the desktop.",
            Signal::Terminals => "Somebody has typed on a terminal.",
            Signal::Cpu => "Other programs are using the processor.",
        };
        return Some((PauseReason::OwnerActive, message.into()));
    }
    if config.signals().any(|signal| !presence.failures.contains_key(signal)) {
        return None;
    }
    let why = String::from_iter(presence.failures.iter().map(|(signal, why)| format!(" {signal}: {why}.")));
    let fix = "Add another to signals in config.toml, or set onlyWhenIdle = false and perhaps hours.";
    Some((PauseReason::NoSignal, format!("No signal works that could show the owner.{why} {fix}")))
}

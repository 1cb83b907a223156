//! Checking what a peer says of itself.

use std::sync::Arc;

use covey_core::isolation::Rule;
use covey_proto::{Malformed, v1};

const MAX_RULES: usize = 64;
const MAX_SHORTCOMINGS: usize = 16;
const MAX_TEXT_BYTES: usize = 1024;

/// A peer's texts end up in the status of its Peer, and its rules in plans, so their sizes are limited.
pub(super) fn check(status: v1::NodeStatus) -> Result<Arc<v1::NodeStatus>, Malformed> {
    let (capabilities, pause) =
        (status.capabilities.clone().unwrap_or_default(), status.pause.clone().unwrap_or_default());
    let texts = [&pause.message, &capabilities.platform, &status.plan]
        .into_iter()
        .chain(&capabilities.shortcomings)
        .chain(&capabilities.folders)
        .chain(status.modules.values().map(|state| &state.message));
    let are_short = texts.map(String::len).max() <= Some(MAX_TEXT_BYTES);
    let sound = are_short
        && capabilities.shortcomings.len() <= MAX_SHORTCOMINGS
        && capabilities.rules.len().max(capabilities.folders.len()) <= MAX_RULES
        && capabilities.rules.iter().all(|rule| Rule::try_from(rule.clone()).is_ok());
    sound.then(|| Arc::new(status)).ok_or(Malformed("node status"))
}

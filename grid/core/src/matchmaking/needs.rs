//! What a task needs, what a peer offers, and why the two do not meet.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use super::{Gpu, GpuNeeds};
use crate::quantity;

/// What tasks use up on a peer.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Amounts {
    pub cores: u64,
    pub memory: u64,
    pub disk: u64,
    /// Such as GPUs.
    pub counted: BTreeMap<String, u64>,
}

impl Amounts {
    pub(super) fn has(&self, needs: &Self) -> bool {
        self.cores >= needs.cores
            && self.memory >= needs.memory
            && self.disk >= needs.disk
            && needs.counted.iter().all(|(name, count)| self.counted.get(name).unwrap_or(&0) >= count)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Offer {
    pub amounts: Amounts,
    /// Its cap, or else all that it has. `amounts` has only what is free of its owner's programs.
    pub whole_memory: u64,
    pub platform: String,
    pub labels: BTreeMap<String, String>,
    pub runs_commands: bool,
    pub network: bool,
    /// The owner lends these folders, and all inside them.
    pub folders: Vec<PathBuf>,
    /// `amounts` has their number too.
    pub gpus: Vec<Gpu>,
    /// Whether its sandbox can show a task other files than the peer's own.
    pub runs_images: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Needs {
    pub amounts: Amounts,
    /// Of "cores", "memory", "disk" and counted resources: those of which a peer must have no more either.
    pub exact: BTreeSet<String>,
    /// Any of them, where every peer has `wasi`. Empty for all of Linux, or for all if the code is built in.
    pub platforms: Vec<String>,
    pub labels: BTreeMap<String, String>,
    pub network: bool,
    pub folders: Vec<PathBuf>,
    /// Counted across the group.
    pub licences: BTreeMap<String, u64>,
    /// Covey's own code and WebAssembly need no sandbox.
    pub is_built_in: bool,
    /// Why no Windows peer can have its files, or empty.
    pub not_for_windows: String,
    /// `amounts` has their number too.
    pub gpus: GpuNeeds,
    pub has_image: bool,
}

#[derive(Clone, Copy)]
enum Check<'a> {
    Sandbox,
    Platform,
    Names,
    Label(&'a str, &'a str),
    Network,
    Image,
    Gpus,
    Folder(&'a Path),
    Amount(&'a str, u64),
}

fn amount(offer: &Offer, name: &str) -> u64 {
    match name {
        "cores" => offer.amounts.cores,
        "memory" => offer.amounts.memory,
        "disk" => offer.amounts.disk,
        _ => offer.amounts.counted.get(name).copied().unwrap_or(0),
    }
}

impl Needs {
    pub fn are_met_by(&self, offer: &Offer) -> bool {
        self.checks().all(|check| self.passes(check, offer))
    }

    /// Why none of the peers fits, as what follows "The step". `None` if one does.
    pub fn mismatch(&self, mut offers: Vec<&Offer>) -> Option<String> {
        let all = offers.len();
        for check in self.checks() {
            let (passing, failing): (Vec<_>, Vec<_>) = offers.iter().partition(|it| self.passes(check, it));
            if passing.is_empty() {
                return Some(self.explain(check, &failing, failing.len() < all));
            }
            offers = passing;
        }
        None
    }

    fn has_wasi(&self) -> bool {
        self.platforms.iter().any(|platform| platform == "wasi")
    }

    fn checks(&self) -> impl Iterator<Item = Check<'_>> {
        let Amounts { cores, memory, disk, counted } = &self.amounts;
        let counted = counted.iter().map(|(name, count)| (name.as_str(), count));
        let amounts = [("cores", cores), ("memory", memory), ("disk", disk)].into_iter().chain(counted);
        [Check::Platform, Check::Names, Check::Sandbox, Check::Image, Check::Gpus, Check::Network]
            .into_iter()
            .chain(self.labels.iter().map(|(name, value)| Check::Label(name, value)))
            .chain(self.folders.iter().map(|folder| Check::Folder(folder)))
            .chain(amounts.map(|(name, amount)| Check::Amount(name, *amount)))
    }

    fn passes(&self, check: Check, offer: &Offer) -> bool {
        match check {
            Check::Sandbox => offer.runs_commands || self.is_built_in || self.has_wasi(),
            // An offer without a platform is that of the user's own machine.
            Check::Platform if self.platforms.is_empty() => {
                self.is_built_in || offer.platform.is_empty() || offer.platform.starts_with("linux/")
            }
            Check::Platform => self.has_wasi() || self.platforms.contains(&offer.platform),
            Check::Names => self.not_for_windows.is_empty() || !offer.platform.starts_with("windows/"),
            Check::Label(name, value) => offer.labels.get(name).is_some_and(|it| it == value),
            Check::Image => offer.runs_images || !self.has_image,
            Check::Gpus => self.gpus.tasks_on(&offer.gpus) > 0,
            Check::Network => offer.network || !self.network,
            Check::Folder(folder) => offer.folders.iter().any(|lent| folder.starts_with(lent)),
            Check::Amount(name, needed) if !self.exact.contains(name) => amount(offer, name) >= needed,
            // A kernel keeps some of a machine's memory to itself.
            Check::Amount("memory", needed) => offer.whole_memory.abs_diff(needed) <= needed / 16,
            Check::Amount(name, needed) => amount(offer, name) == needed,
        }
    }

    fn explain(&self, check: Check, offers: &[&Offer], narrowed: bool) -> String {
        let peer = if narrowed { "peer that meets its other needs" } else { "peer" };
        match check {
            Check::Sandbox => format!("needs a sandbox, and no {peer} has one"),
            Check::Platform if self.platforms.is_empty() => {
                format!("needs Linux, since it names no other platform, and no {peer} has it")
            }
            Check::Platform => {
                format!("needs the platform {}, and no {peer} has it", self.platforms.join(" or "))
            }
            Check::Names => format!("needs a peer that is not Windows, since {}", self.not_for_windows),
            Check::Label(name, value) => format!("needs the label {name}={value}, and no {peer} has it"),
            Check::Image => format!("needs the sandbox Full for its environment, and no {peer} has that"),
            Check::Gpus => match offers.iter().flat_map(|offer| &offer.gpus).max_by_key(|gpu| gpu.memory) {
                None => format!(
                    "needs {}, and no {peer} offers one: that takes allowGpus in its config",
                    self.gpus.describe()
                ),
                Some(Gpu { model, memory }) => format!(
                    "needs {}, and no {peer} has that. The largest GPU is {model}, with {}",
                    self.gpus.describe(),
                    quantity::describe(*memory)
                ),
            },
            Check::Network => format!("needs the network, and no {peer} has allowNetwork in its config"),
            Check::Folder(folder) => {
                format!(
                    "needs the folder {}, and no {peer} has it in its config's allowFolders",
                    folder.display()
                )
            }
            Check::Amount(name, needed) => {
                let is_bytes = matches!(name, "memory" | "disk");
                let show =
                    |amount: u64| if is_bytes { quantity::describe(amount) } else { amount.to_string() };
                let what = format!("{}{} {name}", show(needed), if is_bytes { " of" } else { "" });
                match offers.iter().map(|offer| amount(offer, name)).max().unwrap_or(0) {
                    _ if self.exact.contains(name) => {
                        format!("needs exactly {what}, and no {peer} offers that")
                    }
                    0 => format!("needs {what}, and no {peer} offers any"),
                    most => format!("needs {what}, and the largest {peer} offers {}", show(most)),
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_matches_only_the_peers_that_can_run_its_program() {
        let peers = [
            ("linux/arm64", true),
            ("windows/amd64", true),
            ("windows/amd64", false),
            ("darwin/arm64", true),
        ]
        .map(|(platform, runs_commands)| Offer {
            platform: platform.into(),
            runs_commands,
            ..Offer::default()
        });
        let needs = |platforms: &str, is_built_in| Needs {
            platforms: platforms.split_whitespace().map(Into::into).collect(),
            is_built_in,
            ..Needs::default()
        };
        for (platforms, is_built_in, expected) in [
            ("", false, [true, false, false, false]),
            ("", true, [true; 4]),
            ("windows/amd64", false, [false, true, false, false]),
            ("windows/amd64", true, [false, true, true, false]),
            ("linux/amd64 darwin/arm64", false, [false, false, false, true]),
            ("linux/amd64 wasi", false, [true; 4]),
        ] {
            assert_eq!(
                peers.each_ref().map(|it| needs(platforms, is_built_in).are_met_by(it)),
                expected,
                "{platforms}"
            );
        }
        let why = |platforms, peers| needs(platforms, false).mismatch(peers).unwrap();
        assert!(why("", vec![&peers[1]]).starts_with("needs Linux"));
        assert!(
            why("windows/amd64", vec![&peers[0], &peers[2]])
                .starts_with("needs a sandbox, and no peer that meets")
        );
    }
}

//! Following the plan: each module and each worker runs in the machine, sandbox and cgroup that it names.

mod check;
mod lodging;
mod module;
mod services;

use std::{
    collections::BTreeMap,
    io,
    ops::Deref,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use covey_core::isolation::{Location, Rule};
use covey_proto::v1::{self, module_state::Phase};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

pub(crate) use self::lodging::Lodging;
use self::{lodging::Garage, services::Provider};
use crate::{
    linux::{Sandboxing, Site, Workshop},
    owner::{MachineConfig, OwnerConfig},
    worker::Supplies,
};

pub(crate) const SCRATCH: &str = "covey-scratch";
/// The hub takes no longer texts.
const MAX_TEXT_BYTES: usize = 1024;

pub(crate) fn clip(mut text: String) -> String {
    text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES));
    text
}

/// The part of the owner's config that decides what may run where.
struct HouseRules {
    rules: Vec<Rule>,
    allow_network: bool,
    allow_folders: Vec<PathBuf>,
    machine: MachineConfig,
    workshop: Result<Arc<Workshop>, String>,
    away: bool,
}

impl HouseRules {
    fn withholds(&self, needs: &v1::Needs) -> Option<String> {
        // A link or a `..` inside a lent folder must not lead out of it.
        let is_lent = |folder: &&String| {
            let mut lent = self.allow_folders.iter().flat_map(|lent| lent.canonicalize());
            Path::new(folder).canonicalize().is_ok_and(|folder| lent.any(|lent| folder.starts_with(lent)))
                && !Path::new(folder).components().any(|part| part == std::path::Component::ParentDir)
        };
        if needs.network && !self.allow_network {
            return Some("it asks for the network, and the owner has not set allowNetwork".into());
        }
        let folder = needs.folders.iter().find(|folder| !is_lent(folder))?;
        Some(format!("it asks for the folder {folder}, which is missing or not in the owner's allowFolders"))
    }
}

/// A place in the plan that is being followed.
#[derive(Clone, PartialEq)]
struct Berth {
    placed: v1::Placed,
    location: Location,
    /// Why this peer will not run it there.
    refusal: Option<String>,
}

#[derive(Clone)]
pub(crate) struct Estate(Arc<Inner>);

pub(crate) struct Inner {
    pub site: Site,
    /// The best that works here.
    pub sandboxing: Sandboxing,
    lack: Option<String>,
    house: watch::Sender<HouseRules>,
    /// By the id of the module or the job.
    berths: watch::Sender<BTreeMap<String, Berth>>,
    /// What runs now, and where.
    occupants: watch::Sender<BTreeMap<u64, (String, Location)>>,
    providers: Mutex<BTreeMap<String, Provider>>,
    garage: Garage,
}

impl Deref for Estate {
    type Target = Inner;

    fn deref(&self) -> &Inner {
        &self.0
    }
}

impl Estate {
    /// Call [`Site::close`] at the end.
    pub async fn open(
        program: &Path,
        folder: &Path,
        yielding: bool,
        config: &OwnerConfig,
    ) -> io::Result<Self> {
        let site = Site::open(program, &folder.join(SCRATCH), yielding)?;
        let (sandboxing, lack) = site.probe().await;
        let house = HouseRules {
            rules: config.constraints.clone(),
            allow_network: config.allow_network,
            allow_folders: config.allow_folders.clone(),
            machine: config.machine.clone(),
            workshop: Workshop::find(&config.machine).map(Arc::new),
            away: false,
        };
        let (berths, occupants, providers, garage) = Default::default();
        Ok(Self(Arc::new(Inner {
            site,
            sandboxing,
            lack,
            house: watch::Sender::new(house),
            berths,
            occupants,
            providers,
            garage,
        })))
    }

    /// Why sandboxes are not [`Sandboxing::Full`].
    pub fn lack(&self) -> Option<&str> {
        self.lack.as_deref()
    }

    pub fn workshop(&self) -> Result<Arc<Workshop>, String> {
        self.house.borrow().workshop.clone()
    }

    pub fn set_config(&self, config: &OwnerConfig) {
        self.house.send_modify(|house| {
            if house.machine != config.machine || house.workshop.is_err() {
                (house.machine, house.workshop) =
                    (config.machine.clone(), Workshop::find(&config.machine).map(Arc::new));
            }
            (house.rules, house.allow_network) = (config.constraints.clone(), config.allow_network);
            house.allow_folders.clone_from(&config.allow_folders);
        });
    }

    /// Nothing runs while the peer is away.
    pub fn set_away(&self, away: bool) {
        self.house.send_if_modified(|house| std::mem::replace(&mut house.away, away) != away);
    }

    pub async fn follow(self, supplies: Supplies) {
        let (mut plans, mut house) = (supplies.dossier.plan.subscribe(), self.house.subscribe());
        let mut modules = BTreeMap::new();
        loop {
            let (name, berths) = self.lay_out(&plans.borrow_and_update(), &house.borrow_and_update());
            self.garage.retain(|machine| {
                berths.values().any(|it| it.location[0] == machine && it.refusal.is_none())
            });
            modules.retain(|id, _| berths.contains_key(id));
            supplies.dossier.revise(|node_status| {
                node_status.plan = name;
                node_status.modules.retain(|id, _| berths.contains_key(id));
            });
            self.berths.send_replace(berths);
            for (id, _) in self.berths.borrow().iter().filter(|(_, berth)| berth.placed.module.is_some()) {
                let keep = || {
                    AbortOnDropHandle::new(tokio::spawn(module::keep(
                        self.clone(),
                        supplies.clone(),
                        id.clone(),
                    )))
                };
                modules.entry(id.clone()).or_insert_with(keep);
            }
            tokio::select! {
                _ = plans.changed() => {}
                _ = house.changed() => {}
            }
        }
    }

    /// Returns the name of the plan if it is followed. Workers wait for one that is.
    fn lay_out(&self, plan: &v1::Plan, house: &HouseRules) -> (String, BTreeMap<String, Berth>) {
        let checked = check::check(plan, &house.rules)
            .inspect_err(|why| tracing::warn!("refused the plan {}: {why}", plan.name));
        let berth = |(index, placed): (usize, &v1::Placed)| {
            let (location, refusal) = match &checked {
                Ok(locations) => {
                    let needs = placed.module.as_ref().map(|module| module.needs.clone().unwrap_or_default());
                    (locations[index], self.refusal(needs.as_ref(), locations[index], house))
                }
                Err(why) => {
                    placed.module.as_ref().map(|_| ([0; 3], Some(format!("the plan is unsound: {why}"))))?
                }
            };
            Some((placed.id.clone(), Berth { placed: placed.clone(), location, refusal }))
        };
        let berths = plan.placed.iter().enumerate().filter(|_| !house.away).filter_map(berth).collect();
        (if checked.is_ok() { plan.name.clone() } else { String::new() }, berths)
    }

    /// `needs` are those of a user's code. Covey's own has none.
    fn refusal(
        &self,
        needs: Option<&v1::Needs>,
        [machine, ..]: Location,
        house: &HouseRules,
    ) -> Option<String> {
        match (&house.workshop, needs) {
            (Err(why), _) if machine > 0 => {
                Some(format!("it needs a virtual machine, and there are none: {why}"))
            }
            (_, None) => None,
            (_, Some(needs)) if let Some(why) = house.withholds(needs) => Some(why),
            (_, Some(needs)) if machine > 0 && (needs.network || !needs.folders.is_empty()) => {
                let what = if needs.network { "the network" } else { "folders of the peer's" };
                Some(format!("it asks for {what}, which a virtual machine does not have"))
            }
            _ if self.sandboxing == Sandboxing::None => {
                self.lack().map(|why| format!("it needs a sandbox, and there are none: {why}"))
            }
            _ => None,
        }
    }

    /// A line for each module, and for each job that has a worker here.
    pub fn describe(&self, node_status: &v1::NodeStatus) -> Vec<String> {
        let occupants = self.occupants.borrow();
        let line = |(id, Berth { placed, location: [machine, sandbox, cgroup], .. }): (&String, &Berth)| {
            let what = match node_status.modules.get(id) {
                Some(state) if state.phase() == Phase::Running => format!("module {}", check::title(placed)),
                Some(state) => {
                    return Some(format!(
                        "module {}: {:?}: {}",
                        check::title(placed),
                        state.phase(),
                        state.message
                    ));
                }
                None => occupants
                    .values()
                    .find(|(occupant, _)| occupant == id)
                    .map(|_| format!("job {}", check::title(placed)))?,
            };
            Some(format!("{what}, in machine {machine}, sandbox {sandbox}, cgroup {cgroup}"))
        };
        self.berths.borrow().iter().filter_map(line).collect()
    }
}

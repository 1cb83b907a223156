//! Starting a program at its place in the plan.

use std::{
    collections::BTreeMap,
    io,
    os::unix::ffi::OsStrExt,
    path::Path,
    sync::{Arc, Mutex, MutexGuard},
};

use covey_core::isolation::{NAME_LABEL, NAMESPACE_LABEL};
use covey_proto::{
    RUNNER,
    v1::{Launch, Needs, Quarters},
};
use covey_sdk::{
    host::{Launcher, Orders, Process, attach},
    watchdog::Watchdog,
};
use futures::{FutureExt, future::BoxFuture};

use super::{Berth, Estate, HouseRules, check::label};
use crate::{
    linux::{Machine, Tenant, installed_programs_files},
    worker::Recipe,
};

type Bay = Arc<tokio::sync::Mutex<Option<Arc<Machine>>>>;

/// The virtual machines. Each boots when it is first needed, and stays on while the plan has it.
#[derive(Default)]
pub(super) struct Garage(Mutex<BTreeMap<u32, Bay>>);

impl Garage {
    pub fn retain(&self, planned: impl Fn(u32) -> bool) {
        self.bays().retain(|index, _| planned(*index));
    }

    fn bays(&self) -> MutexGuard<'_, BTreeMap<u32, Bay>> {
        self.0.lock().expect("a panic ends the process")
    }
}

/// Lists a program among the occupants for as long as it runs.
struct Occupancy(Estate, u64);

impl Drop for Occupancy {
    fn drop(&mut self) {
        self.0.occupants.send_modify(|occupants| _ = occupants.remove(&self.1));
    }
}

/// A worker in its place.
pub(crate) struct Lodging {
    pub orders: Orders,
    pub process: Process,
    /// The most memory that the place can give.
    pub ceiling: u64,
    /// Ends when the plan puts it elsewhere, or the owner takes back what it uses.
    pub moved: BoxFuture<'static, ()>,
}

impl Estate {
    /// Waits until the plan has the job.
    pub async fn lodge_worker(&self, recipe: &Recipe) -> io::Result<Lodging> {
        let Quarters { flow, network, folders } = recipe
            .quarters
            .clone()
            .unwrap_or(Quarters { flow: recipe.job.to_string(), ..Default::default() });
        let needs = Needs { args: Launcher::args(&recipe.application), network, folders, ..Needs::default() };
        // Steps run the code of users, as modules do.
        let refusal = |berth: &Berth, house: &HouseRules| {
            berth.refusal.clone().or(self.refusal(
                Some(&needs).filter(|_| recipe.application == RUNNER),
                berth.location,
                house,
            ))
        };
        loop {
            let berth = self.berth(&flow).await;
            if let Some(why) = refusal(&berth, &self.house.borrow()) {
                return Err(io::Error::other(why));
            }
            let (estate, from) = (self.clone(), berth.clone());
            let asked = needs.clone();
            let mut moved = async move {
                let mut house = estate.house.subscribe();
                let withdrawn = house.wait_for(|house| house.withholds(&asked).is_some()).map(drop);
                tokio::select! {
                    () = estate.moved(&from) => {}
                    () = withdrawn => {}
                }
            }
            .boxed();
            let Tenant { stdio, end, first_process, .. } = tokio::select! {
                tenant = self.lodge(&berth, &self.site.program, needs.clone()) => tenant?,
                () = &mut moved => continue,
            };
            let site = self.site.clone();
            let watchdog = Watchdog::new(first_process, move || site.is_frozen());
            let (orders, process) =
                attach(stdio.ok_or(io::ErrorKind::BrokenPipe)?.into_split(), end, watchdog);
            // The guest's kernel and its copy of Covey take the rest.
            let ceiling =
                self.workshop().ok().filter(|_| berth.location[0] > 0).map_or(u64::MAX, |it| it.memory / 2);
            return Ok(Lodging { orders, process, ceiling, moved });
        }
    }

    pub(super) async fn berth(&self, id: &str) -> Berth {
        let mut berths = self.berths.subscribe();
        berths.wait_for(|berths| berths.contains_key(id)).await.expect("the estate holds the sender")[id]
            .clone()
    }

    /// Ends when the plan has it elsewhere or nowhere, or when it is newly refused or allowed.
    pub(super) async fn moved(&self, from: &Berth) {
        let stays = |berth: &Berth| (berth.location, &berth.refusal) == (from.location, &from.refusal);
        self.berths.subscribe().wait_for(|berths| !berths.get(&from.placed.id).is_some_and(stays)).await.ok();
    }

    pub(super) async fn lodge(&self, berth: &Berth, program: &Path, mut needs: Needs) -> io::Result<Tenant> {
        let is_users_code = berth.placed.module.is_some() || needs.args == Launcher::args(RUNNER);
        if is_users_code && berth.location[0] == 0 {
            let files = tokio::task::spawn_blocking(installed_programs_files).await?;
            needs
                .folders
                .extend(files.into_iter().filter_map(|path| path.into_os_string().into_string().ok()));
        }
        // Those that move must be out first, or two that are kept apart could meet.
        let is_placed = |(id, location): &(String, _)| {
            self.berths.borrow().get(id).is_some_and(|it| it.location == *location)
        };
        let (mut occupants, mut berths) = (self.occupants.subscribe(), self.berths.subscribe());
        while !occupants.borrow_and_update().values().all(is_placed) {
            tokio::select! {
                _ = occupants.changed() => {}
                _ = berths.changed() => {}
            }
        }
        let (Berth { placed, location: location @ [machine, sandbox, cgroup], .. }, occupancy) =
            (berth, Occupancy(self.clone(), fastrand::u64(..)));
        self.occupants
            .send_modify(|occupants| _ = occupants.insert(occupancy.1, (placed.id.clone(), *location)));
        let launch = Launch {
            namespace: label(placed, NAMESPACE_LABEL).into(),
            name: label(placed, NAME_LABEL).into(),
            sandbox: *sandbox,
            cgroup: *cgroup,
            program: program.as_os_str().as_bytes().to_vec().into(),
            needs: Some(needs),
            serves: placed.module.as_ref().is_some_and(|module| !module.provides.is_empty()),
            worker: placed.module.is_none(),
        };
        let tenant = match machine {
            0 => self.site.start(launch, self.sandboxing).await?,
            _ => self.machine(*machine).await?.start(launch).await?,
        };
        Ok(Tenant { end: tenant.end.inspect(|_| drop(occupancy)).boxed(), ..tenant })
    }

    async fn machine(&self, index: u32) -> io::Result<Arc<Machine>> {
        let bay = self.garage.bays().entry(index).or_default().clone();
        let mut bay = bay.lock().await;
        if let Some(machine) = bay.clone().filter(|machine| machine.is_running()) {
            return Ok(machine);
        }
        let machine = self.workshop().map_err(io::Error::other)?.boot(&self.site, index).await?;
        Ok(bay.insert(machine.into()).clone())
    }
}

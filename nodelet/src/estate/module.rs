//! Keeping one module running: fetch, start, restart with back-off, and upgrade. Or running it once.

use std::{
    convert::Infallible,
    fs::{self, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    process::ExitStatus,
    time::Duration,
};

use covey_proto::v1::{self, module_state::Phase};
use covey_sdk::host::epitaph;
use futures::TryStreamExt;
use tempfile::TempPath;
use tokio::time::{Instant, sleep};

use super::{Berth, Estate, clip};
use crate::{
    linux::Tenant,
    worker::{Recipe, Supplies},
};

const FIRST_BACK_OFF: Duration = Duration::from_secs(1);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(300);
const REFETCH: Duration = Duration::from_secs(10);
/// After a run this long, the back-off starts over.
const HEALTHY: Duration = Duration::from_secs(60);

struct Keeper {
    estate: Estate,
    supplies: Supplies,
    berth: Berth,
    module: v1::Module,
}

pub(super) async fn keep(estate: Estate, supplies: Supplies, id: String) {
    loop {
        let berth = estate.berth(&id).await;
        let module = berth.placed.module.clone().unwrap_or_default();
        let keeper = Keeper { estate: estate.clone(), supplies: supplies.clone(), berth, module };
        tokio::select! {
            biased;
            () = estate.moved(&keeper.berth) => {}
            () = keeper.outdated() => {}
            never = keeper.persevere() => match never {},
        }
    }
}

impl Estate {
    /// Runs a module once with other arguments, in its place. Returns the end of its output.
    pub async fn run_script(&self, supplies: &Supplies, script: v1::Script) -> io::Result<String> {
        let mut berth = self.berth(&script.module).await;
        if let Some(why) = &berth.refusal {
            return Err(io::Error::other(format!("It was refused: {why}.")));
        }
        berth.placed.module.iter_mut().for_each(|module| module.provides.clear());
        let module = berth.placed.module.clone().unwrap_or_default();
        let needs =
            v1::Needs { args: script.args, uses: Vec::new(), ..module.needs.clone().unwrap_or_default() };
        let keeper = Keeper { estate: self.clone(), supplies: supplies.clone(), berth, module };
        let run = async {
            let program = keeper.unpack(&recipe(&keeper.module)?).await?;
            let end = self.lodge(&keeper.berth, &program, needs).await?.end.await;
            let words = end.strip_prefix(&epitaph(&ExitStatus::default().to_string(), ""));
            Ok(words.ok_or_else(|| io::Error::other(format!("It {end}")))?.trim_start_matches(": ").into())
        };
        tokio::select! {
            outcome = run => outcome,
            () = self.moved(&keeper.berth) => Err(io::Error::other("It was stopped, since it lost its place on the peer.")),
        }
    }
}

fn recipe(module: &v1::Module) -> io::Result<Recipe> {
    Ok(Recipe::of_blob(covey_proto::digest(&module.code).map_err(io::Error::other)?, module.code_bytes))
}

impl Keeper {
    /// Ends once another revision's code is here, so that the old one serves until then.
    async fn outdated(&self) {
        let mut berths = self.estate.berths.subscribe();
        loop {
            let planned =
                berths.borrow_and_update().get(&self.berth.placed.id).and_then(|it| it.placed.module.clone());
            let fetched = async {
                let Some(next) = planned.filter(|planned| *planned != self.module) else {
                    return std::future::pending().await;
                };
                while let (None, Ok(recipe)) = (&self.berth.refusal, recipe(&next))
                    && let Err(error) = self.supplies.input(&recipe).await
                {
                    self.tell(
                        &next,
                        Phase::BackOff,
                        format!("its new code cannot be fetched, so the old stays: {error}"),
                        0,
                    );
                    sleep(REFETCH).await;
                }
            };
            tokio::select! {
                () = fetched => return,
                _ = berths.changed() => {}
            }
        }
    }

    async fn persevere(&self) -> Infallible {
        if self.module.on_demand {
            return std::future::pending().await;
        }
        if let Some(why) = &self.berth.refusal {
            self.tell(&self.module, Phase::Refused, why.clone(), 0);
            return std::future::pending().await;
        }
        self.tell(&self.module, Phase::Starting, "it is fetching its code, or booting its machine".into(), 0);
        let (mut pause, mut restarts) = (FIRST_BACK_OFF, 0);
        loop {
            let start = Instant::now();
            let cause = self
                .run(restarts)
                .await
                .map_or_else(|error| format!("it cannot start: {error}"), |end| format!("it {end}"));
            pause = if start.elapsed() >= HEALTHY { FIRST_BACK_OFF } else { pause };
            tracing::warn!(module = super::check::title(&self.berth.placed), "{cause}");
            restarts += 1;
            self.tell(&self.module, Phase::BackOff, cause, restarts);
            sleep(pause).await;
            pause = LONGEST_BACK_OFF.min(pause * 2);
        }
    }

    /// Returns how it ended.
    async fn run(&self, restarts: u32) -> io::Result<String> {
        let recipe = recipe(&self.module)?;
        let program = self.unpack(&recipe).await?;
        let Tenant { calls, doorway, end, .. } =
            self.estate.lodge(&self.berth, &program, self.module.needs.clone().unwrap_or_default()).await?;
        let _listing = self.estate.list(&self.berth.placed, doorway);
        let tend = async {
            // One that keeps dying at once is not shown as running in between.
            let settle = async {
                sleep(FIRST_BACK_OFF * restarts.min(1)).await;
                self.tell(&self.module, Phase::Running, String::new(), restarts);
            };
            tokio::join!(
                settle,
                self.supplies.seed(&recipe),
                self.estate.put_through(&self.berth.placed, calls)
            );
            std::future::pending().await
        };
        Ok(tokio::select! {
            end = end => end,
            end = tend => end,
        })
    }

    /// The program gets a link of its own, since the cache may drop the blob.
    async fn unpack(&self, recipe: &Recipe) -> io::Result<TempPath> {
        // Reading it through checks it.
        self.supplies.input(recipe).await?.try_for_each(async |_| Ok(())).await?;
        let path =
            TempPath::try_from_path(self.estate.site.scratch.join(format!("code.{:x}", fastrand::u64(..))))?;
        self.supplies.shelf.link(recipe.input, &path)?;
        fs::set_permissions(&path, Permissions::from_mode(0o755))?;
        Ok(path)
    }

    fn tell(&self, module: &v1::Module, phase: Phase, message: String, restarts: u32) {
        let state = v1::ModuleState {
            phase: phase.into(),
            message: clip(message),
            restarts,
            revision: module.revision,
        };
        self.supplies
            .dossier
            .revise(|node_status| _ = node_status.modules.insert(self.berth.placed.id.clone(), state));
    }
}

//! Running modules: fetching their code, starting them, restarting them with back-off, and upgrading them.

use std::{convert::Infallible, future::pending, io, sync::Arc, time::Duration};

use covey_host::ProcessHandle;
use covey_proto::WASI_MODULE;
use covey_proto::v1::{self, module_state::Phase};
use covey_sdk::exit::{Exit, ExitCause};
use covey_sdk::host::{Launcher, Orders};
use prost::Message;
use tempfile::TempPath;
use tokio::time::{Instant, sleep};

use super::{
    Placement,
    check::title,
    layout::{Layout, Place},
    services::ServiceRouter,
    starter::Starter,
};
use crate::{
    input::{Fetcher, Input},
    node_state::{NodeState, clip},
};

const FIRST_BACK_OFF: Duration = Duration::from_secs(1);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(300);
const REFETCH: Duration = Duration::from_secs(10);
/// After a run this long, the back-off starts over.
const HEALTHY: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(crate) struct ModuleRunner {
    layout: Layout,
    starter: Arc<Starter>,
    services: ServiceRouter,
    fetcher: Fetcher,
    node: NodeState,
}

impl ModuleRunner {
    pub fn new(placement: &Placement, fetcher: Fetcher, node: NodeState) -> Self {
        let (layout, starter) = (placement.layout.clone(), placement.starter.clone());
        Self { layout, starter, services: ServiceRouter::default(), fetcher, node }
    }

    /// Keeps one module running wherever the plan puts it, in the plan's revision. It never returns.
    pub(super) async fn keep_running(self, id: String) {
        loop {
            let place = self.layout.wait_for_place(&id).await;
            let module = place.placed.module.clone().unwrap_or_default();
            let deployment = Deployment { runner: &self, place, module };
            tokio::select! {
                biased;
                () = self.layout.wait_for_move(&deployment.place) => {}
                () = deployment.wait_for_upgrade() => {}
                never = deployment.run_with_restarts() => match never {},
            }
        }
    }

    /// Runs a module once at its place, with other arguments and no services. Returns the end of its output.
    pub async fn run_script(&self, script: v1::Script) -> io::Result<String> {
        let mut place = self.layout.wait_for_place(&script.module).await;
        if let Some(why) = &place.refusal {
            return Err(io::Error::other(format!("It was refused: {why}.")));
        }
        place.placed.module.iter_mut().for_each(|module| module.provides.clear());
        let module = place.placed.module.clone().unwrap_or_default();
        let needs =
            v1::Needs { args: script.args, uses: Vec::new(), ..module.needs.clone().unwrap_or_default() };
        let run = async {
            let (handle, _program) = self.start(&place, &module, needs).await?;
            let exit = handle.exit.await;
            match exit.cause {
                ExitCause::Success => Ok(exit.output_tail),
                _ => Err(io::Error::other(format!("It {exit}"))),
            }
        };
        tokio::select! {
            outcome = run => outcome,
            () = self.layout.wait_for_move(&place) => {
                Err(io::Error::other("It was stopped, since it lost its place on the peer."))
            }
        }
    }

    /// Also returns the program's file, which must be kept while it runs.
    async fn start(
        &self,
        place: &Place,
        module: &v1::Module,
        needs: v1::Needs,
    ) -> io::Result<(ProcessHandle, Option<TempPath>)> {
        let code = code_of(module)?;
        if !module.wasi {
            let program = self.fetch_executable(&code).await?;
            return Ok((self.starter.start(place, &program, needs).await?, Some(program)));
        }
        // WebAssembly goes to a worker of Covey's own, over its stream.
        let (pieces, open) = (
            self.fetcher.read(&code).await?,
            v1::Open { params: needs.encode_to_vec().into(), ..Default::default() },
        );
        let needs = v1::Needs { args: Launcher::args(WASI_MODULE), env: Default::default(), ..needs };
        let mut handle = self.starter.start(place, self.starter.supervisor.executable(), needs).await?;
        Orders::new(handle.stdio.take().ok_or(io::ErrorKind::BrokenPipe)?).open(open, pieces).await?;
        Ok((handle, None))
    }

    /// Returns a hard link of its own to the code, since the cache may drop the blob while the module runs.
    async fn fetch_executable(&self, code: &Input) -> io::Result<TempPath> {
        self.fetcher.ensure_cached(code).await?;
        let name = format!("code.{:x}", fastrand::u64(..));
        let path = TempPath::try_from_path(self.starter.supervisor.scratch().join(name))?;
        self.fetcher.cache.blobs.link(code.digest, &path)?;
        covey_platform::files::make_executable(&path)?;
        Ok(path)
    }
}

fn code_of(module: &v1::Module) -> io::Result<Input> {
    Ok(Input::of_blob(covey_proto::digest(&module.code).map_err(io::Error::other)?, module.code_bytes))
}

/// One revision of a module at one place.
struct Deployment<'a> {
    runner: &'a ModuleRunner,
    place: Place,
    module: v1::Module,
}

impl Deployment<'_> {
    /// Returns once the plan has another revision and its code is in the cache. The old one serves until then.
    async fn wait_for_upgrade(&self) {
        let mut places = self.runner.layout.subscribe();
        loop {
            let planned =
                places.borrow_and_update().get(&self.place.placed.id).and_then(|it| it.placed.module.clone());
            let fetched = async {
                let Some(next) = planned.filter(|planned| *planned != self.module) else {
                    return pending().await;
                };
                while self.place.refusal.is_none()
                    && let Ok(code) = code_of(&next)
                    && let Err(error) = self.runner.fetcher.ensure_cached(&code).await
                {
                    let message = format!("its new code cannot be fetched, so the old stays: {error}");
                    self.report(&next, Phase::BackOff, message, 0);
                    sleep(REFETCH).await;
                }
            };
            tokio::select! {
                () = fetched => return,
                _ = places.changed() => {}
            }
        }
    }

    async fn run_with_restarts(&self) -> Infallible {
        if self.module.on_demand {
            return pending().await;
        }
        if let Some(why) = &self.place.refusal {
            self.report(&self.module, Phase::Refused, why.clone(), 0);
            return pending().await;
        }
        self.report(
            &self.module,
            Phase::Starting,
            "it is fetching its code, or booting its machine".into(),
            0,
        );
        let (mut back_off, mut restarts) = (FIRST_BACK_OFF, 0);
        loop {
            let start = Instant::now();
            let cause = match self.run_once(restarts).await {
                Ok(exit) => format!("it {exit}"),
                Err(error) => format!("it cannot start: {error}"),
            };
            if start.elapsed() >= HEALTHY {
                back_off = FIRST_BACK_OFF;
            }
            tracing::warn!(module = title(&self.place.placed), "{cause}");
            restarts += 1;
            self.report(&self.module, Phase::BackOff, cause, restarts);
            sleep(back_off).await;
            back_off = LONGEST_BACK_OFF.min(back_off * 2);
        }
    }

    async fn run_once(&self, restarts: u32) -> io::Result<Exit> {
        let ModuleRunner { services, fetcher, .. } = self.runner;
        let code = code_of(&self.module)?;
        let needs = self.module.needs.clone().unwrap_or_default();
        let (ProcessHandle { calls, connector, exit, .. }, _program) =
            self.runner.start(&self.place, &self.module, needs).await?;
        let _registration = services.register(&self.place.placed, connector);
        let report_running = async {
            // After a restart this waits, so that a module that keeps dying at once is never shown as running.
            sleep(FIRST_BACK_OFF * restarts.min(1)).await;
            self.report(&self.module, Phase::Running, String::new(), restarts);
        };
        let serve = async {
            tokio::join!(
                report_running,
                fetcher.seed(&code),
                services.route_calls(&self.place.placed, calls)
            );
            pending::<Infallible>().await
        };
        tokio::select! {
            exit = exit => Ok(exit),
            never = serve => match never {},
        }
    }

    /// Puts the module's state into the node's status, which goes to the hub.
    fn report(&self, module: &v1::Module, phase: Phase, message: String, restarts: u32) {
        let state = v1::ModuleState {
            phase: phase.into(),
            message: clip(message),
            restarts,
            revision: module.revision,
        };
        self.runner
            .node
            .update_status(|status| _ = status.modules.insert(self.place.placed.id.clone(), state));
    }
}

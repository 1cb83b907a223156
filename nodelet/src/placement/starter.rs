//! Starting a program at its place in the plan.

use std::{collections::BTreeMap, io, path::Path, sync::Arc};

use covey_core::isolation::{Location, NAME_LABEL, NAMESPACE_LABEL};
use covey_host::{ProcessHandle, SandboxLevel, Supervisor, installed_programs_files};
use covey_platform::{PLATFORM, names, stream};
use covey_proto::{
    BATCHER, RUNNER, WASI,
    v1::{self, Launch, Needs},
};
use covey_sdk::{
    host::{Launcher, attach},
    watchdog::Watchdog,
};
use futures::{FutureExt, future::BoxFuture};
use tokio::sync::watch;

use super::{
    admission::Admission,
    check::label,
    images::{Images, Unpacked},
    layout::{Layout, Place},
    machines::MachinePool,
};
use crate::{
    gpus::GpuPool,
    worker::{WorkerProcess, WorkerSpec},
};

/// The id and the location of each running program, under a random key.
type Running = watch::Sender<BTreeMap<u64, (String, Location)>>;

/// Lists a program as running until it is dropped.
struct RunningGuard {
    running: Running,
    key: u64,
}

impl RunningGuard {
    fn new(running: &Running, place: &Place) -> Self {
        let key = fastrand::u64(..);
        running.send_modify(|running| _ = running.insert(key, (place.placed.id.clone(), place.location)));
        Self { running: running.clone(), key }
    }
}

impl Drop for RunningGuard {
    fn drop(&mut self) {
        self.running.send_modify(|running| _ = running.remove(&self.key));
    }
}

pub(super) struct Starter {
    pub supervisor: Supervisor,
    pub machines: MachinePool,
    layout: Layout,
    admission: watch::Receiver<Admission>,
    running: Running,
    images: Images,
    gpus: GpuPool,
}

impl Starter {
    pub fn new(
        supervisor: Supervisor,
        layout: Layout,
        admission: watch::Receiver<Admission>,
        images: Images,
        gpus: GpuPool,
    ) -> Self {
        Self {
            supervisor,
            machines: MachinePool::default(),
            layout,
            admission,
            running: Running::default(),
            images,
            gpus,
        }
    }

    /// Whether the module or the job with this id has a running program.
    pub fn is_running(&self, id: &str) -> bool {
        self.running.borrow().values().any(|(running, _)| running == id)
    }

    pub async fn start_worker(&self, spec: &WorkerSpec) -> io::Result<WorkerProcess> {
        // The plan places a step by the id of its flow, and any other job by its own.
        let whole_job = || v1::SandboxSpec { flow: spec.job.to_string(), ..Default::default() };
        let v1::SandboxSpec { flow: id, network, folders, platforms, image, gpus } =
            spec.sandbox.clone().unwrap_or_else(whole_job);
        // A step with several builds runs as WebAssembly where its native code cannot.
        let has = |platform: &str| platforms.iter().any(|it| it == platform);
        let is_wasi =
            has(WASI) && (!has(PLATFORM) || self.admission.borrow().sandbox.level == SandboxLevel::None);
        let application = if is_wasi { BATCHER } else { &spec.application };
        let runs_commands = application == RUNNER;
        let (view, unpacked) = self.command_view(image, gpus.is_some()).await?;
        let needs = Needs { args: Launcher::args(application), network, folders, view, ..Needs::default() };
        // The worker for commands runs users' code, so it is admitted by the same rules as a module.
        let users_needs = Some(&needs).filter(|_| runs_commands);
        loop {
            let place = self.layout.wait_for_place(&id).await;
            let refusal = || self.admission.borrow().refusal(users_needs, place.machine());
            if let Some(why) = place.refusal.clone().or_else(refusal) {
                return Err(io::Error::other(why));
            }
            let mut moved = self.loss_of_place(place.clone(), users_needs.cloned());
            let ProcessHandle { stdio, exit, first_process, .. } = tokio::select! {
                handle = self.start(&place, self.supervisor.executable(), needs.clone()) => handle?,
                () = &mut moved => continue,
            };
            let supervisor = self.supervisor.clone();
            let watchdog = Watchdog::new(first_process, move || supervisor.is_frozen());
            let exit = exit.inspect(|_| drop(unpacked)).boxed();
            let (orders, process) =
                attach(stream::split(stdio.ok_or(io::ErrorKind::BrokenPipe)?), exit, watchdog);
            let max_memory = match &self.admission.borrow().hypervisor {
                // The guest's kernel and its copy of Covey take the other half.
                Ok(hypervisor) if place.machine() > 0 => hypervisor.memory / 2,
                _ => u64::MAX,
            };
            return Ok(WorkerProcess { orders, process, runs_commands, max_memory, moved });
        }
    }

    /// What a step's commands are to see, with the image that must stay for that.
    async fn command_view(
        &self,
        image: Option<v1::Image>,
        has_gpus: bool,
    ) -> io::Result<(Option<v1::CommandView>, Option<Arc<Unpacked>>)> {
        let mut view = v1::CommandView::default();
        if has_gpus {
            (view.devices, view.mounts) =
                (self.gpus.devices(), tokio::task::spawn_blocking(covey_host::driver_files).await?);
        }
        let Some(image) = image else { return Ok((has_gpus.then_some(view), None)) };
        let unpacked = self.images.get(&image).await?;
        view.mounts.extend(unpacked.sources(&image.paths)?);
        if image.paths.is_empty() {
            view.image = unpacked.root.to_string_lossy().into();
        }
        Ok((Some(view), Some(unpacked)))
    }

    /// Resolves when the plan moves a worker, or when the owner no longer allows what it needs.
    fn loss_of_place(&self, place: Place, users_needs: Option<Needs>) -> BoxFuture<'static, ()> {
        let (layout, mut admission) = (self.layout.clone(), self.admission.clone());
        Box::pin(async move {
            let is_disallowed = |admission: &Admission| {
                users_needs.iter().any(|needs| admission.owners_refusal(needs).is_some())
            };
            let disallowed = admission.wait_for(is_disallowed).map(drop);
            tokio::select! {
                () = layout.wait_for_move(&place) => {}
                () = disallowed => {}
            }
        })
    }

    /// Starts a program on the peer itself or in a virtual machine, as its place says.
    pub async fn start(&self, place: &Place, program: &Path, mut needs: Needs) -> io::Result<ProcessHandle> {
        let Place { placed, location: [machine, sandbox, cgroup], .. } = place;
        let is_native_module = placed.module.as_ref().is_some_and(|module| !module.wasi);
        let is_users_code = is_native_module || needs.args == Launcher::args(RUNNER);
        if is_users_code && *machine == 0 {
            let mut files = tokio::task::spawn_blocking(installed_programs_files).await?;
            // An image has settings of its own.
            files.retain(|path| {
                path.starts_with("/sys") || needs.view.as_ref().is_none_or(|it| it.image.is_empty())
            });
            needs
                .folders
                .extend(files.into_iter().filter_map(|path| path.into_os_string().into_string().ok()));
        }
        self.wait_until_moved_programs_have_ended().await;
        let guard = RunningGuard::new(&self.running, place);
        let launch = Launch {
            namespace: label(placed, NAMESPACE_LABEL).into(),
            name: label(placed, NAME_LABEL).into(),
            sandbox: *sandbox,
            cgroup: *cgroup,
            program: names::path_bytes(program).into(),
            needs: Some(needs),
            serves: placed.module.as_ref().is_some_and(|module| !module.provides.is_empty()),
            worker: !is_native_module,
        };
        let handle = if *machine == 0 {
            let level = self.admission.borrow().sandbox.level;
            self.supervisor.start(launch, level).await?
        } else {
            let boot = async {
                let hypervisor = self.admission.borrow().hypervisor.clone().map_err(io::Error::other)?;
                hypervisor.boot(&self.supervisor, *machine).await
            };
            self.machines.get_or_boot(*machine, boot).await?.start(launch).await?
        };
        Ok(ProcessHandle { exit: handle.exit.inspect(|_| drop(guard)).boxed(), ..handle })
    }

    /// A program that still runs at its old place could otherwise meet one that it must be kept apart from.
    async fn wait_until_moved_programs_have_ended(&self) {
        let is_in_place = |(id, location): &(String, Location)| {
            self.layout.places().get(id).is_some_and(|place| place.location == *location)
        };
        let (mut running, mut places) = (self.running.subscribe(), self.layout.subscribe());
        while !running.borrow_and_update().values().all(is_in_place) {
            tokio::select! {
                _ = running.changed() => {}
                _ = places.changed() => {}
            }
        }
    }
}

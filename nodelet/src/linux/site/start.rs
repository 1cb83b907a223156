//! Starting a program in its cgroup and its sandbox, and tidying up after it.

use std::{
    env,
    ffi::OsStr,
    fs, io,
    os::{
        fd::OwnedFd,
        unix::{ffi::OsStrExt, net::UnixStream, process::ExitStatusExt},
    },
    path::{Path, PathBuf},
    process::{ExitStatus, Stdio},
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use covey_core::quantity::describe;
use covey_proto::v1::{Launch, Needs};
use covey_sdk::host::{Launcher, epitaph, last_words};
use futures::FutureExt;
use tokio::{
    io::AsyncReadExt,
    net::unix::pipe,
    process::{Child, Command},
    sync::oneshot,
    task::{JoinHandle, spawn_blocking},
    time::{sleep, timeout},
};

use super::{LINGERING, Lodger, Site, Tenant, patrol::HELPERS, tenant};
use crate::linux::{
    Sandboxing,
    confine::{ORDER, Order, Run, SYSTEM, Sandbox},
    folders, remove_all,
};

const DISK_CHECK: Duration = Duration::from_millis(250);

/// All that a program holds while it runs.
struct Stay {
    site: Site,
    number: u64,
    cgroup: String,
    folder: PathBuf,
    _holder: Option<Arc<Mutex<Child>>>,
}

impl Site {
    /// Waits while the site is frozen.
    pub async fn start(&self, launch: Launch, sandboxing: Sandboxing) -> io::Result<Tenant> {
        let holder = match sandboxing {
            Sandboxing::Full => Some(self.holder(&launch).await?),
            _ => None,
        };
        self.frozen.subscribe().wait_for(|frozen| !frozen).await.ok();
        let (number, mut needs) = (fastrand::u64(..), launch.needs.unwrap_or_default());
        let cgroup = format!("{}.{}.{}", launch.namespace, launch.sandbox, launch.cgroup);
        let folder = self.scratch.join(format!("{}.{:.100}.{number:x}", launch.namespace, launch.name));
        let libraries = env::var("LD_LIBRARY_PATH").ok().filter(|_| launch.worker);
        let readable =
            libraries.iter().flat_map(env::split_paths).chain(needs.folders.iter().map(Into::into));
        let sandbox = Sandbox {
            holder: holder.as_ref().and_then(|holder| holder.lock().ok()?.id()),
            network: needs.network,
            unix_sockets: launch.serves || !needs.uses.is_empty(),
            readable: readable.filter(|path| path.is_absolute()).collect(),
        };
        needs.env.extend(libraries.map(|path| ("LD_LIBRARY_PATH".into(), path)));
        let stay = Stay {
            site: self.clone(),
            number,
            cgroup: cgroup.clone(),
            folder: folder.clone(),
            _holder: holder,
        };
        for name in ["home/uses", "home/provides", "tmp", "root"] {
            fs::create_dir_all(folder.join(name))?;
        }
        let calls = tenant::listen(&folder.join("home"), &needs.uses)?;
        let run = Run {
            program: OsStr::from_bytes(&launch.program).into(),
            args: needs.args.clone(),
            env: needs.env.clone(),
            cgroups: self.cgroups.open(&cgroup)?,
            folder: folder.clone(),
            yielding: self.yielding,
            largest_file: needs.disk.into_iter().chain(self.state().disk).min(),
            sandbox: (sandboxing != Sandboxing::None).then_some(sandbox),
            runs_commands: launch.worker && needs.args == Launcher::args(covey_proto::RUNNER),
        };
        self.share_limits(&cgroup, Some(&needs))?;
        let ((ours, theirs), (reader, writer)) = (UnixStream::pair()?, io::pipe()?);
        let input = if launch.worker { OwnedFd::from(theirs).into() } else { Stdio::null() };
        let words = tokio::spawn(last_words(pipe::Receiver::from_owned_fd(reader.into())?));
        ours.set_nonblocking(true)?;
        let stdio = Some(tokio::net::UnixStream::from_std(ours)?).filter(|_| launch.worker);
        let child = self
            .helper(&Order::Run(run.into()))?
            .stdin(input)
            .stdout(writer.try_clone()?)
            .stderr(writer)
            .spawn()?;
        let (pid, is_worker) = (
            child.id().unwrap_or_default() as i32,
            launch.worker && launch.program == self.program.as_os_str().as_bytes(),
        );
        let code = fs::metadata(OsStr::from_bytes(&launch.program))
            .ok()
            .filter(|_| !launch.worker)
            .map_or(0, |it| it.len());
        self.state()
            .lodgers
            .insert(number, Lodger { pid, cgroup, needs, is_worker, code, disk: 0, verdict: None });
        self.occupied.send_replace(true);
        let (tell, end) = oneshot::channel();
        tokio::spawn(stay.see_out(child, words, tell));
        Ok(Tenant {
            stdio,
            first_process: Some(pid as u32),
            calls,
            doorway: tenant::doorway(folder.join("home")),
            end: end.map(Result::unwrap_or_default).boxed(),
        })
    }

    /// Runs Covey's own program in such a sandbox.
    pub(super) async fn try_out(&self, sandboxing: Sandboxing) -> Result<(), String> {
        if let Some(shown) = SYSTEM.iter().find(|shown| self.scratch.starts_with(shown)) {
            return Err(format!("the nodelet's folder is inside {shown}, which sandboxes can read"));
        }
        let launch = Launch {
            namespace: "probe".into(),
            program: self.program.as_os_str().as_bytes().to_vec().into(),
            needs: Some(Needs { args: vec!["--version".into()], ..Needs::default() }),
            worker: true,
            ..Launch::default()
        };
        let end = self.start(launch, sandboxing).await.map_err(|error| error.to_string())?.end.await;
        if end.starts_with(&epitaph(&ExitStatus::default().to_string(), "")) {
            return Ok(());
        }
        Err(end.split_once("): ").map_or(&*end, |(_, words)| words).into())
    }

    fn helper(&self, order: &Order) -> io::Result<Command> {
        let mut command = Command::new(&self.program);
        command.arg("confine").env_clear().env(ORDER, serde_json::to_string(order)?).kill_on_drop(true);
        command.envs(env::var_os("LD_LIBRARY_PATH").map(|path| ("LD_LIBRARY_PATH", path)));
        Ok(command)
    }

    async fn holder(&self, launch: &Launch) -> io::Result<Arc<Mutex<Child>>> {
        let (mut holders, key) = (self.holders.lock().await, (launch.namespace.clone(), launch.sandbox));
        holders.retain(|_, holder| {
            holder.upgrade().is_some_and(|it| it.lock().is_ok_and(|mut it| matches!(it.try_wait(), Ok(None))))
        });
        if let Some(holder) = holders.get(&key).and_then(Weak::upgrade) {
            return Ok(holder);
        }
        let mut child = self
            .helper(&Order::Hold)?
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        let (mut ready, errors) =
            child.stdout.take().zip(child.stderr.take()).ok_or(io::ErrorKind::BrokenPipe)?;
        if ready.read_u8().await.is_err() {
            return Err(io::Error::other(last_words(errors).await));
        }
        let holder = Arc::new(Mutex::new(child));
        holders.insert(key, Arc::downgrade(&holder));
        Ok(holder)
    }

    /// A cgroup's limits are the sums of its programs'. Returns whether it has any programs.
    fn share_limits(&self, cgroup: &str, newcomer: Option<&Needs>) -> io::Result<bool> {
        let state = self.state();
        let all = state.lodgers.values().filter(|it| it.cgroup == cgroup).map(|it| &it.needs).chain(newcomer);
        let (memory, processes) = (
            all.clone().map(|it| it.memory).sum(),
            all.clone().map(|it| Some(it.processes? + HELPERS)).sum(),
        );
        if all.count() == 0 {
            Ok(false)
        } else {
            self.cgroups.limit(cgroup, memory, processes).map(|()| true)
        }
    }
}

impl Stay {
    async fn see_out(self, mut child: Child, words: JoinHandle<String>, mut tell: oneshot::Sender<String>) {
        let (site, kills) = (&self.site, self.site.cgroups.kills(&self.cgroup));
        let ended = tokio::select! {
            status = child.wait() => status.ok(),
            () = tell.closed() => None,
            () = self.watch_disk() => None,
        };
        if ended.is_none() {
            site.state().condemn(self.number, String::new());
            child.wait().await.ok();
        }
        let lodger = site.state().lodgers.remove(&self.number);
        let (verdict, disk) = lodger.map(|it| (it.verdict, it.needs.disk)).unwrap_or_default();
        // The helper reports a signal as a shell does.
        let status = ended.map(|status| {
            status
                .code()
                .filter(|code| (129..160).contains(code))
                .map_or(status, |code| ExitStatus::from_raw(code - 128))
        });
        let how = match (verdict, status.unwrap_or_default()) {
            (Some(verdict), _) => verdict,
            (_, status)
                if status.signal() == Some(libc::SIGKILL) && site.cgroups.kills(&self.cgroup) > kills =>
            {
                "it ran out of the memory under its cap".into()
            }
            (_, status) if status.signal() == Some(libc::SIGXFSZ) => {
                format!(
                    "it passed its cap of {} of disk",
                    describe(disk.into_iter().chain(site.state().disk).min().unwrap_or(0))
                )
            }
            (_, status) => status.to_string(),
        };
        // A descendant that got away could hold the pipe open.
        let words =
            timeout(Duration::from_secs(1), words).await.ok().and_then(Result::ok).unwrap_or_default();
        site.occupied.send_replace(!site.state().lodgers.is_empty());
        tell.send(epitaph(&how, &words)).ok();
        for _ in 0..LINGERING.0 {
            if site.share_limits(&self.cgroup, None).unwrap_or(true) || site.cgroups.close(&self.cgroup) {
                break;
            }
            sleep(LINGERING.1).await;
        }
    }

    async fn watch_disk(&self) {
        loop {
            sleep(DISK_CHECK).await;
            let (folder, pids) = (self.folder.clone(), self.pids());
            let start = tokio::time::Instant::now();
            let used = spawn_blocking(move || folders::usage(&folder, &pids)).await.unwrap_or(0);
            self.site.state().lodgers.entry(self.number).and_modify(|lodger| lodger.disk = used);
            // So that a large tree costs no more than a tenth of a core.
            sleep(start.elapsed() * 9).await;
        }
    }

    fn pids(&self) -> Vec<i32> {
        let state = self.site.state();
        let root = Vec::from_iter(state.lodgers.get(&self.number).map(|lodger| lodger.pid));
        state.census.trees(&root).iter().map(|process| process.pid).collect()
    }
}

impl Drop for Stay {
    fn drop(&mut self) {
        let folder: Box<Path> = self.folder.clone().into();
        spawn_blocking(move || remove_all(&folder));
    }
}

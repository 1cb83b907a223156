//! Virtual machines. Each boots `covey guest` on the host's system files, and has a supervisor of its own.

mod agent;
mod boot;
mod bridge;
mod exit;
mod image;

use std::{
    env,
    ffi::OsStr,
    fs::{self, File},
    io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use covey_proto::v1::{Empty, Launch, Needs, guest_client::GuestClient, program_event::Body};
use covey_sdk::exit::{Exit, ExitCause};
use futures::{
    FutureExt, StreamExt,
    future::{BoxFuture, Shared},
};
use tempfile::TempDir;
use tokio::{
    sync::mpsc,
    time::{sleep, timeout},
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::Channel;

pub use self::boot::guest;
use crate::{MachineSettings, ProcessHandle, SandboxLevel, Supervisor};

/// Where the guest finds the programs that it is to run.
const SHARE: &str = "/share";
/// How long a machine may take to boot. The limit with KVM is short, since KVM can be present and yet hang.
const KVM_BOOT_SECONDS: u32 = 20;
const EMULATED_BOOT_SECONDS: u32 = 300;

/// QEMU, and the kernel that it boots.
pub struct Hypervisor {
    qemu: PathBuf,
    kernel: PathBuf,
    modules: PathBuf,
    /// The memory of each machine, in bytes.
    pub memory: u64,
    kvm: AtomicBool,
}

impl Hypervisor {
    /// The error says why there can be no machines.
    pub fn find(config: &MachineSettings) -> Result<Self, String> {
        if !config.enabled || !cfg!(target_arch = "x86_64") {
            return Err(if config.enabled { "they need x86-64" } else { "the config turns them off" }.into());
        }
        let release = rustix::system::uname().release().to_string_lossy().into_owned();
        let on_path = || {
            env::split_paths(&env::var_os("PATH")?)
                .map(|folder| folder.join("qemu-system-x86_64"))
                .find(|it| it.is_file())
        };
        let qemu = config
            .qemu
            .clone()
            .or_else(on_path)
            .ok_or("qemu-system-x86_64 is neither on PATH nor named under [machine] in the config")?;
        let kernel = config.kernel.clone().unwrap_or_else(|| format!("/boot/vmlinuz-{release}").into());
        let modules = config.modules.clone().unwrap_or_else(|| format!("/lib/modules/{release}").into());
        let readable = |path: PathBuf| {
            let found = File::open(&path).and_then(|_| std::path::absolute(&path));
            found.map_err(|error| {
                format!("cannot read {}: {error}; [machine] in the config names another", path.display())
            })
        };
        let kvm = config.kvm && File::options().write(true).open("/dev/kvm").is_ok();
        Ok(Self {
            qemu: readable(qemu)?,
            kernel: readable(kernel)?,
            modules: readable(modules)?,
            memory: config.memory,
            kvm: kvm.into(),
        })
    }

    pub async fn boot(self: &Arc<Self>, supervisor: &Supervisor, index: u32) -> io::Result<Machine> {
        if self.kvm.load(Relaxed) {
            match self.boot_with(supervisor, index, true).await {
                Err(error) => {
                    tracing::warn!(%error, "KVM does not work, so machines are emulated, which is slow")
                }
                booted => return booted,
            }
            self.kvm.store(false, Relaxed);
        }
        self.boot_with(supervisor, index, false).await
    }

    async fn boot_with(
        self: &Arc<Self>,
        supervisor: &Supervisor,
        index: u32,
        kvm: bool,
    ) -> io::Result<Machine> {
        let folder = TempDir::with_prefix_in("machine.", supervisor.scratch())?;
        let (image, share) = (folder.path().join("image"), folder.path().join("share"));
        fs::create_dir(&share)?;
        let (hypervisor, program, path) = (self.clone(), supervisor.executable().to_owned(), image.clone());
        let exports =
            tokio::task::spawn_blocking(move || image::write(&path, &program, &hypervisor.modules)).await??;
        // The kernel unpacks the image beside itself, into a file system of half the free memory.
        let needed = (64 << 20) + 3 * fs::metadata(&image)?.len();
        if self.memory < needed {
            let mebibytes = needed.div_ceil(1 << 20);
            return Err(io::Error::other(format!(
                "a virtual machine needs {mebibytes}Mi to boot this program: raise memory under [machine] in the config"
            )));
        }
        let launch = Launch {
            // This is no valid name in Kubernetes, so it cannot clash with a user's namespace.
            namespace: "_machine".into(),
            sandbox: index,
            program: self.qemu.as_os_str().as_bytes().to_vec().into(),
            needs: Some(Needs {
                args: self.args(&image, &[exports, vec![share]].concat(), kvm),
                ..Needs::default()
            }),
            worker: true,
            ..Launch::default()
        };
        let ProcessHandle { stdio, exit, .. } = supervisor.start(launch, SandboxLevel::None).await?;
        let client = GuestClient::new(covey_link::speak_over(stdio.ok_or(io::ErrorKind::BrokenPipe)?).await?);
        let machine = Machine { client, exit: exit.shared(), folder };
        let overdue = async {
            let mut left = if kvm { KVM_BOOT_SECONDS } else { EMULATED_BOOT_SECONDS };
            while left > 0 {
                sleep(Duration::from_secs(1)).await;
                left -= u32::from(!supervisor.is_frozen());
            }
        };
        let mut client = machine.client.clone();
        tokio::select! {
            reply = client.ping(Empty {}) => if let Err(status) = reply {
                return Err(io::Error::other(machine.explain(status.message()).await));
            },
            () = overdue => return Err(io::Error::other("the virtual machine did not boot in time")),
        }
        fs::remove_file(image)?;
        Ok(machine)
    }

    fn args(&self, image: &Path, exports: &[PathBuf], kvm: bool) -> Vec<String> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let processor = if kvm { format!("kvm -cpu host -smp {cores}") } else { "tcg -cpu Nehalem".into() };
        let fixed = format!(
            "-accel {processor} -m {}M -nodefaults -no-user-config -display none -no-reboot
             -sandbox on,obsolete=deny,elevateprivileges=deny,spawn=deny -serial file:/dev/stdout
             -chardev socket,id=link,fd=0 -device virtio-serial-pci -device virtserialport,chardev=link",
            self.memory >> 20
        );
        let text = |path: &Path| path.to_string_lossy().into_owned();
        let files = [
            ("-kernel", text(&self.kernel)),
            ("-initrd", text(image)),
            ("-append", image::COMMAND_LINE.into()),
        ];
        let export = |(tag, path): (usize, &PathBuf)| {
            let path = text(path).replace(',', ",,");
            (
                "-virtfs",
                format!("local,path={path},mount_tag=m{tag},security_model=none,readonly=on,multidevs=remap"),
            )
        };
        let pairs = files.into_iter().chain(exports.iter().enumerate().map(export));
        fixed
            .split_whitespace()
            .map(Into::into)
            .chain(pairs.flat_map(|(flag, value)| [flag.into(), value]))
            .collect()
    }
}

/// A running machine. Dropping it turns it off.
pub struct Machine {
    client: GuestClient<Channel>,
    /// The exit of QEMU.
    exit: Shared<BoxFuture<'static, Exit>>,
    folder: TempDir,
}

impl Machine {
    pub fn is_running(&self) -> bool {
        self.exit.clone().now_or_never().is_none()
    }

    /// Explains a failed call by the machine's exit if it has ended, and otherwise by the call's own `error`.
    async fn explain(&self, error: &str) -> String {
        let exit = timeout(Duration::from_secs(2), self.exit.clone()).await;
        exit.map_or_else(|_| error.into(), |exit| format!("the virtual machine {exit}"))
    }

    pub async fn start(self: Arc<Self>, mut launch: Launch) -> io::Result<ProcessHandle> {
        let (name, source) =
            (format!("{:x}", fastrand::u64(..)), OsStr::from_bytes(&launch.program).to_owned());
        let copy = tempfile::TempPath::try_from_path(self.folder.path().join("share").join(&name))?;
        if fs::hard_link(&source, &copy).is_err() {
            tokio::fs::copy(&source, &copy).await?;
        }
        launch.program = format!("{SHARE}/{name}").into();
        let (client, is_worker) = (self.client.clone(), launch.worker);
        let begun = async {
            let mut events = client.clone().run(launch).await?.into_inner();
            match events.message().await?.and_then(|it| it.body) {
                Some(Body::Started(number)) => Ok((number, events)),
                _ => Err(tonic::Status::internal("the virtual machine broke the protocol")),
            }
        };
        let (number, mut events) = match begun.await {
            Ok(begun) => begun,
            Err(status) => return Err(io::Error::other(self.explain(status.message()).await)),
        };
        let stdio = if is_worker {
            Some(bridge::connect(client.clone(), number, String::new()).await?)
        } else {
            None
        };
        let ((caller, calls), service_client) = (mpsc::channel(1), client.clone());
        let exit = async move {
            let _copy = copy;
            loop {
                match events.message().await {
                    Ok(Some(event)) => match event.body {
                        Some(Body::Call(call))
                            if let Ok(socket) =
                                bridge::connect(client.clone(), call.number, String::new()).await =>
                        {
                            caller.send((call.service, socket)).await.ok();
                        }
                        Some(Body::Exit(encoded)) => return exit::decode(encoded),
                        _ => {}
                    },
                    _ => {
                        return ExitCause::Lost(self.explain("the virtual machine fell silent").await).into();
                    }
                }
            }
        };
        let connector =
            Arc::new(move |service| bridge::connect(service_client.clone(), number, service).boxed());
        Ok(ProcessHandle {
            stdio,
            first_process: None,
            calls: ReceiverStream::new(calls).boxed(),
            connector,
            exit: exit.boxed(),
        })
    }
}

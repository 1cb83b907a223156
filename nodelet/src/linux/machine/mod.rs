//! Virtual machines. Each runs this same program on the host's system files, with a site of its own.

mod agent;
mod boot;
mod bridge;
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
use super::{Sandboxing, Site, Tenant};
use crate::owner::MachineConfig;

/// Where the guest finds the programs that it is to run.
const SHARE: &str = "/share";
/// How many seconds a machine may take to boot with KVM, which can be there and yet hang, and without.
const PATIENCE: [u32; 2] = [20, 300];

/// What machines are made from.
pub(crate) struct Workshop {
    qemu: PathBuf,
    kernel: PathBuf,
    modules: PathBuf,
    pub memory: u64,
    kvm: AtomicBool,
}

impl Workshop {
    /// The error says why there can be no machines.
    pub fn find(config: &MachineConfig) -> Result<Self, String> {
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

    pub async fn boot(self: &Arc<Self>, site: &Site, index: u32) -> io::Result<Machine> {
        if self.kvm.load(Relaxed) {
            match self.boot_with(site, index, true).await {
                Err(error) => {
                    tracing::warn!(%error, "KVM does not work, so machines are emulated, which is slow")
                }
                booted => return booted,
            }
            self.kvm.store(false, Relaxed);
        }
        self.boot_with(site, index, false).await
    }

    async fn boot_with(self: &Arc<Self>, site: &Site, index: u32, kvm: bool) -> io::Result<Machine> {
        let folder = TempDir::with_prefix_in("machine.", &site.scratch)?;
        let (image, share) = (folder.path().join("image"), folder.path().join("share"));
        fs::create_dir(&share)?;
        let (workshop, program, path) = (self.clone(), site.program.clone(), image.clone());
        let exports =
            tokio::task::spawn_blocking(move || image::write(&path, &program, &workshop.modules)).await??;
        let launch = Launch {
            // No namespace has such a name.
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
        let Tenant { stdio, end, .. } = site.start(launch, Sandboxing::None).await?;
        let client = GuestClient::new(covey_link::speak_over(stdio.ok_or(io::ErrorKind::BrokenPipe)?).await?);
        let machine = Machine { client, end: end.shared(), folder };
        let overdue = async {
            let mut left = PATIENCE[usize::from(!kvm)];
            while left > 0 {
                sleep(Duration::from_secs(1)).await;
                left -= u32::from(!site.is_frozen());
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
pub(crate) struct Machine {
    client: GuestClient<Channel>,
    end: Shared<BoxFuture<'static, String>>,
    folder: TempDir,
}

impl Machine {
    pub fn is_running(&self) -> bool {
        self.end.clone().now_or_never().is_none()
    }

    /// Why a call failed: the machine's end if it has ended, and otherwise what the call said.
    async fn explain(&self, said: &str) -> String {
        let end = timeout(Duration::from_secs(2), self.end.clone()).await;
        end.map_or_else(|_| said.into(), |end| format!("the virtual machine {end}"))
    }

    pub async fn start(self: Arc<Self>, mut launch: Launch) -> io::Result<Tenant> {
        let (name, source) =
            (format!("{:x}", fastrand::u64(..)), OsStr::from_bytes(&launch.program).to_owned());
        let copy = tempfile::TempPath::try_from_path(self.folder.path().join("share").join(&name))?;
        if fs::hard_link(&source, &copy).is_err() {
            tokio::fs::copy(&source, &copy).await?;
        }
        launch.program = format!("{SHARE}/{name}").into();
        let (client, is_worker) = (self.client.clone(), launch.worker);
        let begun = async {
            let mut tidings = client.clone().run(launch).await?.into_inner();
            match tidings.message().await?.and_then(|it| it.body) {
                Some(Body::Started(number)) => Ok((number, tidings)),
                _ => Err(tonic::Status::internal("the virtual machine broke the protocol")),
            }
        };
        let (number, mut tidings) = match begun.await {
            Ok(begun) => begun,
            Err(status) => return Err(io::Error::other(self.explain(status.message()).await)),
        };
        let stdio = if is_worker {
            Some(bridge::connect(client.clone(), number, String::new()).await?)
        } else {
            None
        };
        let ((caller, calls), doors) = (mpsc::channel(1), client.clone());
        let end = async move {
            let _copy = copy;
            loop {
                match tidings.message().await {
                    Ok(Some(tidings)) => match tidings.body {
                        Some(Body::Call(call))
                            if let Ok(socket) =
                                bridge::connect(client.clone(), call.number, String::new()).await =>
                        {
                            caller.send((call.service, socket)).await.ok();
                        }
                        Some(Body::Ended(how)) => return how,
                        _ => {}
                    },
                    _ => {
                        return format!(
                            "ended, since {}",
                            self.explain("the virtual machine fell silent").await
                        );
                    }
                }
            }
        };
        let doorway = Arc::new(move |service| bridge::connect(doors.clone(), number, service).boxed());
        Ok(Tenant {
            stdio,
            first_process: None,
            calls: ReceiverStream::new(calls).boxed(),
            doorway,
            end: end.boxed(),
        })
    }
}

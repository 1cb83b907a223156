//! `covey guest`, the first process of a virtual machine.

use std::{
    env,
    fs::{self, File},
    io,
    os::unix::{fs::chown, net::UnixStream},
    path::Path,
    thread,
    time::Duration,
};

use covey_proto::v1::guest_server::GuestServer;
use covey_store::folder::at;
use futures::{StreamExt, stream};
use rustix::{
    mount::{self, MountFlags},
    process::{Gid, Uid, WaitOptions},
};

use super::{agent::Agent, image};
use crate::linux::syscalls;
use crate::{Enforcement, Mechanism, Supervisor};
use covey_platform::memory::Memory;

const USER: u32 = 1000;
const PORT: &str = "/dev/vport0p1";
const CGROUP: &str = "/sys/fs/cgroup/covey";
const SCRATCH: &str = "/var/covey";

/// Returns only with an error.
pub fn guest() -> io::Result<()> {
    if std::process::id() != 1 || !Path::new(image::MOUNTS).exists() {
        return Err(io::Error::other("this is only for the virtual machines that a nodelet starts"));
    }
    // Sandboxes need `pivot_root`, which fails on the kernel's initial file system but works on a bind mount of it.
    fs::create_dir("/mnt")?;
    mount::mount_bind_recursive("/", "/mnt")?;
    env::set_current_dir("/mnt")?;
    mount::mount_move(".", "/")?;
    rustix::process::chroot(".")?;
    for (kind, target) in
        [("devtmpfs", "/dev"), ("proc", "/proc"), ("sysfs", "/sys"), ("cgroup2", "/sys/fs/cgroup")]
    {
        attach(kind, target, kind, MountFlags::empty(), c"")?;
    }
    for number in 0.. {
        let Ok(module) = File::open(format!("{}/{number}", image::MODULES)) else { break };
        rustix::system::finit_module(module, c"", 0)?;
    }
    for (tag, target) in fs::read_to_string(image::MOUNTS)?.lines().enumerate() {
        attach(
            &format!("m{tag}"),
            target,
            "9p",
            MountFlags::RDONLY,
            c"trans=virtio,version=9p2000.L,cache=loose,msize=262144",
        )?;
    }
    for _ in (0..100).take_while(|_| !Path::new(PORT).exists()) {
        thread::sleep(Duration::from_millis(50));
    }
    let port = File::options().read(true).write(true).open(PORT).map_err(|error| at(PORT.as_ref(), error))?;
    let Some(agent) = syscalls::fork()? else { return drop_privileges().and_then(|()| serve(port)) };
    while rustix::process::wait(WaitOptions::empty())?.is_none_or(|(pid, _)| pid.as_raw_pid() != agent) {}
    // If the first process just exited, the kernel's panic would hide the agent's error at the end of the console.
    Ok(rustix::system::reboot(rustix::system::RebootCommand::PowerOff)?)
}

fn attach(
    source: &str,
    target: &str,
    kind: &str,
    flags: MountFlags,
    options: &std::ffi::CStr,
) -> io::Result<()> {
    fs::create_dir_all(target)?;
    mount::mount(source, target, kind, flags, options)
        .map_err(|error| io::Error::other(format!("cannot mount {target} as {kind}: {error}")))
}

/// Becomes an ordinary user with a delegated cgroup, like a systemd service.
fn drop_privileges() -> io::Result<()> {
    fs::write("/sys/fs/cgroup/cgroup.subtree_control", "+cpu +memory +pids")?;
    [CGROUP, SCRATCH].into_iter().try_for_each(fs::create_dir_all)?;
    fs::write(format!("{CGROUP}/cgroup.procs"), "0")?;
    let delegated = ["", "/cgroup.procs", "/cgroup.subtree_control"].map(|file| format!("{CGROUP}{file}"));
    delegated
        .iter()
        .map(String::as_str)
        .chain([SCRATCH])
        .try_for_each(|path| chown(path, Some(USER), Some(USER)))?;
    rustix::thread::set_thread_gid(Gid::from_raw(USER))?;
    rustix::thread::set_thread_uid(Uid::from_raw(USER))?;
    Ok(rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::Dumpable)?)
}

#[tokio::main(flavor = "current_thread")]
async fn serve(port: File) -> io::Result<()> {
    let supervisor = Supervisor::open(image::PROGRAM.as_ref(), &Path::new(SCRATCH).join("work"), false)?;
    // An eighth of the memory is kept back, so that the agent survives programs that take all they can.
    let memory = Memory::read().map(|memory| memory.available / 8 * 7);
    supervisor.set_total_caps(
        thread::available_parallelism().ok().map(|cores| cores.get() as f64),
        memory,
        None,
    )?;
    let Enforcement { cpu, memory, processes, freezing } = supervisor.enforcement();
    if [cpu, memory, processes, freezing] != [Mechanism::CgroupV2; 4] {
        return Err(io::Error::other("the guest's kernel lacks a part of cgroup v2"));
    }
    let (ours, theirs) = UnixStream::pair()?;
    let (mut input, mut output) = ((port.try_clone()?, theirs.try_clone()?), (theirs, port));
    thread::spawn(move || io::copy(&mut input.0, &mut input.1));
    thread::spawn(move || io::copy(&mut output.0, &mut output.1));
    ours.set_nonblocking(true)?;
    let only = stream::iter([tokio::net::UnixStream::from_std(ours)]).chain(stream::pending());
    let server = tonic::transport::Server::builder()
        .max_concurrent_streams(1 << 16)
        .add_service(GuestServer::new(Agent::new(supervisor.clone())));
    tokio::spawn(server.serve_with_incoming(only));
    loop {
        tokio::time::sleep(Duration::from_millis(500)).await;
        supervisor.enforce_caps();
    }
}

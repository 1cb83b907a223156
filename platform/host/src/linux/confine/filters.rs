//! Landlock and seccomp filters. They are a second barrier inside namespaces, and the only one without them.

use std::{collections::BTreeMap, io, path::Path};

use landlock::{
    ABI, Access, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError,
    Scope, path_beneath_rules,
};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
    sock_filter,
};

use super::{
    Sandbox,
    view::{DEVICES, SHARED_MEMORY},
};

const NEWEST: ABI = ABI::V9;
/// The oldest Landlock that is enough without namespaces. It came with Linux 6.2, and guards against truncation.
const OLDEST_WITHOUT_NAMESPACES: ABI = ABI::V3;

/// System calls that could escape the sandbox or the idle priority, or that no task needs.
const DENIED: [i64; 23] = [
    libc::SYS_add_key,
    libc::SYS_bpf,
    libc::SYS_fsmount,
    libc::SYS_fsopen,
    libc::SYS_fspick,
    libc::SYS_io_uring_setup,
    libc::SYS_ioprio_set,
    libc::SYS_keyctl,
    libc::SYS_move_mount,
    libc::SYS_open_by_handle_at,
    libc::SYS_open_tree,
    libc::SYS_perf_event_open,
    libc::SYS_pidfd_getfd,
    libc::SYS_pivot_root,
    libc::SYS_process_vm_readv,
    libc::SYS_process_vm_writev,
    libc::SYS_ptrace,
    libc::SYS_request_key,
    libc::SYS_sched_setattr,
    libc::SYS_sched_setscheduler,
    libc::SYS_setns,
    libc::SYS_umount2,
    libc::SYS_userfaultfd,
];
/// Denied too, except to the worker that makes a view for each command.
const MOUNTING: [i64; 4] = [libc::SYS_chroot, libc::SYS_mount, libc::SYS_mount_setattr, libc::SYS_unshare];
/// Without namespaces, these calls could reach the owner's programs, or change the metadata of files, which
/// Landlock does not guard. The numbers are `fchmodat2`, `setxattrat`, `removexattrat` and `file_setattr`.
const DENIED_WITHOUT_NAMESPACES: &[i64] = &[
    libc::SYS_shmget,
    libc::SYS_shmat,
    libc::SYS_msgget,
    libc::SYS_semget,
    libc::SYS_fchmod,
    libc::SYS_fchmodat,
    libc::SYS_fchown,
    libc::SYS_fchownat,
    libc::SYS_utimensat,
    libc::SYS_setxattr,
    libc::SYS_lsetxattr,
    libc::SYS_fsetxattr,
    libc::SYS_removexattr,
    libc::SYS_lremovexattr,
    libc::SYS_fremovexattr,
    452,
    463,
    466,
    469,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_chmod,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_chown,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_lchown,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_utime,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_utimes,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_futimesat,
];

/// Whether the owner's Unix sockets are in reach: all without namespaces, and the abstract ones with the network.
fn is_exposed(sandbox: &Sandbox) -> bool {
    sandbox.holder.is_none() || sandbox.network
}

/// Fails if a program that needs Unix sockets for its services could also reach the owner's sockets.
/// A program behind one of those could run commands for it, outside the sandbox.
pub(super) fn require_guarded_sockets(sandbox: &Sandbox) -> io::Result<()> {
    let ruleset =
        Ruleset::default().set_compatibility(CompatLevel::HardRequirement).scope(Scope::AbstractUnixSocket);
    let guarded = ruleset.and_then(|it| {
        if sandbox.holder.is_none() { it.handle_access(AccessFs::ResolveUnix) } else { Ok(it) }
    });
    if sandbox.unix_sockets && is_exposed(sandbox) && guarded.is_err() {
        return Err(io::Error::other(
            "this kernel's Landlock cannot guard the owner's sockets, so a module with services needs user namespaces and no network",
        ));
    }
    Ok(())
}

pub(super) fn landlock(sandbox: &Sandbox, shown: &[&Path], writable: &[&Path]) -> io::Result<()> {
    let restrict = || {
        let needed =
            if sandbox.holder.is_some() { CompatLevel::BestEffort } else { CompatLevel::HardRequirement };
        let readable = sandbox.readable.iter().map(AsRef::as_ref).chain(shown.iter().copied());
        let shared = sandbox.holder.map(|_| Path::new(SHARED_MEMORY));
        Ruleset::default()
            .set_compatibility(needed)
            .handle_access(AccessFs::from_all(OLDEST_WITHOUT_NAMESPACES))?
            .set_compatibility(CompatLevel::BestEffort)
            .handle_access(AccessFs::from_all(NEWEST))?
            .scope(Scope::from_all(NEWEST))?
            .create()?
            .add_rules(path_beneath_rules(readable.chain(["/proc".as_ref()]), AccessFs::from_read(NEWEST)))?
            .add_rules(path_beneath_rules(
                DEVICES.map(Path::new).into_iter().chain(writable.iter().copied()).chain(shared),
                AccessFs::from_all(NEWEST),
            ))?
            .restrict_self()
    };
    restrict().map(drop).map_err(|error: RulesetError| io::Error::other(error))
}

pub(super) fn seccomp(sandbox: &Sandbox) -> io::Result<()> {
    [filter(sandbox).map_err(io::Error::other)?, deny_uninspectable_calls()]
        .iter()
        .try_for_each(|filter| seccompiler::apply_filter(filter).map_err(io::Error::other))
}

pub(super) fn deny_mounting() -> io::Result<()> {
    let filter = deny(MOUNTING.map(|call| (call, Vec::new())).into()).map_err(io::Error::other)?;
    seccompiler::apply_filter(&filter).map_err(io::Error::other)
}

fn filter(sandbox: &Sandbox) -> Result<BpfProgram, seccompiler::BackendError> {
    let when = |argument, test, value: i64| {
        SeccompRule::new(vec![SeccompCondition::new(argument, SeccompCmpArgLen::Dword, test, value as u64)?])
    };
    let lacks_namespaces = sandbox.holder.is_none();
    let mut denied: BTreeMap<_, _> = DENIED
        .iter()
        .chain(DENIED_WITHOUT_NAMESPACES.iter().filter(|_| lacks_namespaces))
        .map(|call| (*call, Vec::new()))
        .collect();
    let new_user = libc::CLONE_NEWUSER.into();
    denied.insert(libc::SYS_clone, vec![when(0, SeccompCmpOp::MaskedEq(new_user as u64), new_user)?]);
    denied.insert(libc::SYS_ioctl, vec![when(1, SeccompCmpOp::Eq, libc::TIOCSTI as i64)?]);
    // Vsock reaches a virtual machine's host, and no namespace confines it.
    let mut sockets = vec![when(0, SeccompCmpOp::Eq, libc::AF_VSOCK.into())?];
    if lacks_namespaces && !sandbox.network {
        sockets.push(when(0, SeccompCmpOp::Ne, libc::AF_UNIX.into())?);
    }
    if is_exposed(sandbox) && !sandbox.unix_sockets {
        sockets.push(when(0, SeccompCmpOp::Eq, libc::AF_UNIX.into())?);
    }
    denied.insert(libc::SYS_socket, sockets);
    deny(denied)
}

fn deny(denied: BTreeMap<i64, Vec<SeccompRule>>) -> Result<BpfProgram, seccompiler::BackendError> {
    SeccompFilter::new(
        denied,
        SeccompAction::Allow,
        SeccompAction::Errno(libc::EPERM as u32),
        std::env::consts::ARCH.try_into()?,
    )?
    .try_into()
}

/// A filter that answers ENOSYS to the calls that the main filter cannot inspect: `clone3`, whose flags are behind
/// a pointer, and the x32 calls, which have other numbers.
fn deny_uninspectable_calls() -> BpfProgram {
    const X32: u32 = 1 << 30;
    let step = |code: u32, k, jt| sock_filter { code: code as u16, jt, jf: 0, k };
    vec![
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JGE, X32, 2),
        step(libc::BPF_JMP | libc::BPF_JEQ, libc::SYS_clone3 as u32, 1),
        step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
        step(libc::BPF_RET, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32, 0),
    ]
}

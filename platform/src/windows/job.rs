//! Job Objects, which hold a process together with all that it starts, and the processes in them.

use std::{
    io, mem,
    os::windows::{
        io::{AsHandle, AsRawHandle, BorrowedHandle, OwnedHandle},
        process::CommandExt,
    },
    process::{Child, Command},
    ptr,
    time::Duration,
};

use windows_sys::Win32::{
    Foundation::{FILETIME, HANDLE},
    System::{
        JobObjects::*,
        ProcessStatus::{GetProcessMemoryInfo, PROCESS_MEMORY_COUNTERS},
        Threading::{
            CREATE_SUSPENDED, GetCurrentProcess, GetProcessTimes, IDLE_PRIORITY_CLASS, INFINITE, OpenProcess,
            PROCESS_QUERY_LIMITED_INFORMATION, PROCESS_SUSPEND_RESUME, PROCESS_SYNCHRONIZE,
            WaitForSingleObject,
        },
    },
};

use super::{check, duration, own};

/// The most processes of a job that are listed.
const MAX_LISTED: usize = 4096;
/// The exit code of a process that was killed. A shell gives the same for SIGKILL.
pub const KILLED: u32 = 137;

#[link(name = "ntdll")]
unsafe extern "system" {
    fn NtSuspendProcess(process: HANDLE) -> i32;
    fn NtResumeProcess(process: HANDLE) -> i32;
    fn NtSetInformationProcess(process: HANDLE, class: u32, value: *const u32, bytes: u32) -> i32;
}

/// Its processes are killed when it is dropped, and so also when this process ends in any way.
pub struct Job(OwnedHandle);

#[derive(Clone, Copy, Default)]
pub struct Limits {
    /// The bytes that all processes together may commit.
    pub memory: Option<u64>,
    pub processes: Option<u64>,
    pub idle_priority: bool,
}

impl Job {
    pub fn new(limits: Limits) -> io::Result<Self> {
        // SAFETY: the call takes no data, and the handle is new.
        let job = Self(unsafe { own(CreateJobObjectW(ptr::null(), ptr::null())) }?);
        job.limit(limits).map(|()| job)
    }

    pub fn limit(&self, Limits { memory, processes, idle_priority }: Limits) -> io::Result<()> {
        let mut limits = JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default();
        let basic = &mut limits.BasicLimitInformation;
        // Without the second flag, a program that crashes would wait at a dialog on the owner's screen.
        basic.LimitFlags = JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE | JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION;
        if idle_priority {
            basic.LimitFlags |= JOB_OBJECT_LIMIT_PRIORITY_CLASS;
            basic.PriorityClass = IDLE_PRIORITY_CLASS;
        }
        if let Some(processes) = processes {
            basic.LimitFlags |= JOB_OBJECT_LIMIT_ACTIVE_PROCESS;
            basic.ActiveProcessLimit = processes.try_into().unwrap_or(u32::MAX);
        }
        if let Some(memory) = memory {
            basic.LimitFlags |= JOB_OBJECT_LIMIT_JOB_MEMORY;
            limits.JobMemoryLimit = memory as usize;
        }
        self.set(JobObjectExtendedLimitInformation, &limits)
    }

    /// Whether the system keeps the limit on memory that it was given. Wine accepts one, and forgets it.
    pub fn has_memory_limit(&self) -> bool {
        self.extended().is_some_and(|limits| limits.JobMemoryLimit > 0)
    }

    /// `share` is of all the machine's cores together, from 0 to 1.
    pub fn cap_cpu(&self, share: f64) -> io::Result<()> {
        let mut rate = JOBOBJECT_CPU_RATE_CONTROL_INFORMATION {
            ControlFlags: JOB_OBJECT_CPU_RATE_CONTROL_ENABLE | JOB_OBJECT_CPU_RATE_CONTROL_HARD_CAP,
            ..Default::default()
        };
        rate.Anonymous.CpuRate = ((share * 10_000.0) as u32).clamp(1, 10_000);
        self.set(JobObjectCpuRateControlInformation, &rate)
    }

    /// The process's later children are in the job too.
    pub fn add(&self, process: BorrowedHandle) -> io::Result<()> {
        // SAFETY: both handles are open.
        check(unsafe { AssignProcessToJobObject(self.0.as_raw_handle(), process.as_raw_handle()) })
    }

    /// Starts a program that is in the job from its first instruction.
    pub fn spawn(&self, command: &mut Command) -> io::Result<Child> {
        let mut child = command.creation_flags(CREATE_SUSPENDED).spawn()?;
        let started = self.add(child.as_handle()).and_then(|()| resume(child.as_handle()));
        started.inspect_err(|_| _ = child.kill()).map(|()| child)
    }

    pub fn kill(&self) {
        // SAFETY: the handle is open.
        unsafe { TerminateJobObject(self.0.as_raw_handle(), KILLED) };
    }

    /// The ids of the processes that have not ended.
    pub fn pids(&self) -> Vec<u32> {
        #[repr(C)]
        struct List {
            assigned: u32,
            listed: u32,
            pids: [usize; MAX_LISTED],
        }
        let mut list = List { assigned: 0, listed: 0, pids: [0; MAX_LISTED] };
        // A list that is too short is filled all the same.
        self.query(JobObjectBasicProcessIdList, &mut list).ok();
        list.pids.iter().take(list.listed as usize).map(|pid| *pid as u32).collect()
    }

    /// The bytes that its processes have committed.
    pub fn memory(&self) -> u64 {
        self.pids().into_iter().flat_map(Process::open).map(|process| memory(process.0.as_handle())).sum()
    }

    pub fn peak_memory(&self) -> u64 {
        self.extended().map_or(0, |limits| limits.PeakJobMemoryUsed as u64)
    }

    /// The processor time of all that have ever been in it.
    pub fn cpu_time(&self) -> Duration {
        let mut account = JOBOBJECT_BASIC_ACCOUNTING_INFORMATION::default();
        self.query(JobObjectBasicAccountingInformation, &mut account).ok();
        Duration::from_micros((account.TotalUserTime + account.TotalKernelTime).unsigned_abs() / 10)
    }

    fn extended(&self) -> Option<JOBOBJECT_EXTENDED_LIMIT_INFORMATION> {
        let mut limits = JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default();
        self.query(JobObjectExtendedLimitInformation, &mut limits).ok().map(|()| limits)
    }

    /// `T` must be plain data, of the layout that the class has.
    fn set<T>(&self, class: JOBOBJECTINFOCLASS, value: &T) -> io::Result<()> {
        let (job, value) = (self.0.as_raw_handle(), ptr::from_ref(value).cast());
        // SAFETY: the call reads no more than the size given.
        check(unsafe { SetInformationJobObject(job, class, value, size_of::<T>() as u32) })
    }

    fn query<T>(&self, class: JOBOBJECTINFOCLASS, value: &mut T) -> io::Result<()> {
        let (job, value) = (self.0.as_raw_handle(), ptr::from_mut(value).cast());
        // SAFETY: the call writes no more than the size given, and any bytes are valid for plain data.
        check(unsafe { QueryInformationJobObject(job, class, value, size_of::<T>() as u32, ptr::null_mut()) })
    }
}

/// Another process, opened by its id.
pub struct Process(OwnedHandle);

impl Process {
    pub fn open(pid: u32) -> io::Result<Self> {
        Self::open_for(pid, PROCESS_QUERY_LIMITED_INFORMATION | PROCESS_SYNCHRONIZE)
    }

    fn open_for(pid: u32, access: u32) -> io::Result<Self> {
        // SAFETY: the call takes only numbers, and the handle is new.
        unsafe { own(OpenProcess(access, 0, pid)) }.map(Self)
    }

    pub fn wait(&self) {
        // SAFETY: the handle is open.
        unsafe { WaitForSingleObject(self.0.as_raw_handle(), INFINITE) };
    }
}

/// A process that stays suspended until this is dropped.
pub struct Suspended(Process);

impl Suspended {
    pub fn new(pid: u32) -> io::Result<Self> {
        let process = Process::open_for(pid, PROCESS_SUSPEND_RESUME)?;
        // SAFETY: the handle is open.
        check_status(unsafe { NtSuspendProcess(process.0.as_raw_handle()) }).map(|()| Self(process))
    }
}

impl Drop for Suspended {
    fn drop(&mut self) {
        resume(self.0.0.as_handle()).ok();
    }
}

fn check_status(status: i32) -> io::Result<()> {
    if status < 0 { Err(io::Error::other(format!("Windows gives the status {status:#X}"))) } else { Ok(()) }
}

pub fn current_process() -> BorrowedHandle<'static> {
    // SAFETY: this handle is a constant, which is always valid.
    unsafe { BorrowedHandle::borrow_raw(GetCurrentProcess()) }
}

/// Lets a process run that was started with `CREATE_SUSPENDED`.
pub fn resume(process: BorrowedHandle) -> io::Result<()> {
    // SAFETY: the handle is open.
    check_status(unsafe { NtResumeProcess(process.as_raw_handle()) })
}

/// Lets a process, and those that it starts, use the disks only when nothing else does.
pub fn use_background_io(process: BorrowedHandle) -> io::Result<()> {
    const IO_PRIORITY: u32 = 33;
    const VERY_LOW: u32 = 0;
    // SAFETY: the handle is open, and the class takes one number.
    check_status(unsafe { NtSetInformationProcess(process.as_raw_handle(), IO_PRIORITY, &VERY_LOW, 4) })
}

/// The bytes that a process has committed, which is what a job's limit counts.
pub fn memory(process: BorrowedHandle) -> u64 {
    let mut counters = PROCESS_MEMORY_COUNTERS::default();
    // SAFETY: the call writes no more than the size given.
    unsafe {
        GetProcessMemoryInfo(process.as_raw_handle(), &mut counters, mem::size_of_val(&counters) as u32)
    };
    counters.PagefileUsage as u64
}

pub fn cpu_time(process: BorrowedHandle) -> Duration {
    let [mut start, mut end, mut kernel, mut user] = [FILETIME::default(); 4];
    // SAFETY: the pointers outlive the call.
    unsafe { GetProcessTimes(process.as_raw_handle(), &mut start, &mut end, &mut kernel, &mut user) };
    duration(kernel) + duration(user)
}

//! `covey confine`, the helper that runs a program in an AppContainer, and exits as the program does.
//!
//! A container can read the system's files and installed programs, and nothing of any user's unless it is granted.
//! It has no network without a capability, and never reaches this machine's own ports.

use std::{
    convert::Infallible,
    env,
    ffi::OsString,
    io,
    os::windows::io::{AsHandle, AsRawHandle, OwnedHandle},
    path::PathBuf,
    process::exit,
    ptr,
};

use covey_core::Digest;
use covey_platform::windows::{
    check, job, own,
    security::{Access, grant_to_id},
    wide,
};
use serde::{Deserialize, Serialize};
use windows_sys::Win32::{
    Foundation::{HANDLE_FLAG_INHERIT, SetHandleInformation},
    Security::{
        Authorization::ConvertStringSidToSidW,
        GetTokenInformation,
        Isolation::{
            CreateAppContainerProfile, DeleteAppContainerProfile, DeriveAppContainerSidFromAppContainerName,
        },
        PSID, SECURITY_CAPABILITIES, SID_AND_ATTRIBUTES, TOKEN_QUERY, TokenIsAppContainer,
    },
    System::{
        LibraryLoader::{GetModuleHandleA, GetProcAddress},
        Threading::*,
    },
};
use windows_sys::s;

use crate::{supervisor::Start, windows_rules::command_line};

/// The environment variable that holds the helper's [`Order`].
const ORDER: &str = "COVEY_CONFINE";
/// The exit code for a failure of the helper itself.
const FAILED: i32 = 125;
/// The capabilities for the internet, for serving it, and for the local network.
const NETWORK: [&str; 3] = ["S-1-15-3-1", "S-1-15-3-2", "S-1-15-3-3"];
const ENABLED: u32 = 4;
const ALREADY_EXISTS: i32 = 0x8007_00B7_u32 as i32;

#[derive(Serialize, Deserialize)]
struct Order {
    container: String,
    program: PathBuf,
    args: Vec<String>,
    folder: PathBuf,
    network: bool,
}

/// The programs of one sandbox share a container.
pub(super) fn name(start: &Start) -> String {
    let sandbox = format!("{:?} {} {}", start.folder.parent(), start.launch.namespace, start.launch.sandbox);
    format!("covey.{}", &Digest::of(sandbox.as_bytes()).hex()[..32])
}

/// Wine lacks the functions, and ends a process that calls one.
fn has_containers() -> bool {
    // SAFETY: the names end with a zero, and a library that is not loaded has no functions.
    unsafe { GetProcAddress(GetModuleHandleA(s!("userenv.dll")), s!("CreateAppContainerProfile")) }.is_some()
}

/// Removes the folder and the registry keys that Windows keeps for a container, and that its programs can write.
pub(super) fn delete(name: &str) {
    let name = wide(name);
    // SAFETY: the name outlives the call.
    has_containers().then(|| unsafe { DeleteAppContainerProfile(name.as_ptr()) });
}

/// What the helper's environment has beside the program's.
pub(super) fn variables(start: &Start) -> io::Result<Vec<(&'static str, OsString)>> {
    let order = Order {
        container: name(start),
        program: start.program.clone(),
        args: start.needs.args.clone(),
        folder: start.folder.into(),
        network: start.needs.network,
    };
    // Windows finds a container's own folder through this variable.
    let local = env::var_os("LOCALAPPDATA").map(|folder| ("LOCALAPPDATA", folder));
    Ok([(ORDER, serde_json::to_string(&order)?.into())].into_iter().chain(local).collect())
}

/// Carries out the order in the environment, and ends the process.
pub fn confine() -> ! {
    let order = serde_json::from_str(&env::var(ORDER).unwrap_or_default()).map_err(io::Error::other);
    // SAFETY: changing the environment is always sound on Windows.
    unsafe { env::remove_var(ORDER) };
    let Err(error) = order.and_then(|order| run(&order));
    eprintln!("{error}");
    exit(FAILED)
}

fn run(order: &Order) -> io::Result<Infallible> {
    let container = open_container(&order.container)?;
    // SAFETY: the id is never freed.
    unsafe {
        grant_to_id(&order.folder, container, Access::Full)?;
        // These fail for a program that is installed, which every container can run already.
        for program in [&order.program, &env::current_exe()?] {
            grant_to_id(program, container, Access::ReadAndRun).ok();
        }
    }
    let process = start_suspended(order, container)?;
    if !is_contained(&process)? {
        // The nodelet's Job Object kills it.
        return Err(io::Error::other(
            "this system starts a program outside the AppContainer that it is given",
        ));
    }
    job::resume(process.as_handle())?;
    let mut code = 0;
    // SAFETY: the handle is open, and the pointer outlives the call.
    unsafe {
        WaitForSingleObject(process.as_raw_handle(), INFINITE);
        check(GetExitCodeProcess(process.as_raw_handle(), &mut code))?;
    }
    exit(code as i32)
}

/// Returns the container's security id, which lives as long as this process.
fn open_container(name: &str) -> io::Result<PSID> {
    if !has_containers() {
        return Err(io::Error::other("this system has no AppContainers"));
    }
    let (name, mut id) = (wide(name), ptr::null_mut());
    let name = name.as_ptr();
    // SAFETY: the pointers outlive the calls.
    let outcome = unsafe {
        match CreateAppContainerProfile(name, name, name, ptr::null(), 0, &mut id) {
            ALREADY_EXISTS => DeriveAppContainerSidFromAppContainerName(name, &mut id),
            outcome => outcome,
        }
    };
    let failure = || io::Error::other(format!("cannot make an AppContainer (error {outcome:#X})"));
    (outcome >= 0).then_some(id).ok_or_else(failure)
}

fn capability(text: &str) -> io::Result<SID_AND_ATTRIBUTES> {
    let (text, mut id) = (wide(text), ptr::null_mut());
    // SAFETY: the pointers outlive the call.
    check(unsafe { ConvertStringSidToSidW(text.as_ptr(), &mut id) })?;
    Ok(SID_AND_ATTRIBUTES { Sid: id, Attributes: ENABLED })
}

/// The program gets this process's streams, environment and working folder.
fn start_suspended(order: &Order, container: PSID) -> io::Result<OwnedHandle> {
    let wanted = NETWORK.into_iter().filter(|_| order.network);
    let mut capabilities = wanted.map(capability).collect::<io::Result<Vec<_>>>()?;
    let security = SECURITY_CAPABILITIES {
        AppContainerSid: container,
        Capabilities: if capabilities.is_empty() { ptr::null_mut() } else { capabilities.as_mut_ptr() },
        CapabilityCount: capabilities.len() as u32,
        Reserved: 0,
    };
    let name = order.program.to_string_lossy();
    let words = [&*name].into_iter().chain(order.args.iter().map(String::as_str));
    let (program, mut line) = (wide(&order.program), wide(command_line(words)));
    let streams = [io::stdin().as_raw_handle(), io::stdout().as_raw_handle(), io::stderr().as_raw_handle()];
    let (mut list, mut started) = ([0usize; 64], PROCESS_INFORMATION::default());
    let startup = STARTUPINFOEXW {
        StartupInfo: STARTUPINFOW {
            cb: size_of::<STARTUPINFOEXW>() as u32,
            dwFlags: STARTF_USESTDHANDLES,
            hStdInput: streams[0],
            hStdOutput: streams[1],
            hStdError: streams[2],
            ..Default::default()
        },
        lpAttributeList: list.as_mut_ptr().cast(),
    };
    // SAFETY: all that the pointers lead to outlives the calls, the list has the size given, and the handles are new.
    unsafe {
        for stream in streams {
            check(SetHandleInformation(stream, HANDLE_FLAG_INHERIT, HANDLE_FLAG_INHERIT))?;
        }
        check(InitializeProcThreadAttributeList(startup.lpAttributeList, 1, 0, &mut size_of_val(&list)))?;
        check(UpdateProcThreadAttribute(
            startup.lpAttributeList,
            0,
            PROC_THREAD_ATTRIBUTE_SECURITY_CAPABILITIES as usize,
            (&raw const security).cast(),
            size_of_val(&security),
            ptr::null_mut(),
            ptr::null(),
        ))?;
        check(CreateProcessW(
            program.as_ptr(),
            line.as_mut_ptr(),
            ptr::null(),
            ptr::null(),
            1,
            CREATE_SUSPENDED | EXTENDED_STARTUPINFO_PRESENT,
            ptr::null(),
            ptr::null(),
            (&raw const startup).cast(),
            &mut started,
        ))?;
        own(started.hThread).and(own(started.hProcess))
    }
}

fn is_contained(process: &OwnedHandle) -> io::Result<bool> {
    let (mut token, mut answer) = (ptr::null_mut(), 0u32);
    // SAFETY: the pointers outlive the calls, the handle is new, and the class gives one number.
    unsafe {
        check(OpenProcessToken(process.as_raw_handle(), TOKEN_QUERY, &mut token))?;
        let token = own(token)?;
        check(GetTokenInformation(
            token.as_raw_handle(),
            TokenIsAppContainer,
            (&raw mut answer).cast(),
            4,
            &mut 0,
        ))?;
    }
    Ok(answer != 0)
}

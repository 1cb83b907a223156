//! The nodelet as a service, under an account of its own that has no rights but to the nodelet's folder.

use std::{
    env,
    ffi::OsString,
    fs, io,
    os::windows::process::CommandExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    ptr,
    sync::OnceLock,
    thread,
    time::Duration,
};

use anyhow::{Context, Result};
use covey_platform::{
    files,
    windows::{
        check_code,
        security::{Access, grant_to_account},
        wide,
    },
};
use tokio_util::sync::CancellationToken;
use windows_service::{
    define_windows_service,
    service::*,
    service_control_handler::{self, ServiceControlHandlerResult, ServiceStatusHandle},
    service_dispatcher,
    service_manager::{ServiceManager, ServiceManagerAccess},
};
use windows_sys::Win32::System::{
    EventLog::{EVENTLOG_ERROR_TYPE, RegisterEventSourceW, ReportEventW},
    Registry::{HKEY_LOCAL_MACHINE, REG_SZ, RegDeleteKeyValueW, RegSetKeyValueW},
    Threading::DETACHED_PROCESS,
};

use crate::{service::Service, windows_rules::command_line};

/// Windows runs each value of this key when any user logs on.
const AT_LOGON: &str = r"Software\Microsoft\Windows\CurrentVersion\Run";
const RESTART_AFTER: Duration = Duration::from_secs(30);
const NEEDS_ADMINISTRATOR: &str = "this needs a terminal that was opened with \"Run as administrator\"";

pub fn advise(_: &Service) -> Result<()> {
    Ok(())
}

/// Every user's session runs this copy, so it must be where only administrators can change it.
fn installed_program() -> Result<PathBuf> {
    Ok(Path::new(&env::var_os("ProgramFiles").context("ProgramFiles is not set")?).join(r"Covey\covey.exe"))
}

fn copy_program(from: &Path, to: &Path) -> io::Result<()> {
    if files::identity(to).ok() == Some(files::identity(from)?) {
        return Ok(());
    }
    let folder = to.parent().ok_or(io::ErrorKind::NotFound)?;
    fs::create_dir_all(folder)?;
    // A program that runs cannot be replaced, but it can be renamed, and removed at the next upgrade.
    for old in fs::read_dir(folder)?.flatten().map(|entry| entry.path()) {
        old.extension().filter(|extension| *extension == "old").map(|_| fs::remove_file(&old));
    }
    fs::rename(to, to.with_extension(format!("{:x}.old", fastrand::u32(..)))).ok();
    io::copy(&mut fs::File::open(from)?, &mut fs::File::create_new(to)?).map(drop)
}

pub fn install(service: &Service, dedicated: bool) -> Result<()> {
    let manager = ServiceManager::local_computer(None::<&str>, ServiceManagerAccess::CREATE_SERVICE)
        .context(NEEDS_ADMINISTRATOR)?;
    let (program, account) = (installed_program()?, format!(r"NT SERVICE\{}", service.name));
    copy_program(&service.program, &program)
        .with_context(|| format!("cannot write {}", program.display()))?;
    let info = ServiceInfo {
        name: (&service.name).into(),
        display_name: (&service.name).into(),
        service_type: ServiceType::OWN_PROCESS,
        start_type: ServiceStartType::AutoStart,
        error_control: ServiceErrorControl::Normal,
        executable_path: program.clone(),
        launch_arguments: vec!["nodelet".into(), "--dir".into(), (&service.folder).into()],
        dependencies: Vec::new(),
        account_name: Some((&account).into()),
        account_password: None,
    };
    let access = ServiceAccess::CHANGE_CONFIG | ServiceAccess::START;
    let installed = match manager.open_service(&service.name, access) {
        Ok(installed) => installed.change_config(&info).map(|()| installed)?,
        Err(_) => manager.create_service(&info, access)?,
    };
    let mut extras = vec![("it is not restarted after a failure", restart_on_failure(&installed))];
    let granted = grant_to_account(&service.folder, &account, Access::Full);
    extras.push(("it may be unable to open its folder", granted.map_err(Into::into)));
    if !dedicated {
        extras.push(("it cannot see when an unlocked desktop is idle", start_presence(service, &program)));
    }
    for (lack, error) in extras.into_iter().filter_map(|(lack, outcome)| Some((lack, outcome.err()?))) {
        (service.note)(&format!("warning: the service is installed, but {lack}: {error:#}"));
    }
    Ok(installed.start::<&str>(&[])?)
}

fn restart_on_failure(installed: &windows_service::service::Service) -> Result<()> {
    installed.update_failure_actions(ServiceFailureActions {
        reset_period: ServiceFailureResetPeriod::Never,
        reboot_msg: None,
        command: None,
        actions: Some(vec![ServiceAction { action_type: ServiceActionType::Restart, delay: RESTART_AFTER }]),
    })?;
    Ok(installed.set_failure_actions_on_non_crash_failures(true)?)
}

/// Has `covey presence` start at each logon, and starts it in this session now.
fn start_presence(service: &Service, program: &Path) -> Result<()> {
    let (key, name) = (wide(AT_LOGON), wide(&service.name));
    let line = wide(command_line([&program.to_string_lossy(), "presence"]));
    let bytes = size_of_val(&line[..]) as u32;
    // SAFETY: the texts outlive the call, which reads no more than the size given.
    check_code(unsafe {
        RegSetKeyValueW(HKEY_LOCAL_MACHINE, key.as_ptr(), name.as_ptr(), REG_SZ, line.as_ptr().cast(), bytes)
    })?;
    covey_platform::windows::process::keep_streams_from_children();
    let mut presence = Command::new(program);
    presence
        .arg("presence")
        .current_dir(program.parent().unwrap_or(program))
        .creation_flags(DETACHED_PROCESS);
    Ok(presence.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().map(drop)?)
}

pub fn remove(service: &Service) -> Result<()> {
    let manager = ServiceManager::local_computer(None::<&str>, ServiceManagerAccess::CONNECT)?;
    if manager.open_service(&service.name, ServiceAccess::QUERY_STATUS).is_err() {
        return Ok(());
    }
    let installed = manager.open_service(&service.name, ServiceAccess::DELETE | ServiceAccess::STOP);
    let installed = installed.with_context(|| format!("cannot remove the service: {NEEDS_ADMINISTRATOR}"))?;
    installed.stop().ok();
    installed.delete()?;
    let (key, name) = (wide(AT_LOGON), wide(&service.name));
    // SAFETY: the texts outlive the call.
    unsafe { RegDeleteKeyValueW(HKEY_LOCAL_MACHINE, key.as_ptr(), name.as_ptr()) };
    let program = installed_program()?;
    (service.note)(&format!("Unless another nodelet needs it, you can delete {}.", program.display()));
    Ok(())
}

/// Windows calls the service's entry with no data of ours, so that passes through these.
static STOP: OnceLock<CancellationToken> = OnceLock::new();
static STATUS: OnceLock<ServiceStatusHandle> = OnceLock::new();

define_windows_service!(entry, register);

fn register(_: Vec<OsString>) {
    let handle = |control| match control {
        ServiceControl::Stop | ServiceControl::Shutdown => {
            STOP.get().inspect(|stop| stop.cancel());
            ServiceControlHandlerResult::NoError
        }
        ServiceControl::Interrogate => ServiceControlHandlerResult::NoError,
        _ => ServiceControlHandlerResult::NotImplemented,
    };
    // Windows ignores the name of a service that has a process of its own.
    if let Ok(status) = service_control_handler::register("", handle) {
        report(STATUS.get_or_init(|| status), ServiceState::Running, ServiceExitCode::NO_ERROR);
    }
}

fn report(status: &ServiceStatusHandle, current_state: ServiceState, exit_code: ServiceExitCode) {
    let state = ServiceStatus {
        service_type: ServiceType::OWN_PROCESS,
        current_state,
        controls_accepted: ServiceControlAccept::STOP | ServiceControlAccept::SHUTDOWN,
        exit_code,
        checkpoint: 0,
        wait_hint: Duration::ZERO,
        process_id: None,
    };
    status.set_service_status(state).ok();
}

pub struct Supervision(thread::JoinHandle<()>);

impl Supervision {
    pub fn start(stop: CancellationToken) -> Self {
        STOP.get_or_init(|| stop);
        // This fails at once for a process that is no service.
        Self(thread::spawn(|| _ = service_dispatcher::start("", entry)))
    }

    /// A service has no standard error, so its error goes to the event log.
    pub fn finish(self, error: Option<String>) {
        while STATUS.get().is_none() && !self.0.is_finished() {
            thread::sleep(Duration::from_millis(1));
        }
        let Some(status) = STATUS.get() else { return };
        if let Some(error) = &error {
            let (source, text) = (wide("Covey"), wide(error));
            // SAFETY: the texts outlive the calls, and a handle that is null is refused.
            unsafe {
                let log = RegisterEventSourceW(ptr::null(), source.as_ptr());
                ReportEventW(
                    log,
                    EVENTLOG_ERROR_TYPE,
                    0,
                    1,
                    ptr::null_mut(),
                    1,
                    0,
                    &text.as_ptr(),
                    ptr::null(),
                );
            }
        }
        let code = error.map_or(ServiceExitCode::NO_ERROR, |_| ServiceExitCode::ServiceSpecific(1));
        report(status, ServiceState::Stopped, code);
    }
}

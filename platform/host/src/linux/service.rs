//! The nodelet as a systemd service, and the AppArmor profile that lets it make sandboxes.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;

use super::system::apparmor_blocks_namespaces;
pub use crate::unix::Supervision;
use crate::{
    service::Service,
    unix::{is_root, run, text},
};

const PROFILE: &str = "/etc/apparmor.d/covey";
const SYSTEM_UNITS: &str = "/etc/systemd/system";

fn systemctl() -> Command {
    let mut command = Command::new("systemctl");
    command.args((!is_root()).then_some("--user"));
    command
}

fn as_root(program: &str) -> Command {
    let mut command = Command::new(if is_root() { program } else { "sudo" });
    command.args((!is_root()).then_some(program));
    command
}

/// The unit is written to the nodelet's folder.
fn unit_file(service: &Service) -> PathBuf {
    service.folder.join(format!("{}.service", service.name))
}

fn unit(program: &str, folder: &str, dedicated: bool, system: bool) -> String {
    let quoted =
        |word: &str| format!("\"{}\"", word.replace('\\', r"\\").replace('"', "\\\"").replace('%', "%%"));
    // Weights count only among sibling cgroups, so the service goes into the root slice, beside the owner's.
    // An older systemd ignores CPUWeight=idle, and then keeps the CPUWeight=1 before it.
    let weights = if dedicated { "" } else { "Slice=-.slice\nCPUWeight=1\nCPUWeight=idle\nIOWeight=1\n" };
    format!(
        "[Unit]\nDescription=Covey nodelet\nRequiresMountsFor={} {}\n\n\
         [Service]\nExecStart={} nodelet --dir {}\nRestart=on-failure\nRestartSec=30\n\
         Delegate=yes\nKillMode=mixed\nOOMPolicy=continue\n{weights}\n\
         [Install]\nWantedBy={}.target\n",
        quoted(program),
        quoted(folder),
        quoted(program),
        quoted(folder).replace('$', "$$"),
        if system { "multi-user" } else { "default" }
    )
}

fn profile(program: &str) -> String {
    let escaped: String = program
        .chars()
        .flat_map(|c| "\\\"*?[]{}^@".contains(c).then_some('\\').into_iter().chain([c]))
        .collect();
    format!(
        "abi <abi/4.0>,\ninclude <tunables/global>\n\nprofile covey \"{escaped}\" flags=(unconfined) {{\n  userns,\n}}\n"
    )
}

/// The profile that this program needs here, unless it is installed.
fn missing_profile(service: &Service) -> Result<Option<String>> {
    if is_root() || !apparmor_blocks_namespaces() {
        return Ok(None);
    }
    let profile = profile(text(&service.program)?);
    Ok(Some(profile)
        .filter(|profile| !fs::read_to_string(PROFILE).is_ok_and(|installed| installed == *profile)))
}

/// Tells the user what the nodelet needs of an administrator, if anything.
pub fn advise(service: &Service) -> Result<()> {
    if let Some(profile) = missing_profile(service)? {
        (service.note)(&format!(
            "AppArmor blocks the user namespaces that sandboxes need. `covey join --install-service` mends that. \
             Or save this as {PROFILE}, run `sudo apparmor_parser -r {PROFILE}`, and restart the nodelet:\n\n{profile}\n\
             Or accept Landlock and seccomp alone, with sandbox = \"Landlock\" in the config."
        ));
    }
    Ok(())
}

fn install_profile(service: &Service, profile: &str) -> Result<()> {
    (service.note)(&format!("Installing {PROFILE}, which lets Covey make sandboxes."));
    let draft = tempfile::NamedTempFile::new()?;
    fs::write(&draft, profile)?;
    run(as_root("install").args(["-m", "644"]).arg(draft.path()).arg(PROFILE))?;
    run(as_root("apparmor_parser").args(["-r", PROFILE]))
}

/// The system's units are read at boot, before other file systems are mounted, so a link into the folder will not do.
fn system_copy(file: &Path) -> Option<PathBuf> {
    Some(Path::new(SYSTEM_UNITS).join(file.file_name()?)).filter(|_| is_root())
}

fn enable(file: &Path) -> Result<()> {
    let Some(copy) = system_copy(file) else { return run(systemctl().args(["enable", "--now"]).arg(file)) };
    if copy.is_symlink() {
        run(systemctl().arg("disable").args(file.file_name()))?;
    }
    run(Command::new("install").args(["-m", "644"]).arg(file).arg(&copy))?;
    run(systemctl().args(["enable", "--now"]).arg(copy))
}

/// Installs the service, and starts it.
pub fn install(service: &Service, dedicated: bool) -> Result<()> {
    if let Some(Err(error)) = missing_profile(service)?.map(|profile| install_profile(service, &profile)) {
        (service.note)(&format!("The profile is not installed: {error:#}"));
        advise(service)?;
    }
    let file = unit_file(service);
    fs::write(&file, unit(text(&service.program)?, text(&service.folder)?, dedicated, is_root()))?;
    enable(&file).inspect_err(|_| _ = fs::remove_file(&file))?;
    if !is_root() && run(Command::new("loginctl").arg("enable-linger")).is_err() {
        (service.note)(
            "The service runs only while you are logged in, until `sudo loginctl enable-linger $USER`.",
        );
    }
    Ok(())
}

/// It is no error if there is none.
pub fn remove(service: &Service) -> Result<()> {
    let file = unit_file(service);
    if file.exists() {
        if let Err(error) = run(systemctl().args(["disable", "--now"]).args(file.file_name())) {
            (service.note)(&format!("The service may still be enabled: {error:#}"));
        }
        if let Some(copy) = system_copy(&file).filter(|copy| copy.exists()) {
            fs::remove_file(copy)?;
        }
        fs::remove_file(file)?;
    }
    if Path::new(PROFILE).exists() {
        (service.note)(&format!(
            "Unless another nodelet needs it, `sudo rm {PROFILE}` removes the AppArmor profile."
        ));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_stay_text_in_the_unit_and_the_profile() {
        assert!(
            unit("/opt/my covey", r#"/a "b"\100%$HOME"#, false, true)
                .contains(r#"ExecStart="/opt/my covey" nodelet --dir "/a \"b\"\\100%%$$HOME""#)
        );
        assert!(profile("/opt/{a}*/covey").contains(r#"profile covey "/opt/\{a\}\*/covey" flags"#));
    }
}

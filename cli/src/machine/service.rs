//! The nodelet as a systemd service, and the AppArmor profile that lets it make sandboxes.

use std::{
    fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use covey_core::Digest;

use crate::{output, process};

const PROFILE: &str = "/etc/apparmor.d/covey";
const SYSTEM_UNITS: &str = "/etc/systemd/system";

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

fn run(command: &mut Command) -> Result<()> {
    let status =
        command.status().with_context(|| format!("cannot run {}", command.get_program().display()))?;
    ensure!(status.success(), "{command:?} failed ({status})");
    Ok(())
}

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

fn text(path: &Path) -> Result<&str> {
    let text = path.to_str().filter(|text| !text.contains(char::is_control));
    text.with_context(|| format!("a service cannot use the path {path:?}; choose a plainer one"))
}

/// The unit is written to the nodelet's folder. Each folder's has a name of its own.
fn unit_file(folder: &Path) -> Result<PathBuf> {
    let folder = folder.canonicalize()?;
    let is_default = covey_store::folder::state_home()
        .and_then(|home| home.join("nodelet").canonicalize())
        .is_ok_and(|it| it == folder);
    let suffix = if is_default {
        String::new()
    } else {
        format!("-{}", &Digest::of(folder.as_os_str().as_bytes()).hex()[..8])
    };
    Ok(folder.join(format!("covey-nodelet{suffix}.service")))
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
fn missing_profile() -> Result<Option<String>> {
    if is_root() || !covey_nodelet::apparmor_blocks_namespaces() {
        return Ok(None);
    }
    let profile = profile(text(&process::program()?)?);
    Ok(Some(profile)
        .filter(|profile| !fs::read_to_string(PROFILE).is_ok_and(|installed| installed == *profile)))
}

pub fn advise_on_apparmor() -> Result<()> {
    if let Some(profile) = missing_profile()? {
        output::note(&format!(
            "AppArmor blocks the user namespaces that sandboxes need. `covey join --install-service` mends that. \
             Or save this as {PROFILE}, run `sudo apparmor_parser -r {PROFILE}`, and restart the nodelet:\n\n{profile}\n\
             Or accept Landlock and seccomp alone, with sandbox = \"Landlock\" in the config."
        ));
    }
    Ok(())
}

fn install_profile(profile: &str) -> Result<()> {
    output::note(&format!("Installing {PROFILE}, which lets Covey make sandboxes."));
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

pub fn install(folder: &Path, dedicated: bool) -> Result<()> {
    if let Some(Err(error)) = missing_profile()?.map(|profile| install_profile(&profile)) {
        output::note(&format!("The profile is not installed: {}", output::describe(&error)));
        advise_on_apparmor()?;
    }
    let (file, program) = (unit_file(folder)?, process::program()?);
    fs::write(&file, unit(text(&program)?, text(&folder.canonicalize()?)?, dedicated, is_root()))?;
    if let Err(error) = enable(&file) {
        fs::remove_file(&file).ok();
        return Err(
            error.context("the machine has joined, but has no service; `covey nodelet` runs it without one")
        );
    }
    if !is_root() && run(Command::new("loginctl").arg("enable-linger")).is_err() {
        output::note(
            "The service runs only while you are logged in, until `sudo loginctl enable-linger $USER`.",
        );
    }
    output::note(&format!(
        "The service {} runs the nodelet.",
        file.file_name().unwrap_or_default().display()
    ));
    Ok(())
}

pub fn remove(folder: &Path) -> Result<()> {
    let file = unit_file(folder)?;
    if file.exists() {
        if let Err(error) = run(systemctl().args(["disable", "--now"]).args(file.file_name())) {
            output::note(&format!("The service may still be enabled: {}", output::describe(&error)));
        }
        if let Some(copy) = system_copy(&file).filter(|copy| copy.exists()) {
            fs::remove_file(copy)?;
        }
        fs::remove_file(file)?;
    }
    if Path::new(PROFILE).exists() {
        output::note(&format!(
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

use std::{
    env,
    ffi::{OsStr, OsString},
    io,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
};

use windows_sys::Win32::Foundation::{
    ERROR_BAD_EXE_FORMAT, ERROR_BAD_FORMAT, ERROR_EXE_MACHINE_TYPE_MISMATCH,
};

pub(crate) const ESSENTIAL_VARIABLES: &[&str] =
    &["SystemRoot", "SystemDrive", "windir", "ComSpec", "PATHEXT", "OS", "PROCESSOR_ARCHITECTURE"];
pub const HOME_VARIABLES: &[&str] = &["HOME", "USERPROFILE"];
pub const TEMP_VARIABLES: &[&str] = &["TMPDIR", "TMP", "TEMP"];

pub fn default_path() -> OsString {
    let root = env::var("SystemRoot").unwrap_or(r"C:\Windows".into());
    format!(r"{root}\System32;{root};{root}\System32\WindowsPowerShell\v1.0").into()
}

/// Windows ignores dots and spaces at the end of a name.
fn has_extension(name: &OsStr, extensions: &[&str]) -> bool {
    let name = name.to_string_lossy().to_ascii_lowercase();
    extensions.iter().any(|extension| name.trim_end_matches(['.', ' ']).ends_with(extension))
}

pub fn file_name(name: &OsStr) -> OsString {
    let is_whole = has_extension(name, &[".exe", ".com", ".bat", ".cmd"]);
    OsString::from_iter([name, if is_whole { "" } else { ".exe" }.as_ref()])
}

pub fn is_program(file: &Path) -> bool {
    file.is_file()
}

pub fn command(file: &Path, _name: &OsStr) -> io::Result<Command> {
    if has_extension(file.as_os_str(), &[".bat", ".cmd"]) {
        return Err(io::Error::other(
            "a batch file is not run, since cmd.exe would read its arguments as commands: use a program, or \
             powershell.exe -File",
        ));
    }
    Ok(Command::new(file))
}

/// An AppContainer may not open the device NUL, so this and [`no_output`] are pipes.
pub fn no_input() -> io::Result<Stdio> {
    Ok(io::pipe()?.0.into())
}

pub fn no_output() -> io::Result<Stdio> {
    let (mut reader, writer) = io::pipe()?;
    thread::Builder::new().spawn(move || io::copy(&mut reader, &mut io::sink()))?;
    Ok(writer.into())
}

pub fn is_wrong_format(error: &io::Error) -> bool {
    let codes = [ERROR_BAD_EXE_FORMAT, ERROR_BAD_FORMAT, ERROR_EXE_MACHINE_TYPE_MISMATCH];
    error.raw_os_error().is_some_and(|code| codes.contains(&(code as u32)))
}

/// Most users cannot make links, so this is the program's own folder.
pub fn folder_with_covey(_spare: PathBuf) -> io::Result<PathBuf> {
    Ok(env::current_exe()?.parent().ok_or(io::ErrorKind::NotFound)?.into())
}

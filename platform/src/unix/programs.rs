use std::{
    env,
    ffi::{OsStr, OsString},
    fs, io,
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

pub(crate) const ESSENTIAL_VARIABLES: &[&str] = &["LD_LIBRARY_PATH"];
/// The variables that tell a program its home folder.
pub const HOME_VARIABLES: &[&str] = &["HOME"];
/// The variables that tell a program its folder for temporary files.
pub const TEMP_VARIABLES: &[&str] = &["TMPDIR"];

/// The `PATH` of a program that has none of its user's.
pub fn default_path() -> OsString {
    "/usr/local/bin:/usr/bin:/bin".into()
}

/// The file that a command's name stands for.
pub fn file_name(name: &OsStr) -> OsString {
    name.into()
}

pub fn is_program(file: &Path) -> bool {
    file.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
}

/// A command that gives each argument to the program whole. The program is told that it was called `name`.
pub fn command(file: &Path, name: &OsStr) -> io::Result<Command> {
    let mut command = Command::new(file);
    command.arg0(name);
    Ok(command)
}

/// A standard input that is empty.
pub fn no_input() -> io::Result<Stdio> {
    Ok(Stdio::null())
}

/// A stream whose data is thrown away.
pub fn no_output() -> io::Result<Stdio> {
    Ok(Stdio::null())
}

/// Whether a start has failed because the file is no program for this machine.
pub fn is_wrong_format(error: &io::Error) -> bool {
    error.raw_os_error() == Some(libc::ENOEXEC)
}

/// A folder for `PATH`, in which the running program is called `covey`. `spare` may be made for that.
pub fn folder_with_covey(spare: PathBuf) -> io::Result<PathBuf> {
    fs::create_dir_all(&spare)?;
    std::os::unix::fs::symlink(env::current_exe()?, spare.join("covey")).ok();
    Ok(spare)
}

//! What an attempt's program is started with: its file, its arguments, its environment and its input.

use std::{
    collections::BTreeMap,
    env,
    ffi::{OsStr, OsString},
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
    thread,
};

use covey_platform::{PLATFORM, calls::Listener, names, programs};
use covey_proto::{
    CALLS_VARIABLE, CHECKPOINT_VARIABLE, GPU_LIBRARIES, GPU_PROGRAMS, PARENT_SPACE_VARIABLE,
    v1::{self, open::Operation},
};
use covey_sdk::host::Launcher;
use covey_tasks::programs::{HEAD_BYTES, platform};
use covey_wasi::Setting;

use crate::{
    Reach, Step,
    attempt::{Attempt, CHECKPOINT, HOME},
    built_in::BuiltIn,
    calls::Calls,
    handle::AttemptHandle,
    paths,
    watch::{self, Ended},
};

/// The name of the attempt's folder through which its programs call the worker.
const CALLS: &str = "calls";
/// A WebAssembly program has its task's folder as `/`, and these beside its files.
const WASI_TMP: &str = "/.covey/tmp";
const WASI_CHECKPOINT: &str = "/.covey/checkpoint";

pub(crate) struct Invocation<'a>(pub &'a Attempt<'a>);

impl Invocation<'_> {
    fn expand(&self, template: &str) -> OsString {
        names::from_bytes(&self.0.point.expand(template))
    }

    /// The user's variables in the embedded mode, then the image's, then the attempt's `places`, then the step's own. A later one wins.
    fn environment(&self, places: Vec<(&str, PathBuf)>) -> impl Iterator<Item = (OsString, OsString)> {
        let recipe = &self.0.step.recipe;
        // Windows has variables of its own whose names start with =.
        let entries = recipe
            .inherited
            .iter()
            .map(|it| &it[..])
            .chain(recipe.image_variables.iter().map(String::as_bytes));
        let inherited = entries.filter_map(|entry| {
            let (name, value) =
                entry.split_at(entry.iter().position(|byte| *byte == b'=').filter(|at| *at > 0)?);
            Some((names::from_bytes(name), names::from_bytes(&value[1..])))
        });
        let own = recipe.env.iter().map(|(name, value)| (name.into(), self.expand(value)));
        let index = ("COVEY_INDEX".into(), (self.0.point.task + 1).to_string().into());
        inherited
            .chain(places.into_iter().map(|(name, path)| (name.into(), path.into())))
            .chain(own)
            .chain([index])
            .chain(
                recipe
                    .stateful
                    .then(|| (PARENT_SPACE_VARIABLE.into(), self.0.assignment.parent_space.clone().into())),
            )
    }

    fn stdin(&self) -> io::Result<Option<File>> {
        let Step { recipe, inputs, .. } = self.0.step;
        if recipe.stdin.is_empty() {
            let parts = &self.0.assignment.stdin;
            return (!parts.is_empty()).then(|| inputs.concatenate(parts)).transpose();
        }
        let path = self.0.provided(&recipe.stdin)?;
        let mut files = Vec::from_iter(self.0.files.under(&path));
        files.sort_by_cached_key(|file| paths::natural_order(&file.path));
        inputs.concatenate(files.into_iter().flat_map(|file| &file.data)).map(Some)
    }

    pub fn command(&self) -> io::Result<Command> {
        let Attempt { step: Step { recipe, inputs, .. }, root, folder, .. } = self.0;
        let variable = |names: &[&str]| {
            Some(self.environment(Vec::new()).filter(|it| names.iter().any(|name| it.0 == *name)).last()?.1)
        };
        let mut path = variable(&["PATH", "Path"])
            .or_else(|| env::var_os("PATH"))
            .unwrap_or_else(programs::default_path);
        // On the user's own machine, the driver's files are where they always are, unless an image hides them.
        let has_driver_folder = recipe.gpus.is_some() && recipe.inherited.is_empty();
        if has_driver_folder {
            path.push(format!(":{GPU_PROGRAMS}"));
        }
        if recipe.stateful {
            let tools = programs::folder_with_covey(root.join("bin"))?;
            path = env::join_paths([tools].into_iter().chain(env::split_paths(&path)))
                .map_err(io::Error::other)?;
        }
        let mut words = recipe.command.iter().map(|word| self.expand(word));
        let mut command = if recipe.code.is_empty() {
            let name = words.next().unwrap_or_default();
            match (recipe.has_image, &recipe.local_image[..]) {
                (false, _) => programs::command(&self.find(&name, &path)?, &name)?,
                // The program is looked for once the process is inside the image.
                (true, []) => Command::new(name),
                (true, image) => {
                    let mut helper = Command::new(env::current_exe()?);
                    helper.env_clear().arg("enter-image").args(recipe.gpus.as_ref().map(|_| "--gpus"));
                    helper.arg("--").arg(names::from_bytes(image)).arg(root).arg(name);
                    helper
                }
            }
        } else {
            Command::new(inputs.program(&recipe.code)?)
        };
        let homes = programs::HOME_VARIABLES.iter().filter(|_| self.0.has_own_home());
        let mut places = vec![("PWD", folder.clone())];
        places.extend(programs::TEMP_VARIABLES.iter().map(|name| (*name, self.0.tmp())));
        places.extend(homes.map(|name| (*name, root.join(HOME))));
        command.args(words).current_dir(folder).envs(self.environment(places)).env("PATH", path);
        if has_driver_folder {
            let earlier = variable(&["LD_LIBRARY_PATH"]).into_iter().flat_map(|it| [it, ":".into()]);
            command.env("LD_LIBRARY_PATH", OsString::from_iter(earlier.chain([GPU_LIBRARIES.into()])));
        }
        if recipe.stateful {
            command.env(CHECKPOINT_VARIABLE, root.join(CHECKPOINT)).env(CALLS_VARIABLE, root.join(CALLS));
        }
        command.stdin(self.stdin()?.map_or_else(programs::no_input, |file| Ok(file.into()))?);
        Ok(command)
    }

    pub fn wasi_setting(&self) -> io::Result<Setting> {
        let Attempt { step: Step { recipe, .. }, root, folder, point, .. } = self.0;
        let mut folders = vec![(folder.clone(), "/"), (self.0.tmp(), WASI_TMP)];
        let mut places = vec![("PWD", "/".into()), ("HOME", WASI_TMP.into()), ("TMPDIR", WASI_TMP.into())];
        if recipe.stateful {
            folders.push((root.join(CHECKPOINT), WASI_CHECKPOINT));
            places.extend([(CHECKPOINT_VARIABLE, WASI_CHECKPOINT.into()), (CALLS_VARIABLE, "/".into())]);
        }
        let args = recipe
            .command
            .iter()
            .map(|word| point.expand(word))
            .chain(self.0.assignment.args.iter().map(|arg| arg.to_vec()));
        let not_text = |arg: std::string::FromUtf8Error| {
            io::Error::other(format!(
                "the argument {} is not UTF-8, which WASI needs",
                paths::show(arg.as_bytes())
            ))
        };
        let args =
            [b"program".into()].into_iter().chain(args).map(|arg| String::from_utf8(arg).map_err(not_text));
        let env = self
            .environment(places)
            .map(|(name, value)| (name.to_string_lossy().into(), value.to_string_lossy().into()));
        Ok(Setting {
            args: args.collect::<io::Result<_>>()?,
            env: BTreeMap::from_iter(env).into_iter().collect(),
            folders,
            stdin: self.stdin()?,
            memory_limit: recipe.memory_limit,
        })
    }

    /// Runs a command to its end, and serves its calls meanwhile.
    pub fn run(
        &self,
        command: Command,
        reach: &Reach,
        handle: &AttemptHandle,
        calls: Option<&Calls>,
    ) -> io::Result<Ended> {
        let program = PathBuf::from(command.get_program());
        let run = || {
            watch::run(self.0.step, command, reach, handle).map_err(|error| match error.kind() {
                io::ErrorKind::NotFound if self.0.step.recipe.has_image => io::Error::other(format!(
                    "its environment has no program {}, or lacks the interpreter for it",
                    paths::show(program.as_os_str().as_encoded_bytes())
                )),
                _ => cannot_start(&program, &error),
            })
        };
        let Some(calls) = calls else { return run() };
        let folder = self.0.root.join(CALLS);
        let listener = fs::create_dir(&folder).and_then(|()| Listener::bind(&folder))?;
        let waker = listener.waker()?;
        thread::scope(|scope| {
            thread::Builder::new().spawn_scoped(scope, || calls.serve(listener))?;
            let ended = run();
            waker.wake().and(ended)
        })
    }

    pub fn application(&self, built_in: &Arc<BuiltIn>) -> io::Result<Command> {
        let recipe = &self.0.step.recipe;
        let operation = Some(Operation::Whole(names::path_bytes(self.0.file()).into()));
        let socket =
            built_in.connect(v1::Open { params: recipe.params.clone(), operation, ..Default::default() })?;
        let mut command = Command::new(env::current_exe()?);
        command.args(Launcher::args(&recipe.application)).stdin(socket);
        Ok(command)
    }

    /// With a whole path, the standard library starts a program without copying this process.
    fn find(&self, name: &OsStr, path: &OsStr) -> io::Result<PathBuf> {
        if names::path_bytes(name).contains(&b'/') {
            return Ok(self.0.folder.join(name));
        }
        let (file, is_program) = (programs::file_name(name), |file: &PathBuf| programs::is_program(file));
        env::split_paths(path)
            .map(|folder| self.0.folder.join(folder).join(&file))
            .find(is_program)
            .ok_or_else(|| {
                let hint = if name.as_encoded_bytes().contains(&b' ') {
                    "; no shell reads the command, so use sh -c"
                } else if name == "covey" {
                    "; a task has it only in a job with --space or --checkpoint"
                } else {
                    ""
                };
                io::Error::other(format!(
                    "there is no program {} on the peer's PATH{hint}",
                    paths::show(name.as_encoded_bytes())
                ))
            })
    }
}

fn cannot_start(program: &Path, error: &io::Error) -> io::Error {
    let mut start = Vec::new();
    File::open(program).and_then(|file| file.take(HEAD_BYTES as u64).read_to_end(&mut start)).ok();
    let interpreter = start.strip_prefix(b"#!").and_then(|rest| rest.split(|byte| *byte == b'\n').next());
    let why = match interpreter {
        Some([.., b'\r']) => "it has Windows line ends, so save it with LF".into(),
        Some(line) if error.kind() == io::ErrorKind::NotFound => {
            format!("its interpreter {} is missing", paths::show(line))
        }
        _ if error.kind() == io::ErrorKind::PermissionDenied => "it is not executable".into(),
        _ if start.starts_with("\u{feff}#!".as_bytes()) => {
            "it starts with a byte-order mark, so save it without".into()
        }
        None if programs::is_wrong_format(error) => match platform(&start) {
            Some(other) if other != PLATFORM => {
                format!("it is built for {other}, and this machine is {PLATFORM}")
            }
            _ => "it is no program for this machine, and a script must start with a line such as #!/bin/sh"
                .into(),
        },
        _ => error.to_string(),
    };
    io::Error::other(format!(
        "cannot run {}: {why}",
        paths::show(program.file_name().unwrap_or_default().as_encoded_bytes())
    ))
}

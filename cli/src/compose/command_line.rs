//! A job from the command line.

use std::{
    io::Read,
    path::{Component, Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use covey_api::{GridJob, GridJobSpec, Parameter, Platform, Redundancy, Step, access::resource_name};
use covey_client::gridjob::bundle::{Bundle, inside};
use covey_jobs::MAX_LINES_BYTES;
use covey_platform::names::path_bytes;
use covey_tasks::{
    programs::WINDOWS,
    sweep::{FILE, LINE, placeholders},
};

use super::environments;
use crate::{flags::pair, gridjob::Draft, input, matching, output};

const LINES: &str = ".covey/lines";
const ROWS: &str = ".covey/rows";
const COLLECTED: &str = ".covey/stdout";
/// A program in one of these folders is not uploaded, since a task's sandbox shows the peer's own.
const SYSTEM: [&str; 4] = ["/usr", "/bin", "/sbin", r"C:\Windows"];

#[derive(clap::Args)]
#[group(id = "flags")]
#[command(next_help_heading = "Tasks")]
pub struct TaskFlags {
    /// The program and its arguments, which no shell reads. {} is a task's line, file or value
    #[arg(trailing_var_arg = true)]
    command: Vec<String>,
    /// The program, built for another platform or as WebAssembly. A task gets the build for its peer
    #[arg(long, value_name = "FILE")]
    build: Vec<String>,
    /// Run only on peers of this platform, such as windows/amd64 [default: those that the program's file runs on]
    #[arg(long, value_parser = platform)]
    platform: Option<Platform>,
    /// A task for each line of this file. - is standard input
    #[arg(long, value_name = "FILE")]
    each_line: Option<PathBuf>,
    /// A task for each row of this CSV or TSV file. {COLUMN} is the row's value in that column
    #[arg(long, value_name = "FILE")]
    each_row: Option<PathBuf>,
    /// A task for each file that matches
    #[arg(long, value_name = "GLOB", num_args = 1..)]
    each: Vec<String>,
    /// A task for each value, as {NAME}. Several sweeps give a task for each combination
    #[arg(long, value_name = "NAME=A,B", value_parser = pair)]
    param: Vec<(String, String)>,
    /// A task for each number from 1 to N, or in ranges such as 0-100:5,200
    #[arg(long, value_name = "N")]
    array: Option<String>,
    /// A file or a folder that each task gets, in a folder of its own
    #[arg(long, value_name = "PATH")]
    input: Vec<String>,
    /// A file or a folder that each task writes, and that comes back
    #[arg(long, value_name = "PATH")]
    output: Vec<String>,
    /// A shell command that then reads all the tasks' output, in their order. What it prints comes back
    #[arg(long, value_name = "SCRIPT", conflicts_with = "stop_codes")]
    collect: Option<String>,
    /// Set a variable for the tasks
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair)]
    env: Vec<(String, String)>,
    /// Run the tasks in this OCI image: REGISTRY/NAME:TAG, or ./FILE from `docker save`
    #[arg(long, value_name = "IMAGE", conflicts_with = "python_env")]
    image: Option<String>,
    /// Give the tasks this virtualenv or conda prefix, with its Python
    #[arg(long, value_name = "DIR")]
    python_env: Option<String>,
    /// Kill a task that runs longer, such as 90s or 2h
    #[arg(long, value_name = "DURATION", value_parser = crate::flags::duration)]
    timeout: Option<Duration>,
    /// Kill a task that has more memory, such as 2Gi
    #[arg(long, value_name = "BYTES", value_parser = quantity)]
    memory_limit: Option<String>,
    /// Run a task that fails up to N more times
    #[arg(long, value_name = "N", default_value_t = 0)]
    retries: u8,
    /// The exit codes of success [default: 0]
    #[arg(long, value_name = "CODES", value_delimiter = ',')]
    success_codes: Vec<u8>,
    /// Exit codes with which a task succeeds and ends the whole job
    #[arg(long, value_name = "CODES", value_delimiter = ',')]
    stop_codes: Vec<u8>,
    /// Run each task on N peers, and accept it when a majority's outputs agree
    #[arg(long, value_name = "N")]
    redundancy: Option<u8>,
    /// Let tasks save $COVEY_CHECKPOINT with `covey checkpoint`
    #[arg(long)]
    checkpoint: bool,
    /// Let tasks use `covey space`
    #[arg(long)]
    space: bool,
    /// The cores that each task needs [default: 1]
    #[arg(long, value_name = "N")]
    cores: Option<u16>,
    /// The memory that each task needs, such as 32Gi
    #[arg(long, value_name = "BYTES", value_parser = quantity)]
    memory: Option<String>,
    /// The GPUs that each task gets for itself
    #[arg(long, value_name = "N")]
    gpus: Option<u8>,
    /// Words from the name of their model, such as A100
    #[arg(long, value_name = "NAME")]
    gpu_model: Option<String>,
    /// The memory that each of them must have, such as 24Gi
    #[arg(long, value_name = "BYTES", value_parser = quantity)]
    gpu_memory: Option<String>,
    /// Run only on peers with this label
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair)]
    label: Vec<(String, String)>,
    /// Ask for the peer's network
    #[arg(long)]
    network: bool,
    /// Ask to read a folder of the peer's
    #[arg(long, value_name = "DIR")]
    host_folder: Vec<String>,
}

/// Checks a size, and spells it as resources do: `2 GiB` becomes `2Gi`.
fn quantity(text: &str) -> Result<String> {
    covey_core::quantity::parse(text)?;
    Ok(text.replace(' ', "").trim_end_matches('B').into())
}

fn platform(name: &str) -> Result<Platform> {
    let known = "linux/amd64, linux/arm64, windows/amd64, darwin/amd64, darwin/arm64, wasi or any";
    ensure!(Platform::named(name).name() == name, "write {known}");
    Ok(Platform::named(name))
}

fn is_webassembly(path: &Path) -> bool {
    let mut start = Vec::new();
    path.is_file().then(|| std::fs::File::open(path).and_then(|file| file.take(8).read_to_end(&mut start)));
    covey_tasks::programs::platform(&start) == Some(covey_proto::WASI)
        || path.is_file() && path.extension().is_some_and(|it| it == "wasm")
}

/// A path of this machine's, as a job spells it.
fn with_slashes(path: &str) -> String {
    String::from_utf8_lossy(&path_bytes(path)).into()
}

fn inside_text(path: &str) -> String {
    String::from_utf8_lossy(&inside(&path_bytes(path))).into()
}

/// Makes a file of lines or rows one of the job's, and returns its name there.
fn add_list(file: &Path, name: &str, bundle: &mut Bundle) -> Result<String> {
    let mut text = Vec::new();
    let read = input::open(file).and_then(|it| Ok(it.take(MAX_LINES_BYTES + 1).read_to_end(&mut text)?));
    ensure!(
        read.with_context(|| input::name(file))? as u64 <= MAX_LINES_BYTES,
        "the limit is {} MiB of lines",
        MAX_LINES_BYTES >> 20
    );
    bundle.add_bytes(name.as_bytes(), text, false)?;
    Ok(name.into())
}

impl TaskFlags {
    pub fn draft(&self, on_grid: bool) -> Result<Draft> {
        let (in_place, mut bundle) =
            (!on_grid && self.input.is_empty() && self.output.is_empty(), Bundle::default());
        self.check_common_mistakes()?;
        ensure!(
            on_grid || self.collect.is_none() || covey_platform::PLATFORM != WINDOWS,
            "--collect needs sh, which Windows lacks: add --keep-order, and pipe the output to your program"
        );
        let mut step = self.step();
        step.each_line =
            self.each_line.as_ref().map(|file| add_list(file, LINES, &mut bundle)).transpose()?;
        step.each_row = self.each_row.as_ref().map(|file| add_list(file, ROWS, &mut bundle)).transpose()?;
        let program = Path::new(&self.command[0]);
        // The hub must check WebAssembly, and choose between builds.
        if !in_place || is_webassembly(program) || !self.build.is_empty() {
            self.add_programs(&mut step, &mut bundle)?;
        }
        step.each_file = self.add_swept_files(&mut bundle, in_place)?;
        for input in &self.input {
            ensure!(
                !inside_text(input).is_empty(),
                "--input takes a file or a folder by its name, not {input:?}"
            );
            environments::check_input(input.as_ref())?;
            bundle.add_path(&inside(&path_bytes(input)), input.as_ref(), false)?;
            step.inputs.push(inside_text(input));
            if Path::new(input).has_root() || with_slashes(input) != *input || input.contains("..") {
                step.command[1..]
                    .iter_mut()
                    .filter(|word| *word == input)
                    .for_each(|word| *word = inside_text(input));
            }
        }
        // As in GNU parallel, a line or a file that the command does not name is its last argument.
        for name in [(LINE, self.each_line.is_some()), (FILE, !self.each.is_empty())]
            .iter()
            .filter(|it| it.1)
            .map(|it| it.0)
        {
            let texts = step.command.iter().chain(step.env.values());
            if !texts.into_iter().any(|text| placeholders(text, &[name]).any(|(_, used)| used != "index")) {
                step.command.push(format!("{{{name}}}"));
            }
        }
        let mut steps = vec![step];
        if let Some(script) = &self.collect {
            let mut collector = Step::default();
            (steps[0].name, steps[0].stdout) = (Some("tasks".into()), Some(COLLECTED.into()));
            (collector.name, collector.stdin) = (Some("collect".into()), Some(COLLECTED.into()));
            (collector.command, collector.env) =
                (vec!["sh".into(), "-c".into(), script.clone()], steps[0].env.clone());
            collector.inputs = self.input.iter().map(|input| inside_text(input)).collect();
            (collector.image, collector.python_env) = (self.image.clone(), self.python_env.clone());
            steps.push(collector);
        }
        let mut job = GridJob::new("", GridJobSpec::new(steps));
        let stem = program.file_prefix().unwrap_or_default().to_string_lossy();
        (job.metadata.name, job.metadata.generate_name) = (None, Some(resource_name(&stem, "run") + "-"));
        let mut draft = Draft { job, bundle, in_place };
        environments::add(&mut draft, "".as_ref(), on_grid).map(|()| draft)
    }

    /// Catches commands that would run, but not as the user meant.
    fn check_common_mistakes(&self) -> Result<()> {
        ensure!(!self.command.is_empty(), "--each takes all the words after it: write -- before the command");
        let has = |word: &str| self.command.iter().any(|it| it == word);
        ensure!(
            !has(":::") && !has("::::"),
            "for GNU parallel's `::: a b`, write `--param x=a,b` or `--each-line FILE` before the command"
        );
        let lists = self.each_line.is_some() || !self.each.is_empty();
        if has("{}") && !lists && self.each_row.is_none() && self.array.is_none() && self.param.is_empty() {
            output::note(
                "Without a sweep, {} is only text. `--each-line -` makes a task of each line of standard input.",
            );
        }
        let texts = self
            .command
            .iter()
            .chain(&self.output)
            .chain(&self.input)
            .chain(self.env.iter().map(|(_, value)| value));
        for (place, (name, _)) in self.param.iter().enumerate() {
            let is_main = !lists && place + 1 == self.param.len();
            let uses = |text: &String| {
                placeholders(text, &[name]).any(|(_, used)| used == name || is_main && used != "index")
            };
            if !texts.clone().any(uses) {
                output::note(&format!("Nothing uses the parameter {name}: write {{{name}}} in the command."));
            }
        }
        Ok(())
    }

    fn step(&self) -> Step {
        let (mut step, codes) =
            (Step::default(), |codes: &[u8]| codes.iter().copied().map(i32::from).collect());
        step.array = self.array.as_ref().and_then(|count| count.parse().ok());
        step.array_range = self.array.clone().filter(|_| step.array.is_none());
        (step.command, step.outputs) =
            (self.command.clone(), self.output.iter().map(|it| with_slashes(it)).collect());
        for (name, values) in &self.param {
            let mut parameter = Parameter::default();
            (parameter.name, parameter.values) = (name.clone(), values.split(',').map(Into::into).collect());
            step.params.push(parameter);
        }
        (step.env, step.network, step.host_folders) =
            (self.env.iter().cloned().collect(), self.network, self.host_folder.clone());
        (step.timeout_seconds, step.memory_limit) =
            (self.timeout.map(|it| it.as_secs_f64()), self.memory_limit.clone());
        (step.retries, step.success_codes, step.stop_codes) =
            (self.retries.into(), codes(&self.success_codes), codes(&self.stop_codes));
        step.redundancy = self.redundancy.map(|runs| {
            let mut redundancy = Redundancy::default();
            redundancy.runs = runs.into();
            redundancy
        });
        (step.checkpoint, step.space) = (self.checkpoint, self.space);
        (step.needs.cores, step.needs.memory) = (self.cores.map(Into::into), self.memory.clone());
        (step.image, step.python_env) = (self.image.clone(), self.python_env.clone());
        (step.needs.gpus, step.needs.gpu_model, step.needs.gpu_memory) =
            (self.gpus.map(Into::into), self.gpu_model.clone(), self.gpu_memory.clone());
        step.needs.platform = self.platform.unwrap_or_default();
        step.needs.labels = self.label.iter().cloned().collect();
        step
    }

    /// Adds the program, or each value of the parameter that stands for it, unless the peer has its own.
    fn add_programs(&self, step: &mut Step, bundle: &mut Bundle) -> Result<()> {
        let parameter = step.params.iter_mut().find(|it| self.command[0] == format!("{{{}}}", it.name));
        for name in parameter.map_or(&mut step.command[..1], |it| &mut it.values) {
            let (program, lent) = (Path::new(name), self.host_folder.iter().map(String::as_str));
            let is_the_peers = SYSTEM.into_iter().chain(lent).any(|folder| program.starts_with(folder));
            let is_the_images = self.image.is_some() && program.has_root();
            let is_path = path_bytes(program).contains(&b'/') || is_webassembly(program);
            // A program of the Python environment's is on the tasks' PATH.
            let folder = program.parent().and_then(|it| it.canonicalize().ok());
            if folder.is_some()
                && folder
                    == self.python_env.as_ref().and_then(|it| Path::new(it).join("bin").canonicalize().ok())
            {
                *name = program.file_name().unwrap_or_default().to_string_lossy().into();
            } else if is_path && program.is_file() && !is_the_peers && !is_the_images {
                bundle.add_path(&inside(&path_bytes(program)), program, false)?;
                *name = format!("./{}", inside_text(name));
            }
        }
        for build in &self.build {
            bundle.add_path(&inside(&path_bytes(build)), build.as_ref(), true)?;
            step.builds.push(inside_text(build));
        }
        Ok(())
    }

    /// Adds the files that `--each` matches, and returns the patterns for the step's `eachFile`.
    fn add_swept_files(&self, bundle: &mut Bundle, in_place: bool) -> Result<Vec<String>> {
        let mut patterns = Vec::new();
        for pattern in &self.each {
            // A shell may have matched it already.
            let is_literal = Path::new(pattern).exists();
            let matched = match is_literal {
                true => vec![pattern.into()],
                false => matching::find(pattern).with_context(|| format!("--each {pattern:?}"))?,
            };
            let matched =
                Vec::<PathBuf>::from_iter(matched.into_iter().filter(|path| in_place || !path.is_dir()));
            ensure!(!matched.is_empty(), "no file matches {pattern:?}");
            for path in matched {
                match in_place {
                    true => self.list_in_place(&path, bundle)?,
                    false => bundle.add_path(&inside(&path_bytes(&path)), &path, false)?,
                }
            }
            patterns.push(if is_literal {
                glob::Pattern::escape(&inside_text(pattern))
            } else {
                inside_text(pattern)
            });
        }
        patterns.truncate(if in_place { 1 } else { usize::MAX });
        Ok(patterns)
    }

    /// Lists a swept file without its content, which tells it from the job's programs.
    fn list_in_place(&self, path: &Path, bundle: &mut Bundle) -> Result<()> {
        let is_outside = path.has_root() || path.components().any(|part| part == Component::ParentDir);
        ensure!(
            !is_outside || !is_webassembly(self.command[0].as_ref()),
            "a WebAssembly program sees only the current folder: give {} by a path below that, or add --input {0}",
            path.display()
        );
        let mut name = path_bytes(path);
        // A program that the pattern matches needs a second entry, under another spelling.
        if bundle.files.get(&name[..]).is_some_and(|program| program.data.is_some()) {
            name.splice(..0, *b"./");
        }
        bundle.add_in_place(name.into());
        Ok(())
    }
}

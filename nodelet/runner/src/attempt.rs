//! One attempt of a task: stage its inputs, run its command, and gather what it wrote.

use std::{
    borrow::Cow,
    fs::{self, File},
    io,
    path::PathBuf,
    sync::Arc,
};

use covey_core::quantity::describe;
use covey_platform::{attempts::Ending, names};
use covey_proto::{
    WRONG_RESULT_CODE,
    v1::{self, Verdict},
};

use crate::{
    Reach, Step,
    built_in::BuiltIn,
    calls::Calls,
    file_tree::FileTree,
    gather::Gatherer,
    handle::{AttemptHandle, Stop},
    host::LostBlob,
    inputs::{Placing, Spellings, place_of},
    invocation::Invocation,
    is_machines_fault, paths, reuse,
    sweep::{FILE, Point},
    wasi,
    watch::Ended,
};

/// The names of an attempt's own `HOME` and `TMPDIR`.
pub(crate) const HOME: &str = "home";
const TMP: &str = "tmp";
/// The name of the folder that it checkpoints.
pub(crate) const CHECKPOINT: &str = "checkpoint";

pub(crate) enum Outcome {
    Ended(Box<v1::Ending>),
    /// It was stopped through no fault of its own.
    Evicted,
    Declined,
    /// The machine has no room for it, or cannot have its files.
    Unfit(String),
}

pub(crate) struct Attempt<'a> {
    pub step: &'a Step,
    pub point: Point<'a>,
    /// Holds all that it has of its own.
    pub root: PathBuf,
    /// Where its command runs.
    pub folder: PathBuf,
    pub files: Cow<'a, FileTree>,
    pub assignment: &'a v1::TaskAssignment,
}

pub(crate) fn run(
    step: &Step,
    assignment: &v1::TaskAssignment,
    handle: &Arc<AttemptHandle>,
    built_in: Option<&Arc<BuiltIn>>,
) -> Outcome {
    let attempt = Attempt::new(step, assignment);
    let mut ending = v1::Ending::default();
    let key = reuse::key(&attempt).unwrap_or_default();
    let performed = match step.reusable.find(&key) {
        Some(earlier) => Ok(Ok(earlier)),
        None => attempt.perform(handle, built_in, &mut ending),
    };
    let record = performed.unwrap_or_else(|error| {
        if is_machines_fault(&error) {
            return Err(Outcome::Unfit(error.to_string()));
        }
        ending.lacks_input = error.get_ref().is_some_and(|cause| cause.is::<LostBlob>());
        Ok(v1::Record { verdict: Verdict::Failed.into(), remark: error.to_string(), ..Default::default() })
    });
    covey_platform::files::remove_all(&attempt.root).ok();
    match record {
        Ok(record) => {
            ending.is_wrong = built_in.is_some() && record.exit_code == Some(WRONG_RESULT_CODE);
            ending.record =
                Some(v1::Record { task: assignment.task, attempt: assignment.attempt, key, ..record });
            Outcome::Ended(ending.into())
        }
        Err(outcome) => outcome,
    }
}

fn during(calls: Option<&Calls>, program: impl FnOnce() -> io::Result<Ended>) -> io::Result<Ended> {
    match calls {
        Some(calls) => calls.during(program),
        None => program(),
    }
}

impl<'a> Attempt<'a> {
    pub fn new(step: &'a Step, assignment: &'a v1::TaskAssignment) -> Self {
        let (root, recipe) = (step.scratch.join(format!("{:x}", assignment.attempt)), &step.recipe);
        let folder = match &recipe.folder[..] {
            [] => root.join("task"),
            given => names::from_bytes(given).into(),
        };
        let point = step.sweep.point(assignment.task);
        let mut attempt = Self { step, point, root, folder, files: Cow::Borrowed(&step.files), assignment };
        if !step.by_task.is_empty() {
            let read = attempt.inputs().chain([recipe.stdin.as_str()]).flat_map(|input| attempt.path(input));
            let mut files = step.files.part(&Vec::from_iter(read));
            let origins = recipe.origins.iter().filter(|origin| step.by_task.contains(&origin.step));
            files.overlay(origins, assignment.sources.clone());
            attempt.files = Cow::Owned(files);
        }
        attempt
    }

    /// An error is a failure of the task.
    fn perform(
        &self,
        handle: &Arc<AttemptHandle>,
        built_in: Option<&Arc<BuiltIn>>,
        ending: &mut v1::Ending,
    ) -> io::Result<Result<v1::Record, Outcome>> {
        let (assignment, mut calls) = (self.assignment, None);
        if self.step.recipe.stateful {
            let first = *ending.token.insert(v1::FencingToken {
                attempt: assignment.attempt,
                task: assignment.task,
                calls: 1,
                ..Default::default()
            });
            calls = Calls::begin(
                self.step,
                handle,
                v1::FencingToken { calls: 0, ..first },
                self.root.join(CHECKPOINT),
            )?;
            let Some(calls) = &calls else { return Ok(Err(Outcome::Declined)) };
            ending.token = Some(calls.token());
        }
        let (mut reach, mut loan) = (self.stage()?, None);
        if let Some(needs) = &self.step.recipe.gpus {
            let Some(lent) = self.step.host.borrow_gpus(needs, || handle.reason().is_none())? else {
                return Ok(Err(Outcome::Evicted));
            };
            reach.devices = loan.insert(lent).gpus.devices.iter().map(Into::into).collect();
        }
        let ended = match &self.step.wasi {
            Some(program) => {
                let program = program.as_ref().map_err(|why| io::Error::other(why.clone()))?;
                let setting = Invocation(self).wasi_setting()?;
                during(calls.as_ref(), || {
                    wasi::run_attempt(self.step, program, setting, handle, calls.as_ref())
                })
            }
            None => {
                let mut command = built_in
                    .map_or_else(|| Invocation(self).command(), |it| Invocation(self).application(it))?;
                command.args(assignment.args.iter().map(|arg| names::from_bytes(arg)));
                command.envs(loan.as_ref().map(|loan| ("CUDA_VISIBLE_DEVICES", loan.gpus.ids.join(","))));
                during(calls.as_ref(), || Invocation(self).run(command, &reach, handle, calls.as_ref()))
            }
        };
        ending.token = calls.map(|calls| calls.token());
        match ended? {
            Ended { stop: Some(Stop::Warned | Stop::Dropped), .. } => Ok(Err(Outcome::Evicted)),
            Ended { stop: Some(Stop::HandedOver), wall, ending: Ending { cpu, .. }, .. } => {
                // Without its input at the hub, the task can only start again.
                let Ok(input) = self.store_file() else { return Ok(Err(Outcome::Evicted)) };
                ending.handover =
                    Some(v1::Handover { input: Some(input), items: built_in.and_then(|it| it.take_items()) });
                let [wall_micros, cpu_micros] = [wall, cpu].map(|time| time.as_micros() as u64);
                Ok(Ok(v1::Record { wall_micros, cpu_micros, ..Default::default() }))
            }
            ended => self.record(ended).map(Ok),
        }
    }

    fn path(&self, template: &str) -> io::Result<Vec<u8>> {
        paths::clean(&self.point.expand(template)).map_err(io::Error::other)
    }

    /// The path of an input, if something provides it. A sweep of no tasks provides an empty folder.
    pub fn provided(&self, input: &str) -> io::Result<Vec<u8>> {
        let path = self.path(input)?;
        let mut outputs = self.step.recipe.origins.iter().flat_map(|origin| &origin.replaces);
        if self.files.under(&path).next().is_none() && !outputs.any(|output| output.as_bytes() == path) {
            return Err(io::Error::other(format!("nothing provides the input {}", paths::show(&path))));
        }
        if let Some(clash) = self.files.clash_under(&path) {
            return Err(io::Error::other(format!(
                "two earlier tasks both wrote {}: put {{index}} in its name",
                paths::show(clash)
            )));
        }
        Ok(path)
    }

    /// The paths that it reads in its folder, with their placeholders.
    pub fn inputs(&self) -> impl Iterator<Item = &str> {
        let own = self.point.swept(FILE).map(|_| "{file}");
        own.into_iter().chain(self.step.recipe.inputs.iter().map(String::as_str))
    }

    /// Makes the attempt's folders, and puts its inputs there.
    pub fn stage(&self) -> io::Result<Reach> {
        let Step { recipe, inputs, .. } = self.step;
        let (own, tmp) = (self.root.clone(), self.tmp());
        let mut reach =
            Reach { own, tmp, readable: inputs.folder.clone(), shared: Vec::new(), devices: Vec::new() };
        if recipe.application.is_empty() {
            fs::create_dir_all(&self.root)?;
        }
        if recipe.application.is_empty() && reach.tmp != self.root {
            fs::create_dir(&reach.tmp)?;
        }
        if self.has_own_home() {
            fs::create_dir(self.root.join(HOME))?;
        }
        if !recipe.folder.is_empty() {
            return Ok(reach);
        }
        fs::create_dir_all(&self.folder)?;
        let outputs =
            recipe.outputs.iter().map(|output| self.path(output)).collect::<io::Result<Vec<_>>>()?;
        let mut spellings = Spellings::default();
        outputs.iter().try_for_each(|output| place_of(&self.folder, output).and(spellings.add(output)))?;
        for input in self.inputs() {
            let (path, varies) = (self.provided(input)?, self.point.varies(input));
            let mut files = self.files.under(&path).peekable();
            if files.peek().is_none() {
                fs::create_dir_all(place_of(&self.folder, &path)?)?;
            }
            let is_rewritten =
                |file: &v1::File| outputs.iter().any(|output| paths::is_within(&file.path, output));
            for file in files {
                let placing =
                    if varies || is_rewritten(file) { Placing::Writable } else { Placing::read_only(file) };
                spellings.add(&file.path)?;
                inputs.place(file, &self.folder, placing)?;
                reach
                    .shared
                    .extend((placing == Placing::Shared).then(|| paths::join(&self.folder, &file.path)));
            }
        }
        let parents = outputs
            .iter()
            .filter(|output| output.contains(&b'/'))
            .map(|output| paths::join(&self.folder, output));
        parents.into_iter().try_for_each(|output| output.parent().map_or(Ok(()), fs::create_dir_all))?;
        Ok(reach)
    }

    /// Its `TMPDIR`. If it has nothing else of its own, that needs no second folder.
    pub fn tmp(&self) -> PathBuf {
        let Step { recipe, confine, .. } = self.step;
        let has_more = recipe.folder.is_empty()
            || recipe.stateful
            || recipe.has_image
            || self.has_own_home()
            || confine.is_some();
        if has_more { self.root.join(TMP) } else { self.root.clone() }
    }

    /// On the user's own machine, commands run as the user, and need the user's settings.
    pub fn has_own_home(&self) -> bool {
        self.step.recipe.application.is_empty() && self.step.recipe.inherited.is_empty()
    }

    /// The file that the task is about.
    pub fn file(&self) -> PathBuf {
        let path = self.point.swept(FILE).cloned().unwrap_or_default();
        match self.step.recipe.folder.is_empty() {
            true => paths::join(&self.folder, &path),
            // It is the user's own path, which may be a whole one.
            false => self.folder.join(names::from_bytes(&path)),
        }
    }

    fn store_file(&self) -> io::Result<v1::Data> {
        let file = File::open(self.file())?;
        self.step.host.store(&file, file.metadata()?.len())
    }

    fn record(
        &self,
        Ended { ending: Ending { code, killer, cpu, peak_memory: peak }, peak_floor, stop, wall, streams }: Ended,
    ) -> io::Result<v1::Record> {
        let (recipe, mut gatherer) = (&self.step.recipe, Gatherer::new(self.step));
        let passed = recipe.memory_limit.filter(|limit| peak > *limit && peak > peak_floor);
        let (verdict, remark) = match (stop, passed, killer) {
            (Some(Stop::Failed(why)), ..) => (Verdict::Failed, why),
            (Some(Stop::TimedOut), ..) => (Verdict::TimedOut, String::new()),
            (_, Some(limit), _) => (Verdict::OutOfMemory, format!("its limit is {}", describe(limit))),
            (Some(_), ..) => (Verdict::OutOfMemory, "the peer had no more to give: set needs.memory".into()),
            (.., Some(killer)) => (Verdict::Failed, format!("{killer} killed it")),
            _ if recipe.stop_codes.contains(&code) => (Verdict::Stopped, String::new()),
            _ if recipe.success_codes.contains(&code) => (Verdict::Succeeded, String::new()),
            _ => (Verdict::Failed, String::new()),
        };
        let [stdout, stderr] = streams.map(|stream| gatherer.take_stream(stream));
        let mut record = v1::Record {
            verdict: verdict.into(),
            exit_code: Some(code),
            remark,
            wall_micros: wall.as_micros() as u64,
            cpu_micros: cpu.as_micros() as u64,
            peak_memory: peak,
            stdout: Some(stdout?),
            stderr: Some(stderr?),
            ..Default::default()
        };
        // What a failed task wrote may be all that says why.
        match self.gather(&mut gatherer, &record) {
            Err(error) if is_machines_fault(&error) => return Err(error),
            _ if !verdict.is_success() => {}
            Err(error) => (record.verdict, record.remark) = (Verdict::Failed.into(), error.to_string()),
            Ok(()) => {
                record.stdout.take_if(|_| !recipe.stdout.is_empty());
                if let [first, more @ ..] = &gatherer.left_out[..] {
                    let more =
                        if more.is_empty() { String::new() } else { format!(" and {} more", more.len()) };
                    record.remark = format!(
                        "left out {}{more}: a link comes back only if it stays inside the output, or leads to a file of the task's",
                        paths::show(first)
                    );
                }
            }
        }
        if !record.verdict().is_success() && recipe.folder.is_empty() && recipe.application.is_empty() {
            let outputs = Vec::from_iter(recipe.outputs.iter().flat_map(|output| self.path(output)));
            let is_input =
                |path: &[u8]| self.files.under(path).any(|it| it.path == path && it.data.is_some());
            gatherer
                .take_others(&self.folder, |path| is_input(path) || outputs.iter().any(|it| it == path))
                .ok();
        }
        record.files = gatherer.files;
        Ok(record)
    }

    /// Takes all the outputs that it can, and then fails for the first that it could not.
    fn gather(&self, gatherer: &mut Gatherer, record: &v1::Record) -> io::Result<()> {
        let recipe = &self.step.recipe;
        let name = |output: &str| self.path(&self.point.stored_as(output, recipe.sweeps));
        let taken = recipe
            .outputs
            .iter()
            .map(|output| gatherer.take(&self.folder, &self.path(output)?, name(output)?));
        Vec::from_iter(taken).into_iter().collect::<io::Result<()>>()?;
        if !recipe.stdout.is_empty() && record.verdict().is_success() {
            gatherer.add(v1::File {
                path: name(&recipe.stdout)?.into(),
                data: record.stdout.clone(),
                ..Default::default()
            })?;
        }
        Ok(())
    }
}

//! Finding which tasks of earlier steps each task of a step reads, so that it need not wait for the others.

use std::collections::{BTreeMap, BTreeSet};

use covey_proto::v1;
use covey_tasks::{
    paths,
    sweep::{FILE, Sweep},
};

use crate::graph::Graph;

/// Beyond these, a step waits for the whole of the earlier step.
const MAX_TASKS: u64 = 200_000;
const MAX_SOURCES_OF_A_TASK: usize = 32;
/// The paths that are looked at, and the dependencies that are found, in all of a job.
const MAX_WORK: u64 = 2_000_000;

/// The paths that a step's tasks read and write.
pub(crate) struct Footprint {
    sweep: Sweep,
    tasks: u64,
    inputs: Vec<String>,
    outputs: Vec<String>,
}

impl Footprint {
    /// `None` for a step that must run as a whole before or after another. Its tasks may act on each other through
    /// spaces, end the job, or not be known yet.
    pub fn new(step: &v1::Step, recipe: &v1::Recipe, sweep: Sweep) -> Option<Self> {
        let is_whole = step.uses_spaces
            || step.spawned
            || step.searches
            || step.promotes
            || !recipe.stop_codes.is_empty();
        if is_whole || !(1..=MAX_TASKS).contains(&step.tasks) || !recipe.folder.is_empty() {
            return None;
        }
        let (first, is_given) = (sweep.point(0), |path: &&String| !path.is_empty());
        let file = first.swept(FILE).map(|_| format!("{{{FILE}}}"));
        let inputs =
            recipe.inputs.iter().chain([&recipe.stdin]).filter(is_given).cloned().chain(file).collect();
        let outputs = recipe.outputs.iter().chain([&recipe.stdout]).filter(is_given);
        let outputs = outputs.map(|output| first.stored_as(output, recipe.sweeps)).collect();
        Some(Self { sweep, tasks: step.tasks, inputs, outputs })
    }

    /// A path that is not allowed fails its task, which then reads and writes nothing.
    fn paths(&self, templates: &[String], task: u64) -> Vec<Vec<u8>> {
        let point = self.sweep.point(task);
        templates.iter().filter_map(|template| paths::clean(&point.expand(template)).ok()).collect()
    }
}

/// The tasks that write each path.
struct Writers(BTreeMap<Vec<u8>, Vec<u32>>);

impl Writers {
    fn of(step: &Footprint) -> Self {
        let mut writers = BTreeMap::<_, Vec<_>>::new();
        for task in 0..step.tasks {
            step.paths(&step.outputs, task)
                .into_iter()
                .for_each(|path| writers.entry(path).or_default().push(task as u32));
        }
        Self(writers)
    }

    /// Those who write the path, a folder that it is in, or something inside it.
    fn meeting<'a>(&'a self, path: &'a [u8]) -> impl Iterator<Item = u32> {
        let start = [path, b"/"].concat();
        let inside = self.0.range(start.clone()..).take_while(move |(other, _)| other.starts_with(&start));
        let around = paths::folders(path).chain([path]).filter_map(|path| self.0.get(path));
        around.chain(inside.map(|(_, tasks)| tasks)).flatten().copied()
    }
}

#[derive(Default)]
pub(crate) struct TaskSources {
    steps: Vec<Option<Footprint>>,
    work: u64,
}

impl TaskSources {
    /// Takes the job's next step, which reads from the steps `after`. The result leaves out those that it reads whole.
    pub fn add(&mut self, step: Option<Footprint>, after: &[u32], graph: &Graph) -> Vec<v1::TaskSources> {
        let (mut found, mut whole) = (Vec::new(), Vec::new());
        if let Some(reader) = step.as_ref().filter(|_| !after.is_empty()) {
            let mut room = vec![MAX_SOURCES_OF_A_TASK; reader.tasks as usize];
            for &earlier in after.iter().rev() {
                // A worker lays the results of single tasks over those of whole steps, so none of these may be a later writer.
                let is_overwritten = whole.iter().any(|later| graph.may_write_alike(earlier, *later));
                match (!is_overwritten).then(|| self.connect(reader, earlier, &mut room)).flatten() {
                    Some(sources) => found.insert(0, sources),
                    None => whole.push(earlier),
                }
            }
        }
        self.steps.push(step);
        found
    }

    /// `room` says how many more sources each task may have.
    fn connect(&mut self, reader: &Footprint, step: u32, room: &mut [usize]) -> Option<v1::TaskSources> {
        let writer = self.steps[step as usize].as_ref().filter(|writer| writer.tasks > 1)?;
        let looks = writer.tasks * writer.outputs.len() as u64 + reader.tasks * reader.inputs.len() as u64;
        self.work = Some(self.work + looks).filter(|work| *work <= MAX_WORK)?;
        let (writers, mut found) = (Writers::of(writer), v1::TaskSources { step, ..Default::default() });
        for task in 0..reader.tasks {
            let (inputs, mut sources) = (reader.paths(&reader.inputs, task), BTreeSet::new());
            for source in inputs.iter().flat_map(|input| writers.meeting(input)) {
                sources.insert(source);
                self.work += 1;
                (sources.len() <= room[task as usize] && self.work <= MAX_WORK).then_some(())?;
            }
            found.tasks.extend(sources.iter().map(|_| task as u32));
            found.sources.extend(sources);
        }
        (found.tasks.len() as u64 != reader.tasks * writer.tasks).then_some(())?;
        found.tasks.iter().for_each(|task| room[*task as usize] -= 1);
        Some(found)
    }
}

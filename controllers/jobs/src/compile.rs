//! Makes the outline of a job, which lists its steps, and each step's recipe, which tells workers how to run a task.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use covey_api::{GridJobSpec, Step};
use covey_core::Digest;
use covey_proto::{CONCLUDE_VARIABLE, FILES_VERSION, INLINE_BYTES, OWN_SPACE_VARIABLE, SEARCH_RESULTS, v1};
use covey_tasks::{
    paths,
    sweep::{Sweep, counts},
};
use prost::Message;

use crate::{
    clashes,
    dimensions::{dimensions, missing_columns},
    graph::{Graph, Place, replaced_paths},
    images,
    materials::{MAX_FILES, Materials},
    programs, rules,
    task_sources::{Footprint, TaskSources},
    unroll::unroll,
};

const MAX_TASKS: u64 = 100_000_000;
/// The limit for all recipes and their lists of files and values. The content of the files does not count.
const MAX_BYTES: usize = 512 << 20;

pub struct Compiled {
    pub outline: v1::Outline,
    /// The blobs that compiling has made, such as long lists of values. The caller must store them.
    pub blobs: BTreeMap<Digest, Bytes>,
    /// What is allowed, but is probably a mistake.
    pub warnings: BTreeSet<String>,
}

struct Compiler<'a> {
    materials: &'a Materials,
    graph: Graph,
    task_sources: TaskSources,
    steps: Vec<v1::Step>,
    replaces: Vec<Vec<String>>,
    named: BTreeMap<Digest, u64>,
    blobs: BTreeMap<Digest, Bytes>,
    bytes: usize,
    warnings: BTreeSet<String>,
}

/// Refuses a job that could never run, and says why.
pub fn compile(spec: &GridJobSpec, materials: &Materials) -> Result<Compiled, String> {
    if materials.files.len() > MAX_FILES {
        return Err(format!("the limit is {MAX_FILES} files: pack them into an archive"));
    }
    if spec.steps.len() > 1 && spec.steps.iter().any(|step| step.solve.is_some() || step.streamed) {
        return Err("a step with solve or streamed must be the job's only one".into());
    }
    let (graph, task_sources, steps, replaces, named, blobs, bytes, warnings) = Default::default();
    let mut compiler =
        Compiler { materials, graph, task_sources, steps, replaces, named, blobs, bytes, warnings };
    for (name, step) in unroll(&spec.steps)? {
        let is_alone = spec.steps.len() == 1 && step.name.is_none();
        compiler
            .add(&name, step)
            .map_err(|why| if is_alone { why } else { format!("step {name}: {why}") })?;
    }
    let blobs = compiler.named.into_iter().map(|(digest, bytes)| v1::Data::in_blob(digest, bytes)).collect();
    Ok(Compiled {
        outline: v1::Outline { steps: compiler.steps, blobs },
        blobs: compiler.blobs,
        warnings: compiler.warnings,
    })
}

/// Libraries take these for the number of threads to start, which is otherwise that of the machine's cores.
const THREAD_VARIABLES: [&str; 9] = [
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "JULIA_NUM_THREADS",
    "RAYON_NUM_THREADS",
    "GOMAXPROCS",
];

/// Tells tasks how many cores they have, and their libraries too if the step has asked for a number.
fn tell_cores(step: &Step, outline: &v1::Step, recipe: &mut v1::Recipe) {
    let cores = outline.requirements.as_ref().map_or(1, |it| it.cores.max(1));
    let libraries = THREAD_VARIABLES.into_iter().filter(|_| step.needs.cores.is_some());
    for name in libraries.chain(["COVEY_CORES"]) {
        recipe.env.entry(name.into()).or_insert_with(|| cores.to_string());
    }
}

impl Compiler<'_> {
    /// A step that runs a module becomes two: the module's search, and a last run of the module that prints the result.
    fn add(&mut self, name: &str, mut step: Step) -> Result<(), String> {
        rules::check(&step)?;
        if let Some(solving) = step.solve {
            let solver = self.materials.solver.ok_or("there is no solver")?;
            // Without a grid, the one machine checks each answer itself.
            let check = self.materials.local.is_none().then(|| (solver.result_check)(&solving.spec()));
            let params = check
                .as_ref()
                .map_or_else(|| (solver.params)(&solving.spec()).into(), |it| it.params.clone());
            step.stdout = Some("answer".into());
            self.add_plain(
                name,
                &step,
                v1::Recipe { application: solver.name.into(), params, ..Default::default() },
            )?;
            if let Some((step, check)) = self.steps.last_mut().zip(check) {
                let inputs = v1::Recipe::decode(step.recipe.clone()).unwrap_or_default().files;
                step.result_check = Some(v1::ResultCheck { inputs, ..check });
            }
            return Ok(());
        }
        let Some(module) = step.module.clone() else {
            return self.add_plain(name, &step, v1::Recipe::default());
        };
        let code = self
            .materials
            .modules
            .get(&module)
            .cloned()
            .ok_or_else(|| format!("the module {module} has no code"))?;
        step.command = std::mem::take(&mut step.args);
        let mut search = step.clone();
        (search.outputs, search.stdout) = (vec![SEARCH_RESULTS.into()], None);
        self.add_plain(
            &format!("{name}.search"),
            &search,
            v1::Recipe { code: code.clone(), searches: true, ..Default::default() },
        )?;
        step.inputs.push(SEARCH_RESULTS.into());
        step.env.insert(CONCLUDE_VARIABLE.into(), "now".into());
        self.add_plain(name, &step, v1::Recipe { code, ..Default::default() })
    }

    fn add_plain(&mut self, name: &str, step: &Step, base: v1::Recipe) -> Result<(), String> {
        let local = self.materials.local.as_ref();
        let (dimensions, swept) = dimensions(step, self.materials)?;
        self.warnings.extend(missing_columns(step, &dimensions));
        let mut recipe = v1::Recipe {
            command: step.command.clone(),
            env: step.env.clone(),
            inputs: step.inputs.clone(),
            outputs: step.outputs.clone(),
            stdin: step.stdin.clone().unwrap_or_default(),
            stdout: step.stdout.clone().unwrap_or_default(),
            sweeps: !dimensions.is_empty() || step.spawned || step.streamed,
            timeout_millis: step.timeout_seconds.map(|seconds| (seconds * 1000.0) as u64),
            memory_limit: rules::bytes("memoryLimit", &step.memory_limit)?,
            success_codes: if step.success_codes.is_empty() { vec![0] } else { step.success_codes.clone() },
            stop_codes: step.stop_codes.clone(),
            stateful: rules::is_stateful(step),
            folder: local.map(|local| local.folder.clone()).unwrap_or_default(),
            inherited: local.map(|local| local.environment.clone()).unwrap_or_default(),
            ..base
        };
        let values = Vec::from_iter(dimensions.iter().map(|it| it.values.clone().map(Bytes::from)));
        for dimension in dimensions {
            let values = dimension.values.map(|values| self.store(values));
            let (name, count, is_column) = (dimension.name, dimension.count, dimension.is_column);
            recipe.dimensions.push(v1::Dimension { name, count, values, is_column });
        }
        let tasks = counts(&recipe.dimensions).try_fold(1u64, u64::checked_mul).filter(|it| *it <= MAX_TASKS);
        let tasks = tasks.ok_or_else(|| format!("the limit is {MAX_TASKS} tasks in a step"))?;
        let sweep = Sweep::new(&recipe.dimensions, values);
        clashes::check(&recipe, &sweep, tasks)?;
        let is_rewritten =
            |name: &str| Place::new(name, &[]).is_ok_and(|it| !self.graph.writers(&it).0.is_empty());
        let choice = programs::choose(step, std::mem::take(&mut recipe.code), self.materials, is_rewritten)?;
        if step.module.is_none() && !choice.code.is_empty() {
            recipe.command.remove(0);
        } else if step.module.is_none() && recipe.folder.is_empty() {
            recipe.inputs.extend(programs::names(step).iter().filter(|it| programs::is_brought(it)).cloned());
        }
        choice.code.values().for_each(|data| self.name(data));
        let (after, not_for_windows) = self.connect(&mut recipe, &swept)?;

        let mut outline = rules::outline(step, &choice, local)?;
        // The solver gives a formula's file any name that it can have, and the user's own machine has its own names.
        if let Some(requirements) =
            outline.requirements.as_mut().filter(|_| step.solve.is_none() && local.is_none())
        {
            requirements.not_for_windows = not_for_windows;
        }
        (recipe.code, recipe.gpus) = (choice.code, rules::gpus(step)?);
        if recipe.gpus.is_some() && recipe.code.contains_key(covey_proto::WASI) {
            return Err("a WebAssembly program can have no GPU".into());
        }
        images::apply(step, self.materials, &mut outline, &mut recipe)?;
        let layers = outline.requirements.iter().flat_map(|it| &it.image).flat_map(|it| &it.layers);
        layers.flat_map(|layer| &layer.blob).for_each(|data| self.name(data));
        if step.module.is_none() && step.solve.is_none() {
            tell_cores(step, &outline, &mut recipe);
        }
        if outline.uses_spaces {
            recipe.env.insert(OWN_SPACE_VARIABLE.into(), format!("covey/{name}/{{index}}"));
        }
        let records = self.materials.earlier.offered_to(&outline, &recipe.command);
        for record in &records {
            let files = record.files.iter().flat_map(|file| &file.data);
            record.stdout.iter().chain(&record.stderr).chain(files).for_each(|data| self.name(data));
        }
        recipe.reusable = (!records.is_empty()).then(|| self.store(v1::Records { records }.encode_to_vec()));
        (outline.name, outline.tasks, outline.after) =
            (name.into(), if outline.spawned { 0 } else { tasks }, after);
        (outline.searches, outline.recipe) = (recipe.searches, recipe.encode_to_vec().into());
        let footprint = Footprint::new(&outline, &recipe, sweep);
        outline.task_sources = self.task_sources.add(footprint, &outline.after, &self.graph);
        outline.one_machine = local.is_some();
        self.bytes += outline.recipe.len();
        self.replaces.push(replaced_paths(&recipe));
        self.steps.push(outline);
        if self.bytes > MAX_BYTES {
            Err(format!("the job's lists and commands pass the limit of {} MiB", MAX_BYTES >> 20))
        } else {
            Ok(())
        }
    }

    /// Finds what provides each input, and returns the steps that this one must wait for.
    /// Also names one of the step's files that cannot exist on Windows, if there is one.
    fn connect(&mut self, recipe: &mut v1::Recipe, swept: &[&Bytes]) -> Result<(Vec<u32>, String), String> {
        let names = Vec::from_iter(recipe.dimensions.iter().map(|dimension| dimension.name.as_str()));
        let (mut after, mut own) = (BTreeSet::new(), BTreeMap::new());
        for path in swept.iter().filter(|_| recipe.folder.is_empty()) {
            after.extend(self.graph.writers(&Place::Fixed(path.to_vec())).0);
            own.insert(*path, &self.materials.files[*path]);
        }
        for input in recipe.inputs.iter().chain(Some(&recipe.stdin).filter(|it| !it.is_empty())) {
            let place = Place::new(input, &names)?;
            let (writers, shows_files) = self.graph.writers(&place);
            let files = Vec::from_iter(
                self.materials.files.iter().filter(|(path, _)| shows_files && place.may_hold(path)),
            );
            if writers.is_empty() && files.is_empty() {
                return Err(format!(
                    "nothing provides the input {}: it is none of the job's files, and no earlier step's output",
                    paths::show(input.as_bytes())
                ));
            }
            after.extend(writers);
            own.extend(files);
        }
        let outputs = recipe.outputs.iter().chain(Some(&recipe.stdout).filter(|it| !it.is_empty()));
        let known = own.keys().map(|path| &path[..]).chain(outputs.clone().map(String::as_bytes));
        let flaw = |path| {
            Some(format!("{} cannot exist there: {}", paths::show(path), paths::obstacle_on_windows(path)?))
        };
        let not_for_windows = known.into_iter().find_map(flaw).unwrap_or_default();
        self.graph.add(outputs.map(|output| Place::new(output, &names)).collect::<Result<_, _>>()?);
        own.values().flat_map(|file| &file.data).for_each(|data| self.name(data));
        recipe.files = Some(self.store(
            v1::Files { version: FILES_VERSION, files: own.into_values().cloned().collect() }.encode_to_vec(),
        ));
        recipe.origins = after
            .iter()
            .map(|step| v1::Origin { step: *step, replaces: self.replaces[*step as usize].clone() })
            .collect();
        Ok((after.into_iter().collect(), not_for_windows))
    }

    fn store(&mut self, content: Vec<u8>) -> v1::Data {
        if content.len() <= INLINE_BYTES {
            return v1::Data::in_place(content);
        }
        let (digest, bytes) = (Digest::of(&content), content.len());
        self.bytes += self.blobs.insert(digest, content.into()).map_or(bytes, |_| 0);
        self.named.insert(digest, bytes as u64);
        v1::Data::in_blob(digest, bytes as u64)
    }

    fn name(&mut self, data: &v1::Data) {
        self.named.extend(data.blob().map(|digest| (digest, data.bytes)));
    }
}

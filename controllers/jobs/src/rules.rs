//! Checks a step's fields, and converts its needs. The checks repeat the API server's, since the embedded mode has none.

use covey_api::Step;
use covey_core::quantity;
use covey_proto::v1;

use crate::{materials::Local, programs::Choice};

/// Well within what Linux passes to a program.
const MAX_ARGUMENT_BYTES: usize = 512 << 10;

pub(crate) fn bytes(field: &str, quantity: &Option<String>) -> Result<Option<u64>, String> {
    quantity.as_deref().map(quantity::parse).transpose().map_err(|error| format!("{field}: {error}"))
}

pub(crate) fn is_stateful(step: &Step) -> bool {
    step.checkpoint || step.space || step.spawned
}

pub(crate) fn gpus(step: &Step) -> Result<Option<v1::GpuNeeds>, String> {
    let needs = &step.needs;
    let count = needs.gpus.unwrap_or((needs.gpu_model.is_some() || needs.gpu_memory.is_some()).into()) as u64;
    let memory = bytes("needs.gpuMemory", &needs.gpu_memory)?.unwrap_or(0);
    Ok((count > 0).then(|| v1::GpuNeeds {
        count,
        model: needs.gpu_model.clone().unwrap_or_default(),
        memory,
    }))
}

pub(crate) fn check(step: &Step) -> Result<(), String> {
    let sweeps = step.array.is_some()
        || step.array_range.is_some()
        || step.lists().next().is_some()
        || !step.each_file.is_empty()
        || !step.params.is_empty();
    let (needs, texts) =
        (&step.needs, step.command.iter().chain(&step.args).chain(step.env.keys()).chain(step.env.values()));
    let is_counted = !needs.resources.is_empty() || !needs.licences.is_empty();
    let is_named = |name: &String| {
        ["cores", "memory", "disk"].contains(&name.as_str()) || needs.resources.contains_key(name)
    };
    let is_folder = |path: &String| path.starts_with('/') && !path.split('/').any(|part| part == "..");
    let kinds = [!step.command.is_empty(), step.module.is_some(), step.solve.is_some()];
    let is_more_than_files = [&step.each_line, &step.each_row, &step.array_range, &step.stdin, &step.stdout]
        .into_iter()
        .any(Option::is_some)
        || step.array.is_some()
        || step.repeat.is_some()
        || step.redundancy.is_some()
        || is_stateful(step)
        || step.params.len() + step.inputs.len() + step.outputs.len() + step.env.len() > 0
        || step.success_codes.len() + step.stop_codes.len() > 0;
    let flaws = [
        (kinds.into_iter().filter(|is_set| *is_set).count() != 1, "set either command, module or solve"),
        (
            step.solve.is_some() && is_more_than_files,
            "solve takes no sweep but eachFile, and no repeat, inputs, outputs, env, exit codes, checkpoint, space or redundancy",
        ),
        (
            step.solve.is_some() && needs.cores.unwrap_or(1) != 1,
            "with solve, each formula starts on one core",
        ),
        (
            step.module.is_none() && !step.args.is_empty(),
            "args are for a module; list a command's arguments in command",
        ),
        (
            step.module.is_some() && (sweeps || is_stateful(step) || is_counted || step.redundancy.is_some()),
            "a module's step takes no sweep, checkpoint, space, redundancy, resources or licences",
        ),
        (
            step.module.is_some()
                && (step.timeout_seconds.is_some() || step.memory_limit.is_some() || step.stdin.is_some()),
            "a module's step takes no timeoutSeconds, memoryLimit or stdin; activeDeadlineSeconds limits the job",
        ),
        (
            step.solve.is_some_and(|it| it.only_cubes && it.whole_formula),
            "set onlyCubes or wholeFormula, and not both",
        ),
        (
            step.solve.is_some_and(|it| it.only_cubes && it.spec().is_proved()),
            "a proof is of the whole formula, so proof and certify do not go with onlyCubes",
        ),
        (
            !step.builds.is_empty() && step.command.is_empty(),
            "builds are for a command; a Module lists its own in code",
        ),
        (
            step.image.is_some() && step.python_env.is_some(),
            "set image or pythonEnv, and not both: install the packages in the image",
        ),
        (
            step.command.is_empty()
                && (step.image.is_some() || step.python_env.is_some() || gpus(step)?.is_some()),
            "image, pythonEnv and GPUs are for a command",
        ),
        (!(0..=64).contains(&needs.gpus.unwrap_or(0)), "needs.gpus must be from 0 to 64"),
        (
            step.streamed
                && (sweeps
                    || is_stateful(step)
                    || step.command.is_empty()
                    || step.stdin.is_some()
                    || step.repeat.is_some()),
            "a streamed step takes a command, and no sweep, repeat, stdin, checkpoint or space",
        ),
        (step.spawned && sweeps, "a spawned step takes no sweep"),
        (
            is_stateful(step) && step.redundancy.is_some(),
            "a task that checkpoints has one attempt at a time, and so no redundancy",
        ),
        (
            step.redundancy.is_some_and(|it| {
                !(1..=15).contains(&it.runs) || !(1..=it.runs).contains(&it.quorum.unwrap_or(1))
            }),
            "redundancy takes from 1 to 15 runs, and a quorum from 1 to that",
        ),
        (step.array.is_some() && step.array_range.is_some(), "set array or arrayRange, and not both"),
        (step.array.is_some_and(|count| count < 1), "array must be at least 1"),
        (!(0..=100).contains(&step.retries), "retries must be from 0 to 100"),
        (
            step.timeout_seconds.is_some_and(|it| !(0.001..=2e9).contains(&it)),
            "timeoutSeconds must be from 0.001 to 2000000000",
        ),
        (
            step.success_codes.iter().chain(&step.stop_codes).any(|code| !(0..=255).contains(code)),
            "an exit code is from 0 to 255",
        ),
        (!(0..=1024).contains(&needs.cores.unwrap_or(1)), "needs.cores must be from 0 to 1024"),
        (
            !needs.exact.iter().all(is_named),
            "needs.exact takes cores, memory, disk and the names in needs.resources",
        ),
        (
            ["cores", "memory", "disk"].iter().any(|name| needs.resources.contains_key(*name)),
            "cores, memory and disk are no resources",
        ),
        (!step.host_folders.iter().all(is_folder), "each of hostFolders must start with /, and have no .."),
        (
            step.env.keys().any(|name| name.is_empty() || name.contains('=')),
            "a name in env is empty, or has a =",
        ),
        (texts.clone().any(|text| text.contains('\0')), "the command or env has a zero byte"),
        (
            texts.map(String::len).sum::<usize>() > MAX_ARGUMENT_BYTES,
            "the command and env pass the limit of 512 KiB",
        ),
        (
            step.inputs.len().max(step.outputs.len()) > 256,
            "the limit is 256 inputs and 256 outputs; name their folders",
        ),
    ];
    flaws.into_iter().find(|(holds, _)| *holds).map_or(Ok(()), |(_, flaw)| Err(flaw.into()))
}

/// The hub's form of a step, still without its tasks and its recipe. In the embedded mode, the user's machine is
/// taken to meet whatever the step asks of a peer.
pub(crate) fn outline(step: &Step, choice: &Choice, local: Option<&Local>) -> Result<v1::Step, String> {
    let needs = &step.needs;
    let counts = |all: &std::collections::BTreeMap<String, u16>| {
        all.iter().map(|(name, count)| (name.clone(), u64::from(*count))).collect()
    };
    let sizes = v1::Requirements {
        cores: needs.cores.unwrap_or(1) as u64,
        memory: bytes("needs.memory", &needs.memory)?
            .or(bytes("memoryLimit", &step.memory_limit)?)
            .unwrap_or(0),
        disk: bytes("needs.disk", &needs.disk)?.unwrap_or(0),
        built_in: choice.is_only_wasi()
            || step.solve.is_some() && !step.network && step.host_folders.is_empty(),
        ..Default::default()
    };
    let requirements = match local {
        Some(local) => v1::Requirements { cores: sizes.cores.min(local.threads as u64), ..sizes },
        None => v1::Requirements {
            counted: counts(&needs.resources),
            licences: counts(&needs.licences),
            gpus: gpus(step)?,
            exact: needs.exact.clone(),
            platforms: choice.platforms.clone(),
            labels: needs.labels.clone(),
            network: step.network,
            folders: step.host_folders.clone(),
            ..sizes
        },
    };
    let (runs, quorum) = step.redundancy.map_or((1, 1), |it| (it.runs, it.quorum.unwrap_or(it.runs / 2 + 1)));
    let [runs, quorum] = [runs, quorum]
        .map(|count| local.map_or(count as u32, |local| local.peers.min(count as usize) as u32));
    Ok(v1::Step {
        requirements: Some(requirements),
        runs,
        quorum,
        retries: step.retries as u32,
        // On one machine, a second run would be no faster, and would write the same files.
        races: step.race.unwrap_or(local.is_none())
            && !is_stateful(step)
            && runs == 1
            && step.solve.is_none(),
        promotes: step.solve.is_some(),
        stateful: is_stateful(step),
        spawned: step.spawned || step.streamed,
        is_streamed: step.streamed,
        uses_spaces: step.space || step.spawned,
        ..Default::default()
    })
}

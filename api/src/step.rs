//! A step of a `GridJob`.

use std::collections::BTreeMap;

use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Platform, SatJobSpec,
    module::{NAME, QUANTITY},
    word::{self, Word},
};

#[derive(Clone, Debug, Default, KubeSchema, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Step {
    /// The step's name. Unset: its position in the list, from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), regex(pattern = NAME))]
    pub name: Option<String>,
    /// The program and its arguments, which no shell reads. {}, {index}, {round} and the names of
    /// parameters in braces are replaced here, in env and in paths.
    #[serde(default, deserialize_with = "word::list")]
    #[schemars(with = "Vec<Word>")]
    pub command: Vec<String>,
    /// The command's program, built for other platforms or as WebAssembly. Each is one of the job's files, and a task
    /// gets the one for its peer.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 6))]
    pub builds: Vec<String>,
    /// In place of a command: a Module with application: true, whose search the grid splits.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), regex(pattern = "^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"))]
    pub module: Option<String>,
    /// The module's arguments.
    #[serde(default, deserialize_with = "word::list")]
    #[schemars(with = "Vec<Word>")]
    pub args: Vec<String>,
    /// In place of a command: decides each of the job's files, or those of eachFile, as a formula. Once every
    /// formula has started, free cores help with the unfinished ones. It must be the job's only step.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub solve: Option<Solving>,

    /// A task for each number from 1 to this, as {array}. Several sweeps give a task for each combination.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 100000000))]
    pub array: Option<i64>,
    /// In place of array: a task for each of these numbers, as {array}. Commas separate numbers and ranges, and a range
    /// may have a step, as in 0-100:5,200.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 65536))]
    pub array_range: Option<String>,
    /// A task for each row of this CSV or TSV file of the job's. A column's name in braces stands for the row's value.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub each_row: Option<String>,
    /// A task for each line of this file of the job's, as {line}. Blank lines are left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub each_line: Option<String>,
    /// A task for each of the job's files that these patterns match, as {file}. The task gets that file.
    #[serde(default)]
    pub each_file: Vec<String>,
    /// Named parameters. There is a task for each combination of their values.
    #[serde(default)]
    #[schemars(length(max = 32))]
    pub params: Vec<Parameter>,
    /// The step starts with no tasks. Tasks of this step or an earlier one add them with `covey space eval`. It implies space.
    #[serde(default)]
    pub spawned: bool,
    /// The step starts with no tasks, and never ends. The job's creator streams tasks into it, as a program from `covey cc` does.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub streamed: bool,
    /// Repeats the step this many times, with {round} counting from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 1000))]
    pub repeat: Option<i32>,
    /// The name of an earlier step. repeat then covers all the steps from that one to this one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repeat_from: Option<String>,

    /// The files and folders that the step reads, from the job's files or the outputs of earlier steps.
    #[serde(default)]
    #[schemars(length(max = 256))]
    pub inputs: Vec<String>,
    /// The files and folders that the step writes. In a sweep, each task's output without a placeholder becomes OUTPUT/INDEX.
    #[serde(default)]
    #[schemars(length(max = 256))]
    pub outputs: Vec<String>,
    /// The input that tasks get as standard input. A folder gives all its files, one after another. The outputs of a
    /// sweep come in the order of its tasks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stdin: Option<String>,
    /// Saves each task's standard output as an output of this name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stdout: Option<String>,
    /// The tasks' environment variables, in addition to PATH, HOME, TMPDIR and LANG.
    #[serde(default, deserialize_with = "word::map")]
    #[schemars(with = "BTreeMap<String, Word>")]
    pub env: BTreeMap<String, String>,
    /// The OCI image in which tasks run: a name such as docker.io/library/python:3.12, or ./FILE for an archive among the
    /// job's files. Its ENV applies, and its ENTRYPOINT, CMD, USER and WORKDIR do not.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 1024))]
    pub image: Option<String>,
    /// A virtualenv or a conda prefix that tasks get on their PATH. It is a folder beside the manifest, which
    /// `covey run -f` uploads.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 1024))]
    pub python_env: Option<String>,
    /// Asks for access to the peer's network. The step then runs only where the owner allows that.
    #[serde(default)]
    pub network: bool,
    /// Folders on the peer that tasks read, such as /opt/tools. The step runs only where the owner allows them.
    #[serde(default)]
    #[schemars(length(max = 16), inner(length(max = 1024), regex(pattern = "^/")))]
    pub host_folders: Vec<String>,
    /// What each task needs.
    #[serde(default)]
    pub needs: Needs,

    /// A task that runs longer is killed. Unset: no limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout_seconds: Option<f64>,
    /// A task that uses more memory than this, such as 2Gi, is killed. It is also the default of needs.memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = QUANTITY))]
    pub memory_limit: Option<String>,
    /// How often a task that fails runs again. An eviction does not count.
    #[serde(default)]
    #[schemars(range(min = 0, max = 100))]
    pub retries: i32,
    /// The exit codes of success, such as 10 and 20 for a solver. Empty: 0.
    #[serde(default)]
    #[schemars(length(max = 256), inner(range(min = 0, max = 255)))]
    pub success_codes: Vec<i32>,
    /// Exit codes with which a task succeeds and ends the whole job.
    #[serde(default)]
    #[schemars(length(max = 256), inner(range(min = 0, max = 255)))]
    pub stop_codes: Vec<i32>,
    /// Runs each task on several peers, and compares the outputs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub redundancy: Option<Redundancy>,
    /// Whether a slow task at the step's end gets a second run on another peer. The first result counts. Unset: true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub race: Option<bool>,
    /// Lets tasks save $COVEY_CHECKPOINT with `covey checkpoint`, and sends them SIGTERM before an eviction.
    #[serde(default)]
    pub checkpoint: bool,
    /// Lets tasks use the job's object spaces. It implies checkpoint.
    #[serde(default)]
    pub space: bool,
}

impl Step {
    /// The files whose lines or rows it sweeps over.
    pub fn lists(&self) -> impl Iterator<Item = &String> {
        self.each_line.iter().chain(&self.each_row)
    }
}

#[derive(Clone, Copy, Debug, Default, JsonSchema, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Solving {
    /// Varies the solvers' random choices.
    #[serde(default)]
    #[schemars(range(min = 0, max = 2147483647))]
    pub seed: i32,
    /// With false, the threads of a hard formula pass on no lemmas, as for a SatJob. Unset: true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sharing: Option<bool>,
    /// Accepts a missing or wrong header, and a last clause without its 0.
    #[serde(default)]
    pub relaxed: bool,
    /// Searches only inside the cubes of an iCNF file, as for a SatJob.
    #[serde(default)]
    pub only_cubes: bool,
    /// A model outside the cubes of an iCNF file counts too, as for a SatJob.
    #[serde(default)]
    pub whole_formula: bool,
    /// Reports UNSAT only with a proof that has been checked.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub certify: bool,
    /// As certify, and the proofs are kept for `covey results --proofs`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub proof: bool,
}

impl Solving {
    /// The spec that a `SatJob` for one of the formulas would have.
    pub fn spec(self) -> SatJobSpec {
        let Self { seed, sharing, relaxed, only_cubes, whole_formula, certify, proof } = self;
        SatJobSpec {
            seed,
            sharing,
            relaxed,
            only_cubes,
            whole_formula,
            certify,
            proof,
            ..SatJobSpec::default()
        }
    }
}

#[derive(Clone, Debug, Default, JsonSchema, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Parameter {
    /// The parameter's name. {NAME} in the step stands for its value.
    #[schemars(length(max = 63), regex(pattern = "^[A-Za-z_][-A-Za-z0-9_]*$"))]
    pub name: String,
    /// The parameter's values, as texts or numbers.
    #[serde(deserialize_with = "word::list")]
    #[schemars(with = "Vec<Word>", length(min = 1))]
    pub values: Vec<String>,
}

#[derive(Clone, Debug, Default, JsonSchema, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Needs {
    /// The cores that each task takes. Unset: 1. 0 is for a task that mostly waits, such as a master.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 1024))]
    pub cores: Option<i32>,
    /// The memory that each task needs, such as 32Gi.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = QUANTITY))]
    pub memory: Option<String>,
    /// The disk space for a task's inputs and all that it writes, such as 10Gi.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = QUANTITY))]
    pub disk: Option<String>,
    /// The GPUs that each task gets for itself. Unset: 1 with gpuModel or gpuMemory, and otherwise none.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 64))]
    pub gpus: Option<i32>,
    /// Whole words from the name of each GPU's model, such as A100 or RTX 4090.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 100))]
    pub gpu_model: Option<String>,
    /// The memory that each GPU must have, such as 24Gi.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = QUANTITY))]
    pub gpu_memory: Option<String>,
    /// linux/amd64, linux/arm64, windows/amd64, darwin/amd64, darwin/arm64 or wasi. With any, the program's own file
    /// decides. A script, or a program of the peer's, then runs on Linux, unless its name ends with .exe.
    #[serde(default)]
    pub platform: Platform,
    /// Labels that the Peer must have.
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    /// How many a task takes of each of the Peer's spec.resources, such as dongle: 1.
    #[serde(default)]
    pub resources: BTreeMap<String, u16>,
    /// How many a task takes of each of the PeerGroup's spec.licences.
    #[serde(default)]
    pub licences: BTreeMap<String, u16>,
    /// The needs that the peer must match exactly, and not just meet: cores, memory, disk, or names from resources.
    #[serde(default)]
    pub exact: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, JsonSchema, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Redundancy {
    /// How many times each task runs, each time on a different peer.
    #[schemars(range(min = 1, max = 15))]
    pub runs: i32,
    /// How many runs must agree in exit code, standard output and outputs. Unset: a majority.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 15))]
    pub quorum: Option<i32>,
}

//! `covey solve`.

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use anyhow::Result;
use covey_api::{Formula, SatJobSpec};
use covey_client::Access;

use crate::{
    answer::{CubeFiles, NO_PIPE, ProofFile, Style},
    batch::{self, Reports},
    flags::{count, duration, literals},
    gridjob::Destination,
    input::is_stdin,
    matching, output,
    solve::{self, Limits},
};

const MAX_ASSUMPTIONS: usize = 100_000;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
#[value(rename_all = "PascalCase")]
enum Strategy {
    /// Threads move between cubes and the whole formula, by how fast cubes are closed
    Auto,
    /// Every thread on the whole formula
    Portfolio,
    /// Every thread on cubes, which idle peers steal
    Split,
}

#[derive(clap::Args)]
#[command(mut_group("cluster", |group| group.requires("grid")))]
pub struct Args {
    /// DIMACS CNF or iCNF: plain, gz, xz, lzma, bz2 or zst. - is standard input. Several files, or a folder, are a batch
    #[arg(value_name = "FILE", default_value = "-", hide_default_value = true)]
    files: Vec<PathBuf>,
    /// Solver threads for each peer [default: the cores, shared among the peers]
    #[arg(long, value_name = "N", value_parser = count(1024), conflicts_with = "grid")]
    threads: Option<usize>,
    /// Run N nodelets as processes of their own, linked by gRPC on loopback
    #[arg(long, value_name = "N", value_parser = count(256), conflicts_with = "grid")]
    peers: Option<usize>,
    /// Answer UNKNOWN after this long, such as 60s or 2h. In a batch it is for each formula
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    timeout: Option<Duration>,
    /// How the threads share the search
    #[arg(long, value_enum, ignore_case = true, default_value = "Auto")]
    strategy: Strategy,
    /// Varies the solvers' random choices
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = clap::value_parser!(i32).range(0..))]
    seed: i32,
    /// Let each thread search alone, with no lemmas and no simplified formula from others
    #[arg(long)]
    no_sharing: bool,
    /// Accept a missing or wrong header, and a last clause without its 0
    #[arg(long)]
    relaxed: bool,
    /// Print the same for the same formula, seed and threads, however busy the machine is
    #[arg(long, group = "method", conflicts_with_all = ["grid", "strategy", "cubes", "only_cubes", "assume"])]
    deterministic: bool,
    /// Search on one thread, and write what is left of the formula to this file. An ending such as .xz compresses it
    #[arg(short = 'o', long, value_name = "FILE", group = "method")]
    #[arg(conflicts_with_all = ["grid", "threads", "strategy", "cubes", "only_cubes", "assume"])]
    simplified: Option<PathBuf>,
    #[command(flatten)]
    style: Style,
    /// Keep the search, or a batch's answers, in this folder. The same command then continues after a kill or a timeout
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
    /// Submit the formula as a SatJob, or the batch as a GridJob, instead of solving it here
    #[arg(long)]
    grid: bool,
    /// The job's name [default: made from the file's]
    #[arg(long, requires = "grid")]
    name: Option<String>,
    /// The PeerGroup that runs the job [default: default]
    #[arg(long, value_name = "NAME", requires = "grid")]
    peer_group: Option<String>,
    /// Print the job's name and return, instead of waiting for the answer
    #[arg(long, requires = "grid", conflicts_with_all = ["expect", "reports", "cube_files", "state"])]
    detach: bool,
    /// Have the job deleted this long after its end [default: it is kept]
    #[arg(long, value_name = "DURATION", value_parser = duration, requires = "grid")]
    ttl: Option<Duration>,
    /// For covey-sat: the job is deleted when this command ends without its answer.
    #[arg(long, hide = true, requires = "grid", conflicts_with = "detach")]
    attached: bool,
    #[command(flatten)]
    limits: Limits,
    /// Search these cubes, each a line such as "a 1 -2 0", and then whatever they leave out
    #[arg(long, value_name = "FILE", help_heading = "Cubes")]
    cubes: Option<PathBuf>,
    /// The cubes are the question: UNSAT once all are refuted, whatever they leave out
    #[arg(long, conflicts_with_all = ["whole_formula", "kept_proof", "certify"], help_heading = "Cubes")]
    only_cubes: bool,
    /// An iCNF file's cubes only divide the search: a model outside them counts too
    #[arg(long, help_heading = "Cubes")]
    whole_formula: bool,
    /// Solve the cubes in the file's order, up to the first that has a model
    #[arg(long, group = "method", help_heading = "Cubes")]
    first_cube: bool,
    /// Solve the cubes in the file's order, and print an answer for each
    #[arg(long, group = "method", help_heading = "Cubes")]
    all_cubes: bool,
    /// Solve only N random cubes, and estimate the time for all
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i32).range(2..=10_000_000), help_heading = "Cubes")]
    sample: Option<i32>,
    /// Make these literals true, such as 1,-2. UNSAT then comes with some of them that are enough
    #[arg(long, value_name = "LITERALS", value_parser = literals, allow_hyphen_values = true, help_heading = "Cubes")]
    assume: Vec<Box<[i32]>>,
    #[command(flatten, next_help_heading = "Cubes")]
    cube_files: CubeFiles,
    /// Answer UNSAT only with a proof that has been checked. --proof and --proofs also keep it
    #[arg(long, help_heading = "Proofs")]
    certify: bool,
    #[command(flatten, next_help_heading = "Proofs")]
    proof_file: ProofFile,
    /// Check each cube where it is refuted, and prove only that they cover everything. FILE.cover gets the cubes
    #[arg(long, requires = "proof", help_heading = "Proofs")]
    proof_by_cubes: bool,
    /// Search as for a proof but record none, for benchmarks.
    #[arg(long, hide = true, conflicts_with_all = ["grid", "state", "kept_proof", "certify"])]
    rehearse_proof: bool,
    #[command(flatten, next_help_heading = "Batches")]
    reports: Reports,
    /// Solve again what earlier batches have decided
    #[arg(long, help_heading = "Batches")]
    fresh: bool,
    #[command(flatten)]
    access: Access,
}

fn whole_seconds(duration: Duration) -> i64 {
    duration.as_secs_f64().ceil() as i64
}

impl Args {
    fn file(&self) -> &Path {
        &self.files[0]
    }

    /// The spec of the job, still without its formula. The embedded mode and the grid both start from it.
    fn spec(&self) -> SatJobSpec {
        let mut spec = SatJobSpec::new(Formula::default());
        spec.strategy = match self.strategy {
            Strategy::Auto => covey_api::Strategy::Auto,
            Strategy::Portfolio => covey_api::Strategy::Portfolio,
            Strategy::Split => covey_api::Strategy::Split,
        };
        spec.peer_group = self.peer_group.clone().unwrap_or(spec.peer_group);
        (spec.seed, spec.relaxed) = (self.seed, self.relaxed);
        spec.sharing = self.no_sharing.then_some(false);
        (spec.only_cubes, spec.whole_formula) = (self.only_cubes, self.whole_formula);
        (spec.assumptions, spec.sample) = (self.assume.concat(), self.sample);
        spec.proof = self.proof_file.is_wanted() || self.proof_file.folder().is_some();
        (spec.certify, spec.proof_by_cubes) = (self.certify && !spec.proof, self.proof_by_cubes);
        spec.active_deadline_seconds = self.timeout.map(whole_seconds);
        spec.ttl_seconds_after_finished = self.ttl.map(whole_seconds);
        spec
    }

    fn method(&self) -> solve::Method<'_> {
        match &self.simplified {
            Some(path) => solve::Method::Simplify(path),
            None if self.deterministic => solve::Method::Deterministic,
            None if self.first_cube || self.all_cubes => solve::Method::CubesInOrder { all: self.all_cubes },
            None => solve::Method::Job,
        }
    }

    fn one_formula(&self) -> solve::Request<'_> {
        let place = match self.grid {
            true => solve::Place::Grid(solve::OnGrid {
                access: &self.access,
                name: self.name.clone(),
                detach: self.detach,
                attached: self.attached,
            }),
            false => solve::Place::Here(solve::Here {
                peers: self.peers,
                threads: self.threads,
                state: self.state.as_deref(),
                rehearse_proof: self.rehearse_proof,
            }),
        };
        solve::Request {
            formula: self.file(),
            cubes: self.cubes.as_deref(),
            spec: self.spec(),
            timeout: self.timeout,
            limits: &self.limits,
            style: &self.style,
            cube_files: &self.cube_files,
            proof_file: &self.proof_file,
            place,
            method: self.method(),
        }
    }

    fn batch(&self) -> batch::Request<'_> {
        let destination = match self.grid {
            true => Destination::Grid {
                access: &self.access,
                name: self.name.clone(),
                detach: self.detach,
                json: self.style.json,
                cancels: false,
                removes: false,
            },
            false => {
                Destination::Here { peers: self.peers, threads: self.threads, modules: Default::default() }
            }
        };
        batch::Request {
            paths: &self.files,
            spec: self.spec(),
            timeout: self.timeout,
            state: self.state.as_deref(),
            fresh: self.fresh,
            style: &self.style,
            reports: &self.reports,
            proofs: self.proof_file.folder(),
            destination,
        }
    }

    fn is_batch(&self) -> bool {
        self.files.len() > 1
            || (!is_stdin(self.file()) && self.file().is_dir())
            || self.reports.are_wanted()
            || self.proof_file.folder().is_some()
            || self.fresh
    }

    /// Why the flags make no sense together.
    fn conflict(&self) -> Option<&'static str> {
        let has_cubes = self.cubes.is_some()
            || self.cube_files.are_wanted()
            || self.sample.is_some()
            || !self.assume.is_empty();
        let needs_job = self.is_batch()
            || self.peers.is_some()
            || self.state.is_some()
            || self.detach
            || self.proof_file.is_wanted()
            || self.certify
            || self.sample.is_some()
            || self.cube_files.are_wanted();
        let is_in_order = self.first_cube || self.all_cubes;
        let names_job = self.name.is_some() || self.peer_group.is_some();
        let conflicts = [
            (
                is_in_order && (needs_job || names_job || self.whole_formula),
                "--first-cube, --all-cubes and a file with clauses after cubes solve the cubes one after the other. That goes with no batch, and with none of --certify, --proof, --sample, --cube-report, --open-cubes, --peers, --state, --detach, --name, --peer-group and --whole-formula",
            ),
            (
                (self.deterministic || self.simplified.is_some()) && needs_job,
                "--deterministic and -o are for one formula, and go with no proof, sample, cube files, --peers or --state",
            ),
            (
                self.limits.conflicts().is_some() && (self.is_batch() || self.detach),
                "--conflicts is for one formula that the command waits for; --timeout limits the others",
            ),
            (
                is_in_order
                    && (self.seed != 0
                        || self.no_sharing
                        || self.strategy != Strategy::Auto
                        || self.ttl.is_some()),
                "cubes that are solved one after the other take no --seed, --no-sharing, --strategy or --ttl",
            ),
            (self.proof_by_cubes && self.proof_file.is_piped(), NO_PIPE),
            (
                self.is_batch() && self.files.iter().any(|it| is_stdin(it)),
                "a batch takes files and folders, and no standard input",
            ),
            (
                self.proof_file.folder().is_some() && has_cubes,
                "--proofs makes a batch, which takes no cubes or assumptions; --proof FILE keeps one formula's proof",
            ),
            (
                self.is_batch() && (has_cubes || self.strategy == Strategy::Split),
                "cubes, assumptions and --strategy Split are for one formula, and not for a batch",
            ),
            (
                self.proof_file.is_wanted() && self.is_batch(),
                "--proof is for one formula; --proofs DIR keeps those of a batch",
            ),
            (
                self.spec().is_proved() && self.sample.is_some(),
                "a proof is of a whole formula, so it goes with no sample",
            ),
            (
                !self.is_batch() && self.grid && self.state.is_some(),
                "the grid keeps a formula's search itself, so leave out --state",
            ),
            (
                is_stdin(self.file()) && self.cubes.as_deref().is_some_and(is_stdin),
                "only one of the two files can be standard input",
            ),
            (
                self.assume.iter().map(|it| it.len()).sum::<usize>() > MAX_ASSUMPTIONS,
                "the limit is 100,000 assumptions",
            ),
        ];
        conflicts.into_iter().find_map(|(holds, why)| holds.then_some(why))
    }
}

pub fn run(mut args: Args) -> Result<ExitCode> {
    args.files = matching::expand(args.files)?;
    args.first_cube |=
        matches!(args.method(), solve::Method::Job) && !args.is_batch() && solve::is_interleaved(args.file());
    if let Some(why) = args.conflict() {
        output::misuse(why);
    }
    if args.is_batch() { batch::run(args.batch()) } else { solve::run(&args.one_formula()) }
}

//! `covey run`.

use std::{collections::BTreeMap, path::PathBuf, process::ExitCode, time::Duration};

use anyhow::{Context, Result, ensure};
use covey_client::{Access, jobs::object_name};

use crate::{
    batch,
    compose::{self, TaskFlags},
    flags::{count, duration, pair},
    gridjob::{self, Destination, Order, Outputs},
};

#[derive(clap::Args)]
#[command(mut_group("cluster", |group| group.requires("grid")))]
pub struct Args {
    /// Run the GridJob in this manifest. - is standard input
    #[arg(long, short, value_name = "FILE", conflicts_with = "flags", required_unless_present_any = ["command", "each"])]
    file: Option<PathBuf>,
    /// The program that stands in for one of the manifest's Modules, when there is no grid
    #[arg(long, value_name = "NAME=FILE", value_parser = pair, requires = "file", conflicts_with = "grid")]
    module: Vec<(String, String)>,
    /// Print the tasks' output in their order, and not as they end
    #[arg(long, short)]
    keep_order: bool,
    #[command(flatten)]
    outputs: Outputs,
    /// The cores of each peer [default: the machine's, shared among the peers]
    #[arg(long, short = 'j', value_name = "N", value_parser = count(1024), conflicts_with = "grid")]
    threads: Option<usize>,
    /// Run N nodelets as processes of their own, linked by gRPC on loopback
    #[arg(long, value_name = "N", value_parser = count(256), conflicts_with = "grid")]
    peers: Option<usize>,
    /// Submit a GridJob, instead of running the tasks here
    #[arg(long)]
    grid: bool,
    /// The GridJob's name [default: the manifest's, or made from the program's]
    #[arg(long, requires = "grid")]
    name: Option<String>,
    /// The PeerGroup that runs the GridJob [default: default]
    #[arg(long, value_name = "NAME", requires = "grid")]
    peer_group: Option<String>,
    /// Print the GridJob's name and return, instead of waiting for its output
    #[arg(long, requires = "grid")]
    detach: bool,
    /// Delete the GridJob once its output has been fetched
    #[arg(long, requires = "grid", conflicts_with = "detach")]
    rm: bool,
    /// For programs: save each task's result in a folder inside DIR as it comes, and print a line of JSON about it
    #[arg(long, value_name = "DIR", conflicts_with_all = ["detach", "csv", "keep_order"])]
    stream: Option<PathBuf>,
    /// Take over the results of this GridJob's tasks, wherever the command, the environment and the inputs are unchanged
    #[arg(long, value_name = "JOB", value_parser = job_name, requires = "grid")]
    reuse: Option<String>,
    /// Have the GridJob deleted this long after its end [default: it is kept]
    #[arg(long, value_name = "DURATION", value_parser = duration, requires = "grid")]
    ttl: Option<Duration>,
    /// Delete the GridJob at Ctrl-C [default: it goes on]
    #[arg(long, requires = "grid", conflicts_with = "detach")]
    cancel_on_interrupt: bool,
    #[command(flatten)]
    flags: TaskFlags,
    #[command(flatten)]
    access: Access,
}

fn job_name(text: &str) -> Result<String> {
    object_name(text.strip_prefix("gridjob/").unwrap_or(text))
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut draft = match &args.file {
        Some(file) => compose::from_manifest(file, args.grid, args.name.is_some())?,
        None => args.flags.draft(args.grid)?,
    };
    ensure!(args.grid || !draft.job.spec.suspend, "the job is suspended, so it would never run here");
    draft.job.spec.peer_group = args.peer_group.clone().unwrap_or(draft.job.spec.peer_group);
    let (spec, metadata) = (&mut draft.job.spec, &mut draft.job.metadata);
    spec.reuse = args.reuse.clone().or(spec.reuse.take());
    spec.ttl_seconds_after_finished =
        args.ttl.map(|it| it.as_secs_f64().ceil() as i64).or(spec.ttl_seconds_after_finished);
    ensure!(
        args.grid || spec.reuse.is_none(),
        "only a grid keeps earlier jobs: add --grid, or remove spec.reuse"
    );
    // The same manifest is submitted again, and its first job still has the name.
    let earlier = spec.reuse.as_deref().unwrap_or_default();
    let is_again =
        |name: &str| earlier == name || earlier.rsplit_once('-').is_some_and(|(stem, _)| stem == name);
    if let Some(name) = metadata.name.take_if(|name| is_again(name)) {
        metadata.generate_name = Some(name + "-");
    }
    let mut modules = BTreeMap::new();
    for name in draft.job.spec.steps.iter().flat_map(|step| &step.module).filter(|_| !args.grid) {
        let given = args.module.iter().find(|(module, _)| module == name);
        let (_, file) = given
            .with_context(|| format!("with no grid, give the module's program as --module {name}=FILE"))?;
        modules.insert(name.clone(), draft.bundle.hash(file.as_ref())?);
    }
    let destination = match args.grid {
        true => Destination::Grid {
            access: &args.access,
            name: args.name.clone(),
            detach: args.detach,
            json: false,
            cancels: args.cancel_on_interrupt,
            removes: args.rm,
        },
        false => Destination::Here { peers: args.peers, threads: args.threads, modules },
    };
    let order = if args.keep_order { Order::ByNumber } else { Order::AsTheyEnd };
    gridjob::launch(draft, destination, async |source, stop| {
        if let Some(folder) = &args.stream {
            return gridjob::stream(source, folder, stop).await;
        } else if source.solving().is_some() {
            return batch::show(
                source,
                true,
                &Default::default(),
                (&Default::default(), None),
                args.outputs.csv,
                stop,
            )
            .await;
        }
        gridjob::show(source, true, order, &args.outputs, true, stop).await
    })
}

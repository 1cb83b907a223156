//! `covey isolation plan`.

mod manifests;

use std::{collections::BTreeMap, io::Read, path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use covey_api::access::DEFAULT_NAMESPACE;
use covey_core::isolation::{Counts, Separation};
use covey_planner::{Module, Plan, col};
use serde_json::json;

use crate::{output, verify};

const MAX_BYTES: u64 = 256 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// Manifests of Modules and IsolationConstraints, or a DIMACS .col graph. - is standard input
    file: PathBuf,
    /// How long to look for a better plan. It ends sooner once one is proven minimal
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = crate::solve::duration)]
    timeout: Duration,
    /// Varies the search's random choices
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// The namespace whose constraints hold for all modules
    #[arg(long, value_name = "NAME", default_value = DEFAULT_NAMESPACE)]
    operator_namespace: String,
    /// Print the plan as JSON
    #[arg(long)]
    json: bool,
}

/// The modules' names, and what keeps them apart.
type Posed = (Vec<String>, Vec<Separation>);

fn read(args: &Args) -> Result<Posed> {
    let (mut decoded, mut bytes) = (
        encoding_rs_io::DecodeReaderBytesBuilder::new().strip_bom(true).build(verify::open(&args.file)?),
        Vec::new(),
    );
    decoded.by_ref().take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_BYTES, "it passes the limit of {} MiB", MAX_BYTES >> 20);
    ensure!(!bytes.contains(&0), "it is not text; if it is compressed or a binary graph, convert it first");
    let text = String::from_utf8_lossy(&bytes);
    if !col::is_col(&text) {
        return manifests::read(&text, &args.operator_namespace);
    }
    let graph = col::parse(&text)?;
    if let Some(line) = graph.loops.first() {
        output::note(&format!(
            "warning: self-loops skipped: {}, the first on line {line}. No module is kept from itself",
            graph.loops.len()
        ));
    }
    Ok(((1..=graph.vertices).map(|vertex| vertex.to_string()).collect(), graph.separations))
}

pub fn plan(args: &Args) -> Result<()> {
    let (names, separations) = read(args).with_context(|| verify::name(&args.file))?;
    let plan =
        covey_planner::plan(&vec![Module::default(); names.len()], &separations, args.timeout, args.seed);
    let text = if args.json { as_json(&names, &plan) } else { as_table(&names, &plan) };
    output::print(|output| writeln!(output, "{text}"))
}

fn as_json(names: &[String], plan: &Plan) -> String {
    let counts = |[machines, sandboxes, cgroups]: Counts| json!({"machines": machines, "sandboxes": sandboxes, "cgroups": cgroups});
    json!({
        "version": output::JSON_VERSION,
        "locations": BTreeMap::from_iter(names.iter().zip(&plan.locations)),
        "counts": counts(plan.counts),
        "lowerBound": counts(plan.lower_bound),
        "minimal": plan.is_minimal(),
    })
    .to_string()
}

fn as_table(names: &[String], plan: &Plan) -> String {
    let counts = |[machines, sandboxes, cgroups]: Counts| {
        format!("machines {machines}, sandboxes {sandboxes}, cgroups {cgroups}")
    };
    let mut rows: Vec<_> = plan.locations.iter().zip(names).collect();
    rows.sort_by_key(|(location, _)| **location);
    let rows = rows.iter().map(|([machine, sandbox, cgroup], name)| {
        format!("{machine:<9}{sandbox:<9}{cgroup:<8}{}\n", name.escape_debug())
    });
    let proof = if plan.is_minimal() {
        "It is proven minimal".into()
    } else {
        format!("Its lower bound: {}", counts(plan.lower_bound))
    };
    format!(
        "MACHINE  SANDBOX  CGROUP  MODULE\n{}\nThe plan: {}. {proof}.",
        String::from_iter(rows),
        counts(plan.counts)
    )
}

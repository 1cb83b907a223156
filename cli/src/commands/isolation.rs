//! `covey isolation`.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use covey_api::access::DEFAULT_NAMESPACE;
use covey_core::isolation::Counts;
use covey_planner::{Module, Plan};
use serde_json::json;

use crate::{input, isolation, output};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Place modules in the fewest machines, sandboxes and cgroups
    Plan(Args),
}

#[derive(clap::Args)]
pub struct Args {
    /// Manifests of Modules and IsolationConstraints, or a DIMACS .col graph. - is standard input
    file: PathBuf,
    /// How long to look for a better plan. It ends sooner once one is proven minimal
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = crate::flags::duration)]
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

pub fn run(Command::Plan(args): &Command) -> Result<()> {
    let (names, separations) =
        isolation::read(&args.file, &args.operator_namespace).with_context(|| input::name(&args.file))?;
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

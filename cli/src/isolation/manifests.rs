//! Reading the manifests of an offline plan.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, anyhow, bail, ensure};
use covey_api::{GridJob, IsolationConstraint, Module, SatJob};
use covey_controllers::{Problem, Unit};
use covey_core::isolation::Separation;
use covey_planner::MAX_MODULES;
use covey_proto::RUNNER;

use crate::{manifest::parse, output};

pub(super) fn read(text: &str, operator: &str) -> Result<(Vec<String>, Vec<Separation>)> {
    let documents = covey_api::from_yaml(text)
        .map_err(|why| anyhow!("it is neither a .col graph nor sound YAML: {why}"))?;
    let (mut units, mut constraints, mut seen) = (Vec::new(), Vec::new(), BTreeSet::new());
    for document in
        documents.iter().flat_map(|it| it["items"].as_array().map_or(std::slice::from_ref(it), Vec::as_slice))
    {
        let (kind, name) = document["kind"]
            .as_str()
            .zip(document["metadata"]["name"].as_str())
            .context("each manifest needs a kind and a metadata.name")?;
        let namespace = document["metadata"]["namespace"].as_str().unwrap_or("default");
        let is_ours =
            document["apiVersion"].as_str().is_some_and(|version| version.starts_with("covey.grid/"));
        let mut take = || {
            ensure!(seen.insert((kind, namespace, name)), "it is listed twice");
            let is_placed = ["Module", "SatJob", "GridJob", "IsolationConstraint"].contains(&kind);
            ensure!(
                !is_placed || document["apiVersion"] == "covey.grid/v1",
                "its apiVersion must be covey.grid/v1"
            );
            match kind {
                "Module" => {
                    let module = parse::<Module>(document)?;
                    let unit = Unit::module(&module).map_err(anyhow::Error::msg)?;
                    // An application runs inside the worker of the job that names it.
                    units.extend((!module.spec.application).then_some(unit));
                }
                "SatJob" => units.push(Unit::worker(&parse::<SatJob>(document)?, covey_solver::NAME)),
                "GridJob" => units.push(Unit::worker(&parse::<GridJob>(document)?, RUNNER)),
                "IsolationConstraint" => constraints.push((name, parse::<IsolationConstraint>(document)?)),
                _ if is_ours && !covey_api::crds().iter().any(|crd| crd.spec.names.kind == kind) => {
                    bail!("Covey has no such kind")
                }
                _ => output::note(&format!(
                    "warning: skipped the {} {name:?}, which takes no part in a plan",
                    kind.escape_debug()
                )),
            }
            Ok(())
        };
        take().with_context(|| format!("the {kind} {name:?}"))?;
    }
    ensure!(!units.is_empty(), "it has neither a Module nor a graph");
    ensure!(units.len() <= MAX_MODULES, "it passes the limit of {MAX_MODULES} modules");
    let mut problem = Problem::new(units.iter().collect());
    for (name, constraint) in constraints {
        if !problem
            .constrain(&constraint, operator)
            .map_err(|why| anyhow!("the IsolationConstraint {name:?}: {why}"))?
        {
            output::note(&format!(
                "warning: the IsolationConstraint {name:?} has no effect: its selectors choose no pair, or none that includes its own namespace"
            ));
        }
    }
    Ok((names(&units), problem.separations()))
}

/// A module goes by its name, with its namespace only where another has the same. A job has its kind too.
fn names(units: &[Unit]) -> Vec<String> {
    let mut namesakes = BTreeMap::<_, usize>::new();
    units.iter().for_each(|unit| *namesakes.entry(unit.name()).or_default() += 1);
    let name = |unit: &Unit| match namesakes[unit.name()] {
        1 => unit.name().into(),
        _ if let Some(application) = unit.labels.get(covey_core::isolation::WORKER_LABEL) => {
            let kind = if application == RUNNER { "gridjob" } else { "satjob" };
            format!("{}/{kind}/{}", unit.namespace(), unit.name())
        }
        _ => format!("{}/{}", unit.namespace(), unit.name()),
    };
    units.iter().map(name).collect()
}

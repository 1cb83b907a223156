//! Reading the manifests of an offline plan.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, anyhow, bail, ensure};
use covey_api::{IsolationConstraint, Module, SatJob};
use covey_controllers::{Problem, Unit};
use covey_planner::MAX_MODULES;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::Posed;
use crate::output;

/// The path of a field that was given, and not understood.
fn stray(given: &Value, understood: &Value) -> Option<String> {
    match given {
        Value::Object(fields) => {
            fields.iter().filter(|(_, field)| !field.is_null()).find_map(|(name, field)| {
                match understood.get(name) {
                    Some(known) => stray(field, known).map(|rest| format!(".{name}{rest}")),
                    None => Some(format!(".{name}")),
                }
            })
        }
        Value::Array(items) => {
            items.iter().enumerate().find_map(|(index, item)| stray(item, &understood[index]))
        }
        _ => None,
    }
}

/// A misspelt field is refused, as kubectl refuses it. In a selector it would choose everything.
fn parse<K: Serialize + DeserializeOwned>(document: &Value) -> Result<K> {
    let object: K = serde_json::from_value(document.clone())?;
    let understood = serde_json::to_value(&object)?;
    match ["metadata", "spec"]
        .into_iter()
        .find_map(|part| Some((part, stray(&document[part], &understood[part])?)))
    {
        Some((part, field)) => bail!("there is no field {part}{field}"),
        None => Ok(object),
    }
}

pub(super) fn read(text: &str, operator: &str) -> Result<Posed> {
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
            let is_placed = ["Module", "SatJob", "IsolationConstraint"].contains(&kind);
            ensure!(
                !is_placed || document["apiVersion"] == "covey.grid/v1",
                "its apiVersion must be covey.grid/v1"
            );
            match kind {
                "Module" => {
                    units.push(Unit::module(&parse::<Module>(document)?).map_err(anyhow::Error::msg)?)
                }
                "SatJob" => units.push(Unit::worker(&parse::<SatJob>(document)?, covey_solver::NAME)),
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
        _ if unit.labels.contains_key(covey_core::isolation::WORKER_LABEL) => {
            format!("{}/satjob/{}", unit.namespace(), unit.name())
        }
        _ => format!("{}/{}", unit.namespace(), unit.name()),
    };
    units.iter().map(name).collect()
}

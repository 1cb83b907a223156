//! A job from a manifest.

use std::{io::Read, path::Path};

use anyhow::{Context, Result, anyhow, bail, ensure};
use covey_api::{GridJob, JobFile};
use covey_client::gridjob::bundle::Bundle;
use covey_link::download::download;
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::Value;

use super::environments;
use crate::{
    gridjob::Draft,
    input,
    manifest::{ManifestError, parse},
    output,
};

const MAX_BYTES: u64 = 16 << 20;
const WORD_FIELDS: [&str; 4] = ["command", "args", "values", "env"];

/// `is_named` says that the command line has a name for the job.
pub fn from_manifest(file: &Path, on_grid: bool, is_named: bool) -> Result<Draft> {
    draft(file, on_grid, is_named).with_context(|| input::name(file))
}

fn draft(file: &Path, on_grid: bool, is_named: bool) -> Result<Draft> {
    let (mut text, input) = (String::new(), input::open(file)?.take(MAX_BYTES + 1));
    let mut decoder =
        encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
    decoder.read_to_string(&mut text).context("save it as UTF-8")?;
    ensure!(text.len() as u64 <= MAX_BYTES, "it passes the limit of {} MiB", MAX_BYTES >> 20);
    let text = text.trim_end_matches('\x1a');
    let [documents, as_written] = [covey_api::from_yaml, covey_api::from_yaml_as_written]
        .map(|read| read(text).map_err(|why| anyhow!("it is no sound YAML: {why}")));
    let (documents, as_written) = (documents?, as_written?);
    let (jobs, others): (Vec<_>, Vec<_>) = documents.iter().partition(|it| it["kind"] == "GridJob");
    let [document] = jobs[..] else {
        let kinds = Vec::from_iter(documents.iter().take(10).map(|it| it["kind"].to_string())).join(", ");
        bail!("it must have one document with `kind: GridJob`, and its kinds are [{kinds}]")
    };
    ensure!(document["apiVersion"] == "covey.grid/v1", "its apiVersion must be covey.grid/v1");
    let mut exact = document.clone();
    if let Some((steps, written)) =
        exact.pointer_mut("/spec/steps").zip(as_written.iter().find(|it| it["kind"] == "GridJob"))
    {
        restore_numbers(steps, &written["spec"]["steps"], false);
    }
    // Both checks may fail. The definition's message is clearer, such as for a word that YAML reads as a boolean, but
    // only the parser notices an unknown field.
    let (parsed, valid) = (parse::<GridJob>(&exact), covey_api::validate::<GridJob>(document));
    let (mut job, mut bundle) = match (parsed, valid) {
        (Err(error @ ManifestError::UnknownField(_)), _) => return Err(error.into()),
        (_, Err(why)) => bail!(why),
        (parsed, Ok(())) => (parsed?, Bundle::default()),
    };
    ensure!(
        is_named || job.metadata.name.is_some() || job.metadata.generate_name.is_some(),
        "it needs metadata.name"
    );
    job.status = None;
    if on_grid && !others.is_empty() {
        output::note("Only the GridJob is submitted. The manifest's other resources need `kubectl apply`.");
    }
    ensure!(on_grid || job.spec.bundle.is_none(), "spec.bundle names files that only a grid has");
    let beside = file.parent().unwrap_or(Path::new(""));
    let is_ours = |entry: &mut JobFile| !on_grid || entry.path.is_some();
    for entry in Vec::from_iter(job.spec.files.extract_if(.., is_ours)) {
        add(&mut bundle, &entry, beside, &others).with_context(|| format!("the file {:?}", entry.name))?;
    }
    let mut draft = Draft { job, bundle, in_place: false };
    environments::add(&mut draft, beside, on_grid).map(|()| draft)
}

/// Gives each number that a task gets as a word the text that it has in the file: `0.50` stays `0.50`.
fn restore_numbers(value: &mut Value, written: &Value, is_word: bool) {
    match value {
        Value::Number(_) if is_word => *value = written.clone(),
        Value::Array(items) => {
            (0..).zip(items).for_each(|(at, item)| restore_numbers(item, &written[at], is_word))
        }
        Value::Object(fields) => fields.iter_mut().for_each(|(name, field)| {
            restore_numbers(field, &written[name], is_word || WORD_FIELDS.contains(&name.as_str()))
        }),
        _ => {}
    }
}

fn add(bundle: &mut Bundle, entry: &JobFile, beside: &Path, others: &[&Value]) -> Result<()> {
    let content = match (&entry.path, &entry.inline, &entry.config_map, &entry.url) {
        (Some(path), None, None, None) => {
            environments::check_input(&beside.join(path))?;
            return bundle.add_path(entry.name.as_bytes(), &beside.join(path), entry.executable);
        }
        (None, Some(text), None, None) => text.clone().into(),
        (None, None, Some(place), None) => {
            let map =
                others.iter().find(|it| it["kind"] == "ConfigMap" && it["metadata"]["name"] == place.name);
            let map =
                parse::<ConfigMap>(map.context("with no grid, its ConfigMap must be in the same manifest")?)?;
            let text = map.data.and_then(|mut data| data.remove(&place.key)).map(String::into_bytes);
            text.or_else(|| Some(map.binary_data?.remove(&place.key)?.0))
                .with_context(|| format!("its ConfigMap has no key {:?}", place.key))?
        }
        (None, None, None, Some(url)) => {
            let (sha256, mut content) = (entry.sha256.as_deref().context("url needs sha256")?, Vec::new());
            download(url, Some(sha256), |_, _| true, |chunk| std::io::Write::write_all(&mut content, chunk))?;
            content
        }
        _ => bail!("set exactly one of path, inline, configMap and url"),
    };
    bundle.add_bytes(entry.name.as_bytes(), content, entry.executable)
}

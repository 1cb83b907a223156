//! What a step sweeps over.

use std::io::Read;

use bytes::Bytes;
use covey_api::Step;
use covey_tasks::{
    paths,
    sweep::{FILE, INDEX, LINE},
};
use glob::{MatchOptions, Pattern};

use crate::{
    materials::{Materials, PRIVATE},
    unroll::ROUND,
};

pub const MAX_LINES_BYTES: u64 = 256 << 20;
/// The longest argument that Linux passes to a program.
const MAX_LINE_BYTES: usize = (128 << 10) - 1;
const ARRAY: &str = "array";

pub(crate) struct Dimension {
    pub name: String,
    pub count: u64,
    /// The values end to end, each followed by a zero byte. An array has none.
    pub values: Option<Vec<u8>>,
}

fn listed<V: AsRef<[u8]>>(name: &str, values: impl Iterator<Item = V>) -> Dimension {
    let (mut count, mut all) = (0, Vec::new());
    for value in values {
        all.extend(value.as_ref());
        all.push(0);
        count += 1;
    }
    Dimension { name: name.into(), count, values: Some(all) }
}

/// Tells whether a path is the pattern itself, or matches it as in a shell.
fn matches(pattern: &str) -> impl Fn(&[u8]) -> bool {
    let options = MatchOptions {
        require_literal_separator: true,
        require_literal_leading_dot: true,
        ..MatchOptions::new()
    };
    let compiled = Pattern::new(pattern).ok();
    move |path| {
        path == pattern.as_bytes()
            || compiled.as_ref().is_some_and(|it| it.matches_with(&String::from_utf8_lossy(path), options))
    }
}

/// Returns the dimensions of the step's sweep, and the files that it sweeps over.
pub(crate) fn dimensions<'a>(
    step: &Step,
    materials: &'a Materials,
) -> Result<(Vec<Dimension>, Vec<&'a Bytes>), String> {
    let (mut dimensions, mut files) = (Vec::new(), Vec::new());
    if let Some(name) = &step.each_line {
        let content = materials.lines.get(&paths::clean(name.as_bytes())?[..]);
        let text = decode(
            content.ok_or_else(|| format!("eachLine names {name:?}, which is none of the job's files"))?,
        )?;
        let lines =
            text.split(|byte| matches!(byte, b'\n' | b'\r')).filter(|line| !line.trim_ascii().is_empty());
        // Trailing spaces are dropped, since editors leave them. A trailing tab stays, since it may mark an empty field.
        let lines =
            lines.map(|line| &line[..line.iter().rposition(|byte| *byte != b' ').map_or(0, |last| last + 1)]);
        if lines.clone().any(|line| line.len() > MAX_LINE_BYTES) {
            return Err("a line is longer than the limit of 128 KiB".into());
        }
        dimensions.push(listed(LINE, lines));
    }
    let in_place = materials.local.as_ref().is_some_and(|local| !local.folder.is_empty());
    for pattern in &step.each_file {
        let (before, matches) = (files.len(), matches(pattern.trim_start_matches("./")));
        // In place, the files without content are just those that the command line matched. The others are programs.
        let own = materials.files.iter().filter(|(path, _)| !paths::is_within(path, PRIVATE.as_bytes()));
        let swept = own
            .filter(|(path, file)| if file.data.is_none() { in_place } else { !in_place && matches(path) });
        files.extend(swept.map(|(path, _)| path));
        if files.len() == before {
            return Err(format!("eachFile has {pattern:?}, which matches none of the job's files"));
        }
    }
    if step.solve.is_some() && step.each_file.is_empty() {
        files.extend(
            materials.files.iter().filter(|(_, file)| in_place || file.data.is_some()).map(|it| it.0),
        );
        if files.is_empty() {
            return Err("the job has no files to solve".into());
        }
    }
    files.sort();
    files.dedup();
    if !files.is_empty() {
        // A path that starts with `-` gets `./` in front, so that no program takes it for a flag.
        let argument = |path: &&Bytes| [if path.starts_with(b"-") { &b"./"[..] } else { b"" }, path].concat();
        dimensions.push(listed(FILE, files.iter().map(argument)));
    }
    dimensions.extend(step.array.map(|count| Dimension {
        name: ARRAY.into(),
        count: count.max(0) as u64,
        values: None,
    }));
    for parameter in &step.params {
        let name = parameter.name.as_str();
        let is_name = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        if !is_name
            || [LINE, FILE, ARRAY, INDEX, ROUND].contains(&name)
            || dimensions.iter().any(|it| it.name == name)
        {
            return Err(format!("the parameter name {name:?} is taken, or is no word: choose another"));
        } else if parameter.values.is_empty() || parameter.values.iter().any(|value| value.contains('\0')) {
            return Err(format!("the parameter {name} needs values, with no zero byte in them"));
        }
        dimensions.push(listed(name, parameter.values.iter()));
    }
    Ok((dimensions, files))
}

/// UTF-16 becomes UTF-8. Any other bytes stay as they are, since they may name files.
fn decode(content: &[u8]) -> Result<Vec<u8>, String> {
    let mut text = Vec::new();
    let mut decoder =
        encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(content);
    decoder.read_to_end(&mut text).map_err(|error| error.to_string())?;
    // Some Windows programs end a file with Ctrl-Z.
    text.pop_if(|last| *last == 0x1a);
    if text.contains(&0) { Err("the file of lines is no text: save it as UTF-8".into()) } else { Ok(text) }
}

//! What a step sweeps over.

use std::{collections::BTreeSet, io::Read};

use bytes::Bytes;
use covey_api::Step;
use covey_tasks::{
    paths,
    sweep::{FILE, INDEX, LINE},
};
use glob::{MatchOptions, Pattern};

use crate::{
    materials::{Materials, PRIVATE},
    rows,
    unroll::ROUND,
};

pub const MAX_LINES_BYTES: u64 = 256 << 20;
/// The longest argument that Linux passes to a program.
pub(crate) const MAX_LINE_BYTES: usize = (128 << 10) - 1;
/// The numbers of a range are listed one by one.
const MAX_RANGE: i64 = 10_000_000;
const ARRAY: &str = "array";

pub(crate) struct Dimension {
    pub name: String,
    pub count: u64,
    pub is_column: bool,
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
    Dimension { name: name.into(), count, is_column: false, values: Some(all) }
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
    if let Some(name) = &step.each_row {
        dimensions =
            columns(step, &read("eachRow", name, materials)?).map_err(|why| format!("the table: {why}"))?;
    }
    if let Some(name) = &step.each_line {
        let text = read("eachLine", name, materials)?;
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
        is_column: false,
        values: None,
    }));
    if let Some(ranges) = &step.array_range {
        dimensions.push(listed(ARRAY, numbers(ranges)?.map(|number| number.to_string())));
    }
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

/// Reads a list such as `0-100:5,200`.
fn numbers(ranges: &str) -> Result<impl Iterator<Item = i64>, String> {
    let range = |text: &str| {
        let (ends, step) = text.split_once(':').unwrap_or((text, "1"));
        let (first, last) = ends.split_once('-').unwrap_or((ends, ends));
        match [first, last, step].map(|number| number.trim().parse::<u32>().map(i64::from)) {
            [Ok(first), Ok(last), Ok(step @ 1..)] if first <= last => Ok((first, last, step)),
            _ => Err(format!(
                "the array has {text:?}: write a number, or a rising range such as 0-100 or 0-100:5"
            )),
        }
    };
    let ranges = ranges.split(',').map(range).collect::<Result<Vec<_>, _>>()?;
    if ranges.iter().map(|(first, last, step)| (last - first) / step + 1).sum::<i64>() > MAX_RANGE {
        return Err(format!("the limit is {MAX_RANGE} numbers in an array's ranges"));
    }
    Ok(ranges.into_iter().flat_map(|(first, last, step)| (first..=last).step_by(step as usize)))
}

fn braced(step: &Step) -> BTreeSet<&str> {
    let lists = [&step.command, &step.inputs, &step.outputs].into_iter().flatten();
    rows::braced(lists.chain(step.env.values()).chain(&step.stdin).chain(&step.stdout))
}

/// A warning for each name in braces that a table lacks. It is no error, since awk and Python have such braces too.
pub(crate) fn missing_columns(step: &Step, dimensions: &[Dimension]) -> Vec<String> {
    let is_name = |it: &str| {
        it.starts_with(char::is_alphabetic) && it.chars().all(|c| c.is_alphanumeric() || " _-".contains(c))
    };
    let is_known = |name: &str| name == INDEX || dimensions.iter().any(|it| it.name == name);
    let missing =
        braced(step).into_iter().filter(|it| step.each_row.is_some() && is_name(it) && !is_known(it));
    missing.map(|name| format!("the table has no column {{{name}}}, so that stays as it is")).collect()
}

/// A dimension for each column of a table, unless its name stands for something else in the step.
fn columns(step: &Step, text: &[u8]) -> Result<Vec<Dimension>, String> {
    let has_array = step.array.is_some() || step.array_range.is_some();
    let built_in = [(LINE, step.each_line.is_some()), (FILE, !step.each_file.is_empty()), (ARRAY, has_array)];
    let sweeps = built_in.into_iter().filter(|(_, is_there)| *is_there).map(|(name, _)| name);
    let sweeps = Vec::from_iter(sweeps.chain(step.params.iter().map(|it| it.name.as_str())));
    let used = braced(step);
    let is_main = |name: &str| ["", ".", "/", "/."].contains(&name);
    let is_taken = |name: &str| name == INDEX || sweeps.contains(&name) || is_main(name);
    let mut columns = rows::read(text, &used.iter().copied().filter(|name| !is_taken(name)).collect())?;
    if let Some((name, _)) = columns.iter().find(|(name, _)| is_taken(name) && used.contains(name.as_str())) {
        return Err(format!("the column {name} has the name of another placeholder: rename it"));
    } else if sweeps.is_empty() && columns.len() > 1 && used.iter().any(|name| is_main(name)) {
        return Err("there are several columns, so {} is unclear: write a column's name in the braces".into());
    }
    columns.retain(|(name, _)| !is_taken(name));
    let count = |values: &[u8]| values.iter().filter(|byte| **byte == 0).count() as u64;
    let dimension = |(name, values): rows::Column| Dimension {
        name,
        count: count(&values),
        is_column: true,
        values: Some(values),
    };
    Ok(columns.into_iter().map(dimension).collect())
}

/// The text of the file that a step's `field` names. UTF-16 becomes UTF-8. Any other bytes stay as they are, since they
/// may name files.
fn read(field: &str, name: &str, materials: &Materials) -> Result<Vec<u8>, String> {
    let content = materials.lines.get(&paths::clean(name.as_bytes())?[..]);
    let content =
        &content.ok_or_else(|| format!("{field} names {name:?}, which is none of the job's files"))?[..];
    let mut text = Vec::new();
    let mut decoder =
        encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(content);
    decoder.read_to_end(&mut text).map_err(|error| error.to_string())?;
    // Some Windows programs end a file with Ctrl-Z.
    text.pop_if(|last| *last == 0x1a);
    if text.contains(&0) {
        Err(format!("the file for {field} is no text: save it as text or CSV, in UTF-8"))
    } else {
        Ok(text)
    }
}

//! Reading `#pragma mCluster input(int *a, 10) output(int *c)`.
//!
//! The preprocessor expands no macro in a pragma, so each is first turned into plain text between two markers.
//! Afterwards it becomes `while (__covey_pragma(NUMBER, SIZE...))`, which makes the next statement its body.

use lang_c::span::Span;

use crate::{
    Refusal,
    edits::Edits,
    source::{Source, as_bytes, as_text, is_word},
    types::Types,
};

pub(crate) const MARKER: &str = "__covey_pragma";
const BEGIN: &str = "__covey_begin";
const END: &str = "__covey_end";
const TYPE_WORDS: &str =
    "void char short int long float double signed unsigned _Bool _Complex const volatile struct union enum";
const USAGE: &str = "write it as #pragma mCluster input(int *a, 10, int *b, n) output(int *c, n)";

/// A buffer that a pragma names.
pub(crate) struct Entry {
    pub is_output: bool,
    pub name: String,
    /// The type of its elements.
    pub element: String,
    pub has_size: bool,
}

/// Keeps every line where it is.
pub(crate) fn mark(bytes: &[u8]) -> Vec<u8> {
    let (text, mut marked, mut is_open) = (as_text(bytes), String::new(), false);
    for mut line in text.split_inclusive('\n') {
        if let Some(rest) = after_directive(line).filter(|_| !is_open) {
            marked += BEGIN;
            (line, is_open) = (rest, true);
        }
        let content = line.split("//").next().unwrap_or_default().trim_ascii_end();
        if is_open && !content.ends_with('\\') {
            marked += &format!("{content} {END} ");
            (line, is_open) = (&line[content.len()..], false);
        }
        marked += line;
    }
    as_bytes(&marked)
}

fn after_directive(line: &str) -> Option<&str> {
    let whole = line
        .trim_ascii_start()
        .strip_prefix('#')?
        .trim_ascii_start()
        .strip_prefix("pragma")?
        .trim_ascii_start();
    let (name, rest) = whole.split_at(whole.find(|it| !is_word(it)).unwrap_or(whole.len()));
    if name.eq_ignore_ascii_case("mCluster") {
        return Some(rest);
    }
    // A misspelt name stays, so that it is refused. The call would otherwise run sequentially without a word.
    matches!(rest.split_once('(')?.0.trim(), "input" | "output").then_some(whole)
}

/// Where the marked pragmas are, with their markers.
pub(crate) fn find(source: &Source) -> Result<Vec<Span>, Refusal> {
    let bytes = source.bytes();
    let next = |word: &str, from: usize| {
        Some(from + bytes[from..].windows(word.len()).position(|it| it == word.as_bytes())?)
    };
    let mut spans = Vec::<Span>::new();
    while let Some(start) = next(BEGIN, spans.last().map_or(0, |last| last.end)) {
        let end = next(END, start)
            .ok_or_else(|| source.refuse(start, "a comment must end on the pragma's line"))?;
        spans.push(Span::span(start, end + END.len()));
    }
    Ok(spans)
}

/// Returns the source with a `while` for each pragma, and the entries of each.
pub(crate) fn read(
    source: &Source,
    spans: &[Span],
    types: &Types,
) -> Result<(Source, Vec<Vec<Entry>>), Refusal> {
    let (mut edits, mut pragmas) = (Edits::default(), Vec::new());
    for span in spans {
        let text = source.text(Span::span(span.start + BEGIN.len(), span.end - END.len()));
        let text = Vec::from_iter(text.lines().filter(|line| !line.starts_with('#'))).join(" ");
        let entries = entries(&text, types).map_err(|why| source.refuse(span.start, why))?;
        let sizes = String::from_iter(entries.iter().map(|(_, size)| format!(", ({})", size.unwrap_or("0"))));
        let (file, line) = source.place(span.end);
        edits.replace(*span, format!("while ({MARKER}({}{sizes}))\n# {line} \"{file}\"\n", pragmas.len()));
        pragmas.push(
            entries.into_iter().map(|(entry, size)| Entry { has_size: size.is_some(), ..entry }).collect(),
        );
    }
    Ok((Source::new(as_bytes(&edits.apply(source, Span::span(0, source.bytes().len())))), pragmas))
}

/// Each comes with the text of its size.
fn entries<'a>(mut text: &'a str, types: &Types) -> Result<Vec<(Entry, Option<&'a str>)>, String> {
    let mut entries = Vec::<(Entry, _)>::new();
    while !text.trim().is_empty() {
        let (clause, rest) = text.split_once('(').ok_or(USAGE)?;
        let is_output = match clause.trim_matches(|it: char| it.is_whitespace() || it == ',') {
            "input" => false,
            "output" => true,
            other => return Err(format!("{other:.40} is neither input nor output: {USAGE}")),
        };
        let (items, rest) = split_list(rest).ok_or_else(|| format!("a bracket is never closed: {USAGE}"))?;
        let mut takes_size = false;
        for item in items.into_iter().map(str::trim).filter(|item| !item.is_empty()) {
            let first = item.split(|it| !is_word(it)).next().unwrap_or_default();
            if TYPE_WORDS.split(' ').any(|word| word == first) || types.is_typedef(first) {
                let (kind, name) = item.split_at(item.trim_end_matches(is_word).len());
                let element = kind.trim_end().strip_suffix('*');
                takes_size = element.is_some();
                if name.is_empty() || kind.is_empty() {
                    return Err(format!("{item:.40} is no type with a name: {USAGE}"));
                }
                if kind.trim_end().ends_with(['.', '>']) {
                    return Err(format!("{item:.40} has a member: name it by itself, as {name}"));
                }
                // An input that is no buffer is passed by value in any case.
                if takes_size || is_output {
                    let element = element.unwrap_or(kind).into();
                    entries.push((Entry { is_output, name: name.into(), element, has_size: false }, None));
                }
            } else if let Some((_, size)) = entries.last_mut().filter(|_| std::mem::take(&mut takes_size)) {
                *size = Some(item);
            } else {
                return Err(format!(
                    "{item:.40} is neither a buffer with its type nor the size after one: {USAGE}"
                ));
            }
        }
        text = rest;
    }
    Ok(entries)
}

/// Returns the items up to the bracket that closes the list, and what follows that.
fn split_list(text: &str) -> Option<(Vec<&str>, &str)> {
    let (mut items, mut start, mut depth) = (Vec::new(), 0, 0);
    for (at, it) in text.char_indices() {
        match it {
            ',' | ')' if depth == 0 => {
                items.push(&text[start..at]);
                start = at + 1;
                if it == ')' {
                    return Some((items, &text[start..]));
                }
            }
            '(' | '[' => depth += 1,
            ')' | ']' => depth -= 1,
            _ => {}
        }
    }
    None
}

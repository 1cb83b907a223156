//! Reading a table as a spreadsheet saves it, for a sweep over its rows.
//!
//! The step's placeholders show which row is the header, and which character separates the cells.

use std::{cmp::Reverse, collections::BTreeSet};

use csv::{ByteRecord, ReaderBuilder, Trim};

use crate::dimensions::{MAX_LINE_BYTES, MAX_LINES_BYTES};

const SEPARATORS: [u8; 4] = *b",\t;|";
/// The header is among so many rows that are not empty.
const MAX_TITLE_ROWS: usize = 20;
const MAX_COLUMNS: usize = 1000;

/// A column's name, and its values, each followed by a zero byte.
pub(crate) type Column = (String, Vec<u8>);

/// What the templates have in braces, where that could be a column's name.
pub(crate) fn braced<'a>(templates: impl Iterator<Item = &'a String>) -> BTreeSet<&'a str> {
    let inside = |template: &'a String| {
        let opened = template.match_indices('{').filter(|(at, _)| !template[..*at].ends_with('$'));
        opened
            .filter_map(|(at, _)| Some(template[at + 1..].split_once('}')?.0))
            .filter(|it| !it.contains('{'))
    };
    templates.flat_map(inside).collect()
}

fn rows(text: &[u8], separator: u8) -> impl Iterator<Item = ByteRecord> {
    let mut builder = ReaderBuilder::new();
    let reader =
        builder.delimiter(separator).has_headers(false).flexible(true).trim(Trim::All).from_reader(text);
    reader.into_byte_records().flatten().filter(|row| width(row) > 0)
}

/// The number of cells, up to the last that is not empty.
fn width(row: &ByteRecord) -> usize {
    row.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
}

fn names(header: &ByteRecord) -> Vec<String> {
    header.iter().take(width(header)).map(|cell| String::from_utf8_lossy(cell).trim().into()).collect()
}

/// Whether the two differ only by case, spaces and punctuation, and by one slip in a name of some length.
fn is_near(a: &str, b: &str) -> bool {
    let [a, b] =
        [a, b].map(|it| String::from_iter(it.to_lowercase().chars().filter(|c| !" _-.".contains(*c))));
    !a.is_empty() && (a == b || (4..=64).contains(&a.len().max(b.len())) && strsim::osa_distance(&a, &b) == 1)
}

/// Returns the separator, and how many rows come before the header.
fn find_header(text: &[u8], wanted: &BTreeSet<&str>) -> Option<(u8, usize)> {
    let candidates = SEPARATORS.into_iter().flat_map(|separator| {
        let first = Vec::from_iter(rows(text, separator).take(MAX_TITLE_ROWS));
        Vec::from_iter(first.iter().enumerate().map(|(place, row)| {
            let names = names(row);
            let named = wanted.iter().filter(|it| names.iter().any(|name| name == *it || is_near(name, it)));
            let is_widest = first[place..].iter().all(|later| width(later) <= names.len());
            (Reverse((named.count(), names.len(), is_widest)), place, separator)
        }))
    });
    candidates.min_by_key(|(rank, place, _)| (*rank, *place)).map(|(_, place, separator)| (separator, place))
}

fn has_decimal_comma(cell: &[u8]) -> bool {
    let text = String::from_utf8_lossy(cell);
    text.contains(',')
        && !text.starts_with(',')
        && text.replace('.', "").replacen(',', ".", 1).parse::<f64>().is_ok()
}

/// Returns the columns that have names. `wanted` are the placeholders that no other sweep of the step explains.
pub(crate) fn read(text: &[u8], wanted: &BTreeSet<&str>) -> Result<Vec<Column>, String> {
    let has_content = text.iter().any(|byte| !byte.is_ascii_whitespace() && !SEPARATORS.contains(byte));
    let (separator, place) = find_header(text, wanted).filter(|_| has_content).ok_or("it is empty")?;
    let mut rows = rows(text, separator).skip(place);
    let header = rows.next().unwrap_or_default();
    let mut columns = Vec::from_iter(names(&header).into_iter().map(|name| (name, Vec::new())));
    check_names(&Vec::from_iter(columns.iter().map(|(name, _)| name.as_str())), wanted)?;
    let has_open_quote = text.iter().filter(|byte| **byte == b'"').count() % 2 == 1;
    let mut total = 0;
    // Tables that were joined end to end repeat their header.
    for (number, row) in (1..).zip(rows.filter(|row| *row != header)) {
        let flaw = |what: String| Err(format!("row {number} below the header {what}"));
        if width(&row) > columns.len() {
            return flaw(format!(
                "has more cells than the header: quote a value that has {:?}",
                char::from(separator)
            ));
        }
        for (place, (name, values)) in columns.iter_mut().enumerate() {
            let (cell, is_used) = (row.get(place), wanted.contains(name.as_str()));
            match cell {
                None if is_used => {
                    return flaw(format!(
                        "has no cell for {name}: remove the row, or separate its cells as in the header"
                    ));
                }
                Some(cell) if cell.len() > MAX_LINE_BYTES => {
                    return flaw("has a cell that is longer than the limit of 128 KiB".into());
                }
                Some(cell) if has_open_quote && cell.contains(&b'\n') => {
                    return flaw("may have a quotation mark that is never closed".into());
                }
                Some(cell) if is_used && separator != b',' && has_decimal_comma(cell) => {
                    let number = String::from_utf8_lossy(cell);
                    return flaw(format!("has {number} for {name}: save the table with decimal points"));
                }
                _ => {}
            }
            let cell = cell.unwrap_or_default();
            let is_kept = |at: &usize| !cell[*at..].starts_with(b"\r\n");
            values.extend((0..cell.len()).filter(is_kept).map(|at| cell[at]).chain([0]));
            total += cell.len() as u64 + 1;
        }
        if total > MAX_LINES_BYTES {
            return flaw(format!("passes the limit of {} MiB for all cells", MAX_LINES_BYTES >> 20));
        }
    }
    if total == 0 {
        return Err("it has no rows below its header".into());
    }
    columns.retain(|(name, _)| !name.is_empty());
    Ok(columns)
}

fn check_names(names: &[&str], wanted: &BTreeSet<&str>) -> Result<(), String> {
    if names.len() > MAX_COLUMNS {
        return Err(format!("the limit is {MAX_COLUMNS} columns"));
    }
    for placeholder in wanted {
        match names.iter().filter(|name| *name == placeholder).count() {
            0 if let Some(name) = names.iter().find(|name| is_near(name, placeholder)) => {
                return Err(format!("it has no column {{{placeholder}}}, but it has {{{name}}}"));
            }
            0 | 1 => {}
            _ => return Err(format!("two columns have the name {placeholder}: rename one")),
        }
    }
    match names.iter().any(|name| wanted.contains(name)) {
        true => Ok(()),
        false => Err(format!(
            "the step uses none of its columns: give it a header, with commas or tabs between the cells, and write a name in braces. Its widest row is {:.200}",
            names.join(", ")
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(text: &str, wanted: &[&str]) -> Result<Vec<String>, String> {
        let shown = |(name, values): Column| {
            format!(
                "{name}={}",
                String::from_utf8_lossy(&values).split_terminator('\0').collect::<Vec<_>>().join("|")
            )
        };
        Ok(read(text.as_bytes(), &wanted.iter().copied().collect())?.into_iter().map(shown).collect())
    }

    #[test]
    fn a_table_as_a_spreadsheet_saves_it_gives_the_clean_tables_rows() {
        let texts = [
            "seed,run name\n1,\"a, b\"\n2,\"c\nd\"\n",
            "sep=;\r\nseed;;\r\n;;\r\nseed;run name;\r\n1;a, b;\r\n;;\r\n2;\"c\r\nd\";\r\n",
            "Runs of May, by seed\n\n seed \trun name\n1\ta, b\nseed\trun name\n2\t\"c\nd\"",
            ",seed,run name\n0,1,\"a, b\"\n1,2,\"c\nd\"\n",
        ];
        for text in texts {
            assert_eq!(
                table(text, &["seed", "print $1"]).unwrap(),
                ["seed=1|2", "run name=a, b|c\nd"],
                "{text:?}"
            );
        }
        assert_eq!(table("name\na, b\n", &["name"]).unwrap(), ["name=a, b"]);
    }

    #[test]
    fn a_doubtful_table_is_refused_with_its_cause() {
        for (text, wanted, cause) in [
            ("seed,rate\n1,2\n", "sede", "but it has {seed}"),
            ("Run Name,rate\n1,2\n", "run_name", "but it has {Run Name}"),
            ("1,2\n3,4\n", "seed", "none of its columns"),
            ("seed;rate\n1;0,5\n", "rate", "decimal points"),
            ("seed,rate\n1,0,5\n", "rate", "more cells"),
            ("seed,rate\n1,2\nTotal\n", "rate", "row 2 below the header has no cell"),
            ("seed,rate\n1,\"2\n3,4\n", "rate", "never closed"),
            ("seed,seed\n1,2\n", "seed", "two columns"),
            (",,\n", "seed", "empty"),
            ("seed,rate\n", "seed", "no rows"),
        ] {
            let error = table(text, &[wanted]).unwrap_err();
            assert!(error.contains(cause), "{text:?}: {error}");
        }
    }
}

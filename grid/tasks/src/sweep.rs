//! Works out a task's parameters from its number, and substitutes them for placeholders such as `{file}`.

use std::ops::Range;

use bytes::Bytes;
use covey_proto::v1;

/// The names of the dimensions that sweep over lines and over files. If a step has one, `{}` stands for its value.
pub const LINE: &str = "line";
pub const FILE: &str = "file";
/// The placeholder of the task's number, from 1.
pub const INDEX: &str = "index";

struct Dimension {
    name: String,
    count: u64,
    is_column: bool,
    /// The values end to end, and where each starts.
    values: Option<(Bytes, Vec<usize>)>,
}

pub struct Sweep(Vec<Dimension>);

/// A task's number from 0, and its value in each dimension.
pub struct Point<'a> {
    pub task: u64,
    pub values: Vec<(&'a str, Bytes)>,
    dimensions: &'a [Dimension],
}

impl Sweep {
    /// `values` has each dimension's list of values, which the caller has loaded. An array has none.
    pub fn new(dimensions: &[v1::Dimension], values: Vec<Option<Bytes>>) -> Self {
        let index = |values: Bytes| {
            let ends = values.iter().enumerate().filter(|(_, byte)| **byte == 0).map(|(at, _)| at + 1);
            (values.clone(), [0].into_iter().chain(ends).collect())
        };
        let dimension = |(it, values): (&v1::Dimension, Option<Bytes>)| Dimension {
            name: it.name.clone(),
            count: it.count.max(1),
            is_column: it.is_column,
            values: values.map(index),
        };
        Self(dimensions.iter().zip(values).map(dimension).collect())
    }

    pub fn point(&self, task: u64) -> Point<'_> {
        let (mut rest, mut values) = (task, Vec::new());
        let (mut at, mut is_in_table) = (0, false);
        for Dimension { name, count, is_column, values: listed } in self.0.iter().rev() {
            if !(std::mem::replace(&mut is_in_table, *is_column) && *is_column) {
                (at, rest) = ((rest % count) as usize, rest / count);
            }
            let value = match listed {
                Some((all, starts)) => {
                    starts.get(at + 1).map(|next| all.slice(starts[at]..next - 1)).unwrap_or_default()
                }
                None => (at + 1).to_string().into(),
            };
            values.push((name.as_str(), value));
        }
        values.reverse();
        Point { task, values, dimensions: &self.0 }
    }
}

/// How many values each dimension has, where a table's columns count as one.
pub fn counts(dimensions: &[v1::Dimension]) -> impl DoubleEndedIterator<Item = u64> {
    dimensions.chunk_by(|a, b| a.is_column && b.is_column).map(|together| together[0].count)
}

/// Where a template has placeholders, given the names of the dimensions. Other braces are text, and so is `${x}`.
pub fn placeholders<'a>(
    template: &'a str,
    names: &'a [&str],
) -> impl Iterator<Item = (Range<usize>, &'a str)> {
    let opened = template.match_indices('{').filter(|(at, _)| !template[..*at].ends_with('$'));
    opened.filter_map(|(at, _)| {
        let name = template[at + 1..].split_once('}')?.0;
        let is_known = name == INDEX
            || names.contains(&name)
            || (!names.is_empty() && ["", ".", "/", "/."].contains(&name));
        is_known.then_some((at..at + name.len() + 2, name))
    })
}

impl Point<'_> {
    /// The task's line or file. A table's column of that name is neither.
    pub fn swept(&self, name: &str) -> Option<&Bytes> {
        self.get(name).filter(|_| self.dimensions.iter().any(|it| it.name == name && !it.is_column))
    }

    fn get(&self, name: &str) -> Option<&Bytes> {
        self.values.iter().find(|(own, _)| *own == name).map(|(_, value)| value)
    }

    pub fn varies(&self, template: &str) -> bool {
        placeholders(template, &self.names()).next().is_some()
    }

    /// The template of the path under which an output is kept. In a sweep, each task needs its own.
    pub fn stored_as(&self, output: &str, sweeps: bool) -> String {
        if sweeps && !self.varies(output) { format!("{output}/{{{INDEX}}}") } else { output.into() }
    }

    /// Replaces the placeholders. Braces inside a value stay text.
    pub fn expand(&self, template: &str) -> Vec<u8> {
        let (names, mut expanded, mut done) = (self.names(), Vec::new(), 0);
        let main = self.swept(LINE).or(self.swept(FILE)).or(self.values.last().map(|(_, value)| value));
        let main = main.map_or(&[][..], |value| value);
        let (name_at, stem_end) = crate::paths::last_name(main);
        for (place, name) in placeholders(template, &names) {
            expanded.extend(template[done..place.start].bytes());
            match name {
                INDEX => expanded.extend((self.task + 1).to_string().bytes()),
                "" => expanded.extend(main),
                "." => expanded.extend(if name_at.is_empty() { main } else { &main[..stem_end] }),
                "/" => expanded.extend(&main[name_at.clone()]),
                "/." => expanded.extend(&main[name_at.start..stem_end]),
                _ => expanded.extend(self.get(name).into_iter().flatten()),
            }
            done = place.end;
        }
        expanded.extend(template[done..].bytes());
        expanded
    }

    fn names(&self) -> Vec<&str> {
        self.values.iter().map(|(name, _)| *name).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_task_has_its_own_combination_and_values_stay_text() {
        let dimensions = [(FILE, 2), ("n", 3)].map(|(name, count)| v1::Dimension {
            name: name.into(),
            count,
            ..Default::default()
        });
        let sweep = Sweep::new(&dimensions, vec![Some("a b/{n}.txt\0c\0".into()), None]);
        let expand = |task, template| String::from_utf8(sweep.point(task).expand(template)).unwrap();
        assert_eq!(expand(1, "{}|{.}|{/}|{/.}|{n}|{index}"), "a b/{n}.txt|a b/{n}|{n}.txt|{n}|2|2");
        assert_eq!(expand(5, "{file}{n} ${n} {print} {{n}}"), "c3 ${n} {print} {3}");
        assert_eq!(Sweep::new(&[], Vec::new()).point(0).expand("-exec {} ;"), b"-exec {} ;");
    }
}

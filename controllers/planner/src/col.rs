//! DIMACS graphs. Vertices are modules, and edges are `Cgroup` constraints.

use std::collections::BTreeSet;

use covey_core::isolation::{Level, Separation};

use crate::MAX_MODULES;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ColError {
    #[error("line {0}: expected {1}")]
    Unexpected(usize, &'static str),
    #[error("line {0}: the header declares {1} vertices, numbered from 1, but this edge names vertex {2}")]
    Vertex(usize, usize, usize),
    #[error("line {0}: the graph passes the limit of {MAX_MODULES} vertices")]
    TooLarge(usize),
    #[error(
        "the header declares {0} edges, but the file has {1}: it may be cut short; if not, correct the header"
    )]
    Truncated(usize, usize),
}

#[derive(Debug, PartialEq, Eq)]
pub struct Col {
    pub vertices: usize,
    pub separations: Vec<Separation>,
    /// The lines of the self-loops, which are skipped.
    pub loops: Vec<usize>,
}

/// Whether the text is meant as a graph.
pub fn is_col(text: &str) -> bool {
    let mut firsts = text.split(['\n', '\r']).filter_map(|line| line.split_whitespace().next());
    matches!(firsts.find(|word| !word.starts_with('c')), Some("p" | "e"))
}

pub fn parse(text: &str) -> Result<Col, ColError> {
    const HEADER: &str = "one header like \"p edge VERTICES EDGES\", before the edges";
    let (mut neighbours, mut declared) = (None::<Vec<BTreeSet<_>>>, 0);
    let (mut loops, mut listed) = (Vec::new(), 0);
    for (line, number) in text.trim_end_matches('\x1a').lines().flat_map(|line| line.split('\r')).zip(1..) {
        let integer =
            |word: &str, expected| word.parse::<usize>().map_err(|_| ColError::Unexpected(number, expected));
        match (&line.split_whitespace().collect::<Vec<_>>()[..], &mut neighbours) {
            ([], _) => {}
            // An "n" line gives a vertex a weight, which colouring ignores.
            ([first, ..], _) if first.starts_with('c') || *first == "n" => {}
            (["p", "edge" | "edges" | "col", vertices, edges], None) => {
                let vertices = Some(integer(vertices, HEADER)?)
                    .filter(|it| *it <= MAX_MODULES)
                    .ok_or(ColError::TooLarge(number))?;
                (neighbours, declared) = (Some(vec![BTreeSet::new(); vertices]), integer(edges, HEADER)?);
            }
            (["e", a, b], Some(neighbours)) => {
                let vertex = |word| match integer(word, "a vertex's number")? {
                    vertex if (1..=neighbours.len()).contains(&vertex) => Ok(vertex - 1),
                    vertex => Err(ColError::Vertex(number, neighbours.len(), vertex)),
                };
                let (a, b) = (vertex(a)?, vertex(b)?);
                listed += 1;
                if a == b { loops.push(number) } else { _ = neighbours[a.min(b)].insert(a.max(b)) }
            }
            (["p", ..], _) | (_, None) => return Err(ColError::Unexpected(number, HEADER)),
            _ => {
                return Err(ColError::Unexpected(
                    number,
                    "an edge like \"e 1 2\", or a comment that starts with \"c\"",
                ));
            }
        }
    }
    let neighbours = neighbours.ok_or(ColError::Unexpected(1, HEADER))?;
    // Some headers count each edge in both directions.
    if listed < declared && listed * 2 != declared {
        return Err(ColError::Truncated(declared, listed));
    }
    let separation = |(vertex, others)| Separation {
        level: Level::Cgroup,
        first: vec![vertex],
        second: Vec::from_iter(others),
    };
    Ok(Col {
        vertices: neighbours.len(),
        separations: neighbours.into_iter().enumerate().map(separation).collect(),
        loops,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edge_listed_twice_is_one_and_a_self_loop_is_skipped() {
        let clean = parse("p edge 3 2\ne 1 2\ne 2 3\n").unwrap();
        for end in ["\n", "\r\n", "\r"] {
            let text = "c real\np  col\t3 4\n\ne 1 2\ne 2 1\ne 3 3\ne 3 2".replace('\n', end);
            let real = parse(&text).unwrap();
            assert!(is_col(&text) && real.separations == clean.separations && real.loops == [6]);
        }
    }

    #[test]
    fn a_doubtful_graph_is_refused_with_its_line() {
        for (text, cause) in [
            ("e 1 2", "line 1: expected one header"),
            ("p cnf 2 1\n1 2 0", "line 1: expected one header"),
            ("p edge 2 1\ne 0 1", "names vertex 0"),
            ("p edge 2 1\ne 1", "line 2: expected an edge"),
            ("p edge 3 3\ne 1 2", "cut short"),
            ("p edge 99999999999 0", "limit of 5000"),
        ] {
            assert!(parse(text).unwrap_err().to_string().contains(cause), "{text}");
        }
    }
}

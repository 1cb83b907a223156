//! Reading an isolation problem from a file, to plan it without a cluster.

mod manifests;

use std::{io::Read, path::Path};

use anyhow::{Result, ensure};
use covey_core::isolation::Separation;
use covey_planner::col;

use crate::{input, output};

const MAX_BYTES: u64 = 256 << 20;

/// Reads manifests or a DIMACS graph. Returns the modules' names, and what keeps them apart.
pub fn read(file: &Path, operator_namespace: &str) -> Result<(Vec<String>, Vec<Separation>)> {
    let (mut decoded, mut bytes) = (
        encoding_rs_io::DecodeReaderBytesBuilder::new().strip_bom(true).build(input::open(file)?),
        Vec::new(),
    );
    decoded.by_ref().take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_BYTES, "it passes the limit of {} MiB", MAX_BYTES >> 20);
    ensure!(!bytes.contains(&0), "it is not text; if it is compressed or a binary graph, convert it first");
    let text = String::from_utf8_lossy(&bytes);
    if !col::is_col(&text) {
        return manifests::read(&text, operator_namespace);
    }
    let graph = col::parse(&text)?;
    if let Some(line) = graph.loops.first() {
        output::note(&format!(
            "warning: self-loops skipped: {}, the first on line {line}. No module is kept from itself",
            graph.loops.len()
        ));
    }
    Ok(((1..=graph.vertices).map(|vertex| vertex.to_string()).collect(), graph.separations))
}

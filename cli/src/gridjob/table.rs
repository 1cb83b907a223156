//! A job's results as CSV.

use std::collections::BTreeSet;

use anyhow::Result;
use covey_client::gridjob::Reader;
use covey_proto::v1;

use super::console::{Console, Stream};
use crate::output::csv::cell;

const COLUMNS: [&str; 10] = [
    "verdict",
    "exit_code",
    "wall_seconds",
    "cpu_seconds",
    "peak_memory_bytes",
    "peer",
    "attempts",
    "evictions",
    "remark",
    "reused",
];

pub(super) async fn print(reader: &mut Reader, records: &[v1::Record], console: &mut Console) -> Result<()> {
    let (mut names, mut seen) = (Vec::new(), BTreeSet::new());
    for step in 0..reader.steps.len() as u32 {
        names.extend(
            reader
                .recipe(step)?
                .dimensions
                .into_iter()
                .map(|it| it.name)
                .filter(|name| seen.insert(name.clone())),
        );
    }
    // The braces keep a parameter apart from a column of the same name.
    let is_taken = |name: &str| COLUMNS.contains(&name) || ["step", "task"].contains(&name);
    let titles =
        names.iter().map(|name| if is_taken(name) { format!("{{{name}}}") } else { cell(name.as_bytes()) });
    let header = ["step".into(), "task".into()].into_iter().chain(titles).chain(COLUMNS.map(String::from));
    console.write(Stream::Stdout, format!("{}\n", Vec::from_iter(header).join(",")).as_bytes()).await?;
    for record in records {
        let (parameters, seconds) =
            (reader.parameters(record, console).await?, |micros| format!("{:.3}", micros as f64 / 1e6));
        let mut row =
            vec![cell(reader.steps[record.step as usize].name.as_bytes()), (record.task + 1).to_string()];
        row.extend(names.iter().map(|name| {
            parameters.iter().find(|it| it.0 == *name).map(|it| cell(&it.1)).unwrap_or_default()
        }));
        row.extend([
            format!("{:?}", record.verdict()),
            record.exit_code.map(|code| code.to_string()).unwrap_or_default(),
            seconds(record.wall_micros),
            seconds(record.cpu_micros),
            record.peak_memory.to_string(),
            cell(record.peer_name.as_bytes()),
            record.attempts.to_string(),
            record.evictions.to_string(),
            cell(record.remark.as_bytes()),
            record.is_reused.to_string(),
        ]);
        console.write(Stream::Stdout, format!("{}\n", row.join(",")).as_bytes()).await?;
    }
    Ok(())
}

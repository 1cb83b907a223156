//! `covey aggregation`.

use std::process::ExitCode;

use anyhow::Result;

use crate::output;

const NO_VALUE: u8 = 3;

pub fn run(name: &str) -> Result<ExitCode> {
    let Some(value) = covey_sdk::task::aggregation(name)? else {
        output::note(&format!(
            "The job's peer group has no Aggregation {name:?}, or none of its peers has that sensor yet."
        ));
        return Ok(NO_VALUE.into());
    };
    output::print(|output| writeln!(output, "{value}")).map(|()| ExitCode::SUCCESS)
}

//! Printing what is in one of a job's object spaces.

use std::process::ExitCode;

use anyhow::Result;
use covey_api::JobPhase;
use covey_client::gridjob::{Reader, Source, SpaceContent};

use super::console::Console;
use crate::output;

/// Prints the committed objects, oldest first, as `covey space rd` would.
pub async fn print_objects(source: Box<dyn Source>, wait: bool, space: &str, null: bool) -> Result<ExitCode> {
    let (mut reader, mut console) = (Reader::new(source), Console::new());
    reader.space = Some(SpaceContent::new(space));
    loop {
        reader.poll(None, &mut console, wait).await?;
        if reader.is_over() || !wait {
            break;
        }
        reader.source.pause().await;
    }
    console.clear();
    output::print_objects(reader.space.iter().flat_map(|it| it.objects()), null)?;
    if reader.space.iter().all(|it| it.objects().next().is_none()) {
        output::note("The job has no objects in that space.");
    }
    if reader.status.phase == JobPhase::Succeeded {
        return Ok(ExitCode::SUCCESS);
    }
    output::note(&format!("The job is {:?}. {}", reader.status.phase, reader.status.message));
    Ok(ExitCode::FAILURE)
}

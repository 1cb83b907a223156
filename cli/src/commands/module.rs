//! `covey module`.

use std::path::PathBuf;

use anyhow::Result;
use covey_client::{Access, jobs::object_name, modules};
use serde_json::json;

use crate::{output, process};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a file a Module's code for its platform, and print its digest
    Upload(Args),
}

#[derive(clap::Args)]
pub struct Args {
    /// A Module that exists
    #[arg(value_parser = object_name)]
    module: String,
    /// An executable, or a script that starts with #!. The file tells which platform it is for
    file: PathBuf,
    #[command(flatten)]
    access: Access,
}

pub async fn run(Command::Upload(args): Command) -> Result<()> {
    let scratch = process::scratch_folder()?;
    let (platform, digest) = modules::upload(&args.access, &args.module, &args.file, scratch.path()).await?;
    output::note(&format!("module/{} has new code for the platform {}", args.module, json!(platform)));
    output::print(|output| writeln!(output, "{digest}"))
}

//! `covey tool`, a hidden command for the project's scripts: installs a program such as etcd, and prints its path.

use anyhow::{Context, Result};
use covey_cluster::tools::{Tool, Toolbox};

use crate::output;

pub fn run(name: &str) -> Result<()> {
    let tools = [Tool::Etcd, Tool::ApiServer, Tool::ControllerManager, Tool::Kubectl, Tool::Helm];
    let path = Toolbox::from_environment()?
        .find(tools.into_iter().find(|it| it.name() == name).context("no such tool")?)?;
    output::print(|output| writeln!(output, "{}", path.display()))
}

//! `covey completions`.

use crate::output;

/// `all` is the definition of the whole program.
pub fn run(all: &clap::Command, shell: clap_complete::Shell) -> anyhow::Result<()> {
    let mut script = Vec::new();
    // The generators would offer hidden commands too.
    let shown = all.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    let mut command = clap::Command::new("covey").version(env!("CARGO_PKG_VERSION")).subcommands(shown);
    clap_complete::generate(shell, &mut command, "covey", &mut script);
    output::print(|output| output.write_all(&script))
}

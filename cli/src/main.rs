//! `covey`: the one program, which wires the other crates together.
//!
//! `commands/` has a thin module for each command. All other modules are the library under them, and import no command.

mod answer;
mod batch;
mod commands;
mod compose;
mod embedded;
mod flags;
mod gridjob;
mod input;
mod isolation;
mod local_cluster;
mod logging;
mod machine;
mod manifest;
mod marked_calls;
mod matching;
mod output;
mod process;
mod progress;
mod sat;
mod solve;
mod user_file;

fn main() -> std::process::ExitCode {
    commands::run(commands::parse())
}

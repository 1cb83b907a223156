//! Composing a `GridJob` and its files from a command line or from a manifest.

mod command_line;
mod environments;
mod manifest;

pub use self::{command_line::TaskFlags, manifest::from_manifest};

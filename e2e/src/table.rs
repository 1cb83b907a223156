//! A benchmark's figures, beside their targets.

use std::process::ExitCode;

#[derive(Default)]
pub struct Table {
    missed: bool,
}

impl Table {
    pub fn row(&mut self, name: &str, figure: String, target: &str, met: bool) {
        self.missed |= !met;
        let verdict = if target.is_empty() {
            String::new()
        } else {
            format!("target {target}: {}", if met { "met" } else { "MISSED" })
        };
        println!("{name:<72}{figure:>12}  {verdict}");
    }

    pub fn note(&mut self, name: &str, figure: String) {
        self.row(name, figure, "", true);
    }

    pub fn exit_code(&self) -> ExitCode {
        if self.missed { ExitCode::FAILURE } else { ExitCode::SUCCESS }
    }
}

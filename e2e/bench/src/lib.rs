//! What the benchmarks share: a table of figures beside their targets, and timing a solver.

pub mod timing;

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
        println!("{name:<71} {figure:>12}  {verdict}");
    }

    pub fn note(&mut self, name: &str, figure: String) {
        self.row(name, figure, "", true);
    }

    pub fn exit_code(&self) -> ExitCode {
        if self.missed { ExitCode::FAILURE } else { ExitCode::SUCCESS }
    }
}

/// This and [`median`] are NaN for no values, which meets no target.
pub fn geometric_mean(values: &[f64]) -> f64 {
    (values.iter().map(|value| value.ln()).sum::<f64>() / values.len() as f64).exp()
}

pub fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted.get(sorted.len() / 2).map_or(f64::NAN, |upper| (upper + sorted[(sorted.len() - 1) / 2]) / 2.0)
}

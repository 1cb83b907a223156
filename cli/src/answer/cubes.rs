//! The files of `--cube-report` and `--open-cubes`, which are written from a snapshot of a job's cubes.

use std::path::{Path, PathBuf};

use anyhow::Result;
use covey_solver::{Estimate, Snapshot, Verdict};
use tokio::sync::Mutex;

use crate::{
    output,
    user_file::{self, Guard},
};

#[derive(Clone, clap::Args)]
#[group(id = "cube_files")]
pub struct CubeFiles {
    /// Write each cube's verdict and CPU time to this CSV file
    #[arg(long, value_name = "FILE")]
    cube_report: Option<PathBuf>,
    /// Write the cubes that are still open to this file
    #[arg(long, value_name = "FILE")]
    open_cubes: Option<PathBuf>,
}

impl CubeFiles {
    pub fn are_wanted(&self) -> bool {
        self.cube_report.is_some() || self.open_cubes.is_some()
    }

    pub fn check(&self, guard: &mut Guard) -> Result<()> {
        for (flag, path) in [("--cube-report", &self.cube_report), ("--open-cubes", &self.open_cubes)] {
            path.iter().try_for_each(|path| {
                guard.claim(flag, path).and_then(|()| user_file::check_writable(path))
            })?;
        }
        Ok(())
    }

    /// As [`Self::save`], but an answer is shown even if its snapshot cannot be had.
    pub async fn save_or_warn(&self, snapshot: Result<Vec<u8>>) -> Result<Option<Estimate>> {
        match snapshot {
            Ok(snapshot) => self.save(snapshot).await,
            Err(error) => {
                output::note(&format!("There is no word of the cubes: {}", output::describe(&error)));
                Ok(None)
            }
        }
    }

    /// Writes the files, and returns the estimate if the job is a sample. That happens on another thread, since a
    /// million cubes would hold up the hub that runs on this one.
    pub async fn save(&self, snapshot: Vec<u8>) -> Result<Option<Estimate>> {
        // A save that is no longer awaited goes on, and must not replace the files of a later one.
        static SAVING: Mutex<()> = Mutex::const_new(());
        let (files, turn) = (self.clone(), SAVING.lock().await);
        tokio::task::spawn_blocking(move || {
            let _turn = turn;
            let snapshot = Snapshot::read(&snapshot)?;
            files.cube_report.iter().try_for_each(|path| save_report(path, &snapshot))?;
            files.open_cubes.iter().try_for_each(|path| save_open(path, &snapshot))?;
            Ok(Estimate::of(&snapshot))
        })
        .await?
    }
}

fn save_report(path: &Path, snapshot: &Snapshot) -> Result<()> {
    user_file::save(path, |output| {
        writeln!(output, "cube,verdict,cpu_seconds")?;
        snapshot.rows().try_for_each(|row| {
            let verdict = match row.verdict {
                Verdict::Sat => "SAT",
                Verdict::Unsat => "UNSAT",
                Verdict::Open => "OPEN",
            };
            let cube = row.number.map_or("rest".into(), |number| number.to_string());
            writeln!(output, "{cube},{verdict},{:.4}", row.cpu_seconds)
        })
    })
}

fn save_open(path: &Path, snapshot: &Snapshot) -> Result<()> {
    user_file::save(path, |output| {
        if snapshot.is_sample() {
            writeln!(output, "c These are only of a sample.")?;
        } else if snapshot.rows().any(|row| row.number.is_none() && row.verdict == Verdict::Open) {
            writeln!(output, "c Whatever the job's cubes leave out is open too.")?;
        }
        if snapshot.has_assumptions {
            writeln!(output, "c They hold only together with the job's assumptions.")?;
        }
        let mut digits = itoa::Buffer::new();
        snapshot.open_cubes().try_for_each(|cube| {
            output.write_all(b"a")?;
            for literal in cube {
                output.write_all(b" ").and_then(|()| output.write_all(digits.format(*literal).as_bytes()))?;
            }
            output.write_all(b" 0\n")
        })
    })
}

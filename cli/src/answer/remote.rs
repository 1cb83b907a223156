//! The answer of a `SatJob` on the grid.

use anyhow::{Result, bail};
use covey_api::{JobReason, SatJob, SatResult};
use covey_client::satjob;
use covey_solver::Answer;
use kube::{Client, ResourceExt};

use super::{Origin, conclusion::Conclusion, cubes::CubeFiles, proof::ProofFile};
use crate::output;

/// Downloads the job's answer if it has one, and saves the files that the user has asked for.
pub async fn fetch(
    client: &Client,
    job: &SatJob,
    cube_files: &CubeFiles,
    proof_file: &ProofFile,
) -> Result<Conclusion> {
    let (name, status) = (job.name_any(), job.status.clone().unwrap_or_default());
    let answer = match status.result {
        Some(SatResult::Unsat) if job.spec.assumptions.is_empty() && !job.spec.is_proved() => {
            Some(Answer::Unsat)
        }
        Some(SatResult::Sat | SatResult::Unsat) => {
            Some(proof_file.read_result(satjob::result(client, job).await?).await?)
        }
        Some(SatResult::Unknown) if status.reason == JobReason::Sampled => None,
        Some(SatResult::Unknown) if status.reason == JobReason::ModelOutsideCubes => {
            Some(Answer::OutsideCubes)
        }
        Some(SatResult::Unknown) if status.reason != JobReason::DeadlineExceeded => {
            bail!("satjob/{name} failed: {}", status.message)
        }
        Some(SatResult::Unknown) => {
            output::note(&format!("satjob/{name}: {}", status.message));
            None
        }
        None => {
            output::note(&format!(
                "satjob/{name} is {:?}, and --wait waits for it. {}",
                status.phase, status.message
            ));
            None
        }
    };
    let mut estimate = None;
    if cube_files.are_wanted()
        || (job.spec.sample.is_some() && answer.is_none() && status.start_time.is_some())
    {
        let snapshot = satjob::snapshot(client, job).await;
        estimate = match answer {
            Some(_) => cube_files.save_or_warn(snapshot).await.map(|_| None)?,
            None => cube_files.save(snapshot?).await?,
        };
    }
    let threads = status.statistics.threads as u32;
    let origin = status.release.map(|release| Origin { seed: job.spec.seed, threads, release });
    Ok(Conclusion { answer, statistics: status.statistics, estimate, cube: None, origin })
}

//! Naming a job on the command line, and finding it.

use std::str::FromStr;

use anyhow::{Result, bail, ensure};
use covey_api::{GridJob, SatJob};
use kube::{Api, Client};

use crate::kubernetes::explain;

#[derive(Clone)]
pub struct JobName {
    name: String,
    /// Whether it may be a `SatJob`, and a `GridJob`.
    kinds: (bool, bool),
}

pub enum Found {
    Sat(Box<SatJob>),
    Grid(Box<GridJob>),
}

pub fn object_name(name: &str) -> Result<String> {
    ensure!(
        !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c)),
        "nothing can have this name"
    );
    Ok(name.into())
}

impl FromStr for JobName {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let Some((kind, name)) = text.split_once('/') else {
            return Ok(Self { name: object_name(text)?, kinds: (true, true) });
        };
        let kinds = match kind.to_ascii_lowercase().trim_end_matches(".covey.grid") {
            "satjob" | "satjobs" => (true, false),
            "gridjob" | "gridjobs" => (false, true),
            _ => bail!("{kind:?} is no kind of job; write NAME, satjob/NAME or gridjob/NAME"),
        };
        Ok(Self { name: object_name(name)?, kinds })
    }
}

impl JobName {
    /// The user may have the right to read only one of the kinds.
    pub async fn find(&self, client: &Client) -> Result<Found> {
        let (name, namespace) = (&self.name, client.default_namespace());
        let (solvers, runners) = (
            Api::<SatJob>::default_namespaced(client.clone()),
            Api::<GridJob>::default_namespaced(client.clone()),
        );
        let sat = async { if self.kinds.0 { solvers.get_opt(name).await } else { Ok(None) } };
        let grid = async { if self.kinds.1 { runners.get_opt(name).await } else { Ok(None) } };
        match tokio::join!(sat, grid) {
            (Ok(Some(_)), Ok(Some(_))) => {
                bail!("two jobs have this name: write satjob/{name} or gridjob/{name}")
            }
            (Ok(Some(job)), _) => Ok(Found::Sat(job.into())),
            (_, Ok(Some(job))) => Ok(Found::Grid(job.into())),
            (Err(error), _) | (_, Err(error)) => Err(explain(error)),
            _ => bail!("the job {name:?} was not found in the namespace {namespace}"),
        }
    }
}

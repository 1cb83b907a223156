//! Where a job's status, result log and blobs come from: the grid, or a hub inside the command.

use anyhow::Result;
use async_trait::async_trait;
use bytes::Bytes;
use covey_api::{GridJobSpec, GridJobStatus, Solving};
use covey_core::Digest;
use covey_proto::v1;
use futures::stream::BoxStream;

use super::Feed;

/// Marks an error that trying again may mend, such as a change of leader.
#[derive(Debug, thiserror::Error)]
#[error("the grid does not answer")]
pub struct Outage;

#[async_trait(?Send)]
pub trait Source {
    fn spec(&self) -> &GridJobSpec;

    /// Whether the job runs inside this command, so that its results are lost when the command ends.
    fn is_here(&self) -> bool;

    async fn status(&mut self) -> Result<GridJobStatus>;

    /// The result log from `offset` on. With `task`, a step's number and a task's, the pages also have the
    /// output of that task's running attempt. There are none for a job that the hub does not have yet.
    async fn pages(
        &mut self,
        offset: u64,
        task: Option<(usize, u64)>,
    ) -> Result<BoxStream<'static, Result<v1::Page>>>;

    async fn blob(&mut self, digest: Digest) -> Result<BoxStream<'static, Result<Bytes>>>;

    /// Waits until it is worth reading again.
    async fn pause(&mut self);

    /// Makes all results so far readable, for a last read before the command ends.
    async fn flush(&self) {}

    /// Drops the connection after an [`Outage`], so that the next call finds the new leader.
    fn disconnect(&mut self) {}

    /// The way to add tasks to a streamed step. Only the job's creator has it.
    fn feed(&self) -> Option<Box<dyn Feed>>;

    fn annotation(&self, _name: &str) -> Option<&str> {
        None
    }

    /// Set for a batch of formulas.
    fn solving(&self) -> Option<Solving> {
        self.spec().steps.first()?.solve
    }
}

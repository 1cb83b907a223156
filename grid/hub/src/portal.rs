//! The gRPC service that users call, for what is too large to pass through Kubernetes.

use std::time::Duration;

use covey_core::JobId;
use covey_link::caller;
use covey_proto::{Malformed, PROTOCOLS, digest, v1};
use futures::{StreamExt, TryStreamExt};
use tokio::time::{Instant, sleep};
use tonic::{Request, Response, Status, Streaming};

use crate::{AddError, Authorizer, Hub, driver::is_lost, service::Replies, upload};

/// How long a caller's question for a new derived input waits, and how often the hub looks meanwhile.
const DERIVED_WAIT: Duration = Duration::from_secs(2);
const DERIVED_POLL: Duration = Duration::from_millis(10);
const ROWS_PER_MESSAGE: usize = 4096;

pub(crate) struct PortalService(pub Hub);

impl PortalService {
    fn authorizer(&self) -> &dyn Authorizer {
        &*self.0.0.authorizer
    }

    /// The incremental job that the request is about, if the caller's key may extend it.
    async fn own_job(&self, request: &Request<v1::DerivedRequest>) -> Result<JobId, Status> {
        let job = request.get_ref().job.as_ref().ok_or(Malformed("job"))?;
        Ok(self.authorizer().allow_increments(caller(request)?, job).await?)
    }
}

#[tonic::async_trait]
impl v1::portal_server::Portal for PortalService {
    type DownloadStream = Replies<v1::Chunk>;
    type ReadDerivedStream = Replies<v1::Chunk>;
    type ReadResultLogStream = Replies<v1::Page>;
    type ReadUsageStream = Replies<v1::UsageRows>;

    async fn upload(
        &self,
        request: Request<Streaming<v1::UploadPart>>,
    ) -> Result<Response<v1::Empty>, Status> {
        let uploader = caller(&request)?;
        let mut parts = request.into_inner();
        let first = parts.message().await?.ok_or(Malformed("upload"))?;
        let job = first.job.ok_or(Malformed("job"))?;
        let expected = match self.authorizer().allow_upload(uploader, &job).await? {
            Some(allowed) => {
                let named = allowed.iter().find(|blob| first.digest[..] == blob.0);
                *named.or(allowed.first()).ok_or(Malformed("digest"))?
            }
            None => digest(&first.digest)?,
        };
        let (writer, _) =
            upload::receive(&self.0.0, first.data, parts.map_ok(|part| part.data), expected).await?;
        self.0.keep_blob(&job.namespace, writer).await.map_err(upload::cannot_store)?;
        Ok(Response::new(v1::Empty {}))
    }

    async fn find_missing(&self, request: Request<v1::BlobList>) -> Result<Response<v1::BlobList>, Status> {
        let (uploader, v1::BlobList { job, mut digests }) = (caller(&request)?, request.into_inner());
        let job = job.ok_or(Malformed("job"))?;
        self.authorizer().allow_upload(uploader, &job).await?;
        // The touch keeps the collector off until the job is submitted.
        let is_there = |blob| self.0.has_blob(&job.namespace, blob) && self.0.blobs().touch(blob);
        digests.retain(|blob| !digest(blob).is_ok_and(is_there));
        Ok(Response::new(v1::BlobList { job: None, digests }))
    }

    async fn read_result_log(
        &self,
        request: Request<v1::ResultLogRequest>,
    ) -> Result<Response<Self::ReadResultLogStream>, Status> {
        let v1::ResultLogRequest { job, result_key, offset, step, task } = request.into_inner();
        let job = self.authorizer().allow_download(&job.ok_or(Malformed("job"))?, &result_key).await?;
        let pages = self.0.pages(&job, offset, task.map(|task| (step as usize, task)))?;
        Ok(Response::new(pages.map_err(unreadable).boxed()))
    }

    async fn add_tasks(&self, request: Request<v1::NewTasks>) -> Result<Response<v1::AddedTasks>, Status> {
        let (creator, new) = (caller(&request)?, request.into_inner());
        let job = self.authorizer().allow_tasks(creator, new.job.as_ref().ok_or(Malformed("job"))?).await?;
        self.0.add_tasks(&job, new).await.map(Response::new).map_err(|error| match error {
            AddError::NoSuchFlow => Status::unavailable(error.to_string()),
            _ => Status::invalid_argument(error.to_string()),
        })
    }

    async fn put_derived(
        &self,
        request: Request<Streaming<v1::DerivedPart>>,
    ) -> Result<Response<v1::DerivedBlobs>, Status> {
        let (uploader, mut parts) = (caller(&request)?, request.into_inner());
        let first = parts.message().await?.ok_or(Malformed("upload"))?;
        let job = self.authorizer().allow_increments(uploader, &first.job.ok_or(Malformed("job"))?).await?;
        let (rest, expected) = (parts.map_ok(|part| part.data), digest(&first.digest)?);
        let (writer, bytes) = upload::receive(&self.0.0, first.data, rest, expected).await?;
        self.0.put_derived(&job, first.kind, writer, bytes).await?;
        Ok(Response::new(v1::DerivedBlobs { blobs: self.0.derived(&job)? }))
    }

    async fn list_derived(
        &self,
        request: Request<v1::DerivedRequest>,
    ) -> Result<Response<v1::DerivedBlobs>, Status> {
        let (job, end) = (self.own_job(&request).await?, Instant::now() + DERIVED_WAIT);
        let v1::DerivedRequest { kind, waits, known, .. } = request.into_inner();
        loop {
            let blobs = self.0.derived(&job)?;
            let present = blobs.iter().find(|blob| blob.kind == kind).map_or(&[][..], |blob| &blob.digest);
            if !waits || known != present || Instant::now() >= end {
                return Ok(Response::new(v1::DerivedBlobs { blobs }));
            }
            sleep(DERIVED_POLL).await;
        }
    }

    async fn read_derived(
        &self,
        request: Request<v1::DerivedRequest>,
    ) -> Result<Response<Self::ReadDerivedStream>, Status> {
        let blobs = self.0.derived(&self.own_job(&request).await?)?;
        let blob = blobs.iter().find(|blob| blob.kind == request.get_ref().kind);
        let blob = digest(&blob.ok_or_else(|| Status::not_found("the job has no such input"))?.digest)?;
        let content = self.0.0.store.read_verified(blob).await.map_err(unreadable)?;
        Ok(Response::new(content.map_ok(|data| v1::Chunk { data }).map_err(unreadable).boxed()))
    }

    async fn read_usage(
        &self,
        request: Request<v1::UsageRequest>,
    ) -> Result<Response<Self::ReadUsageStream>, Status> {
        let v1::UsageRequest { usage, key, query } = request.into_inner();
        let namespace = self.authorizer().allow_usage(&usage.ok_or(Malformed("usage"))?, &key).await?;
        let mut query = query.unwrap_or_default();
        query.namespace = namespace.or(query.namespace);
        let v1::UsageRows { rows, lost_days } = self.0.usage(query).await?;
        let parts =
            rows.chunks(ROWS_PER_MESSAGE).map(|rows| v1::UsageRows { rows: rows.into(), lost_days: 0 });
        let parts = Vec::from_iter(parts.chain([v1::UsageRows { rows: Vec::new(), lost_days }]));
        Ok(Response::new(futures::stream::iter(parts).map(Ok).boxed()))
    }

    async fn describe(&self, _: Request<v1::Empty>) -> Result<Response<v1::Description>, Status> {
        Ok(Response::new(v1::Description {
            version: env!("CARGO_PKG_VERSION").into(),
            oldest_protocol: *PROTOCOLS.start(),
            protocol: *PROTOCOLS.end(),
            unix_millis: crate::unix_time().as_millis() as u64,
        }))
    }

    async fn survey_group(
        &self,
        request: Request<v1::SurveyRequest>,
    ) -> Result<Response<v1::Survey>, Status> {
        let v1::SurveyRequest { group, survey_key } = request.into_inner();
        self.authorizer().allow_survey(&group, &survey_key).await?;
        Ok(Response::new(
            self.0
                .0
                .read(|state| state.meters.survey(state.cx.now, &state.peers, &group))
                .unwrap_or_default(),
        ))
    }

    async fn download(
        &self,
        request: Request<v1::DownloadRequest>,
    ) -> Result<Response<Self::DownloadStream>, Status> {
        let v1::DownloadRequest { job, result_key, digest: blob, snapshot } = request.into_inner();
        let job = self.authorizer().allow_download(&job.ok_or(Malformed("job"))?, &result_key).await?;
        let content = match () {
            () if snapshot => self.0.read_snapshot(&job).await,
            () if blob.is_empty() => self.0.read_result(&job).await,
            () => self.0.read_flow_blob(&job, digest(&blob)?),
        };
        Ok(Response::new(
            content.map_err(unreadable)?.map_ok(|data| v1::Chunk { data }).map_err(unreadable).boxed(),
        ))
    }
}

/// A client tries again after other errors.
fn unreadable(error: std::io::Error) -> Status {
    if is_lost(&error) { Status::not_found(error.to_string()) } else { error.into() }
}

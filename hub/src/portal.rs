//! The gRPC service that users call, for what is too large to pass through Kubernetes.

use covey_link::caller;
use covey_proto::{Malformed, v1};
use futures::{StreamExt, TryStreamExt};
use tonic::{Request, Response, Status, Streaming};

use crate::{Hub, service::Replies};

const MAX_UPLOAD_BYTES: u64 = 64 << 30;

#[tonic::async_trait]
impl v1::portal_server::Portal for Hub {
    type DownloadStream = Replies<v1::Chunk>;

    async fn upload(
        &self,
        request: Request<Streaming<v1::UploadPart>>,
    ) -> Result<Response<v1::Empty>, Status> {
        let uploader = caller(&request)?;
        let mut parts = request.into_inner();
        let first = parts.message().await?.ok_or(Malformed("upload"))?;
        let job = first.job.ok_or(Malformed("job"))?;
        let expected = self.0.authorizer.allow_upload(uploader, &job).await?;

        let failed = |error: &dyn std::fmt::Display| {
            Status::internal(format!("the hub cannot store the blob: {error}"))
        };
        let (mut writer, mut next) =
            (self.blobs().writer().map_err(|error| failed(&error))?, Some(first.data));
        let mut total = 0;
        while let Some(data) = next {
            total += data.len() as u64;
            if total > MAX_UPLOAD_BYTES {
                return Err(Status::out_of_range(format!(
                    "the limit of an upload is {} GiB",
                    MAX_UPLOAD_BYTES >> 30
                )));
            }
            writer.write(&data).await.map_err(|error| failed(&error))?;
            next = parts.message().await?.map(|part| part.data);
        }
        if writer.digest() != expected {
            return Err(Status::data_loss(
                "the upload does not match the job's digest: did the file change?",
            ));
        }
        self.keep_blob(&job.namespace, writer).await.map_err(|error| failed(&error))?;
        Ok(Response::new(v1::Empty {}))
    }

    async fn download(
        &self,
        request: Request<v1::DownloadRequest>,
    ) -> Result<Response<Self::DownloadStream>, Status> {
        let v1::DownloadRequest { job, result_key } = request.into_inner();
        let job = self.0.authorizer.allow_download(&job.ok_or(Malformed("job"))?, &result_key).await?;
        Ok(Response::new(
            self.read_result(&job)?.map_ok(|data| v1::Chunk { data }).map_err(Status::from).boxed(),
        ))
    }
}

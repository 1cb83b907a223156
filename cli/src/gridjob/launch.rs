//! Handing a job to a hub inside the command, or to the grid, and following it.

use std::{
    collections::BTreeMap,
    env,
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::Path,
    process::ExitCode,
};

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use covey_api::{GridJob, access::UPLOADER_ANNOTATION};
use covey_core::JobId;
use covey_hub::{DEFAULT_GROUP, FlowSpec, NoLedger};
use covey_jobs::{Local, Materials};
use covey_link::Identity;
use covey_proto::v1;
use covey_store::{Blobs, Durability};
use covey_tasks::paths;
use futures::{StreamExt, TryStreamExt, stream};
use kube::{Api, Client, ResourceExt, api::PostParams};
use tokio_util::sync::CancellationToken;

use super::{
    Source,
    bundle::{Bundle, Content},
};
use crate::{
    embedded::{Embedded, NAMESPACE},
    kubernetes::{self, Access, explain, hub_error},
    output, process,
    progress::ProgressLine,
    sat,
    solve::spool::scratch_folder,
};

const UPLOADS_AT_ONCE: usize = 8;
const DIGESTS_PER_CALL: usize = 10_000;

/// As a shell reports Ctrl-C.
pub const INTERRUPTED: u8 = 130;

/// A job, and the files that go with it.
pub struct Draft {
    pub job: GridJob,
    pub bundle: Bundle,
    /// Whether its tasks run in the current folder.
    pub in_place: bool,
}

pub enum Venue<'a> {
    /// `modules` has the program that stands in for each.
    Here {
        peers: Option<usize>,
        threads: Option<usize>,
        modules: BTreeMap<String, v1::Data>,
    },
    Grid {
        access: &'a Access,
        name: Option<String>,
        detach: bool,
        json: bool,
    },
}

/// Runs the job while `show` follows it. Here, Ctrl-C cancels the token and lets `show` finish.
pub fn launch(
    draft: Draft,
    venue: Venue,
    show: impl AsyncFnOnce(Source, &CancellationToken) -> Result<ExitCode>,
) -> Result<ExitCode> {
    let (scratch, is_here) = (scratch_folder()?, matches!(venue, Venue::Here { .. }));
    process::raise_file_limit();
    process::adopt_orphans();
    let mut submitted = None;
    let code = process::block_on(async {
        let (interrupted, stop) = (process::interrupted()?, CancellationToken::new());
        let show = async |source| show(source, &stop).await;
        let running = async {
            match venue {
                Venue::Here { peers, threads, modules } => {
                    here(draft, (peers, threads), modules, scratch.path(), &stop, show).await
                }
                Venue::Grid { access, name, detach, json } => {
                    to_grid(draft, access, (name, json), &mut submitted, (!detach).then_some(show)).await
                }
            }
        };
        // Tasks that ran here are gone with the command, so their results are brought out first.
        let interrupted = async {
            interrupted.await;
            stop.cancel();
            if is_here && let Ok(again) = process::interrupted() {
                again.await;
            }
        };
        let code = tokio::select! {
            // Ctrl-C reaches the nodelets too, and their ends must not be taken for a failure.
            biased;
            () = interrupted => Ok(INTERRUPTED.into()),
            code = running => if stop.is_cancelled() { Ok(INTERRUPTED.into()) } else { code },
        };
        if let Some(job) = submitted.take() {
            output::note(&job.abandon().await);
        }
        code
    });
    if is_here {
        process::reap();
    }
    code
}

async fn here(
    Draft { job, bundle, in_place }: Draft,
    (peers, threads): (Option<usize>, Option<usize>),
    modules: BTreeMap<String, v1::Data>,
    scratch: &Path,
    stop: &CancellationToken,
    show: impl AsyncFnOnce(Source) -> Result<ExitCode>,
) -> Result<ExitCode> {
    let modules = modules.into_iter().map(|(name, code)| (name, [("any".into(), code)].into())).collect();
    let mut materials = Materials { modules, solver: Some(sat::SOLVER), ..Materials::default() };
    let blobs = Blobs::open(&scratch.join("hub"), Durability::Volatile)?;
    let (grid, stopped) = Embedded::start((peers, threads), scratch, Box::new(NoLedger), blobs).await?;
    materials.files = bundle.files;
    materials.local = Some(Local {
        peers: peers.unwrap_or(1),
        threads: grid.threads,
        environment: env::vars_os()
            .map(|(name, value)| [name.as_bytes(), value.as_bytes()].join(&b'=').into())
            .collect(),
        folder: if in_place {
            env::current_dir().context("the current folder")?.into_os_string().into_vec().into()
        } else {
            Bytes::new()
        },
    });
    let id = JobId::new("run");
    let starting = async {
        for (digest, content) in &bundle.blobs {
            let (mut writer, mut pieces) = (grid.hub.blobs().writer()?, content.open()?);
            while let Some(piece) = pieces.try_next().await? {
                writer
                    .write(&piece)
                    .await
                    .context("cannot copy an input to the scratch folder; TMPDIR chooses another")?;
            }
            ensure!(
                grid.hub.keep_blob(NAMESPACE, writer).await? == *digest,
                "an input changed while it was read"
            );
        }
        drop(bundle.blobs);
        let flow = FlowSpec { namespace: NAMESPACE.into(), group: DEFAULT_GROUP.into(), created: 0 };
        covey_jobs::submit(&grid.hub, &id, flow, &job.spec, materials).await?;
        grid.release().await;
        Ok(())
    };
    let running = async {
        stop.run_until_cancelled(starting).await.context("interrupted")??;
        show(Source::here(grid.hub.clone(), id.clone(), job.spec.clone())).await
    };
    tokio::select! {
        code = running => code,
        Some(error) = stop.run_until_cancelled(stopped) => Err(error),
    }
}

/// A job that this command has created, and has not seen to its end.
struct Submitted {
    jobs: Api<GridJob>,
    job: GridJob,
    uploaded: bool,
}

impl Submitted {
    /// Says what becomes of the job. Losing the client never cancels one that has its files.
    async fn abandon(self) -> String {
        let name = self.job.name_any();
        match self.uploaded {
            true => format!(
                "The grid keeps gridjob/{name}: `covey results {name} --wait` follows it, and `kubectl delete gridjob {name}` cancels it"
            ),
            false => kubernetes::withdraw(&self.jobs, &self.job, "its files did not arrive").await,
        }
    }
}

/// With nothing to show, it prints the job's name and returns.
async fn to_grid(
    Draft { mut job, bundle, .. }: Draft,
    access: &Access,
    (name, json): (Option<String>, bool),
    submitted: &mut Option<Submitted>,
    show: Option<impl AsyncFnOnce(Source) -> Result<ExitCode>>,
) -> Result<ExitCode> {
    check(&job, &bundle).await?;
    let (client, identity) = (access.client_in(job.namespace()).await?, Identity::generate()?);
    let (info, list) =
        (kubernetes::hub_info(&client).await?, (!bundle.files.is_empty()).then(|| bundle.list()));
    if let Some((digest, _)) = &list {
        job.spec.bundle = Some(digest.to_string());
        job.annotations_mut().insert(UPLOADER_ANNOTATION.into(), identity.key().0.to_string());
    }
    (job.metadata.name, job.metadata.namespace) = (name.or(job.metadata.name), None);
    if job.metadata.name.is_none() {
        job.metadata.generate_name.get_or_insert("run-".into());
    } else {
        job.metadata.generate_name = None;
    }
    let jobs = Api::<GridJob>::default_namespaced(client.clone());
    let job = jobs.create(&PostParams::default(), &job).await.map_err(explain)?;
    let (name, created) =
        (job.name_any(), submitted.insert(Submitted { jobs, job: job.clone(), uploaded: false }));
    if let Some(list) = list {
        let progress = ProgressLine::new();
        progress.busy("uploading the files");
        upload(&client, kubernetes::portal(&info, &identity).await?, &name, bundle, list).await?;
    }
    created.uploaded = true;
    let code = if let Some(show) = show {
        output::note(&format!("gridjob/{name} created"));
        show(Source::on_grid(client, job)).await?
    } else {
        output::print_job(&format!("gridjob/{name}"), json).map(|()| ExitCode::SUCCESS)?
    };
    *submitted = None;
    Ok(code)
}

/// Refuses what the controller would. What only the cluster has is taken to be there.
async fn check(job: &GridJob, bundle: &Bundle) -> Result<()> {
    let mut materials =
        Materials { files: bundle.files.clone(), solver: Some(sat::SOLVER), ..Materials::default() };
    for file in &job.spec.files {
        let path = Bytes::from(paths::clean(file.name.as_bytes()).map_err(|why| anyhow!(why))?);
        let data = Some(v1::Data::in_place(file.inline.clone().unwrap_or_default()));
        materials.files.insert(path.clone(), v1::File { path, data, ..Default::default() });
    }
    for step in &job.spec.steps {
        materials.modules.extend(step.module.clone().map(|name| (name, Default::default())));
        let path =
            step.each_line.as_ref().and_then(|name| paths::clean(name.as_bytes()).ok()).unwrap_or_default();
        if let Some(data) = materials.files.get(&path[..]).and_then(|file| file.data.clone()) {
            let blob = data
                .blob()
                .and_then(|digest| bundle.blobs.get(&digest))
                .filter(|_| data.bytes <= covey_jobs::MAX_LINES_BYTES);
            let content = match blob {
                Some(content) => content.open()?.try_collect::<Vec<_>>().await?.concat().into(),
                None => data.inline,
            };
            materials.lines.insert(path.into(), content);
        }
    }
    if job.spec.bundle.is_none() {
        covey_jobs::compile(&job.spec, &materials).map_err(|why| anyhow!(why))?;
    }
    Ok(())
}

/// Sends only what the namespace lacks, and the list last, since its arrival starts the job.
async fn upload(
    client: &Client,
    mut portal: v1::portal_client::PortalClient<tonic::transport::Channel>,
    name: &str,
    bundle: Bundle,
    list: (covey_core::Digest, Content),
) -> Result<()> {
    let (job, blobs) = (kubernetes::resource(client, "GridJob", name), Vec::from_iter(bundle.blobs));
    let mut missing = std::collections::BTreeSet::new();
    for some in Vec::from_iter(blobs.iter().chain([&list]).map(|(digest, _)| Bytes::from_owner(digest.0)))
        .chunks(DIGESTS_PER_CALL)
    {
        let asked = portal.find_missing(v1::BlobList { job: job.clone(), digests: some.into() }).await;
        missing.extend(asked.map_err(hub_error)?.into_inner().digests);
    }
    for blobs in [blobs, vec![list]] {
        let unsent = stream::iter(blobs.into_iter().filter(|(digest, _)| missing.contains(&digest.0[..])));
        let send = async |(digest, content): (_, Content)| {
            kubernetes::upload(&mut portal.clone(), job.clone(), digest, content.open()?).await
        };
        unsent.map(Ok).try_for_each_concurrent(UPLOADS_AT_ONCE, send).await?;
    }
    Ok(())
}

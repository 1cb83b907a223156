//! References to blobs: which namespace may use which, who may fetch which from whom, and which nothing needs.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use covey_core::{
    Digest, JobId, PeerKey,
    swarm::{CHUNK_BYTES, Swarm},
};
use covey_proto::v1::{self, to_peer::Body};
use tokio::sync::OnceCell;

use super::{
    Accounts, Context, Refusal,
    context::about_job,
    flows::Flows,
    jobs::{Jobs, Life},
    peers::{Peers, member},
};

/// How long a new peer's download waits for its segment to be found, which may spare the hub a copy.
const SETTLING: Duration = Duration::from_secs(2);

/// The digests of a blob's chunks. The driver fills it in when a peer first asks.
pub(crate) type ManifestCache = Arc<OnceCell<v1::Manifest>>;

/// A blob that peers fetch, from the hub or from each other.
pub(crate) struct SharedBlob {
    pub digest: Digest,
    pub bytes: u64,
    pub swarm: Swarm,
    manifest: ManifestCache,
}

impl SharedBlob {
    pub fn new(digest: Digest, bytes: u64) -> Self {
        Self { digest, bytes, swarm: Swarm::new(bytes), manifest: Arc::default() }
    }
}

/// What a peer asks for: the prepared input of one of its jobs, or by its digest the code of a module in its plan,
/// a derived input of one of its jobs, or a blob of one of its flows.
#[derive(Clone, Copy)]
pub(crate) struct Fetch<'a> {
    pub peer: PeerKey,
    pub name: &'a JobId,
}

pub(crate) struct BlobRefs {
    /// Knowing a digest gives no right to its blob: the namespace must have supplied the content.
    rights: BTreeSet<(String, Digest)>,
    /// The code of modules.
    code: BTreeMap<Digest, SharedBlob>,
    /// The large blobs of flows that peers have asked for.
    of_flows: BTreeMap<Digest, SharedBlob>,
}

/// The length of a blob, if it belongs to a flow that the peer works on.
fn length_in_flow(jobs: &Jobs, flows: &Flows, peer: PeerKey, blob: Digest) -> Option<u64> {
    let mut steps = jobs.under_way().filter(|job| job.has_peer(peer)).filter_map(|job| job.owner.step());
    steps.find_map(|step| flows.get(&step.flow)?.log.length_of(blob))
}

impl BlobRefs {
    pub fn new(rights: BTreeSet<(String, Digest)>) -> Self {
        Self { rights, code: BTreeMap::new(), of_flows: BTreeMap::new() }
    }

    pub fn grant_right(&mut self, cx: &mut Context, namespace: &str, blob: Digest) {
        self.rights.insert((namespace.into(), blob));
        cx.announce_blob(blob);
    }

    pub fn has_right(&self, namespace: &str, blob: Digest) -> bool {
        self.rights.contains(&(namespace.into(), blob))
    }

    /// Takes each blob with its length.
    pub fn set_code(&mut self, code: BTreeMap<Digest, u64>) {
        self.code.retain(|digest, _| code.contains_key(digest));
        for (digest, bytes) in code {
            self.code.entry(digest).or_insert_with(|| SharedBlob::new(digest, bytes));
        }
    }

    /// The peers that have any of these large blobs of flows.
    pub(super) fn holders(&self, is_wanted: impl Fn(Digest) -> bool) -> impl Iterator<Item = PeerKey> {
        self.of_flows
            .values()
            .filter(move |blob| is_wanted(blob.digest))
            .flat_map(|blob| blob.swarm.holders())
    }

    pub(super) fn handle_absence(&mut self, peer: PeerKey) {
        self.code
            .values_mut()
            .chain(self.of_flows.values_mut())
            .for_each(|blob| blob.swarm.handle_leave(peer));
    }

    /// The blob that the peer may fetch under this name.
    pub fn resolve(
        &mut self,
        (peers, jobs, flows): (&Peers, &mut Jobs, &Flows),
        fetch: Fetch,
    ) -> Result<(Digest, ManifestCache), Refusal> {
        // A flow can have millions of small blobs, which need no swarm.
        if let Ok(digest) = fetch.name.as_str().parse()
            && length_in_flow(jobs, flows, fetch.peer, digest).is_some_and(|bytes| bytes <= CHUNK_BYTES)
        {
            return Ok((digest, Arc::default()));
        }
        self.shared((peers, jobs, flows), fetch).map(|blob| (blob.digest, blob.manifest.clone()))
    }

    /// Chooses the peer from which another is to fetch its next chunks, if not from the hub.
    pub fn find_source(
        &mut self,
        cx: &mut Context,
        (peers, jobs, flows): (&Peers, &mut Jobs, &Flows),
        peer: PeerKey,
        request: &v1::SourceRequest,
    ) -> Result<v1::Source, Refusal> {
        let (name, session) =
            (&JobId::new(&request.job), peers.sessions().get(&peer).ok_or(Refusal::NoSuchJob)?);
        if cx.now < session.opened + SETTLING && peers.is_seeking_segment(peer) {
            return Err(Refusal::SegmentUnknown);
        }
        let swarm = &mut self.shared((peers, jobs, flows), Fetch { peer, name })?.swarm;
        let source = swarm.handle_ask(cx.now, peer, session.traits.segment, request.have, request.failed);
        if let Some(source) = source {
            cx.send_if_room(source, about_job(name, Body::Serve(member(peers.sessions(), peer))));
        }
        Ok(v1::Source { peer: source.map(|source| member(peers.sessions(), source)) })
    }

    /// Of the blobs given, returns those that nothing needs, each with the namespaces that lose their right to it.
    pub fn take_unneeded(
        &mut self,
        (jobs, flows, accounts): (&Jobs, &Flows, &Accounts),
        mut blobs: Vec<Digest>,
        most: usize,
    ) -> BTreeMap<Digest, Vec<String>> {
        let needed = BTreeSet::from_iter(
            jobs.lives().flat_map(Life::blobs).chain(self.code.keys().copied()).chain(accounts.rows.blobs()),
        );
        blobs.retain(|blob| !needed.contains(blob) && !flows.iter().any(|flow| flow.needs(*blob)));
        let mut unneeded = BTreeMap::from_iter(blobs.into_iter().take(most).map(|blob| (blob, Vec::new())));
        self.of_flows.retain(|blob, _| !unneeded.contains_key(blob));
        self.rights.retain(|(namespace, blob)| {
            unneeded.get_mut(blob).map(|losers| losers.push(namespace.clone())).is_none()
        });
        unneeded
    }

    fn shared<'a>(
        &'a mut self,
        (peers, jobs, flows): (&Peers, &'a mut Jobs, &Flows),
        Fetch { peer, name }: Fetch,
    ) -> Result<&'a mut SharedBlob, Refusal> {
        let found = match name.as_str().parse::<Digest>() {
            Ok(digest) if let Some(bytes) = length_in_flow(jobs, flows, peer, digest) => {
                Some(self.of_flows.entry(digest).or_insert_with(|| SharedBlob::new(digest, bytes)))
            }
            Ok(digest) => {
                let plan = peers.sessions().get(&peer).and_then(|session| session.plan.as_ref());
                let mut modules = plan.iter().flat_map(|plan| &plan.placed).flat_map(|placed| &placed.module);
                let code =
                    self.code.get_mut(&digest).filter(|_| modules.any(|module| module.code[..] == digest.0));
                code.or_else(|| jobs.derived_for(peer, digest))
            }
            Err(_) => jobs
                .prepared_mut(name)
                .filter(|(job, _)| job.has_peer(peer))
                .map(|(_, work)| &mut work.prepared),
        };
        found.ok_or(Refusal::NoSuchJob)
    }
}

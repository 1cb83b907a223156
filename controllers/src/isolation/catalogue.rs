//! The modules that can be deployed: those whose code is in the blob store.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use covey_api::{Code, Formula, JobReason, Module, ModuleSpec, Platform};
use covey_core::{Digest, JobId};
use covey_hub::Hub;
use covey_proto::v1;
use kube::ResourceExt;

use super::problem::Unit;
use crate::{
    reason::Reason,
    roster::bytes,
    stager::{Stager, Staging},
};

const DEFAULT_PROCESSES: i32 = 1024;
/// The nodelet passes a module's arguments and environment in one variable, which Linux limits to 128 KiB.
const MAX_ARGUMENT_BYTES: usize = 32 << 10;

/// Why a module's current spec is not deployed.
#[derive(Clone)]
pub(super) struct Obstacle {
    pub reason: Reason,
    pub message: String,
    /// Whether only a change of the spec can remove the obstacle.
    is_final: bool,
}

/// A version of a module whose code is all there.
pub(super) struct StoredModule {
    pub module: Arc<Module>,
    pub unit: Unit,
    /// The digest and the length of each entry of `spec.code`.
    pub digests: Vec<(Digest, u64)>,
}

impl StoredModule {
    /// The module as a peer of this platform gets it. `None` if it has no code for the platform.
    pub fn for_platform(&self, platform: &str, has_sandbox: bool) -> Option<v1::Module> {
        let (spec, entry) =
            (&self.module.spec, covey_jobs::code_for(&self.module.spec, platform, has_sandbox)?);
        let (digest, code_bytes) = self.digests[entry];
        let needs = v1::Needs {
            view: None,
            args: spec.args.clone(),
            env: spec.env.clone(),
            uses: spec.uses.clone(),
            network: spec.network,
            memory: bytes(&spec.limits.memory),
            processes: Some(spec.limits.processes.unwrap_or(DEFAULT_PROCESSES).unsigned_abs().into()),
            disk: bytes(&spec.limits.disk),
            folders: Vec::new(),
        };
        let provides = spec.provides.iter().map(|service| (service.name.clone(), service.public)).collect();
        let module = v1::Module {
            code: digest.0.to_vec().into(),
            code_bytes,
            needs: Some(needs),
            provides,
            revision: 0,
            on_demand: spec.application,
            wasi: spec.code[entry].platform == Platform::Wasi,
        };
        Some(module.with_revision())
    }
}

pub(super) struct Catalogue {
    stager: Stager,
    hub: Hub,
    forbidden_imports: Vec<String>,
    /// By the module's UID. A version stays deployed until the code of the next one is stored.
    pub versions: BTreeMap<String, StoredModule>,
    /// By UID and generation.
    pub obstacles: BTreeMap<(String, Option<i64>), Obstacle>,
    /// The entries of `spec.code` that are already stored, for the modules' current generations.
    staged: BTreeMap<JobId, (Digest, u64)>,
}

fn entry_id(module: &Module, index: usize) -> JobId {
    JobId::new(&format!(
        "{}/{}/{index}",
        module.uid().unwrap_or_default(),
        module.metadata.generation.unwrap_or(0)
    ))
}

fn source(code: Code) -> Formula {
    let mut source = Formula::default();
    (source.inline, source.config_map, source.blob) = (code.inline, code.config_map, code.blob);
    (source.url, source.sha256) = (code.url, code.sha256);
    source
}

impl Catalogue {
    pub fn new(stager: Stager, hub: Hub, forbidden_imports: Vec<String>) -> Self {
        Self {
            stager,
            hub,
            forbidden_imports,
            versions: BTreeMap::new(),
            obstacles: BTreeMap::new(),
            staged: BTreeMap::new(),
        }
    }

    /// Stores the code of new and changed modules. With `retry`, it also tries again those that were waiting.
    pub async fn update(&mut self, modules: &[Arc<Module>], retry: bool) {
        let (mut versions, mut obstacles) =
            (std::mem::take(&mut self.versions), std::mem::take(&mut self.obstacles));
        let mut entries = BTreeSet::new();
        for module in modules {
            let (uid, generation) = (module.uid().unwrap_or_default(), module.metadata.generation);
            let stored = versions.remove(&uid);
            let is_current = |it: &&StoredModule| {
                it.module.metadata.generation == generation && it.module.labels() == module.labels()
            };
            entries.extend((0..module.spec.code.len()).map(|index| entry_id(module, index)));
            let outcome = match obstacles.remove(&(uid.clone(), generation)) {
                _ if stored.as_ref().filter(is_current).is_some() => Ok(None),
                Some(obstacle) if obstacle.is_final || !retry => Err(obstacle),
                _ => self.stage(module).await.map(Some),
            };
            self.obstacles
                .extend(outcome.as_ref().err().map(|obstacle| ((uid.clone(), generation), obstacle.clone())));
            self.versions.extend(outcome.ok().flatten().or(stored).map(|stored| (uid, stored)));
        }
        self.staged.retain(|id, _| entries.contains(id));
        self.stager.job_ids().iter().filter(|id| !entries.contains(id)).for_each(|id| self.stager.forget(id));
        let deployed = self.versions.values().flat_map(|stored| &stored.digests);
        self.hub.set_code(self.staged.values().chain(deployed).copied().collect());
    }

    async fn flaw_in_wasi(&self, spec: &ModuleSpec, code: v1::Data) -> std::io::Result<Option<String>> {
        if spec.network || !spec.provides.is_empty() || !spec.uses.is_empty() {
            return Ok(Some("can have no network, and no services".into()));
        }
        Ok(match covey_jobs::inspect(&self.hub, &code, &self.forbidden_imports).await? {
            Ok(platform) => (platform != Some(covey_proto::WASI)).then(|| "is no WebAssembly file".into()),
            Err(why) => Some(why),
        })
    }

    async fn stage(&mut self, module: &Arc<Module>) -> Result<StoredModule, Obstacle> {
        let obstacle = |reason, message, is_final| Obstacle { reason, message, is_final };
        let unit = Unit::module(module)
            .map_err(|why| obstacle(Reason::BadSelector, format!("In spec.apartFrom, {why}."), true))?;
        let spec = &module.spec;
        if serde_json::json!([spec.args, spec.env]).to_string().len() > MAX_ARGUMENT_BYTES {
            return Err(obstacle(
                Reason::TooLarge,
                format!("spec.args and spec.env pass the limit of {} KiB.", MAX_ARGUMENT_BYTES >> 10),
                true,
            ));
        }
        if spec.code.is_empty() {
            return Err(obstacle(
                Reason::NoCode,
                format!("Set spec.code, or run `covey module upload {} FILE`.", unit.name()),
                true,
            ));
        }
        // What an earlier leader stored is used again, so that a failover changes no code.
        let status = module
            .status
            .clone()
            .filter(|it| it.conditions.iter().any(|it| it.observed_generation == module.metadata.generation));
        let (pinned, mut digests) = (status.unwrap_or_default().digests, Vec::new());
        for (index, code) in spec.code.iter().enumerate() {
            let id = entry_id(module, index);
            let known =
                self.staged.get(&id).map(|(digest, _)| *digest).or_else(|| pinned.get(index)?.parse().ok());
            let staging = match known.filter(|digest| self.hub.has_blob(unit.namespace(), *digest)) {
                Some(digest) => Ok(Staging::Staged(digest)),
                None => self.stager.stage(id.clone(), unit.namespace(), &source(code.clone())).await,
            };
            let digest = match staging
                .map_err(|error| obstacle(Reason::Job(JobReason::Preparing), error.to_string(), false))?
            {
                Staging::Staged(digest) => digest,
                Staging::Waiting(it) => return Err(obstacle(Reason::Job(it.reason), it.message, false)),
                Staging::Failed(it) => return Err(obstacle(Reason::Job(it.reason), it.message, true)),
            };
            let bytes = self
                .hub
                .blobs()
                .size(digest)
                .map_err(|error| obstacle(Reason::Job(JobReason::Preparing), error.to_string(), false))?;
            self.staged.insert(id, (digest, bytes));
            if code.platform == Platform::Wasi {
                let flaw = self.flaw_in_wasi(spec, v1::Data::in_blob(digest, bytes)).await;
                let flaw = flaw
                    .map_err(|error| obstacle(Reason::Job(JobReason::Preparing), error.to_string(), false))?;
                if let Some(why) = flaw {
                    return Err(obstacle(
                        Reason::Job(JobReason::BadSpec),
                        format!("Its code for wasi {why}."),
                        true,
                    ));
                }
            }
            digests.push((digest, bytes));
        }
        Ok(StoredModule { module: module.clone(), unit, digests })
    }
}

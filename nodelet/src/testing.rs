//! A job with no hub and no worker program, for tests that drive its state machines directly.

use std::{path::Path, sync::Arc};

use bytes::Bytes;
use covey_core::{Digest, JobId};
use covey_link::{Identity, Tcp};
use covey_sdk::host::Launcher;
use covey_store::{Blobs, Durability};
use tokio::sync::mpsc;

use crate::{
    Membership,
    hub_connection::HubConnection,
    input::{Fetcher, Input, InputCache},
    links::{Links, Tunnels},
    worker::{WorkerContext, WorkerSpec},
};

pub(crate) const INPUT: Digest = Digest([7; 32]);

pub(crate) fn context(scratch: &Path, identity: Identity, tunnels: Tunnels) -> WorkerContext {
    let (events, _) = mpsc::channel(1);
    let membership = Membership { identity, name: String::new(), pin: INPUT, hub_addresses: Vec::new() };
    let links = Links::new(membership.into(), Arc::new(Tcp), events.clone(), tunnels, 0);
    let cache = InputCache::new(Blobs::open(scratch, Durability::Volatile).unwrap(), 0);
    let hub = HubConnection::default();
    WorkerContext {
        fetcher: Fetcher { cache, hub: hub.clone(), links: links.clone() },
        hub,
        links,
        gpus: Default::default(),
        placement: None,
        launcher: Arc::new(Launcher { program: scratch.join("none") }),
        memory_sharers: None,
        events,
    }
}

pub(crate) fn spec() -> WorkerSpec {
    let job = JobId::new("job");
    WorkerSpec {
        input: Input { job: job.clone(), digest: INPUT, bytes: 0 },
        job,
        group: "group".into(),
        application: "none".into(),
        params: Bytes::new(),
        generation: INPUT,
        sandbox: None,
        memory_limit: None,
    }
}

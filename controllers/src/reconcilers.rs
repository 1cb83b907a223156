//! Starts the reconciler of every kind of resource. A new kind is added here.

use covey_hub::Hub;
use futures::StreamExt;
use kube::Client;

use crate::{
    aggregation, gridjob, group, isolation, operation, peer, registry,
    satjob::{self, SatApplication},
    stager::AllowedHosts,
    summary, usage,
    watch::watch,
};

/// Runs the controllers for as long as the future is polled. `operator` is the operator's namespace.
pub(crate) async fn run(
    client: Client,
    hub: Hub,
    operator: &str,
    application: SatApplication,
    [hosts, registries]: [AllowedHosts; 2],
    forbidden_imports: &[String],
) {
    let (registry, peers) = registry::Registry::start(&client, hub.clone());
    let (jobs, job_events) = watch(client.clone());
    let (flows, flow_events) = watch(client.clone());
    let (operations, operation_events) = watch(client.clone());
    tokio::join!(
        operation_events.for_each(async |_| ()),
        operation::run(&client, &registry, &operations),
        usage::run(&client, &hub, operator),
        peer::run(client.clone(), registry.clone(), peers),
        summary::run(&client, &registry.groups, |it| Some(group::decide_group(
            it,
            registry.known().groups.as_ref()?,
            &registry
        ))),
        summary::run(&client, &registry.topologies, |it| registry
            .known()
            .groups
            .as_ref()
            .map(|_| group::decide_topology(it, &registry))),
        summary::run(&client, &registry.aggregations, |it| Some(aggregation::decide(
            it,
            registry.known().groups.as_ref()?,
            &registry
        ))),
        isolation::run(
            &client,
            &registry,
            operator,
            (application.solver.name, &jobs, &flows),
            &operations,
            (hosts.clone(), forbidden_imports.into())
        ),
        gridjob::run(
            client.clone(),
            hub.clone(),
            application.solver,
            (hosts.clone(), registries, forbidden_imports.into()),
            (flows.clone(), flow_events)
        ),
        satjob::run(client.clone(), hub.clone(), application, hosts.clone(), (jobs.clone(), job_events)),
    );
}

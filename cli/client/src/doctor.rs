//! Finding what is wrong between this user and the grid, and how to mend it.

use anyhow::{Context, Result, anyhow, ensure};
use covey_api::{
    Peer, PeerState, PeerStatus,
    access::{DEFAULT_NAMESPACE, HubInfo},
};
use covey_link::Identity;
use covey_proto::{PROTOCOLS, v1};
use k8s_openapi::{
    api::authorization::v1::SelfSubjectAccessReview,
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    jiff::{Timestamp, fmt::rfc2822::DateTimeParser},
};
use kube::{Api, Client, ResourceExt, api::PostParams};
use serde_json::json;
use tonic::codegen::http::{Request, header::DATE};

use crate::{
    access::Access,
    error::{describe, explain, hub_error},
    portal,
};

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The first minor version with field selectors on custom resources.
const OLDEST_KUBERNETES: u32 = 31;
/// Tokens expire, and operations and finished jobs time out, by the control plane's clock.
const MAX_SKEW_SECONDS: f64 = 30.0;
const NAMED_PEERS: usize = 5;
const SET_CLOCK: &str =
    "Turn on time synchronisation, as with `timedatectl set-ntp true`, where the clock is wrong.";
const INSTALL: &str = "Run `helm upgrade --install` with this release's chart, or `covey up` again.";

#[derive(Clone, Copy, PartialEq)]
pub enum Grade {
    Good,
    Skipped,
    Warning,
    Failure,
}

pub struct Finding(pub Grade, pub String);

fn good(text: String) -> Result<Finding> {
    Ok(Finding(Grade::Good, text))
}

fn warning(text: String) -> Result<Finding> {
    Ok(Finding(Grade::Warning, text))
}

/// Runs the checks in turn, and passes each one's subject and finding to `report` as soon as it has it.
pub async fn examine(access: &Access, mut report: impl FnMut(&str, Finding)) {
    let mut add = |subject: &str, finding: Result<Finding>| {
        report(subject, finding.unwrap_or_else(|error| Finding(Grade::Failure, describe(&error))))
    };
    let connect = async {
        let client = access.client().await?;
        anyhow::Ok((version(&client).await?, client))
    };
    match connect.await {
        Ok((finding, client)) => {
            add("Kubernetes", Ok(finding));
            add("Definitions", definitions(&client).await);
            add("Rights", rights(&client).await);
            examine_hub(&client, &mut add).await;
            add("Peers", peers(&client).await);
        }
        Err(error) => add("Kubernetes", Err(error)),
    }
}

async fn version(client: &Client) -> Result<Finding> {
    let info = client.apiserver_version().await.map_err(explain)?;
    Ok(match info.minor.trim_end_matches('+').parse::<u32>() {
        Ok(..OLDEST_KUBERNETES) => Finding(
            Grade::Failure,
            format!("{} is too old. Upgrade it to 1.{OLDEST_KUBERNETES} or later.", info.git_version),
        ),
        _ => Finding(Grade::Good, info.git_version),
    })
}

async fn definitions(client: &Client) -> Result<Finding> {
    let served = match client.list_api_group_resources("covey.grid/v1").await {
        Err(kube::Error::Api(status)) if status.code == 404 => Vec::new(),
        listed => listed.map_err(explain)?.resources,
    };
    let (mut missing, mut different) = (Vec::new(), Vec::new());
    for ours in covey_api::crds() {
        // Most users may not read a definition, and then only its presence is checked.
        let theirs = Api::<CustomResourceDefinition>::all(client.clone()).get(&ours.name_any()).await;
        let schema =
            |crd: &CustomResourceDefinition| crd.spec.versions.first().map(|it| fields(&json!(it.schema)));
        if !served.iter().any(|it| it.name == ours.spec.names.plural) {
            missing.push(ours.spec.names.kind);
        } else if theirs.is_ok_and(|theirs| schema(&theirs) != schema(&ours)) {
            different.push(ours.spec.names.kind);
        }
    }
    ensure!(missing.is_empty(), "The cluster lacks {}. {INSTALL}", missing.join(", "));
    match different.is_empty() {
        true => good("All are installed.".into()),
        false => warning(format!("Those of {} are of another release. {INSTALL}", different.join(", "))),
    }
}

/// The paths of all fields in a schema. Only these are compared, since the API server rewrites some of the values.
fn fields(schema: &serde_json::Value) -> Vec<String> {
    let inside = |(name, inner): (&String, _)| {
        let paths = fields(inner).into_iter().map(|path| format!("{name}.{path}"));
        Vec::from_iter(paths.chain(inner.is_object().then(|| name.clone())))
    };
    schema.as_object().into_iter().flatten().flat_map(inside).collect()
}

async fn rights(client: &Client) -> Result<Finding> {
    let namespace = client.default_namespace();
    let (mut roles, system) =
        (Vec::new(), portal::hub_info(client).await.map_or(DEFAULT_NAMESPACE.into(), |it| it.namespace));
    for (role, verb, resource, scope) in [
        ("viewer", "list", "satjobs", namespace),
        ("submitter", "create", "satjobs", namespace),
        ("provider", "create", "modules", namespace),
        ("operator", "create", "peeroperations", ""),
        ("maker of tokens", "create", "secrets", &system),
    ] {
        let group = if resource == "secrets" { "" } else { "covey.grid" };
        let attributes = json!({"group": group, "verb": verb, "resource": resource, "namespace": scope});
        let review: SelfSubjectAccessReview =
            serde_json::from_value(json!({"spec": {"resourceAttributes": attributes}}))?;
        let answer =
            Api::all(client.clone()).create(&PostParams::default(), &review).await.map_err(explain)?;
        roles.extend(answer.status.is_some_and(|status| status.allowed).then_some(role));
    }
    let fix = format!(
        "To submit jobs, ask for `kubectl -n {namespace} create rolebinding NAME --clusterrole=covey-submitter --user=YOU`."
    );
    ensure!(
        !roles.is_empty(),
        "You have no role in the namespace {namespace}. Choose another with -n. {fix}"
    );
    good(format!("With the namespace {namespace} chosen, you can act as {}.", roles.join(", ")))
}

async fn examine_hub(client: &Client, mut add: impl FnMut(&str, Result<Finding>)) {
    let info = match portal::hub_info(client).await {
        Ok(info) => info,
        Err(error) => return add("Hub", Err(error)),
    };
    let ask = async |address: &String| {
        let one = HubInfo { addresses: vec![address.clone()], ..info.clone() };
        let mut portal = portal::dial(&one, &Identity::generate()?).await?;
        anyhow::Ok((portal.describe(v1::Empty {}).await.map_err(hub_error)?.into_inner(), Timestamp::now()))
    };
    let answers = futures::future::join_all(info.addresses.iter().map(ask)).await;
    let failures = Vec::from_iter(
        answers.iter().filter_map(|answer| Some(answer.as_ref().err()?.chain().nth(1)?.to_string())),
    );
    let fix = format!(
        "See that the control plane runs (`kubectl -n {} get pods`, or `covey up`), that no firewall is in the way, \
         and that hub.advertise or --advertise names an address that machines can reach.",
        info.namespace
    );
    let Some((hub, heard)) = answers.into_iter().flatten().next() else {
        return add("Hub", Err(anyhow!("It does not answer: {}. {fix}", failures.join("; "))));
    };
    add(
        "Hub",
        match failures.is_empty() {
            true => good(format!("It answers at {}.", info.addresses.join(", "))),
            false => warning(format!("It answers, but not at every address: {}. {fix}", failures.join("; "))),
        },
    );
    add("Versions", versions(&hub));
    add(
        "Clocks",
        async {
            clocks(
                hub.unix_millis as f64 / 1000.0 - heard.as_duration().as_secs_f64(),
                cluster_lead(client).await?,
            )
        }
        .await,
    );
}

fn versions(hub: &v1::Description) -> Result<Finding> {
    let both = format!("The control plane is {}, and this program {VERSION}.", hub.version);
    let protocol = covey_proto::agree(&PROTOCOLS, &(hub.oldest_protocol..=hub.protocol));
    let protocol = protocol.with_context(|| format!("{both} They share no protocol: upgrade the older."))?;
    good(format!("{both} Both speak protocol {protocol}."))
}

/// By how many seconds the API server's clock is ahead of this machine's.
async fn cluster_lead(client: &Client) -> Result<f64> {
    let response = client.send(Request::get("/version").body(Vec::new().into())?).await.map_err(explain)?;
    let date =
        response.headers().get(DATE).map(|date| DateTimeParser::new().parse_timestamp(date.as_bytes()));
    Ok(date.transpose()?.map_or(0.0, |date| date.duration_since(Timestamp::now()).as_secs_f64()))
}

fn clocks(hub_lead: f64, cluster_lead: f64) -> Result<Finding> {
    for (other, skew) in [("the API server's", hub_lead - cluster_lead), ("this machine's", hub_lead)] {
        let side = if skew > 0.0 { "ahead of" } else { "behind" };
        ensure!(
            skew.abs() <= MAX_SKEW_SECONDS,
            "The control plane's clock is {:.0} s {side} {other}. {SET_CLOCK}",
            skew.abs()
        );
    }
    good(format!(
        "Those of the control plane, the API server and this machine agree within {MAX_SKEW_SECONDS} s."
    ))
}

async fn peers(client: &Client) -> Result<Finding> {
    let peers = match Api::<Peer>::all(client.clone()).list(&Default::default()).await {
        Err(kube::Error::Api(status)) if matches!(status.code, 403 | 404) => {
            return Ok(Finding(Grade::Skipped, "Not checked, since you cannot list them.".into()));
        }
        listed => Vec::from_iter(
            listed
                .map_err(explain)?
                .into_iter()
                .map(|peer| (peer.name_any(), peer.status.unwrap_or_default())),
        ),
    };
    Ok(judge_peers(&peers))
}

fn judge_peers(peers: &[(String, PeerStatus)]) -> Finding {
    let ready = peers.iter().filter(|(_, peer)| peer.state == PeerState::Ready).count();
    let (grade, count) = match (ready, peers.len()) {
        (_, 0) => (
            Grade::Warning,
            "No machine has joined. `covey token create` prints the command for each.".into(),
        ),
        (0, all) => {
            (Grade::Warning, format!("None of {all} is ready. `kubectl get peers -o wide` says why."))
        }
        (_, all) => (Grade::Good, format!("{ready} of {all} are ready.")),
    };
    let list = |describe: fn(&PeerStatus) -> Option<String>| {
        let found = Vec::from_iter(
            peers.iter().filter_map(|(name, peer)| Some(format!("{name} ({})", describe(peer)?))),
        );
        let more =
            found.len().checked_sub(NAMED_PEERS).filter(|more| *more > 0).map(|more| format!("{more} more"));
        let named = Vec::from_iter(found.into_iter().take(NAMED_PEERS).chain(more));
        (!named.is_empty()).then(|| named.join(", "))
    };
    let releases = list(|peer| Some(peer.version.clone()).filter(|it| !it.is_empty() && it != VERSION));
    let releases = releases.map(|peers| format!(" These run another release than {VERSION}: {peers}."));
    let clocks = list(|peer| {
        let skew =
            Some(peer.clock_skew_seconds).filter(|skew| skew.unsigned_abs() as f64 > MAX_SKEW_SECONDS)?;
        let amount = match skew.unsigned_abs() {
            seconds @ ..7200 => format!("{seconds} s"),
            seconds @ ..172_800 => format!("{:.0} hours", seconds as f64 / 3600.0),
            seconds => format!("{:.0} days", seconds as f64 / 86_400.0),
        };
        Some(format!("{amount} {}", if skew > 0 { "ahead" } else { "behind" }))
    });
    let clocks =
        clocks.map(|peers| format!(" These have a wrong clock, and so wrong hours: {peers}. {SET_CLOCK}"));
    let grade = if clocks.is_some() { Grade::Warning } else { grade };
    Finding(grade, [Some(count), releases, clocks].into_iter().flatten().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_skewed_clock_and_a_foreign_protocol_fail_with_their_fixes() {
        let failure = |finding: Result<Finding>| finding.err().unwrap().to_string();
        assert!(clocks(1.0, -1.0).is_ok());
        assert!(failure(clocks(-90.0, -90.0)).contains("90 s behind this machine's. Turn on time"));
        assert!(failure(clocks(0.0, -40.0)).contains("40 s ahead of the API server's"));
        let hub = v1::Description { oldest_protocol: 900, protocol: 901, ..Default::default() };
        assert!(failure(versions(&hub)).contains("upgrade the older"));
    }
}

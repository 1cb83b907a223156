//! Keeps a `Usage` in each namespace that has used the grid, and one for the whole grid in the operator's.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use covey_api::{Usage, UsageStatus};
use covey_hub::Hub;
use covey_proto::v1;
use kube::{Api, Client, ResourceExt, api::ListParams};

use crate::{
    reason::{ConditionType, Reason},
    writer::{self, Explanation, Writer},
};

const HOURS: u32 = 30 * 24;
const LISTED_USERS: usize = 100;
/// The least time between two rounds, unless a namespace is new. On a large grid it is so many times a round's length.
const PERIOD: (Duration, u32) = (Duration::from_secs(60), 100);
const POLL: Duration = Duration::from_millis(250);
const RETRY: Duration = Duration::from_secs(5);

pub(crate) async fn run(client: &Client, hub: &Hub, operator: &str) {
    loop {
        let (start, known) = (Instant::now(), hub.charged_namespaces());
        if let Err(error) = write_all(client, hub, operator, &known).await {
            tracing::warn!(%error, "cannot write the Usage resources");
            tokio::time::sleep(RETRY).await;
            continue;
        }
        let pause = PERIOD.0.max(start.elapsed() * PERIOD.1);
        while start.elapsed() < pause && hub.charged_namespaces() == known {
            tokio::time::sleep(POLL).await;
        }
    }
}

/// Since 1970.
fn hour() -> u32 {
    (covey_hub::unix_time().as_secs() / 3600) as u32
}

async fn write_all(
    client: &Client,
    hub: &Hub,
    operator: &str,
    known: &BTreeSet<String>,
) -> anyhow::Result<()> {
    let since = hour().saturating_sub(HOURS);
    let query =
        v1::UsageQuery { since, until: u32::MAX, by_namespace: true, by_user: true, ..Default::default() };
    let sums = hub.usage(query).await?;
    let listed = Api::<Usage>::all(client.clone()).list(&ListParams::default()).await?;
    let mut present = BTreeMap::from_iter(
        listed.into_iter().map(|it| ((it.namespace().unwrap_or_default(), it.name_any()), it)),
    );
    let mut namespaces =
        BTreeSet::from_iter(sums.rows.iter().map(|row| &row.namespace).chain(known).cloned());
    namespaces.extend(present.keys().filter(|(_, name)| name == Usage::OF_NAMESPACE).map(|it| it.0.clone()));
    let places = namespaces.iter().map(|namespace| (namespace.as_str(), Usage::OF_NAMESPACE));
    for (namespace, name) in [(operator, Usage::OF_ALL)].into_iter().chain(places) {
        let api = Api::<Usage>::namespaced(client.clone(), namespace);
        let mut usage = match present.remove(&(namespace.into(), name.into())) {
            Some(usage) => usage,
            None => match api.create(&Default::default(), &Usage::new(name, Default::default())).await {
                // The namespace is gone or going, and the accounts outlive it.
                Err(kube::Error::Api(status))
                    if matches!(status.code, 403 | 404) && name != Usage::OF_ALL =>
                {
                    continue;
                }
                created => created?,
            },
        };
        let rows = sums.rows.iter().filter(|row| name == Usage::OF_ALL || row.namespace == namespace);
        let status = Some(decide(&usage, rows, sums.lost_days));
        if std::mem::replace(&mut usage.status, status) != usage.status {
            Writer::new(client.clone()).write_status(&api, &usage).await?;
        }
    }
    Ok(())
}

fn decide<'a>(
    usage: &Usage,
    rows: impl Iterator<Item = &'a v1::UsageRow> + Clone,
    lost_days: u32,
) -> UsageStatus {
    let mut status = usage.status.clone().unwrap_or_default();
    let hours = |micros: i128| (micros / 3_600_000) as f64 / 1000.0;
    let total =
        |amount: fn(&v1::UsageRow) -> i64| hours(rows.clone().map(|row| i128::from(amount(row))).sum());
    (status.core_hours, status.gpu_hours, status.lost_core_hours) =
        (total(|row| row.core_micros), total(|row| row.gpu_micros), total(|row| row.lost_micros));
    let mut users = BTreeMap::<_, i128>::new();
    rows.for_each(|row| *users.entry(row.user_name()).or_default() += i128::from(row.core_micros));
    let mut users = Vec::from_iter(users);
    users.sort_by_key(|(_, micros)| Reverse(*micros));
    status.users =
        users.into_iter().take(LISTED_USERS).map(|(user, micros)| (user.into(), hours(micros))).collect();
    // Whoever has lost the right to read the resource must not keep the accounts open.
    let this_hour = format!("{}-", hour());
    if !status.key.starts_with(&this_hour) {
        status.key = this_hour + &covey_link::random_secret();
    }
    let why = match lost_days {
        0 => Explanation { reason: Reason::Ready, message: "The accounts are whole." },
        _ => Explanation {
            reason: Reason::AccountsLost,
            message: "The hub has lost the accounts of some days.",
        },
    };
    let generation = usage.metadata.generation;
    status.conditions = vec![why.condition(
        ConditionType::Ready,
        lost_days == 0,
        generation,
        &status.conditions,
        writer::now(),
    )];
    status
}

//! Keeping etcd within its quota. It keeps every write until it is compacted, and its file shrinks only when it is
//! defragmented. Past the quota it raises the alarm NOSPACE, and refuses all writes until that is disarmed.

use std::{collections::VecDeque, time::Duration};

use etcd_client::{AlarmAction, AlarmOptions, AlarmType, CompactionOptions};
use tokio::time::{sleep, timeout};

use super::{LedgerError, Members, etcd::LEADER};

/// Kubernetes may share this etcd, and its watches need the history that it keeps itself.
const HISTORY_MINUTES: usize = 5;
const ALARM_POLL: Duration = Duration::from_secs(2);
/// Defragmenting stalls a member, so an etcd that stays full is not put through it again at once.
const PAUSE_AFTER_RECLAIMING: Duration = Duration::from_secs(30);
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
const RECLAIM_TIMEOUT: Duration = Duration::from_secs(300);

/// Runs for as long as this replica leads.
pub async fn keep_within_quota(etcd: Members) {
    let watch_alarms = async {
        loop {
            let outcome = reclaim_if_full(&etcd).await;
            if let Err(error) = &outcome {
                tracing::debug!(%error, "cannot see to etcd's alarms");
            }
            sleep(if matches!(outcome, Ok(true)) { PAUSE_AFTER_RECLAIMING } else { ALARM_POLL }).await;
        }
    };
    tokio::join!(keep_compacting(&etcd), watch_alarms);
}

async fn revision(etcd: &Members) -> Result<i64, LedgerError> {
    let read = etcd.call(async |mut client| client.get(LEADER, None).await).await?;
    Ok(read.header().map_or(0, |header| header.revision()))
}

async fn keep_compacting(etcd: &Members) {
    let mut revisions = VecDeque::new();
    loop {
        revisions.extend(revision(etcd).await);
        if revisions.len() > HISTORY_MINUTES
            && let Some(old) = revisions.pop_front()
        {
            // It fails harmlessly if Kubernetes has compacted further.
            etcd.call(|mut client| async move { client.compact(old, None).await }).await.ok();
        }
        sleep(Duration::from_secs(60)).await;
    }
}

/// If etcd is full, drops all its history and lets it take writes again. Returns whether it was full.
pub async fn reclaim_if_full(etcd: &Members) -> Result<bool, LedgerError> {
    let raised =
        etcd.call(async |mut client| client.alarm(AlarmAction::Get, AlarmType::Nospace, None).await).await?;
    if raised.alarms().is_empty() {
        return Ok(false);
    }
    tracing::warn!("etcd is full, so its history is dropped. If that happens often, raise its quota");
    let latest = revision(etcd).await?;
    // One member at a time, so that the others go on serving. A dead one raises the alarm again when it returns.
    for (endpoint, mut client) in etcd.each() {
        if !timeout(PROBE_TIMEOUT, client.status()).await.is_ok_and(|status| status.is_ok()) {
            continue;
        }
        let reclaim = async {
            // The first member that works compacts them all, and the others then refuse to do it again.
            client.compact(latest, Some(CompactionOptions::new().with_physical())).await.ok();
            client.defragment().await
        };
        if !timeout(RECLAIM_TIMEOUT, reclaim).await.is_ok_and(|outcome| outcome.is_ok()) {
            tracing::warn!(endpoint, "cannot defragment a member of etcd");
        }
    }
    for alarm in raised.alarms() {
        let mut of_member = AlarmOptions::new();
        of_member.with_member(alarm.member_id());
        let disarm = |mut client: etcd_client::Client| {
            let of_member = Some(of_member.clone());
            async move { client.alarm(AlarmAction::Deactivate, AlarmType::Nospace, of_member).await }
        };
        etcd.call_patiently(disarm).await?;
    }
    Ok(true)
}

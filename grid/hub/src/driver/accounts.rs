//! Saving the accounts, moving past hours into each day's archive, and reading both.

use std::{io, time::Duration};

use bytes::Bytes;
use covey_proto::v1;
use covey_store::DAMAGE;
use prost::Message;
use tokio::{sync::Mutex, time::sleep};

use super::{Driver, Store, is_lost};
use crate::{
    HubError, LedgerError,
    state::{Accounts, State, Sums},
};

const VERSION: u32 = 1;
const ARCHIVE_MAGIC: &[u8] = b"CVYUSE\0\x01";
/// The least time between two saves. etcd keeps every write until it is compacted, so large accounts are saved less often.
const PERIOD: Duration = Duration::from_secs(1);
const BYTES_PER_SECOND: f64 = 32e3;
/// Larger accounts go into a blob.
const INLINE_BYTES: usize = 256 << 10;

/// The revision of the accounts that the ledger has. It is locked by the one save that is under way.
pub(super) type SavedRevision = Mutex<u64>;

pub(crate) async fn resume(store: &Store, saved: Option<v1::SavedUsage>) -> Result<Accounts, LedgerError> {
    let Some(v1::SavedUsage { version, accounts: Some(data), archives }) = saved else {
        return Ok(Accounts::default());
    };
    let unreadable = || LedgerError::Unreadable("usage".into());
    let mut accounts = match store.load(&data).await {
        _ if version > VERSION => return Err(unreadable()),
        Ok(bytes) => Accounts::resume(v1::Accounts::decode(bytes).map_err(|_| unreadable())?),
        Err(error) if store.is_lost_for_good(&error) => {
            tracing::warn!(target: DAMAGE, "the accounts of the last hour are missing: {error}");
            Accounts::default()
        }
        Err(error) => return Err(LedgerError::Unavailable(format!("the accounts: {error}"))),
    };
    accounts.rows.archives = archives;
    accounts.rows.retired.extend(data.blob());
    Ok(accounts)
}

/// `unix_time` says which hour it is.
pub(crate) async fn keep_saving(driver: Driver, unix_time: fn() -> Duration) {
    let set_hour =
        || driver.update(|state| state.accounts.rows.set_hour((unix_time().as_secs() / 3600) as u32));
    loop {
        set_hour();
        let bytes = match save(&driver).await {
            Ok(bytes) => bytes,
            Err(HubError::Ledger(_)) => return,
            Err(error) => {
                tracing::debug!(%error, "cannot save the accounts");
                0
            }
        };
        for _ in 0..(bytes as f64 / BYTES_PER_SECOND).ceil().max(1.0) as u64 {
            sleep(PERIOD).await;
            set_hour();
        }
    }
}

/// Returns the size of what it has written.
pub(crate) async fn save(driver: &Driver) -> Result<usize, HubError> {
    let mut saved = driver.saved_accounts.lock().await;
    // The rows stay in the ledger for as long as the blob store fails.
    if let Err(error) = archive(driver).await {
        tracing::debug!(%error, "cannot archive the accounts");
    }
    let changed = driver.read(|State { accounts, .. }| {
        (accounts.revision != *saved)
            .then(|| (accounts.revision, accounts.save(), accounts.rows.archives.clone()))
    });
    let Some((revision, accounts, archives)) = changed else { return Ok(0) };
    let content = accounts.encode_to_vec();
    let data = match content.len() {
        ..=INLINE_BYTES => v1::Data::in_place(content),
        bytes => v1::Data::in_blob(driver.store.put(&content).await?, bytes as u64),
    };
    let (blob, blob_bytes) = (data.blob(), data.bytes as usize);
    driver.update(|state| state.accounts.rows.retired.extend(blob));
    let usage = v1::SavedUsage { version: VERSION, accounts: Some(data), archives };
    driver.journal.record_usage(&usage).await?;
    driver.update(|state| state.accounts.rows.retired = Vec::from_iter(blob));
    *saved = revision;
    Ok(usage.encoded_len() + blob_bytes)
}

async fn archive(driver: &Driver) -> io::Result<()> {
    while let Some((hour, rows)) = driver.read(|state| state.accounts.rows.unarchived()) {
        let earlier = driver.read(|state| state.accounts.rows.archives.get(&(hour / 24)).cloned());
        let mut content = match driver.store.load(&earlier.unwrap_or(v1::Data::in_place(ARCHIVE_MAGIC))).await
        {
            Err(error) if driver.store.is_lost_for_good(&error) => {
                tracing::warn!(target: DAMAGE, "today's earlier accounts are missing: {error}");
                ARCHIVE_MAGIC.into()
            }
            content => Vec::from(content?),
        };
        content.extend(zstd::bulk::compress(&v1::UsageRows { rows, lost_days: 0 }.encode_to_vec(), 0)?);
        let blob = driver.store.put(&content).await?;
        driver.update(|state| {
            state.accounts.rows.handle_archived(hour, v1::Data::in_blob(blob, content.len() as u64));
            state.accounts.revision += 1;
        });
    }
    Ok(())
}

fn unpack(archive: &Bytes) -> io::Result<Vec<v1::UsageRow>> {
    let frames = archive.strip_prefix(ARCHIVE_MAGIC);
    let frames = frames.ok_or_else(|| io::Error::other("a newer Covey has written the accounts: upgrade"))?;
    Ok(v1::UsageRows::decode(&zstd::decode_all(frames)?[..])?.rows)
}

pub(crate) async fn read(driver: &Driver, query: v1::UsageQuery) -> io::Result<v1::UsageRows> {
    let (mut sums, mut lost_days, hours) = (Sums::default(), 0, query.since..query.until);
    let mut add = |row: v1::UsageRow| {
        if hours.contains(&row.hour) && query.namespace.as_ref().is_none_or(|it| *it == row.namespace) {
            let kept = |name: String, is_kept: bool| if is_kept { name } else { String::new() };
            sums.add(v1::UsageRow {
                hour: row.hour.checked_div(query.period_hours).unwrap_or(0) * query.period_hours,
                namespace: kept(row.namespace, query.by_namespace),
                user: kept(row.user, query.by_user),
                peer: kept(row.peer, query.by_peer),
                ..row
            });
        }
    };
    let (open, archives) = driver.read(|state| {
        (Vec::from_iter(state.accounts.rows.open.rows()), state.accounts.rows.archives.clone())
    });
    open.into_iter().for_each(&mut add);
    for (_, archive) in
        archives.iter().filter(|(day, _)| *day * 24 < hours.end && hours.start < (*day + 1) * 24)
    {
        match driver.store.load(archive).await {
            Err(error) if is_lost(&error) => lost_days += 1,
            content => unpack(&content?)?.into_iter().for_each(&mut add),
        }
        tokio::task::yield_now().await;
    }
    Ok(v1::UsageRows { rows: sums.rows().collect(), lost_days })
}

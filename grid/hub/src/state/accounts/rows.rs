//! The rows of the accounts: those of the latest hours, and the names of the blobs that hold each earlier day's.

use std::collections::BTreeMap;

use covey_core::Digest;
use covey_proto::v1;

/// How long the accounts are kept: three years.
const KEPT_DAYS: u32 = 1096;

/// Sums of rows. The key is the hour, with the namespace, the user and the peer.
#[derive(Default)]
pub(crate) struct Sums(BTreeMap<(u32, [String; 3]), [i64; 3]>);

impl Sums {
    pub fn add(&mut self, row: v1::UsageRow) {
        let sums = self.0.entry((row.hour, [row.namespace, row.user, row.peer])).or_default();
        for (sum, amount) in sums.iter_mut().zip([row.core_micros, row.gpu_micros, row.lost_micros]) {
            *sum = sum.saturating_add(amount);
        }
    }

    pub fn rows(&self) -> impl Iterator<Item = v1::UsageRow> {
        self.0.iter().map(|((hour, names), &[core_micros, gpu_micros, lost_micros])| {
            let [namespace, user, peer] = names.clone();
            v1::UsageRow { hour: *hour, namespace, user, peer, core_micros, gpu_micros, lost_micros }
        })
    }
}

#[derive(Default)]
pub(crate) struct Rows {
    /// In hours since 1970. It never falls, so the rows of earlier hours are final.
    pub hour: u32,
    pub open: Sums,
    /// By days since 1970.
    pub archives: BTreeMap<u32, v1::Data>,
    /// Blobs that the ledger may still name.
    pub retired: Vec<Digest>,
}

impl Rows {
    pub fn set_hour(&mut self, hour: u32) {
        self.hour = self.hour.max(hour);
    }

    /// The earliest hour that is over and in no archive, with its rows.
    pub fn unarchived(&self) -> Option<(u32, Vec<v1::UsageRow>)> {
        let hour = self.open.0.keys().next().map(|key| key.0).filter(|hour| *hour < self.hour)?;
        Some((hour, self.open.rows().take_while(|row| row.hour == hour).collect()))
    }

    /// The blob has the rows of this hour, and all that the day's archive had.
    pub fn handle_archived(&mut self, hour: u32, archive: v1::Data) {
        self.open.0.retain(|key, _| key.0 != hour);
        self.retired.extend(self.archives.insert(hour / 24, archive).and_then(|old| old.blob()));
        // By count and not by date, so that a wrong clock cannot empty the accounts.
        if self.archives.len() > KEPT_DAYS as usize {
            self.retired.extend(self.archives.pop_first().and_then(|(_, old)| old.blob()));
        }
    }

    pub fn blobs(&self) -> impl Iterator<Item = Digest> {
        self.archives.values().filter_map(v1::Data::blob).chain(self.retired.iter().copied())
    }
}

//! What the hub tells of who has used the grid.

use std::{collections::BTreeSet, io, time::Duration};

use covey_proto::v1;

use crate::{Hub, driver::accounts};

/// The time since 1970 by this machine's clock, for [`crate::Config::accounting`].
pub fn unix_time() -> Duration {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default()
}

impl Hub {
    /// The sums that the query asks for.
    pub async fn usage(&self, query: v1::UsageQuery) -> io::Result<v1::UsageRows> {
        accounts::read(&self.0, query).await
    }

    /// The namespaces that have used the grid since this hub started.
    pub fn charged_namespaces(&self) -> BTreeSet<String> {
        self.0.read(|state| state.accounts.namespaces.clone())
    }
}

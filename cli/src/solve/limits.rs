//! The limits other than `--timeout` that end a search with UNKNOWN.

use std::{future::pending, io, time::Duration};

use covey_api::Statistics;
use covey_platform::{
    process::{cpu_limit, cpu_time_with_descendants},
    signals::limit_reached,
};
use tokio::sync::watch;

const CPU_POLL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
#[group(id = "limits")]
pub struct Limits {
    /// Answer UNKNOWN after about so many conflicts, in all threads together
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i64).range(0..))]
    conflicts: Option<i64>,
}

impl Limits {
    pub fn conflicts(&self) -> Option<u64> {
        self.conflicts.map(i64::unsigned_abs)
    }

    /// Catches the signals that benchmark harnesses send at a limit, from the moment of the call.
    pub fn reached(
        &self,
        mut statistics: watch::Receiver<Statistics>,
    ) -> io::Result<impl Future<Output = ()>> {
        let signalled = limit_reached(None)?;
        let conflicts = self.conflicts.unwrap_or(i64::MAX);
        Ok(async move {
            tokio::select! {
                () = signalled => {}
                Ok(_) = statistics.wait_for(|it| it.conflicts > conflicts) => {}
                () = cpu_time_is_spent() => {}
            }
        })
    }
}

/// The kernel counts `ulimit -t` for each process, and would kill one worker after the other.
async fn cpu_time_is_spent() {
    let Some(limit) = cpu_limit() else { return pending().await };
    let mut before = Duration::ZERO;
    loop {
        tokio::time::sleep(CPU_POLL).await;
        let spent = cpu_time_with_descendants();
        // It stops while two more polls at this pace would still fit.
        if spent + spent.saturating_sub(std::mem::replace(&mut before, spent)) * 2 >= limit {
            return;
        }
    }
}

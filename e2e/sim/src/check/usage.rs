//! The accounts agree with the time for which attempts really ran, to within 2%.

use covey_hub::Hub;
use covey_proto::v1;

use super::{Violation, ensure};
use crate::world::World;

/// Also holds the namespaces' use to their weights, to within 5%. They must all have had work all the time.
pub(crate) async fn accounts(world: &World, hub: &Hub) -> Result<(), Violation> {
    let query = v1::UsageQuery { until: u32::MAX, by_namespace: true, ..Default::default() };
    let rows = hub.usage(query).await.unwrap_or_default().rows;
    let (weights, history) = (&world.scenario.weights, world.history());
    let all = history.ran.values().map(|time| time.as_secs_f64()).sum::<f64>();
    for (namespace, weight) in weights.iter().enumerate() {
        let own = history.ran.iter().filter(|(job, _)| world.scenario.jobs[**job].namespace == namespace);
        let ran = own.map(|(_, time)| time.as_secs_f64()).sum::<f64>();
        let counted = rows.get(namespace).map_or(0.0, |row| row.core_micros as f64 / 1e6);
        ensure((counted / ran - 1.0).abs() <= 0.02, Violation::WrongAccounts { namespace, counted, ran })?;
        let share = all * f64::from(*weight) / f64::from(weights.iter().sum::<u32>());
        ensure((ran / share - 1.0).abs() <= 0.05, Violation::UnfairShare { namespace, threads: ran, share })?;
    }
    Ok(())
}

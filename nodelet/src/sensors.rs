//! The built-in sensors, whose values a group can aggregate.

use std::{collections::BTreeMap, time::Duration};

use covey_core::Moment;
use covey_host::load_average;
use covey_platform::memory::Memory;

/// A measurement is shared by all the groups and trees that ask within this time.
const FRESH: Duration = Duration::from_millis(900);

pub(crate) struct Sensors {
    threads: usize,
    /// Each sensor's last value, and when it goes stale.
    measured: BTreeMap<String, (Option<f64>, Moment)>,
}

impl Sensors {
    pub fn new(threads: usize) -> Self {
        Self { threads, measured: BTreeMap::new() }
    }

    pub fn read(&mut self, now: Moment, sensor: &str, busy_threads: usize) -> Option<f64> {
        let measure: fn() -> Option<f64> = match sensor {
            "threads" => return Some(self.threads as f64),
            "busyThreads" => return Some(busy_threads as f64),
            "load" => load_average,
            "memoryTotal" => || Some(Memory::read()?.total as f64),
            "memoryAvailable" => || Some(Memory::read()?.available as f64),
            _ => return None,
        };
        let (value, stale) = self.measured.entry(sensor.into()).or_default();
        if now >= *stale {
            (*value, *stale) = (measure(), now + FRESH);
        }
        *value
    }
}

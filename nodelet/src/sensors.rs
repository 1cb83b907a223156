//! The built-in sensors. They read Linux's `/proc`.

use std::{collections::BTreeMap, time::Duration};

use covey_core::Moment;

use crate::linux::number;

/// A measurement is shared by all the groups and trees that ask within this time.
const FRESH: Duration = Duration::from_millis(900);

pub(crate) struct Sensors {
    threads: usize,
    measured: BTreeMap<&'static str, (Option<f64>, Moment)>,
}

impl Sensors {
    pub fn new(threads: usize) -> Self {
        Self { threads, measured: BTreeMap::new() }
    }

    pub fn read(&mut self, now: Moment, sensor: &str, busy_threads: usize) -> Option<f64> {
        let (name, file, label, unit) = match sensor {
            "threads" => return Some(self.threads as f64),
            "busyThreads" => return Some(busy_threads as f64),
            "load" => ("load", "/proc/loadavg", "", 1.0),
            "memoryTotal" => ("memoryTotal", "/proc/meminfo", "MemTotal:", 1024.0),
            "memoryAvailable" => ("memoryAvailable", "/proc/meminfo", "MemAvailable:", 1024.0),
            _ => return None,
        };
        let (value, stale) = self.measured.entry(name).or_default();
        if now >= *stale {
            (*value, *stale) = (number(file, label).map(|number| number * unit), now + FRESH);
        }
        *value
    }
}

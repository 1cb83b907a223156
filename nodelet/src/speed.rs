//! Measuring how fast one thread of this machine is.

use std::{hint::black_box, time::Duration};

use covey_core::topology::REFERENCE_SPEED;
use covey_platform::process::thread_cpu_time;

/// Windows counts a thread's time in steps of 16 ms.
const LENGTH: Duration = Duration::from_millis(100);
const NUMBERS: usize = 16 << 10;
/// How often the reference core sorts those numbers in a second.
const REFERENCE_RATE: f64 = 5000.0;

/// Sorts random numbers for a tenth of a second of processor time, so that other programs do not count against it.
/// The result is in percent of a reference core's speed.
pub fn measure_speed() -> u32 {
    let (mut rng, mut numbers) = (fastrand::Rng::with_seed(0), vec![0; NUMBERS]);
    let (start, mut rounds) = (thread_cpu_time(), 0.0);
    // The count ends the loop if the clock stands still.
    while thread_cpu_time() - start < LENGTH && rounds < REFERENCE_RATE {
        numbers.fill_with(|| rng.u32(..));
        black_box(&mut numbers).sort_unstable();
        rounds += 1.0;
    }
    let rate = rounds / (thread_cpu_time() - start).max(LENGTH).as_secs_f64();
    (rate / REFERENCE_RATE * f64::from(REFERENCE_SPEED)).ceil() as u32
}

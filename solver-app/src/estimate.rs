//! Estimating the time for all cubes from a sample of them.
//!
//! A few cubes take far longer than the rest, so a confidence interval from the normal distribution would be too
//! low. This one comes from a bootstrap of Student's t statistic, which follows the skew of the sample.

use crate::{Snapshot, Verdict};

/// About how many values all resamples together draw. The number of resamples is kept between 200 and 2,000.
const DRAWS: usize = 20_000_000;
/// The probability that lies beyond each end of the interval.
const TAIL: f64 = 0.025;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    pub cubes: u32,
    pub sampled: usize,
    /// Sampled cubes that are still open. With any, all the times are too low.
    pub unfinished: usize,
    pub cpu_seconds: f64,
    /// The ends of the 95% interval. There is no upper one if the sample is too small or unfinished.
    pub low: f64,
    pub high: Option<f64>,
}

impl Estimate {
    /// Returns `None` unless the job solves a sample.
    pub fn of(snapshot: &Snapshot) -> Option<Self> {
        let times = Vec::from_iter(snapshot.is_sample().then(|| snapshot.rows())?.map(|row| row.cpu_seconds));
        let unfinished = snapshot.rows().filter(|row| row.verdict == Verdict::Open).count();
        let estimate = Self::from_times(&times, snapshot.listed);
        Some(Self { unfinished, high: estimate.high.filter(|_| unfinished == 0), ..estimate })
    }

    fn from_times(times: &[f64], cubes: u32) -> Self {
        let (sampled, (mean, error), mut rng) =
            (times.len(), mean_and_error(times), fastrand::Rng::with_seed(0));
        let resample = |_| {
            let (other, error) =
                mean_and_error(&Vec::from_iter(times.iter().map(|_| times[rng.usize(..sampled)])));
            if other == mean { 0.0 } else { (other - mean) / error }
        };
        let mut scores = Vec::from_iter((0..(DRAWS / sampled.max(1)).clamp(200, 2000)).map(resample));
        scores.sort_by(f64::total_cmp);
        // What was sampled is known, so the error shrinks to nothing as the sample grows to the whole.
        let error = error * (1.0 - sampled as f64 / f64::from(cubes)).sqrt();
        let bound = |share: f64| {
            let score = if error > 0.0 { scores[(scores.len() as f64 * share) as usize] } else { 0.0 };
            (mean - score * error) * f64::from(cubes)
        };
        let (low, high) =
            (bound(1.0 - TAIL).max(mean * sampled as f64), Some(bound(TAIL)).filter(|it| it.is_finite()));
        Self { cubes, sampled, unfinished: 0, cpu_seconds: mean * f64::from(cubes), low, high }
    }
}

/// The mean, and its standard error.
fn mean_and_error(values: &[f64]) -> (f64, f64) {
    let count = values.len() as f64;
    let mean = values.iter().sum::<f64>() / count;
    let squares = values.iter().map(|value| (value - mean).powi(2)).sum::<f64>();
    // Rounding leaves a trace of spread among equal values.
    let is_flat = values.iter().all(|value| *value == values[0]);
    (mean, if is_flat { 0.0 } else { (squares / (count - 1.0) / count).sqrt() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_interval_mostly_holds_the_total_of_skewed_times() {
        let mut rng = fastrand::Rng::with_seed(1);
        let all = Vec::from_iter((0..10_000).map(|_| (0..6).map(|_| rng.f64() * 1.5).sum::<f64>().exp()));
        let total: f64 = all.iter().sum();
        let holds = |_: &u32| {
            let estimate = Estimate::from_times(&rng.choose_multiple(all.iter().copied(), 50), 10_000);
            (estimate.low..estimate.high.unwrap()).contains(&total)
        };
        assert!((180..200).contains(&(0..200).filter(holds).count()));
    }

    #[test]
    fn a_whole_sample_is_exact_and_a_tiny_one_has_no_upper_end() {
        let whole = Estimate::from_times(&[1.0, 2.0, 6.0], 3);
        assert_eq!((whole.low, whole.cpu_seconds, whole.high), (9.0, 9.0, Some(9.0)));
        let tiny = Estimate::from_times(&[1.0, 3.0], 100);
        assert_eq!((tiny.low, tiny.cpu_seconds, tiny.high), (4.0, 200.0, None));
    }
}

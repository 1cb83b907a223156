//! Slowing down an address whose enrolments keep failing.

use std::{collections::BTreeMap, net::IpAddr, time::Duration};

use covey_core::Moment;

/// An address may fail so often at once, and then once in each period.
const BURST: u32 = 20;
const PERIOD: Duration = Duration::from_secs(3);
/// Further addresses share one allowance.
const MAX_ADDRESSES: usize = 4096;

/// When each address will have its whole allowance again.
#[derive(Default)]
pub(crate) struct Throttle(BTreeMap<Option<IpAddr>, Moment>);

impl Throttle {
    /// How long the address must wait, if at all.
    pub fn wait(&self, now: Moment, address: Option<IpAddr>) -> Option<Duration> {
        self.0.get(&self.account(address))?.checked_sub(now + PERIOD * (BURST - 1)).filter(|it| !it.is_zero())
    }

    pub fn handle_failure(&mut self, now: Moment, address: Option<IpAddr>) {
        self.0.retain(|_, until| *until > now);
        // Joins that failed together must not lock the address for long.
        let until = self.0.entry(self.account(address)).or_insert(now);
        *until = (*until + PERIOD).min(now + PERIOD * BURST);
    }

    fn account(&self, address: Option<IpAddr>) -> Option<IpAddr> {
        address.filter(|_| self.0.len() < MAX_ADDRESSES || self.0.contains_key(&address))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_failing_address_waits_and_only_for_a_while() {
        let (mut throttle, [noisy, quiet]) =
            (Throttle::default(), [1, 2].map(|last| Some([10, 0, 0, last].into())));
        for _ in 0..BURST {
            assert_eq!(throttle.wait(Moment::ZERO, noisy), None);
            throttle.handle_failure(Moment::ZERO, noisy);
        }
        throttle.handle_failure(Moment::ZERO, noisy);
        assert_eq!([noisy, quiet].map(|it| throttle.wait(Moment::ZERO, it)), [Some(PERIOD), None]);
        assert_eq!(throttle.wait(PERIOD, noisy), None);
    }
}

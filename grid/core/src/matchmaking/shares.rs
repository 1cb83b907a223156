//! Each job's fair share of the cores.

use std::{cmp::Reverse, collections::BTreeMap};

/// A job that could use so many cores.
#[derive(Clone, Copy, Debug)]
pub struct Bid<'a> {
    pub namespace: &'a str,
    pub priority: i32,
    pub cores: u64,
}

/// Where nobody competes for cores, this need not know of users and weights.
/// Namespaces get equal shares. Within one, higher priority comes first. Bids are given oldest first.
pub fn shares(cores: u64, bids: &[Bid]) -> Vec<u64> {
    let mut namespaces = BTreeMap::<_, Vec<_>>::new();
    bids.iter().enumerate().for_each(|(job, bid)| namespaces.entry(bid.namespace).or_default().push(job));
    let mut namespaces = Vec::from_iter(namespaces.into_values());
    namespaces.sort();
    let wishes = |jobs: &[usize]| Vec::from_iter(jobs.iter().map(|job| bids[*job].cores.min(cores)));
    let totals = Vec::from_iter(namespaces.iter().map(|jobs| wishes(jobs).iter().sum()));
    let mut shares = vec![0; bids.len()];
    for (mut jobs, mut left) in namespaces.into_iter().zip(divide(cores, &totals)) {
        jobs.sort_by_key(|job| Reverse(bids[*job].priority));
        for equals in jobs.chunk_by(|a, b| bids[*a].priority == bids[*b].priority) {
            for (job, share) in equals.iter().zip(divide(left, &wishes(equals))) {
                (shares[*job], left) = (share, left - share);
            }
        }
    }
    shares
}

/// Equal parts, none above its wish. What does not divide goes to the first.
fn divide(mut left: u64, wishes: &[u64]) -> Vec<u64> {
    let (mut order, mut parts) = (Vec::from_iter(0..wishes.len()), wishes.to_vec());
    order.sort_by_key(|at| Reverse(wishes[*at]));
    while let Some(&least) = order.last().filter(|at| wishes[**at] <= left / order.len() as u64) {
        left -= wishes[least];
        order.pop();
    }
    order.sort_unstable();
    let count = order.len() as u64;
    (0..).zip(order).for_each(|(rank, at)| parts[at] = left / count + u64::from(rank < left % count));
    parts
}

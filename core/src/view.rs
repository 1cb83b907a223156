//! The peers that one peer deals with, so that its links grow only with the logarithm of a job's size.
//!
//! They lie at doubling distances around the ring of keys, which keeps every peer few hops from any other.

use std::collections::BTreeSet;

use crate::PeerKey;

/// In a view up to this size, a peer deals with everyone.
const SMALL: usize = 8;

/// The neighbours in one direction, for what is passed on.
pub(crate) fn ahead(me: PeerKey, view: &BTreeSet<PeerKey>) -> Vec<PeerKey> {
    select(me, view, |ahead, _| ahead.is_power_of_two())
}

/// The neighbours in both directions. Each of them has this peer among its own.
pub(crate) fn around(me: PeerKey, view: &BTreeSet<PeerKey>) -> Vec<PeerKey> {
    select(me, view, |ahead, behind| ahead.is_power_of_two() || behind.is_power_of_two())
}

fn select(me: PeerKey, view: &BTreeSet<PeerKey>, keep: fn(usize, usize) -> bool) -> Vec<PeerKey> {
    let ring: Vec<_> = view.range(me..).chain(view.range(..me)).filter(|peer| **peer != me).collect();
    let chosen = (0..ring.len()).filter(|index| ring.len() <= SMALL || keep(index + 1, ring.len() - index));
    chosen.map(|index| *ring[index]).collect()
}

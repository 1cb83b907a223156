//! How many of their lanes the teams on a peer may use, since every thread holds its own copy of the input.

/// The share of memory that helpers may fill, in percent. The rest is room to grow in.
const FILL: u64 = 70;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Appetite {
    pub lanes: usize,
    pub base: u64,
    /// `None` while the process still reads its input.
    pub per_lane: Option<u64>,
}

/// Each team gets one lane, and then more in turn, within the memory for `each` and for `all`.
pub(crate) fn ration(teams: &[Appetite], each: u64, all: u64) -> Vec<usize> {
    let need = |it: &Appetite, lanes: usize| {
        it.base.saturating_add(it.per_lane.unwrap_or(0).saturating_mul(lanes as u64))
    };
    let mut rations = vec![1; teams.len()];
    let mut left = teams.iter().fold(all / 100 * FILL, |left, team| left.saturating_sub(need(team, 1)));
    for lanes in 2..=teams.iter().map(|team| team.lanes).max().unwrap_or(0) {
        for (team, ration) in teams.iter().zip(&mut rations).filter(|(team, _)| lanes <= team.lanes) {
            if let Some(more) =
                team.per_lane.filter(|more| *more <= left && need(team, lanes) <= each / 100 * FILL)
            {
                (*ration, left) = (lanes, left - more);
            }
        }
    }
    rations
}

#[cfg(test)]
mod tests {
    use super::*;

    fn team(lanes: usize, per_lane: u64) -> Appetite {
        Appetite { lanes, base: 0, per_lane: Some(per_lane) }
    }

    #[test]
    fn helpers_start_only_where_their_copies_fit() {
        assert_eq!(ration(&[team(8, 1500)], u64::MAX, 6000), [2]);
        assert_eq!(ration(&[team(8, 1500)], 2000, u64::MAX), [1]);
        assert_eq!(ration(&[team(4, 1000), team(4, 1000), team(3, 10)], 6000, 6000), [2, 2, 3]);
        assert_eq!(
            ration(&[team(2, 9000), Appetite { lanes: 2, ..Appetite::default() }], 6000, 6000),
            [1, 1]
        );
    }
}

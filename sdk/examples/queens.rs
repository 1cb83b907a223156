//! Counts the ways to place N queens on an N by N board: `queens 14` prints 365596.

use covey_sdk::split::{self, Radio, Splittable};
use serde::{Deserialize, Serialize};

/// The squares of the next row that the queens so far attack, and those that are still to be tried.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Row {
    columns: u32,
    rising: u32,
    falling: u32,
    untried: u32,
}

#[derive(Serialize, Deserialize)]
struct Queens {
    /// A bit for each column.
    board: u32,
    rows: Vec<Row>,
    count: u64,
}

impl Splittable for Queens {
    fn start(args: &[String]) -> Result<Self, String> {
        let size =
            args.first().and_then(|size| size.parse::<u32>().ok()).filter(|size| (1..32).contains(size));
        let board = (1 << size.ok_or("give the board's size, from 1 to 31")?) - 1;
        Ok(Self { board, rows: vec![Row { columns: 0, rising: 0, falling: 0, untried: board }], count: 0 })
    }

    fn advance(&mut self, _: &mut Radio) -> bool {
        for _ in 0..50_000 {
            let Some(row) = self.rows.last_mut() else { return false };
            if row.untried == 0 {
                self.rows.pop();
                continue;
            }
            let queen = 1 << row.untried.trailing_zeros();
            row.untried ^= queen;
            let (columns, rising, falling) =
                (row.columns | queen, (row.rising | queen) << 1, (row.falling | queen) >> 1);
            self.count += u64::from(columns == self.board);
            self.rows.push(Row {
                columns,
                rising,
                falling,
                untried: self.board & !(columns | rising | falling),
            });
        }
        true
    }

    /// Gives away a square of the highest row that has any left.
    fn split(&mut self) -> Option<Self> {
        let row = self.rows.iter_mut().find(|row| row.untried != 0)?;
        let untried = 1 << row.untried.trailing_zeros();
        row.untried ^= untried;
        Some(Self { board: self.board, rows: vec![Row { untried, ..*row }], count: 0 })
    }

    fn conclude(finished: Vec<Self>) -> String {
        finished.iter().map(|task| task.count).sum::<u64>().to_string()
    }
}

fn main() {
    split::main::<Queens>()
}

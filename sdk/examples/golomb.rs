//! Finds the length of the shortest Golomb ruler with N marks, by branch and bound: `golomb 10` prints 55.
//!
//! No two pairs of marks may be the same distance apart. Each task tells the others of every better ruler.

use covey_sdk::split::{self, Radio, Splittable};
use serde::{Deserialize, Serialize};

/// A ruler so far, as sets of bits: the distances back from its last mark, and all its distances.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Ruler {
    marks: u32,
    length: u32,
    back: u128,
    distances: u128,
    /// The next distance to try for another mark.
    step: u32,
}

#[derive(Serialize, Deserialize)]
struct Golomb {
    marks: u32,
    open: Vec<Ruler>,
    /// The shortest whole ruler that any task is known to have found.
    bound: u32,
}

impl Splittable for Golomb {
    fn start(args: &[String]) -> Result<Self, String> {
        let marks =
            args.first().and_then(|marks| marks.parse().ok()).filter(|marks| (2..=14).contains(marks));
        let first = Ruler { marks: 1, length: 0, back: 1, distances: 0, step: 1 };
        Ok(Self {
            marks: marks.ok_or("give the number of marks, from 2 to 14")?,
            open: vec![first],
            bound: 128,
        })
    }

    fn advance(&mut self, radio: &mut Radio) -> bool {
        self.bound = radio.receive().fold(self.bound, u32::min);
        for _ in 0..50_000 {
            let Some(ruler) = self.open.pop() else { return false };
            let (length, missing) = (ruler.length + ruler.step, self.marks - ruler.marks - 1);
            // The gaps that are still to come all differ.
            if length + missing * (missing + 1) / 2 >= self.bound {
                continue;
            }
            self.open.push(Ruler { step: ruler.step + 1, ..ruler });
            let back = ruler.back << ruler.step;
            if back & ruler.distances == 0 && missing == 0 {
                self.bound = length;
                radio.send(&length);
            } else if back & ruler.distances == 0 {
                self.open.push(Ruler {
                    marks: ruler.marks + 1,
                    length,
                    back: back | 1,
                    distances: ruler.distances | back,
                    step: 1,
                });
            }
        }
        true
    }

    fn split(&mut self) -> Option<Self> {
        (self.open.len() > 1).then(|| Self { open: vec![self.open.remove(0)], ..*self })
    }

    fn conclude(finished: Vec<Self>) -> String {
        finished.iter().map(|task| task.bound).min().unwrap_or_default().to_string()
    }
}

fn main() {
    split::main::<Golomb>()
}

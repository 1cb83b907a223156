//! What a caller and its workers on the grid tell each other. The program `covey` and the hub pass it on unread.
//!
//! The hub stores the new clauses as the job's increments, and the question and the reply as two of its derived inputs.

use std::io;

use covey_cores::{MAX_VARIABLES, Outcome};
use prost::Message;

use crate::{Answer, Model, binary};

/// The kinds of derived input.
pub const QUESTION_KIND: u8 = 0;
pub const REPLY_KIND: u8 = 1;
/// Of a stored [`Question`], and of the messages between the library and the program.
pub const VERSION: u32 = 1;

/// From the library to the program. It has an increment or a question. One with neither is the last.
#[derive(Message)]
pub struct Request {
    /// Two of these joined end to end are one too.
    #[prost(bytes, tag = "1")]
    pub increment: Vec<u8>,
    #[prost(bytes, tag = "2")]
    pub question: Vec<u8>,
    /// Whether the question says that no call runs.
    #[prost(bool, tag = "3")]
    pub is_idle: bool,
}

/// From the program to the library.
#[derive(Message)]
pub struct Notice {
    #[prost(bytes, tag = "1")]
    pub reply: Vec<u8>,
    /// Why the grid does not help at the moment.
    #[prost(string, tag = "2")]
    pub trouble: String,
}

#[derive(Clone, Message)]
pub(super) struct Question {
    #[prost(uint32, tag = "1")]
    version: u32,
    /// It rises with each call, from 1.
    #[prost(uint64, tag = "2")]
    pub number: u64,
    /// The literals of the formula, with the 0 after each clause.
    #[prost(uint64, tag = "3")]
    pub length: u64,
    #[prost(uint32, tag = "4")]
    pub variables: u32,
    #[prost(sint32, repeated, tag = "5")]
    pub assumptions: Vec<i32>,
    /// The call has ended.
    #[prost(bool, tag = "6")]
    pub is_over: bool,
    /// Of the formula. It is set only on the way to the grid.
    #[prost(bytes, tag = "7")]
    pub digest: Vec<u8>,
}

impl Question {
    pub fn new(number: u64, length: u64, variables: u32, assumptions: &[i32]) -> Self {
        Self {
            version: VERSION,
            number,
            length,
            variables,
            assumptions: assumptions.into(),
            is_over: false,
            digest: Vec::new(),
        }
    }

    pub fn over(number: u64) -> Self {
        Self { is_over: true, ..Self::new(number, 0, 0, &[]) }
    }

    pub fn read(bytes: &[u8]) -> Option<Self> {
        Self::decode(bytes).ok().filter(|Self { version, number, variables, assumptions, .. }| {
            let is_known = |literal: &i32| (1..=*variables).contains(&literal.unsigned_abs());
            *version == VERSION
                && *number > 0
                && *variables <= MAX_VARIABLES
                && assumptions.iter().all(is_known)
        })
    }
}

/// The digest of a formula that grows. It does not depend on how the clauses are divided into increments.
#[derive(Default)]
pub(super) struct RunningDigest(blake3::Hasher);

impl RunningDigest {
    pub fn extend(&mut self, literals: &[i32]) {
        for block in literals.chunks(1 << 14) {
            self.0.update(&Vec::from_iter(block.iter().flat_map(|literal| literal.to_le_bytes())));
        }
    }

    pub fn get(&self) -> Vec<u8> {
        self.0.finalize().as_bytes().into()
    }
}

#[derive(Message)]
struct Increment {
    /// Each is binary CNF.
    #[prost(bytes, repeated, tag = "1")]
    parts: Vec<Vec<u8>>,
}

/// Takes whole clauses, each with its 0.
pub(super) fn write_increment(literals: &[i32]) -> io::Result<Vec<u8>> {
    let mut part = Vec::new();
    let mut writer = binary::Writer::new(&mut part)?;
    literals
        .split_inclusive(|literal| *literal == 0)
        .for_each(|clause| writer.push(&clause[..clause.len() - 1]));
    writer.finish()?;
    Ok(Increment { parts: vec![part] }.encode_to_vec())
}

/// `None` unless it holds whole clauses, of at most `most` literals.
pub(super) fn read_increment(bytes: &[u8], most: u64) -> Option<Vec<i32>> {
    let (mut literals, mut is_sound) = (Vec::new(), true);
    for part in Increment::decode(bytes).ok()?.parts {
        let take = |block: &mut [i32]| {
            is_sound &= (literals.len() + block.len()) as u64 <= most
                && block.iter().all(|literal| literal.unsigned_abs() <= MAX_VARIABLES);
            literals.extend(block.iter().filter(|_| is_sound));
        };
        binary::read(&part, take).ok()?;
    }
    (is_sound && literals.last().is_none_or(|last| *last == 0)).then_some(literals)
}

/// An [`Answer`], and then the call's number in eight bytes.
pub(super) fn write_reply(number: u64, outcome: Outcome) -> Option<Vec<u8>> {
    let answer = match outcome {
        Outcome::Model(values) => {
            let true_variables = (1..).zip(&values).filter_map(|(variable, value)| value.then_some(variable));
            Answer::Sat(Model::new(values.len() as u32, true_variables))
        }
        Outcome::Refuted(failed) => Answer::Core(failed),
        Outcome::Stopped => return None,
    };
    Some([answer.to_bytes(), number.to_le_bytes().into()].concat())
}

pub(super) fn read_reply(bytes: &[u8]) -> Option<(u64, Outcome)> {
    let (answer, number) = bytes.split_last_chunk()?;
    let outcome = match Answer::read(answer).ok()? {
        Answer::Sat(model) => Outcome::Model(model.literals().map(|literal| literal > 0).collect()),
        Answer::Core(failed) => Outcome::Refuted(failed),
        _ => return None,
    };
    Some((u64::from_le_bytes(*number), outcome))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn joined_increments_are_one_and_a_limit_on_their_size_holds() {
        let joined =
            [&[1, -2, 0][..], &[], &[0, 3, 0]].map(|literals| write_increment(literals).unwrap()).concat();
        assert_eq!(read_increment(&joined, 6), Some(vec![1, -2, 0, 0, 3, 0]));
        assert_eq!(
            (read_increment(&joined, 5), read_increment(&joined[..joined.len() - 1], 6)),
            (None, None)
        );
    }

    #[test]
    fn a_question_of_another_version_or_with_a_stray_assumption_is_refused() {
        let read = |question: Question| Question::read(&question.encode_to_vec()).is_some();
        assert!(read(Question::new(1, 0, 2, &[-2])) && !read(Question::new(1, 0, 2, &[3])));
        assert!(!read(Question { version: VERSION + 1, ..Question::over(1) }));
    }
}

//! Why an input is refused. Each message names the cause and, where there is one, the fix.

use std::io;

use covey_cores::MAX_VARIABLES;

use super::{MAX_CUBE_LITERALS, MAX_CUBES, MAX_GAP_BYTES, MAX_LITERALS, MAX_TEXT_BYTES};

const RELAXED: &str = "--relaxed (spec.relaxed on a SatJob) accepts it";

#[derive(Debug, thiserror::Error)]
pub enum InputError {
    #[error("this is {0}, not DIMACS CNF: {1}")]
    Foreign(&'static str, &'static str),
    #[error("line {line}: this is {format}, and Covey reads only plain DIMACS CNF")]
    OtherFormat { line: u64, format: &'static str },
    #[error("line {line}: expected {expected}, found {found}")]
    Unexpected { line: u64, expected: &'static str, found: String },
    #[error("line {line}: a header after {after}; a file holds one formula, with its header first")]
    MisplacedHeader { line: u64, after: &'static str },
    #[error(
        "the input is empty: it has no \"p cnf\" header and no clauses; the empty formula is \"p cnf 0 0\""
    )]
    Empty,
    #[error(
        "line {line}: there is no \"p cnf\" header before the first clause; add \"p cnf {variables} {clauses}\", or {RELAXED}"
    )]
    NoHeader { line: u64, variables: u32, clauses: u64 },
    #[error(
        "line {line}: the header declares {declared} clauses, but the file has {found}; correct the header, or {RELAXED}"
    )]
    ClauseCount { line: u64, declared: u64, found: u64 },
    #[error(
        "line {line}: the header declares {declared} clauses, but the file has {found}, so it may be cut short; if it is whole, correct the header"
    )]
    FewerClauses { line: u64, declared: u64, found: u64 },
    #[error(
        "line {line}: the line does not end in 0, so it would join the next one; clauses end in 0, so add the zeros. A clause may span lines only where the header's count agrees"
    )]
    MissingZero { line: u64 },
    #[error(
        "line {line}: a lone 0 is an empty clause, which makes any formula UNSAT, and the header does not count it; remove it, or correct the header"
    )]
    UncountedEmptyClause { line: u64 },
    #[error(
        "line {line}: this looks like WCNF (weighted MaxSAT), since each clause starts with a weight, and Covey reads only plain DIMACS CNF; if it has no weights, give it the header \"p cnf {variables} {clauses}\""
    )]
    Weighted { line: u64, variables: u32, clauses: u64 },
    #[error(
        "line {line}: the header declares {declared} variables, but the file uses variable {found}; correct the header, or {RELAXED}"
    )]
    VariableCount { line: u64, declared: u32, found: u32 },
    #[error(
        "line {line}: the last clause does not end in 0, after {complete} whole clauses of the {declared} declared, so the file may be cut short; clauses end in 0"
    )]
    Unterminated { line: u64, declared: u64, complete: u64 },
    #[error(
        "line {line}: a variable number is above the limit of {MAX_VARIABLES}; number the variables from 1 without gaps"
    )]
    TooManyVariables { line: u64 },
    #[error("line {line}: the formula passes the limit of {MAX_LITERALS} literals")]
    TooManyLiterals { line: u64 },
    #[error(
        "line {line}: these are cubes with no formula; give them as --cubes (spec.cubes), beside their formula"
    )]
    OnlyCubes { line: u64 },
    #[error("line {line}: this is a formula, and not only its cubes, each a line such as \"a 1 -2 0\"")]
    NotCubes { line: u64 },
    #[error(
        "line {line}: a clause is among the cubes, so they must be solved one after the other, as `covey solve --first-cube` does for one formula"
    )]
    ClauseAmongCubes { line: u64 },
    #[error("there are clauses after the last cube, which no cube is about, so the file may be cut short")]
    ClauseAfterCalls,
    #[error(
        "the {what} have variable {found}, but the formula has only {declared}; if they belong to it, --relaxed (spec.relaxed on a SatJob) accepts them"
    )]
    StrayVariable { what: &'static str, found: u32, declared: u32 },
    #[error("there are no cubes, such as \"a 1 -2 0\", so the file may be cut short")]
    NoCubes,
    #[error("line {line}: a cube does not end in 0, so the file may be cut short; cubes end in 0")]
    UnterminatedCube { line: u64 },
    #[error(
        "line {line}: the cubes pass the limit of {MAX_CUBES}, or of {MAX_CUBE_LITERALS} literals together"
    )]
    TooManyCubes { line: u64 },
    #[error("the unpacked text passes the limit of {} GiB", MAX_TEXT_BYTES >> 30)]
    TooLarge,
    #[error("line {line}: the text passes the limit of {} MiB without the end of a clause", MAX_GAP_BYTES >> 20)]
    Gap { line: u64 },
    #[error("the {0} archive is truncated or damaged ({1}); copy or compress it again")]
    Archive(&'static str, io::Error),
    #[error("cannot read the input: {0}")]
    Read(io::Error),
}

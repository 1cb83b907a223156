//! Conditions on an object's fields, such as `#2 == clean and (#3 == 4 or #4 == 4)`.
//!
//! A condition has no loops and no patterns, so its cost on one object is bounded by its length.

use std::{cmp::Ordering, iter::Peekable, vec};

use bytes::Bytes;

const MAX_BYTES: usize = 16 << 10;
const MAX_COMPARISONS: usize = 256;
const MAX_DEPTH: usize = 32;
/// A longer field is never a number.
const MAX_NUMBER_BYTES: usize = 40;
/// Comparing this many bytes costs about as much as reading a number.
const BYTES_PER_STEP: usize = 256;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ConditionError {
    #[error("the condition has {found} where it needs {needed}")]
    Unexpected { found: String, needed: &'static str },
    #[error("the condition has a quote that is never closed")]
    OpenQuote,
    #[error("the condition names #{0}, but fields count from #1 and the template has {1}")]
    NoSuchField(String, usize),
    #[error("the condition compares two constants: write a field as #1, #2 and so on")]
    NoField,
    #[error("a condition may have 16 KiB, {MAX_COMPARISONS} comparisons and {MAX_DEPTH} levels")]
    TooLarge,
}

#[derive(Clone, Debug, PartialEq)]
enum Operand {
    Field(usize),
    Word(Bytes),
    /// It is never a number.
    Quoted(Bytes),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Relation {
    /// Whether it holds if the left side is less, equal, and greater.
    Order([bool; 3]),
    StartsWith,
}

const EQUAL: Relation = Relation::Order([false, true, false]);
const RELATIONS: [(&str, Relation); 8] = [
    ("==", EQUAL),
    ("=", EQUAL),
    ("!=", Relation::Order([true, false, true])),
    ("<", Relation::Order([true, false, false])),
    ("<=", Relation::Order([true, true, false])),
    (">", Relation::Order([false, false, true])),
    (">=", Relation::Order([false, true, true])),
    ("startswith", Relation::StartsWith),
];

#[derive(Debug)]
enum Term {
    All(Vec<Term>),
    Any(Vec<Term>),
    Not(Box<Term>),
    Comparison(Operand, Relation, Operand),
}

#[derive(Debug)]
pub struct Condition(Term);

impl Condition {
    /// `fields` is how many the objects have.
    pub fn parse(text: &str, fields: usize) -> Result<Self, ConditionError> {
        if text.len() > MAX_BYTES {
            return Err(ConditionError::TooLarge);
        }
        let mut parser = Parser { tokens: tokens(text)?.into_iter().peekable(), fields, comparisons: 0 };
        let term = parser.any(0)?;
        match parser.tokens.next() {
            None => Ok(Self(term)),
            rest => Err(unexpected(rest, "and, or, or its end")),
        }
    }

    /// Adds what the test has cost to `steps`.
    pub fn holds(&self, fields: &[Bytes], steps: &mut usize) -> bool {
        self.0.holds(fields, steps)
    }

    /// What the first field of every match starts with.
    pub fn start_of_first_field(&self) -> Bytes {
        self.0.start_of_first_field().unwrap_or_default()
    }
}

impl Term {
    fn holds(&self, fields: &[Bytes], steps: &mut usize) -> bool {
        match self {
            Self::All(terms) => terms.iter().all(|term| term.holds(fields, steps)),
            Self::Any(terms) => terms.iter().any(|term| term.holds(fields, steps)),
            Self::Not(term) => !term.holds(fields, steps),
            Self::Comparison(left, relation, right) => {
                let (one, other) = (left.text(fields), right.text(fields));
                *steps += 1 + one.len().min(other.len()) / BYTES_PER_STEP;
                let Relation::Order(holds) = relation else { return one.starts_with(other) };
                let is_text = [left, right].iter().any(|it| matches!(it, Operand::Quoted(_)));
                let by_value = if is_text { None } else { compare_numbers(one, other) };
                holds[(by_value.unwrap_or_else(|| one.cmp(other)) as i8 + 1) as usize]
            }
        }
    }

    fn start_of_first_field(&self) -> Option<Bytes> {
        match self {
            Self::All(terms) => terms.iter().filter_map(Self::start_of_first_field).max_by_key(Bytes::len),
            Self::Any(terms) if terms.len() == 1 => terms[0].start_of_first_field(),
            Self::Comparison(Operand::Field(0), relation, constant) => match (*relation, constant) {
                (EQUAL | Relation::StartsWith, Operand::Quoted(text)) => Some(text.clone()),
                (Relation::StartsWith, Operand::Word(text)) => Some(text.clone()),
                // A number has many spellings.
                (EQUAL, Operand::Word(text)) if compare_numbers(text, text).is_none() => Some(text.clone()),
                _ => None,
            },
            _ => None,
        }
    }
}

impl Operand {
    fn text<'a>(&'a self, fields: &'a [Bytes]) -> &'a [u8] {
        match self {
            Self::Field(place) => fields.get(*place).map_or(&[], |field| field),
            Self::Word(text) | Self::Quoted(text) => text,
        }
    }
}

/// `None` unless both are decimal numbers. Whole numbers are compared exactly.
fn compare_numbers(one: &[u8], other: &[u8]) -> Option<Ordering> {
    let [one, other] =
        [one, other].map(|it| str::from_utf8(Some(it).filter(|it| it.len() <= MAX_NUMBER_BYTES)?).ok());
    let (one, other) = (one?, other?);
    if let (Ok(one), Ok(other)) = (one.parse::<i128>(), other.parse::<i128>()) {
        return Some(one.cmp(&other));
    }
    let value = |text: &str| text.parse::<f64>().ok().filter(|value| value.is_finite());
    value(one)?.partial_cmp(&value(other)?)
}

enum Token<'a> {
    Bare(&'a str),
    Quoted(String),
}

fn tokens(mut text: &str) -> Result<Vec<Token<'_>>, ConditionError> {
    let (mut tokens, is_sign) = (Vec::new(), |it: char| "=!<>&|".contains(it));
    loop {
        text = text.trim_start();
        let length = match text.chars().next() {
            None => return Ok(tokens),
            Some(quote @ ('"' | '\'')) => {
                let mut content = String::new();
                // A quote that is written twice stands for itself.
                while let Some(rest) = text.strip_prefix(quote) {
                    let (part, rest) = rest.split_once(quote).ok_or(ConditionError::OpenQuote)?;
                    content.extend(part.chars().chain(rest.starts_with(quote).then_some(quote)));
                    text = rest;
                }
                tokens.push(Token::Quoted(content));
                continue;
            }
            Some('(' | ')') => Some(1),
            Some(first) if is_sign(first) => text.find(|it| !is_sign(it)),
            Some(_) => text.find(|it: char| is_sign(it) || it.is_whitespace() || "()\"'".contains(it)),
        };
        let (token, rest) = text.split_at(length.unwrap_or(text.len()));
        tokens.push(Token::Bare(token));
        text = rest;
    }
}

fn unexpected(found: Option<Token>, needed: &'static str) -> ConditionError {
    let found = match found {
        Some(Token::Bare(text)) => format!("{text:.40}"),
        Some(Token::Quoted(text)) => format!("'{text:.40}'"),
        None => "its end".into(),
    };
    ConditionError::Unexpected { found, needed }
}

struct Parser<'a> {
    tokens: Peekable<vec::IntoIter<Token<'a>>>,
    fields: usize,
    comparisons: usize,
}

impl Parser<'_> {
    fn skip(&mut self, word: &str) -> bool {
        self.tokens.next_if(|token| matches!(token, Token::Bare(text) if *text == word)).is_some()
    }

    fn any(&mut self, depth: usize) -> Result<Term, ConditionError> {
        let mut terms = vec![self.all(depth)?];
        while self.skip("or") {
            terms.push(self.all(depth)?);
        }
        Ok(Term::Any(terms))
    }

    fn all(&mut self, depth: usize) -> Result<Term, ConditionError> {
        let mut terms = vec![self.single(depth)?];
        while self.skip("and") {
            terms.push(self.single(depth)?);
        }
        Ok(Term::All(terms))
    }

    fn single(&mut self, depth: usize) -> Result<Term, ConditionError> {
        if depth > MAX_DEPTH || self.comparisons == MAX_COMPARISONS {
            return Err(ConditionError::TooLarge);
        } else if self.skip("not") {
            return Ok(Term::Not(self.single(depth + 1)?.into()));
        } else if self.skip("(") {
            let term = self.any(depth + 1)?;
            return if self.skip(")") {
                Ok(term)
            } else {
                Err(unexpected(self.tokens.next(), "and, or, or )"))
            };
        }
        self.comparisons += 1;
        let left = self.operand()?;
        let Some((_, relation)) = RELATIONS.into_iter().find(|(word, _)| self.skip(word)) else {
            return Err(unexpected(self.tokens.next(), "one of == != < <= > >= startswith"));
        };
        match (left, self.operand()?) {
            (left @ Operand::Field(_), right) | (left, right @ Operand::Field(_)) => {
                Ok(Term::Comparison(left, relation, right))
            }
            _ => Err(ConditionError::NoField),
        }
    }

    fn operand(&mut self) -> Result<Operand, ConditionError> {
        let is_value = |text: &str| {
            !text.starts_with(['(', ')', '=', '!', '<', '>', '&', '|'])
                && !["and", "or", "not"].contains(&text)
        };
        match self.tokens.next() {
            Some(Token::Quoted(text)) => Ok(Operand::Quoted(text.into())),
            Some(Token::Bare(text)) if is_value(text) => match text.strip_prefix('#') {
                Some(number) => (number.parse::<usize>().ok())
                    .filter(|number| (1..=self.fields).contains(number))
                    .map(|number| Operand::Field(number - 1))
                    .ok_or_else(|| ConditionError::NoSuchField(format!("{number:.40}"), self.fields)),
                None => Ok(Operand::Word(text.to_owned().into())),
            },
            other => Err(unexpected(other, "a field or a value")),
        }
    }
}

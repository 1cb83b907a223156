//! Splits DIMACS-style text into numbers and words, and skips comments.

use std::io::Read;

use super::{InputError, MAX_GAP_BYTES, MAX_TEXT_BYTES, unpack::Text};

const BUFFER_BYTES: usize = 128 << 10;
const MAX_WORD_BYTES: usize = 32;
/// Larger numbers are read as this, which is beyond every limit.
const HUGE: i64 = 1 << 56;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Token {
    Number(i64),
    /// Its text is in [`Scanner::word`].
    Word,
    End,
}

pub(crate) struct Scanner<'a> {
    text: Text<'a>,
    buffer: Vec<u8>,
    position: usize,
    filled: usize,
    total: u64,
    gap: u64,
    /// Kept until the text runs out, so that the hot path need not handle errors.
    failure: Option<InputError>,
    line: u64,
    last_token_line: u64,
    word: Vec<u8>,
}

fn is_blank(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t'..=b'\r')
}

/// The literal that the text starts with, and its length. It reads all digits at once. `None` for 0, and unless the
/// literal has at most eight bytes and a space after it.
#[inline]
fn short_literal(&[first, ref tail @ ..]: &[u8; 9]) -> Option<(i32, usize)> {
    const EACH: u64 = 0x0101_0101_0101_0101;
    // The length is found without a look at the sign, since the next literal has to wait for it.
    let digits = u64::from_le_bytes(*tail) ^ (EACH * b'0' as u64);
    let more = ((digits.wrapping_add(EACH * 6) | digits) & (EACH * 0xf0)).trailing_zeros() as usize / 8;
    let leading = if first == b'-' { 0 } else { first ^ b'0' };
    if leading > 9 || tail.get(more) != Some(&b' ') {
        return None;
    }
    // Each step joins neighbours: digits to pairs, pairs to fours, and fours to the whole.
    let digits = (digits << 8 | u64::from(leading)) << (56 - 8 * more);
    let pairs = (digits.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
    let variable = (fours.wrapping_mul(10_000 << 32 | 1) >> 32) as i32;
    (variable != 0).then_some((if first == b'-' { -variable } else { variable }, more + 1))
}

impl<'a> Scanner<'a> {
    pub fn open(input: impl Read + 'a) -> Result<Self, InputError> {
        Ok(Self {
            text: Text::open(input)?,
            buffer: vec![0; BUFFER_BYTES],
            position: 0,
            filled: 0,
            total: 0,
            gap: 0,
            failure: None,
            line: 1,
            last_token_line: 0,
            word: Vec::new(),
        })
    }

    /// The line of the last token.
    pub fn line(&self) -> u64 {
        self.last_token_line.max(1)
    }

    pub fn word(&self) -> &[u8] {
        &self.word
    }

    /// Restarts the count of bytes since the last clause, which has a limit.
    pub fn reset_gap(&mut self) {
        self.gap = 0;
    }

    /// Replaces `outcome` if the text broke off, since that is the cause of whatever else went wrong.
    pub fn finish<T>(self, outcome: Result<T, InputError>) -> Result<T, InputError> {
        self.failure.map_or(outcome, Err)
    }

    pub fn unexpected(&self, token: Token, expected: &'static str) -> InputError {
        let found = match (token, str::from_utf8(&self.word)) {
            (Token::Number(number), _) => number.to_string(),
            (Token::End, _) => "the end of the file".into(),
            (Token::Word, Ok(word)) if !word.contains('\0') => match word.chars().find(|c| !c.is_ascii()) {
                Some(odd) => format!("{word:?}, whose character U+{:04X} is not ASCII", u32::from(odd)),
                None => format!("{word:?}"),
            },
            (Token::Word, _) => format!("bytes that are not text (\"{}\")", self.word.escape_ascii()),
        };
        InputError::Unexpected { line: self.line(), expected, found }
    }

    #[inline]
    pub fn next(&mut self) -> Token {
        loop {
            let Some(byte) = self.peek() else { return Token::End };
            if is_blank(byte) {
                self.position += 1;
                // CRLF is one line end, and so is a CR alone.
                self.line += u64::from(byte == b'\n' || (byte == b'\r' && self.peek() != Some(b'\n')));
            } else if let Some(token) = self.token(byte) {
                self.last_token_line = self.line;
                return token;
            }
        }
    }

    /// Takes the next line at once if it is one clause in the usual spelling, as nearly all are.
    /// Otherwise it takes nothing. `clause` must be empty.
    #[inline]
    pub fn plain_line(&mut self, clause: &mut Vec<i32>) -> bool {
        let text = &self.buffer[self.position..self.filled];
        let mut rest = text.strip_prefix(b"\n").or_else(|| text.strip_prefix(b"\r\n")).unwrap_or_default();
        while let Some(bytes) = rest.first_chunk::<9>() {
            if let [b'0', b'\n' | b'\r', ..] = bytes {
                self.position = self.filled - rest.len() + 1;
                self.line += 1;
                self.last_token_line = self.line;
                return true;
            }
            let Some((literal, length)) = short_literal(bytes) else { break };
            clause.push(literal);
            rest = &rest[length + 1..];
        }
        clause.clear();
        false
    }

    /// The next token, if there is one on this line.
    pub fn rest_of_line(&mut self) -> Option<Token> {
        loop {
            match self.peek()? {
                b'\n' | b'\r' | 0x1a => return None,
                byte if is_blank(byte) => self.position += 1,
                byte => return self.token(byte),
            }
        }
    }

    /// Returns `None` for a comment.
    #[inline]
    fn token(&mut self, first: u8) -> Option<Token> {
        let negative = first == b'-';
        self.position += usize::from(negative);
        let (mut value, mut digits) = (0, 0usize);
        let mut next = self.peek();
        while let Some(digit @ b'0'..=b'9') = next {
            value = HUGE.min(value * 10 + i64::from(digit - b'0'));
            digits += 1;
            self.position += 1;
            next = self.peek();
        }
        if digits > 0
            && next.is_none_or(|byte| is_blank(byte) || matches!(byte, 0x1a | b'c'))
            && !(negative && value == 0)
        {
            // As for Kissat, a comment may follow a number with no space between.
            if next == Some(b'c') {
                self.skip_line();
            }
            return Some(Token::Number(if negative { -value } else { value }));
        }
        self.word_or_comment(negative, (digits > 0).then_some(value))
    }

    fn word_or_comment(&mut self, negative: bool, number: Option<i64>) -> Option<Token> {
        self.word.clear();
        self.word.extend(negative.then_some(b'-'));
        self.word.extend(number.iter().flat_map(|number| number.to_string().into_bytes()));
        while self.word.len() < MAX_WORD_BYTES
            && let Some(byte) = self.peek().filter(|byte| !is_blank(*byte))
        {
            self.word.push(byte);
            self.position += 1;
        }
        // In mid-line only a lone "c" opens a comment, so that a stray letter cannot swallow literals.
        let opens_line = self.line != self.last_token_line;
        if self.word != b"c" && !(opens_line && self.word.starts_with(b"c")) {
            return Some(Token::Word);
        }
        self.skip_line();
        None
    }

    fn skip_line(&mut self) {
        while self.peek().is_some_and(|byte| byte != b'\n' && byte != b'\r') {
            self.position += 1;
        }
    }

    #[inline]
    fn peek(&mut self) -> Option<u8> {
        if self.position == self.filled && !self.refill() {
            return None;
        }
        Some(self.buffer[self.position])
    }

    #[cold]
    fn refill(&mut self) -> bool {
        if self.failure.is_some() {
            return false;
        }
        let read = match self.text.read(&mut self.buffer) {
            Ok(_) if self.total > MAX_TEXT_BYTES => Err(InputError::TooLarge),
            Ok(_) if self.gap > MAX_GAP_BYTES => Err(InputError::Gap { line: self.line }),
            read => read,
        };
        (self.position, self.filled) = (0, 0);
        match read {
            Ok(count) => self.filled = count,
            Err(error) => self.failure = Some(error),
        }
        self.total += self.filled as u64;
        self.gap += self.filled as u64;
        self.filled > 0
    }
}

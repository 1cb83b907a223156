//! The four forms of a proof, as steps.

use std::io::{self, BufRead};

use crate::{Format, Step};

/// The most numbers in one step, which stops a file with no zeros early.
const MAX_NUMBERS: usize = 1 << 28;

pub struct Reader<R> {
    input: R,
    format: Format,
    /// The number of the line in a text proof, or of the step in a binary one.
    place: u64,
    literals: Vec<i32>,
    hints: Vec<i64>,
}

enum Token {
    Number(i64),
    Deletion,
    End,
}

impl Format {
    /// Tells the format from a proof's first bytes.
    pub fn of(head: &[u8]) -> Self {
        if head.contains(&0) {
            let mut drat = Reader::new(head, Self { has_hints: false, is_binary: true });
            let flaw = std::iter::from_fn(|| drat.next_step().map(|step| step.map(drop)).transpose())
                .find_map(Result::err);
            let has_hints = flaw.is_some_and(|error| error.kind() != io::ErrorKind::UnexpectedEof);
            return Self { has_hints, is_binary: true };
        }
        let text = String::from_utf8_lossy(head);
        let line = text.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with('c'));
        let words = Vec::from_iter(line.unwrap_or_default().split_whitespace());
        let has_hints = words.get(1) == Some(&"d") || words.iter().filter(|word| **word == "0").count() == 2;
        Self { has_hints, is_binary: false }
    }
}

impl<R: BufRead> Reader<R> {
    pub fn new(input: R, format: Format) -> Self {
        Self { input, format, place: u64::from(!format.is_binary), literals: Vec::new(), hints: Vec::new() }
    }

    /// Where the last step is, such as "line 7".
    pub fn place(&self) -> String {
        format!("{} {}", if self.format.is_binary { "step" } else { "line" }, self.place)
    }

    pub fn next_step(&mut self) -> io::Result<Option<Step<'_>>> {
        self.literals.clear();
        self.hints.clear();
        let Some((is_deletion, first)) = self.open_step()? else { return Ok(None) };
        Ok(Some(match (self.format.has_hints, is_deletion) {
            (false, _) => {
                self.read_literals(first)?;
                let literals = &self.literals;
                if is_deletion { Step::Delete(literals) } else { Step::Add { id: 0, literals, hints: &[] } }
            }
            (true, true) => {
                self.read_hints(first)?;
                Step::Forget(&self.hints)
            }
            (true, false) => {
                let id = u64::try_from(first)
                    .ok()
                    .filter(|id| *id > 0)
                    .ok_or_else(|| self.refuse("an id above 0"))?;
                let literal = match self.token()? {
                    Token::Deletion => {
                        self.number().and_then(|first| self.read_hints(first))?;
                        return Ok(Some(Step::Forget(&self.hints)));
                    }
                    token => self.as_number(token)?,
                };
                self.read_literals(literal)?;
                self.number().and_then(|first| self.read_hints(first))?;
                Step::Add { id, literals: &self.literals, hints: &self.hints }
            }
        }))
    }

    /// Whether the step opens with a "d", and its first number.
    fn open_step(&mut self) -> io::Result<Option<(bool, i64)>> {
        let is_deletion = if self.format.is_binary {
            self.place += 1;
            match self.byte()? {
                None => return Ok(None),
                Some(mark @ (b'a' | b'd')) => mark == b'd',
                Some(_) => return Err(self.refuse("the byte \"a\" or \"d\"")),
            }
        } else {
            match self.token()? {
                Token::End => return Ok(None),
                Token::Number(first) => return Ok(Some((false, first))),
                Token::Deletion => true,
            }
        };
        Ok(Some((is_deletion, self.number()?)))
    }

    fn read_literals(&mut self, mut next: i64) -> io::Result<()> {
        while next != 0 {
            let literal = i32::try_from(next).ok().filter(|_| self.literals.len() < MAX_NUMBERS);
            self.literals.push(literal.ok_or_else(|| self.refuse("a literal of 32 bits, or a 0"))?);
            next = self.number()?;
        }
        Ok(())
    }

    fn read_hints(&mut self, mut next: i64) -> io::Result<()> {
        while next != 0 {
            if self.hints.len() == MAX_NUMBERS {
                return Err(self.refuse("a 0"));
            }
            self.hints.push(next);
            next = self.number()?;
        }
        Ok(())
    }

    fn number(&mut self) -> io::Result<i64> {
        self.token().and_then(|token| self.as_number(token))
    }

    fn as_number(&self, token: Token) -> io::Result<i64> {
        match token {
            Token::Number(number) => Ok(number),
            Token::Deletion => Err(self.refuse("a number")),
            Token::End => {
                let why = format!(
                    "{}: the last step does not end in 0, so the proof may be cut short",
                    self.place()
                );
                Err(io::Error::new(io::ErrorKind::UnexpectedEof, why))
            }
        }
    }

    fn token(&mut self) -> io::Result<Token> {
        if self.format.is_binary { self.varint() } else { self.word() }
    }

    fn varint(&mut self) -> io::Result<Token> {
        let mut code = 0u64;
        for shift in (0..63).step_by(7) {
            let Some(byte) = self.byte()? else { return Ok(Token::End) };
            code |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 && code != 1 {
                return Ok(Token::Number((code >> 1) as i64 * if code & 1 == 1 { -1 } else { 1 }));
            } else if byte < 0x80 {
                break;
            }
        }
        Err(self.refuse("a number"))
    }

    fn word(&mut self) -> io::Result<Token> {
        let mut in_comment = false;
        let first = loop {
            match self.byte()? {
                None => return Ok(Token::End),
                Some(b'\n') => (self.place, in_comment) = (self.place + 1, false),
                Some(byte) if in_comment || byte.is_ascii_whitespace() => {}
                Some(b'c') => in_comment = true,
                Some(b'd') => return Ok(Token::Deletion),
                Some(byte) => break byte,
            }
        };
        let append = |number: i64, byte: u8| {
            number.checked_mul(10)?.checked_add(char::from(byte).to_digit(10)?.into())
        };
        let (mut number, mut has_digits) =
            if first == b'-' { (Some(0), false) } else { (append(0, first), true) };
        while let Some(so_far) = number
            && let Some(byte) = self.peek()?.filter(|byte| !byte.is_ascii_whitespace())
        {
            self.input.consume(1);
            (number, has_digits) = (append(so_far, byte), true);
        }
        let number = number.filter(|_| has_digits).ok_or_else(|| self.refuse("a whole number"))?;
        Ok(Token::Number(if first == b'-' { -number } else { number }))
    }

    fn peek(&mut self) -> io::Result<Option<u8>> {
        Ok(self.input.fill_buf()?.first().copied())
    }

    fn byte(&mut self) -> io::Result<Option<u8>> {
        Ok(self.peek()?.inspect(|_| self.input.consume(1)))
    }

    fn refuse(&self, expected: &str) -> io::Error {
        let form = if self.format.is_binary { "binary " } else { "" };
        let kind = if self.format.has_hints { "LRAT" } else { "DRAT" };
        io::Error::new(
            io::ErrorKind::InvalidData,
            format!("{}: expected {expected}, as in {form}{kind}", self.place()),
        )
    }
}

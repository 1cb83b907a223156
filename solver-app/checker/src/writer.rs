//! Steps, in any of the four forms of a proof.

use std::io::{self, Write};

use crate::{Format, Step};

pub struct Writer<W> {
    output: W,
    format: Format,
    /// A deletion in LRAT's text repeats the last id.
    last_id: u64,
    line: Vec<u8>,
}

impl<W: Write> Writer<W> {
    /// It writes each step at once, so `output` should have a buffer.
    pub fn new(output: W, format: Format) -> Self {
        Self { output, format, last_id: 0, line: Vec::new() }
    }

    pub fn format(&self) -> Format {
        self.format
    }

    /// A deletion must be of the format's own kind.
    pub fn write(&mut self, step: Step) -> io::Result<()> {
        let Format { has_hints, is_binary } = self.format;
        self.line.clear();
        match step {
            Step::Add { id, literals, hints } => {
                self.line.extend(is_binary.then_some(b'a'));
                if has_hints {
                    self.last_id = id;
                    self.number(id as i64);
                }
                self.list(literals);
                if has_hints {
                    self.list(hints);
                }
            }
            Step::Forget(ids) => {
                if !is_binary {
                    self.number(self.last_id as i64);
                }
                self.deletion(ids);
            }
            Step::Delete(literals) => self.deletion(literals),
        }
        if let Some(space) = self.line.last_mut().filter(|_| !is_binary) {
            *space = b'\n';
        }
        self.output.write_all(&self.line)
    }

    fn deletion(&mut self, numbers: &[impl Copy + Into<i64>]) {
        self.line.extend_from_slice(if self.format.is_binary { b"d" } else { b"d " });
        self.list(numbers);
    }

    fn list(&mut self, numbers: &[impl Copy + Into<i64>]) {
        numbers.iter().for_each(|number| self.number((*number).into()));
        self.number(0);
    }

    fn number(&mut self, number: i64) {
        if !self.format.is_binary {
            self.line.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
            return self.line.push(b' ');
        }
        let mut code = number.unsigned_abs() << 1 | u64::from(number < 0);
        while code >= 0x80 {
            self.line.push(code as u8 | 0x80);
            code >>= 7;
        }
        self.line.push(code as u8);
    }
}

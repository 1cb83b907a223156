//! The DIMACS CNF grammar, and iCNF's. A clause is never dropped: whatever is in doubt is refused.

use std::io::{self, Read};

use covey_cores::MAX_VARIABLES;

use super::{InputError, MAX_LITERALS, Scanner, Token, cubes, foreign};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Shape {
    /// The number declared, or the largest used if that is higher.
    pub variables: u32,
    pub clauses: u64,
    /// A description of each flaw that was accepted only because of `relaxed`.
    pub mended: Vec<String>,
}

impl Shape {
    /// Refuses cubes or assumptions whose largest variable the formula lacks, unless `relaxed` accepts them.
    pub(crate) fn admit(&mut self, what: &'static str, found: u32, relaxed: bool) -> Result<(), InputError> {
        let declared = self.variables;
        if found > declared {
            relaxed.then_some(()).ok_or(InputError::StrayVariable { what, found, declared })?;
            self.mended.push(format!("the {what} had variable {found} and the formula only {declared}"));
        }
        Ok(())
    }

    /// One line for the user, or an empty one if nothing was mended.
    pub fn remark(&self) -> String {
        if self.mended.is_empty() {
            String::new()
        } else {
            format!("--relaxed accepted that {}.", self.mended.join(", and that "))
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Counts {
    variables: u32,
    clauses: u64,
}

/// Passes each clause to `sink`, with the line on which it ends. Nothing else is held in memory.
///
/// `relaxed` accepts a missing or wrong header, and a last clause without its 0, so long as the clauses
/// themselves are in no doubt. Cubes are no part of the formula.
pub fn read_clauses(
    input: impl Read,
    relaxed: bool,
    sink: impl FnMut(&[i32], u64),
) -> Result<Shape, InputError> {
    read_clauses_and_cubes(input, relaxed, sink, &mut |_| {})
}

pub(crate) fn read_clauses_and_cubes(
    input: impl Read,
    relaxed: bool,
    sink: impl FnMut(&[i32], u64),
    cube_sink: &mut dyn FnMut(&[i32]),
) -> Result<Shape, InputError> {
    Parser::default().read(input, relaxed, sink, cube_sink)
}

/// The same for iCNF in which clauses may follow cubes.
pub(crate) fn read_interleaved(
    input: impl Read,
    relaxed: bool,
    sink: impl FnMut(&[i32], u64),
    cube_sink: &mut dyn FnMut(&[i32]),
) -> Result<Shape, InputError> {
    Parser { is_interleaved: true, ..Parser::default() }.read(input, relaxed, sink, cube_sink)
}

/// Whether this is iCNF with a clause after a cube. Of any other format it reads only the header.
pub fn is_interleaved(input: impl Read) -> bool {
    let Ok(mut scanner) = Scanner::open(input) else { return false };
    let mut parser = Parser::default();
    let has_header =
        scanner.next() == Token::Word && scanner.word() == b"p" && parser.read_header(&mut scanner).is_ok();
    has_header
        && parser.is_icnf
        && matches!(
            parser.parse(&mut scanner, true, |_, _| {}, &mut |_| {}),
            Err(InputError::ClauseAmongCubes { .. })
        )
}

/// Refuses a formula or a file of cubes by its first bytes, if nothing that follows could mend them.
pub fn check_start(start: &[u8]) -> Result<(), InputError> {
    struct Unread;
    impl Read for Unread {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::ErrorKind::WouldBlock.into())
        }
    }
    match read_clauses(start.chain(Unread), true, |_, _| {}) {
        Ok(_) | Err(InputError::Read(_) | InputError::Archive(..) | InputError::OnlyCubes { .. }) => Ok(()),
        Err(error) => Err(error),
    }
}

#[derive(Default)]
struct Parser {
    /// What the header declares, and its line.
    header: Option<(Counts, u64)>,
    /// In iCNF the header has no counts, and cubes follow the clauses.
    is_icnf: bool,
    /// Whether clauses may also follow cubes.
    is_interleaved: bool,
    found: Counts,
    /// The first line after which a clause goes on, and that of the first empty clause.
    wrapped_line: Option<u64>,
    empty_clause_line: Option<u64>,
    /// Set once a clause shows that the first numbers are no weights.
    is_unweighted: bool,
    largest_variable_line: u64,
    first_clause_line: Option<u64>,
    last_literal_line: u64,
    literals: u64,
    clause: Vec<i32>,
}

impl Parser {
    fn read(
        self,
        input: impl Read,
        relaxed: bool,
        sink: impl FnMut(&[i32], u64),
        cube_sink: &mut dyn FnMut(&[i32]),
    ) -> Result<Shape, InputError> {
        let mut scanner = Scanner::open(input)?;
        let outcome = self.parse(&mut scanner, relaxed, sink, cube_sink);
        scanner.finish(outcome)
    }

    fn parse(
        mut self,
        scanner: &mut Scanner,
        relaxed: bool,
        mut sink: impl FnMut(&[i32], u64),
        cube_sink: &mut dyn FnMut(&[i32]),
    ) -> Result<Shape, InputError> {
        loop {
            let is_plain = self.clause.is_empty() && scanner.plain_line(&mut self.clause);
            let token = if is_plain { Token::Number(0) } else { scanner.next() };
            let line = scanner.line();
            if is_plain {
                self.note(
                    self.clause.iter().map(|literal| literal.unsigned_abs()).max().unwrap_or(0).into(),
                    line,
                )?;
            }
            match token {
                Token::Number(0) => {
                    self.end_clause(line)?;
                    sink(&self.clause, line);
                    self.clause.clear();
                    scanner.reset_gap();
                }
                Token::Number(literal) => self.push(literal, line)?,
                Token::Word if scanner.word() == b"p" => self.read_header(scanner)?,
                // SATLIB's trailer, and the end-of-file mark of DOS.
                Token::Word if matches!(scanner.word(), b"%" | b"\x1a") => break skip_trailer(scanner)?,
                Token::Word if scanner.word() == b"a" && self.is_icnf && self.clause.is_empty() => {
                    let (mut mended, mut clauses) = (Vec::new(), self.found.clauses);
                    let mut later = |clause: &[i32]| (clauses += 1, sink(clause, 0)).1;
                    let sinks = cubes::Sinks {
                        cube: cube_sink,
                        clause: self.is_interleaved.then_some(&mut later as _),
                    };
                    if self.found.clauses == 0 && !relaxed && !self.is_interleaved {
                        return Err(InputError::OnlyCubes { line });
                    }
                    let variables = cubes::parse(scanner, token, relaxed.then_some(&mut mended), sinks)?
                        .max(self.found.variables);
                    if clauses == 0 {
                        relaxed.then_some(()).ok_or(InputError::OnlyCubes { line })?;
                        mended.insert(0, "there were no clauses".into());
                    }
                    return Ok(Shape { variables, clauses, mended });
                }
                Token::Word => return Err(self.refuse_word(scanner)),
                Token::End => break,
            }
        }
        self.refuse_doubts()?;
        let mut mended = Vec::new();
        for (flaw, mending) in self.flaws() {
            mended.push(relaxed.then_some(mending).ok_or(flaw)?);
        }
        if !self.clause.is_empty() {
            self.found.clauses += 1;
            sink(&self.clause, self.last_literal_line);
        }
        let declared = self.header.map_or(0, |(header, _)| header.variables);
        Ok(Shape { variables: declared.max(self.found.variables), clauses: self.found.clauses, mended })
    }

    #[inline]
    fn note(&mut self, number: u64, line: u64) -> Result<(), InputError> {
        if number > self.found.variables.into() {
            self.found.variables = variable(number, line)?;
            self.largest_variable_line = line;
            self.first_clause_line.get_or_insert(line);
        }
        Ok(())
    }

    #[inline]
    fn push(&mut self, literal: i64, line: u64) -> Result<(), InputError> {
        self.note(literal.unsigned_abs(), line)?;
        if !self.clause.is_empty() && line != self.last_literal_line {
            self.wrapped_line.get_or_insert(self.last_literal_line);
        }
        self.last_literal_line = line;
        self.clause.push(literal as i32);
        Ok(())
    }

    #[inline]
    fn end_clause(&mut self, line: u64) -> Result<(), InputError> {
        self.first_clause_line.get_or_insert(line);
        if self.clause.is_empty() {
            self.empty_clause_line.get_or_insert(line);
        }
        self.is_unweighted = self.is_unweighted || !self.could_be_weighted();
        self.found.clauses += 1;
        self.literals += self.clause.len() as u64 + 1;
        if self.literals > MAX_LITERALS { Err(InputError::TooManyLiterals { line }) } else { Ok(()) }
    }

    /// Whether the clause could be a weight, and then literals that the header allows.
    fn could_be_weighted(&self) -> bool {
        let most = self.header.map_or(u32::MAX, |(header, _)| header.variables);
        matches!(&self.clause[..], [weight, literals @ ..] if *weight > 0 && !literals.is_empty() && literals.iter().all(|it| it.unsigned_abs() <= most))
    }

    fn read_header(&mut self, scanner: &mut Scanner) -> Result<(), InputError> {
        const HEADER: &str = "a header like \"p cnf VARIABLES CLAUSES\"";
        let line = scanner.line();
        if self.header.is_some() || self.first_clause_line.is_some() {
            let after = if self.header.is_some() { "another header" } else { "the first clause" };
            return Err(InputError::MisplacedHeader { line, after });
        }
        match scanner.next() {
            Token::Word if scanner.word().eq_ignore_ascii_case(b"cnf") => {}
            Token::Word if scanner.word().eq_ignore_ascii_case(b"inccnf") => {
                (self.header, self.is_icnf) = (Some((Counts::default(), line)), true);
                return end_header(scanner);
            }
            Token::Word if let Some(format) = foreign::by_header(scanner.word()) => {
                return Err(InputError::OtherFormat { line, format });
            }
            other => return Err(scanner.unexpected(other, HEADER)),
        }
        let mut count = || match scanner.next() {
            _ if scanner.line() != line => {
                Err(InputError::Unexpected { line, expected: HEADER, found: "the end of the line".into() })
            }
            Token::Number(count @ 0..) => Ok(count.unsigned_abs()),
            other => Err(scanner.unexpected(other, HEADER)),
        };
        let (variables, clauses) = (variable(count()?, line)?, count()?);
        if clauses > MAX_LITERALS {
            return Err(InputError::TooManyLiterals { line });
        }
        self.header = Some((Counts { variables, clauses }, line));
        end_header(scanner)
    }

    fn refuse_word(&self, scanner: &Scanner) -> InputError {
        match foreign::by_line(scanner.word(), self.header.is_some()).filter(|_| self.clause.is_empty()) {
            Some(format) => InputError::OtherFormat { line: scanner.line(), format },
            None if scanner.word() == b"a" && self.header.is_none() && self.first_clause_line.is_none() => {
                InputError::OnlyCubes { line: scanner.line() }
            }
            None if self.header.is_none() && self.first_clause_line.is_none() => {
                scanner.unexpected(Token::Word, "a \"p cnf\" header, or a comment that starts with \"c\"")
            }
            None => scanner
                .unexpected(Token::Word, "a literal (a whole number), or a comment that starts with \"c\""),
        }
    }

    /// Refuses text that may lack a 0 or have weights, unless the header's count confirms the clauses as they were read.
    /// `relaxed` does not change this.
    fn refuse_doubts(&self) -> Result<(), InputError> {
        let (Counts { variables, clauses: complete }, is_open) = (self.found, !self.clause.is_empty());
        let (clauses, declared) = (complete + u64::from(is_open), self.header.map(|(header, _)| header));
        let is_counted =
            if self.is_icnf { !is_open } else { declared.is_some_and(|it| it.clauses == clauses) };
        let is_weighted = !self.is_icnf
            && !self.is_unweighted
            && complete > 0
            && declared.is_none_or(|it| it.variables < variables);
        match (self.wrapped_line, self.empty_clause_line, declared) {
            _ if is_weighted => {
                Err(InputError::Weighted { line: self.first_clause_line.unwrap_or(1), variables, clauses })
            }
            _ if is_counted => Ok(()),
            (Some(line), ..) => Err(InputError::MissingZero { line }),
            (_, Some(line), _) => Err(InputError::UncountedEmptyClause { line }),
            (.., Some(Counts { clauses: declared, .. })) if is_open && clauses < declared => {
                Err(InputError::Unterminated { line: self.last_literal_line, declared, complete })
            }
            _ => Ok(()),
        }
    }

    /// The flaws that `relaxed` accepts. Each comes as an error, and as the remark to make if it is accepted.
    fn flaws(&self) -> Vec<(InputError, String)> {
        let (Counts { variables, clauses: complete }, is_open) = (self.found, !self.clause.is_empty());
        let (found, mut flaws) = (complete + u64::from(is_open), Vec::new());
        let (declared, line) = self.header.unwrap_or_default();
        if self.is_icnf {
            // Its header has no count, so only the cubes show that all clauses are there.
            flaws.push((InputError::NoCubes, "there were no cubes".into()));
        } else if self.header.is_none() {
            flaws.push(match self.first_clause_line {
                Some(line) => {
                    (InputError::NoHeader { line, variables, clauses: found }, "there was no header".into())
                }
                None => (InputError::Empty, "the input was empty".into()),
            });
        }
        if is_open {
            let line = self.last_literal_line;
            let flaw = InputError::Unterminated { line, declared: declared.clauses, complete };
            flaws.push((flaw, format!("the clause on line {line} lacked its 0")));
        }
        let (declared, most, has_counts) =
            (declared.clauses, declared.variables, self.header.is_some() && !self.is_icnf);
        if has_counts && found != declared {
            let flaw = if found < declared {
                InputError::FewerClauses { line, declared, found }
            } else {
                InputError::ClauseCount { line, declared, found }
            };
            flaws.push((flaw, format!("the header declared {declared} clauses and the file had {found}")));
        }
        if has_counts && variables > most {
            let flaw = InputError::VariableCount {
                line: self.largest_variable_line,
                declared: most,
                found: variables,
            };
            flaws.push((
                flaw,
                format!("the header declared {most} variables and the file used variable {variables}"),
            ));
        }
        flaws
    }
}

/// A third number, as a weighted format has, must not be taken for a literal.
fn end_header(scanner: &mut Scanner) -> Result<(), InputError> {
    scanner.rest_of_line().map_or(Ok(()), |token| Err(scanner.unexpected(token, "the end of the header")))
}

pub(super) fn variable(number: u64, line: u64) -> Result<u32, InputError> {
    u32::try_from(number).ok().filter(|n| *n <= MAX_VARIABLES).ok_or(InputError::TooManyVariables { line })
}

/// Reads to the very end, so that neither clauses nor a damaged archive can hide behind the trailer.
fn skip_trailer(scanner: &mut Scanner) -> Result<(), InputError> {
    loop {
        match scanner.next() {
            Token::End => return Ok(()),
            Token::Number(0) => {}
            Token::Word if scanner.word() == b"\x1a" => {}
            other => {
                return Err(scanner.unexpected(other, "nothing but 0 after the \"%\" that ends the formula"));
            }
        }
    }
}

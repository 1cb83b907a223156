//! Lists of cubes: the end of an iCNF file, or a file of their own.

use std::io::Read;

use super::{InputError, MAX_CUBE_LITERALS, MAX_CUBES, Scanner, Token, dimacs::variable};

/// Passes each cube to `sink`. Lines may all lack their `a`. Returns the largest variable.
///
/// With a list for what was `mended`, it accepts a file of no cubes, and a last cube without its 0.
pub(crate) fn read_cubes(
    input: impl Read,
    mended: Option<&mut Vec<String>>,
    sink: &mut dyn FnMut(&[i32]),
) -> Result<u32, InputError> {
    let mut scanner = Scanner::open(input)?;
    let mut first = scanner.next();
    let has_header = first == Token::Word && scanner.word() == b"p";
    if has_header {
        let is_icnf = scanner.next() == Token::Word && scanner.word().eq_ignore_ascii_case(b"inccnf");
        first = if is_icnf { scanner.next() } else { Token::Number(0) };
    }
    let outcome = match first {
        Token::Number(_) if has_header => Err(InputError::NotCubes { line: scanner.line() }),
        _ => parse(&mut scanner, first, mended, Sinks { cube: sink, clause: None }),
    };
    scanner.finish(outcome)
}

type Sink<'a> = &'a mut dyn FnMut(&[i32]);

pub(super) struct Sinks<'a> {
    pub cube: Sink<'a>,
    /// Without it, a clause among the cubes is an error.
    pub clause: Option<Sink<'a>>,
}

/// Reads from `token`, which the scanner has just given, to the end of the text.
pub(super) fn parse(
    scanner: &mut Scanner,
    mut token: Token,
    mended: Option<&mut Vec<String>>,
    Sinks { cube: sink, clause: mut clause_sink }: Sinks,
) -> Result<u32, InputError> {
    let are_marked = token == Token::Word;
    let (mut cube, mut is_open, mut cubes, mut literals, mut largest) = (Vec::new(), false, 0, 0, 0);
    let (relaxed, mut last_line) = (mended.is_some(), 0);
    loop {
        let line = scanner.line();
        match token {
            // With no "a" to say where a cube starts, two lines that lack a 0 would be read as one cube.
            Token::Number(literal) if literal != 0 && is_open && !are_marked && line != last_line => {
                return Err(InputError::UnterminatedCube { line: last_line });
            }
            Token::Number(_) if are_marked && !is_open => {
                let clause_sink = clause_sink.as_mut().ok_or(InputError::ClauseAmongCubes { line })?;
                while token != Token::Number(0) {
                    let Token::Number(literal) = token else {
                        return Err(scanner.unexpected(token, "a literal, or the 0 that ends the clause"));
                    };
                    (largest, literals) =
                        (variable(literal.unsigned_abs(), line)?.max(largest), literals + 1);
                    cube.push(literal as i32);
                    token = scanner.next();
                }
                clause_sink(&cube);
                cube.clear();
                scanner.reset_gap();
            }
            Token::Number(0) => {
                sink(&cube);
                cube.clear();
                (is_open, cubes) = (false, cubes + 1);
                scanner.reset_gap();
            }
            Token::Number(literal) => {
                (is_open, largest) = (true, variable(literal.unsigned_abs(), line)?.max(largest));
                cube.push(literal as i32);
            }
            // The end-of-file mark of DOS.
            Token::Word if scanner.word() == b"\x1a" => {}
            Token::Word if is_open => {
                return Err(scanner.unexpected(token, "a literal, or the 0 that ends the cube"));
            }
            Token::Word if scanner.word() != b"a" => {
                return Err(scanner.unexpected(token, "a cube such as \"a 1 -2 0\""));
            }
            Token::Word if are_marked => is_open = true,
            Token::Word => return Err(InputError::NotCubes { line }),
            Token::End if is_open && !relaxed => return Err(InputError::UnterminatedCube { line }),
            Token::End if cubes == 0 && !relaxed => return Err(InputError::NoCubes),
            Token::End => break,
        }
        literals += u64::from(token != Token::Word);
        if cubes > MAX_CUBES || literals > MAX_CUBE_LITERALS {
            return Err(InputError::TooManyCubes { line });
        }
        (last_line, token) = (line, scanner.next());
    }
    if let Some(mended) = mended {
        mended.extend(is_open.then(|| format!("the cube on line {last_line} lacked its 0")));
        mended.extend((cubes == 0 && !is_open).then(|| "there were no cubes".into()));
    }
    if is_open {
        sink(&cube);
    }
    Ok(largest)
}

use std::io::{self, Read, Write};

use super::*;

const CLEAN: &str = "p cnf 3 3\n1 -2 0\n2 3 0\n-3 0\n";

fn read(input: impl Read, relaxed: bool) -> Result<(u32, Vec<Vec<i32>>), String> {
    let mut clauses = Vec::new();
    let shape = read_clauses(input, relaxed, |clause, _| clauses.push(clause.to_vec()));
    Ok((shape.map_err(|error| error.to_string())?.variables, clauses))
}

#[track_caller]
fn assert_clean(input: &[u8], relaxed: bool) {
    assert_eq!(
        read(input, relaxed),
        Ok((3, vec![vec![1, -2], vec![2, 3], vec![-3]])),
        "{}",
        input.escape_ascii()
    );
}

#[track_caller]
fn assert_refused(input: impl AsRef<[u8]>, relaxed: bool, parts: &[&str]) {
    let message = read(input.as_ref(), relaxed).unwrap_err();
    assert!(parts.iter().all(|part| message.contains(part)), "{message}");
}

fn archives(text: &[u8]) -> [(&'static str, Vec<u8>); 4] {
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    gzip.write_all(text).unwrap();
    let mut bzip2 = bzip2::write::BzEncoder::new(Vec::new(), Default::default());
    bzip2.write_all(text).unwrap();
    [
        ("gzip", gzip.finish().unwrap()),
        ("bzip2", bzip2.finish().unwrap()),
        ("xz", liblzma::encode_all(text, 1).unwrap()),
        ("zstd", zstd::encode_all(text, 1).unwrap()),
    ]
}

#[test]
fn loose_formatting_gives_the_clean_formula() {
    for text in [
        &CLEAN.replace('\n', "\r\n"),
        &format!("c old Mac\n{CLEAN}").replace('\n', "\r"),
        &format!("\u{feff}{CLEAN}"),
        &CLEAN.replace(' ', "\t"),
        &format!("{CLEAN}%\n0\n\n"),
        &format!("{CLEAN}\x1a"),
        CLEAN.trim_end(),
        "\n\n  p   cnf  3   3  \n\n 1 -2 0\n\n2 3 0\n-3 0\n\n",
        "c p cnf 9 9\ncomment\np cnf 3 3 c why\n1\nc p cnf 1 1\n-2 0 c 5 0\n2 3 0\n-3 0\nc é",
        "p cnf 3 3\n1 -2 0 2\n3\n0 -3 0",
    ] {
        assert_clean(text.as_bytes(), false);
    }
    assert_clean(&[b"c Latin-1: \xe9\n", CLEAN.as_bytes()].concat(), false);
}

#[test]
fn utf_16_is_read_with_or_without_its_mark() {
    for text in [format!("\u{feff}c é\r\n{CLEAN}"), CLEAN.into()] {
        for bytes in [u16::to_le_bytes, u16::to_be_bytes] {
            assert_clean(&text.encode_utf16().flat_map(bytes).collect::<Vec<_>>(), false);
        }
    }
}

#[test]
fn archives_are_told_by_content_whether_single_joined_or_nested() {
    let (front, back) = CLEAN.as_bytes().split_at(13);
    for (((_, whole), (_, front)), (_, back)) in
        archives(CLEAN.as_bytes()).into_iter().zip(archives(front)).zip(archives(back))
    {
        assert_clean(&whole, false);
        assert_clean(&[front, back].concat(), false);
        assert_clean(&archives(&whole)[0].1, false);
    }
}

#[test]
fn an_archive_cut_anywhere_is_an_error_even_when_relaxed() {
    let padding = "c padding\n".repeat(100);
    for (name, archive) in archives(format!("{padding}{CLEAN}%\n0\n").as_bytes()) {
        assert_refused(&archive[..1], true, &[]);
        for cut in 6..archive.len() {
            assert_refused(&archive[..cut], true, &[name, "truncated"]);
        }
    }
}

#[test]
fn a_pipe_that_drips_gives_the_clean_formula() {
    struct Drip<'a>(&'a [u8]);
    impl Read for Drip<'_> {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            (&mut self.0).take(1).read(buffer)
        }
    }
    let text = format!("{}{CLEAN}", "c padding\n".repeat(100)).replace('\n', "\r\n");
    assert_eq!(read(Drip(text.as_bytes()), false), read(CLEAN.as_bytes(), false));
    assert_eq!(read(Drip(&archives(text.as_bytes())[2].1), false), read(CLEAN.as_bytes(), false));
}

#[test]
fn a_body_that_disagrees_with_its_header_is_refused_unless_relaxed() {
    for (text, parts) in [
        (CLEAN.replace("3 3", "3 2"), ["line 1:", "declares 2 clauses", "has 3"]),
        (CLEAN.replace("3 3", "3 7"), ["line 1:", "declares 7 clauses", "has 3"]),
        (CLEAN.replace("3 3", "2 3"), ["line 3:", "declares 2 variables", "variable 3"]),
        (CLEAN.replace("-3 0", "-3"), ["line 4:", "2 whole clauses", "3 declared"]),
        (CLEAN.replace("p cnf 3 3", "c"), ["line 2:", "no \"p cnf\" header", "p cnf 3 3"]),
    ] {
        assert_refused(&text, false, &parts);
        assert_clean(text.as_bytes(), true);
        assert!(
            read_clauses(text.as_bytes(), true, |_, _| {})
                .unwrap()
                .remark()
                .starts_with("--relaxed accepted that")
        );
    }
    assert_eq!(read_clauses(CLEAN.as_bytes(), true, |_, _| {}).unwrap().remark(), "");
}

#[test]
fn relaxed_is_not_suggested_for_a_file_that_may_be_cut_short() {
    let is_suggested = |text: &str| {
        read_clauses(text.as_bytes(), false, |_, _| {}).unwrap_err().to_string().contains("--relaxed")
    };
    for text in [
        "",
        "p cnf 2 2\n1 0\n",
        "p cnf 2 1\n1 -2",
        "p inccnf\n1 0\n",
        "p inccnf\n1 0\na 1",
        "p cnf 1 3\n-2 0\n",
    ] {
        assert!(!is_suggested(text), "{text:?}");
    }
    assert!(["-1 2 0\n", "p cnf 2 1\n1 0\n2 0\n", "p cnf 1 1\n-2 0\n"].into_iter().all(is_suggested));
}

#[test]
fn clauses_that_are_in_doubt_are_refused_even_when_relaxed() {
    for (text, parts) in [
        ("p cnf 1 2\n1\n-1\n", ["line 2:", "clauses end in 0"]),
        ("1\n-1\n", ["line 1:", "clauses end in 0"]),
        ("p cnf 2 3\n2 0\n1\n-1 0\n", ["line 3:", "clauses end in 0"]),
        ("p cnf 1 2\n1 -1\n", ["line 2:", "clauses end in 0"]),
        ("p inccnf\n1\n-1\n", ["line 2:", "clauses end in 0"]),
        ("p cnf 2 2\n1 2 0\n-1 0\n0\n", ["line 4:", "does not count"]),
        ("-1 2 0 0\n", ["line 1:", "does not count"]),
        ("3 -1 0\n2 1 0\n", ["WCNF", "p cnf 3 2"]),
        ("p cnf 1 2\n3 -1 0\n2 1 0\n", ["WCNF", "p cnf 3 2"]),
    ] {
        [false, true].into_iter().for_each(|relaxed| assert_refused(text, relaxed, &parts));
    }
    assert_eq!(read(&b"p cnf 2 1\n1\n2"[..], true), Ok((2, vec![vec![1, 2]])));
}

#[test]
fn a_comment_may_follow_a_number_at_once_and_lzma_is_read() {
    assert_eq!(
        read(&b"p cnf 3 2c x\n1 2 0c note 3\n-1c 2\n3 0c"[..], false),
        Ok((3, vec![vec![1, 2], vec![-1, 3]]))
    );
    let stream =
        liblzma::stream::Stream::new_lzma_encoder(&liblzma::stream::LzmaOptions::new_preset(6).unwrap());
    let mut archive = Vec::new();
    liblzma::read::XzEncoder::new_stream(CLEAN.as_bytes(), stream.unwrap())
        .read_to_end(&mut archive)
        .unwrap();
    assert_clean(&archive, false);
    assert_refused(&archive[..archive.len() - 4], true, &["lzma", "truncated"]);
}

#[test]
fn empty_formulas_and_clauses_are_kept() {
    assert_eq!(read(&b"p cnf 0 0"[..], false), Ok((0, vec![])));
    assert_eq!(read(&b"p cnf 5 1\n0\n"[..], false), Ok((5, vec![vec![]])));
}

#[test]
fn other_formats_are_refused_by_name() {
    for (text, name) in [
        ("p wcnf 2 1 10\n10 1 2 0\n", "WCNF"),
        ("c new style\n3 1 0\nh 1 2 0\n", "WCNF"),
        ("p cnf 2 1\na 1 0\ne 2 0\n1 2 0\n", "QDIMACS"),
        ("aag 1 1 0 1 0\n2\n2\n", "AIGER"),
        ("aig 1 1 0 1 0\n2\n", "AIGER"),
        ("; comment\n(set-logic QF_BV)\n", "SMT-LIB"),
        ("p cnf 2 1\nx1 2 0\n", "XOR"),
        ("p cnf 2 1\nx -1 2 0\n", "XOR"),
        ("c graph\np edge 2 1\ne 1 2\n", ".col"),
        ("p col 2 1\ne 1 2\n", ".col"),
        ("PK\x03\x04", "zip"),
    ] {
        assert_refused(text, false, &[name]);
        assert_refused(text, true, &[name]);
    }
}

#[test]
fn doubtful_text_is_refused_with_its_line_even_when_relaxed() {
    for (text, cause) in [
        ("p cnf 2 1\n1 2x 0\n", "line 2: expected a literal"),
        ("p cnf 2 1\r\n\r\n1 c2 0\r\n", "line 3: expected a literal"),
        ("p cnf 2 1\n1 -0\n", "\"-0\""),
        ("p cnf 2 1\n1 - 2 0\n", "\"-\""),
        ("p cnf 2 1\n1 \u{2212}2 0\n", "U+2212"),
        ("p cnf 2 1 9\n1 2 0\n", "the end of the header"),
        ("p cnf 2\n1 2 0\n", "line 1: expected a header"),
        ("p cnf -2 1\n1 2 0\n", "line 1: expected a header"),
        ("p cnf 1 1\n1 0\np cnf 1 1\n-1 0\n", "line 3: a header after another"),
        ("p cnf 1 1\n1 0\n%\n-1 0\n", "line 4: expected nothing but 0"),
        ("p cnf 1 1\n1 0\n\0\0\0", "not text"),
    ] {
        assert_refused(text, true, &[cause]);
    }
}

#[test]
fn limits_are_refused_as_soon_as_they_are_passed() {
    assert_refused("p cnf 268435456 0\n", true, &["line 1:", "limit of 268435455"]);
    assert_refused("p cnf 1 1\n-99999999999999999999999999 0\n", true, &["line 2:", "limit of 268435455"]);
    assert_refused("p cnf 1 4000000001\n", true, &["limit of 4000000000 literals"]);
    assert!(read(io::repeat(b' '), true).unwrap_err().contains("limit of 256 MiB"));
}

#[test]
fn a_start_is_refused_only_for_its_own_faults() {
    let text = format!("p cnf 300 900\n{}", "-100 -200 -300 0\n".repeat(900));
    for input in [text.as_bytes(), &archives(text.as_bytes())[0].1] {
        assert!((0..input.len().min(700)).all(|cut| check_start(&input[..cut]).is_ok()));
    }
    assert!(check_start("y\n".repeat(900).as_bytes()).is_err());
}

#[test]
fn damaged_text_never_panics_and_never_loses_a_clause() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..5000 {
        let mut text = CLEAN.as_bytes().to_vec();
        let at = rng.usize(10..text.len());
        text[at] = rng.choice(*b"0 19-\n\r%cpx\0\xff").unwrap();
        assert_eq!(read(&text[..], false).map_or(3, |(_, clauses)| clauses.len()), 3);
    }
}

/// Tabs keep a line off the quick path, and change nothing else.
#[test]
fn plain_lines_are_read_as_any_others() {
    let read = |text: &str| {
        let mut clauses = Vec::new();
        let shape = read_clauses(text.as_bytes(), true, |clause, line| clauses.push((clause.to_vec(), line)));
        (shape.map_err(|error| error.to_string()), clauses)
    };
    let (mut rng, mut clauses) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..3000 {
        let word = |_| match rng.u8(..100) {
            0 => ["-0", "-", "1:", "/", "é", "c", "007", "00"][rng.usize(..8)].to_owned() + " ",
            1..25 => ["0\n", "0\r\n", "0\n", "0 ", "0\r"][rng.usize(..5)].into(),
            _ => format!("{} ", (rng.i32(-99_999_999..99_999_999) >> rng.u8(..27)) | 1),
        };
        let text: String = (0..60).map(word).collect();
        assert_eq!(read(&text), read(&text.replace(' ', "\t").replace("\n", "\n\t")), "{text:?}");
        clauses += read(&text).1.len();
    }
    assert!(clauses > 20_000);
}

fn cubes(text: &str, relaxed: bool) -> Result<Vec<Vec<i32>>, String> {
    let mut cubes = Vec::new();
    let read = read_cubes(text.as_bytes(), relaxed.then_some(&mut Vec::new()), &mut |cube| {
        cubes.push(cube.to_vec())
    });
    read.map(|_| cubes).map_err(|error| error.to_string())
}

#[test]
fn the_cubes_of_icnf_are_no_clauses() {
    let icnf = CLEAN.replace("cnf 3 3", "inccnf");
    assert_clean(format!("{icnf}a 1 0\nc note\na -1 2 0\n").as_bytes(), false);
    assert_refused(format!("{icnf}a 1 0\n2 0\na -1 0\n"), true, &["line 6", "--first-cube"]);
    assert_refused(&icnf, false, &["no cubes", "cut short"]);
    assert_clean(icnf.as_bytes(), true);
    assert_refused("a 1 0\na -1 0\n", true, &["--cubes"]);
}

#[test]
fn a_file_of_cubes_is_read_as_generators_write_it() {
    for text in ["a 1 -2 0\na 0\n", "p inccnf\r\nc two\r\na 1\r\n -2 0 a 0\r\n\x1a", "1 -2 0\n0\n"] {
        assert_eq!(cubes(text, false), Ok(vec![vec![1, -2], vec![]]), "{text}");
    }
    for (text, cause) in [
        (CLEAN, "is a formula"),
        ("p inccnf\n1 0\na 1 0\n", "is a formula"),
        ("1 0\na 1 0\n", "is a formula"),
        ("a 1 2\na 3 0\n", "line 2: expected a literal, or the 0"),
        ("a 1 0\na 2", "line 2: a cube does not end in 0"),
        ("a 999999999 0", "limit"),
        ("", "no cubes"),
    ] {
        assert!(cubes(text, false).unwrap_err().contains(cause), "{text}");
    }
    assert_eq!(cubes("a 1 0\na 2", true), Ok(vec![vec![1], vec![2]]));
}

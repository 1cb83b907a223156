//! Recognising what is not DIMACS CNF, so that it can be refused by name.

const UNPACK: &str = "unpack it first, or use gz, xz, lzma, bz2 or zst";
const SAVE_AS_TEXT: &str = "save it as plain text";

/// Names a file by its first bytes, with what to do about it.
pub(super) fn container(head: &[u8]) -> Option<(&'static str, &'static str)> {
    Some(match head {
        [b'P', b'K', 3 | 5, 4 | 6, ..] => ("a zip archive", UNPACK),
        [b'7', b'z', 0xbc, 0xaf, ..] => ("a 7z archive", UNPACK),
        [b'R', b'a', b'r', b'!', ..] => ("a rar archive", UNPACK),

        [0x1f, 0x9d, ..] => ("a .Z archive", UNPACK),
        [0x04, 0x22, 0x4d, 0x18, ..] => ("an lz4 archive", UNPACK),
        [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => ("UTF-32 text", "save it as UTF-8"),
        [b'%', b'P', b'D', b'F', ..] => ("a PDF document", SAVE_AS_TEXT),
        [b'{', b'\\', b'r', b't', b'f', ..] => ("an RTF document", SAVE_AS_TEXT),
        _ if head.starts_with(b"version https://git-lfs") => ("a Git LFS pointer", "run `git lfs pull`"),
        _ if head.get(257..263).is_some_and(|magic| matches!(magic, b"ustar\0" | b"ustar "))
            && head.contains(&0) =>
        {
            ("a tar archive", "unpack it first")
        }
        _ => return None,
    })
}

/// Names a format by the word after the `p` of its header.
pub(super) fn by_header(word: &[u8]) -> Option<&'static str> {
    Some(match word {
        b"wcnf" => "WCNF (weighted MaxSAT)",
        b"edge" | b"edges" | b"col" => "a DIMACS graph (.col)",
        b"knf" | b"cnf+" => "CNF with cardinality constraints (KNF or CNF+)",
        b"gcnf" => "group CNF (GCNF)",
        b"xnf" => "CNF with XOR lines",
        b"sat" | b"sate" | b"satx" | b"satex" => "the DIMACS SAT expression format",
        _ => return None,
    })
}

/// Names a format by a word that opens a line.
pub(super) fn by_line(word: &[u8], after_header: bool) -> Option<&'static str> {
    Some(match (word, after_header) {
        (b"a" | b"e", true) => "QDIMACS (a quantified formula)",
        (b"x" | [b'x', b'-' | b'0'..=b'9', ..], _) => "CNF with XOR lines",
        (b"h", _) => "WCNF (weighted MaxSAT)",
        (b"e", false) => "a DIMACS graph (.col)",
        (b"aag" | b"aig", false) => "AIGER (a circuit)",
        ([b'(' | b';', ..], false) => "SMT-LIB",
        ([b'*', ..] | b"min:", false) => "OPB (pseudo-Boolean constraints)",
        ([b'<', ..], false) => "HTML or XML",
        _ => return None,
    })
}

//! A preprocessed file: its text, where each part came from, and its syntax tree.

use lang_c::{
    ast::TranslationUnit,
    driver::{Config, Flavor, parse_preprocessed},
    span::Span,
};

use crate::Refusal;

/// The parser recurses for each level of brackets.
const MAX_NESTING: usize = 256;
/// GNU words that the parser lacks, each with one that takes its place in the grammar.
const STAND_INS: [(&str, &str); 8] = [
    ("__int128", "long"),
    ("__int128_t", "long"),
    ("__uint128_t", "long"),
    ("__float128", "float"),
    ("__bf16", "float"),
    ("__auto_type", "int"),
    ("__thread", ""),
    ("__label__", "int"),
];

/// A line such as `# 12 "stdio.h" 3`, by which the preprocessor says where the next line is from.
struct LineMarker {
    end: usize,
    line: usize,
    /// As the content of a C string.
    file: String,
    is_system: bool,
}

pub(crate) struct Source {
    bytes: Vec<u8>,
    markers: Vec<LineMarker>,
}

/// C strings may hold any bytes, so text is kept with one character for each byte.
pub(crate) fn as_text(bytes: &[u8]) -> String {
    bytes.iter().copied().map(char::from).collect()
}

pub(crate) fn as_bytes(text: &str) -> Vec<u8> {
    text.chars().map(|it| it as u8).collect()
}

pub(crate) fn is_word(it: char) -> bool {
    it.is_ascii_alphanumeric() || it == '_' || !it.is_ascii()
}

impl Source {
    pub fn new(bytes: Vec<u8>) -> Self {
        let (mut markers, mut end) = (Vec::new(), 0);
        for line in bytes.split_inclusive(|byte| *byte == b'\n') {
            end += line.len();
            let marker = || {
                let text = as_text(line.strip_prefix(b"# ")?);
                let (number, rest) = text.split_once(" \"")?;
                let (file, flags) = rest.rsplit_once('"')?;
                Some(LineMarker {
                    end,
                    line: number.parse().ok()?,
                    file: file.into(),
                    is_system: flags.contains('3'),
                })
            };
            markers.extend(marker());
        }
        Self { bytes, markers }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn text(&self, span: Span) -> String {
        as_text(&self.bytes[span.start..span.end])
    }

    fn marker(&self, offset: usize) -> Option<&LineMarker> {
        self.markers[..self.markers.partition_point(|marker| marker.end <= offset)].last()
    }

    /// The name of the system's header that the offset is in.
    pub fn system_header(&self, offset: usize) -> Option<&str> {
        self.marker(offset).filter(|marker| marker.is_system)?.file.rsplit('/').next()
    }

    /// The file, as the content of a C string, and the line.
    pub fn place(&self, offset: usize) -> (&str, usize) {
        let (start, line, file) = self.marker(offset).map_or((0, 1, ""), |it| (it.end, it.line, &it.file));
        (file, line + self.bytes[start..offset].iter().filter(|byte| **byte == b'\n').count())
    }

    pub fn refuse(&self, offset: usize, why: impl Into<String>) -> Refusal {
        let (file, line) = self.place(offset);
        Refusal { place: format!("{}:{line}", String::from_utf8_lossy(&as_bytes(file))), why: why.into() }
    }

    /// Parses all but the `hidden` parts. The tree's spans are offsets into this source.
    pub fn parse(&self, hidden: &[Span]) -> Result<TranslationUnit, Refusal> {
        let mut copy =
            Vec::from_iter(self.bytes.iter().map(|byte| if byte.is_ascii() { *byte } else { b'_' }));
        hidden.iter().for_each(|span| copy[span.start..span.end].fill(b' '));
        for word in copy.chunk_by_mut(|a, b| is_word(char::from(*a)) && is_word(char::from(*b))) {
            if let Some((_, other)) = STAND_INS.iter().find(|(name, _)| name.as_bytes() == word) {
                word.fill(b' ');
                word[..other.len()].copy_from_slice(other.as_bytes());
            }
        }
        if let Some(offset) = too_deep(&copy) {
            return Err(self.refuse(offset, format!("brackets may nest {MAX_NESTING} deep")));
        }
        let config = Config { flavor: Flavor::ClangC11, ..Config::with_gcc() };
        let parsed = parse_preprocessed(&config, as_text(&copy));
        parsed
            .map(|it| it.unit)
            .map_err(|error| self.refuse(error.offset, "this is no C11 that covey cc can read"))
    }
}

fn too_deep(text: &[u8]) -> Option<usize> {
    let (mut depth, mut quote, mut is_escaped) = (0usize, None, false);
    text.iter().position(|byte| {
        match (quote, *byte) {
            _ if std::mem::take(&mut is_escaped) => {}
            (Some(_), b'\\') => is_escaped = true,
            (Some(open), close) if close == open || close == b'\n' => quote = None,
            (None, b'"' | b'\'') => quote = Some(*byte),
            (None, b'(' | b'[' | b'{') => depth += 1,
            (None, b')' | b']' | b'}') => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth > MAX_NESTING
    })
}

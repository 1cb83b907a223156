//! Changes to a source, by its offsets.

use lang_c::span::Span;

use crate::source::Source;

/// Insertions at one offset keep their order. No edit may be inside a replaced span.
#[derive(Default)]
pub(crate) struct Edits(Vec<(Span, String)>);

impl Edits {
    pub fn insert(&mut self, offset: usize, text: impl Into<String>) {
        self.replace(Span::span(offset, offset), text);
    }

    pub fn replace(&mut self, span: Span, text: impl Into<String>) {
        self.0.push((span, text.into()));
    }

    /// The edited text of a span that holds all the edits.
    pub fn apply(mut self, source: &Source, span: Span) -> String {
        self.0.sort_by_key(|(edited, _)| (edited.start, edited.end));
        let (mut text, mut done) = (String::new(), span.start);
        for (edited, new) in self.0 {
            text += &source.text(Span::span(done, edited.start));
            text += &new;
            done = edited.end;
        }
        text + &source.text(Span::span(done, span.end))
    }
}

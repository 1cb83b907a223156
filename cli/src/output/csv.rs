//! Text in CSV.

/// Quotes a value for CSV. A spreadsheet would evaluate a cell that starts with `=` or the like, so such a cell gets
/// an apostrophe in front.
pub fn cell(value: &[u8]) -> String {
    let mut text = String::from_utf8_lossy(value).into_owned();
    if text.starts_with(['=', '+', '-', '@', '\t', '\r']) && !text.parse().is_ok_and(f64::is_finite) {
        text.insert(0, '\'');
    }
    if text.contains([',', '"', '\n', '\r']) { format!("\"{}\"", text.replace('"', "\"\"")) } else { text }
}

#[cfg(test)]
mod tests {
    #[test]
    fn text_stays_text() {
        let cells = ["-1.5", "=cmd()", "a,\"b\"", "-x"].map(|text| super::cell(text.as_bytes()));
        assert_eq!(cells, ["-1.5", "'=cmd()", "\"a,\"\"b\"\"\"", "'-x"]);
    }
}

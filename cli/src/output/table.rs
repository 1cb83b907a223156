//! Columns of text for a terminal.

use console::{Alignment, measure_text_width, pad_str};

/// A line for the headings and for each row. Control characters are removed, so that no cell can send
/// escape sequences to the terminal.
pub fn lay_out<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Vec<String> {
    let rows = [headings.map(String::from)].into_iter().chain(rows);
    let rows = Vec::from_iter(rows.map(|row| row.map(|cell| cell.replace(char::is_control, " "))));
    let widths: [_; N] =
        std::array::from_fn(|at| rows.iter().map(|row| measure_text_width(&row[at])).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells =
            row.iter().zip(widths).map(|(cell, width)| pad_str(cell, width + 2, Alignment::Left, None));
        cells.collect::<String>().trim_end().into()
    };
    rows.iter().map(line).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn columns_line_up_and_escapes_are_disarmed() {
        assert_eq!(
            super::lay_out(["A", "B"], [["机器".into(), "x\x1b[2J".into()]]),
            ["A     B", "机器  x [2J"]
        );
    }
}

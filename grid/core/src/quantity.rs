//! Amounts of bytes, written as Kubernetes writes them.

const UNITS: [(&str, u64); 8] = [
    ("Ti", 1 << 40),
    ("Gi", 1 << 30),
    ("Mi", 1 << 20),
    ("Ki", 1 << 10),
    ("T", 1_000_000_000_000),
    ("G", 1_000_000_000),
    ("M", 1_000_000),
    ("k", 1000),
];

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("write a whole number above zero with k, M, G, Ki, Mi or Gi, such as 500Mi")]
pub struct BadQuantity;

pub fn parse(text: &str) -> Result<u64, BadQuantity> {
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let (_, unit) =
        UNITS.iter().find(|(name, _)| *name == unit.trim().trim_end_matches('B')).ok_or(BadQuantity)?;
    let bytes = number.parse::<u64>().ok().and_then(|number| number.checked_mul(*unit));
    bytes.filter(|bytes| (1..=i64::MAX as u64).contains(bytes)).ok_or(BadQuantity)
}

/// Exact if that takes few digits, and otherwise rounded to two or more.
pub fn describe(bytes: u64) -> String {
    let exact =
        UNITS.iter().find(|(_, unit)| bytes.is_multiple_of(*unit) && (1..1000).contains(&(bytes / unit)));
    let (name, unit) = exact.or(UNITS[..3].iter().find(|(_, unit)| bytes >= 10 * unit)).unwrap_or(&UNITS[3]);
    format!("{}{name}", bytes.saturating_add(unit / 2) / unit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_read_back_as_written_and_a_bare_number_is_refused() {
        for text in ["1Gi", "500Mi", "10M", "64Ki"] {
            assert_eq!(describe(parse(text).unwrap()), text);
        }
        assert_eq!((parse("2 GB"), describe((3 << 30) + 5)), (Ok(2_000_000_000), "3072Mi".into()));
        assert!(["500", "0Mi", "1.5Gi", "Gi", "99999999999Ti"].iter().all(|text| parse(text).is_err()));
    }
}

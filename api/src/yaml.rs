//! YAML in and out. This is the only use of `serde_yaml`, which is archived upstream and will have to be replaced.
//!
//! Manifests are read as kubectl reads them, by the rules of YAML 1.1: `no` is false, and `010` is 8.

use std::collections::BTreeMap;

use granit_parser::{Event, Parser, ScalarStyle};
use serde_json::{Map, Value};

const MAX_DEPTH: usize = 128;
/// What aliases may add to a file, in values and bytes of text.
const MAX_COPIED: usize = 64 << 20;

pub fn to_yaml(value: &impl serde::Serialize) -> Result<String, impl std::error::Error> {
    serde_yaml::to_string(value)
}

/// Every document of a file, less the empty ones.
pub fn from_yaml(text: &str) -> Result<Vec<Value>, String> {
    read(text, |plain| number(plain).unwrap_or(plain.into()))
}

/// The same, with each number as the text that stands there: `0.50`, where kubectl would send `0.5`.
pub fn from_yaml_as_written(text: &str) -> Result<Vec<Value>, String> {
    read(text, |plain| plain.into())
}

fn number(plain: &str) -> Option<Value> {
    let text = Some(plain.replace('_', ""))
        .filter(|_| plain.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)))?;
    let (sign, digits) =
        text.strip_prefix('-').map_or((1, text.trim_start_matches('+')), |digits| (-1, digits));
    let radix = [("0x", 16), ("0X", 16), ("0o", 8), ("0b", 2), ("0", 8), ("", 10)];
    let whole = radix
        .into_iter()
        .find_map(|(mark, radix)| i64::from_str_radix(digits.strip_prefix(mark)?, radix).ok());
    let real = || text.parse::<f64>().ok().filter(|it| it.is_finite());
    let as_json =
        |real: f64| if real.fract() == 0.0 && real.abs() < 9e15 { (real as i64).into() } else { real.into() };
    whole.filter(|it| *it >= 0).map(|it| (sign * it).into()).or_else(|| real().map(as_json))
}

fn size(value: &Value) -> usize {
    1 + match value {
        Value::Array(items) => items.iter().map(size).sum(),
        Value::Object(fields) => fields.iter().map(|(name, field)| name.len() + size(field)).sum(),
        other => other.as_str().map_or(0, str::len),
    }
}

/// A list or a mapping that has not ended yet, with its anchor. A mapping has its keys and values in turn.
struct Open(usize, bool, Vec<Value>);

fn read(text: &str, other_scalar: fn(&str) -> Value) -> Result<Vec<Value>, String> {
    let (mut documents, mut open, mut anchors, mut copied) =
        (Vec::new(), Vec::<Open>::new(), BTreeMap::new(), 0);
    for event in Parser::new_from_str(text) {
        let (event, span) = event.map_err(|error| error.to_string())?;
        let at = |why: String| format!("line {}: {why}", span.start.line());
        let is_key =
            open.last().is_some_and(|Open(_, is_mapping, items)| *is_mapping && items.len() % 2 == 0);
        let (anchor, value) = match event {
            Event::SequenceStart(..) | Event::MappingStart(..) if open.len() >= MAX_DEPTH => {
                return Err(at(format!("the limit is {MAX_DEPTH} levels")));
            }
            Event::SequenceStart(_, anchor, _) | Event::MappingStart(_, anchor, _) => {
                open.push(Open(anchor, matches!(event, Event::MappingStart(..)), Vec::new()));
                continue;
            }
            Event::SequenceEnd | Event::MappingEnd => match open.pop() {
                Some(Open(anchor, true, items)) => (anchor, mapping(items).map_err(at)?),
                Some(Open(anchor, false, items)) => (anchor, items.into()),
                None => continue,
            },
            Event::Scalar(text, style, anchor, tag) => (
                anchor,
                match &*text {
                    text if is_key
                        || style != ScalarStyle::Plain
                        || tag.is_some_and(|it| it.suffix() == "str") =>
                    {
                        text.into()
                    }
                    "" | "~" | "null" | "Null" | "NULL" => Value::Null,
                    "true" | "True" | "TRUE" | "yes" | "Yes" | "YES" | "y" | "Y" | "on" | "On" | "ON" => {
                        true.into()
                    }
                    "false" | "False" | "FALSE" | "no" | "No" | "NO" | "n" | "N" | "off" | "Off" | "OFF" => {
                        false.into()
                    }
                    text => other_scalar(text),
                },
            ),
            Event::Alias(anchor) => {
                let value: &Value =
                    anchors.get(&anchor).ok_or_else(|| at("an alias is inside its own anchor".into()))?;
                copied += size(value);
                (0, value.clone())
            }
            _ => continue,
        };
        if anchor > 0 {
            copied += size(&value);
            anchors.insert(anchor, value.clone());
        }
        if copied > MAX_COPIED {
            return Err(at(format!("its aliases pass the limit of {} MiB", MAX_COPIED >> 20)));
        }
        match open.last_mut() {
            Some(Open(_, _, items)) => items.push(value),
            None => documents.extend(Some(value).filter(|it| !it.is_null())),
        }
    }
    Ok(documents)
}

fn mapping(items: Vec<Value>) -> Result<Value, String> {
    let (mut fields, mut items) = (Map::new(), items.into_iter());
    while let Some((key, value)) = items.next().zip(items.next()) {
        let Value::String(key) = key else {
            return Err("a key is no text; put a word that starts with { in quotes".into());
        };
        if fields.insert(key.clone(), value).is_some() {
            return Err(format!("the mapping that ends here has the key {key:?} twice"));
        }
    }
    let merged = fields.remove("<<").map(|it| if let Value::Array(all) = it { all } else { vec![it] });
    for merged in merged.into_iter().flatten() {
        let Value::Object(merged) = merged else { return Err("<< takes mappings".into()) };
        merged.into_iter().for_each(|(key, value)| _ = fields.entry(key).or_insert(value));
    }
    Ok(fields.into())
}

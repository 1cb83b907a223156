//! A command's arguments and variables, which a manifest may give as numbers without quotes.

use std::{borrow::Cow, collections::BTreeMap};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

/// The schema of a text or a number.
pub(crate) struct Word;

impl JsonSchema for Word {
    fn schema_name() -> Cow<'static, str> {
        "Word".into()
    }

    /// Kubernetes has no type for "text or number". So the field has no type, and contradictory bounds on their
    /// sizes exclude lists and objects. Booleans are refused since kubectl reads `no` and `off` as `false`.
    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "x-kubernetes-preserve-unknown-fields": true,
            "minItems": 1,
            "maxItems": 0,
            "minProperties": 1,
            "maxProperties": 0,
            "not": {"enum": [true, false, null]},
        })
    }
}

/// It never fails, since one object that cannot be read would stop the watch on all of its kind.
fn text(value: Value) -> String {
    if let Value::String(text) = value { text } else { value.to_string() }
}

pub(crate) fn list<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<String>, D::Error> {
    Ok(Vec::deserialize(input)?.into_iter().map(text).collect())
}

pub(crate) fn map<'de, D: Deserializer<'de>>(input: D) -> Result<BTreeMap<String, String>, D::Error> {
    Ok(BTreeMap::<_, Value>::deserialize(input)?
        .into_iter()
        // An API server drops these too.
        .filter(|(_, value)| !value.is_null())
        .map(|(name, value)| (name, text(value)))
        .collect())
}

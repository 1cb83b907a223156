//! Reading resources from a file, as strictly as kubectl does.

use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

#[derive(Debug, thiserror::Error)]
pub enum ManifestError {
    #[error("there is no field {0}")]
    UnknownField(String),
    /// A field is missing, or has a value of the wrong type.
    #[error("{0}")]
    Malformed(String),
}

/// The path of a field that was given, and not understood.
fn stray(given: &Value, understood: &Value) -> Option<String> {
    match given {
        Value::Object(fields) => {
            fields.iter().filter(|(_, field)| !field.is_null()).find_map(|(name, field)| {
                match understood.get(name) {
                    Some(known) => stray(field, known).map(|rest| format!(".{name}{rest}")),
                    None => Some(format!(".{name}")),
                }
            })
        }
        Value::Array(items) => items
            .iter()
            .enumerate()
            .find_map(|(index, item)| Some(format!("[{index}]{}", stray(item, &understood[index])?))),
        _ => None,
    }
}

/// A misspelt field is refused, as kubectl refuses it. If it were ignored, a misspelt selector would choose everything.
pub fn parse<K: Serialize + DeserializeOwned>(document: &Value) -> Result<K, ManifestError> {
    let object: K = serde_path_to_error::deserialize(document).map_err(|error| {
        // serde reports the expected type only in its text. This just adds a hint to the message.
        let fix = if error.to_string().ends_with("expected a string") { "; put it in quotes" } else { "" };
        ManifestError::Malformed(format!("{error}{fix}"))
    })?;
    let understood =
        serde_json::to_value(&object).map_err(|error| ManifestError::Malformed(error.to_string()))?;
    let is_known = |name: &&String| {
        ["apiVersion", "kind", "status"].contains(&name.as_str()) || understood.get(name).is_some()
    };
    if let Some(name) = document.as_object().into_iter().flat_map(|it| it.keys()).find(|it| !is_known(it)) {
        return Err(ManifestError::UnknownField(name.clone()));
    }
    match ["metadata", "spec"]
        .into_iter()
        .find_map(|part| Some((part, stray(&document[part], &understood[part])?)))
    {
        Some((part, field)) => Err(ManifestError::UnknownField(format!("{part}{field}"))),
        None => Ok(object),
    }
}

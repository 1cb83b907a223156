//! The only use of `serde_yaml`, which is archived upstream and will have to be replaced.

pub fn to_yaml(value: &impl serde::Serialize) -> Result<String, impl std::error::Error> {
    serde_yaml::to_string(value)
}

/// Every document of a file, less the empty ones.
pub fn from_yaml(text: &str) -> Result<Vec<serde_json::Value>, String> {
    let read = |document| {
        let mut value: serde_yaml::Value = serde::Deserialize::deserialize(document)
            .map_err(|error: serde_yaml::Error| error.to_string())?;
        value.apply_merge().map_err(|error| error.to_string())?;
        serde_json::to_value(value).map_err(|error| error.to_string())
    };
    serde_yaml::Deserializer::from_str(text)
        .map(read)
        .filter(|value| !value.as_ref().is_ok_and(serde_json::Value::is_null))
        .collect()
}

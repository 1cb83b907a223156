//! The only use of `serde_yaml`, which is archived upstream and will have to be replaced.

pub fn to_yaml(value: &impl serde::Serialize) -> Result<String, impl std::error::Error> {
    serde_yaml::to_string(value)
}

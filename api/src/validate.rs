//! Checks a manifest against the bounds and patterns of its definition, as an API server would.

use boon::{Compiler, Draft, ErrorKind, Schemas, ValidationError};
use kube::CustomResourceExt;
use serde_json::{Value, json};

/// The API server's own rule for `metadata.name`.
const NAME: &str = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$";

/// Says which field is the first that the definition refuses, and why. It leaves out the rules in CEL.
pub fn validate<K: CustomResourceExt>(document: &Value) -> Result<(), String> {
    let mut schema = json!(K::crd().spec.versions[0].schema)["openAPIV3Schema"].take();
    schema["properties"]["metadata"] = json!({"properties": {"name": {"maxLength": 253, "pattern": NAME}}});
    schema["properties"]["status"] = json!({});
    let (mut compiler, mut schemas) = (Compiler::new(), Schemas::new());
    compiler.set_default_draft(Draft::V4);
    compiler.add_resource("urn:covey", schema).expect("the address is valid");
    let index = compiler.compile("urn:covey", &mut schemas).expect("the definition is valid");
    schemas.validate(&without_nulls(document), index).map_err(|error| describe(&error))
}

/// An API server takes a field that is null for one that is left out.
fn without_nulls(value: &Value) -> Value {
    match value {
        Value::Object(fields) => fields
            .iter()
            .filter(|(_, it)| !it.is_null())
            .map(|(name, it)| (name.clone(), without_nulls(it)))
            .collect(),
        Value::Array(items) => items.iter().map(without_nulls).collect(),
        other => other.clone(),
    }
}

fn describe(error: &ValidationError) -> String {
    if let Some(cause) = error.causes.first() {
        return describe(cause);
    }
    let place = error.instance_location.to_string().trim_start_matches('/').replace('/', ".");
    match &error.kind {
        ErrorKind::Not => format!("{place}: YAML reads this word as true, false or null; put it in quotes"),
        ErrorKind::MinProperties { .. }
        | ErrorKind::MaxProperties { want: 0, .. }
        | ErrorKind::MaxItems { want: 0, .. } => {
            format!("{place}: it must be a text or a number; put it in quotes")
        }
        kind => format!("{place}: {kind}"),
    }
}

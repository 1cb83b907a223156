use std::{env, fs, path::Path};

use serde_json::Value;

/// `make crds` sets the variable, which rewrites the file.
fn assert_current(file: &str, text: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(file);
    if env::var_os("COVEY_WRITE_CRDS").is_some() {
        fs::write(&path, text).unwrap();
    }
    assert!(fs::read_to_string(&path).is_ok_and(|stored| stored == text), "{file} is stale: run `make crds`");
}

#[test]
fn the_crds_folder_matches_the_types() {
    for crd in covey_api::crds() {
        let yaml = format!("# Generated from api/ by `make crds`.\n{}", covey_api::to_yaml(&crd).unwrap());
        assert_current(&format!("crds/{}.yaml", crd.spec.names.plural), &yaml);
    }
}

fn type_of(field: &Value) -> String {
    match field["type"].as_str().unwrap_or("string or number") {
        "array" => format!("list of {}", type_of(&field["items"])),
        "object" if field["additionalProperties"].is_object() => {
            format!("map of {}", type_of(&field["additionalProperties"]))
        }
        "object" if field["properties"]["matchLabels"].is_object() => "label selector".into(),
        "object" if field["properties"]["observedGeneration"].is_object() => "condition".into(),
        plain => plain.into(),
    }
}

fn is_required(schema: &Value, name: &str) -> bool {
    schema["required"].as_array().is_some_and(|all| all.iter().any(|it| it == name))
}

fn rows(prefix: &str, schema: &Value) -> String {
    let row = |(name, field): (&String, &Value)| {
        let is_required = is_required(schema, name);
        let default = match &field["default"] {
            Value::Null => if is_required { "required" } else { "" }.into(),
            value => format!("`{value}`"),
        };
        let default = if prefix.starts_with("status") || field["properties"].is_object() && !is_required {
            ""
        } else {
            &default
        };
        let (kind, text) =
            (type_of(field), field["description"].as_str().unwrap().replace('\n', " ").replace('|', "\\|"));
        let inside = match &*kind {
            "object" => rows(&format!("{prefix}{name}."), field),
            "list of object" => rows(&format!("{prefix}{name}[]."), &field["items"]),
            _ => String::new(),
        };
        if prefix.is_empty() {
            inside
        } else {
            format!("| `{prefix}{name}` | {kind} | {default} | {text} |\n{inside}")
        }
    };
    schema["properties"].as_object().into_iter().flatten().map(row).collect()
}

#[test]
fn the_reference_matches_the_types() {
    let mut page =
        "# Resource reference\n\nAll are in `covey.grid/v1`. `make crds` generates this page from `api/`.\n"
            .to_owned();
    for crd in covey_api::crds() {
        let schema = serde_json::to_value(&crd.spec.versions[0].schema).unwrap()["openAPIV3Schema"].take();
        let (kind, about) = (crd.spec.names.kind, schema["description"].as_str().unwrap());
        page += &format!(
            "\n## {kind}\n\n{about} Scope: {}.\n\n| Field | Type | Default | Meaning |\n|---|---|---|---|\n",
            crd.spec.scope
        );
        page += &rows("", &schema);
    }
    assert_current("docs/reference.md", &page);
}

#[test]
fn every_field_has_a_description() {
    fn visit(path: &str, schema: &Value) {
        for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            assert!(field["description"].is_string(), "{path}.{name}");
            visit(&format!("{path}.{name}"), field);
        }
    }
    for crd in covey_api::crds() {
        visit(
            &crd.spec.names.kind,
            &serde_json::to_value(&crd.spec.versions[0].schema).unwrap()["openAPIV3Schema"],
        );
    }
}

/// Kubernetes skips a rule with `oldSelf` when its field is added or removed.
#[test]
fn a_field_that_cannot_be_changed_cannot_be_added_or_removed_either() {
    fn has_rule(schema: &Value, text: &str) -> bool {
        let rules = schema["x-kubernetes-validations"].as_array().into_iter().flatten();
        rules.filter_map(|it| it["rule"].as_str()).any(|rule| rule.contains(text))
    }
    for crd in covey_api::crds() {
        let schema = serde_json::to_value(&crd.spec.versions[0].schema).unwrap();
        let spec = &schema["openAPIV3Schema"]["properties"]["spec"];
        for (name, field) in spec["properties"].as_object().into_iter().flatten() {
            let is_required = is_required(spec, name);
            let is_guarded = has_rule(spec, &format!("has(oldSelf.{name})"));
            assert!(
                !has_rule(field, "oldSelf") || is_required || !field["default"].is_null() || is_guarded,
                "{}.spec.{name}",
                crd.spec.names.kind
            );
        }
    }
}

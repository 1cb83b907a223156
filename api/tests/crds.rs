use std::{env, fs, path::Path};

use serde_json::Value;

/// `make crds` sets the variable, which rewrites the files.
#[test]
fn the_crds_folder_matches_the_types() {
    for crd in covey_api::crds() {
        let path =
            Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../crds/{}.yaml", crd.spec.names.plural));
        let yaml = format!("# Generated from api/ by `make crds`.\n{}", covey_api::to_yaml(&crd).unwrap());
        if env::var_os("COVEY_WRITE_CRDS").is_some() {
            fs::write(&path, &yaml).unwrap();
        }
        assert!(
            fs::read_to_string(&path).is_ok_and(|stored| stored == yaml),
            "{path:?} is stale: run `make crds`"
        );
    }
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

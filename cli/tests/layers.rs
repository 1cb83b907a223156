//! Keeps the program's modules in layers, so that each can be read and changed without those above it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

fn source_folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

/// The file itself, or all files inside the folder.
fn files(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.into()],
    }
}

/// The first name of each path that follows `root`. For `crate::`, `crate::{a::b, c}` gives `a` and `c`.
fn imports(file: &Path, root: &str) -> BTreeSet<String> {
    let text = fs::read_to_string(file).unwrap();
    let code = text.split("#[cfg(test)]").next().unwrap();
    let first_name = |path: &str| {
        String::from_iter(path.trim_start().chars().take_while(|c| c.is_alphanumeric() || "_*".contains(*c)))
    };
    let mut names = BTreeSet::new();
    for path in code.split(root).skip(1) {
        names.insert(first_name(path));
        let mut depth = 0;
        for (at, c) in path.char_indices() {
            depth += i32::from(c == '{') - i32::from(c == '}');
            match (depth, c) {
                (0, _) => break,
                (1, '{' | ',') => _ = names.insert(first_name(&path[at + 1..])),
                _ => {}
            }
        }
    }
    names.remove("");
    names
}

#[test]
fn no_command_imports_another() {
    let commands = files(&source_folder().join("commands"));
    assert!(commands.len() > 1);
    for file in commands {
        let through_root = imports(&file, "crate::").contains("commands");
        assert!(
            !through_root && imports(&file, "super::").is_empty(),
            "{} imports a command",
            file.display()
        );
    }
}

#[test]
fn library_modules_import_no_command_and_form_no_cycle() {
    let mut modules = BTreeMap::new();
    for path in fs::read_dir(source_folder()).unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        let used = BTreeSet::from_iter(files(&path).iter().flat_map(|file| imports(file, "crate::")));
        assert!(!used.contains("commands"), "{name} imports a command");
        modules.insert(name, used);
    }
    assert!(modules["commands"].contains("output"), "the imports were not recognised");
    // Modules that import none of the remaining ones are taken away, until only cycles and their users are left.
    while let Some(leaf) = modules.iter().find_map(|(name, used)| {
        used.iter().all(|other| other == name || !modules.contains_key(other)).then(|| name.clone())
    }) {
        modules.remove(&leaf);
    }
    assert!(modules.is_empty(), "some of these import each other in a circle: {modules:#?}");
}

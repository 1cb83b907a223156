//! Only the platform layer knows which operating system it is built for.

use std::fs;

use covey_e2e::repository;

const OF_ONE_SYSTEM: [&str; 9] = [
    "cfg(unix",
    "cfg(windows",
    "target_os",
    "target_family",
    "os::unix",
    "os::windows",
    "rustix",
    "libc::",
    "procfs",
];

#[test]
fn no_other_crate_calls_a_system_or_asks_which_it_is() {
    let (mut files, mut found) = (0, Vec::new());
    for folder in ["api", "cli", "controllers", "grid", "nodelet", "proto", "sdk", "solver-app"] {
        covey_platform::files::walk(&repository().join(folder), |path, _| {
            if path.extension().is_some_and(|it| it == "rs" || it == "toml") {
                let text = fs::read_to_string(path).unwrap();
                let words = OF_ONE_SYSTEM.iter().filter(|word| text.contains(**word));
                found.extend(words.map(|word| format!("{}: {word}", path.display())));
                files += 1;
            }
        });
    }
    assert!(files > 100 && found.is_empty(), "{files} files: {found:#?}");
}

//! Compiles the unmodified sources of Kissat, CaDiCaL and nauty, from their crates, with our shims.

use std::{
    env,
    error::Error,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// The calls that the shim takes over, by renaming them in the calling file alone.
const KISSAT_HOOKS: [(&str, &[&str]); 5] = [
    ("analyze.c", &["learn_clause"]),
    ("probe.c", &["vivify"]),
    ("restart.c", &["backtrack_in_consistent_state"]),
    ("substitute.c", &["weaken_binary"]),
    ("vivify.c", &["new_redundant_clause", "new_irredundant_clause"]),
];
const KISSAT_PROGRAM: [&str; 5] = ["application.c", "handle.c", "main.c", "parse.c", "witness.c"];
/// The shims stand in for these.
const KISSAT_REPLACED: [&str; 4] = ["eliminate.c", "proof.c", "proprobe.c", "propsearch.c"];
/// Its programs, and its interfaces for C, whose names the library has too.
const CADICAL_UNUSED: [&str; 4] = ["cadical.cpp", "ccadical.cpp", "ipasir.cpp", "mobical.cpp"];
/// These define names that other files have too.
const CADICAL_CLASHES: [&str; 3] = ["internal.cpp", "probe.cpp", "walk_full_occs.cpp"];

fn main() -> Result<()> {
    println!("cargo:rerun-if-changed=shim");
    let packages = packages()?;
    build_kissat(&source_of(&packages, "rustsat-kissat")?.join("csrc"))?;
    build_nauty(&source_of(&packages, "nauty-Traces-sys")?.join("src/nauty2_9_3"));
    build_cadical(&source_of(&packages, "cadical-sys")?.join("cadical"))
}

/// Asks cargo for the locked packages, which also downloads those that are never built.
fn packages() -> Result<serde_json::Value> {
    let output =
        Command::new(env::var("CARGO")?).args(["metadata", "--format-version=1", "--locked"]).output()?;
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).into());
    }
    Ok(serde_json::from_slice::<serde_json::Value>(&output.stdout)?["packages"].take())
}

fn source_of(packages: &serde_json::Value, name: &str) -> Result<PathBuf> {
    let package = packages.as_array().into_iter().flatten().find(|package| package["name"] == name);
    let folder = package.and_then(|package| Path::new(package["manifest_path"].as_str()?).parent());
    Ok(folder.ok_or_else(|| format!("{name} is not in Cargo.lock"))?.into())
}

fn is_for_windows() -> bool {
    env::var_os("CARGO_CFG_WINDOWS").is_some()
}

/// These defines change the layout of the cores' structs, so each shim is compiled with its core.
fn compiler(sources: &Path, defines: &[&str]) -> cc::Build {
    let mut build = cc::Build::new();
    build.include(sources).warnings(false).debug(false);
    // Kissat's watches must have four bytes, and CaDiCaL has names that the whole of windows.h has too.
    if is_for_windows() {
        build.flag("-mno-ms-bitfields").define("WIN32_LEAN_AND_MEAN", None);
    }
    for define in defines {
        build.define(define, None);
    }
    if cfg!(not(feature = "assertions")) {
        build.define("NDEBUG", None);
    }
    build
}

fn files(folder: &Path, extension: &str, except: &[&str]) -> Result<Vec<PathBuf>> {
    let mut files = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    files.retain(|file| {
        file.extension() == Some(extension.as_ref()) && !except.iter().any(|n| file.ends_with(n))
    });
    files.sort();
    Ok(files)
}

fn build_kissat(root: &Path) -> Result<()> {
    let (sources, out) = (root.join("src"), PathBuf::from(env::var("OUT_DIR")?));
    let version = fs::read_to_string(root.join("VERSION"))?;
    let stamps = ["COMPILER", "ID", "BUILD", "DIR"].map(|name| format!("#define {name} \"\"\n")).concat();
    fs::create_dir_all(out.join("kissat"))?;
    fs::write(out.join("kissat/build.h"), format!("#define VERSION {:?}\n{stamps}", version.trim()))?;

    let mut build = compiler(&sources, &["QUIET"]);
    build.include(out.join("kissat"));
    // Both cores embed a solver called kitten, in different versions.
    let header = fs::read_to_string(sources.join("kitten.h"))?;
    let words = header.split(|c: char| !c.is_alphanumeric() && c != '_');
    let exported = words.filter(|word| word.starts_with("kitten_"));
    for name in exported.chain(["new_learned_klause", "completely_backtrack_to_root_level"]) {
        build.define(name, format!("kissat_own_{name}").as_str());
    }

    let mut hooked = Vec::new();
    for (file, calls) in KISSAT_HOOKS {
        let mut single = build.clone();
        for call in calls {
            single.define(&format!("kissat_{call}"), format!("covey_hook_{call}").as_str());
        }
        hooked.extend(single.file(sources.join(file)).compile_intermediates());
    }
    let except = [&KISSAT_PROGRAM[..], &KISSAT_REPLACED, &KISSAT_HOOKS.map(|(file, _)| file)].concat();
    build.objects(hooked).files(files(&sources, "c", &except)?);
    build.files(files("shim".as_ref(), "c", &[])?).compile("kissat");
    Ok(())
}

/// The crate's own build would need libclang, and its search could be ended only for all threads at once.
fn build_nauty(sources: &Path) {
    let files = ["naugraph.c", "naurng.c", "nausparse.c", "nautil.c", "nauty.c", "schreier.c"]
        .map(|name| sources.join(name));
    let mut build = compiler(sources, &["USE_TLS"]);
    let (search, others): (Vec<_>, Vec<_>) = files.into_iter().partition(|file| file.ends_with("nauty.c"));
    let search = build
        .clone()
        .define("nauty_kill_request", "(*covey_nauty_kill_request())")
        .files(search)
        .compile_intermediates();
    build.objects(search).files(others).file("shim/nauty/automorphisms.c").compile("nauty");
}

/// Joins most of the files into one, since their shared headers take longer to compile than they do.
fn join(mut files: Vec<PathBuf>) -> Result<Vec<PathBuf>> {
    let joinable = files.extract_if(.., |file| !CADICAL_CLASHES.iter().any(|name| file.ends_with(name)));
    let joined = PathBuf::from(env::var("OUT_DIR")?).join("joined.cpp");
    fs::write(&joined, String::from_iter(joinable.map(|file| format!("#include {file:?}\n"))))?;
    Ok([vec![joined], files].concat())
}

fn build_cadical(root: &Path) -> Result<()> {
    let sources = root.join("src");
    let mut build = compiler(&sources, &["QUIET", "NBUILD", "NUNLOCKED", "NTRACING", "NCLOSEFROM"]);
    let kitten = build.clone().files(files(&sources, "c", &[])?).compile_intermediates();
    // No Windows has GCC's library for C++.
    if is_for_windows() {
        build.cpp_link_stdlib(None);
        println!("cargo:rustc-link-lib=static:-bundle=stdc++");
    }
    let units = files(&sources, "cpp", &CADICAL_UNUSED)?;
    build
        .cpp(true)
        .std("c++17")
        .flags(["-include", "shim/no_environment.hpp"])
        .define("VERSION", format!("{:?}", fs::read_to_string(root.join("VERSION"))?.trim()).as_str())
        .objects(kitten)
        .files(if env::var("PROFILE")? == "release" { units } else { join(units)? })
        .files(["shim/cadical.cpp", "shim/incremental.cpp"])
        .compile("cadical");
    Ok(())
}

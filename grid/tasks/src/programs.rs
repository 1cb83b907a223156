//! What a program's file says about where it can run, and whether a WebAssembly file may run at all.

use covey_proto::WASI;
use wasmparser::{FuncType, Parser, Payload, ValType, Validator, WasmFeatures, types::EntityType};

/// How much of a file's start [`platform`] needs.
pub const HEAD_BYTES: usize = 4096;
/// The hub and each peer hold the whole file in memory.
pub const MAX_WASI_BYTES: u64 = 128 << 20;

/// Stands for a platform where the code is a script, which runs wherever its interpreter does.
pub const SCRIPT: &str = "any";
pub const WINDOWS: &str = "windows/amd64";

const WASI_MODULE: &str = "wasi_snapshot_preview1";
/// Each function's parameters, as `i` for an `i32` and `I` for an `i64`. All but `proc_exit` return an `i32`.
#[rustfmt::skip]
pub const WASI_FUNCTIONS: [(&str, &str); 46] = [
    ("args_get", "ii"), ("args_sizes_get", "ii"), ("clock_res_get", "ii"), ("clock_time_get", "iIi"),
    ("environ_get", "ii"), ("environ_sizes_get", "ii"), ("fd_advise", "iIIi"), ("fd_allocate", "iII"),
    ("fd_close", "i"), ("fd_datasync", "i"), ("fd_fdstat_get", "ii"), ("fd_fdstat_set_flags", "ii"),
    ("fd_fdstat_set_rights", "iII"), ("fd_filestat_get", "ii"), ("fd_filestat_set_size", "iI"),
    ("fd_filestat_set_times", "iIIi"), ("fd_pread", "iiiIi"), ("fd_prestat_dir_name", "iii"),
    ("fd_prestat_get", "ii"), ("fd_pwrite", "iiiIi"), ("fd_read", "iiii"), ("fd_readdir", "iiiIi"),
    ("fd_renumber", "ii"), ("fd_seek", "iIii"), ("fd_sync", "i"), ("fd_tell", "ii"), ("fd_write", "iiii"),
    ("path_create_directory", "iii"), ("path_filestat_get", "iiiii"), ("path_filestat_set_times", "iiiiIIi"),
    ("path_link", "iiiiiii"), ("path_open", "iiiiiIIii"), ("path_readlink", "iiiiii"),
    ("path_remove_directory", "iii"), ("path_rename", "iiiiii"), ("path_symlink", "iiiii"),
    ("path_unlink_file", "iii"), ("poll_oneoff", "iiii"), ("proc_exit", "i"), ("proc_raise", "i"),
    ("random_get", "ii"), ("sched_yield", ""), ("sock_accept", "iii"), ("sock_recv", "iiiiii"),
    ("sock_send", "iiiii"), ("sock_shutdown", "ii"),
];
/// The validator, which runs in the hub, keeps every result that a function has not used. This bounds its memory.
const MAX_RESULTS: usize = 8;

/// Tells a program's platform from its first bytes. `None` for a script, and for any other file.
pub fn platform(start: &[u8]) -> Option<&'static str> {
    let number = |at: usize| Some(u16::from_le_bytes(*start.get(at..)?.first_chunk()?));
    Some(match start {
        [0, b'a', b's', b'm', ..] => WASI,
        [0x7f, b'E', b'L', b'F', ..] => match number(18)? {
            62 => "linux/amd64",
            183 => "linux/arm64",
            _ => return None,
        },
        [0xcf, 0xfa, 0xed, 0xfe, 7, 0, 0, 1, ..] => "darwin/amd64",
        [0xcf, 0xfa, 0xed, 0xfe, 12, 0, 0, 1, ..] => "darwin/arm64",
        // A universal program, with a few architectures. A class of Java starts alike, with a higher number.
        [0xca, 0xfe, 0xba, 0xbe, 0, 0, 0, 1..20, ..] => "darwin/arm64",
        // The number at 60 leads to the real header. 64-bit Windows also runs the programs of 32-bit x86.
        [b'M', b'Z', ..] => match start.get(number(60)?.into()..)? {
            [b'P', b'E', 0, 0, 0x64, 0x86, ..] | [b'P', b'E', 0, 0, 0x4c, 0x01, ..] => WINDOWS,
            _ => return None,
        },
        _ => return None,
    })
}

/// The builds that a peer can run, best first: its own, a script, and WebAssembly.
/// A peer without a sandbox takes WebAssembly first, since that needs none.
pub fn usable_builds(platform: &str, has_sandbox: bool) -> impl Iterator<Item = &str> {
    let script = (![WINDOWS, WASI].contains(&platform)).then_some(SCRIPT);
    [(!has_sandbox).then_some(WASI), Some(platform), script, Some(WASI)].into_iter().flatten()
}

/// Whether a function can be imported, and so be named in the operator's list of forbidden imports.
pub fn is_import(function: &str) -> bool {
    [WASI_MODULE, "covey"].iter().any(|module| provided(module, function).is_some())
}

/// The type of a function that every peer provides.
fn provided(module: &str, function: &str) -> Option<FuncType> {
    let parameters = match module {
        "covey" => (function == "checkpoint").then_some("")?,
        WASI_MODULE => WASI_FUNCTIONS.iter().find(|(name, _)| *name == function)?.1,
        _ => return None,
    };
    let parameters = parameters.chars().map(|kind| if kind == 'I' { ValType::I64 } else { ValType::I32 });
    Some(FuncType::new(parameters, (function != "proc_exit").then_some(ValType::I32)))
}

/// Says why a WebAssembly file may not run, as the rest of a sentence that names it.
pub fn check_wasi(file: &[u8], forbidden: &[String]) -> Result<(), String> {
    if Parser::is_component(file) {
        return Err("is a WebAssembly component, which Covey does not run: build it for wasm32-wasip1".into());
    }
    let features = WasmFeatures::WASM2 | WasmFeatures::TAIL_CALL | WasmFeatures::EXTENDED_CONST;
    let malformed = |error| format!("is not valid WebAssembly: {error}");
    for payload in Parser::new(0).parse_all(file) {
        if let Payload::TypeSection(types) = payload.map_err(malformed)?
            && types
                .into_iter_err_on_gc_types()
                .map_while(Result::ok)
                .any(|it| it.results().len() > MAX_RESULTS)
        {
            return Err(format!("has a function with more than the limit of {MAX_RESULTS} results"));
        }
    }
    let types = Validator::new_with_features(features).validate_all(file).map_err(malformed)?;
    let types = types.as_ref();
    let function =
        |entity| if let EntityType::Func(id) = entity { Some(types[id].unwrap_func()) } else { None };
    for (module, field, entity) in types.core_imports().into_iter().flatten() {
        let name = format!("{:?}", format!("{module:.100}.{field:.100}"));
        match provided(module, field).zip(function(entity)) {
            None => {
                return Err(format!("imports {name}, which no peer provides: build it for wasm32-wasip1"));
            }
            Some(_) if forbidden.iter().any(|it| it == field) => {
                return Err(format!("imports {name}, which the grid's operator does not allow"));
            }
            Some((ours, theirs)) if ours != *theirs => {
                return Err(format!("imports {name} as {theirs}, and it is {ours}"));
            }
            Some(_) => {}
        }
    }
    let entry_point = types.core_exports().into_iter().flatten().find(|(name, _)| *name == "_start");
    let why = "has no entry point _start, without parameters or results: build it as a program, and not as a library";
    let is_callable = entry_point.and_then(|(_, entity)| function(entity)) == Some(&FuncType::new([], []));
    is_callable.then_some(()).ok_or(why.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_programs_header_gives_its_platform() {
        let own = std::fs::read(std::env::current_exe().unwrap()).unwrap();
        assert_eq!(platform(&own[..HEAD_BYTES]), Some(covey_platform::PLATFORM));
        let windows = |machine: &[u8]| [b"MZ", &[0; 58][..], &[64, 0, 0, 0], b"PE\0\0", machine].concat();
        for (start, expected) in [
            (&windows(&[0x64, 0x86])[..], Some("windows/amd64")),
            (&windows(&[0x64, 0xaa]), None),
            (&[b"\x7fELF", &[0; 14][..], &[183, 0]].concat(), Some("linux/arm64")),
            (b"\xcf\xfa\xed\xfe\x0c\0\0\x01", Some("darwin/arm64")),
            (b"\0asm\x01\0\0\0", Some(WASI)),
            (b"MZ is how this text starts", None),
            (b"#!/bin/sh", None),
            (b"\x7fELF", None),
            (b"", None),
        ] {
            assert_eq!(platform(start), expected, "{start:?}");
        }
    }

    #[test]
    fn a_peer_prefers_its_own_build_unless_it_has_no_sandbox() {
        let best = |platform, has_sandbox, builds: &[&str]| {
            usable_builds(platform, has_sandbox).find(|it| builds.contains(it))
        };
        assert_eq!(best("linux/arm64", true, &[WASI, SCRIPT, "linux/arm64"]), Some("linux/arm64"));
        assert_eq!(best("linux/arm64", false, &[WASI, SCRIPT, "linux/arm64"]), Some(WASI));
        assert_eq!(best("linux/arm64", true, &[WASI, SCRIPT, "linux/amd64"]), Some(SCRIPT));
        assert_eq!(best(WINDOWS, true, &[WASI, SCRIPT]), Some(WASI));
        assert_eq!(best(WINDOWS, true, &[SCRIPT]), None);
    }

    #[test]
    fn a_file_that_may_not_run_is_refused_with_the_name_at_fault() {
        let module = |fields: &str| wat::parse_str(format!("(module {fields})")).unwrap();
        let importing = |name: &str| module(&format!(r#"(import {name}) (func (export "_start"))"#));
        let check = |file: &[u8]| check_wasi(file, &["random_get".into()]);
        let good = importing(r#""wasi_snapshot_preview1" "sched_yield" (func (result i32))"#);
        assert_eq!(check(&good), Ok(()));
        for (file, cause) in [
            (good[..good.len() - 2].to_vec(), "not valid WebAssembly"),
            (module(r#"(func (export "_start") i32.add)"#), "not valid WebAssembly"),
            (module(r#"(func (export "main"))"#), "no entry point _start"),
            (module(r#"(func (export "_start") (param i32))"#), "no entry point _start"),
            (module(&format!("(type (func (result {})))", "i32 ".repeat(9))), "limit of 8 results"),
            (importing(r#""wasi_snapshot_preview1" "fd_close" (func)"#), "fd_close\" as (func), and"),
            (importing(r#""env" "system" (func)"#), r#""env.system", which no peer"#),
            (importing(r#""covey" "checkpoint" (memory 1)"#), r#""covey.checkpoint", which no peer"#),
            (
                importing(r#""wasi_snapshot_preview1" "random_get" (func)"#),
                "random_get\", which the grid's operator",
            ),
            (b"\0asm\x0d\0\x01\0".into(), "component"),
        ] {
            let why = check(&file).unwrap_err();
            assert!(why.contains(cause), "{why}");
        }
    }
}

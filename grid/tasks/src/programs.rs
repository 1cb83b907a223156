//! What a program's file says about where it can run, and whether a WebAssembly file may run at all.

use covey_proto::WASI;
use wasmparser::{ExternalKind, Parser, Payload, TypeRef, Validator, WasmFeatures};

/// How much of a file's start [`platform`] needs.
pub const HEAD_BYTES: usize = 4096;
/// The hub and each peer hold the whole file in memory.
pub const MAX_WASI_BYTES: u64 = 128 << 20;

const WASI_MODULE: &str = "wasi_snapshot_preview1";
const WASI_FUNCTIONS: &str = "args_get args_sizes_get clock_res_get clock_time_get environ_get environ_sizes_get \
    fd_advise fd_allocate fd_close fd_datasync fd_fdstat_get fd_fdstat_set_flags fd_fdstat_set_rights fd_filestat_get \
    fd_filestat_set_size fd_filestat_set_times fd_pread fd_prestat_dir_name fd_prestat_get fd_pwrite fd_read \
    fd_readdir fd_renumber fd_seek fd_sync fd_tell fd_write path_create_directory path_filestat_get \
    path_filestat_set_times path_link path_open path_readlink path_remove_directory path_rename path_symlink \
    path_unlink_file poll_oneoff proc_exit proc_raise random_get sched_yield sock_accept sock_recv sock_send \
    sock_shutdown";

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
        // The number at 60 leads to the real header. 64-bit Windows also runs the programs of 32-bit x86.
        [b'M', b'Z', ..] => match start.get(number(60)?.into()..)? {
            [b'P', b'E', 0, 0, 0x64, 0x86, ..] | [b'P', b'E', 0, 0, 0x4c, 0x01, ..] => "windows/amd64",
            _ => return None,
        },
        _ => return None,
    })
}

/// Whether a function can be imported, and so be named in the operator's list of forbidden imports.
pub fn is_import(function: &str) -> bool {
    [WASI_MODULE, "covey"].iter().any(|module| is_provided(module, function))
}

fn is_provided(module: &str, function: &str) -> bool {
    (module, function) == ("covey", "checkpoint")
        || module == WASI_MODULE && WASI_FUNCTIONS.split(' ').any(|it| it == function)
}

/// Says why a WebAssembly file may not run, as the rest of a sentence that names it.
pub fn check_wasi(file: &[u8], forbidden: &[String]) -> Result<(), String> {
    if Parser::is_component(file) {
        return Err("is a WebAssembly component, which Covey does not run: build it for wasm32-wasip1".into());
    }
    let features = WasmFeatures::WASM2 | WasmFeatures::TAIL_CALL | WasmFeatures::EXTENDED_CONST;
    let malformed = |error| format!("is not valid WebAssembly: {error}");
    Validator::new_with_features(features).validate_all(file).map_err(malformed)?;
    let mut has_entry_point = false;
    for payload in Parser::new(0).parse_all(file) {
        match payload.map_err(malformed)? {
            Payload::ImportSection(imports) => {
                for import in imports.into_imports() {
                    let import = import.map_err(malformed)?;
                    let name = format!("{:?}", format!("{:.100}.{:.100}", import.module, import.name));
                    if !matches!(import.ty, TypeRef::Func(_)) || !is_provided(import.module, import.name) {
                        return Err(format!(
                            "imports {name}, which no peer provides: build it for wasm32-wasip1"
                        ));
                    } else if forbidden.iter().any(|function| function == import.name) {
                        return Err(format!("imports {name}, which the grid's operator does not allow"));
                    }
                }
            }
            Payload::ExportSection(exports) => {
                let mut exports = exports.into_iter().flatten();
                has_entry_point |= exports.any(|it| it.name == "_start" && it.kind == ExternalKind::Func);
            }
            _ => {}
        }
    }
    let why = "has no entry point _start: build it as a program with a main function, and not as a library";
    has_entry_point.then_some(()).ok_or(why.into())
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

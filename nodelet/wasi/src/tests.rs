use std::{fs, path::Path, sync::Mutex};

use super::*;

/// The text at 1024 is a program's own data, and the first bytes are for the lists and counts of its calls.
fn compile(text: &str, body: &str) -> (Program, Vec<u8>) {
    let import = |name: &str, params: &str| {
        format!(r#"(import "wasi_snapshot_preview1" "{name}" (func ${name} (param {params}) (result i32)))"#)
    };
    let imports = [
        import("path_open", "i32 i32 i32 i32 i32 i64 i64 i32 i32"),
        import("path_symlink", "i32 i32 i32 i32 i32"),
        import("fd_read", "i32 i32 i32 i32"),
        import("fd_write", "i32 i32 i32 i32"),
        import("poll_oneoff", "i32 i32 i32 i32"),
        import("sock_send", "i32 i32 i32 i32 i32"),
        import("sock_recv", "i32 i32 i32 i32 i32 i32"),
    ];
    let module = format!(
        r#"(module {} (import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))
           (import "covey" "checkpoint" (func $checkpoint (result i32)))
           (memory (export "memory") 1) (data (i32.const 1024) "{}") (func $main (export "_start") {body}))"#,
        imports.concat(),
        String::from_iter(text.bytes().map(|byte| format!("\\{byte:02x}")))
    );
    Compiler::new().unwrap().compile(&wat::parse_str(module).unwrap()).unwrap()
}

/// It lets a program go on for so many checks, and answers a call with the request turned round.
struct Patient(u32);

impl Host for Patient {
    fn call(&mut self, request: Vec<u8>) -> io::Result<Vec<u8>> {
        Ok(request.into_iter().rev().collect())
    }

    fn may_go_on(&mut self, _: u64) -> bool {
        self.0 -= 1;
        self.0 > 0
    }
}

/// Returns how it ended, and its standard output.
fn run(program: &Program, setting: Setting, checks: u32) -> (Ending, String) {
    let printed = Arc::<Mutex<Vec<u8>>>::default();
    let sink = printed.clone();
    let printer = Arc::new(move |_, data: &[u8]| io::Write::write_all(&mut *sink.lock().unwrap(), data));
    let ending = program.run(setting, printer, &mut Patient(checks)).unwrap();
    (ending, String::from_utf8(printed.lock().unwrap().clone()).unwrap())
}

fn exit_of(body: &str, memory_limit: Option<u64>, checks: u32) -> Exit {
    run(&compile("", body).0, Setting { memory_limit, ..Setting::default() }, checks).0.exit
}

/// Prints the file at this path in `folder`, or exits with 1 if it cannot be opened.
fn cat(folder: &Path, path: &str, first: &str) -> (Exit, String) {
    let body = format!(
        "{first}
         (if (call $path_open (i32.const 3) (i32.const 1) (i32.const 1024) (i32.const {}) (i32.const 0) (i64.const 2)
             (i64.const 0) (i32.const 0) (i32.const 16)) (then (call $exit (i32.const 1))))
         (i32.store (i32.const 0) (i32.const 4096)) (i32.store (i32.const 4) (i32.const 100))
         (drop (call $fd_read (i32.load (i32.const 16)) (i32.const 0) (i32.const 1) (i32.const 4)))
         (drop (call $fd_write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 8)))",
        path.len()
    );
    let setting = Setting { folders: vec![(folder.into(), "/")], ..Setting::default() };
    let (ending, printed) = run(&compile(&format!("{path}../secret"), &body).0, setting, u32::MAX);
    (ending.exit, printed)
}

#[test]
fn a_program_reads_its_own_folder_and_nothing_outside() {
    let root = tempfile::tempdir().unwrap();
    let (folder, secret) = (root.path().join("task"), root.path().join("secret"));
    fs::create_dir_all(folder.join("inner")).unwrap();
    fs::write(folder.join("own"), "mine").and_then(|()| fs::write(&secret, "the owner's")).unwrap();
    assert_eq!(cat(&folder, "inner/../own", ""), (Exit::Code(0), "mine".into()));
    for path in ["../secret", "inner/../../secret", r"..\secret", secret.to_str().unwrap()] {
        assert_eq!(cat(&folder, path, ""), (Exit::Code(1), String::new()), "{path}");
    }
    let link_out = "(drop (call $path_symlink (i32.const 1028) (i32.const 9) (i32.const 3) (i32.const 1024) (i32.const 4)))";
    assert_eq!(cat(&folder, "link", link_out), (Exit::Code(1), String::new()));
}

#[test]
fn a_program_stops_at_its_limits() {
    let grow = "(loop (br_if 0 (i32.lt_u (memory.grow (i32.const 1)) (i32.const 30))))";
    assert_eq!(exit_of(grow, Some(4 << 20), u32::MAX), Exit::Code(0));
    assert_eq!(exit_of(grow, Some(1 << 20), u32::MAX), Exit::OverMemoryLimit);
    assert_eq!(exit_of("", Some(1000), u32::MAX), Exit::OverMemoryLimit);
    assert_eq!(exit_of("(loop (br 0))", None, 4), Exit::Stopped);
    let sleep_for_a_day =
        "(i32.store (i32.const 16) (i32.const 1)) (i64.store (i32.const 24) (i64.const 86400000000000))
        (drop (call $poll_oneoff (i32.const 0) (i32.const 64) (i32.const 1) (i32.const 128)))";
    assert_eq!(exit_of(sleep_for_a_day, None, 4), Exit::Stopped);
    assert!(matches!(exit_of("(call $main)", None, u32::MAX), Exit::Trap(why) if why.contains("stack")));
}

#[test]
fn an_exit_code_and_a_trap_are_told_apart() {
    assert_eq!(exit_of("(call $exit (i32.const 200))", None, u32::MAX), Exit::Code(200));
    assert_eq!(exit_of("(call $exit (call $checkpoint))", None, u32::MAX), Exit::Code(29));
    assert!(matches!(exit_of("unreachable", None, u32::MAX), Exit::Trap(why) if why.contains("unreachable")));
}

#[test]
fn compiled_code_runs_again_and_its_calls_are_answered() {
    let socket = covey_platform::calls::WASI_DESCRIPTOR;
    let body = format!(
        "(i32.store (i32.const 0) (i32.const 1024)) (i32.store (i32.const 4) (i32.const 4))
         (drop (call $sock_send (i32.const {socket}) (i32.const 0) (i32.const 1) (i32.const 0) (i32.const 8)))
         (drop (call $sock_recv (i32.const {socket}) (i32.const 0) (i32.const 1) (i32.const 0) (i32.const 8) (i32.const 12)))
         (drop (call $fd_write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 8)))"
    );
    let (compiler, (_, compiled)) = (Compiler::new().unwrap(), compile("star", &body));
    assert_eq!(run(&compiler.load(&compiled).unwrap(), Setting::default(), u32::MAX).1, "rats");
    assert!(compiler.load(b"no code").is_err());
    assert_ne!(compiler.cache_key(Digest::of(b"a")), compiler.cache_key(Digest::of(b"b")));
}

#[test]
fn all_that_passes_the_check_at_submission_can_be_linked() {
    let import = |(name, parameters): (&str, &str)| {
        let parameters = parameters.replace('i', "i32 ").replace('I', "i64 ");
        let result = if name == "proc_exit" { "" } else { "i32" };
        format!(r#"(import "wasi_snapshot_preview1" "{name}" (func (param {parameters}) (result {result})))"#)
    };
    let imports = covey_tasks::programs::WASI_FUNCTIONS.map(import).concat();
    let file = wat::parse_str(format!(r#"(module {imports} (func (export "_start")))"#)).unwrap();
    assert_eq!(covey_tasks::programs::check_wasi(&file, &[]), Ok(()));
    Compiler::new().unwrap().compile(&file).unwrap();
}

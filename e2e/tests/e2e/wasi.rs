//! WebAssembly programs. These are written as text, so that no compiler for WASI is needed. `windows.rs` has those in Rust.

use std::{fs, path::Path};

use covey_e2e::{covey, grid::Grid, process::run};
use serde_json::json;
use tempfile::TempDir;

/// Opens the file that its one argument names, and prints it. It exits with 3 if that cannot be opened.
const CAT: &str = "
    (drop (call $args_sizes_get (i32.const 20) (i32.const 24))) (drop (call $args_get (i32.const 32) (i32.const 1024)))
    (if (call $path_open (i32.const 3) (i32.const 1) (i32.load (i32.const 36))
            (i32.sub (i32.add (i32.const 1023) (i32.load (i32.const 24))) (i32.load (i32.const 36)))
            (i32.const 0) (i64.const 2) (i64.const 0) (i32.const 0) (i32.const 16))
        (then (call $exit (i32.const 3))))
    (i32.store (i32.const 0) (i32.const 4096)) (i32.store (i32.const 4) (i32.const 100))
    (drop (call $fd_read (i32.load (i32.const 16)) (i32.const 0) (i32.const 1) (i32.const 4)))
    (drop (call $fd_write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 8)))";

fn save(folder: &Path, name: &str, imports: &str, body: &str) {
    let import = |name: &str, params: &str| {
        format!(r#"(import "wasi_snapshot_preview1" "{name}" (func ${name} (param {params}) (result i32)))"#)
    };
    let usual = [
        import("args_sizes_get", "i32 i32"),
        import("args_get", "i32 i32"),
        import("path_open", "i32 i32 i32 i32 i32 i64 i64 i32 i32"),
        import("fd_read", "i32 i32 i32 i32"),
        import("fd_write", "i32 i32 i32 i32"),
    ];
    let text = format!(
        r#"(module {} {imports} (import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))
           (memory (export "memory") 1) (func (export "_start") {body}))"#,
        usual.concat()
    );
    fs::write(folder.join(name), wat::parse_str(text).unwrap()).unwrap();
}

#[test]
fn a_program_gets_its_own_files_only_and_stops_at_its_limits() {
    let root = TempDir::new().unwrap();
    let folder = root.path().join("work");
    fs::create_dir(&folder).unwrap();
    for (path, text) in [
        ("work/mine", "mine\n"),
        ("work/other", "other\n"),
        ("work/text.wasm", "text\n"),
        ("secret", "secret\n"),
    ] {
        fs::write(root.path().join(path), text).unwrap();
    }
    save(&folder, "cat.wasm", "", CAT);
    save(&folder, "spin.wasm", "", "(loop (br 0))");
    save(&folder, "eat.wasm", "", "(loop (drop (memory.grow (i32.const 1))) (br 0))");
    save(&folder, "trap.wasm", "", "unreachable");
    let covey = |line: &str| run(covey(&["run"]).args(line.split(' ')).current_dir(&folder));
    assert_eq!(covey("cat.wasm other").expect(0).out, "other\n");
    assert_eq!(covey("--input mine ./cat.wasm mine").expect(0).out, "mine\n");
    // A program is swept only if the pattern matches it.
    assert_eq!(covey("--each mine -- cat.wasm").expect(0).out, "mine\n");
    fs::copy("/bin/echo", folder.join("echo")).unwrap();
    assert_eq!(covey("--each mine --build cat.wasm ./echo").expect(0).out, "mine\n");
    assert_eq!(covey("--each c* --build cat.wasm ./echo").expect(0).out, "./cat.wasm\n");
    for (line, cause) in [
        ("--input mine ./cat.wasm other", "code 3"),
        ("./cat.wasm ../secret", "code 3"),
        ("./cat.wasm /etc/passwd", "code 3"),
        ("--timeout 300ms ./spin.wasm", "time"),
        ("--memory-limit 16Mi ./eat.wasm", "its limit is 16"),
        ("./trap.wasm", "a trap (wasm `unreachable` instruction executed) killed it"),
        ("--each ../secret -- ./cat.wasm", "add --input ../secret"),
        ("--each mine cat.wasm", "write -- before the command"),
        ("text.wasm", "is not WebAssembly"),
    ] {
        let ran = covey(line);
        assert!(ran.code != Some(0) && ran.out.is_empty() && ran.err.contains(cause), "{line}: {ran:?}");
    }
}

#[test]
fn on_a_grid_programs_are_checked_and_go_where_they_can_run() {
    let grid = Grid::up(&["--peers", "1", "--forbid-import", "sched_yield"]);
    let covey = |line: &str| run(grid.covey(&[]).args(line.split(' ')).current_dir(grid.scratch()));
    let forbidden = r#"(import "wasi_snapshot_preview1" "sched_yield" (func (result i32)))"#;
    let checkpoint = r#"(import "covey" "checkpoint" (func $checkpoint (result i32)))"#;
    save(grid.scratch(), "cat.wasm", "", CAT);
    save(grid.scratch(), "saves.wasm", checkpoint, "(call $exit (call $checkpoint))");
    save(grid.scratch(), "yields.wasm", forbidden, "");
    save(grid.scratch(), "foreign.wasm", r#"(import "env" "system" (func))"#, "");
    let windows = [b"MZ", &[0; 58][..], &[64, 0, 0, 0], b"PE\0\0\x64\x86"].concat();
    for (name, content) in
        [("cut.wasm", &b"\0asm\x01\0\0\0\x01"[..]), ("a.exe", &windows), ("mine", b"mine\n")]
    {
        fs::write(grid.scratch().join(name), content).unwrap();
    }

    assert_eq!(covey("run --grid --input mine ./cat.wasm mine").expect(0).out, "mine\n");
    assert_eq!(covey("run --grid --input mine --build cat.wasm ./a.exe mine").expect(0).out, "mine\n");
    covey("run --grid --checkpoint ./saves.wasm").expect(0);
    for (program, cause) in
        [("yields", "sched_yield"), ("foreign", "env.system"), ("cut", "not valid WebAssembly")]
    {
        let ran = covey(&format!("run --grid ./{program}.wasm"));
        assert!(ran.code != Some(0) && ran.err.contains(cause), "{ran:?}");
    }
    covey("run --grid --detach --name elsewhere ./a.exe").expect(0);
    grid.await_status("gridjob elsewhere", |status| {
        status["message"].as_str().is_some_and(|it| it.contains("needs the platform windows/amd64"))
    });

    grid.create("Module", "cat", json!({"args": ["missing"]})).expect(0);
    covey("module upload cat cut.wasm").expect_error("not valid WebAssembly");
    for (file, outcome) in [("yields", "sched_yield"), ("cat", "exit status: 3")] {
        covey(&format!("module upload cat {file}.wasm")).expect(0);
        grid.await_status("module cat", |status| {
            status["conditions"][0]["message"].as_str().is_some_and(|it| it.contains(outcome))
        });
    }
}

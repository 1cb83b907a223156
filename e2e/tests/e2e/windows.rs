//! `covey.exe` under Wine, alone and as a peer of a Linux grid. `make test-windows` builds it, and runs these.

use std::{
    env,
    fs::{self, File},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
    time::Duration,
};

use covey_e2e::{
    built, corpus, eventually,
    formula::Formula,
    grid::Grid,
    process::{Ran, Running, descendants, feed, is_alive, run, signal},
    repository,
};
use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

/// It makes a nodelet log its steals and the lemmas that it gets.
const LOG: &str = "info,covey_nodelet::job=trace";

/// A program that cargo has built for another target, beside this test's own.
fn cross_built(target: &str, name: &str) -> PathBuf {
    let path = built("covey").ancestors().nth(2).unwrap().join(target).join(name);
    assert!(path.is_file(), "{} is not built: run `make test-windows`", path.display());
    path
}

fn exe(name: &str) -> PathBuf {
    cross_built("x86_64-pc-windows-gnu/debug", &format!("{name}.exe"))
}

fn wasm(name: &str) -> PathBuf {
    cross_built("wasm32-wasip1/release", &format!("{name}.wasm"))
}

/// Wine shows the machine's files as the drive Z.
fn on_drive(path: &Path) -> String {
    format!("Z:{}", path.display()).replace('/', "\\")
}

fn wine(program: &str, folder: &Path, args: &[&str]) -> Command {
    let mut command = Command::new(env::var_os("WINE").expect("run this through `make test-windows`"));
    command.arg(exe(program)).args(args).current_dir(folder).stdin(Stdio::null());
    command.env_remove("COVEY_LOG").env_remove("DISPLAY").env_remove("KUBECONFIG");
    command
}

/// `line` is split at its spaces.
fn covey_exe(folder: &Path, line: &str) -> Ran {
    run(wine("covey", folder, &[]).args(line.split(' ')))
}

/// A client of the grid, on Windows.
fn client(grid: &Grid, args: &[&str]) -> Ran {
    run(wine("covey", grid.scratch(), args).env("KUBECONFIG", on_drive(&grid.folder().join("kubeconfig"))))
}

/// The ids of the Windows processes with this word among their arguments, that work in or below a folder.
fn processes(folder: &Path, word: &str) -> Vec<u32> {
    let is_wanted = |it: &procfs::process::Process| {
        let args = it.cmdline().unwrap_or_default();
        it.cwd().is_ok_and(|cwd| cwd.starts_with(folder))
            && args.first().is_some_and(|name| name.ends_with(".exe"))
            && args.iter().any(|arg| arg == word)
    };
    procfs::process::all_processes().unwrap().flatten().filter(is_wanted).map(|it| it.pid as u32).collect()
}

/// A Windows nodelet with one thread, whose folder is `desk`.
struct Desk<'a> {
    grid: &'a Grid,
    nodelet: Running,
}

impl<'a> Desk<'a> {
    const ALWAYS: &'static str = "onlyWhenIdle = false\r\ncpuPercent = 100\r\n";

    fn join(grid: &'a Grid, config: &str) -> Self {
        fs::create_dir(grid.scratch().join("desk")).unwrap();
        fs::write(grid.scratch().join("desk/config.toml"), config).unwrap();
        let desk = Self {
            grid,
            nodelet: Self::start(grid, &["join", &grid.token(&[]), "--name", "desk", "--threads", "1"]),
        };
        desk.await_peer(|status| status["platform"] == "windows/amd64");
        desk
    }

    fn start(grid: &Grid, args: &[&str]) -> Running {
        Running::start(wine("covey", grid.scratch(), args).args(["--dir", "desk"]).env("COVEY_LOG", LOG))
    }

    fn folder(&self) -> PathBuf {
        self.grid.scratch().join("desk")
    }

    fn configure(&self, more: &str) {
        let config = format!("{}{more}", Self::ALWAYS);
        covey_store::folder::write_private(&self.folder().join("config.toml"), config.as_bytes()).unwrap();
    }

    #[track_caller]
    fn command(&self, name: &str) -> String {
        covey_exe(self.grid.scratch(), &format!("{name} --dir desk")).expect(0).out.clone()
    }

    #[track_caller]
    fn await_peer(&self, test: impl Fn(&Value) -> bool) -> Value {
        self.grid.await_status("peer desk", test)
    }

    /// Its workers must die with it.
    fn kill_and_restart(&mut self) {
        self.nodelet.kill();
        eventually("its workers to end", || processes(&self.folder(), "worker").is_empty().then_some(()));
        self.nodelet = eventually("its folder to be free", || {
            File::open(self.folder().join("lock")).unwrap().try_lock().ok()?;
            Some(Self::start(self.grid, &["nodelet"]))
        });
    }
}

/// Keeps a Wine running, with its services. Dropping it ends all that runs there.
struct WineServer(Command, #[expect(dead_code, reason = "it is only kept")] Running);

impl WineServer {
    fn start(prefix: &Path) -> Self {
        let server = |flags: &[&str]| {
            let mut server =
                Command::new(Path::new(&env::var_os("WINE").unwrap()).with_file_name("wineserver"));
            server.args(flags).env("WINEPREFIX", prefix);
            server
        };
        Self(server(&["--kill"]), Running::start(&mut server(&["--foreground", "--persistent"])))
    }
}

impl Drop for WineServer {
    fn drop(&mut self) {
        self.0.status().ok();
    }
}

fn join_linux(grid: &Grid) -> Running {
    let nodelet = Running::start(grid.join_command(&grid.token(&[]), "linux").env("COVEY_LOG", LOG));
    grid.await_status("peer linux", |status| status["state"] == "Ready");
    nodelet
}

fn has_logged(nodelet: &Running, text: &str) -> bool {
    nodelet.said()[1].contains(text)
}

#[test]
#[ignore = "`make test-windows` builds what it needs"]
fn the_programs_need_only_the_systems_libraries() {
    let system = "advapi32 bcrypt bcryptprimitives crypt32 iphlpapi kernel32 msvcrt ncrypt ntdll psapi secur32 user32 \
                  userenv ws2_32 wtsapi32";
    for program in ["covey", "covey-sat"] {
        let listing = run(Command::new("x86_64-w64-mingw32-objdump").arg("-p").arg(exe(program)))
            .expect(0)
            .out
            .to_lowercase();
        let libraries =
            Vec::from_iter(listing.lines().filter_map(|line| line.trim().strip_prefix("dll name: ")));
        let is_systems = |name: &&str| {
            name.starts_with("api-ms-win-") || system.split(' ').any(|it| *name == format!("{it}.dll"))
        };
        assert!(!libraries.is_empty() && libraries.iter().all(is_systems), "{libraries:?}");
    }
}

#[test]
#[ignore = "`make test-windows` builds what it needs"]
fn the_quick_formulas_get_their_known_answers() {
    let Some(instances) = corpus::instances("quick") else {
        return covey_e2e::skip("quick under Wine", "../shared/data/cnf is missing");
    };
    assert!(!instances.is_empty());
    for instance in instances {
        let ran =
            run(&mut wine("covey", &repository(), &["solve", "--threads", "2", &on_drive(&instance.path)]));
        match instance.satisfiable {
            true => Formula::read(&instance.path).unwrap().assert_model(&ran),
            false => ran.expect_unsat(),
        }
    }
}

#[test]
#[ignore = "`make test-windows` builds what it needs"]
fn formulas_are_solved_proved_and_verified_without_a_grid() {
    let scratch = TempDir::with_prefix("covey, é ").unwrap();
    let (folder, planted) = (scratch.path(), Formula::planted(60, 240, 1));
    fs::create_dir(folder.join("all")).unwrap();
    fs::write(folder.join("all/sat.cnf"), planted.text().replace('\n', "\r\n")).unwrap();
    Formula::factoring(12, false).save(folder, "all/unsat.cnf");
    planted.assert_model(&covey_exe(folder, r"solve all\sat.cnf --peers 2 --threads 1"));
    planted.assert_model(&feed(&mut wine("covey-sat", folder, &[]), planted.text()));
    covey_exe(folder, r"solve all\unsat.cnf --proof p.lrat").expect_proved();
    covey_exe(folder, r"verify all\unsat.cnf --proof p.lrat").expect(0);
    fs::copy(folder.join("all/sat.cnf"), folder.join("input")).unwrap();
    covey_exe(folder, r"solve input --proof .\INPUT").expect_error("is an input");
    for line in ["solve all", r"solve all\*.cnf"] {
        let batch = covey_exe(folder, line);
        assert!(batch.out.contains("UNSAT") && batch.out.contains("sat.cnf"), "{batch:?}");
    }
    covey_exe(folder, "try-sandbox").expect(0);
    for command in ["up", "down"] {
        covey_exe(folder, command).expect_error("runs only on Linux");
    }
    assert!(processes(folder, "worker").is_empty());
}

#[test]
#[ignore = "`make test-windows` builds what it needs"]
fn a_native_or_a_wasi_task_gets_its_arguments_checkpoints_and_limits() {
    let scratch = TempDir::with_prefix("covey, é ").unwrap();
    let folder = &scratch.path().join("work");
    fs::create_dir(folder).unwrap();
    fs::copy(exe("test-task"), folder.join("task.exe"))
        .and(fs::copy(wasm("test-task"), folder.join("task.wasm")))
        .unwrap();
    let words = ["a b", r#"say "hi""#, r"dir\", "& echo %PATH% | ^", "é"];
    fs::write(folder.join("lines"), words.join("\r\n"))
        .and(fs::write(folder.join("x.bat"), "echo %1"))
        .unwrap();
    fs::write(scratch.path().join("secret"), "secret").unwrap();
    for program in [r".\task.exe", "task.wasm"] {
        let covey = |flags: &str, args: &str| covey_exe(folder, &format!("run {flags} {program} {args}"));
        let expected = String::from_iter(words.map(|word| format!("{:?} Some(\"w\")\n", [word])));
        assert_eq!(covey("-k --env WORD=w --each-line lines", "print").expect(0).out, expected);
        assert_eq!(covey("--space --retries 2", "count 3").expect(0).out, "Some(3)\n");
        covey(r"--input lines --output deep/copy --dir back", "sign lines deep/copy").expect(0);
        assert!(fs::read_to_string(folder.join("back/deep/copy")).unwrap().starts_with("a b\r\n"));
        for (flags, args, cause) in
            [("--timeout 1s", "spin", "time"), ("--memory-limit 64Mi", "eat", "its limit is 64")]
        {
            let ran = covey(flags, args);
            assert!(ran.code != Some(0) && ran.err.contains(cause), "{ran:?}");
        }
    }
    for outside in ["../secret", r"..\secret", &on_drive(&scratch.path().join("secret"))] {
        let ran = run(&mut wine("covey", folder, &["run", "task.wasm", "cat", outside]));
        assert!(ran.code != Some(0) && ran.out.is_empty(), "{ran:?}");
    }
    let ran = covey_exe(folder, r"run .\x.bat a&b");
    assert!(ran.code != Some(0) && ran.err.contains("batch file"), "{ran:?}");
    eventually("no task to be left", || processes(folder, "spin").is_empty().then_some(()));
}

#[test]
#[ignore = "`make test-windows` builds what it needs"]
fn a_windows_and_a_linux_peer_share_a_formula_and_a_wasi_search() {
    let grid = Grid::up(&["--peers", "0"]);
    let (mut desk, linux) = (Desk::join(&grid, Desk::ALWAYS), join_linux(&grid));
    let peer = desk.await_peer(|status| status["state"] == "Ready");
    // Wine keeps an access list as a mode.
    assert_eq!(desk.folder().metadata().unwrap().mode() & 0o007, 0);
    assert!(peer["sandbox"] == "None" && peer["shortcomings"].to_string().contains("AppContainer"), "{peer}");

    // Who steals from whom is up to chance, so formulas are solved until both have.
    let mut seeds = 1..;
    eventually("steals and lemmas in both directions", || {
        Formula::factoring(20, false).shuffled(seeds.next()?).save(grid.scratch(), "prime.cnf");
        client(&grid, &["solve", "--grid", "--strategy", "Split", "prime.cnf"]).expect_unsat();
        let has_shared = |it: &&Running| has_logged(it, "stole a task") && has_logged(it, "received items");
        [&desk.nodelet, &linux].iter().all(has_shared).then_some(())
    });

    grid.submit("long", &Formula::factoring(22, false), json!({"strategy": "Split"}));
    grid.await_job("long", |status| {
        status["peers"] == 2 && status["statistics"]["steals"].as_i64() > Some(0)
    });
    desk.kill_and_restart();
    assert_eq!(grid.await_job("long", |status| status["phase"] == "Succeeded")["result"], "UNSAT");

    grid.ask("apply -f examples/queens.yaml");
    client(&grid, &["module", "upload", "queens", &on_drive(&wasm("examples/queens"))]).expect(0);
    grid.await_status("gridjob queens", |status| status["phase"] == "Succeeded");
    assert_eq!(client(&grid, &["results", "queens"]).expect(0).out, "365596\n");
    let count = |name: &str| {
        grid.create("GridJob", name, json!({"steps": [{"module": "queens", "args": ["14"]}]})).expect(0);
        Running::start(&mut grid.covey(&["results", name, "--wait"]))
    };
    // Each first counts alone, since it takes longer to compile the file than the other takes to count.
    for idle in ["desk", "linux"] {
        let peer = format!("peer {idle}");
        grid.patch(&peer, json!({"cordoned": true}));
        grid.await_status(&peer, |status| status["state"] == "Cordoned");
        assert_eq!(count(&format!("without-{idle}")).wait().expect(0).out, "365596\n");
        grid.patch(&peer, json!({"cordoned": false}));
    }
    let steals = || [&desk.nodelet, &linux].map(|it| it.said()[1].matches("stole a task").count());
    let mut numbers = 0..;
    eventually("both peers to work on one search", || {
        let (before, counting) = (steals(), count(&format!("together-{}", numbers.next()?)));
        // At full speed the Linux peer is done before Wine has started a worker.
        while is_alive(counting.pid()) && steals() == before {
            hold_up_workers(&linux);
        }
        assert_eq!(counting.wait().expect(0).out, "365596\n");
        (steals() != before).then_some(())
    });
}

/// Lets a nodelet's workers run for a twentieth of a short time.
fn hold_up_workers(nodelet: &Running) {
    let workers = descendants(nodelet.pid());
    for (order, millis) in [(Signal::STOP, 95), (Signal::CONT, 5)] {
        workers.iter().for_each(|worker| signal(*worker, order));
        thread::sleep(Duration::from_millis(millis));
    }
}

#[test]
#[ignore = "`make test-windows` builds what it needs"]
fn a_windows_peer_runs_commands_only_with_consent_and_loses_nothing() {
    let grid = Grid::up(&["--peers", "0"]);
    let (mut desk, folder) = (Desk::join(&grid, Desk::ALWAYS), grid.scratch());
    fs::copy(exe("test-task"), folder.join("task.exe"))
        .and(fs::copy(built("test-task"), folder.join("task")))
        .unwrap();
    let covey = |line: &str| run(grid.covey(&[]).args(line.split(' ')).current_dir(folder));
    let await_message = |job: &str, text: &str| {
        grid.await_status(&format!("gridjob {job}"), |status| {
            status["message"].as_str().is_some_and(|it| it.contains(text))
        })
    };
    covey("run --grid --detach --name shell sh -c true").expect(0);
    await_message("shell", "needs Linux");
    covey("run --grid --detach --name first ./task.exe sleep 0 hello").expect(0);
    await_message("first", "needs a sandbox");
    desk.configure("allowUnsandboxed = true");
    desk.await_peer(|status| status["sandbox"] == "Unsandboxed");
    assert_eq!(covey("results first --wait").expect(0).out, "hello on windows/amd64\n");
    let status = desk.command("status");
    assert!(status.contains("no limit in the system, but a check twice a second"), "{status}");

    let sweep = |name: &str, files: &[&str]| {
        fs::create_dir(folder.join(name)).unwrap();
        files.iter().for_each(|file| fs::write(folder.join(name).join(file), file).unwrap());
        covey(&format!("run --grid --detach --name {name} --each {name}/* --output out/{{}} --build task ./task.exe sign {{}} out/{{}}")).expect(0);
    };
    let long = "long ".repeat(45) + "name";
    let odd = ["a b", "é ü 漢", "100% & $x; 'y'", "-rf", "[a] {index}", &long];
    sweep("odd", &odd);
    client(&grid, &["results", "odd", "--wait", "--dir", "back"]).expect(0);
    for name in odd {
        assert_eq!(
            fs::read_to_string(folder.join("back/out/odd").join(name)).unwrap(),
            format!("{name} on windows/amd64")
        );
    }

    covey("run --grid --detach --name many --array 60 ./task.exe sleep 200 {}").expect(0);
    let await_done =
        |least: u64| grid.await_status("gridjob many", |status| status["succeeded"].as_u64() >= Some(least));
    await_done(5);
    desk.command("pause");
    desk.await_peer(|status| status["state"] == "Paused");
    assert!(desk.command("status").contains("with its work frozen"));
    desk.command("resume");
    assert!(await_done(20)["phase"] == "Running");
    desk.kill_and_restart();
    let all = String::from_iter((1..=60).map(|number| format!("{number} on windows/amd64\n")));
    assert_eq!(covey("results many --wait").expect(0).out, all);

    // These wait for a Linux peer. A Windows client then saves each under a name that it can have.
    sweep("foreign", &["nul", "a:b"]);
    await_message("foreign", "cannot exist there");
    let _linux = join_linux(&grid);
    client(&grid, &["results", "foreign", "--wait", "--dir", "escaped"]).expect(0);
    for (name, saved) in [("nul", "%6Eul"), ("a:b", "a%3Ab")] {
        let text = fs::read_to_string(folder.join("escaped/out/foreign").join(saved)).unwrap();
        assert_eq!(text, format!("{name} on linux/amd64"));
    }
    covey("run --grid --detach --name twins --output d sh -c mkdir${IFS}d;echo>d/a;date>d/A").expect(0);
    client(&grid, &["results", "twins", "--wait", "--dir", "twins"]);
    assert_eq!(folder.join("twins/d").read_dir().unwrap().count(), 2);

    desk.command("leave");
    desk.nodelet.wait().expect(0);
    assert!(!grid.ask("get peers").contains("desk"));
}

#[test]
#[ignore = "`make test-windows` builds what it needs"]
fn a_session_counts_as_in_use_until_it_has_been_idle() {
    let grid = Grid::up(&["--peers", "0"]);
    let desk = Desk::join(&grid, "signals = [\"desktop\", \"terminals\"]\nidleAfter = \"1000d\"");
    desk.await_peer(|status| status["reason"] == "OwnerActive");
    let config = "signals = [\"desktop\"]\nidleAfter = \"1s\"";
    covey_store::folder::write_private(&desk.folder().join("config.toml"), config.as_bytes()).unwrap();
    desk.await_peer(|status| status["state"] == "Ready");
    assert!(desk.command("status").contains("desktop: works"));
}

#[test]
#[ignore = "`make test-windows` builds what it needs"]
fn a_service_runs_the_nodelet_until_the_machine_leaves() {
    let grid = Grid::up(&["--peers", "0"]);
    // A Wine of its own, since the service is installed into it.
    let (prefix, shared) = (grid.scratch().join("wine"), PathBuf::from(env::var_os("WINEPREFIX").unwrap()));
    fs::create_dir(&prefix).unwrap();
    let parts = ["dosdevices", "drive_c", "system.reg", "user.reg", "userdef.reg", ".update-timestamp"];
    run(Command::new("cp").arg("-a").args(parts.map(|name| shared.join(name))).arg(&prefix)).expect(0);
    let _server = WineServer::start(&prefix);
    let covey = |args: &[&str]| {
        run(wine("covey", grid.scratch(), args).args(["--dir", "desk"]).env("WINEPREFIX", &prefix))
    };
    fs::create_dir(grid.scratch().join("desk")).unwrap();
    fs::write(grid.scratch().join("desk/config.toml"), "signals = [\"desktop\"]\nidleAfter = \"1s\"")
        .unwrap();

    let joined = covey(&["join", &grid.token(&[]), "--name", "desk", "--install-service"]);
    assert!(joined.expect(0).err.contains("runs the nodelet"), "{joined:?}");
    grid.await_status("peer desk", |status| status["state"] == "Ready");
    Formula::planted(60, 240, 1).save(grid.scratch(), "f.cnf");
    run(grid.covey(&["solve", "--grid", "f.cnf"]).current_dir(grid.scratch())).expect(10);

    assert_eq!(processes(&prefix, "presence").len(), 1, "{joined:?}");

    covey(&["leave"]).expect(0);
    eventually("the service to end", || processes(&prefix, "nodelet").is_empty().then_some(()));
}

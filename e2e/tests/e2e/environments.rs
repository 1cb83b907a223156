//! What tasks can bring or be lent: images, Python environments and GPUs.

use std::{fs, process::Command};

use covey_e2e::{
    accounts::usage,
    covey,
    desk::{ALWAYS, Desk},
    eventually,
    grid::Grid,
    image::{self, Registry, sh},
    process::{Ran, Running, run},
    skip, skip_uninstalled,
};
use serde_json::json;

const TOOLS: &str =
    "bring /bin/sh /bin/cat /bin/ls /usr/bin/unshare; mkdir etc; echo old | tee etc/word etc/gone";
const SMALL: &str = "disk = \"200Mi\"\n";

/// `flags` is split at its spaces.
fn script(mut command: Command, grid: &Grid, flags: &str, script: &str) -> Ran {
    command.arg("run").args(flags.split(' ')).args(["--", "sh", "-c", script]);
    run(command.current_dir(grid.scratch()).env("XDG_CACHE_HOME", grid.scratch().join("cache")))
}

fn on(grid: &Grid, flags: &str, text: &str) -> Ran {
    script(grid.covey(&[]), grid, &format!("--grid {flags}"), text)
}

#[test]
fn tasks_get_their_images_environments_and_gpus() {
    let Some(registry) = Registry::start() else {
        return skip_uninstalled("images", "they need docker-registry and skopeo");
    };
    let grid = Grid::up(&["--peers", "0", "--allow-registry", &registry.address]);
    let gpus = StandIns::new(&grid);
    let desk = Desk::join(
        &grid,
        "desk",
        &format!("{ALWAYS}{SMALL}"),
        &["--threads", "3"],
        &gpus.variables.each_ref().map(String::as_str),
    );
    if desk.peer["sandbox"] != "Full" {
        return skip("images and GPUs", "this machine has no user namespaces");
    }
    an_image_is_pulled_once_and_shows_nothing_of_the_peer(&grid, &registry);
    an_archive_serves_as_well_and_a_bad_one_is_named(&grid, &registry);
    unused_images_make_room_within_the_disk_cap(&grid, &desk);
    desk.configure(ALWAYS);
    a_virtualenv_works_where_its_folder_is_not(&grid);
    gpus.go_to_one_task_at_a_time_with_the_owners_consent(&grid, &desk);
}

fn an_image_is_pulled_once_and_shows_nothing_of_the_peer(grid: &Grid, registry: &Registry) {
    let archive = grid.scratch().join("tools.tar");
    image::build(
        &archive,
        &["PATH=/bin:/usr/bin", "WORD={x}"],
        &[TOOLS, "mkdir etc; echo new > etc/word; : > etc/.wh.gone"],
    );
    let name = registry.push(&archive, "lab/tools:1");
    let look = "echo $(cat /etc/word) $WORD $(ls /etc /usr/bin); echo {} > out; echo x > /tmp/x
        for forbidden in ': > /etc/word' ': > /new' 'ls /work' 'unshare -m true' 'unshare -R /etc true' 'cat /proc/$PPID/root/etc/passwd'; do
            (eval $forbidden) 2>/dev/null && echo $forbidden; done; true";
    let first = on(grid, &format!("--image {name} --array 4 --output out --name first"), look);
    assert_eq!(first.expect(0).out, "new {x} /etc: word /usr/bin: unshare\n".repeat(4));
    assert_eq!(fs::read_to_string(grid.scratch().join("out/4")).unwrap(), "4\n");
    assert_eq!(["manifests", "blobs"].map(|it| registry.requests(it)), [1, 3]);

    let pin = grid.get("gridjob first")["status"]["images"][&name].take();
    image::build(&archive, &[], &[TOOLS]);
    registry.push(&archive, "lab/tools:1");
    grid.ask("create namespace other");
    let pinned = format!("--image {}/lab/tools@{} -n other", registry.address, pin.as_str().unwrap());
    eventually("the other namespace", || (on(grid, &pinned, "cat /etc/word").out == "new\n").then_some(()));
    assert_eq!(registry.requests("blobs"), 4, "only the config is read again");
    assert_eq!(
        on(grid, &format!("--image {name} --reuse first --array 4 --output out"), look)
            .expect(0)
            .out
            .lines()
            .next(),
        Some("old /etc: gone word /usr/bin: unshare")
    );

    assert!(on(grid, &format!("--image {name}x"), "").expect(1).err.contains("no such image"));
    assert!(on(grid, "--image 127.0.0.1:1/tools", "").expect(1).err.contains("--allow-registry"));
    let missing = run(&mut grid.covey(&["run", "--grid", "--image", &name, "env"]));
    assert!(missing.expect(1).err.contains("has no program"), "{missing:?}");
    assert_eq!(
        script(covey(&[]), grid, &format!("--image {name}"), "cat /etc/word; ls tools.tar").expect(0).out,
        "old\ntools.tar\n"
    );
}

fn an_archive_serves_as_well_and_a_bad_one_is_named(grid: &Grid, registry: &Registry) {
    let converted = tempfile::tempdir().unwrap();
    registry.copy(
        &grid.scratch().join("tools.tar"),
        &format!("oci-archive:{}/oci.tar", converted.path().display()),
    );
    fs::copy(converted.path().join("oci.tar"), grid.scratch().join("oci.tar")).unwrap();
    for flags in ["--grid --image ./tools.tar", "--grid --image oci.tar", "--image oci.tar"] {
        assert_eq!(script(grid.covey(&[]), grid, flags, "cat /etc/gone").expect(0).out, "old\n");
    }
    sh(grid.scratch(), "gzip -k tools.tar; head -c 20000 tools.tar > short.tar");
    assert!(on(grid, "--image tools.tar.gz", "").expect(1).err.contains("compressed"));
    assert!(on(grid, "--image short.tar", "").expect(1).err.contains("cut short"));
}

fn unused_images_make_room_within_the_disk_cap(grid: &Grid, desk: &Desk) {
    for (name, mebibytes) in [("a", 45), ("b", 45), ("c", 110)] {
        // The outer layer is packed again, so that the archive is small and only its content is large.
        let folder = grid.scratch().join(name);
        fs::create_dir(&folder).unwrap();
        sh(
            &folder,
            &format!(
                "tar -xf ../tools.tar; truncate -s {mebibytes}M {name}; tar -rf 0.tar {name}; gzip -1 0.tar; mv 0.tar.gz 0.tar; tar -cf ../{name}.tar *.json 0.tar"
            ),
        );
    }
    for name in ["a", "b"] {
        assert_eq!(
            on(grid, &format!("--image {name}.tar"), &format!("ls /{name}")).expect(0).out,
            format!("/{name}\n")
        );
    }
    on(grid, "--image c.tar --detach --name large", "").expect(0);
    grid.await_status("gridjob large", |it| {
        it["message"].as_str().is_some_and(|it| it.contains("disk cap is 100 MiB"))
    });
    let used = sh(&desk.folder, "du -sm . | cut -f1");
    assert!(used.trim().parse::<u32>().unwrap() < 100, "{used}");
    grid.ask("delete gridjob large");
}

fn a_virtualenv_works_where_its_folder_is_not(grid: &Grid) {
    // The system's Python moves into the environment, and any other is shipped beside it.
    let python = if fs::exists("/usr/bin/python3").unwrap() { "/usr/bin/python3" } else { "python3" };
    let make = "-m venv --without-pip venv; echo 'WORD = 7' > $(echo venv/lib/*/site-packages)/mine.py";
    sh(grid.scratch(), &format!("{python} {make}"));
    let import =
        "python -c 'import mine, decimal, sys; print(mine.WORD, sys.base_prefix.startswith(\"/usr\"))'";
    assert_eq!(on(grid, "--python-env venv", import).expect(0).out, "7 False\n");
    assert!(script(covey(&[]), grid, "--python-env venv", import).expect(0).out.starts_with('7'));
    on(grid, "--input venv", import).expect_error("--python-env");
    on(grid, "--python-env cache", import).expect_error("no virtualenv");
}

/// Files in place of devices, and a script in place of NVIDIA's tool.
struct StandIns {
    variables: [String; 3],
    folder: tempfile::TempDir,
}

impl StandIns {
    fn new(grid: &Grid) -> Self {
        let folder = tempfile::tempdir_in(grid.scratch()).unwrap();
        let files = "for it in nvidiactl nvidia-uvm nvidia0 nvidia1 libcuda.so.1; do echo $it > $it; done";
        sh(
            folder.path(),
            &format!(
                "{files}; printf '#!/bin/sh\\ncat \"${{0%%/*}}/report\"\\n' > nvidia-smi; chmod +x nvidia-smi"
            ),
        );
        let (shown, path) = (folder.path().display(), std::env::var("PATH").unwrap());
        let variables = [
            format!("PATH={shown}:{path}"),
            format!("COVEY_GPU_DEVICES={shown}"),
            format!("LD_LIBRARY_PATH={shown}"),
        ];
        let stand_ins = Self { variables, folder };
        stand_ins.report("");
        stand_ins
    }

    fn report(&self, processes: &str) {
        let gpu = |number, model, mebibytes| {
            format!(
                "<gpu><product_name>{model}</product_name><uuid>GPU-{number}</uuid><minor_number>{number}</minor_number>\
                 <fb_memory_usage><total>{mebibytes} MiB</total></fb_memory_usage><processes>{processes}</processes></gpu>"
            )
        };
        let report = format!(
            "<nvidia_smi_log>{}{}</nvidia_smi_log>",
            gpu(0, "NVIDIA A100", 40960),
            gpu(1, "Tesla T4", 15360)
        );
        covey_store::folder::write_private(&self.folder.path().join("report"), report.as_bytes()).unwrap();
    }

    fn go_to_one_task_at_a_time_with_the_owners_consent(&self, grid: &Grid, desk: &Desk) {
        let look = "echo $CUDA_VISIBLE_DEVICES $(cat /dev/nvidia0 /dev/nvidia1 /dev/nvidiactl ${LD_LIBRARY_PATH##*:}/libcuda.so.1)";
        let waits_for = |name: &str, why: &str| {
            grid.await_status(&format!("gridjob {name}"), |it| {
                it["message"].as_str().is_some_and(|it| it.contains(why))
            })
        };
        on(grid, "--gpu-model h100 --detach --name never", "").expect(0);
        waits_for("never", "allowGpus");
        desk.configure(&format!("{ALWAYS}allowGpus = true"));
        waits_for("never", "The largest GPU is NVIDIA A100, with 40Gi");
        assert_eq!(
            grid.await_status("peer desk", |it| it["gpus"][0].is_string())["gpus"],
            json!(["NVIDIA A100, 40Gi", "Tesla T4, 15Gi"])
        );
        for (flags, expected) in [
            ("--gpus 1", "GPU-1 nvidia1"),
            ("--gpu-memory 24Gi --image tools.tar", "GPU-0 nvidia0"),
            ("--gpus 2", "GPU-1,GPU-0 nvidia0 nvidia1"),
        ] {
            assert_eq!(on(grid, flags, look).expect(0).out, format!("{expected} nvidiactl libcuda.so.1\n"));
        }
        assert_eq!(on(grid, "--cores 1", "cat /dev/nvidia0 /dev/nvidiactl; true").expect(0).out, "");

        on(grid, "--gpu-model t4 --array 2 --detach --name holder", "sleep 999").expect(0);
        grid.await_status("gridjob holder", |it| it["running"] == 1);
        assert_eq!(
            on(grid, "--gpus 1 --array 3", "echo $CUDA_VISIBLE_DEVICES").expect(0).out,
            "GPU-0\n".repeat(3)
        );
        eventually("GPU-hours", || {
            usage(&mut grid.covey(&["usage"])).get("default").filter(|it| it[1] > 0.0).copied()
        });

        desk.configure(
            "signals = [\"terminals\"]\nidleAfter = \"0s\"\nonlyOnMains = false\nallowGpus = true",
        );
        let game = Running::start(Command::new("sleep").arg("999"));
        self.report(&format!("<process_info><pid>{}</pid><type>C</type></process_info>", game.pid()));
        grid.await_status("peer desk", |it| {
            it["message"].as_str().is_some_and(|it| it.contains("using a GPU"))
        });
        self.report("");
        grid.await_status("peer desk", |it| it["state"] == "Ready");

        let mut here = covey(&[]);
        here.envs(self.variables.iter().filter_map(|it| it.split_once('='))).env("CUDA_VISIBLE_DEVICES", "0");
        assert_eq!(
            script(here, grid, "--gpus 1 --array 2 -j 2", "echo $CUDA_VISIBLE_DEVICES").expect(0).out,
            "GPU-0\nGPU-0\n"
        );
    }
}

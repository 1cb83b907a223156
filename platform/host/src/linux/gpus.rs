//! NVIDIA's GPUs: finding them, seeing who uses them, and the driver's files that a task needs.
//!
//! `nvidia-smi` is asked, so that no library of the driver's is loaded into the nodelet.

use std::{
    collections::BTreeMap,
    env, fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::Duration,
};

use covey_proto::{GPU_LIBRARIES, GPU_PROGRAMS};
use serde::Deserialize;

use crate::FoundGpu;

const TOOL: &str = "nvidia-smi";
const TIMEOUT: Duration = Duration::from_secs(20);
/// Names the folder of the device files, if that is not `/dev`.
const DEVICES_VARIABLE: &str = "COVEY_GPU_DEVICES";
/// The devices that every program on any GPU needs.
const CONTROLS: [&str; 3] = ["nvidiactl", "nvidia-uvm", "nvidia-uvm-tools"];
const LIBRARIES: [&str; 5] = ["libcuda.", "libcudadebugger.", "libnvidia-", "libnvcuvid.", "libnvoptix."];
/// A desktop that nobody uses stays below this load.
const BUSY_PERCENT: u64 = 25;

#[derive(Deserialize)]
struct Log {
    #[serde(default)]
    gpu: Vec<Entry>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    product_name: String,
    uuid: String,
    minor_number: String,
    mig_mode: Fields,
    fb_memory_usage: Fields,
    utilization: Fields,
    processes: Processes,
}

type Fields = BTreeMap<String, String>;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Processes {
    process_info: Vec<Fields>,
}

/// The number in a field such as `81559 MiB`.
fn number(fields: &Fields, name: &str) -> Option<u64> {
    fields.get(name)?.split(' ').next()?.parse().ok()
}

/// `is_foreign` tells the processes that are not Covey's.
fn parse(xml: &str, devices: &Path, is_foreign: impl Fn(u64) -> bool) -> Result<Vec<FoundGpu>, String> {
    let log: Log =
        quick_xml::de::from_str(xml).map_err(|error| format!("{TOOL} gives no sound report: {error}"))?;
    let whole =
        log.gpu.into_iter().filter(|it| it.mig_mode.get("current_mig").is_none_or(|mode| mode != "Enabled"));
    let found = whole.filter_map(|it| {
        let of_kind = |is_kind: fn(&str) -> bool| {
            let processes = it
                .processes
                .process_info
                .iter()
                .filter(move |it| it.get("type").is_some_and(|kind| is_kind(kind)));
            processes.filter_map(|it| number(it, "pid"))
        };
        // A desktop and a browser always have the GPU open for graphics, so of those only the load counts.
        let has_own = of_kind(|_| true).any(|pid| !is_foreign(pid));
        let is_loaded = number(&it.utilization, "gpu_util") >= Some(BUSY_PERCENT);
        let own = format!("nvidia{}", it.minor_number.parse::<u32>().ok()?);
        let files = CONTROLS.into_iter().chain([own.as_str()]).map(|name| devices.join(name));
        Some(FoundGpu {
            is_used_by_others: of_kind(|kind| kind == "C").any(&is_foreign) || is_loaded && !has_own,
            devices: files.filter(|it| it.exists()).collect(),
            memory: number(&it.fb_memory_usage, "total").unwrap_or(0).saturating_mul(1 << 20),
            id: it.uuid,
            model: it.product_name,
        })
    });
    Ok(found.collect())
}

/// A process that has ended since, or that is out of sight, does not count.
fn is_foreign(pid: u64) -> bool {
    let parent = |pid: &i32| Some(procfs::process::Process::new(*pid).ok()?.stat().ok()?.ppid);
    let line = Vec::from_iter(std::iter::successors(Some(pid as i32), parent).take(256));
    line.len() > 1 && !line.contains(&(std::process::id() as i32))
}

/// The error says why there are none.
pub async fn find_gpus() -> Result<Vec<FoundGpu>, String> {
    let devices = env::var_os(DEVICES_VARIABLE).map_or("/dev".into(), PathBuf::from);
    let ask = async |program: &str, args: [&str; 2]| {
        let output =
            tokio::process::Command::new(program).args(args).stdin(Stdio::null()).kill_on_drop(true).output();
        let output =
            tokio::time::timeout(TIMEOUT, output).await.map_err(|_| format!("{program} does not answer"))?;
        output.map_err(|error| format!("cannot run {program}: {error}"))
    };
    let output = ask(TOOL, ["-q", "-x"]).await?;
    let text = String::from_utf8_lossy(&output.stdout);
    if !output.status.success() {
        return Err(format!("{TOOL} fails: {}", text.lines().next().unwrap_or_default()));
    }
    // The first CUDA program on a machine makes this device, which it cannot do in a sandbox.
    if !devices.join(CONTROLS[1]).exists() {
        ask("nvidia-modprobe", ["-u", "-c=0"]).await.ok();
    }
    parse(&text, &devices, is_foreign)
}

/// The driver's libraries and its tool: where a task is to see each, and where it is.
pub fn driver_files() -> BTreeMap<String, String> {
    let listed = Command::new("/sbin/ldconfig").arg("-p").output().map(|it| it.stdout).unwrap_or_default();
    let listed = String::from_utf8_lossy(&listed);
    let cached = listed
        .lines()
        .filter(|line| line.contains("64"))
        .filter_map(|line| Some(line.split_once("=> ")?.1.into()));
    let folders = |variable| Vec::from_iter(env::split_paths(&env::var_os(variable).unwrap_or_default()));
    let own =
        folders("LD_LIBRARY_PATH").into_iter().flat_map(fs::read_dir).flatten().flatten().map(|it| it.path());
    let libraries = own.chain(cached).filter(|path: &PathBuf| {
        path.file_name().is_some_and(|name| {
            LIBRARIES.iter().any(|start| name.as_encoded_bytes().starts_with(start.as_bytes()))
        })
    });
    let tool = folders("PATH").into_iter().map(|folder| folder.join(TOOL)).find(|it| it.is_file());
    let all =
        Vec::from_iter(libraries.map(|it| (GPU_LIBRARIES, it)).chain(tool.map(|it| (GPU_PROGRAMS, it))));
    let entry = |(folder, path): (&str, PathBuf)| {
        Some((
            format!("{folder}/{}", path.file_name()?.to_str()?),
            path.canonicalize().ok()?.to_str()?.into(),
        ))
    };
    // The first of a name counts, as it does for the loader.
    all.into_iter().rev().filter_map(entry).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_foreign_computation_or_a_load_that_is_not_ours_shows_the_owner() {
        for (processes, load, is_used) in [
            ("", 0, false),
            ("G 1,C+G 1", 5, false),
            ("G 1", 90, true),
            ("C 1", 0, true),
            ("G 1,C 2", 99, false),
            ("C 2,C 1", 99, true),
        ] {
            let process =
                |(kind, pid)| format!("<process_info><pid>{pid}</pid><type>{kind}</type></process_info>");
            let processes =
                String::from_iter(processes.split(',').filter_map(|it| it.split_once(' ')).map(process));
            let xml = format!(
                "<nvidia_smi_log><gpu id='0'><product_name>T4</product_name><minor_number>3</minor_number>\
                 <fb_memory_usage><total>15360 MiB</total></fb_memory_usage>\
                 <utilization><gpu_util>{load} %</gpu_util></utilization><processes>{processes}</processes></gpu></nvidia_smi_log>"
            );
            let [gpu] = &parse(&xml, "/none".as_ref(), |pid| pid == 1).unwrap()[..] else { panic!("{xml}") };
            assert_eq!((&*gpu.model, gpu.memory, gpu.is_used_by_others), ("T4", 15 << 30, is_used), "{xml}");
        }
    }
}

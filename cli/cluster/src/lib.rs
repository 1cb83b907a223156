//! A Kubernetes control plane made of child processes, with no root and no containers.
//!
//! Everything lives in one private folder. Its `cluster.json` names the ports and the processes, so
//! a later command can find what runs, start what is missing, and stop it all.

mod etcd;
mod kubernetes;
mod pki;
mod process;
mod release;
mod tool;
pub mod tools;

use std::{
    ffi::OsString,
    fs::{self, File},
    io,
    net::{Ipv4Addr, TcpListener},
    path::{Path, PathBuf},
    process::Command,
};

use covey_link::download::DownloadError;
use covey_store::{
    folder,
    record::{self, Record},
};
use serde::{Deserialize, Serialize};

use crate::process::Process;

#[derive(Debug, thiserror::Error)]
pub enum ClusterError {
    #[error("another `covey up` or `covey down` is working on {0}")]
    Busy(String),
    #[error("{name} has stopped. The end of {log}:\n{tail}")]
    Stopped { name: String, log: String, tail: String },
    #[error("cannot install {tool} from conda-forge; put it on PATH instead:\n{output}")]
    Conda { tool: &'static str, output: String },
    #[error("cannot download {url}: {error}; set COVEY_MIRROR, or put {} {} on PATH", tool.name(), tool.version())]
    Download { tool: tool::Tool, url: String, error: DownloadError },
    #[error("cannot make certificates: {0}")]
    Pki(#[from] rcgen::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct State {
    etcd_port: u16,
    etcd_peer_port: u16,
    api_port: u16,
    /// Joined machines remember it, so it changes only when the user asks.
    hub_port: u16,
    /// In the order in which they must start.
    processes: Vec<Process>,
}

impl Record for State {
    const VERSION: u32 = 2;
    const REMEDY: &str =
        "stop the cluster's processes and remove it, and `covey up` takes new ports for the same data";
}

/// The folder of a local cluster, locked while this is open.
pub struct Cluster {
    folder: PathBuf,
    state: State,
    _lock: File,
}

impl Cluster {
    pub fn default_folder() -> io::Result<PathBuf> {
        Ok(covey_store::folder::state_home()?.join("cluster"))
    }

    pub fn exists(folder: &Path) -> bool {
        folder.join("cluster.json").exists()
    }

    pub fn kubeconfig_in(folder: &Path) -> PathBuf {
        folder.join("kubeconfig")
    }

    /// Opens the cluster in `folder`, or makes one. Starts nothing.
    pub fn open(folder: &Path) -> Result<Self, ClusterError> {
        folder::create_private(&folder.join("logs"))?;
        let folder = folder.canonicalize()?;
        let lock = folder::try_lock(&folder.join("lock"))?;
        let lock = lock.ok_or_else(|| ClusterError::Busy(folder.display().to_string()))?;
        let state = match record::load(&folder.join("cluster.json"))? {
            Some(state) => state,
            None => {
                let [etcd_port, etcd_peer_port, api_port, hub_port] = free_ports()?;
                State { etcd_port, etcd_peer_port, api_port, hub_port, processes: Vec::new() }
            }
        };
        let cluster = Self { folder, state, _lock: lock };
        cluster.save()?;
        Ok(cluster)
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn hub_port(&self) -> u16 {
        self.state.hub_port
    }

    pub fn set_hub_port(&mut self, port: u16) -> io::Result<()> {
        self.state.hub_port = port;
        self.save()
    }

    /// The names of the processes that run.
    pub fn running(&self) -> Vec<String> {
        self.state
            .processes
            .iter()
            .filter(|process| process.is_alive())
            .map(|process| process.name.clone())
            .collect()
    }

    /// Whether `name` runs with exactly these arguments.
    pub fn runs(&self, name: &str, args: &[OsString]) -> bool {
        self.state
            .processes
            .iter()
            .any(|process| process.name == name && process.has_args(args) && process.is_alive())
    }

    /// Whether `name`, alive or not, was last started with this argument.
    pub fn was_started_with(&self, name: &str, arg: &OsString) -> bool {
        self.state.processes.iter().any(|process| process.name == name && process.has_arg(arg))
    }

    /// Starts `name` in the background, unless it already runs with these arguments.
    pub fn ensure(&mut self, name: &str, program: &Path, args: &[OsString]) -> Result<(), ClusterError> {
        self.ensure_command(name, Command::new(program), args)
    }

    fn ensure_command(
        &mut self,
        name: &str,
        command: Command,
        args: &[OsString],
    ) -> Result<(), ClusterError> {
        if self.runs(name, args) {
            return Ok(());
        }
        let position = self.state.processes.iter().position(|process| process.name == name);
        self.stop(name)?;
        let process = Process::start(name, command, args, &self.folder, &self.log(name))?;
        self.state.processes.insert(position.unwrap_or(self.state.processes.len()), process);
        Ok(self.save()?)
    }

    /// Fails, with the end of its log, if `name` does not run.
    pub fn require(&self, name: &str) -> Result<(), ClusterError> {
        if self.running().iter().any(|running| running == name) {
            return Ok(());
        }
        let log = self.log(name);
        let text = String::from_utf8_lossy(&fs::read(&log).unwrap_or_default()).into_owned();
        let lines: Vec<_> = text.lines().collect();
        let tail = lines[lines.len().saturating_sub(5)..].join("\n");
        Err(ClusterError::Stopped { name: name.into(), log: log.display().to_string(), tail })
    }

    pub fn stop(&mut self, name: &str) -> io::Result<()> {
        self.state.processes.iter().filter(|process| process.name == name).try_for_each(Process::stop)?;
        self.state.processes.retain(|process| process.name != name);
        self.save()
    }

    /// Stops the processes in the reverse order of their start. The API server would hang if etcd stopped before it.
    pub fn stop_all(&mut self) -> io::Result<()> {
        while let Some(name) = self.state.processes.last().map(|process| process.name.clone()) {
            self.stop(&name)?;
        }
        Ok(())
    }

    fn log(&self, name: &str) -> PathBuf {
        self.folder.join("logs").join(format!("{name}.log"))
    }

    fn save(&self) -> io::Result<()> {
        record::save(&self.folder.join("cluster.json"), &self.state)
    }
}

fn is_free(port: u16) -> bool {
    TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok()
}

/// Four free ports in a row. They lie below the kernel's range of ephemeral ports, so that no outgoing connection
/// takes one while the cluster is down.
fn free_ports() -> io::Result<[u16; 4]> {
    let mut candidates =
        (0..100).map(|_| fastrand::u16(20_000..32_000)).map(|first| [0, 1, 2, 3].map(|n| first + n));
    candidates
        .find(|ports| ports.iter().copied().all(is_free))
        .ok_or_else(|| io::Error::other("no free port on loopback"))
}

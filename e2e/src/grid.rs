//! A grid of a test's own: `covey up` in a scratch folder, driven through the real kubectl.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::mpsc,
    thread,
};

use covey_cluster::{
    Cluster,
    tools::{Tool, Toolbox},
};
use kube::{Client, Config, config::Kubeconfig, core::Request};
use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    eventually,
    formula::Formula,
    process::{Ran, Running, feed, is_alive, run, signal, stat},
};

pub struct Grid {
    scratch: TempDir,
    kubectl: PathBuf,
}

impl Grid {
    pub fn up(args: &[&str]) -> Self {
        let grid = Self::down();
        grid.in_folder("up", args).expect(0);
        grid
    }

    /// Kubernetes with nothing of Covey in it.
    pub fn bare() -> Self {
        let (grid, toolbox) = (Self::down(), Toolbox::from_environment().unwrap());
        let mut cluster = Cluster::open(&grid.folder()).unwrap();
        cluster.start_api_server(&toolbox).unwrap();
        eventually("Kubernetes", || {
            (run(&mut grid.kubectl("get namespace kube-public")).code == Some(0)).then_some(())
        });
        cluster.start_controller_manager(&toolbox).unwrap();
        drop(cluster);
        grid
    }

    /// A scratch folder in which nothing runs yet.
    pub fn down() -> Self {
        let kubectl = Toolbox::from_environment().unwrap().find(Tool::Kubectl).unwrap();
        // Users' folders have such characters too.
        Self { scratch: TempDir::with_prefix("covey grid, é ").unwrap(), kubectl }
    }

    pub fn scratch(&self) -> &Path {
        self.scratch.path()
    }

    pub fn folder(&self) -> PathBuf {
        self.scratch().join("cluster")
    }

    /// Runs `covey up` or `covey down` on this grid's folder.
    pub fn in_folder(&self, command: &str, args: &[&str]) -> Ran {
        run(crate::covey(&[command]).args(args).arg("--dir").arg(self.folder()))
    }

    /// What `covey up` recorded.
    pub fn record(&self) -> Value {
        serde_json::from_slice(&fs::read(self.folder().join("cluster.json")).unwrap()).unwrap()
    }

    pub fn process(&self, name: &str) -> Value {
        self.record()["processes"]
            .as_array()
            .unwrap()
            .iter()
            .find(|process| process["name"] == name)
            .unwrap()
            .clone()
    }

    pub fn pid(&self, name: &str) -> u32 {
        self.process(name)["pid"].as_u64().unwrap() as u32
    }

    pub fn covey(&self, args: &[&str]) -> Command {
        let mut command = crate::covey(args);
        command.env("KUBECONFIG", self.folder().join("kubeconfig"));
        command
    }

    /// Writes a kubeconfig for another user, and returns its path.
    pub fn kubeconfig(&self, name: &str, namespace: &str, credentials: Value) -> PathBuf {
        let mut config: Value =
            serde_json::from_slice(&fs::read(self.folder().join("kubeconfig")).unwrap()).unwrap();
        config["users"][0]["user"] = credentials;
        config["contexts"][0]["context"]["namespace"] = namespace.into();
        fs::write(self.scratch().join(name), config.to_string()).unwrap();
        self.scratch().join(name)
    }

    /// The same for a service account.
    pub fn account(&self, namespace: &str, name: &str) -> PathBuf {
        let token = self.ask(&format!("-n {namespace} create token {name}"));
        self.kubeconfig(name, namespace, json!({"token": token.trim()}))
    }

    /// `line` is split at its spaces.
    pub fn kubectl(&self, line: &str) -> Command {
        let mut command = Command::new(&self.kubectl);
        command
            .env("KUBECONFIG", self.folder().join("kubeconfig"))
            .env("KUBECACHEDIR", self.scratch().join("kubectl"));
        command.args(line.split(' ')).current_dir(crate::repository());
        command
    }

    /// Runs kubectl, which must succeed, and returns its output.
    #[track_caller]
    pub fn ask(&self, line: &str) -> String {
        run(&mut self.kubectl(line)).expect(0).out.clone()
    }

    pub fn get(&self, object: &str) -> Value {
        serde_json::from_str(&self.ask(&format!("get {object} -o json"))).unwrap()
    }

    pub fn create(&self, kind: &str, name: &str, spec: Value) -> Ran {
        let object =
            json!({"apiVersion": "covey.grid/v1", "kind": kind, "metadata": {"name": name}, "spec": spec});
        feed(&mut self.kubectl("create -f -"), object.to_string())
    }

    pub fn create_job(&self, name: &str, spec: Value) -> Ran {
        self.create("SatJob", name, spec)
    }

    #[track_caller]
    pub fn submit(&self, name: &str, formula: &Formula, mut spec: Value) {
        spec["formula"] = json!({"inline": formula.text()});
        self.create_job(name, spec).expect(0);
    }

    #[track_caller]
    pub fn patch(&self, object: &str, spec: Value) {
        self.ask(&format!("patch {object} --type merge -p {}", json!({"spec": spec})));
    }

    /// Returns a reader of the status of `KIND NAME [-n NAMESPACE]`. It is for polling, since kubectl takes 0.1 s of a core to start.
    pub fn status_reader(&self) -> impl Fn(&str) -> Option<Value> + use<> {
        let file = Kubeconfig::read_from(self.folder().join("kubeconfig")).unwrap();
        let ((ask, requests), (answer, answers)) = (mpsc::channel(), mpsc::channel());
        // On a thread of its own, since the caller may be inside a runtime.
        thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            let mut config =
                runtime.block_on(Config::from_custom_kubeconfig(file, &Default::default())).unwrap();
            config.proxy_url = None;
            let client = runtime.block_on(async { Client::try_from(config) }).unwrap();
            requests
                .iter()
                .try_for_each(|it| answer.send(runtime.block_on(client.request::<Value>(it)).ok()))
                .ok();
        });
        move |object| {
            let (kind, name, namespace) = match Vec::from_iter(object.split(' '))[..] {
                [kind, name] => (kind, name, "default"),
                [kind, name, "-n", namespace] => (kind, name, namespace),
                _ => panic!("{object:?} names no object"),
            };
            let is_namespaced = ["satjob", "gridjob", "module", "isolationconstraint"].contains(&kind);
            let scope = if is_namespaced { format!("namespaces/{namespace}/") } else { String::new() };
            let request =
                Request::new(format!("/apis/covey.grid/v1/{scope}{kind}s")).get(name, &Default::default());
            ask.send(request.unwrap()).unwrap();
            Some(answers.recv().unwrap()?["status"].take())
        }
    }

    /// Waits until an object's status passes `test`, and returns that status.
    #[track_caller]
    pub fn await_status(&self, object: &str, test: impl Fn(&Value) -> bool) -> Value {
        let status = self.status_reader();
        eventually(object, || status(object).filter(&test))
    }

    #[track_caller]
    pub fn await_job(&self, name: &str, test: impl Fn(&Value) -> bool) -> Value {
        self.await_status(&format!("satjob {name}"), test)
    }

    /// Waits for a reason, and returns the message that comes with it.
    #[track_caller]
    pub fn await_reason(&self, name: &str, reason: &str) -> String {
        self.await_job(name, |status| status["reason"] == reason)["message"].as_str().unwrap().into()
    }

    /// The command of another replica, with the flags of the one that `covey up` started.
    pub fn replica_command(&self) -> Command {
        let flags = self.process("control-plane")["args"].take();
        let flags = flags.as_array().unwrap().iter().map(|flag| flag.as_str().unwrap());
        let mut command = crate::covey(&[]);
        command.args(flags.filter(|flag| !flag.starts_with("--listen") && !flag.starts_with("--advertise")));
        command.arg("--listen=127.0.0.1:0").current_dir(self.folder());
        command
    }

    pub fn hub_addresses(&self) -> Vec<String> {
        self.ask("-n kube-public get configmap covey-hub -o jsonpath={.data.addresses}")
            .split(',')
            .map(Into::into)
            .collect()
    }

    /// Starts a replica, and returns it with its address once peers have been told of it.
    pub fn add_replica(&self, command: &mut Command) -> (Running, String) {
        let (before, replica) = (self.hub_addresses(), Running::start(command));
        (
            replica,
            eventually("a replica", || {
                self.hub_addresses().into_iter().find(|address| !before.contains(address))
            }),
        )
    }

    /// Kills one of the processes that `covey up` started, and waits until it is dead.
    pub fn kill(&self, name: &str) {
        let pid = self.pid(name);
        signal(pid, Signal::KILL);
        // Its ports are free only once its other threads have gone too.
        eventually(name, || stat(pid).is_none_or(|it| !is_alive(pid) && it.num_threads == 1).then_some(()));
    }

    /// Starts the nodelet of a machine that has joined.
    pub fn restart_nodelet(&self, name: &str) -> Running {
        Running::start(crate::covey(&["nodelet", "--dir"]).arg(self.scratch().join(name)))
    }

    pub fn token(&self, args: &[&str]) -> String {
        run(self.covey(&["token", "create"]).args(args)).expect(0).out.strip_suffix('\n').unwrap().into()
    }

    /// `covey join` as on a desktop, which has no kubeconfig.
    pub fn join_command(&self, token: &str, name: &str) -> Command {
        let mut command =
            crate::covey(&["join", token, "--name", name, "--threads", "1", "--dedicated", "--dir"]);
        command.arg(self.scratch().join(name)).env_remove("KUBECONFIG");
        command
    }

    /// Joins a nodelet of one thread, and waits until it is ready.
    pub fn join(&self, name: &str) -> Running {
        let nodelet = Running::start(&mut self.join_command(&self.token(&[]), name));
        self.await_status(&format!("peer {name}"), |status| status["state"] == "Ready");
        nodelet
    }
}

impl Drop for Grid {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = fs::read_to_string(self.folder().join("logs/control-plane.log"));
            eprintln!("The control plane's log:\n{}", log.unwrap_or_default());
        }
        self.in_folder("down", &[]);
    }
}

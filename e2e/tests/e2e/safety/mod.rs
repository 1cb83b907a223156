//! Under default settings there is no wrong result, no lost file and no hang.

mod attempts;
mod blame;
mod damage;
mod defaults;
mod hangs;
mod meaning;
mod outputs;
mod shares;

use std::{
    fs,
    panic::{AssertUnwindSafe, catch_unwind},
    path::{Path, PathBuf},
    process::Command,
};

use covey_e2e::{
    covey,
    grid::Grid,
    process::{Ran, run},
};
use serde_json::Value;
use tempfile::TempDir;

/// A user's folder, with a cache of its own.
struct Folder(TempDir);

impl Folder {
    fn with(files: &[(&str, &str)]) -> Self {
        let folder = Self(TempDir::new().unwrap());
        files.iter().for_each(|(name, text)| folder.write(name, text));
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    #[track_caller]
    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    /// `line` is split at its spaces.
    fn command(&self, line: &str) -> Command {
        let mut command = covey(&Vec::from_iter(line.split(' ')));
        command.current_dir(self.0.path()).env("XDG_CACHE_HOME", self.path(".cache"));
        command
    }

    fn covey(&self, line: &str) -> Ran {
        run(&mut self.command(line))
    }

    /// For a line that ends where a script follows.
    fn script(&self, line: &str, script: &str) -> Ran {
        run(self.command(line).args(["--", "sh", "-c", script]))
    }

    fn on(&self, grid: &Grid, line: &str) -> Command {
        let mut command = self.command(line);
        command.env("KUBECONFIG", grid.folder().join("kubeconfig"));
        command
    }
}

/// Every file in a folder and below it, in order.
fn files_in(folder: &Path) -> Vec<PathBuf> {
    let mut entries = Vec::from_iter(folder.read_dir().into_iter().flatten().flatten().map(|it| it.path()));
    entries.sort();
    entries.into_iter().flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect()
}

fn flip_last_byte(path: &Path) {
    let mut bytes = fs::read(path).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(path, bytes).unwrap();
}

fn says(status: &Value, text: &str) -> bool {
    status.to_string().contains(text)
}

type Case = (&'static str, fn(&Grid));

/// Runs the cases in turn on one grid, since starting Kubernetes takes longer than most of them.
/// Each starts with no job and no peer, and one that fails does not stop the others.
fn on_one_grid(cases: &[Case]) {
    let grid = Grid::up(&["--peers", "0"]);
    let failed = cases.iter().filter(|(_, case)| {
        let has_failed = catch_unwind(AssertUnwindSafe(|| case(&grid))).is_err();
        grid.ask("delete satjobs,gridjobs,peeroperations,peers --all --all-namespaces");
        has_failed
    });
    let failed = Vec::from_iter(failed.map(|(name, _)| name));
    assert!(failed.is_empty(), "these cases failed: {failed:?}");
}

/// Pairs each function with its name.
macro_rules! cases {
    ($($case:ident),+ $(,)?) => { &[$((stringify!($case), $case)),+] };
}
use cases;

//! Finding Kubernetes's programs: on PATH, in the cache, from conda-forge or Debian, or else from their makers.

use std::{
    env,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    process::Command,
};

use covey_store::folder;

pub use crate::tool::Tool;
use crate::{ClusterError, etcd, release};

pub struct Toolbox {
    pub path: Vec<PathBuf>,
    pub cache: PathBuf,
    /// Stands in for the makers' sites: `https://host/file` is fetched from `MIRROR/host/file`.
    pub mirror: Option<String>,
}

impl Toolbox {
    pub fn from_environment() -> io::Result<Self> {
        Ok(Self {
            path: env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect(),
            cache: folder::cache_home()?.join("tools"),
            mirror: env::var("COVEY_MIRROR").ok().filter(|mirror| !mirror.is_empty()),
        })
    }

    /// Returns the tool's absolute path, after installing it if need be.
    pub fn find(&self, tool: Tool) -> Result<PathBuf, ClusterError> {
        if let Some(found) = self.on_path(tool.name()).filter(|it| tool != Tool::Etcd || etcd::is_safe(it)) {
            return Ok(found);
        }
        // A tool gets this path only once it is fully installed, so a broken install is never used.
        let cached = self.cache.join(format!("{}-{}", tool.name(), tool.version())).join(tool.name());
        if !covey_platform::programs::is_program(&cached) {
            folder::create_private(cached.parent().unwrap_or(&self.cache))?;
            let lock = File::create(self.cache.join("lock"))?;
            lock.lock()?;
            if !covey_platform::programs::is_program(&cached) {
                self.install(tool, &cached)?;
            }
        }
        Ok(cached)
    }

    fn install(&self, tool: Tool, cached: &Path) -> Result<(), ClusterError> {
        let conda = ["micromamba", "mamba", "conda"].into_iter().find_map(|name| self.on_path(name));
        eprintln!("Installing {} {} in {}", tool.name(), tool.version(), self.cache.display());
        if tool == Tool::Etcd
            && self.on_path("apt-get").is_some()
            && etcd::install_from_debian(cached).is_ok()
        {
            return Ok(());
        }
        let Some((conda, package)) = conda.zip(tool.conda_package()) else {
            return release::install(tool, self.mirror.as_deref(), cached);
        };

        let package = format!("{package}={}", tool.version());
        let prefix = self.cache.join("conda").join(package.replace('=', "-"));
        let (program, whole) = (prefix.join("bin").join(tool.name()), prefix.join("installed"));
        if !whole.exists() || !covey_platform::programs::is_program(&program) {
            fs::remove_dir_all(&prefix).ok();
            let mut command = Command::new(conda);
            command.args([
                "create",
                "--yes",
                "--quiet",
                "--override-channels",
                "--channel",
                "conda-forge",
                "--prefix",
            ]);
            let output = command.arg(&prefix).arg(package).output()?;
            if !output.status.success() || !covey_platform::programs::is_program(&program) {
                let output = String::from_utf8_lossy(&output.stderr).trim().into();
                return Err(ClusterError::Conda { tool: tool.name(), output });
            }
            File::create(whole)?;
        }
        fs::remove_file(cached).ok();
        Ok(covey_platform::files::symlink(program.as_os_str().as_encoded_bytes(), cached)?)
    }

    fn on_path(&self, name: &str) -> Option<PathBuf> {
        let found = self
            .path
            .iter()
            .map(|folder| folder.join(name))
            .find(|path| covey_platform::programs::is_program(path))?;
        std::path::absolute(found).ok()
    }
}

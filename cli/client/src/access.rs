//! Finding the user's cluster, as kubectl does.

use std::{
    env,
    ffi::OsString,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use covey_cluster::Cluster;
use kube::{Client, Config, config::Kubeconfig};

use crate::{kubeconfig, transport};

/// Even under a shorter timeout, a cluster has this long to answer before it counts as out of reach.
pub const MIN_CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

// The flags that choose a cluster and a namespace. A doc comment here would end up in `--help`.
#[derive(clap::Args)]
#[group(id = "cluster")]
#[command(next_help_heading = "Cluster")]
pub struct Access {
    /// By default $KUBECONFIG, then ~/.kube/config, then the one that `covey up` wrote in its default folder
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// The namespace
    #[arg(long, short, value_name = "NAME")]
    pub namespace: Option<String>,
}

impl Access {
    pub fn through(kubeconfig: PathBuf) -> Self {
        Self { kubeconfig: Some(kubeconfig), context: None, namespace: None }
    }

    /// Fixes the kubeconfig's current context, so that a later `kubectl config use-context` has no effect.
    pub fn pinned(self) -> Self {
        let config = self.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from);
        Self { context: self.context.or(config.ok().and_then(|it| it.current_context)), ..self }
    }

    /// The flags with which another `covey` process reaches the same cluster.
    pub fn flags(&self) -> Vec<OsString> {
        let kubeconfig = self.kubeconfig.iter().flat_map(|path| ["--kubeconfig".into(), path.into()]);
        kubeconfig.chain(self.context.iter().map(|name| format!("--context={name}").into())).collect()
    }

    pub async fn client(&self) -> Result<Client> {
        self.client_in(None).await
    }

    /// A client whose default namespace is that of `--namespace`, or else this one, or else the kubeconfig's.
    pub async fn client_in(&self, namespace: Option<String>) -> Result<Client> {
        let mut config = self.config()?;
        config.connect_timeout = Some(Duration::from_secs(10));
        config.default_namespace = self.namespace.clone().or(namespace).unwrap_or(config.default_namespace);
        transport::connect(config).await
    }

    /// The API server as `host:port`, if it speaks TLS. One that does not, such as `kubectl proxy`, may ask for no credentials.
    pub fn secure_server(&self) -> Option<String> {
        let url = Some(self.config().ok()?.cluster_url).filter(|url| url.scheme_str() == Some("https"))?;
        Some(format!("{}:{}", url.host()?, url.port_u16().unwrap_or(443)))
    }

    fn config(&self) -> Result<Config> {
        let usual = env::home_dir().is_some_and(|home| home.join(".kube/config").exists())
            || env::var_os("KUBECONFIG").is_some_and(|paths| !paths.is_empty());
        Ok(match &self.kubeconfig {
            Some(path) => self.read(path)?,
            None if usual => {
                let file = Kubeconfig::read().map_err(Into::into);
                file.and_then(|file| kubeconfig::resolve(file, self.context.as_ref()))
                    .context("cannot use the kubeconfig")?
            }
            None if env::var_os("KUBERNETES_SERVICE_HOST").is_some() => Config::incluster()?,
            None => {
                let local =
                    Some(Cluster::kubeconfig_in(&Cluster::default_folder()?)).filter(|path| path.exists());
                self.read(
                    &local.context(
                        "there is no kubeconfig: set KUBECONFIG, or start a cluster with `covey up`",
                    )?,
                )?
            }
        })
    }

    fn read(&self, path: &Path) -> Result<Config> {
        let config = || kubeconfig::resolve(Kubeconfig::read_from(path)?, self.context.as_ref());
        config().with_context(|| format!("cannot use the kubeconfig {}", path.display()))
    }
}

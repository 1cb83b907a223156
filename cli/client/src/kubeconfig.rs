//! Turning a kubeconfig's context into the settings of a client.
//!
//! kube's own loader also reads `HTTPS_PROXY` and `NO_PROXY`, by other rules than kubectl, and fails on values that
//! kubectl takes. It cannot be told not to.

use anyhow::{Context, Result, bail};
use covey_link::proxy::{Proxies, Proxy};
use kube::{
    Config,
    config::{ExecAuthCluster, Kubeconfig},
};
use rustls::pki_types::{CertificateDer, pem::PemObject};

/// Without `context` it is the current one.
pub(crate) fn resolve(file: Kubeconfig, context: Option<&String>) -> Result<Config> {
    let name =
        context.or(file.current_context.as_ref()).context("it has no current context: give --context")?;
    let context = file.contexts.iter().find(|it| it.name == *name).and_then(|it| it.context.as_ref());
    let context = context.with_context(|| format!("it has no context {name:?}"))?;
    let cluster =
        file.clusters.iter().find(|it| it.name == context.cluster).and_then(|it| it.cluster.as_ref());
    let cluster = cluster.with_context(|| format!("it has no cluster {:?}", context.cluster))?;
    // This form of the cluster has its authority loaded, whether that is given inline or as a file.
    let loaded = ExecAuthCluster::try_from(cluster)?;

    let mut config = Config::new(cluster.server.as_ref().context("its cluster has no server")?.parse()?);
    config.default_namespace = context.namespace.clone().unwrap_or(config.default_namespace);
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify.unwrap_or(false);
    config.disable_compression = cluster.disable_compression.unwrap_or(false);
    config.tls_server_name.clone_from(&cluster.tls_server_name);
    if let Some(pem) = &loaded.certificate_authority_data {
        let authorities = CertificateDer::pem_slice_iter(pem).map(|der| der.map(|der| der.to_vec()));
        config.root_cert = Some(authorities.collect::<Result<_, _>>()?);
    }
    let user = file.auth_infos.iter().find(|it| Some(&it.name) == context.user.as_ref());
    config.auth_info = user.and_then(|it| it.auth_info.clone()).unwrap_or_default();
    if let Some(plugin) = config.auth_info.exec.as_mut().filter(|plugin| plugin.provide_cluster_info) {
        plugin.cluster = Some(loaded);
    }
    let proxy = match cluster.proxy_url.as_deref().filter(|url| !url.is_empty()) {
        Some(url) => Some(url.parse::<Proxy>()?),
        None => Proxies::from_environment().choose(&config.cluster_url)?,
    };
    config.proxy_url = proxy.map(|proxy| proxy.uri().clone());
    if config
        .proxy_url
        .iter()
        .map(ToString::to_string)
        .any(|url| url.starts_with("socks") && url.contains('@'))
    {
        bail!("Kubernetes cannot be reached through a SOCKS proxy that needs a password: use an HTTP proxy");
    }
    Ok(config)
}

//! HTTP downloads that are checked against a SHA-256, from allowed hosts only.

use std::{
    io::{self, Read},
    time::Duration,
};

use ring::digest::{Context, SHA256};
use ureq::{
    Agent,
    http::Uri,
    tls::{RootCerts, TlsConfig},
};

use crate::proxy::{BadProxy, Proxies};

const MAX_REDIRECTS: usize = 5;
const MAX_BYTES: u64 = 64 << 30;

#[derive(Debug, thiserror::Error)]
pub enum DownloadError {
    #[error("{0:?} is not an http or https URL")]
    BadUrl(String),
    #[error("the host {0} is not allowed")]
    HostNotAllowed(String),
    #[error("the server answered {0}")]
    Status(u16),
    #[error("the server redirected more than {MAX_REDIRECTS} times")]
    Redirects,
    #[error("the download is larger than the limit of {} GiB", MAX_BYTES >> 30)]
    TooLarge,
    #[error("the download's SHA-256 is {actual}, not {expected}")]
    Checksum { expected: String, actual: String },
    #[error(transparent)]
    Proxy(#[from] BadProxy),
    #[error("{0}")]
    Transfer(#[from] io::Error),
}

impl DownloadError {
    /// Whether trying again later could succeed with nothing changed on this side.
    pub fn is_passing(&self) -> bool {
        matches!(self, Self::Transfer(_) | Self::Status(408 | 429 | 500..))
    }
}

/// Passes the body of `url` to `sink` piece by piece, and then checks it against `sha256`, if given.
///
/// `allows` is asked about each host and port on the way, so a redirect cannot lead elsewhere.
pub fn download(
    url: &str,
    sha256: Option<&str>,
    allows: impl Fn(&str, u16) -> bool,
    mut sink: impl FnMut(&[u8]) -> io::Result<()>,
) -> Result<(), DownloadError> {
    let mut body = open(url, allows)?;
    let (mut hash, mut buffer, mut total) = (Context::new(&SHA256), vec![0; 256 << 10], 0);
    while let count @ 1.. = body.read(&mut buffer)? {
        total += count as u64;
        if total > MAX_BYTES {
            return Err(DownloadError::TooLarge);
        }
        hash.update(&buffer[..count]);
        sink(&buffer[..count])?;
    }
    let actual = hex::encode(hash.finish());
    match sha256 {
        Some(expected) if !expected.eq_ignore_ascii_case(&actual) => {
            Err(DownloadError::Checksum { expected: expected.into(), actual })
        }
        _ => Ok(()),
    }
}

fn open(url: &str, allows: impl Fn(&str, u16) -> bool) -> Result<impl Read, DownloadError> {
    let (agent, mut url) = (agent(), url.to_owned());
    for _ in 0..=MAX_REDIRECTS {
        let bad = || DownloadError::BadUrl(url.clone());
        let uri: Uri = url.parse().map_err(|_| bad())?;
        let (scheme, authority) = uri.scheme_str().zip(uri.authority()).ok_or_else(bad)?;
        let usual_port = match scheme {
            "http" => 80,
            "https" => 443,
            _ => return Err(bad()),
        };
        if !allows(authority.host(), authority.port_u16().unwrap_or(usual_port)) {
            return Err(DownloadError::HostNotAllowed(authority.host().into()));
        }
        let proxy = Proxies::from_environment().choose(&uri)?;
        let proxy = proxy
            .map(|proxy| ureq::Proxy::new(&proxy.uri().to_string()).map_err(|_| BadProxy))
            .transpose()?;
        let response = agent.get(&uri).config().proxy(proxy).build().call().map_err(ureq::Error::into_io)?;
        let location = response.headers().get("location").and_then(|value| value.to_str().ok());
        url = match (response.status().as_u16(), location) {
            (200, _) => return Ok(response.into_body().into_reader()),
            (300..400, Some(to)) if to.contains("://") && !to.starts_with('/') => to.to_owned(),
            (300..400, Some(to)) if to.starts_with("//") => format!("{scheme}:{to}"),
            (300..400, Some(to)) if to.starts_with('/') => format!("{scheme}://{authority}{to}"),
            (300..400, Some(to)) => {
                let folder = uri.path().rsplit_once('/').map_or("", |(folder, _)| folder);
                format!("{scheme}://{authority}{folder}/{to}")
            }
            (status, _) => return Err(DownloadError::Status(status)),
        };
    }
    Err(DownloadError::Redirects)
}

fn agent() -> Agent {
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(crate::crypto());
    let config = Agent::config_builder()
        .tls_config(tls.build())
        .max_redirects(0)
        .http_status_as_error(false)
        .timeout_connect(Some(Duration::from_secs(20)))
        .timeout_recv_response(Some(Duration::from_secs(60)))
        .timeout_recv_body(Some(Duration::from_secs(3600)));
    config.build().into()
}

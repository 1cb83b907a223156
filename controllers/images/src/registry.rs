//! Pulling an image from a registry, without credentials.

use std::{io, net::IpAddr, time::Duration};

use covey_store::BlobStream;
use futures::{StreamExt, TryStreamExt};
use oci_client::{
    Client, Reference,
    client::{ClientConfig, ClientProtocol},
    errors::{OciDistributionError, OciErrorCode},
    manifest::{ImageIndexEntry, OciDescriptor, OciManifest},
    secrets::RegistryAuth,
};

use crate::{Environment, MAX_JSON_BYTES, MAX_LAYERS};

const MAX_BYTES: u64 = 64 << 30;
const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
pub enum PullError {
    /// Trying again may help.
    #[error("{0}")]
    Passing(String),
    #[error("{0}")]
    Final(String),
}

impl From<OciDistributionError> for PullError {
    fn from(error: OciDistributionError) -> Self {
        use OciDistributionError::*;
        match &error {
            RequestError(cause) => {
                let causes = std::iter::successors(Some(cause as &dyn std::error::Error), |it| it.source());
                Self::Passing(causes.last().map(ToString::to_string).unwrap_or_default())
            }
            IoError(_) | ServerError { code: 429 | 500.., .. } => Self::Passing(error.to_string()),
            RegistryError { envelope, .. } if envelope.errors.iter().any(|it| it.code == OciErrorCode::Toomanyrequests) => {
                Self::Passing("the registry has had too many requests".into())
            }
            RegistryError { .. } | ImageManifestNotFoundError(_) | UnauthorizedError { .. } | AuthenticationFailure(_) => Self::Final(
                "the registry has no such image or tag, which is latest by default, or wants a login for it. For a private one, use an archive from `docker save`".into(),
            ),
            _ => Self::Final(error.to_string()),
        }
    }
}

/// The digest of the entry for Linux on this processor. Without one, x86-64 is preferred.
pub(crate) fn choose<'a>(
    entries: &'a [ImageIndexEntry],
    architecture: Option<&str>,
) -> Result<&'a str, String> {
    let find = |wanted: &str| {
        let fits = |it: &&ImageIndexEntry| {
            it.platform
                .as_ref()
                .is_none_or(|it| it.os.to_string() == "linux" && it.architecture.to_string() == wanted)
        };
        entries.iter().find(fits)
    };
    let found = architecture.map_or_else(|| find("amd64").or_else(|| find("arm64")), find);
    found
        .map(|it| it.digest.as_str())
        .ok_or_else(|| format!("it has no build for linux/{}", architecture.unwrap_or("amd64")))
}

pub struct RemoteImage {
    client: Client,
    reference: Reference,
}

/// What an image is made of, before its layers are fetched.
pub struct Description {
    /// Its layers are still missing.
    pub environment: Environment,
    pub layers: Vec<RemoteLayer>,
}

pub struct RemoteLayer(OciDescriptor);

impl RemoteLayer {
    pub fn digest(&self) -> &str {
        &self.0.digest
    }
}

/// Splits HOST:PORT.
fn address(registry: &str) -> (&str, u16) {
    registry
        .rsplit_once(':')
        .and_then(|(host, port)| Some((host, port.parse().ok()?)))
        .unwrap_or((registry, 443))
}

impl RemoteImage {
    /// With `pin`, that digest stands in for the name's tag. Only a registry on this machine is reached without TLS.
    pub fn new(name: &str, pin: Option<&str>) -> Result<Self, String> {
        let reference: Reference = name
            .strip_prefix("docker://")
            .unwrap_or(name)
            .parse()
            .map_err(|error| format!("{error}: write REGISTRY/NAME:TAG, or ./FILE for an archive"))?;
        let host = address(reference.registry()).0;
        let is_local = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        covey_link::install_crypto();
        let config = ClientConfig {
            protocol: if is_local { ClientProtocol::Http } else { ClientProtocol::Https },
            read_timeout: Some(TIMEOUT),
            connect_timeout: Some(TIMEOUT),
            user_agent: "covey",
            ..Default::default()
        };
        let client = Client::try_from(config).map_err(|error| error.to_string())?;
        Ok(Self {
            client,
            reference: pin.map_or(reference.clone(), |pin| reference.clone_with_digest(pin.into())),
        })
    }

    /// Its registry's host and port.
    pub fn registry(&self) -> (&str, u16) {
        address(self.reference.registry())
    }

    pub async fn describe(&self, architecture: Option<&str>) -> Result<Description, PullError> {
        let (mut manifest, digest) =
            self.client.pull_manifest(&self.reference, &RegistryAuth::Anonymous).await?;
        if let OciManifest::ImageIndex(index) = &manifest {
            let chosen = choose(&index.manifests, architecture).map_err(PullError::Final)?;
            let chosen = self.reference.clone_with_digest(chosen.into());
            manifest = self.client.pull_manifest(&chosen, &RegistryAuth::Anonymous).await?.0;
        }
        let OciManifest::Image(manifest) = manifest else {
            return Err(PullError::Final("its indexes are nested".into()));
        };
        let bytes = manifest.layers.iter().fold(0u64, |sum, layer| sum.saturating_add(layer.size as u64));
        if manifest.config.size as u64 > MAX_JSON_BYTES
            || manifest.layers.len() > MAX_LAYERS
            || bytes > MAX_BYTES
        {
            return Err(PullError::Final(format!(
                "the limit is {MAX_LAYERS} layers, and {} GiB",
                MAX_BYTES >> 30
            )));
        }
        let config = self.read(&RemoteLayer(manifest.config)).await?.try_collect::<Vec<_>>().await;
        let config = config.map_err(|error| PullError::Passing(error.to_string()))?.concat();
        let mut environment = Environment::new(&config, Vec::new()).map_err(PullError::Final)?;
        environment.image.digest = digest;
        Ok(Description { environment, layers: manifest.layers.into_iter().map(RemoteLayer).collect() })
    }

    /// The stream ends with an error unless the content has the layer's digest.
    pub async fn read(&self, layer: &RemoteLayer) -> Result<BlobStream, PullError> {
        // By its digest alone, since a manifest may name further addresses on any host.
        let (pieces, mut left) =
            (self.client.pull_blob_stream(&self.reference, layer.digest()).await?, layer.0.size as u64);
        let count = move |piece: io::Result<bytes::Bytes>| {
            let piece = piece?;
            left = left
                .checked_sub(piece.len() as u64)
                .ok_or_else(|| io::Error::other("a layer is longer than its manifest says"))?;
            Ok(piece)
        };
        Ok(pieces.stream.map(count).boxed())
    }
}

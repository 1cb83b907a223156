//! How a control plane reaches the etcd that holds the ledger.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use covey_hub::{EtcdTls, Members};
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, Client,
    api::{ObjectMeta, PostParams},
};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};

pub struct Etcd {
    pub endpoints: Vec<String>,
    pub keys: EtcdKeys,
}

pub enum EtcdKeys {
    Files(EtcdFiles),
    /// The name of the Secret that the chart's etcd mounts. The control plane makes it, since a template that
    /// is rendered without the cluster would make new keys each time.
    Secret(String),
}

/// All are in PEM.
pub struct EtcdFiles {
    pub authority: PathBuf,
    pub certificate: PathBuf,
    pub key: PathBuf,
}

impl EtcdFiles {
    pub fn read(&self) -> Result<EtcdTls> {
        let read = |path: &Path| fs::read(path).with_context(|| path.display().to_string());
        Ok(EtcdTls {
            authority: read(&self.authority)?,
            certificate: read(&self.certificate)?,
            key: read(&self.key)?,
        })
    }
}

impl Etcd {
    pub(super) async fn members(&self, client: &Client, namespace: &str) -> Result<Members> {
        let tls = match &self.keys {
            EtcdKeys::Files(files) => files.read()?,
            EtcdKeys::Secret(name) => {
                self.load_or_make(&Api::namespaced(client.clone(), namespace), name).await?
            }
        };
        Ok(Members::new(&self.endpoints, &tls).await?)
    }

    async fn load_or_make(&self, secrets: &Api<Secret>, name: &str) -> Result<EtcdTls> {
        let fresh = Secret {
            metadata: ObjectMeta { name: Some(name.into()), ..ObjectMeta::default() },
            type_: Some("kubernetes.io/tls".into()),
            string_data: Some(self.make_keys()?),
            ..Secret::default()
        };
        let secret = match secrets.create(&PostParams::default(), &fresh).await {
            Err(kube::Error::Api(status)) if status.is_already_exists() => secrets.get(name).await?,
            created => created?,
        };
        let mut data = secret.data.unwrap_or_default();
        let mut take = |key| {
            Ok::<_, anyhow::Error>(
                data.remove(key).with_context(|| format!("the Secret {name} has no {key}"))?.0,
            )
        };
        Ok(EtcdTls { authority: take("ca.crt")?, certificate: take("tls.crt")?, key: take("tls.key")? })
    }

    /// One certificate serves the members and their clients. The authority's key is kept nowhere.
    fn make_keys(&self) -> Result<BTreeMap<String, String>> {
        let host = |endpoint: &String| {
            let address = endpoint.trim_start_matches("https://");
            address.rsplit_once(':').map_or(address, |(host, _)| host).to_owned()
        };
        let new_key = || KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256);
        let (authority_key, mut authority) = (new_key()?, CertificateParams::default());
        authority.distinguished_name.push(DnType::CommonName, "covey-etcd-ca");
        authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let (key, mut leaf) =
            (new_key()?, CertificateParams::new(Vec::from_iter(self.endpoints.iter().map(host)))?);
        leaf.distinguished_name.push(DnType::CommonName, "covey-etcd");
        leaf.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        let entries = [
            ("ca.crt", authority.self_signed(&authority_key)?.pem()),
            ("tls.crt", leaf.signed_by(&key, &Issuer::new(authority, authority_key))?.pem()),
            ("tls.key", key.serialize_pem()),
        ];
        Ok(entries.into_iter().map(|(name, pem)| (name.into(), pem)).collect())
    }
}

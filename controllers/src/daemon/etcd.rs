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
    api::{ObjectMeta, Patch, PatchParams, PostParams},
};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};

const MAX_MEMBERS: usize = 3;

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
            EtcdKeys::Secret(name) => load_or_make(client, namespace, name).await?,
        };
        Ok(Members::new(&self.endpoints, &tls).await?)
    }

    /// Tells the chart's members that their cluster holds data, so that one without data never founds another.
    pub(super) async fn mark_founded(&self, client: &Client, namespace: &str) -> Result<()> {
        if let EtcdKeys::Secret(name) = &self.keys {
            let mark = Patch::Merge(serde_json::json!({"stringData": {"founded": "true"}}));
            Api::<Secret>::namespaced(client.clone(), namespace)
                .patch(name, &PatchParams::default(), &mark)
                .await?;
        }
        Ok(())
    }
}

async fn load_or_make(client: &Client, namespace: &str, name: &str) -> Result<EtcdTls> {
    let secrets = Api::<Secret>::namespaced(client.clone(), namespace);
    // The Secret outlasts an installation, and the next may have more members.
    let hosts = (0..MAX_MEMBERS).map(|member| format!("{name}-{member}.{name}.{namespace}.svc"));
    let fresh = Secret {
        metadata: ObjectMeta { name: Some(name.into()), ..ObjectMeta::default() },
        type_: Some("kubernetes.io/tls".into()),
        string_data: Some(make_keys(hosts.collect())?),
        ..Secret::default()
    };
    let secret = match secrets.create(&PostParams::default(), &fresh).await {
        Err(kube::Error::Api(status)) if status.is_already_exists() => secrets.get(name).await?,
        created => created?,
    };
    let mut data = secret.data.unwrap_or_default();
    let mut take = |key| {
        Ok::<_, anyhow::Error>(data.remove(key).with_context(|| format!("the Secret {name} has no {key}"))?.0)
    };
    Ok(EtcdTls { authority: take("ca.crt")?, certificate: take("tls.crt")?, key: take("tls.key")? })
}

/// One certificate serves the members and their clients. The authority's key is kept nowhere.
fn make_keys(hosts: Vec<String>) -> Result<BTreeMap<String, String>> {
    let new_key = || KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256);
    let (authority_key, mut authority) = (new_key()?, CertificateParams::default());
    authority.distinguished_name.push(DnType::CommonName, "covey-etcd-ca");
    authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let (key, mut leaf) = (new_key()?, CertificateParams::new(hosts)?);
    leaf.distinguished_name.push(DnType::CommonName, "covey-etcd");
    leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
    let entries = [
        ("ca.crt", authority.self_signed(&authority_key)?.pem()),
        ("tls.crt", leaf.signed_by(&key, &Issuer::new(authority, authority_key))?.pem()),
        ("tls.key", key.serialize_pem()),
    ];
    Ok(entries.into_iter().map(|(name, pem)| (name.into(), pem)).collect())
}

//! The cluster's keys. etcd has an authority of its own, so that no Kubernetes user can reach it.

use std::{fs, path::Path};

use covey_store::folder;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyPair, KeyUsagePurpose,
};

use crate::ClusterError;

/// Makes the keys in `pki`, unless they exist.
pub(crate) fn ensure(pki: &Path) -> Result<(), ClusterError> {
    if pki.exists() {
        return Ok(());
    }
    // The keys are written to another folder, which is then renamed, so that a crash leaves no partial set.
    let draft = pki.with_extension("new");
    folder::create_private(&draft)?;
    let write = |name: String, pem: String| folder::write_private(&draft.join(name), pem.as_bytes());
    for (authority, leaves) in [("etcd-ca", ["etcd", "etcd-client"]), ("ca", ["apiserver", "admin"])] {
        let (key, mut params) =
            (KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?, named(authority, Vec::new())?);
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        write(format!("{authority}.crt"), params.self_signed(&key)?.pem())?;
        write(format!("{authority}.key"), key.serialize_pem())?;
        let issuer = Issuer::new(params, key);
        for leaf in leaves {
            let (key, mut params) = (
                KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?,
                named(leaf, vec!["localhost".into(), "127.0.0.1".into()])?,
            );
            params.use_authority_key_identifier_extension = true;
            params.extended_key_usages =
                vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
            if leaf == "admin" {
                params.distinguished_name.push(DnType::OrganizationName, "system:masters");
            }
            write(format!("{leaf}.crt"), params.signed_by(&key, &issuer)?.pem())?;
            write(format!("{leaf}.key"), key.serialize_pem())?;
        }
    }
    let signer = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
    write("service-account.key".into(), signer.serialize_pem())?;
    write("service-account.pub".into(), signer.public_key_pem())?;
    Ok(fs::rename(draft, pki)?)
}

fn named(name: &str, addresses: Vec<String>) -> Result<CertificateParams, rcgen::Error> {
    let mut params = CertificateParams::new(addresses)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, format!("covey-{name}"));
    Ok(params)
}

//! Private keys, and the certificates that carry them through a handshake.

use covey_core::{Digest, PeerKey};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair, PublicKeyData};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};

use crate::HUB_NAME;

#[derive(Debug, thiserror::Error)]
#[error("unusable private key: {0}")]
pub struct BadKey(#[from] rcgen::Error);

/// A private key with its certificate chain.
pub struct Identity {
    key: KeyPair,
    pub(crate) chain: Vec<CertificateDer<'static>>,
    secret: [u8; 32],
}

impl Identity {
    pub fn generate() -> Result<Self, BadKey> {
        Self::self_signed(new_key()?)
    }

    pub fn from_pem(pem: &str) -> Result<Self, BadKey> {
        Self::self_signed(KeyPair::from_pem(pem)?)
    }

    pub fn to_pem(&self) -> String {
        self.key.serialize_pem()
    }

    pub fn key(&self) -> PeerKey {
        PeerKey(fingerprint(&self.key))
    }

    /// A secret to derive other keys from. All hubs of one grid have the same.
    pub fn secret(&self) -> [u8; 32] {
        self.secret
    }

    pub(crate) fn private_key(&self) -> PrivateKeyDer<'static> {
        PrivatePkcs8KeyDer::from(self.key.serialize_der()).into()
    }

    /// The certificate only carries the key, so it is made anew at each start and never needs renewing.
    fn self_signed(key: KeyPair) -> Result<Self, BadKey> {
        Ok(Self { chain: vec![named("covey peer").self_signed(&key)?.into()], secret: secret_of(&key), key })
    }
}

/// A grid's certificate authority. Every hub that holds its key is that grid's hub.
pub struct Authority(KeyPair);

impl Authority {
    pub fn generate() -> Result<Self, BadKey> {
        Ok(Self(new_key()?))
    }

    pub fn from_pem(pem: &str) -> Result<Self, BadKey> {
        Ok(Self(KeyPair::from_pem(pem)?))
    }

    pub fn to_pem(&self) -> String {
        self.0.serialize_pem()
    }

    /// What tokens and clients pin.
    pub fn pin(&self) -> Digest {
        fingerprint(&self.0)
    }

    pub fn issue_hub_identity(&self) -> Result<Identity, BadKey> {
        self.certify_hub(Identity::generate()?)
    }

    /// Makes the holder of an existing key a hub of this grid.
    pub fn certify_hub(&self, Identity { key, .. }: Identity) -> Result<Identity, BadKey> {
        let mut params = named("covey authority");
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        let root = params.self_signed(&self.0)?;
        let leaf =
            CertificateParams::new([HUB_NAME.to_owned()])?.signed_by(&key, &Issuer::new(params, &self.0))?;
        Ok(Identity { key, chain: vec![leaf.into(), root.into()], secret: secret_of(&self.0) })
    }
}

/// The library's default is P-384, whose handshakes cost ten times as much.
fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

fn secret_of(key: &KeyPair) -> [u8; 32] {
    blake3::derive_key("covey 2027-01-01 secret of a private key", key.serialized_der())
}

fn fingerprint(key: &KeyPair) -> Digest {
    Digest::of(&key.subject_public_key_info())
}

fn named(name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

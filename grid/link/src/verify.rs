//! Whom each end of a handshake accepts.

use std::{sync::Arc, time::Duration};

use covey_core::{Digest, PeerKey};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, Error, RootCertStore,
    ServerConfig, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor,
    },
    crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::{
        ParsedCertificate,
        danger::{ClientCertVerified, ClientCertVerifier},
    },
    version::TLS13,
};

use crate::{Identity, crypto};

/// What the dialled end must show.
#[derive(Clone, Copy, Debug)]
pub enum Trust {
    /// A certificate from the authority with this pin.
    Hub(Digest),
    Peer(PeerKey),
}

/// What a handshake fails with when the other end is not the one expected.
pub(crate) const STRANGER: Error = Error::InvalidCertificate(CertificateError::UnknownIssuer);

/// A server takes P-384 whenever it is offered, and that costs ten times as much as the other groups.
fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    let mut provider = Arc::unwrap_or_clone(crypto());
    provider.kx_groups.retain(|group| group.name() != rustls::NamedGroup::secp384r1);
    provider.into()
}

pub(crate) fn client_config(identity: &Identity, trust: Trust) -> Result<ClientConfig, Error> {
    let mut config = ClientConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&TLS13])?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(trust))
        .with_client_auth_cert(identity.chain.clone(), identity.private_key())?;
    config.alpn_protocols = vec![b"h2".into()];
    Ok(config)
}

pub(crate) fn server_config(identity: &Identity) -> Result<ServerConfig, Error> {
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&TLS13])?
        .with_client_cert_verifier(Arc::new(AnyKey))
        .with_single_cert(identity.chain.clone(), identity.private_key())?;
    config.alpn_protocols = vec![b"h2".into()];
    config.send_tls13_tickets = 0;
    Ok(config)
}

pub(crate) fn key_of(certificate: &CertificateDer) -> Result<Digest, Error> {
    Ok(Digest::of(&ParsedCertificate::try_from(certificate)?.subject_public_key_info()))
}

fn algorithms() -> WebPkiSupportedAlgorithms {
    crypto().signature_verification_algorithms
}

/// Both verifier traits want the same proof that the other end holds its certificate's key.
macro_rules! verify_possession {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(rustls::PeerIncompatible::Tls12NotOffered.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls13_signature(message, certificate, signature, &algorithms())
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            algorithms().supported_schemes()
        }
    };
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        issuers: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match (*self, issuers) {
            (Self::Peer(key), _) if key_of(leaf)? == key.0 => {}
            (Self::Hub(pin), [root]) if key_of(root)? == pin => {
                let mut roots = RootCertStore::empty();
                roots.add(root.clone())?;
                // A desktop with a flat clock battery must still connect, so the date is a fixed one.
                let date = UnixTime::since_unix_epoch(Duration::from_secs(1 << 30));
                verify_server_cert_signed_by_trust_anchor(
                    &leaf.try_into()?,
                    &roots,
                    &[],
                    date,
                    algorithms().all,
                )?;
            }
            _ => return Err(STRANGER),
        }
        Ok(ServerCertVerified::assertion())
    }

    verify_possession!();
}

/// Demands a key and accepts any. Each service then looks the key up.
#[derive(Debug)]
struct AnyKey;

impl ClientCertVerifier for AnyKey {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        leaf: &CertificateDer,
        _: &[CertificateDer],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        key_of(leaf).map(|_| ClientCertVerified::assertion())
    }

    verify_possession!();
}

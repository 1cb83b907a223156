//! Keys that follow from the seed. They are Ed25519, whose signatures all have one length, so handshakes replay.

use base64::{Engine, engine::general_purpose::STANDARD};

/// PKCS#8 for an Ed25519 key, up to the key's 32 bytes (RFC 8410, section 7).
const HEADER: [u8; 16] = [0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20];

pub(crate) fn random_pem() -> String {
    let der = Vec::from_iter(HEADER.into_iter().chain(std::iter::repeat_with(|| fastrand::u8(..)).take(32)));
    format!("-----BEGIN PRIVATE KEY-----\n{}\n-----END PRIVATE KEY-----\n", STANDARD.encode(der))
}

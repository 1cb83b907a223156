//! Join tokens: `covey1.<id>.<secret>.<authority's pin and hub's addresses>.<checksum>`.

use std::{fmt, str::FromStr};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD as BASE64};
use covey_core::Digest;
use ring::rand::SystemRandom;

const PREFIX: &str = "covey1";

/// All that a machine needs to join. The hub holds the token's expiry, and judges it by its own clock.
#[derive(Clone, PartialEq, Eq)]
pub struct Token {
    pub id: String,
    pub secret: String,
    pub pin: Digest,
    pub addresses: Vec<String>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadToken {
    #[error("this is not a join token: `covey token create` prints one, and it starts with \"{PREFIX}.\"")]
    Foreign,
    #[error("the join token is cut short or mistyped: copy it again, whole")]
    Damaged,
}

/// 128 random bits in hex.
pub fn random_secret() -> String {
    let bytes = ring::rand::generate(&SystemRandom::new()).expect("the kernel supplies randomness");
    format!("{:032x}", u128::from_le_bytes(bytes.expose()))
}

impl Token {
    pub fn generate(pin: Digest, addresses: Vec<String>) -> Self {
        Self { id: random_secret()[..10].into(), secret: random_secret(), pin, addresses }
    }

    fn decode(text: &str) -> Option<Self> {
        let (body, sum) = text.rsplit_once('.')?;
        let [_, id, secret, hub] = body.split('.').collect::<Vec<_>>()[..] else { return None };
        let hub = BASE64.decode(hub).ok().filter(|_| sum == checksum(body))?;
        let (pin, addresses) = hub.split_first_chunk()?;
        let addresses = str::from_utf8(addresses).ok()?.split(',').map(Into::into).collect();
        Some(Self { id: id.into(), secret: secret.into(), pin: Digest(*pin), addresses })
    }
}

/// Tells a slip in copying from a hub that really has another key.
fn checksum(body: &str) -> String {
    Digest::of(body.as_bytes()).hex()[..6].into()
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hub = BASE64.encode([&self.pin.0, self.addresses.join(",").as_bytes()].concat());
        let body = format!("{PREFIX}.{}.{}.{hub}", self.id, self.secret);
        write!(f, "{body}.{}", checksum(&body))
    }
}

impl FromStr for Token {
    type Err = BadToken;

    fn from_str(text: &str) -> Result<Self, BadToken> {
        // Mail and chat programs wrap long lines.
        let text: String = text.split_whitespace().collect();
        if text.split('.').next() != Some(PREFIX) {
            return Err(BadToken::Foreign);
        }
        Self::decode(&text).ok_or(BadToken::Damaged)
    }
}

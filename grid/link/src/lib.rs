//! Keys, join tokens, mutual TLS under gRPC, proxies, and checked downloads.
//!
//! Everyone who dials proves that they hold a key, and what that key may do is decided above this
//! crate. The one who is dialled must show the key that the caller expects: a peer its own, and the
//! hub a certificate from the authority that the token pinned. No decision rests on a wall clock.

mod accept;
mod dial;
pub mod download;
mod identity;
mod network;
pub mod proxy;
mod token;
mod verify;

pub use accept::{Router, accept, accept_over, caller, origin, server};
pub use dial::{DialError, Link, PATIENT, dial, dial_hub, dial_over, speak_over};
pub use identity::{Authority, BadKey, Identity};
pub use network::{Listener, Network, Socket, Tcp};
pub use token::{BadToken, Token, random_secret};
pub use verify::Trust;

/// What TLS can run over: a socket, or a tunnel through the hub.
pub trait Wire: tokio::io::AsyncRead + tokio::io::AsyncWrite + Unpin + Send + 'static {}

impl<T: tokio::io::AsyncRead + tokio::io::AsyncWrite + Unpin + Send + 'static> Wire for T {}

/// The name in the hub's certificate. It is fixed, so the hub can be reached at any address.
const HUB_NAME: &str = "hub.covey.grid";

/// For libraries that take the process's default.
pub fn install_crypto() {
    rustls::crypto::CryptoProvider::clone(&crypto()).install_default().ok();
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but the Kubernetes client uses it too")]
fn crypto() -> std::sync::Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

#[cfg(test)]
mod tests;

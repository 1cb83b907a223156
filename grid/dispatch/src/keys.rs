//! The keys that the hub derives from the grid's secret, and what is sealed with them.

use bytes::Bytes;
use covey_core::PeerKey;
use covey_proto::{Malformed, peer_key, v1};
use prost::Message;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};

#[derive(Clone, Copy)]
pub(crate) struct Key(pub [u8; 32]);

impl Key {
    pub fn parse(bytes: &[u8]) -> Result<Self, Malformed> {
        bytes.try_into().map(Self).map_err(|_| Malformed("key"))
    }

    pub fn bytes(self) -> Bytes {
        Bytes::copy_from_slice(&self.0)
    }

    pub fn derive(self, purpose: &str, peer: PeerKey, numbers: &[u64]) -> Self {
        let mut hasher = blake3::Hasher::new_keyed(&self.0);
        hasher.update(&peer.0.0).update(purpose.as_bytes());
        numbers.iter().for_each(|number| _ = hasher.update(&number.to_le_bytes()));
        Self(hasher.finalize().into())
    }

    /// What a peer shows to the forwarder that has this secret.
    pub fn ticket(self, peer: PeerKey) -> Self {
        self.derive("ticket", peer, &[])
    }

    /// No two texts may be sealed with one nonce.
    pub fn seal(self, nonce: [u8; NONCE_LEN], mut text: Vec<u8>) -> Vec<u8> {
        let sealed = self.cipher().seal_in_place_append_tag(
            Nonce::assume_unique_for_key(nonce),
            Aad::empty(),
            &mut text,
        );
        sealed.expect("a message is far shorter than the cipher's limit");
        text
    }

    /// `None` if it was changed, or sealed with another key or nonce.
    pub fn open<M: Message + Default>(self, nonce: [u8; NONCE_LEN], sealed: &[u8]) -> Option<M> {
        let (mut text, nonce) = (sealed.to_vec(), Nonce::assume_unique_for_key(nonce));
        let length = self.cipher().open_in_place(nonce, Aad::empty(), &mut text).ok()?.len();
        M::decode(Bytes::from(text).slice(..length)).ok()
    }

    fn cipher(self) -> LessSafeKey {
        LessSafeKey::new(
            UnboundKey::new(&CHACHA20_POLY1305, &self.0).expect("the key has the cipher's length"),
        )
    }

    /// The key for a peer's results. It does not depend on the leader, since a copy can outlast one.
    pub fn for_results(self, peer: PeerKey) -> Self {
        self.derive("results", peer, &[])
    }
}

/// Whether the hub has sent the peer to the forwarder that was given this route.
pub fn is_valid_ticket(route: &v1::Route, peer: PeerKey, ticket: &[u8]) -> bool {
    // A hash is compared in constant time.
    Key::parse(&route.secret).is_ok_and(|secret| blake3::Hash::from_bytes(secret.ticket(peer).0) == *ticket)
}

/// A copy of a result for a dispatcher to hold.
pub fn seal_result(results_key: &[u8], peer: PeerKey, update: &v1::Update) -> Result<Bytes, Malformed> {
    let (key, text) = (Key::parse(results_key)?, update.encode_to_vec());
    // A nodelet forgets its counters when it restarts, so the nonce follows from the text.
    let nonce = blake3::keyed_hash(&key.derive("nonces", peer, &[]).0, &text).as_bytes().as_chunks().0[0];
    Ok([&peer.0.0[..], &nonce, &key.seal(nonce, text)].concat().into())
}

pub(crate) fn open_result(secret: Key, copy: &[u8]) -> Option<(PeerKey, v1::Update)> {
    let (peer, rest) = copy.split_first_chunk::<32>()?;
    let (peer, (nonce, sealed)) = (peer_key(peer).ok()?, rest.split_first_chunk()?);
    Some((peer, secret.for_results(peer).open(*nonce, sealed)?))
}

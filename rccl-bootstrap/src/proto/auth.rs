//! The handshake, in which both ends of a link prove that they know a secret.
//!
//! The caller's proof needs no challenge, so its first message travels with it and a desk can
//! answer and hang up at once. In place of a challenge, the callee refuses a nonce it has seen.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Slot;

/// Ranks must agree on this exactly: it is part of every proof.
pub(crate) const VERSION: &str = env!("CARGO_PKG_VERSION");

const MAGIC: &[u8; 8] = b"RCCLlink";
pub(super) const HELLO_LEN: usize = 64;
pub(super) const WELCOME_LEN: usize = 32;
/// Sent in place of a welcome, so that the caller can tell a refusal from a broken connection.
pub(super) const REFUSAL: [u8; WELCOME_LEN] = [0; WELCOME_LEN];

/// Never used twice: the caller's node and its number for the link.
pub(super) type Nonce = [u64; 2];

/// A secret.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Key(pub(crate) [u8; 32]);

impl Key {
    /// A key for one purpose, from which this one cannot be recovered.
    pub(crate) fn derive(&self, purpose: &str, data: &[u8]) -> Key {
        let mut hasher = blake3::Hasher::new_keyed(&self.0);
        for part in [VERSION.as_bytes(), b"\0", purpose.as_bytes(), b"\0", data] {
            hasher.update(part);
        }
        Key(hasher.finalize().into())
    }

    /// The slot of the desk that this key opens.
    pub(crate) fn desk_slot(&self) -> Slot {
        Slot(word(&self.derive("slot", &[]).0))
    }

    /// Hides `other` from those who lack this key. Doing it again undoes it.
    pub(super) fn mask(&self, other: Key) -> Key {
        let pad = self.derive("mask", &[]).0;
        Key(std::array::from_fn(|i| pad[i] ^ other.0[i]))
    }

    /// Compares in constant time.
    pub(super) fn matches(&self, bytes: &[u8]) -> bool {
        blake3::Hash::from(self.0) == *bytes
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Key(..)")
    }
}

/// What a caller sends first: magic, slot, nonce, and the proof over those.
pub(super) struct Hello(pub(super) [u8; HELLO_LEN]);

impl Hello {
    pub(super) fn new(key: &Key, slot: Slot, nonce: Nonce) -> Self {
        let claim = [*MAGIC, slot.0.to_le_bytes(), nonce[0].to_le_bytes(), nonce[1].to_le_bytes()];
        let mut bytes = [0; HELLO_LEN];
        bytes[..32].copy_from_slice(claim.as_flattened());
        bytes[32..].copy_from_slice(&key.derive("hello", claim.as_flattened()).0);
        Self(bytes)
    }

    pub(super) fn slot(&self) -> Slot {
        Slot(word(&self.0[8..]))
    }

    pub(super) fn nonce(&self) -> Nonce {
        [word(&self.0[16..]), word(&self.0[24..])]
    }

    pub(super) fn proves(&self, key: &Key) -> bool {
        key.derive("hello", &self.0[..32]).matches(&self.0[32..])
    }

    /// The callee's own proof.
    pub(super) fn welcome(&self, key: &Key) -> Key {
        key.derive("welcome", &self.0[..32])
    }
}

fn word(bytes: &[u8]) -> u64 {
    u64::from_le_bytes(std::array::from_fn(|i| bytes[i]))
}

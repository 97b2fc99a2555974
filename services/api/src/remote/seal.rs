//! Remote tokens as they are stored: encrypted under a key that comes from the operator's token, which Postgres never sees.

use chacha20poly1305::{ChaCha20Poly1305, KeyInit, aead::Aead};
use muster_runtime::Secret;

use crate::auth::token_hash;

const NONCE_BYTES: usize = 12;

fn cipher(operator_token: &Secret) -> ChaCha20Poly1305 {
    ChaCha20Poly1305::new(&token_hash(&format!("seal {}", operator_token.expose())).into())
}

/// The nonce comes from the token, so sealing it again changes nothing.
pub fn close(operator_token: &Secret, token: &str) -> Vec<u8> {
    let nonce: [u8; NONCE_BYTES] = *token_hash(&format!("nonce {token}")).first_chunk().expect("a hash is longer");
    [&nonce[..], &cipher(operator_token).encrypt(&nonce.into(), token.as_bytes()).expect("a token is short")].concat()
}

pub fn open(operator_token: &Secret, sealed: &[u8]) -> Option<String> {
    let (nonce, rest) = sealed.split_first_chunk::<NONCE_BYTES>()?;
    String::from_utf8(cipher(operator_token).decrypt(&(*nonce).into(), rest).ok()?).ok()
}

//! Code-signing keys and signatures, in the forms that BOINC fixes: RSA-1024 over an MD5 written in hex.

use std::{fmt, str::FromStr};

use rsa::{
    BoxedUint, Pkcs1v15Sign,
    traits::{PrivateKeyParts, PublicKeyParts},
};

use crate::write::Hex;

const BITS: usize = 1024;
const BYTES: usize = BITS / 8;

#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    #[error("not a 1024-bit key in BOINC's text format")]
    Format,
    #[error("not a usable RSA key")]
    Rsa(#[from] rsa::Error),
}

/// Lines of 32 bytes in hex, then a line with a dot. The client stops reading at any indentation.
pub struct HexBlock<'a>(pub &'a [u8]);

impl fmt::Display for HexBlock<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chunks(32).try_for_each(|line| writeln!(f, "{}", Hex(line)))?;
        writeln!(f, ".")
    }
}

fn key_text(fields: &[(&BoxedUint, usize)]) -> String {
    let mut bytes = Vec::new();
    for (number, width) in fields {
        let digits = number.to_be_bytes_trimmed_vartime();
        bytes.resize(bytes.len() + width - digits.len(), 0);
        bytes.extend_from_slice(&digits);
    }
    format!("{BITS}\n{}", HexBlock(&bytes))
}

fn key_bytes(text: &str, length: usize) -> Result<Vec<u8>, KeyError> {
    let digits = text.trim().strip_prefix("1024").and_then(|rest| rest.strip_suffix('.')).ok_or(KeyError::Format)?;
    let bytes = hex::decode(digits.split_whitespace().collect::<String>()).map_err(|_| KeyError::Format)?;
    if bytes.len() == length { Ok(bytes) } else { Err(KeyError::Format) }
}

fn number(bytes: &[u8]) -> BoxedUint {
    BoxedUint::from_be_slice_vartime(&bytes[bytes.iter().take_while(|&&byte| byte == 0).count().min(bytes.len() - 1)..])
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PublicKey(rsa::PublicKey);

impl PublicKey {
    /// What the key before must sign, for a client to adopt this one.
    pub fn endorsed_text(&self) -> String {
        self.to_string().trim_end().to_owned()
    }

    pub fn verifies(&self, md5: &[u8; 16], signature: &[u8]) -> bool {
        self.0.verify(Pkcs1v15Sign::new_unprefixed(), hex::encode(md5).as_bytes(), signature).is_ok()
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&key_text(&[(self.0.n(), BYTES), (self.0.e(), BYTES)]))
    }
}

impl FromStr for PublicKey {
    type Err = KeyError;

    fn from_str(text: &str) -> Result<Self, KeyError> {
        let bytes = key_bytes(text, 2 * BYTES)?;
        Ok(Self(rsa::PublicKey::new(number(&bytes[..BYTES]), number(&bytes[BYTES..]))?))
    }
}

pub struct PrivateKey(rsa::PrivateKey);

impl PrivateKey {
    pub fn generate() -> Result<Self, KeyError> {
        Ok(Self(rsa::PrivateKey::new(&mut rand::rng(), BITS)?))
    }

    pub fn public(&self) -> PublicKey {
        PublicKey(self.0.to_public_key())
    }

    pub fn sign(&self, md5: &[u8; 16]) -> Result<Vec<u8>, KeyError> {
        Ok(self.0.sign(Pkcs1v15Sign::new_unprefixed(), hex::encode(md5).as_bytes())?)
    }

    /// The key as BOINC's own tools store it. Not `Display`, so that it cannot slip into a log.
    pub fn to_text(&self) -> Result<String, KeyError> {
        let key = &self.0;
        let ([p, q], Some(dp), Some(dq), Some(coefficient)) = (key.primes(), key.dp(), key.dq(), key.crt_coefficient())
        else {
            return Err(KeyError::Format);
        };
        let (whole, half) = (BYTES, BYTES / 2);
        Ok(key_text(&[
            (key.n(), whole),
            (key.e(), whole),
            (key.d(), whole),
            (p, half),
            (q, half),
            (dp, half),
            (dq, half),
            (&coefficient, half),
        ]))
    }
}

impl FromStr for PrivateKey {
    type Err = KeyError;

    fn from_str(text: &str) -> Result<Self, KeyError> {
        let bytes = key_bytes(text, 3 * BYTES + 5 * BYTES / 2)?;
        let whole = |index: usize| number(&bytes[index * BYTES..][..BYTES]);
        let primes = bytes[3 * BYTES..4 * BYTES].chunks(BYTES / 2).map(number).collect();
        Ok(Self(rsa::PrivateKey::from_components(whole(0), whole(1), whole(2), primes)?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_read_back_and_signatures_bind_one_digest() {
        let text = PrivateKey::generate().unwrap().to_text().unwrap();
        assert_eq!(text.lines().count(), 24);
        let key: PrivateKey = text.parse().unwrap();
        assert_eq!(key.to_text().unwrap(), text);

        let public: PublicKey = key.public().to_string().parse().unwrap();
        let signature = key.sign(&[1; 16]).unwrap();
        assert_eq!(signature.len(), BYTES);
        assert!(public.verifies(&[1; 16], &signature));
        assert!(!public.verifies(&[2; 16], &signature));
        assert!(matches!(text.parse::<PublicKey>(), Err(KeyError::Format)));
    }
}

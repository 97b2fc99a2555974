//! Transfer URLs. An upload URL is a permit for one file: `MAX_BYTES.EXPIRY.KEY_ID.MAC`, with the name under the MAC.
//!
//! The permit is in the URL, rather than in the field that BOINC has for it, so that it covers the size query too.
//! A download URL carries one as well, for the file's SHA-256 and with no expiry, so that a guess at a file's content
//! cannot be checked against the server.

use std::fmt::{self, Display};

use hmac::{Hmac, KeyInit, Mac};
use muster_boinc::{Hex, reply::Links};
use muster_proto::FileDigest;
use muster_runtime::Secret;
use sha2::{Digest, Sha256};

/// A late result is still wanted, and a client keeps trying an upload for this long.
const GRACE_SECONDS: i64 = 90 * 86_400;
/// The expiry in a download permit, and the time at which it is checked. As an upload permit it is long expired.
pub const NEVER: i64 = 0;
const MAC_BYTES: usize = 16;

/// The first key signs. The others still verify, so that a key can be replaced while tasks are out.
pub struct UploadKeys(Vec<Key>);

struct Key {
    id: String,
    mac: Hmac<Sha256>,
}

impl Key {
    fn mac(&self, name: &str, max_bytes: u64, expiry: i64) -> Hmac<Sha256> {
        self.mac.clone().chain_update(max_bytes.to_be_bytes()).chain_update(expiry.to_be_bytes()).chain_update(name)
    }
}

impl UploadKeys {
    /// `None` if there is no key.
    pub fn new(secrets: &[Secret]) -> Option<Self> {
        let key = |secret: &Secret| Key {
            id: hex::encode(&Sha256::digest(secret.expose())[..3]),
            mac: Hmac::new_from_slice(secret.expose().as_bytes()).expect("HMAC takes a key of any length"),
        };
        (!secrets.is_empty()).then(|| Self(secrets.iter().map(key).collect()))
    }

    fn permit(&self, name: &str, max_bytes: u64, expiry: i64) -> impl Display + use<'_> {
        let key = &self.0[0];
        let mac = key.mac(name, max_bytes, expiry).finalize().into_bytes();
        fmt::from_fn(move |f| write!(f, "{max_bytes}.{expiry}.{}.{}", key.id, Hex(&mac[..MAC_BYTES])))
    }

    /// How many bytes `permit` allows for the file `name`, if it is ours and still good.
    pub(crate) fn allowance(&self, permit: &str, name: &str, now: i64) -> Option<u64> {
        let mut fields = permit.splitn(4, '.');
        let (max_bytes, expiry) = (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
        let (key_id, mut mac) = (fields.next()?, [0; MAC_BYTES]);
        hex::decode_to_slice(fields.next()?, &mut mac).ok()?;
        self.0.iter().find(|key| key.id == key_id)?.mac(name, max_bytes, expiry).verify_truncated_left(&mac).ok()?;
        (now <= expiry).then_some(max_bytes)
    }
}

pub struct SignedLinks<'a> {
    /// The master URL.
    pub base: &'a str,
    pub keys: &'a UploadKeys,
}

impl Links for SignedLinks<'_> {
    fn download(&self, file: &FileDigest) -> impl Display {
        let name = Hex(&file.sha256).to_string();
        let permit = self.keys.permit(&name, file.size, NEVER);
        fmt::from_fn(move |f| write!(f, "{}download/{name}?{permit}", self.base))
    }

    fn upload(&self, name: &str, max_bytes: u64, deadline: i64) -> impl Display {
        let permit = self.keys.permit(name, max_bytes, deadline + GRACE_SECONDS);
        fmt::from_fn(move |f| write!(f, "{}file_upload_handler?{permit}", self.base))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keys(secrets: &[&str]) -> UploadKeys {
        UploadKeys::new(&secrets.iter().map(|secret| secret.to_string().into()).collect::<Vec<_>>()).unwrap()
    }

    #[test]
    fn a_permit_is_for_one_file_size_and_time() {
        let old = keys(&["old"]);
        let permit = old.permit("out", 100, 50).to_string();
        for (case, keys, permit, name, now, want) in [
            ("as issued", &old, &*permit, "out", 50, Some(100)),
            ("after the key is replaced", &keys(&["new", "old"]), &permit, "out", 0, Some(100)),
            ("after the key is withdrawn", &keys(&["new"]), &permit, "out", 0, None),
            ("expired", &old, &permit, "out", 51, None),
            ("another file", &old, &permit, "other", 0, None),
            ("a raised size", &old, &permit.replacen("100", "900", 1), "out", 0, None),
            ("a shortened MAC", &old, &permit[..permit.len() - 2], "out", 0, None),
            ("none", &old, "", "out", 0, None),
        ] {
            assert_eq!(keys.allowance(permit, name, now), want, "{case}");
        }
    }
}

//! What the server knows about a file's content.

use md5::{Digest as _, Md5};
use serde::{Deserialize, Serialize};

/// Files up to this size are kept in Postgres, where many share one commit. Larger ones go to object storage.
/// Stored data depends on this figure.
pub const SMALL_FILE_BYTES: u64 = 4096;

/// The stock client keeps an upload's length in a signed 32-bit integer.
pub const MAX_FILE_BYTES: u64 = i32::MAX as u64;

pub type Sha256 = [u8; 32];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Digest {
    #[serde(with = "hex")]
    pub sha256: Sha256,
    #[serde(with = "hex")]
    pub md5: [u8; 16],
    pub size: u64,
}

impl Digest {
    const PACKED_BYTES: usize = 56;

    pub fn of(content: &[u8]) -> Self {
        let mut hasher = Hasher::default();
        hasher.update(content);
        hasher.finish()
    }

    pub fn is_small(&self) -> bool {
        self.size <= SMALL_FILE_BYTES
    }

    /// The stored form of a list: for each file its SHA-256, MD5 and big-endian size. A send then needs no join.
    pub fn pack<'a>(digests: impl IntoIterator<Item = &'a Self>) -> Vec<u8> {
        let mut packed = Vec::with_capacity(Self::PACKED_BYTES);
        for digest in digests {
            packed.extend_from_slice(&digest.sha256);
            packed.extend_from_slice(&digest.md5);
            packed.extend_from_slice(&digest.size.to_be_bytes());
        }
        packed
    }

    /// The same with each file's position before it, as two big-endian bytes.
    pub fn unpack_placed(packed: &[u8]) -> impl Iterator<Item = (usize, Self)> {
        let records = packed.as_chunks::<{ Self::PACKED_BYTES + 2 }>().0.iter();
        records.filter_map(|record| {
            Some((u16::from_be_bytes([record[0], record[1]]).into(), Self::unpack(&record[2..]).next()?))
        })
    }

    pub fn unpack(packed: &[u8]) -> impl Iterator<Item = Self> {
        packed.as_chunks::<{ Self::PACKED_BYTES }>().0.iter().map(|record| Self {
            sha256: std::array::from_fn(|i| record[i]),
            md5: std::array::from_fn(|i| record[32 + i]),
            size: u64::from_be_bytes(std::array::from_fn(|i| record[48 + i])),
        })
    }
}

impl From<Digest> for muster_proto::FileDigest {
    fn from(digest: Digest) -> Self {
        Self { sha256: digest.sha256.to_vec().into(), md5: digest.md5.to_vec().into(), size: digest.size }
    }
}

impl TryFrom<&muster_proto::FileDigest> for Digest {
    type Error = std::array::TryFromSliceError;

    fn try_from(digest: &muster_proto::FileDigest) -> Result<Self, Self::Error> {
        Ok(Self { sha256: digest.sha256[..].try_into()?, md5: digest.md5[..].try_into()?, size: digest.size })
    }
}

/// The MD5 of texts put end to end, in hex, as BOINC derives its hashes and ids.
pub fn md5_hex(parts: &[&str]) -> String {
    hex::encode(parts.iter().fold(Md5::new(), Md5::chain_update).finalize())
}

/// The cross-project id that statistics sites know a volunteer by. The store's exports and deletions derive it in SQL.
pub fn public_cpid(cpid: &str, email: &str) -> String {
    md5_hex(&[cpid, email])
}

/// Computes a [`Digest`] from a stream.
#[derive(Default)]
pub struct Hasher {
    sha256: sha2::Sha256,
    md5: Md5,
    size: u64,
}

impl Hasher {
    pub fn update(&mut self, data: &[u8]) {
        self.sha256.update(data);
        self.md5.update(data);
        self.size += data.len() as u64;
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn finish(self) -> Digest {
        Digest { sha256: self.sha256.finalize().into(), md5: self.md5.finalize().into(), size: self.size }
    }
}

impl std::io::Write for Hasher {
    fn write(&mut self, data: &[u8]) -> std::io::Result<usize> {
        self.update(data);
        Ok(data.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn digests_match_the_published_vectors_and_survive_packing() {
        let digests = [Digest::of(b"abc"), Digest::of(b"")];
        assert_eq!(hex::encode(digests[0].md5), "900150983cd24fb0d6963f7d28e17f72");
        assert!(hex::encode(digests[0].sha256).starts_with("ba7816bf8f01cfea"));
        assert_eq!(Digest::unpack(&Digest::pack(&digests)).collect::<Vec<_>>(), digests);
    }
}

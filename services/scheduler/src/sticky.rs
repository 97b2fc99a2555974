//! The inputs that a host keeps: which of them draw work to it, and which it can let go.

use std::collections::BTreeMap;

use muster_model::{Affinity, HostId};
use muster_proto::StickyFile;
use muster_store::{Result, Store};

/// Those of a host's sticky files that are inputs, which it knows by their SHA-256.
pub struct HeldFiles<'a>(BTreeMap<i64, &'a StickyFile>);

impl<'a> HeldFiles<'a> {
    pub fn new(files: &'a [StickyFile]) -> Self {
        Self(
            files
                .iter()
                .filter_map(|file| Some((Affinity::of_file(&hex::FromHex::from_hex(&file.name).ok()?).0, file)))
                .collect(),
        )
    }

    pub fn affinities(&self) -> impl Iterator<Item = Affinity> {
        self.0.keys().copied().map(Affinity)
    }

    pub fn bytes(&self, affinity: Affinity) -> u64 {
        self.0.get(&affinity.0).map_or(0, |file| file.bytes as u64)
    }

    /// Those that no job has wanted for `patience` seconds. A host that is out of disk gives up one in any case, and
    /// hosts differ in which.
    pub async fn to_delete(&self, store: &Store, patience: f64, out_of_disk: Option<HostId>) -> Result<Vec<String>> {
        if self.0.is_empty() {
            return Ok(Vec::new());
        }
        let mut spent = store.spent_files(&Vec::from_iter(self.affinities()), patience).await?;
        if let Some(host) = out_of_disk.filter(|_| spent.is_empty()) {
            spent.extend(self.affinities().nth(host.0 as usize % self.0.len()));
        }
        Ok(spent.iter().map(|affinity| self.0[&affinity.0].name.clone()).collect())
    }
}

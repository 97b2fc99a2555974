//! What a host says about itself.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
};

use serde::{Deserialize, Serialize};

use crate::Processor;

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct HostDescription {
    pub cpid: String,
    pub name: String,
    /// Best first.
    pub platforms: Vec<String>,
    pub os: String,
    pub cpu_model: String,
    pub cpus: u32,
    pub gpus: BTreeMap<Processor, u32>,
    /// Of one processor.
    pub flops: u64,
    pub memory_bytes: u64,
    /// As much of that as the volunteer allows.
    pub usable_memory_bytes: u64,
    /// Separated by spaces.
    pub cpu_features: String,
    pub client_version: String,
}

impl HostDescription {
    pub fn devices(&self, processor: Processor) -> u32 {
        if processor == Processor::Cpu { self.cpus.max(1) } else { self.gpus.get(&processor).copied().unwrap_or(0) }
    }

    /// Tells whether the stored description is out of date. If another build hashes differently, the only cost is
    /// that each description is written once more.
    pub fn fingerprint(&self) -> i64 {
        BuildHasherDefault::<DefaultHasher>::default().hash_one(self).cast_signed()
    }
}

//! Processor types, and what a task takes of one.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Processor {
    #[default]
    Cpu,
    Nvidia,
    Amd,
    IntelGpu,
    AppleGpu,
}

impl Processor {
    pub const ALL: [Self; 5] = [Self::Cpu, Self::Nvidia, Self::Amd, Self::IntelGpu, Self::AppleGpu];
    /// In the same order.
    pub const NAMES: [&str; 5] = ["cpu", "nvidia", "amd", "intel_gpu", "apple_gpu"];
}

impl fmt::Display for Processor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(Self::NAMES[*self as usize])
    }
}

impl FromStr for Processor {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = Self::NAMES.iter().position(|name| *name == text).map(|at| Self::ALL[at]);
        found.ok_or_else(|| format!("the processor must be one of {}", Self::NAMES.join(", ")))
    }
}

/// The cores or GPUs that each task of a version takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Width {
    pub processor: Processor,
    pub slots: u32,
}

impl Default for Width {
    fn default() -> Self {
        Self { processor: Processor::Cpu, slots: 1 }
    }
}

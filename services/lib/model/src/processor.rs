//! Processor types.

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
    /// Any other coprocessor that a client lists.
    OtherGpu,
}

impl Processor {
    pub const ALL: [Self; 6] = [Self::Cpu, Self::Nvidia, Self::Amd, Self::IntelGpu, Self::AppleGpu, Self::OtherGpu];
    /// In the same order.
    pub const NAMES: [&str; 6] = ["cpu", "nvidia", "amd", "intel_gpu", "apple_gpu", "other_gpu"];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }

    pub fn is_gpu(self) -> bool {
        self != Self::Cpu
    }
}

impl fmt::Display for Processor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Processor {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = Self::NAMES.iter().position(|name| *name == text).map(|at| Self::ALL[at]);
        found.ok_or_else(|| format!("the processor must be one of {}", Self::NAMES.join(", ")))
    }
}

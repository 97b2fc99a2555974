//! An app's settings, from flags or a TOML file. What is not given stays as it was.

use std::{str::FromStr, time::Duration};

use muster_proto::{App, AppOutput, Distinct, PutAppRequest, Replication, Resources};
use serde::Deserialize;

use super::mask;

/// The speed at which a runtime is meant.
const REFERENCE_FLOPS: f64 = 1e9;

/// Bytes, written with a unit.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Size(pub u64);

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // A bare 512 more likely means MiB than bytes, and a comma may be either kind of mark.
        let plain = text.trim().ends_with(char::is_alphabetic) && !text.contains(',');
        let bytes = parse_size::parse_size(text.trim()).ok().filter(|&bytes| plain && bytes > 0);
        bytes.map(Self).ok_or_else(|| format!("{text:?} is not a size with a unit, such as 512MiB or 1.5GB"))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Span(pub Duration);

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // To humantime, "M" is a month.
        let span = humantime::parse_duration(&text.trim().to_lowercase()).ok().filter(|span| !span.is_zero());
        span.map(Self).ok_or_else(|| format!("{text:?} is not a time with a unit, such as 90s, 2h or 7d"))
    }
}

macro_rules! from_string {
    ($($type:ty),*) => {$(
        impl TryFrom<String> for $type {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                text.parse()
            }
        }
    )*};
}
from_string!(Size, Span);

pub fn resources(runtime: Option<Span>, memory: Option<Size>, disk: Option<Size>) -> Resources {
    Resources {
        fpops: runtime.map_or(0.0, |runtime| runtime.0.as_secs_f64() * REFERENCE_FLOPS),
        memory_bytes: memory.map_or(0, |size| size.0),
        disk_bytes: disk.map_or(0, |size| size.0),
    }
}

pub fn runtime(resources: &Resources) -> Duration {
    Duration::from_secs_f64(resources.fpops / REFERENCE_FLOPS)
}

#[derive(Clone, Copy, clap::ValueEnum, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Holders {
    Volunteer,
    Host,
}

#[derive(Default, clap::Args, Deserialize)]
#[command(next_help_heading = "App settings")]
pub struct Settings {
    /// The name under which a job reads an input. "stdin" is fed to the program
    #[arg(long = "input", value_name = "NAME")]
    inputs: Option<Vec<String>>,
    /// The name of a file that a job writes. "stdout" is what the program prints [default: stdout]
    #[arg(long = "output", value_name = "NAME")]
    outputs: Option<Vec<String>>,
    /// The largest size of an output [default: 100MiB]
    #[arg(long, value_name = "SIZE")]
    max_output: Option<Size>,
    /// Successful copies needed before a job's output is believed [default: 2]
    #[arg(long, value_name = "N")]
    quorum: Option<std::num::NonZeroU32>,
    /// What the holders of two copies may not share [default: volunteer]
    #[arg(long)]
    distinct: Option<Holders>,
    /// A job fails once more copies than this have failed [default: 3]
    #[arg(long, value_name = "N")]
    max_errors: Option<std::num::NonZeroU32>,
    /// How long a job takes on a core of 1 GFLOPS [default: 1h]
    #[arg(long, value_name = "TIME")]
    runtime: Option<Span>,
    /// The memory that a job needs [default: 512MiB]
    #[arg(long, value_name = "SIZE")]
    memory: Option<Size>,
    /// The disk space that a job needs [default: 1GiB]
    #[arg(long, value_name = "SIZE")]
    disk: Option<Size>,
    /// How long a host has to return a job [default: 7d]
    #[arg(long, value_name = "TIME")]
    deadline: Option<Span>,
    /// Arguments that come before each job's own
    #[arg(last = true)]
    args: Option<Vec<String>>,
}

/// A copy of `$first` in which each of these fields that is unset is taken from `$second`.
macro_rules! overlay {
    ($first:expr, $second:expr; $($field:ident),*) => {
        Self { $($field: $first.$field.or($second.$field)),* }
    };
}
pub(super) use overlay;

impl Settings {
    pub fn over(self, file: Self) -> Self {
        overlay!(self, file; inputs, outputs, max_output, quorum, distinct, max_errors, runtime, memory, disk, deadline, args)
    }

    /// `old` is the app as it is now, if there is one.
    pub fn request(self, name: String, old: Option<App>) -> anyhow::Result<PutAppRequest> {
        let update_mask = mask([
            ("inputs", self.inputs.is_some()),
            ("outputs", self.outputs.is_some() || self.max_output.is_some()),
            ("args", self.args.is_some()),
            ("deadline", self.deadline.is_some()),
            ("replication.quorum", self.quorum.is_some()),
            ("replication.distinct", self.distinct.is_some()),
            ("replication.max_errors", self.max_errors.is_some()),
            ("resources.fpops", self.runtime.is_some()),
            ("resources.memory_bytes", self.memory.is_some()),
            ("resources.disk_bytes", self.disk.is_some()),
        ]);
        let old = old.map_or_else(|| vec![AppOutput { name: "stdout".into(), max_bytes: 0 }], |app| app.outputs);
        let output = |name: String| {
            let kept = old.iter().find(|output| output.name == name).map_or(0, |output| output.max_bytes);
            AppOutput { name, max_bytes: self.max_output.map_or(kept, |size| size.0) }
        };
        let outputs = self.outputs.unwrap_or_else(|| old.iter().map(|output| output.name.clone()).collect());
        let app = App {
            name,
            inputs: self.inputs.unwrap_or_default(),
            outputs: outputs.into_iter().map(output).collect(),
            replication: Some(Replication {
                quorum: self.quorum.map_or(0, u32::from),
                max_errors: self.max_errors.map_or(0, u32::from),
                distinct: if matches!(self.distinct, Some(Holders::Host)) {
                    Distinct::Host
                } else {
                    Distinct::Volunteer
                }
                .into(),
                ..Default::default()
            }),
            resources: Some(resources(self.runtime, self.memory, self.disk)),
            deadline: self.deadline.map(|span| span.0.try_into()).transpose()?,
            args: self.args.unwrap_or_default(),
        };
        Ok(PutAppRequest { app: Some(app), update_mask })
    }
}

//! The flags that say where an app's jobs run, what they earn, and who is handed them.

use muster_jobs::units::{Size, Span, seconds};
use muster_proto::{Assimilation, CreditMode, CreditRule, Placement, Redundancy};
use serde::Deserialize;

use super::app_settings::overlay;

#[derive(Clone, Copy, clap::ValueEnum, Deserialize)]
#[serde(rename_all = "lowercase")]
enum SameVersion {
    Auto,
    Yes,
    No,
}

#[derive(Clone, Copy, clap::ValueEnum, Deserialize)]
#[serde(rename_all = "lowercase")]
enum SameHardware {
    No,
    Coarse,
    Fine,
}

/// A list that is given with no items is emptied.
#[derive(Default, clap::Args, Deserialize)]
#[command(next_help_heading = "Placement")]
pub struct PlacementFlags {
    /// Whether only beta testers get its jobs
    #[arg(long, num_args = 0..=1, default_missing_value = "true", value_name = "BOOL")]
    beta_app: Option<bool>,
    /// Whether each host holds one task, beside its other work
    #[arg(long, num_args = 0..=1, default_missing_value = "true", value_name = "BOOL")]
    non_cpu_intensive: Option<bool>,
    /// Whether a job's copies all use one version [default: auto, which is yes for byte comparison across platforms]
    #[arg(long)]
    same_version: Option<SameVersion>,
    /// Whether the hosts of a job's copies must have the same system and kind of processor [default: no]
    #[arg(long)]
    same_hardware: Option<SameHardware>,
    /// How many sizes of job there are. Larger ones go to faster hosts
    #[arg(long, value_name = "N")]
    size_classes: Option<u32>,
    /// The inputs that hosts keep, and for which they are then preferred
    #[arg(long, value_name = "INPUT", num_args = 0..=1, value_delimiter = ',')]
    sticky: Option<Vec<String>>,
    /// The kinds of science, by BOINC's keyword ids
    #[arg(long, value_name = "ID", num_args = 0..=1, value_delimiter = ',')]
    keywords: Option<Vec<u32>>,
    /// The least that a host must download in a second
    #[arg(long, value_name = "SIZE")]
    download_rate: Option<Size>,
    /// Whether only hosts with credit, and with time to spare, get its jobs
    #[arg(long, num_args = 0..=1, default_missing_value = "true", value_name = "BOOL")]
    strict_deadline: Option<bool>,
    /// The oldest version that a volunteer on the anonymous platform may supply
    #[arg(long, value_name = "N")]
    min_own_version: Option<u32>,
}

impl PlacementFlags {
    pub fn over(self, file: Self) -> Self {
        overlay!(self, file;
            beta_app, non_cpu_intensive, same_version, same_hardware, size_classes, sticky, keywords, download_rate,
            strict_deadline, min_own_version
        )
    }

    /// Adds to `given` each field, with whether it is given.
    pub fn placement(self, given: &mut Vec<(&str, bool)>) -> Placement {
        given.extend([
            ("placement.beta", self.beta_app.is_some()),
            ("placement.non_cpu_intensive", self.non_cpu_intensive.is_some()),
            ("placement.same_version", self.same_version.is_some()),
            ("placement.same_hardware", self.same_hardware.is_some()),
            ("placement.size_classes", self.size_classes.is_some()),
            ("placement.sticky_inputs", self.sticky.is_some()),
            ("placement.keywords", self.keywords.is_some()),
            ("placement.download_rate", self.download_rate.is_some()),
            ("placement.strict_deadline", self.strict_deadline.is_some()),
            ("placement.min_own_version", self.min_own_version.is_some()),
        ]);
        let same_hardware = match self.same_hardware {
            Some(SameHardware::Coarse) => Redundancy::Coarse,
            Some(SameHardware::Fine) => Redundancy::Fine,
            _ => Redundancy::Unspecified,
        };
        Placement {
            beta: self.beta_app == Some(true),
            non_cpu_intensive: self.non_cpu_intensive == Some(true),
            same_version: match self.same_version {
                Some(SameVersion::Yes) => Some(true),
                Some(SameVersion::No) => Some(false),
                _ => None,
            },
            same_hardware: same_hardware.into(),
            size_classes: self.size_classes.unwrap_or(0),
            sticky_inputs: self.sticky.unwrap_or_default(),
            keywords: self.keywords.unwrap_or_default(),
            download_rate: self.download_rate.map_or(0, |size| size.0),
            strict_deadline: self.strict_deadline == Some(true),
            min_own_version: self.min_own_version.unwrap_or(0),
        }
    }
}

#[derive(Clone, Copy, clap::ValueEnum, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Mode {
    Checked,
    Claimed,
    Runtime,
    Fixed,
    Validator,
    Trickle,
    None,
}

#[derive(Default, clap::Args, Deserialize)]
#[command(next_help_heading = "Credit and assimilation")]
pub struct EndFlags {
    /// How credit is worked out [default: checked]
    #[arg(long, value_name = "MODE")]
    credit: Option<Mode>,
    /// Pay this for each valid copy, unless the job has its own figure
    #[arg(long, value_name = "X", conflicts_with = "credit")]
    fixed_credit: Option<f64>,
    /// Whether claims are combined by the low average, in place of the pegged one
    #[arg(long, num_args = 0..=1, default_missing_value = "true", value_name = "BOOL")]
    low_average: Option<bool>,
    /// The most running time that one claim or trickle is paid for [default: the deadline]
    #[arg(long, value_name = "TIME")]
    max_paid_runtime: Option<Span>,
    /// Who is handed each job as it ends: a script in the server's folder with keywords for its arguments, the URL of a
    /// gRPC server, or "keep" [default: keep, for `batch fetch`]
    #[arg(long)]
    assimilator: Option<String>,
    /// How long that may take for each [default: 1m]
    #[arg(long, value_name = "TIME", requires = "assimilator")]
    assimilator_timeout: Option<Span>,
}

impl EndFlags {
    pub fn over(self, file: Self) -> Self {
        overlay!(self, file; credit, fixed_credit, low_average, max_paid_runtime, assimilator, assimilator_timeout)
    }

    /// Adds to `given` each field, with whether it is given.
    pub fn rules(self, given: &mut Vec<(&str, bool)>) -> (CreditRule, Assimilation) {
        let mode = self.credit.or(self.fixed_credit.map(|_| Mode::Fixed));
        given.extend([
            ("credit.mode", mode.is_some()),
            ("credit.per_job", self.fixed_credit.is_some()),
            ("credit.low_average", self.low_average.is_some()),
            ("credit.max_runtime_seconds", self.max_paid_runtime.is_some()),
            ("assimilation", self.assimilator.is_some()),
        ]);
        let mode = match mode.unwrap_or(Mode::Checked) {
            Mode::Checked => CreditMode::Checked,
            Mode::Claimed => CreditMode::Claimed,
            Mode::Runtime => CreditMode::Runtime,
            Mode::Fixed => CreditMode::Fixed,
            Mode::Validator => CreditMode::Validator,
            Mode::Trickle => CreditMode::Trickle,
            Mode::None => CreditMode::None,
        };
        let credit = CreditRule {
            mode: mode.into(),
            low_average: self.low_average == Some(true),
            per_job: self.fixed_credit.unwrap_or(0.0),
            max_runtime_seconds: seconds(self.max_paid_runtime),
        };
        let hook = self.assimilator.filter(|hook| hook != "keep").unwrap_or_default();
        let timeout_seconds = seconds(self.assimilator_timeout);
        let (script, server) = if hook.contains("://") { (String::new(), hook) } else { (hook, String::new()) };
        (credit, Assimilation { script, server, timeout_seconds })
    }
}

//! An app's settings, from flags or a TOML file. What is not given stays as it was.

use muster_jobs::units::{Size, Span, resources};

use muster_proto::{App, AppOutput, Distinct, PutAppRequest, Replication};
use serde::Deserialize;

use super::{
    app_rules::{EndFlags, PlacementFlags},
    mask, validator,
};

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
    /// The outputs that a copy may lack
    #[arg(long, value_name = "OUTPUT", num_args = 0..=1, value_delimiter = ',')]
    optional: Option<Vec<String>>,
    /// The outputs, such as logs, that the built-in validators ignore
    #[arg(long, value_name = "OUTPUT", num_args = 0..=1, value_delimiter = ',')]
    unchecked: Option<Vec<String>>,
    /// Whether most jobs on a host with a long run of valid results get no second copy
    #[arg(long, num_args = 0..=1, default_missing_value = "true", value_name = "BOOL")]
    adaptive: Option<bool>,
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
    #[command(flatten)]
    #[serde(flatten)]
    placement: PlacementFlags,
    #[command(flatten)]
    #[serde(flatten)]
    validation: validator::Flags,
    #[command(flatten)]
    #[serde(flatten)]
    end: EndFlags,
}

/// A copy of `$first` in which each of these fields that is unset is taken from `$second`. Parts do the same.
macro_rules! overlay {
    ($first:expr, $second:expr; $($field:ident),* $(; $($part:ident),*)?) => {
        Self { $($field: $first.$field.or($second.$field),)* $($($part: $first.$part.over($second.$part)),*)? }
    };
}
pub(super) use overlay;

impl Settings {
    pub fn over(self, file: Self) -> Self {
        overlay!(self, file;
            inputs, outputs, max_output, quorum, distinct, max_errors, runtime, memory, disk, deadline, args, optional,
            unchecked, adaptive;
            placement, validation, end
        )
    }

    /// `old` is the app as it is now, if there is one.
    pub fn request(self, name: String, old: Option<App>) -> anyhow::Result<PutAppRequest> {
        let validation = self.validation.validation()?;
        let mut given = vec![
            ("validation", validation.is_some()),
            ("replication.adaptive", self.adaptive.is_some()),
            ("inputs", self.inputs.is_some()),
            (
                "outputs",
                self.outputs.is_some()
                    || self.max_output.is_some()
                    || self.optional.is_some()
                    || self.unchecked.is_some(),
            ),
            ("args", self.args.is_some()),
            ("deadline", self.deadline.is_some()),
            ("replication.quorum", self.quorum.is_some()),
            ("replication.distinct", self.distinct.is_some()),
            ("replication.max_errors", self.max_errors.is_some()),
            ("resources.fpops", self.runtime.is_some()),
            ("resources.memory_bytes", self.memory.is_some()),
            ("resources.disk_bytes", self.disk.is_some()),
        ];
        let placement = self.placement.placement(&mut given);
        let (credit, assimilation) = self.end.rules(&mut given);
        let old =
            old.map_or_else(|| vec![AppOutput { name: "stdout".into(), ..Default::default() }], |app| app.outputs);
        let output = |name: String| {
            let kept = old.iter().find(|output| output.name == name).cloned().unwrap_or_default();
            let listed =
                |names: &Option<Vec<String>>, before| names.as_ref().map_or(before, |names| names.contains(&name));
            let (optional, unchecked) =
                (listed(&self.optional, kept.optional), listed(&self.unchecked, kept.unchecked));
            AppOutput { name, max_bytes: self.max_output.map_or(kept.max_bytes, |size| size.0), optional, unchecked }
        };
        let outputs = self.outputs.unwrap_or_else(|| old.iter().map(|output| output.name.clone()).collect());
        if let Some(name) = self.optional.iter().chain(&self.unchecked).flatten().find(|name| !outputs.contains(name)) {
            anyhow::bail!("{name:?} is not one of the app's outputs, {outputs:?}");
        }
        let app = App {
            name,
            inputs: self.inputs.unwrap_or_default(),
            outputs: outputs.into_iter().map(output).collect(),
            no_outputs: false,
            replication: Some(Replication {
                adaptive: self.adaptive == Some(true),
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
            placement: Some(placement),
            validation,
            credit: Some(credit),
            assimilation: Some(assimilation),
        };
        Ok(PutAppRequest { app: Some(app), update_mask: mask(given) })
    }
}

//! Plan classes: what a version asks of a host, and what it then takes. Fields are named as in BOINC's
//! `plan_class_spec.xml`, and one that is left out sets no limit.

mod check;
mod releases;
mod usage;

use std::collections::BTreeMap;

use muster_model::Processor;
use regex::Regex;
use serde::{Deserialize, Serialize};
pub use usage::Usage;
#[cfg(test)]
pub use usage::shared_speed;

const OPENCL_VERSIONS: [u32; 8] = [100, 101, 102, 200, 201, 202, 300, 301];

/// Declares the struct so that only the fields which are set are written out.
macro_rules! sparse {
    ($($field:ident: $type:ty,)*) => {
        #[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub struct PlanClass { $(#[serde(skip_serializing_if = "is_unset")] pub $field: $type,)* }
    };
}

fn is_unset<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

sparse! {
    min_core_client_version: u32,
    max_core_client_version: u32,
    projected_flops_scale: f64,
    infeasible_random: f64,
    user_id: i32,
    min_wu_id: u64,
    max_wu_id: u64,
    min_batch: u64,
    max_batch: u64,
    project_prefs_tag: String,
    project_prefs_regex: Option<Pattern>,
    project_prefs_default_true: bool,

    cpu_feature: Vec<String>,
    cpu_vendor_regex: Option<Pattern>,
    cpu_model_regex: Option<Pattern>,
    min_ncpus: u32,
    max_threads: u32,
    avg_ncpus: f64,
    nthreads_cmdline: bool,
    mem_usage_base_mb: f64,
    mem_usage_per_cpu_mb: f64,

    os_regex: Option<Pattern>,
    min_os_version: u64,
    max_os_version: u64,
    min_android_version: u64,
    max_android_version: u64,
    min_libc_version: u32,

    gpu_type: String,
    gpu_type_regex: Option<Pattern>,
    ngpus: f64,
    cpu_frac: Option<f64>,
    min_gpu_ram_mb: f64,
    gpu_ram_used_mb: f64,
    gpu_peak_flops_scale: f64,
    gpu_efficiency: f64,
    min_gpu_peak_flops: f64,
    max_gpu_peak_flops: f64,
    min_driver_version: u64,
    max_driver_version: u64,
    gpu_utilization_tag: String,

    cuda: bool,
    min_cuda_version: u32,
    max_cuda_version: u32,
    min_nvidia_compcap: u32,
    max_nvidia_compcap: u32,
    opencl: bool,
    opencl_vendor_regex: Option<Pattern>,
    min_opencl_version: u32,
    max_opencl_version: u32,
    min_opencl_driver_revision: u32,
    max_opencl_driver_revision: u32,
    double_precision_fp: bool,
    cal: bool,
    min_cal_target: u32,
    max_cal_target: u32,
    need_ati_libs: bool,
    need_amd_libs: bool,
    without_opencl: bool,
    min_metal_support: u32,

    virtualbox: bool,
    min_vbox_version: u64,
    max_vbox_version: u64,
    exclude_vbox_version: Vec<u64>,
    vm_accel_required: bool,
    is64bit: bool,
    wsl: bool,
    docker: bool,
    container_engine: Option<Engine>,
    min_boinc_wsl_distro_version: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Engine {
    Docker,
    Podman,
}

/// A regular expression, which may match anywhere in a text.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Pattern(Regex);

impl TryFrom<String> for Pattern {
    type Error = regex::Error;

    fn try_from(text: String) -> Result<Self, regex::Error> {
        Regex::new(&text).map(Self)
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.0.to_string()
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_str() == other.0.as_str()
    }
}

impl PlanClass {
    pub fn built_in() -> BTreeMap<String, Self> {
        let mut classes: BTreeMap<String, Self> =
            serde_saphyr::from_str(include_str!("plan_class/built_in.yaml")).expect("the built-in classes are sound");
        let families = Vec::from_iter(
            classes
                .clone()
                .into_iter()
                .filter(|(name, class)| name.starts_with("opencl_") && class.processor().is_gpu()),
        );
        for (name, class) in families {
            classes.extend(OPENCL_VERSIONS.map(|min_opencl_version| {
                (format!("{name}_{min_opencl_version}"), Self { min_opencl_version, ..class.clone() })
            }));
        }
        classes
    }

    pub fn processor(&self) -> Processor {
        let is = |names: &[&str]| names.iter().any(|name| name.eq_ignore_ascii_case(&self.gpu_type));
        if self.gpu_type.is_empty() && self.gpu_type_regex.is_none() {
            Processor::Cpu
        } else if is(&["nvidia"]) {
            Processor::Nvidia
        } else if is(&["amd", "ati"]) {
            Processor::Amd
        } else if is(&["intel", "intel_gpu"]) {
            Processor::IntelGpu
        } else if is(&["apple", "apple_gpu"]) {
            Processor::AppleGpu
        } else {
            Processor::OtherGpu
        }
    }

    /// Refuses a class that cannot mean what its author thinks.
    pub(crate) fn validate(&self, name: &str) -> Result<(), String> {
        muster_model::check_plain_name("the name", name).map_err(|why| why.to_string())?;
        let amounts = [
            self.projected_flops_scale,
            self.avg_ncpus,
            self.mem_usage_base_mb,
            self.mem_usage_per_cpu_mb,
            self.min_gpu_ram_mb,
            self.gpu_ram_used_mb,
            self.gpu_peak_flops_scale,
            self.gpu_efficiency,
            self.ngpus.abs(),
        ];
        let parts = [self.infeasible_random, self.cpu_frac.unwrap_or(0.0)];
        let for_gpus = self.cuda
            || self.cal
            || self.ngpus != 0.0
            || self.min_gpu_ram_mb > 0.0
            || self.min_driver_version > 0
            || self.min_nvidia_compcap > 0
            || self.min_cuda_version > 0;
        let for_opencl = self.min_opencl_version.max(self.max_opencl_version) > 0 || self.double_precision_fp;
        // The client reads meaning into these words, and would refuse or mishandle the tasks.
        let gpu = self.processor().is_gpu();
        let faults = [
            (name.len() > 63, "the name may have up to 63 characters"),
            (
                !amounts.iter().all(|amount| (0.0..=1e7).contains(amount)),
                "sizes, counts and scales must be from 0 to 10,000,000",
            ),
            (
                !parts.iter().all(|part| (0.0..=1.0).contains(part)),
                "cpu_frac and infeasible_random must be from 0 to 1",
            ),
            (!(self.min_gpu_peak_flops + self.max_gpu_peak_flops).is_finite(), "peak speeds must be numbers"),
            (for_gpus && !gpu, "it has settings for a GPU, but no gpu_type"),
            (for_opencl && !self.opencl, "it has settings for OpenCL, but no `opencl: true`"),
            (self.container_engine.is_some() && !self.docker, "it has a container_engine, but no `docker: true`"),
            (
                self.ngpus < 0.0 && self.gpu_ram_used_mb.max(self.min_gpu_ram_mb) == 0.0,
                "ngpus below zero needs gpu_ram_used_mb",
            ),
            (
                self.project_prefs_tag.is_empty() != self.project_prefs_regex.is_none(),
                "project_prefs_tag and project_prefs_regex go together",
            ),
            (name.contains("vbox") && !self.virtualbox, "clients take a name with \"vbox\" to need `virtualbox: true`"),
            (name.contains("docker") && !self.docker, "clients take a name with \"docker\" to need `docker: true`"),
            (
                gpu && name.contains("ati") && !self.cal && !name.contains("opencl") && !name.contains("cuda"),
                "clients take a name with \"ati\" to need `cal: true`",
            ),
        ];
        faults.iter().find(|(found, _)| *found).map_or(Ok(()), |(_, why)| Err(why.to_string()))
    }
}

//! What a task takes of a host that its plan class accepts, and how fast it should then run.

use muster_model::Processor;
use muster_proto::Gpu;

use super::PlanClass;
use crate::{Applicant, MIB, Refusal, or};

/// Assumed of a GPU that gives no speed, and the most that one is believed.
const USUAL_GPU_FLOPS: f64 = 1e11;
const MAX_GPU_FLOPS: f64 = 1e16;
const USUAL_CPU_PART: f64 = 0.1;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Usage<'a> {
    pub processor: Processor,
    pub cpus: f64,
    pub gpus: f64,
    pub gpu: Option<&'a Gpu>,
    pub gpu_memory_bytes: f64,
    /// Takes the place of the job's own figure.
    pub memory_bytes: Option<u64>,
    /// Whether the program is told its number of threads.
    pub tells_threads: bool,
    pub projected_flops: f64,
    pub peak_flops: f64,
}

impl Usage<'_> {
    pub(crate) fn one_core(flops: f64) -> Self {
        Self { cpus: 1.0, projected_flops: flops, peak_flops: flops, ..Self::default() }
    }

    /// Of its own processor.
    pub fn devices(&self) -> f64 {
        if self.processor.is_gpu() { self.gpus } else { self.cpus }
    }

    /// What its queue is charged.
    pub fn slots(&self) -> u32 {
        self.devices().ceil().max(1.0) as u32
    }

    pub fn command_line(&self) -> String {
        let threads = self.tells_threads.then(|| format!("--nthreads {}", self.cpus.max(1.0) as u32));
        let memory = self.memory_bytes.map(|bytes| format!("--memory_size_mb {}", bytes >> 20));
        Vec::from_iter(threads.into_iter().chain(memory)).join(" ")
    }
}

/// The speed of a processor and a GPU that take turns, with `cpu_part` of the work on the first; and the part of the
/// time for which that is busy.
pub fn shared_speed(cpu_flops: f64, gpu_flops: f64, cpu_part: f64) -> (f64, f64) {
    let (on_cpu, on_gpu) = (cpu_part / cpu_flops, (1.0 - cpu_part) / gpu_flops);
    (1.0 / (on_cpu + on_gpu), on_cpu / (on_cpu + on_gpu))
}

impl PlanClass {
    pub(super) fn on_cpu<'a>(&self, host: &Applicant) -> Result<Usage<'a>, Refusal<'a>> {
        // Without the extensions, VirtualBox gives a guest one core.
        let threads =
            if self.virtualbox && !host.has_vm_extensions() { 1 } else { self.max_threads.clamp(1, host.cpus) };
        let (mut cpus, mut memory_bytes) = (or(self.avg_ncpus, threads.into()), None);
        if self.avg_ncpus == 0.0 && self.mem_usage_per_cpu_mb > 0.0 {
            let memory = |cpus: f64| ((self.mem_usage_base_mb + cpus * self.mem_usage_per_cpu_mb) * MIB) as u64;
            host.check_memory(memory(self.min_ncpus.max(1).into()))?;
            cpus = cpus
                .min(((host.memory_bytes as f64 / MIB - self.mem_usage_base_mb) / self.mem_usage_per_cpu_mb).floor())
                .max(1.0);
            memory_bytes = Some(memory(cpus));
        }
        let peak_flops = cpus * host.flops;
        let projected_flops = peak_flops * or(self.projected_flops_scale, 1.0);
        Ok(Usage {
            cpus,
            memory_bytes,
            tells_threads: self.nthreads_cmdline,
            projected_flops,
            peak_flops,
            ..Usage::default()
        })
    }

    pub(super) fn on_gpu<'a>(&self, host: &Applicant, gpu: &'a Gpu) -> Usage<'a> {
        let gpu_memory_bytes = or(self.gpu_ram_used_mb, self.min_gpu_ram_mb) * MIB;
        let wish = host.preferences.values.get(&self.gpu_utilization_tag).and_then(|value| value.trim().parse().ok());
        let gpus = if self.ngpus < 0.0 {
            1.0 / (gpu.memory_bytes / gpu_memory_bytes).floor().clamp(1.0, 100.0)
        } else {
            or(self.ngpus, 1.0) * wish.filter(|part| (0.01..=1.0).contains(part)).unwrap_or(1.0)
        };
        let gpu_flops =
            gpus * or(gpu.peak_flops, USUAL_GPU_FLOPS).clamp(1e6, MAX_GPU_FLOPS) * or(self.gpu_peak_flops_scale, 1.0);
        let (speed, cpu_use) =
            shared_speed(host.flops, gpu_flops * or(self.gpu_efficiency, 1.0), self.cpu_frac.unwrap_or(USUAL_CPU_PART));
        let cpus = or(self.avg_ncpus, cpu_use);
        Usage {
            processor: self.processor(),
            cpus,
            gpus,
            gpu: Some(gpu),
            gpu_memory_bytes,
            projected_flops: speed * or(self.projected_flops_scale, 1.0),
            peak_flops: gpu_flops + cpus * host.flops,
            ..Usage::default()
        }
    }
}

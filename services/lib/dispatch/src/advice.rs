//! What a volunteer is told about their processors, apart from any job.

use muster_model::Processor;

use crate::{Applicant, MIB, PlanClass};

/// The least and the most that the live versions for one processor ask of it.
#[derive(Debug, Clone, Copy)]
pub struct GpuDemands {
    memory_mb: [u64; 2],
    driver: [u64; 2],
}

impl GpuDemands {
    pub fn of(class: &PlanClass) -> Self {
        Self { memory_mb: [class.min_gpu_ram_mb as u64; 2], driver: [class.min_driver_version; 2] }
    }

    pub fn widen(&mut self, other: Self) {
        let span = |a: [u64; 2], b: [u64; 2]| [a[0].min(b[0]), a[1].max(b[1])];
        *self = Self { memory_mb: span(self.memory_mb, other.memory_mb), driver: span(self.driver, other.driver) };
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct Advice {
    /// For the log.
    pub messages: Vec<String>,
    /// For the volunteer to act on.
    pub notices: Vec<String>,
    /// The client's names for the processors that have no version.
    pub unused_processors: Vec<String>,
}

impl Applicant<'_> {
    pub fn advice(&self) -> Advice {
        let (mut advice, demands) = (Advice::default(), &self.rulebook.demands);
        if self.is_anonymous() {
            return advice;
        }
        if !demands.contains_key(&Processor::Cpu) {
            advice.unused_processors.push("CPU".into());
        }
        for gpu in &self.info.gpus {
            let Some(GpuDemands { memory_mb: [least, most], driver }) =
                gpu.processor.parse().ok().and_then(|kind| demands.get(&kind))
            else {
                advice.unused_processors.push(gpu.kind.clone());
                continue;
            };
            let kind = &gpu.kind;
            if (1..*least).contains(&((gpu.memory_bytes / MIB) as u64)) {
                advice.messages.push(format!(
                    "The {kind} GPU needs {least} MiB of memory to be of use, and {most} MiB for every app."
                ));
            } else if (1..driver[0]).contains(&gpu.driver_version) {
                advice.notices.push(format!("The {kind} GPU needs a newer driver to be of use."));
            } else if (1..driver[1]).contains(&gpu.driver_version) {
                advice.messages.push(format!("With a newer driver, the {kind} GPU could run every app."));
            }
        }
        // A client that is told to ask for nothing would not learn of a new version.
        if advice.unused_processors.len() > self.info.gpus.len() {
            advice.unused_processors.clear();
            if !demands.is_empty() {
                let kinds = Vec::from_iter(demands.keys().map(|processor| processor.name())).join(", ");
                advice.notices.push(format!("This project has work only for GPUs of these types: {kinds}."));
            }
        }
        advice
    }
}

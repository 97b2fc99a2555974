//! Whether a plan class accepts a host.

use muster_model::{Lane, Processor};
use muster_proto::{Gpu, OpenCl, WslDistro};

use super::{Engine, Pattern, PlanClass, Usage, releases};
use crate::{Applicant, MIB, Refusal};

type Check<'a> = Result<(), Refusal<'a>>;

/// Older clients on macOS cannot run containers.
const MAC_CONTAINER_CLIENT: u64 = 80_206;

fn has(present: bool, what: &str) -> Check<'_> {
    if present { Ok(()) } else { Err(Refusal::Lacks(what)) }
}

fn within(what: &'static str, found: impl Into<u64>, min: impl Into<u64>, max: impl Into<u64>) -> Check<'static> {
    match (found.into(), min.into(), max.into()) {
        (found, min, _) if found < min => Err(Refusal::Below { what, min, found }),
        (found, _, max @ 1..) if found > max => Err(Refusal::Above { what, max, found }),
        _ => Ok(()),
    }
}

fn at_least(what: &'static str, found: impl Into<u64>, min: impl Into<u64>) -> Check<'static> {
    within(what, found, min, 0_u64)
}

fn matches(pattern: &Option<Pattern>, text: &str) -> bool {
    pattern.as_ref().is_none_or(|pattern| pattern.0.is_match(text))
}

impl PlanClass {
    /// `dice` is from 0 to 1.
    pub fn check<'a>(&'a self, host: &Applicant<'a>, dice: f64) -> Result<Usage<'a>, Refusal<'a>> {
        let gpu = self.find_gpu(host)?;
        self.check_account(host)?;
        self.check_system(host)?;
        self.check_virtualbox(host)?;
        self.check_containers(host, gpu)?;
        match gpu {
            Some(gpu) => self.check_gpu(gpu)?,
            None if self.opencl => {
                let mut verdicts = host.info.opencl_cpus.iter().map(|device| self.check_opencl(device));
                verdicts
                    .try_fold(Refusal::Lacks("OpenCL for the processor"), |_, verdict| verdict.err())
                    .map_or(Ok(()), Err)?;
            }
            None => {}
        }
        if dice < self.infeasible_random {
            return Err(Refusal::Chance);
        }
        gpu.map_or_else(|| self.on_cpu(host), |gpu| Ok(self.on_gpu(host, gpu)))
    }

    /// A batch goes by its first workunit.
    pub(crate) fn covers(&self, lane: &Lane) -> bool {
        within("", lane.batch.0 as u64, self.min_batch, self.max_batch).is_ok()
            && lane.first_workunit.is_none_or(|id| within("", id.0 as u64, self.min_wu_id, self.max_wu_id).is_ok())
    }

    fn find_gpu<'a>(&'a self, host: &Applicant<'a>) -> Result<Option<&'a Gpu>, Refusal<'a>> {
        let processor = self.processor();
        if processor == Processor::Cpu {
            return Ok(None);
        }
        let named = |gpu: &Gpu| {
            if self.gpu_type_regex.is_some() {
                matches(&self.gpu_type_regex, &gpu.kind)
            } else {
                gpu.kind == self.gpu_type
            }
        };
        let found = host.info.gpus.iter().find(|gpu| {
            gpu.count > 0 && gpu.processor == processor.name() && (processor != Processor::OtherGpu || named(gpu))
        });
        found.map(Some).ok_or(Refusal::NoGpu(processor))
    }

    fn check_account<'a>(&'a self, host: &Applicant) -> Check<'a> {
        if self.user_id != 0 && self.user_id != host.dossier.volunteer.0 {
            return Err(Refusal::OtherHosts);
        }
        let chosen = host
            .preferences
            .values
            .get(&self.project_prefs_tag)
            .map_or(self.project_prefs_default_true, |value| matches(&self.project_prefs_regex, value));
        if self.project_prefs_regex.is_some() && !chosen {
            Err(Refusal::Preference(&self.project_prefs_tag))
        } else {
            Ok(())
        }
    }

    fn check_system<'a>(&'a self, host: &Applicant) -> Check<'a> {
        let info = host.info;
        within("a BOINC version", info.client_version, self.min_core_client_version, self.max_core_client_version)?;
        if let Some(feature) = self.cpu_feature.iter().find(|feature| !host.has_feature(feature)) {
            return Err(Refusal::Feature(feature));
        }
        at_least("a number of usable cores", host.cpus, self.min_ncpus.max(self.avg_ncpus as u32))?;
        has(
            matches(&self.cpu_vendor_regex, &info.cpu_vendor) && matches(&self.cpu_model_regex, &info.cpu_model),
            "another kind of processor",
        )?;
        has(matches(&self.os_regex, &info.os_version), "another operating system")?;
        if self.min_os_version.max(self.max_os_version) > 0 {
            within("an operating system version", releases::os(info), self.min_os_version.max(1), self.max_os_version)?;
        }
        if self.min_android_version.max(self.max_android_version) > 0 {
            has(info.os.eq_ignore_ascii_case("android"), "Android")?;
            within("an Android version", releases::android(info), self.min_android_version, self.max_android_version)?;
        }
        if self.min_libc_version > 0 && !self.runs_in_wsl(host) {
            at_least("a libc version", releases::libc(info), self.min_libc_version)?;
        }
        Ok(())
    }

    fn check_virtualbox(&self, host: &Applicant) -> Check<'static> {
        if !self.virtualbox {
            return Ok(());
        }
        let text = &host.info.virtualbox_version;
        let version = releases::three_part(text);
        has(version > 0 && !text.contains("unusable"), "a working VirtualBox")?;
        within("a VirtualBox version", version, self.min_vbox_version, self.max_vbox_version)?;
        has(!self.exclude_vbox_version.contains(&version), "another version of VirtualBox")?;
        has(
            self.is64bit == host.platform().contains("64"),
            if self.is64bit { "a 64-bit system" } else { "a 32-bit system" },
        )?;
        has(
            !self.vm_accel_required || host.has_vm_extensions(),
            "the processor's virtualization extensions, switched on",
        )
    }

    fn runs_in_wsl(&self, host: &Applicant) -> bool {
        self.wsl || self.docker && host.info.os.contains("Windows")
    }

    fn check_containers(&self, host: &Applicant, gpu: Option<&Gpu>) -> Check<'static> {
        let info = host.info;
        if self.docker && info.containers_forbidden {
            return Err(Refusal::Forbidden("containers"));
        }
        let (wanted, engines): (_, &[&str]) = match self.container_engine {
            None => ("Docker or Podman", &["docker", "podman"]),
            Some(Engine::Docker) => ("Docker", &["docker"]),
            Some(Engine::Podman) => ("Podman", &["podman"]),
        };
        let engine = |found: &str| has(!self.docker || engines.contains(&found), wanted);
        if !self.runs_in_wsl(host) {
            engine(&info.container_engine)?;
            return if self.docker && info.os.contains("Darwin") {
                at_least("a BOINC version", info.client_version, MAC_CONTAINER_CLIENT)
            } else {
                Ok(())
            };
        }
        if info.wsl_forbidden {
            return Err(Refusal::Forbidden("WSL"));
        }
        let check = |distro: &WslDistro| {
            engine(&distro.container_engine)?;
            at_least("a libc version in WSL", distro.libc_version, self.min_libc_version)?;
            at_least("a version of BOINC's WSL distribution", distro.boinc_version, self.min_boinc_wsl_distro_version)?;
            let makes = if self.cuda { &distro.cuda_gpus } else { &distro.opencl_gpus };
            has(
                gpu.is_none_or(|gpu| makes.iter().any(|make| gpu.processor.starts_with(make) || *make == gpu.kind)),
                "a GPU that WSL can use",
            )
        };
        info.wsl_distros
            .iter()
            .map(check)
            .try_fold(Refusal::Lacks("a WSL distribution that BOINC may use"), |_, verdict| verdict.err())
            .map_or(Ok(()), Err)
    }

    fn check_gpu(&self, gpu: &Gpu) -> Check<'static> {
        at_least("a number of GPUs", gpu.count, self.ngpus.ceil() as u64)?;
        has(!self.cuda || gpu.cuda_version > 0 || gpu.driver_version > 0, "CUDA")?;
        has(!self.cal || gpu.cal, "AMD's CAL runtime")?;
        has(
            (!self.need_ati_libs || gpu.ati_libraries) && (!self.need_amd_libs || gpu.amd_libraries),
            "other CAL libraries",
        )?;
        has(!self.without_opencl || gpu.opencl.is_none(), "a GPU without OpenCL")?;
        within("a compute capability", gpu.compute_capability, self.min_nvidia_compcap, self.max_nvidia_compcap)?;
        within("a CAL target", gpu.cal_target, self.min_cal_target, self.max_cal_target)?;
        at_least("a Metal family", gpu.metal_support, self.min_metal_support)?;
        if self.opencl {
            self.check_opencl(gpu.opencl.as_ref().ok_or(Refusal::Lacks("OpenCL"))?)?;
        }
        // Many drivers leave these out, so each counts only where it is given.
        let gigaflops = |flops: f64| (flops / 1e9) as u64;
        let given = [
            ("a CUDA version", gpu.cuda_version.into(), self.min_cuda_version.into(), self.max_cuda_version.into()),
            ("a GPU driver version", gpu.driver_version, self.min_driver_version, self.max_driver_version),
            ("a GPU memory, in MiB,", (gpu.memory_bytes / MIB) as u64, self.min_gpu_ram_mb as u64, 0),
            (
                "a GPU speed, in GFLOPS,",
                gigaflops(gpu.peak_flops),
                gigaflops(self.min_gpu_peak_flops),
                gigaflops(self.max_gpu_peak_flops),
            ),
        ];
        given
            .into_iter()
            .filter(|(_, found, ..)| *found > 0)
            .try_for_each(|(what, found, min, max)| within(what, found, min, max))
    }

    fn check_opencl(&self, device: &OpenCl) -> Check<'static> {
        has(matches(&self.opencl_vendor_regex, &device.vendor), "another maker's OpenCL")?;
        within("an OpenCL version", device.version, self.min_opencl_version, self.max_opencl_version)?;
        if device.driver_revision > 0 {
            within(
                "an OpenCL driver revision",
                device.driver_revision,
                self.min_opencl_driver_revision,
                self.max_opencl_driver_revision,
            )?;
        }
        has(!self.double_precision_fp || device.double_precision, "double precision in OpenCL")
    }
}

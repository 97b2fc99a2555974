//! Reads the parts of a scheduler request that describe the machine. Lists are cut at lengths that no real host has.

use muster_proto::{Gpu, HostInfo, HostRoom, Keywords, OpenCl, OwnVersion, WorkRequest, WslDistro};

use crate::{
    GPU_KINDS,
    scan::{Element, Malformed},
};

const MAX_DEVICES: usize = 16;
/// It has 32, and goes into an index.
const MAX_CPID_CHARS: usize = 64;
const MAX_OWN_VERSIONS: usize = 200;
const MAX_KEYWORDS: usize = 1000;
const MIB: f64 = (1 << 20) as f64;
const GIB: f64 = (1 << 30) as f64;

type Read = Result<(), Malformed>;

/// Reads each child that is named with its expression, and skips the rest.
macro_rules! read {
    ($parent:expr, |$child:ident| { $($name:pat $(if $guard:expr)? => $action:expr,)* }) => {
        $parent.children(|$child| {
            match $child.name {
                $($name $(if $guard)? => $action,)*
                _ => $child.skip()?,
            }
            Ok(())
        })
    };
}

/// The first dotted numbers in `text`, each times its weight.
fn dotted(text: &str, weights: &[u64]) -> u64 {
    let digits =
        text.split(|c: char| !c.is_ascii_digit() && c != '.').find(|word| !word.is_empty()).unwrap_or_default();
    digits.split('.').zip(weights).map(|(part, weight)| part.parse::<u16>().map_or(0, u64::from) * weight).sum()
}

/// Follows the `docker_version` element, which alone means Docker.
fn engine(docker_type: Element) -> Result<String, Malformed> {
    Ok(if docker_type.amount()? == 2.0 { "podman" } else { "docker" }.into())
}

fn has_engine(docker_version: Element, engine: &mut String) -> Read {
    if !docker_version.text()?.is_empty() && engine.is_empty() {
        *engine = "docker".into();
    }
    Ok(())
}

pub fn read_info(info: Element, host: &mut HostInfo, room: &mut HostRoom) -> Read {
    read!(info, |child| {
        b"host_cpid" => host.cpid = child.text()?.chars().take(MAX_CPID_CHARS).collect(),
        b"domain_name" => host.name = child.text()?,
        b"os_name" => host.os = child.text()?,
        b"os_version" => host.os_version = child.text()?,
        b"p_vendor" => host.cpu_vendor = child.text()?,
        b"p_model" => host.cpu_model = child.text()?,
        b"p_features" => host.cpu_features = child.text()?,
        b"p_ncpus" => host.cpus = child.amount()? as u32,
        b"p_fpops" => host.flops = child.amount()?,
        b"p_vm_extensions_disabled" => host.vm_extensions_disabled = child.flag()?,
        b"m_nbytes" => host.memory_bytes = child.amount()?,
        b"d_total" => room.disk_total_bytes = child.amount()?,
        b"d_free" => room.disk_free_bytes = child.amount()?,
        b"virtualbox_version" => host.virtualbox_version = child.text()?,
        b"docker_version" => has_engine(child, &mut host.container_engine)?,
        b"docker_type" if !host.container_engine.is_empty() => host.container_engine = engine(child)?,
        b"wsl" => read!(child, |distro| {
            b"distro" if host.wsl_distros.len() < MAX_DEVICES => host.wsl_distros.extend(wsl_distro(distro)?),
        })?,
        b"opencl_cpu_prop" if host.opencl_cpus.len() < MAX_DEVICES => read!(child, |device| {
            b"opencl_cpu_info" if host.opencl_cpus.len() < MAX_DEVICES => {
                host.opencl_cpus.push(opencl(device, &mut Gpu::default())?)
            },
        })?,
    })
}

/// `None` if the volunteer forbids its use.
fn wsl_distro(element: Element) -> Result<Option<WslDistro>, Malformed> {
    let (mut distro, mut forbidden) = (WslDistro::default(), false);
    read!(element, |child| {
        b"disallowed" => forbidden = child.flag()?,
        b"distro_version" => distro.boinc_version = child.amount()? as u32,
        b"libc_version" => distro.libc_version = dotted(&child.text()?, &[100, 1]) as u32,
        b"docker_version" => has_engine(child, &mut distro.container_engine)?,
        b"docker_type" if !distro.container_engine.is_empty() => distro.container_engine = engine(child)?,
        b"wsl_gpu" => {
            let mut name = String::new();
            read!(child, |field| {
                b"name" => name = field.text()?,
                b"has_cuda" if distro.cuda_gpus.len() < MAX_DEVICES => {
                    distro.cuda_gpus.extend(field.flag()?.then(|| name.clone()))
                },
                b"has_opencl" if distro.opencl_gpus.len() < MAX_DEVICES => {
                    distro.opencl_gpus.extend(field.flag()?.then(|| name.clone()))
                },
            })?
        },
    })?;
    Ok((!forbidden).then_some(distro))
}

/// Also fills in what only OpenCL says of some GPUs.
fn opencl(element: Element, gpu: &mut Gpu) -> Result<OpenCl, Malformed> {
    let mut device = OpenCl::default();
    read!(element, |child| {
        b"name" if gpu.model.is_empty() => gpu.model = child.text()?,
        b"vendor" => device.vendor = child.text()?,
        b"opencl_device_version" => device.version = dotted(&child.text()?, &[100, 1]) as u32,
        b"opencl_driver_version" => {
            let text = child.text()?;
            let number = text.split([' ', '(']).next().and_then(|word| word.parse::<f64>().ok());
            device.driver_revision = (number.unwrap_or(0.0) * 100.0).round() as u32
        },
        b"double_fp_config" => device.double_precision |= child.amount()? > 0.0,
        b"extensions" => device.double_precision |= child.text()?.contains("_fp64"),
        b"global_mem_size" => gpu.memory_bytes = gpu.memory_bytes.max(child.amount()?),
        b"max_compute_units" if gpu.multiprocessors == 0 => gpu.multiprocessors = child.amount()? as u32,
    })?;
    Ok(device)
}

pub fn read_gpu(element: Element, host: &mut HostInfo, work: &mut Vec<WorkRequest>) -> Read {
    let (processor, kind) = match GPU_KINDS.iter().find(|kind| kind.element.as_bytes() == element.name) {
        _ if host.gpus.len() == MAX_DEVICES => return element.skip(),
        Some(known) if host.gpus.iter().all(|gpu| gpu.processor != known.processor) => {
            (known.processor, known.reply_type)
        }
        None if element.name == b"coproc" => ("other_gpu", ""),
        _ => return element.skip(),
    };
    let wanted = work.push_mut(WorkRequest { processor: processor.into(), ..Default::default() });
    let gpu = host.gpus.push_mut(Gpu { processor: processor.into(), kind: kind.into(), ..Default::default() });
    // Some drivers give sizes that wrap at 4 GiB, so the largest figure counts.
    read!(element, |child| {
        b"req_secs" => wanted.seconds = child.amount()?,
        b"req_instances" => wanted.instances = child.amount()?,
        b"estimated_delay" => wanted.delay_seconds = child.amount()?,
        b"type" if kind.is_empty() => gpu.kind = child.text()?,
        b"name" | b"model" => gpu.model = child.text()?,
        b"count" => gpu.count = child.amount()? as u32,
        b"peak_flops" => gpu.peak_flops = child.amount()?,
        b"totalGlobalMem" | b"available_ram" => gpu.memory_bytes = gpu.memory_bytes.max(child.amount()?),
        b"localRAM" => gpu.memory_bytes = gpu.memory_bytes.max(child.amount()?.min(1e9) * MIB),
        b"cudaVersion" => gpu.cuda_version = child.amount()? as u32,
        b"drvVersion" => gpu.driver_version = child.amount()? as u64,
        b"CALVersion" => gpu.driver_version = dotted(&child.text()?, &[10_000_000, 10_000, 1]),
        b"major" => gpu.compute_capability = gpu.compute_capability % 100 + 100 * u32::from(child.amount()? as u8),
        b"minor" => gpu.compute_capability = gpu.compute_capability / 100 * 100 + child.amount()?.min(99.0) as u32,
        b"multiProcessorCount" | b"ncores" => gpu.multiprocessors = child.amount()? as u32,
        b"have_cal" => gpu.cal = child.flag()?,
        b"target" => gpu.cal_target = child.amount()? as u32,
        b"atirt_detected" => gpu.ati_libraries = child.flag()?,
        b"amdrt_detected" => gpu.amd_libraries = child.flag()?,
        b"metal_support" => gpu.metal_support = child.amount()? as u32,
        b"coproc_opencl" => gpu.opencl = Some(opencl(child, gpu)?),
    })
}

pub fn read_own_version(element: Element, host: &mut HostInfo) -> Read {
    if host.own_versions.len() == MAX_OWN_VERSIONS {
        return element.skip();
    }
    let own = host.own_versions.push_mut(OwnVersion { processor: "cpu".into(), ..Default::default() });
    read!(element, |child| {
        b"app_name" => own.app = child.text()?,
        b"version_num" => own.number = child.amount()? as u32,
        b"platform" => own.platform = child.text()?,
        b"plan_class" => own.plan_class = child.text()?,
        b"avg_ncpus" => own.cpus = child.amount()?,
        b"flops" => own.flops = child.amount()?,
        b"coproc" => read!(child, |field| {
            b"count" => own.gpus = field.amount()?,
            b"type" => {
                let kind = field.text()?.replace("CUDA", "NVIDIA");
                let known = GPU_KINDS.iter().find(|known| known.reply_type == kind);
                own.processor = known.map_or("other_gpu", |known| known.processor).into()
            },
        })?,
    })
}

pub fn read_limits(preferences: Element, host: &mut HostInfo, room: &mut HostRoom) -> Read {
    read!(preferences, |child| {
        b"ram_max_used_busy_pct" | b"ram_max_used_idle_pct" => {
            host.memory_fraction = host.memory_fraction.max(child.amount()? / 100.0)
        },
        b"max_ncpus_pct" => host.cpu_fraction = child.amount()? / 100.0,
        b"work_buf_min_days" => room.buffer_seconds = child.amount()? * 86_400.0,
        b"disk_max_used_gb" => room.disk_limit_bytes = child.amount()? * GIB,
        b"disk_max_used_pct" => room.disk_limit_fraction = child.amount()? / 100.0,
        b"disk_min_free_gb" => room.disk_reserve_bytes = child.amount()? * GIB,
    })
}

pub fn read_room(figures: Element, room: &mut HostRoom) -> Read {
    read!(figures, |child| {
        b"d_boinc_used_total" => room.disk_used_bytes = child.amount()?,
        b"d_boinc_used_project" => room.project_used_bytes = child.amount()?,
        b"d_project_share" => room.project_share_bytes = child.amount()?,
        b"bwdown" => room.download_rate = child.amount()?,
    })
}

pub fn read_availability(time_stats: Element, room: &mut HostRoom) -> Read {
    let (mut on, mut active, mut gpu_active) = (1.0, 1.0, 0.0);
    read!(time_stats, |child| {
        b"on_frac" => on = child.amount()?.min(1.0),
        b"active_frac" => active = child.amount()?.min(1.0),
        b"gpu_active_frac" => gpu_active = child.amount()?.min(1.0),
    })?;
    (room.availability, room.gpu_availability) = (on * active, on * gpu_active);
    Ok(())
}

pub fn keywords(element: Element) -> Result<Keywords, Malformed> {
    let mut keywords = Keywords::default();
    read!(element, |child| {
        b"yes" if keywords.yes.len() < MAX_KEYWORDS => keywords.yes.push(child.amount()? as u32),
        b"no" if keywords.no.len() < MAX_KEYWORDS => keywords.no.push(child.amount()? as u32),
    })?;
    Ok(keywords)
}

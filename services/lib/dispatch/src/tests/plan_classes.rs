use muster_proto::{Preferences, WslDistro};

use super::*;
use crate::{Advice, PlanClass, plan_class::shared_speed};

fn with_class(fields: &str) -> World {
    World::new(&["own"]).with(|world| world.policy = format!("plan_classes: {{own: {{{fields}}}}}"))
}

fn amd() -> Gpu {
    Gpu {
        processor: "amd".into(),
        kind: "ATI".into(),
        cal: true,
        cal_target: 8,
        ati_libraries: true,
        driver_version: 10_041_848,
        ..nvidia()
    }
}

#[test]
fn examples_9_and_10_a_processor_and_a_gpu_take_turns() {
    let (speed, cpu_use) = shared_speed(1e9, 1e11, 0.01);
    let usage = World::new(&["cuda_fermi"])
        .with(|world| world.info.gpus = vec![nvidia()])
        .fit(|_, fit| (fit.offer.usage.projected_flops, fit.offer.usage.cpus, fit.offer.usage.peak_flops))
        .unwrap();
    for (got, want) in [
        (speed, 5.025_125_628e10),
        (cpu_use, 0.502_512_562_8),
        (usage.0, 1.428_571_429e11),
        (usage.1, 0.357_142_857_1),
        (usage.2, 1.001_428_571e12),
    ] {
        assert_close(got, want);
    }
}

#[test]
fn each_field_accepts_the_host_or_says_what_it_lacks() {
    let host: Change = |world| {
        world.info.gpus = vec![
            nvidia(),
            amd(),
            Gpu { processor: "other_gpu".into(), kind: "Mali-G78".into(), ..nvidia() },
            Gpu { processor: "apple_gpu".into(), metal_support: 3, ..nvidia() },
        ];
        world.info.opencl_cpus =
            vec![OpenCl::default(), OpenCl { vendor: "Intel".into(), version: 200, ..OpenCl::default() }];
        (world.info.virtualbox_version, world.info.container_engine) = ("7.0.14r161095".into(), "podman".into());
        world.dossier.preferences =
            Some(Preferences { values: [("size".into(), "large".into())].into(), ..Preferences::default() });
    };
    for (common, passes, fails, reason) in [
        ("", "min_core_client_version: 80204", "min_core_client_version: 80205", "BOINC version of at least 80205"),
        ("", "max_core_client_version: 80204", "max_core_client_version: 80203", "at most 80203; here it is 80204"),
        ("", "user_id: 6", "user_id: 7", "other computers"),
        ("", "infeasible_random: 0", "infeasible_random: 1", "at random"),
        ("", "min_wu_id: 700, max_wu_id: 700", "min_wu_id: 701", "does not run"),
        ("", "min_batch: 7, max_batch: 7", "max_batch: 6", "does not run"),
        ("project_prefs_tag: size,", "project_prefs_regex: ^l", "project_prefs_regex: ^s", "preference size"),
        ("project_prefs_tag: x, project_prefs_regex: a,", "project_prefs_default_true: true", "", "preference x"),
        ("", "cpu_feature: [avx, vmx]", "cpu_feature: [avx, av]", "with av."),
        ("", "cpu_vendor_regex: Intel|AMD", "cpu_vendor_regex: ^AMD", "kind of processor"),
        ("", "cpu_model_regex: Xeon", "cpu_model_regex: Atom", "kind of processor"),
        ("", "min_ncpus: 4", "min_ncpus: 5", "cores of at least 5"),
        ("mem_usage_per_cpu_mb: 1024,", "mem_usage_base_mb: 7168", "mem_usage_base_mb: 7169", "8193 MiB of memory"),
        ("", "os_regex: Debian", "os_regex: Fedora", "operating system"),
        ("", "min_os_version: 60105", "max_os_version: 60104", "here it is 60105"),
        ("", "", "min_android_version: 1", "Android"),
        ("", "min_libc_version: 236", "min_libc_version: 237", "libc version"),
        ("", "gpu_type: nvidia", "gpu_type: intel", "type intel_gpu"),
        ("", "gpu_type: Mali-G78", "gpu_type: Mali", "type other_gpu"),
        ("", "gpu_type_regex: ^Mali", "gpu_type_regex: NVIDIA", "type other_gpu"),
        ("gpu_type: nvidia,", "ngpus: 2", "ngpus: 3", "GPUs of at least 3"),
        ("gpu_type: nvidia,", "min_gpu_ram_mb: 8192", "min_gpu_ram_mb: 8193", "here it is 8192"),
        ("gpu_type: nvidia,", "min_gpu_peak_flops: 1e12", "max_gpu_peak_flops: 9e11", "GPU speed"),
        ("gpu_type: nvidia,", "max_driver_version: 53510", "min_driver_version: 53511", "driver version"),
        ("gpu_type: nvidia, cuda: true,", "min_cuda_version: 12020", "max_cuda_version: 12010", "CUDA version"),
        ("gpu_type: nvidia,", "min_nvidia_compcap: 806", "max_nvidia_compcap: 805", "compute capability"),
        ("gpu_type: ati, opencl: true,", "max_opencl_version: 102", "min_opencl_version: 200", "OpenCL version"),
        ("gpu_type: amd, opencl: true,", "min_opencl_driver_revision: 1", "max_opencl_driver_revision: 1", "revision"),
        ("opencl: true,", "min_opencl_version: 200", "double_precision_fp: true", "double precision"),
        ("opencl: true,", "opencl_vendor_regex: Intel", "opencl_vendor_regex: AMD", "maker's OpenCL"),
        ("cal: true,", "gpu_type: amd", "gpu_type: nvidia", "CAL runtime"),
        ("gpu_type: amd,", "min_cal_target: 8", "max_cal_target: 7", "CAL target"),
        ("gpu_type: amd,", "need_ati_libs: true", "need_amd_libs: true", "CAL libraries"),
        ("gpu_type: amd,", "", "without_opencl: true", "without OpenCL"),
        ("gpu_type: apple,", "min_metal_support: 3", "min_metal_support: 4", "Metal"),
        ("virtualbox: true,", "is64bit: true, vm_accel_required: true", "", "32-bit"),
        ("virtualbox: true, is64bit: true,", "min_vbox_version: 70014", "max_vbox_version: 70013", "VirtualBox"),
        ("virtualbox: true, is64bit: true,", "exclude_vbox_version: [1]", "exclude_vbox_version: [70014]", "another"),
        ("docker: true,", "container_engine: podman", "container_engine: docker", "need Docker."),
        ("", "", "wsl: true", "WSL distribution"),
    ] {
        expect(passes, with_class(&format!("{common}{passes}")).with(host).version(), Ok(1));
        expect(fails, with_class(&format!("{common}{fails}")).with(host).version(), Err(reason));
    }
}

#[test]
fn releases_are_read_on_each_system() {
    for (os, os_version, fields) in [
        (
            "Microsoft Windows 10",
            "Core x64 Edition, (10.00.19045.00)",
            "min_os_version: 1001904500, max_os_version: 1001904500",
        ),
        ("Darwin", "23.4.0", "min_os_version: 230400, max_os_version: 230400"),
        (
            "Android",
            "4.19.1-perf (Android 13)",
            "min_os_version: 41901, min_android_version: 130000, max_android_version: 130000",
        ),
    ] {
        expect(
            os,
            with_class(fields)
                .with(|world| (world.info.os, world.info.os_version) = (os.into(), os_version.into()))
                .version(),
            Ok(1),
        );
    }
}

#[test]
fn built_in_classes_take_what_they_should() {
    let vbox: Change = |world| world.info.virtualbox_version = "7.0.14".into();
    let vbox_32_off: Change = |world| {
        (world.info.virtualbox_version, world.info.vm_extensions_disabled, world.info.platforms[0]) =
            ("7.0.14".into(), true, "windows_intelx86".into())
    };
    let cases: [(&str, Change, _); 14] = [
        ("", |_| {}, Ok((1.0, 1.0, ""))),
        ("sse3", |_| {}, Ok((1.0, 1.1, ""))),
        ("nci", |_| {}, Ok((0.01, 1.01, ""))),
        ("mt", |_| {}, Ok((4.0, 3.96, "--nthreads 4"))),
        ("mt", |world| world.info.cpu_fraction = 0.4, Err("at least 2")),
        ("mt", |world| world.info.cpus = 100, Ok((64.0, 63.36, "--nthreads 64"))),
        ("vbox64", vbox, Ok((1.0, 1.0, ""))),
        ("vbox64_mt", vbox, Ok((4.0, 3.96, "--nthreads 4"))),
        ("vbox", vbox, Err("32-bit")),
        ("vbox_mt", vbox_32_off, Ok((1.0, 0.99, "--nthreads 1"))),
        ("vbox32_hwaccel", vbox_32_off, Err("virtualization")),
        ("vbox64", |world| world.info.virtualbox_version = "7.0.14 unusable".into(), Err("working VirtualBox")),
        ("cuda", |world| world.info.gpus = vec![nvidia()], Err("capability of at most 199")),
        ("ati13amd", |world| world.info.gpus = vec![amd()], Err("libraries")),
    ];
    for (class, change, want) in cases {
        let world = World::new(&[class])
            .with(change)
            .with(|world| world.app.versions[0].platform = world.info.platforms[0].clone());
        let got = world.fit(|_, fit| {
            (
                fit.offer.usage.cpus,
                (fit.offer.usage.projected_flops / 4e7).round() / 100.0,
                fit.offer.usage.command_line(),
            )
        });
        expect(class, got, want.map(|(cpus, speed, line)| (cpus, speed, line.to_owned())));
    }
    for class in ["ati14", "opencl_ati", "opencl_ati_101", "opencl_amd_102"] {
        expect(class, World::new(&[class]).with(|world| world.info.gpus = vec![amd()]).version(), Ok(1));
    }
    PlanClass::built_in().iter().for_each(|(name, class)| assert_eq!(class.validate(name), Ok(()), "{name}"));
}

#[test]
fn containers_need_an_engine_that_the_volunteer_allows() {
    fn windows(world: &mut World, engine: &str) {
        (world.info.os, world.info.gpus) = ("Microsoft Windows 11".into(), vec![nvidia()]);
        world.info.wsl_distros = vec![
            WslDistro::default(),
            WslDistro { container_engine: engine.into(), opencl_gpus: vec!["nvidia".into()], ..WslDistro::default() },
        ];
    }
    let cases: [(&str, Change, _); 10] = [
        ("docker", |_| {}, Err("Docker or Podman")),
        ("docker", |world| world.info.container_engine = "podman".into(), Ok(1)),
        ("podman", |world| world.info.container_engine = "docker".into(), Err("need Podman")),
        (
            "docker",
            |world| (world.info.container_engine, world.info.containers_forbidden) = ("docker".into(), true),
            Err("settings forbid"),
        ),
        (
            "docker",
            |world| (world.info.container_engine, world.info.os) = ("docker".into(), "Darwin".into()),
            Err("at least 80206"),
        ),
        ("docker", |world| windows(world, ""), Err("Docker or Podman")),
        ("wsl", |world| windows(world, ""), Ok(1)),
        ("docker_nvidia_opencl", |world| windows(world, "podman"), Ok(1)),
        ("docker_nvidia_cuda", |world| windows(world, "podman"), Err("that WSL can use")),
        (
            "docker",
            |world| {
                windows(world, "docker");
                world.info.wsl_forbidden = true
            },
            Err("need WSL, which"),
        ),
    ];
    cases
        .into_iter()
        .for_each(|(class, change, want)| expect(class, World::new(&[class]).with(change).version(), want));
}

#[test]
fn memory_limits_threads_and_gpus_are_shared() {
    let line =
        with_class("max_threads: 8, mem_usage_base_mb: 2048, mem_usage_per_cpu_mb: 2048, nthreads_cmdline: true")
            .fit(|_, fit| fit.offer.usage.command_line());
    assert_eq!(line.unwrap(), "--nthreads 3 --memory_size_mb 8192");
    for (fields, want) in
        [("ngpus: -1, gpu_ram_used_mb: 2000", 0.25), ("gpu_utilization_tag: part", 0.5), ("ngpus: 2", 2.0)]
    {
        let world = with_class(&format!("gpu_type: nvidia, {fields}")).with(|world| {
            world.info.gpus = vec![nvidia()];
            world.dossier.preferences =
                Some(Preferences { values: [("part".into(), "0.5".into())].into(), ..Preferences::default() });
        });
        expect(fields, world.fit(|_, fit| fit.offer.usage.gpus), Ok(want));
    }
}

#[test]
fn volunteers_are_told_the_lowest_and_the_preferred_requirements() {
    let advice = |classes: &[&str], gpus: Vec<Gpu>| {
        World::new(classes).with(|world| world.info.gpus = gpus).ask(|host, _| host.advice())
    };
    for (memory_bytes, driver_version, message, notice) in [
        (2e8, 53_510, "needs 256 MiB of memory to be of use, and 384 MiB", ""),
        (1e9, 17_000, "", "newer driver"),
        (1e9, 19_000, "could run every app", ""),
        (1e9, 0, "", ""),
    ] {
        let Advice { messages, notices, .. } =
            advice(&["cuda", "cuda_fermi"], vec![Gpu { memory_bytes, driver_version, ..nvidia() }]);
        for (got, want) in [(messages.concat(), message), (notices.concat(), notice)] {
            assert!(got.contains(want) && got.is_empty() == want.is_empty(), "{got}");
        }
    }
    assert_eq!(advice(&["cuda"], vec![nvidia(), amd()]).unused_processors, ["CPU", "ATI"]);
    assert_eq!(
        advice(&["cuda"], vec![amd()]),
        Advice {
            notices: vec!["This project has work only for GPUs of these types: nvidia.".into()],
            ..Advice::default()
        }
    );
}

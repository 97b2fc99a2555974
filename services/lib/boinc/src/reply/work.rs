//! Writes the tasks of a scheduler reply, with their programs and files.

use std::{collections::HashSet, fmt::Display};

use muster_launcher as launcher;
use muster_proto::{FileDigest, SignedFile, Task, TaskGroup, Usage};

use super::Links;
use crate::{
    command_line,
    keys::HexBlock,
    write::{Hex, Xml},
};

/// Has the client talk to programs through a mapped file, as every BOINC library since 6.0 expects.
const API_VERSION: &str = "7.20.0";

pub fn write(xml: &mut Xml, groups: &[TaskGroup], links: &impl Links) {
    let (mut versions, mut inputs) = (HashSet::new(), HashSet::new());
    for group in groups {
        if !group.own_program && versions.insert((&group.app, group.version, &group.platform, &group.plan_class)) {
            version(xml, group, links);
        }
        for file in variant_files(group).filter(|(_, digest)| inputs.insert(("", &digest.sha256))) {
            input(xml, Hex(&file.1.sha256), file.1, false, links);
        }
        for task in &group.tasks {
            for (file, name) in task.inputs.iter().zip(&group.input_names) {
                if inputs.insert((&group.transferred_file, &file.sha256)) {
                    input(xml, input_name(group, file), file, group.sticky_inputs.contains(name), links);
                }
            }
            workunit(xml, group, task);
            result(xml, group, task, links);
        }
    }
}

// A client takes a file's name to mean one content for ever, so names are made from digests.

fn program_name(file: &SignedFile, digest: &FileDigest) -> String {
    format!("{}_{}", Hex(&digest.sha256[..16]), file.name.replace('/', "_"))
}

fn input_name(group: &TaskGroup, file: &FileDigest) -> impl Display {
    std::fmt::from_fn(move |f| {
        if group.transferred_file.is_empty() { Hex(&file.sha256).fmt(f) } else { f.write_str(&group.transferred_file) }
    })
}

fn with_digests(files: &[SignedFile]) -> impl Iterator<Item = (&SignedFile, &FileDigest)> {
    files.iter().filter_map(|file| Some((file, file.digest.as_ref()?)))
}

fn variant_files(group: &TaskGroup) -> impl Iterator<Item = (&SignedFile, &FileDigest)> {
    group.variant.iter().flat_map(|variant| with_digests(&variant.files))
}

fn version(xml: &mut Xml, group: &TaskGroup, links: &impl Links) {
    xml.element("app", |xml| {
        xml.leaf("name", &group.app);
        xml.leaf("user_friendly_name", &group.app);
        if group.non_cpu_intensive {
            xml.flag("non_cpu_intensive");
        }
    });
    for (file, digest) in with_digests(&group.program) {
        xml.element("file_info", |xml| {
            xml.leaf("name", program_name(file, digest));
            xml.leaf("download_url", links.download(digest));
            xml.leaf("nbytes", digest.size);
            if file.executable {
                xml.flag("executable");
            }
            xml.element("file_signature", |xml| xml.text(HexBlock(&file.signature)));
        });
    }
    xml.element("app_version", |xml| {
        xml.leaf("app_name", &group.app);
        xml.leaf("version_num", group.version);
        xml.leaf("platform", &group.platform);
        xml.leaf("plan_class", &group.plan_class);
        xml.leaf("api_version", API_VERSION);
        if let Some(options) = &group.options {
            let flags = [
                ("dont_throttle", options.dont_throttle),
                ("needs_network", options.needs_network),
                ("is_wrapper", options.is_wrapper),
            ];
            flags.into_iter().filter(|(_, is_set)| *is_set).for_each(|(name, _)| xml.flag(name));
            if !options.file_prefix.is_empty() {
                xml.leaf("file_prefix", &options.file_prefix);
            }
        }
        match &group.usage {
            // Each variant's tasks carry their own.
            Some(taken) if group.variant.is_some() => {
                xml.flag("is_wrapper");
                usage(xml, &Usage { cpus: 1.0, flops: taken.flops, ..Usage::default() });
            }
            taken => taken.iter().for_each(|taken| usage(xml, taken)),
        }
        for (position, (file, digest)) in with_digests(&group.program).enumerate() {
            if position == 0 {
                xml.element("file_ref", |xml| {
                    xml.leaf("file_name", program_name(file, digest));
                    xml.flag("main_program");
                });
            } else {
                let role = match position {
                    1 => launcher::PROGRAM,
                    _ if file.executable => launcher::EXECUTABLE,
                    _ => launcher::INPUT,
                };
                file_ref(xml, group, program_name(file, digest), role, &file.name);
            }
        }
    });
}

fn usage(xml: &mut Xml, taken: &Usage) {
    xml.leaf("avg_ncpus", taken.cpus as f32);
    xml.leaf("flops", taken.flops as u64);
    if taken.gpus > 0.0 {
        xml.element("coproc", |xml| {
            xml.leaf("type", &taken.gpu_kind);
            xml.leaf("count", taken.gpus as f32);
        });
        xml.leaf("gpu_ram", taken.gpu_memory_bytes as u64);
    }
    if !taken.command_line.is_empty() {
        xml.leaf("cmdline", &taken.command_line);
    }
}

fn input(xml: &mut Xml, name: impl Display, file: &FileDigest, sticky: bool, links: &impl Links) {
    xml.element("file_info", |xml| {
        xml.leaf("name", name);
        xml.leaf("download_url", links.download(file));
        xml.leaf("md5_cksum", Hex(&file.md5));
        xml.leaf("nbytes", file.size);
        if sticky {
            xml.flag("sticky");
        }
    });
}

fn workunit(xml: &mut Xml, group: &TaskGroup, task: &Task) {
    xml.element("workunit", |xml| {
        xml.leaf("name", &task.workunit_name);
        xml.leaf("app_name", &group.app);
        xml.leaf("rsc_fpops_est", task.fpops.ceil() as u128);
        xml.leaf("rsc_fpops_bound", task.fpops_limit as u128);
        xml.leaf("rsc_memory_bound", group.memory_bytes);
        xml.leaf("rsc_disk_bound", group.disk_bytes);
        if group.launched {
            xml.leaf("command_line", format_args!("{}{}", launcher::ARGUMENTS, task.arguments));
        } else {
            // Arguments that cannot be joined are never sent with such a version.
            let joined = launcher::decode(&task.arguments).and_then(|args| command_line::join(&args).ok());
            xml.leaf("command_line", joined.unwrap_or_default());
        }
        if !group.keywords.is_empty() {
            xml.leaf("job_keyword_ids", Vec::from_iter(group.keywords.iter().map(u32::to_string)).join(" "));
        }
        if let (Some(variant), Some(taken)) = (&group.variant, &group.usage) {
            xml.leaf("sub_appname", &group.app);
            xml.leaf("plan_class", &variant.plan_class);
            usage(xml, taken);
        }
        for (file, name) in task.inputs.iter().zip(&group.input_names) {
            file_ref(xml, group, input_name(group, file), launcher::INPUT, name);
        }
        for (file, digest) in variant_files(group) {
            file_ref(xml, group, Hex(&digest.sha256), launcher::INPUT, &file.name);
        }
    });
}

fn result(xml: &mut Xml, group: &TaskGroup, task: &Task, links: &impl Links) {
    let mut outputs = Vec::with_capacity(group.outputs.len());
    for (position, output) in group.outputs.iter().enumerate() {
        let name = format!("{}_{position}", task.name);
        xml.element("file_info", |xml| {
            let url = links.upload(&name, output.max_bytes, task.deadline);
            if group.transferred_file.is_empty() {
                xml.leaf("name", &name);
                xml.leaf("upload_url", url);
            } else {
                // The client uploads it under its own name, so the URL says which output it is.
                xml.leaf("name", &group.transferred_file);
                xml.leaf("upload_url", format_args!("{url}{}{name}", crate::upload::ALIAS));
                xml.flag("sticky");
            }
            xml.leaf("max_nbytes", output.max_bytes);
        });
        outputs.push((if group.transferred_file.is_empty() { name } else { group.transferred_file.clone() }, output));
    }
    xml.element("result", |xml| {
        xml.leaf("name", &task.name);
        xml.leaf("wu_name", &task.workunit_name);
        xml.leaf("report_deadline", task.deadline);
        xml.leaf("platform", &group.platform);
        xml.leaf("plan_class", &group.plan_class);
        xml.leaf("version_num", group.version);
        // Left to itself, a client sits on a finished task for up to an hour.
        xml.flag("report_immediately");
        for (name, output) in &outputs {
            file_ref(
                xml,
                group,
                name,
                if output.optional { launcher::OPTIONAL_OUTPUT } else { launcher::OUTPUT },
                &output.name,
            );
        }
    });
}

fn file_ref(xml: &mut Xml, group: &TaskGroup, file_name: impl Display, launcher_role: &str, open_name: &str) {
    xml.element("file_ref", |xml| {
        xml.leaf("file_name", file_name);
        if launcher_role == launcher::OPTIONAL_OUTPUT {
            xml.flag("optional");
        }
        if group.launched {
            xml.leaf("open_name", format_args!("{launcher_role}{open_name}"));
        } else {
            xml.leaf("open_name", open_name);
            // Otherwise the program would find a link file, which not every BOINC-aware program follows.
            xml.flag("copy_file");
        }
    });
}

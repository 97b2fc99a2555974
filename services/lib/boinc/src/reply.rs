//! Writes scheduler replies.

use std::{collections::HashSet, fmt::Display};

use muster_launcher as launcher;
use muster_proto::{ContactResponse, ExpectedOutput, FileDigest, SignedFile, Task, TaskGroup};

use crate::{
    command_line,
    keys::HexBlock,
    write::{Hex, Xml},
};

/// Clients ignore parts of a reply from a server that they take to be older.
const SCHEDULER_VERSION: u32 = 803;
/// Has the client talk to programs through a mapped file, as every BOINC library since 6.0 expects.
const API_VERSION: &str = "7.20.0";

/// Where a client is to move files.
pub trait Links {
    fn download(&self, file: &FileDigest) -> impl Display;
    fn upload(&self, name: &str, max_bytes: u64, deadline: i64) -> impl Display;
}

pub fn render(reply: &ContactResponse, links: &impl Links) -> String {
    let tasks: usize = reply.work.iter().map(|group| group.tasks.len()).sum();
    Xml::with_capacity(2048 + 1400 * tasks).document("scheduler_reply", |xml| {
        xml.leaf("scheduler_version", SCHEDULER_VERSION);
        xml.flag("dont_use_dcf");
        xml.leaf("master_url", &reply.master_url);
        xml.leaf("project_name", &reply.project_name);
        if reply.delay_seconds > 0 {
            xml.leaf("request_delay", reply.delay_seconds);
        }
        if reply.call_back_seconds > 0 {
            xml.leaf("next_rpc_delay", reply.call_back_seconds);
        }
        if let Some(account) = &reply.account {
            xml.leaf("userid", account.id);
            xml.leaf("user_name", &account.name);
            xml.leaf("user_total_credit", account.credit);
        }
        xml.leaf("host_total_credit", reply.host_credit);
        if let Some(id) = reply.new_host_id {
            xml.leaf("hostid", id);
        }
        if !reply.code_sign_key.is_empty() {
            xml.element("code_sign_key", |xml| xml.text(&reply.code_sign_key));
        }
        if !reply.key_endorsement.is_empty() {
            xml.element("code_sign_key_signature", |xml| xml.text(HexBlock(&reply.key_endorsement)));
        }
        reply.messages.iter().for_each(|text| message(xml, "low", text));
        for (element, names) in [
            ("result_ack", &reply.acknowledged),
            ("result_abort", &reply.abort),
            ("result_abort_if_not_started", &reply.abort_if_not_started),
        ] {
            names.iter().for_each(|name| xml.element(element, |xml| xml.leaf("name", name)));
        }
        let (mut versions, mut inputs) = (HashSet::new(), HashSet::new());
        for group in &reply.work {
            if versions.insert((&group.app, group.version, &group.platform, &group.plan_class)) {
                version(xml, group, links);
            }
            for task in &group.tasks {
                task.inputs.iter().filter(|file| inputs.insert(&file.sha256)).for_each(|file| input(xml, file, links));
                workunit(xml, group, task);
                result(xml, group, task, links);
            }
        }
    })
}

/// Turns a request down for a reason that the volunteer must see to.
pub fn refusal(text: &str, delay_seconds: u32) -> String {
    Xml::default().document("scheduler_reply", |xml| {
        message(xml, "notice", text);
        xml.leaf("request_delay", delay_seconds);
    })
}

/// Has the client keep everything as it is and come back later.
pub fn project_is_down(delay_seconds: u32) -> String {
    Xml::default().document("scheduler_reply", |xml| {
        message(xml, "low", "The project is busy or down for maintenance. Nothing is lost.");
        xml.leaf("request_delay", delay_seconds);
        xml.flag("project_is_down");
    })
}

fn message(xml: &mut Xml, priority: &str, text: &str) {
    xml.markup(&format!("<message priority=\"{priority}\">"));
    xml.text(text);
    xml.markup("</message>\n");
}

// A client takes a file's name to mean one content for ever, so names are made from digests.
fn program_name(file: &SignedFile, digest: &FileDigest) -> String {
    format!("{}_{}", Hex(&digest.sha256[..16]), file.name)
}

fn version(xml: &mut Xml, group: &TaskGroup, links: &impl Links) {
    let files = || group.program.iter().filter_map(|file| Some((file, file.digest.as_ref()?)));
    xml.element("app", |xml| {
        xml.leaf("name", &group.app);
        xml.leaf("user_friendly_name", &group.app);
    });
    for (file, digest) in files() {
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
        let gpu = crate::GPU_KINDS.iter().find(|kind| kind.processor == group.processor);
        xml.leaf("avg_ncpus", if gpu.is_some() { 1 } else { group.slots });
        if let Some(gpu) = gpu {
            xml.element("coproc", |xml| {
                xml.leaf("type", gpu.reply_type);
                xml.leaf("count", group.slots);
            });
        }
        xml.leaf("flops", group.flops as u64);
        for (position, (file, digest)) in files().enumerate() {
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

fn input(xml: &mut Xml, file: &FileDigest, links: &impl Links) {
    xml.element("file_info", |xml| {
        xml.leaf("name", Hex(&file.sha256));
        xml.leaf("download_url", links.download(file));
        xml.leaf("md5_cksum", Hex(&file.md5));
        xml.leaf("nbytes", file.size);
    });
}

fn workunit(xml: &mut Xml, group: &TaskGroup, task: &Task) {
    xml.element("workunit", |xml| {
        xml.leaf("name", &task.workunit_name);
        xml.leaf("app_name", &group.app);
        xml.leaf("rsc_fpops_est", task.fpops as u128);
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
        for (file, name) in task.inputs.iter().zip(&group.input_names) {
            file_ref(xml, group, Hex(&file.sha256), launcher::INPUT, name);
        }
    });
}

fn result(xml: &mut Xml, group: &TaskGroup, task: &Task, links: &impl Links) {
    let outputs: Vec<(String, &ExpectedOutput)> = group
        .outputs
        .iter()
        .enumerate()
        .map(|(position, output)| (format!("{}_{position}", task.name), output))
        .collect();
    for (name, output) in &outputs {
        xml.element("file_info", |xml| {
            xml.leaf("name", name);
            xml.leaf("upload_url", links.upload(name, output.max_bytes, task.deadline));
            xml.leaf("max_nbytes", output.max_bytes);
        });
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
        outputs.iter().for_each(|(name, output)| file_ref(xml, group, name, launcher::OUTPUT, &output.name));
    });
}

fn file_ref(xml: &mut Xml, group: &TaskGroup, file_name: impl Display, launcher_role: &str, open_name: &str) {
    xml.element("file_ref", |xml| {
        xml.leaf("file_name", file_name);
        if group.launched {
            xml.leaf("open_name", format_args!("{launcher_role}{open_name}"));
        } else {
            xml.leaf("open_name", open_name);
            // Otherwise the program would find a link file, which not every BOINC-aware program follows.
            xml.flag("copy_file");
        }
    });
}

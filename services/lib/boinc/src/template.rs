//! Input and output templates, as an app's settings.

use muster_proto::{App, AppOutput};

use crate::{
    command_line,
    tree::{Fault, Node},
    write::Xml,
};

const MAX_OUTPUT_BYTES: f64 = i32::MAX as f64;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Template {
    pub app: App,
    /// Those of the app's that are given.
    pub fields: Vec<&'static str>,
    /// For each input, its physical name if every job has the same file.
    pub constants: Vec<Option<String>>,
    pub size_class: Option<u32>,
    /// What is not taken as it stands: the line, the element, and what happens instead.
    pub notes: Vec<(usize, String, &'static str)>,
}

pub fn is_for_output(file: &Node) -> bool {
    file.child("output_template").or(file.child("result")).is_some()
}

impl Template {
    fn note(&mut self, node: &Node, text: &'static str) {
        self.notes.push((node.line, node.name.clone(), text));
    }

    fn note_others(&mut self, parent: &Node, known: &[&str]) {
        parent
            .children
            .iter()
            .filter(|child| !known.contains(&&*child.name))
            .for_each(|child| self.note(child, "Muster has no such option"));
    }

    /// Takes one of a job's figures, by BOINC's name for it. Says whether it is one.
    pub fn set(&mut self, name: &str, value: impl FnOnce() -> Result<f64, Fault>) -> Result<bool, Fault> {
        let app = &mut self.app;
        let (needs, rules) = (app.resources.get_or_insert_default(), app.replication.get_or_insert_default());
        let (field, ()) = match name {
            "rsc_fpops_est" => ("resources.fpops", needs.fpops = value()?),
            "rsc_memory_bound" => ("resources.memory_bytes", needs.memory_bytes = value()? as u64),
            "rsc_disk_bound" => ("resources.disk_bytes", needs.disk_bytes = value()? as u64),
            "rsc_bandwidth_bound" => {
                ("placement.download_rate", app.placement.get_or_insert_default().download_rate = value()? as u64)
            }
            "delay_bound" => {
                ("deadline", app.deadline = Some(prost_types::Duration { seconds: value()?.ceil() as i64, nanos: 0 }))
            }
            "min_quorum" => ("replication.quorum", rules.quorum = value()? as u32),
            "target_nresults" => ("replication.copies", rules.copies = value()? as u32),
            "max_error_results" => ("replication.max_errors", rules.max_errors = value()? as u32),
            "max_total_results" => ("replication.max_copies", rules.max_copies = value()? as u32),
            "max_success_results" => ("replication.max_successes", rules.max_successes = value()? as u32),
            _ => return Ok(false),
        };
        self.fields.push(field);
        Ok(true)
    }

    /// An input with no `open_name` gets an empty name: the job knows it by its physical one.
    pub fn read_input(&mut self, file: &Node) -> Result<(), Fault> {
        let root = file.inside("input_template");
        let workunit = root.child("workunit").ok_or_else(|| root.fault("has no <workunit>"))?;
        let (infos, refs) = (Vec::from_iter(root.all("file_info")), Vec::from_iter(workunit.all("file_ref")));
        if infos.len() != refs.len() {
            return Err(workunit.fault(format_args!("has {} <file_ref> for {} <file_info>", refs.len(), infos.len())));
        }
        self.note_others(root, &["file_info", "workunit"]);
        self.fields.extend(["inputs", "placement.sticky_inputs"]);
        for (info, reference) in infos.into_iter().zip(refs) {
            let name = reference.text_of("open_name").to_owned();
            if let Some(url) = info.child("url") {
                self.note(url, "Inputs are served by Muster, so the file must be staged and submitted");
            }
            if let Some(gzip) = info.child("gzip") {
                self.note(gzip, "Inputs are sent as they are");
            }
            self.note_others(
                info,
                &[
                    "number",
                    "sticky",
                    "no_delete",
                    "physical_name",
                    "url",
                    "gzip",
                    "md5_cksum",
                    "nbytes",
                    "gzipped_nbytes",
                ],
            );
            self.note_others(reference, &["file_number", "open_name", "copy_file"]);
            if info.flag_of("sticky")? {
                self.app.placement.get_or_insert_default().sticky_inputs.push(name.clone());
            }
            self.constants.push(info.child("physical_name").map(|constant| constant.text.clone()));
            self.app.inputs.push(name);
        }
        for option in workunit.children.iter().filter(|child| child.name != "file_ref") {
            match &*option.name {
                name if self.set(name, || option.amount())? => {}
                "command_line" => {
                    self.app.args = command_line::split(&option.text);
                    self.fields.push("args");
                }
                "size_class" => self.size_class = Some(option.whole()?),
                "rsc_fpops_bound" => option
                    .amount()
                    .map(|_| self.note(option, "A task's time limit follows from its estimate and its deadline"))?,
                _ => self.note(option, "Muster has no such option"),
            }
        }
        Ok(())
    }

    pub fn read_output(&mut self, file: &Node) -> Result<(), Fault> {
        let root = file.inside("output_template");
        let result = root.child("result").ok_or_else(|| root.fault("has no <result>"))?;
        self.note_others(root, &["file_info", "result"]);
        self.note_others(result, &["file_ref", "report_immediately"]);
        if let Some(stray) = root
            .all("file_info")
            .find(|info| result.all("file_ref").all(|reference| reference.text_of("file_name") != info.text_of("name")))
        {
            return Err(stray.fault("has no <file_ref> with its name"));
        }
        for reference in result.all("file_ref") {
            let info = root.all("file_info").find(|info| info.text_of("name") == reference.text_of("file_name"));
            let info = info.ok_or_else(|| reference.fault("has no <file_info> with its name"))?;
            let limit = info.required("max_nbytes")?;
            if limit.amount()? > MAX_OUTPUT_BYTES {
                self.note(limit, "Clients cannot upload 2 GiB, so the limit is just under that");
            }
            if let Some(gzip) = info.child("gzip_when_done") {
                self.note(gzip, "Outputs arrive as the program wrote them, not compressed");
            }
            self.note_others(
                info,
                &[
                    "name",
                    "max_nbytes",
                    "url",
                    "generated_locally",
                    "upload_when_present",
                    "no_delete",
                    "gzip_when_done",
                ],
            );
            self.note_others(reference, &["file_name", "open_name", "copy_file", "optional", "no_validate"]);
            self.app.outputs.push(AppOutput {
                name: reference.required("open_name")?.text.clone(),
                max_bytes: limit.amount()?.clamp(1.0, MAX_OUTPUT_BYTES) as u64,
                optional: reference.flag_of("optional")?,
                unchecked: reference.flag_of("no_validate")?,
            });
        }
        self.app.no_outputs = self.app.outputs.is_empty();
        self.fields.push("outputs");
        Ok(())
    }

    /// Puts the files that every job has in their places among a job's own.
    pub fn add_constants<T>(&self, inputs: &mut Vec<T>, named: impl Fn(String) -> T) {
        for (position, constant) in self.constants.iter().enumerate() {
            constant.iter().for_each(|name| inputs.insert(position.min(inputs.len()), named(name.clone())));
        }
    }

    /// Gives each input that has no name the physical name of its file.
    pub fn name_inputs(&mut self, physical: impl Fn(usize) -> String) {
        self.app
            .inputs
            .iter_mut()
            .enumerate()
            .filter(|(_, name)| name.is_empty())
            .for_each(|(position, name)| *name = physical(position));
        self.app.placement.iter_mut().for_each(|placement| placement.sticky_inputs.retain(|name| !name.is_empty()));
    }

    pub fn mask(&self) -> prost_types::FieldMask {
        prost_types::FieldMask { paths: self.fields.iter().map(|field| field.to_string()).collect() }
    }
}

pub(crate) fn write(xml: &mut Xml, app: &App) {
    xml.element("input_template", |xml| {
        app.inputs.iter().for_each(|_| xml.element("file_info", |_| {}));
        xml.element("workunit", |xml| {
            app.inputs.iter().for_each(|name| {
                xml.element("file_ref", |xml| {
                    xml.leaf("open_name", name);
                    xml.flag("copy_file");
                })
            });
            xml.leaf("rsc_fpops_est", app.resources.unwrap_or_default().fpops);
        });
    });
    xml.element("output_template", |xml| {
        for (position, output) in app.outputs.iter().enumerate() {
            xml.element("file_info", |xml| {
                xml.markup(&format!("<name><OUTFILE_{position}/></name>\n"));
                xml.leaf("max_nbytes", output.max_bytes);
            });
        }
        xml.element("result", |xml| {
            for (position, output) in app.outputs.iter().enumerate() {
                xml.element("file_ref", |xml| {
                    xml.markup(&format!("<file_name><OUTFILE_{position}/></file_name>\n"));
                    xml.leaf("open_name", &output.name);
                    if output.optional {
                        xml.flag("optional");
                    }
                });
            }
        });
    });
}

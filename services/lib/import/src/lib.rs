//! Reads a BOINC project's files into a plan: apps, versions and policy, and a report of what became of each option.
//! It needs no server, and changes nothing.

mod config;
mod daemons;
mod limits;
mod plan_classes;
mod project;
mod versions;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::Context;
use muster_boinc::{
    template::{self, Template},
    tree::{self, Fault, Node},
};
use muster_dispatch::Policy;
use muster_jobs::read_text;
pub use project::template_app;
use serde_json::Value;
pub use versions::{PlannedFile, PlannedVersion};

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Mapped,
    /// Muster does without it, and nobody need do anything.
    Unused,
    /// The operator must look at it.
    Attention,
}

#[derive(Debug, serde::Serialize)]
pub struct Finding {
    pub file: PathBuf,
    pub line: usize,
    pub option: String,
    pub verdict: Verdict,
    pub note: String,
}

#[derive(Debug, Default)]
pub struct Plan {
    pub apps: BTreeMap<String, Template>,
    pub versions: Vec<PlannedVersion>,
    /// In BOINC's format.
    pub code_sign_key: String,

    /// The settings of the policy that are to change, by their dotted names.
    pub policy: BTreeMap<Vec<String>, Value>,
    pub findings: Vec<Finding>,
    /// The one that is being read.
    file: PathBuf,
}

/// Gives a file's tree to `read`, and says where any fault lies.
pub fn with_file<T>(path: &Path, read: impl FnOnce(&Node) -> Result<T, Fault>) -> anyhow::Result<T> {
    tree::parse(&read_text(path)?).and_then(|file| read(&file)).with_context(|| path.display().to_string())
}

impl Plan {
    fn read<T>(&mut self, path: &Path, read: impl FnOnce(&mut Self, &Node) -> Result<T, Fault>) -> anyhow::Result<T> {
        self.file = path.into();
        with_file(path, |file| read(self, file))
    }

    fn report(&mut self, node: &Node, verdict: Verdict, note: impl Into<String>) {
        self.findings.push(Finding {
            file: self.file.clone(),
            line: node.line,
            option: node.name.clone(),
            verdict,
            note: note.into(),
        });
    }

    fn report_file(&mut self, path: &Path, verdict: Verdict, note: impl Into<String>) {
        self.findings.push(Finding { file: path.into(), line: 0, option: String::new(), verdict, note: note.into() });
    }

    /// Reports a value that a deployment's script was to fill in, and says whether it is one.
    fn is_placeholder(&mut self, node: &Node) -> bool {
        let found = node.text.split_once("${").map(|(_, rest)| rest.split('}').next().unwrap_or_default());
        found
            .inspect(|name| {
                self.report(
                    node,
                    Verdict::Attention,
                    format!("The placeholder ${{{name:.40}}} has not been filled in, so this is not imported"),
                )
            })
            .is_some()
    }

    fn set(&mut self, node: &Node, setting: &[&str], value: impl Into<Value>) {
        let value = value.into();
        self.report(node, Verdict::Mapped, format!("{}: {:.200}", setting.join("."), value.to_string()));
        self.policy.insert(setting.iter().map(|part| part.to_string()).collect(), value);
    }

    /// `old` with the plan's settings.
    pub fn policy_over(&self, old: &Policy) -> anyhow::Result<Policy> {
        let mut policy = serde_json::to_value(old)?;
        for (setting, value) in &self.policy {
            *setting.iter().fold(&mut policy, |section, name| &mut section[name]) = value.clone();
        }
        let policy: Policy = serde_json::from_value(policy)?;
        muster_dispatch::Rulebook::new(policy.clone(), &mut Default::default())
            .map_err(anyhow::Error::msg)
            .context("the policy that it comes to is refused")?;
        Ok(policy)
    }

    /// Takes an input or an output template as the settings of `app`.
    pub fn add_template(&mut self, path: &Path, app: &str) -> anyhow::Result<()> {
        self.read(path, |plan, file| plan.template(file, app))
    }

    pub fn template(&mut self, file: &Node, app: &str) -> Result<(), Fault> {
        let (template, is_output) = (self.apps.entry(app.into()).or_default(), template::is_for_output(file));
        template.app.name = app.into();
        let earlier = template.fields.len();
        if is_output {
            template.read_output(file)?
        } else {
            template.read_input(file)?
        }
        let mut notes =
            Vec::from_iter(template.notes.drain(..).map(|(line, option, note)| (line, option, note.to_owned())));
        if !is_output {
            let mut note = |option: &str, note: String| notes.push((file.line, option.into(), note));
            if !template.fields.contains(&"replication.quorum") {
                template.set("min_quorum", || Ok(1.0))?;
                note(
                    "min_quorum",
                    format!("None is given, so {app} has BOINC's quorum of 1 and no answer is checked against another"),
                );
            }
            if template.app.inputs.contains(&String::new()) {
                note(
                    "open_name",
                    "An input has none. Only `create-work` can name it for its file; elsewhere it is input_N".into(),
                );
            }
            if template.constants.iter().any(Option::is_some) {
                note(
                    "physical_name",
                    "`create-work` supplies this file; other ways to submit must give it with each job".into(),
                );
            }
            if template.size_class.is_some() {
                note("size_class", "`create-work` applies it; `submit` takes --size-class".into());
            }
            template.name_inputs(|position| format!("input_{position}"));
        }
        let fields = template.fields[earlier..].join(", ");
        self.report_file(&self.file.clone(), Verdict::Mapped, format!("app {app}: {fields}"));
        let finding =
            |(line, option, note)| Finding { file: self.file.clone(), line, option, verdict: Verdict::Attention, note };
        self.findings.extend(notes.into_iter().map(finding));
        Ok(())
    }
}

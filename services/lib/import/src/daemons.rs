//! The daemons and tasks of config.xml, of which validators and assimilators say something about apps.

use muster_boinc::{
    command_line,
    tree::{Fault, Node},
};
use muster_proto::{Assimilation, CreditMode, Validation, Validator};

use crate::{Plan, Verdict};

const BUILT_IN: [&str; 12] = [
    "feeder",
    "transitioner",
    "file_deleter",
    "db_purge",
    "db_dump",
    "update_stats",
    "antique_file_deleter",
    "census",
    "size_census",
    "size_regulator",
    "trickle_credit",
    "batch_accel",
];

struct Command(Vec<String>);

impl Command {
    /// BOINC's programs take a flag with one dash or two.
    fn place(&self, flag: &str) -> Option<usize> {
        self.0.iter().position(|word| word.starts_with('-') && word.trim_start_matches('-') == flag)
    }

    fn has(&self, flag: &str) -> bool {
        self.place(flag).is_some()
    }

    fn value(&self, flag: &str) -> String {
        self.place(flag).and_then(|at| self.0.get(at + 1)).cloned().unwrap_or_default()
    }

    /// Without its folder, since scripts are installed in one.
    fn script(&self, flag: &str) -> String {
        let line = self.value(flag);
        line.split(' ')
            .next()
            .and_then(|path| path.rfind('/'))
            .map_or(line.clone(), |slash| line[slash + 1..].to_owned())
    }
}

impl Plan {
    pub(crate) fn program(&mut self, entry: &Node) -> Result<(), Fault> {
        let line = entry.required("cmd")?;
        if self.is_placeholder(line) {
            return Ok(());
        }
        let command = Command(command_line::split(&line.text));
        let program = command.0.first().and_then(|path| path.rsplit('/').next()).unwrap_or_default();
        let app = command.value("app");
        let label = command.0.get(1).filter(|_| program == "run_in_ops").map_or(program, String::as_str).to_owned();
        let (verdict, note) = match self.apps.get_mut(&app) {
            _ if entry.flag_of("disabled")? => (Verdict::Unused, "It is disabled".into()),
            _ if BUILT_IN.contains(&program) => (Verdict::Unused, "Muster does this itself".into()),
            Some(template) if program.contains("validat") => validator(template, program, &command),
            Some(template) if program == "script_assimilator" => {
                template.app.assimilation =
                    Some(Assimilation { script: command.script("script"), ..Default::default() });
                template.fields.push("assimilation");
                (
                    Verdict::Attention,
                    format!(
                        "Install {} in Muster's folder of scripts for {app}. It gets no access to BOINC's database",
                        command.script("script")
                    ),
                )
            }
            Some(_) if program.contains("assimilat") => (
                Verdict::Attention,
                format!("The outputs of {app} are kept for `batch fetch`, until it is given an assimilator"),
            ),
            _ => (Verdict::Attention, "Muster does not run it".into()),
        };
        self.report(&Node { name: label, line: line.line, ..Node::default() }, verdict, note);
        Ok(())
    }
}

fn validator(template: &mut muster_boinc::template::Template, program: &str, command: &Command) -> (Verdict, String) {
    let app = &mut template.app;
    let with = |kind: Validator| Validation { validator: kind.into(), ..Validation::default() };
    let (validation, verdict, note) = match program {
        "sample_bitwise_validator" => (
            Validation { ignore_gzip_headers: command.has("is_gzip"), ..with(Validator::Bytes) },
            Verdict::Mapped,
            "compares bytes",
        ),
        "sample_trivial_validator" => (with(Validator::Any), Verdict::Mapped, "takes any output"),
        "sample_substr_validator" => (
            Validation {
                substring: command.value("stderr_string"),
                reject_if_present: command.has("reject_if_present"),
                ..with(Validator::Substring)
            },
            Verdict::Mapped,
            "looks for a text in the error output",
        ),
        "script_validator" => (
            Validation {
                check_script: command.script("init_script"),
                compare_script: command.script("compare_script"),
                ..with(Validator::Script)
            },
            Verdict::Attention,
            "is judged by its scripts: install them in Muster's folder of scripts. They get no access to BOINC's \
             database. With no compare script, copies must have the same bytes",
        ),
        _ => (
            with(Validator::Bytes),
            Verdict::Attention,
            "compares bytes, until this validator is ported to a script or a server",
        ),
    };
    app.validation = Some(validation);
    template.fields.push("validation");
    let modes = [
        ("credit_from_wu", CreditMode::Fixed),
        ("credit_from_runtime", CreditMode::Runtime),
        ("no_credit", CreditMode::None),
    ];
    let mut note = format!("{} {note}", app.name);
    if let Some((flag, mode)) = modes.into_iter().find(|(flag, _)| command.has(flag)) {
        let credit = app.credit.get_or_insert_default();
        (credit.mode, credit.max_runtime_seconds) =
            (mode.into(), command.value("credit_from_runtime").parse::<f64>().unwrap_or(0.0) as u32);
        template.fields.extend(["credit.mode", "credit.max_runtime_seconds"]);
        note += &format!("; credit as by --{flag}");
    }
    const READ: [&str; 12] = [
        "app",
        "d",
        "is_gzip",
        "stderr_string",
        "reject_if_present",
        "init_script",
        "compare_script",
        "credit_from_wu",
        "credit_from_runtime",
        "no_credit",
        "sleep_interval",
        "mod",
    ];
    match Vec::from_iter(
        command
            .0
            .iter()
            .filter(|word| word.starts_with('-') && !READ.contains(&word.trim_start_matches('-')))
            .map(String::as_str),
    )[..]
    {
        [] => (verdict, note),
        ref others => (Verdict::Attention, format!("{note}; not imported: {}", others.join(" "))),
    }
}

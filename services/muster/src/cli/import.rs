//! `muster import`. All is read and checked before anything is changed, and running it again changes nothing more.

mod database;
mod records;

use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use muster_dispatch::{PlanClass, Policy};
use muster_import::{Finding, Plan, PlannedFile, PlannedVersion, Verdict, template_app};
use muster_proto::*;
use serde_json::{Value, json};
use tonic::Code;

use super::{Api, LocalFile, Options, Output, app, upload_missing};

#[derive(clap::Args)]
pub struct Import {
    #[command(subcommand)]
    source: Source,
    /// Print the report, and change nothing. Needs no server
    #[arg(long, global = true)]
    dry_run: bool,
}

#[derive(clap::Subcommand)]
enum Source {
    /// A project directory: its apps, templates, versions, plan classes and options
    Project { dir: PathBuf },
    /// A plan_class_spec.xml
    PlanClasses { file: PathBuf },
    /// Input or output templates, as an app's settings
    Template {
        #[arg(required = true)]
        files: Vec<PathBuf>,
        /// [default: the file's name without _in or _out]
        #[arg(long)]
        app: Option<String>,
    },
    /// The accounts, teams, hosts and credit in the project's MySQL or MariaDB database, which is only read
    Database(database::Database),
}

impl Import {
    pub async fn run(self, options: &Options) -> anyhow::Result<()> {
        let mut plan = Plan::default();
        match self.source {
            Source::Database(database) => return database.run(options, self.dry_run).await,
            Source::Project { dir } => plan.add_project(&dir)?,
            Source::PlanClasses { file } => plan.add_plan_classes(&file)?,
            Source::Template { files, app } => {
                for file in &files {
                    let name = file.file_name().unwrap_or_default().to_string_lossy();
                    plan.add_template(
                        file,
                        app.as_deref().or(template_app(&name)).unwrap_or(name.trim_end_matches(".xml")),
                    )?;
                }
            }
        }
        for (name, template) in &plan.apps {
            muster_api::check_app(template.app.clone())
                .with_context(|| format!("the settings of the app {name} are refused"))?;
        }
        let mut policy = Policy::default();
        if !self.dry_run {
            let api = options.connect().await?;
            policy = Policy::from_yaml(&api.policy().get_policy(GetPolicyRequest {}).await?.into_inner().file)
                .map_err(anyhow::Error::msg)?;
            apply(&api, &plan, checked_policy(&plan, &policy)?).await?;
        }
        show(&plan, &checked_policy(&plan, &policy)?, self.dry_run, options.output())
    }
}

fn checked_policy(plan: &Plan, old: &Policy) -> anyhow::Result<Policy> {
    let (policy, built_in) = (plan.policy_over(old)?, PlanClass::built_in());
    for PlannedVersion { app, version: AppVersion { number, plan_class, .. }, .. } in &plan.versions {
        let is_known =
            plan_class.is_empty() || policy.plan_classes.contains_key(plan_class) || built_in.contains_key(plan_class);
        ensure!(
            is_known,
            "{app} version {number} has the plan class {plan_class:?}, which is neither built in nor in plan_class_spec.xml"
        );
    }
    Ok(policy)
}

fn to_publish(planned: &PlannedVersion) -> AppVersion {
    let file = |file: &PlannedFile| VersionFile {
        name: file.name.clone(),
        sha256: file.digest.sha256.to_vec().into(),
        signature: file.signature.clone().into(),
        executable: file.executable,
    };
    AppVersion { files: planned.files.iter().map(file).collect(), ..planned.version.clone() }
}

/// The versions that the server lacks. Fails if it would refuse one for its key or its number.
async fn unpublished<'a>(api: &Api, plan: &'a Plan) -> anyhow::Result<Vec<&'a PlannedVersion>> {
    let mut wanted = Vec::new();
    for planned in &plan.versions {
        let published = match app::get(api, &planned.app).await {
            Err(status) if status.code() == Code::NotFound => Vec::new(),
            found => found?.versions,
        };
        let new = to_publish(planned);
        match published
            .iter()
            .find(|old| (old.number, &old.platform, &old.plan_class) == (new.number, &new.platform, &new.plan_class))
        {
            Some(old) => ensure!(
                old.files == new.files,
                "{} version {} for {} is published already, with other files",
                planned.app,
                new.number,
                new.platform
            ),
            None => wanted.push(planned),
        }
    }
    match api.apps().get_signatures(GetSignaturesRequest {}).await {
        Ok(held)
            if !wanted.is_empty()
                && held.get_ref().signatures.as_ref().is_some_and(|held| held.code_sign_key != plan.code_sign_key) =>
        {
            bail!(
                "this project has another code-signing key, which attached clients would refuse: import into a new one"
            )
        }
        _ => Ok(wanted),
    }
}

pub async fn put_apps(api: &Api, plan: &Plan) -> anyhow::Result<()> {
    for template in plan.apps.values() {
        api.apps()
            .put_app(PutAppRequest { app: Some(template.app.clone()), update_mask: Some(template.mask()) })
            .await
            .with_context(|| format!("cannot set up the app {}", template.app.name))?;
    }
    Ok(())
}

async fn apply(api: &Api, plan: &Plan, policy: Policy) -> anyhow::Result<()> {
    let versions = unpublished(api, plan).await?;
    if !plan.policy.is_empty() {
        // The limits of apps can be tried only once those exist.
        let mut trial = policy.clone();
        trial.limits.apps.clear();
        api.policy()
            .apply_policy(ApplyPolicyRequest { file: trial.to_yaml(), validate_only: true })
            .await
            .context("the policy is refused")?;
    }
    let files = versions.iter().flat_map(|planned| &planned.files);
    let files = Vec::from_iter(files.map(|file| LocalFile { path: file.path.clone(), digest: file.digest }));
    upload_missing(api, &files).await?;

    put_apps(api, plan).await?;
    if !plan.policy.is_empty() {
        api.policy().apply_policy(ApplyPolicyRequest { file: policy.to_yaml(), validate_only: false }).await?;
    }
    for planned in versions {
        let request = PublishVersionRequest {
            app: planned.app.clone(),
            version: Some(to_publish(planned)),
            code_sign_key: plan.code_sign_key.clone(),
        };
        api.apps()
            .publish_version(request)
            .await
            .with_context(|| format!("cannot publish {} version {}", planned.app, planned.version.number))?;
    }
    Ok(())
}

fn app_json(app: &App) -> Value {
    let (needs, rules) = (app.resources.unwrap_or_default(), app.replication.unwrap_or_default());
    json!({
        "inputs": app.inputs, "outputs": app::outputs_json(app), "args": app.args, "fpops": needs.fpops,
        "memory_bytes": needs.memory_bytes, "disk_bytes": needs.disk_bytes,
        "deadline_seconds": app.deadline.map(|deadline| deadline.seconds), "quorum": rules.quorum,
        "copies": rules.copies, "validation": app.validation,
    })
}

fn show(plan: &Plan, policy: &Policy, dry_run: bool, output: Output) -> anyhow::Result<()> {
    let apps = Value::from_iter(plan.apps.iter().map(|(name, template)| (name.clone(), app_json(&template.app))));
    let json = json!({
        "applied": !dry_run, "apps": apps, "versions": plan.versions.len(), "policy": policy, "findings": plan.findings,
    });
    output.show(json, || {
        let mut text = String::new();
        for (heading, wanted) in
            [("Mapped", Verdict::Mapped), ("Not needed", Verdict::Unused), ("For you to look at", Verdict::Attention)]
        {
            let line = |Finding { file, line, option, note, .. }: &Finding| {
                format!(
                    "  {}{} {option}: {note}\n",
                    file.display(),
                    if *line > 0 { format!(":{line}") } else { String::new() }
                )
                .replace(" :", ":")
            };
            let lines = String::from_iter(plan.findings.iter().filter(|finding| finding.verdict == wanted).map(line));
            if !lines.is_empty() {
                text += &format!("{heading}:\n{lines}");
            }
        }
        text + &format!(
            "{} apps and {} versions. {}",
            plan.apps.len(),
            plan.versions.len(),
            if dry_run { "Nothing is applied." } else { "Applied." }
        )
    })
}

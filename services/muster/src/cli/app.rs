//! `muster app`.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use anyhow::{Context, bail};
use indicatif::HumanBytes;
use muster_jobs::units::runtime;
use muster_proto::*;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::{
    Api, Output,
    app_settings::Settings,
    fleet::per_day,
    output::{Limit, list, table},
    publish::{Build, Signing},
    read_text,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create or change an app, and publish a program as its newest version
    Add(Box<Add>),
    /// Change an app's settings. Running batches keep theirs, but for validation, credit and assimilation
    Set {
        name: String,
        #[command(flatten)]
        settings: Box<Settings>,
    },
    /// List apps
    List(Limit),
    /// Show an app's settings and versions
    Show { name: String },
    /// Send a version to every host that can run it
    Release(Versions),
    /// Stop sending a version
    Deprecate(Versions),
}

#[derive(clap::Args)]
pub struct Add {
    /// The app's name
    #[arg(required_unless_present = "config")]
    name: Option<String>,
    /// Any executable or script
    #[arg(required_unless_present = "config")]
    program: Option<PathBuf>,
    /// A TOML file with any of these values. Flags take precedence
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    build: Build,
    #[command(flatten)]
    signing: Signing,
}

#[derive(Default, Deserialize)]
struct Config {
    name: Option<String>,
    program: Option<PathBuf>,
    #[serde(flatten)]
    settings: Settings,
    #[serde(flatten)]
    build: Build,
    #[serde(flatten)]
    rest: BTreeMap<String, IgnoredAny>,
}

#[derive(clap::Args)]
pub struct Versions {
    name: String,
    version: u32,
    /// Only for this platform
    #[arg(long)]
    platform: Option<String>,
    /// Only for this plan class
    #[arg(long, value_name = "NAME")]
    plan_class: Option<String>,
}

impl Command {
    pub async fn run(self, api: &Api, output: Output) -> anyhow::Result<()> {
        match self {
            Self::Add(add) => add.run(api, output).await,
            Self::Set { name, settings } => {
                let old = get(api, &name).await?.app;
                api.apps().put_app(settings.request(name.clone(), old)?).await?;
                show(get(api, &name).await?, output)
            }
            Self::List(limit) => {
                output.table(list!(api.apps(), list_apps, ListAppsRequest, apps, limit).iter().map(row))
            }
            Self::Show { name } => show(get(api, &name).await?, output),
            Self::Release(versions) => versions.set(api, VersionState::Active, output).await,
            Self::Deprecate(versions) => versions.set(api, VersionState::Deprecated, output).await,
        }
    }
}

pub async fn get(api: &Api, name: &str) -> Result<GetAppResponse, tonic::Status> {
    Ok(api.apps().get_app(GetAppRequest { name: name.into() }).await?.into_inner())
}

impl Config {
    fn read(path: &Path) -> anyhow::Result<Self> {
        let config: Self =
            toml::from_str(&read_text(path)?).with_context(|| format!("cannot use {}", path.display()))?;
        // Serde leaves among the rest whatever it reads through two levels of flattening.
        let flags = <Settings as clap::Args>::augment_args(clap::Command::default());
        if let Some(key) = config.rest.keys().find(|key| flags.get_arguments().all(|flag| flag.get_id() != *key)) {
            bail!(
                "{} has the unknown key {key:?}. Keys are flags' names, with '_' for '-', and plural for lists",
                path.display()
            );
        }
        Ok(config)
    }
}

impl Add {
    async fn run(self, api: &Api, output: Output) -> anyhow::Result<()> {
        let config = self.config.as_deref().map(Config::read).transpose()?.unwrap_or_default();
        let folder = self.config.as_deref().and_then(Path::parent).unwrap_or(Path::new(""));
        let name = self.name.or(config.name).context("the app has no name")?;
        let program =
            self.program.or(config.program.map(|path| folder.join(path))).context("the app has no program")?;
        let publish = self.build.over(config.build, folder).request(api, &name, program, &self.signing).await?;
        let old = match get(api, &name).await {
            Err(status) if status.code() == tonic::Code::NotFound => None,
            found => found?.app,
        };
        api.apps().put_app(self.settings.over(config.settings).request(name.clone(), old)?).await?;
        let AppVersion { number, platform, plan_class, .. } =
            api.apps().publish_version(publish).await?.into_inner().version.unwrap_or_default();
        let is_rival = |other: &AppVersion| {
            other.state() == VersionState::Active && (&other.platform, &other.plan_class) != (&platform, &plan_class)
        };
        let rivals = get(api, &name).await?.versions.into_iter().filter(is_rival);
        let rivals = BTreeSet::from_iter(
            rivals.map(|other| format!("{} {}", other.platform, other.plan_class).trim_end().to_owned()),
        );
        if !rivals.is_empty() {
            eprintln!(
                "This does not replace the builds for {}, which hosts are still sent.",
                Vec::from_iter(rivals).join(", ")
            );
        }
        output.show(json!({"app": name, "version": number, "platform": platform, "plan_class": plan_class}), || {
            format!("{name} is at version {number} for {platform} {plan_class}").trim_end().into()
        })
    }
}

impl Versions {
    async fn set(self, api: &Api, state: VersionState, output: Output) -> anyhow::Result<()> {
        let Self { name, version, platform, plan_class } = self;
        let request = SetVersionStateRequest {
            app: name,
            number: version,
            platform: platform.unwrap_or_default(),
            plan_class,
            state: state.into(),
        };
        output.table(api.apps().set_version_state(request).await?.into_inner().versions.iter().map(version_json))
    }
}

fn row(app: &App) -> Value {
    let outputs = Vec::from_iter(app.outputs.iter().map(|output| &output.name));
    let quorum = app.replication.unwrap_or_default().quorum;
    json!({"name": app.name, "inputs": app.inputs, "outputs": outputs, "quorum": quorum})
}

fn version_json(version: &AppVersion) -> Value {
    let files = Vec::from_iter(version.files.iter().skip(version.launched.into()).map(|file| &file.name));
    json!({
        "version": version.number, "platform": version.platform, "plan_class": version.plan_class,
        "processor": version.processor, "state": word(version.state().as_str_name()), "launcher": version.launched,
        "files": files,
    })
}

pub fn outputs_json(app: &App) -> Value {
    Value::from_iter(app.outputs.iter().map(|output| {
        json!({
            "name": output.name, "max_bytes": output.max_bytes, "optional": output.optional,
            "unchecked": output.unchecked,
        })
    }))
}

/// The placement, validation, credit and assimilation settings that differ from the defaults.
fn special_rules(app: &App) -> serde_json::Map<String, Value> {
    let placement = app.placement.clone().unwrap_or_default();
    let validation = app.validation.clone().unwrap_or_default();
    let credit = app.credit.unwrap_or_default();
    let parts = [
        (
            "placement",
            json!(placement),
            json!(Placement::default()),
            ("same_hardware", placement.same_hardware().as_str_name()),
        ),
        (
            "judged",
            json!(validation),
            json!(Validation::default()),
            ("validator", validation.validator().as_str_name()),
        ),
        ("paid", json!(credit), json!(CreditRule::default()), ("mode", credit.mode().as_str_name())),
        ("handed to", json!(app.assimilation), json!(Assimilation::default()), ("", "")),
    ];
    let set = parts.into_iter().map(|(name, given, usual, (choice, chosen))| {
        let changed = given.as_object().into_iter().flatten().filter(|(key, value)| usual[key] != **value);
        (
            name.to_owned(),
            Value::from_iter(
                changed
                    .map(|(key, value)| (key.clone(), if key == choice { word(chosen).into() } else { value.clone() })),
            ),
        )
    });
    set.filter(|(_, settings)| *settings != json!({})).collect()
}

fn show(found: GetAppResponse, output: Output) -> anyhow::Result<()> {
    let (app, versions) = (found.app.unwrap_or_default(), Vec::from_iter(found.versions.iter().map(version_json)));
    let (rules, needs) = (app.replication.unwrap_or_default(), app.resources.unwrap_or_default());
    let distinct = word(rules.distinct().as_str_name());
    let deadline = std::time::Duration::try_from(app.deadline.unwrap_or_default())?;
    let special = special_rules(&app);
    let json = json!({
        "name": app.name, "args": app.args, "inputs": app.inputs, "outputs": outputs_json(&app), "quorum": rules.quorum,
        "distinct": distinct, "max_errors": rules.max_errors, "runtime_seconds": runtime(&needs).as_secs_f64(),
        "memory_bytes": needs.memory_bytes, "disk_bytes": needs.disk_bytes, "deadline_seconds": deadline.as_secs(),
        "versions": versions, "adaptive": rules.adaptive,
        "credit": {"total": found.credit, "daily": per_day(found.recent_credit)}, "rules": special,
    });
    output.show(json, || {
        let outputs =
            app.outputs.iter().map(|output| format!("{} (up to {})", output.name, HumanBytes(output.max_bytes)));
        [
            format!("app       {}", app.name),
            format!("args      {:?}", app.args),
            format!("inputs    {}", app.inputs.join(", ")),
            format!("outputs   {}", Vec::from_iter(outputs).join(", ")),
            format!(
                "quorum    {} distinct {distinct}s; up to {} errors{}",
                rules.quorum,
                rules.max_errors,
                if rules.adaptive { "; adaptive" } else { "" }
            ),
            format!(
                "needs     {}, {} of memory, {} of disk",
                humantime::format_duration(runtime(&needs)),
                HumanBytes(needs.memory_bytes),
                HumanBytes(needs.disk_bytes)
            ),
            format!("deadline  {}", humantime::format_duration(deadline)),
            format!("credit    {:.2}, lately {:.2} a day", found.credit, found.recent_credit),
            String::from_iter(special.iter().map(|(name, settings)| format!("{name:9} {settings}\n"))),
            table(&versions),
        ]
        .join("\n")
    })
}

//! `muster import database`: streams one snapshot of a BOINC database to the api.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, ensure};
use futures::TryStreamExt;
use muster_boinc::tree::Node;
use muster_import::Plan;
use muster_proto::*;
use muster_runtime::Secret;
use serde_json::json;
use sqlx::{AssertSqlSafe, Connection, Executor, MySqlConnection};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use super::records::{self, Columns};
use crate::cli::{Api, Options, app};

const RECORDS_PER_MESSAGE: usize = 2000;
/// The columns of `app` that change how its jobs are sent.
const APP_OPTIONS: [&str; 7] = [
    "beta",
    "non_cpu_intensive",
    "homogeneous_app_version",
    "homogeneous_redundancy",
    "n_size_classes",
    "min_version",
    "target_nresults",
];

#[derive(clap::Args)]
pub struct Database {
    /// As mysql://USER:PASSWORD@HOST/NAME. The variable keeps it out of process lists
    #[arg(env = "MUSTER_IMPORT_URL", hide_env_values = true)]
    url: Secret,
    /// Go on though jobs are unfinished. They do not come along, and their hosts lose that credit
    #[arg(long)]
    abandon_jobs: bool,
    /// Treat those who were never asked as having agreed to the export of statistics
    #[arg(long)]
    assume_consent: bool,
}

struct Reader {
    database: MySqlConnection,
    sender: mpsc::Sender<ImportRecordsRequest>,
    counts: BTreeMap<&'static str, u64>,
    notes: Vec<String>,
    apps: Plan,
    /// The versions that BOINC's tables have as other than active.
    states: Vec<(ImportedVersion, VersionState)>,
}

impl Database {
    pub async fn run(self, options: &Options, dry_run: bool) -> anyhow::Result<()> {
        let mut database =
            MySqlConnection::connect(self.url.expose()).await.context("cannot reach BOINC's database")?;
        let snapshot = "SET SESSION net_write_timeout = 600; SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ; \
            START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY";
        database.execute(snapshot).await?;
        let (sender, mut messages) = mpsc::channel(2);
        let mut reader = Reader {
            database,
            sender,
            counts: BTreeMap::new(),
            notes: Vec::new(),
            apps: Plan::default(),
            states: Vec::new(),
        };
        let unfinished = reader
            .rows("SELECT count(*) + 0e0 FROM workunit WHERE assimilate_state <> 2".into())
            .await
            .context("this is not a BOINC database")?[0]
            .number()?;
        if unfinished > 0.0 {
            let why = format!("{unfinished} jobs are unfinished or not assimilated, and do not come along");
            ensure!(dry_run || self.abandon_jobs, "{why}: let them drain, or pass --abandon-jobs");
            reader.notes.push(why);
        }

        let api = if dry_run { None } else { Some(options.connect().await?) };
        let store = async {
            let Some(api) = &api else {
                while messages.recv().await.is_some_and(|message| !message.last) {}
                return anyhow::Ok(None);
            };
            Ok(Some(api.imports().import_records(ReceiverStream::new(messages)).await?.into_inner().counts))
        };
        let (stored, ()) = tokio::try_join!(store, reader.read_all(self.assume_consent))?;
        if let Some((api, stored)) = api.zip(stored) {
            reader.adjust_apps(&api).await?;
            for (kind, read) in &mut reader.counts {
                let kept = stored.get(*kind).copied().unwrap_or(0);
                reader.notes.extend((kept < *read).then(|| {
                    format!(
                        "{} {kind} are passed over: their account, host or published version is not here",
                        *read - kept
                    )
                }));
                *read = kept;
            }
        }
        let Reader { counts, notes, .. } = reader;
        options.output().show(json!({"applied": !dry_run, "counts": counts, "notes": notes}), || {
            let counted = Vec::from_iter(counts.iter().map(|(kind, count)| format!("{count} {kind}"))).join(", ");
            [notes.clone(), vec![format!("{counted}. {}", if dry_run { "Nothing is applied." } else { "Applied." })]]
                .concat()
                .join("\n")
        })
    }
}

impl Reader {
    async fn rows(&mut self, sql: String) -> anyhow::Result<Vec<Columns>> {
        Ok(sqlx::query(AssertSqlSafe(sql)).fetch_all(&mut self.database).await?.into_iter().map(Columns::of).collect())
    }

    async fn has_table(&mut self, name: &str) -> anyhow::Result<bool> {
        Ok(!self
            .rows(format!(
                "SELECT 1 FROM information_schema.tables WHERE table_schema = database() AND table_name = '{name}'"
            ))
            .await?
            .is_empty())
    }

    /// Has `add` put each row in a message.
    async fn send(
        &mut self,
        kind: &'static str,
        sql: impl Into<String>,
        mut add: impl FnMut(Columns, &mut ImportRecordsRequest) -> sqlx::Result<()>,
    ) -> anyhow::Result<()> {
        let mut stretches =
            sqlx::query(AssertSqlSafe(sql.into())).fetch(&mut self.database).try_chunks(RECORDS_PER_MESSAGE);
        while let Some(rows) =
            stretches.try_next().await.map_err(|error| error.1).with_context(|| format!("cannot read the {kind}"))?
        {
            *self.counts.entry(kind).or_default() += rows.len() as u64;
            let mut message = ImportRecordsRequest::default();
            rows.into_iter().try_for_each(|row| add(Columns::of(row), &mut message))?;
            // A send fails only once the call has ended, and then the call says why.
            if self.sender.send(message).await.is_err() {
                std::future::pending::<()>().await;
            }
        }
        Ok(())
    }

    async fn read_all(&mut self, assume_consent: bool) -> anyhow::Result<()> {
        let mut names = HashMap::new();
        for mut row in
            self.rows(format!("SELECT id + 0e0, name, {} + 0e0 FROM app", APP_OPTIONS.join(" + 0e0, "))).await?
        {
            let (id, name) = (row.number()? as i64, row.text()?);
            for option in APP_OPTIONS {
                if let value @ 1.0.. = row.number()? {
                    self.apps
                        .app_option(&name, &Node { name: option.into(), text: value.to_string(), ..Node::default() })?;
                }
            }
            names.insert(id, name);
        }
        let latest = |column: &str, kind: &str| {
            format!(
                "(SELECT {column} FROM consent JOIN consent_type ON consent_type.id = consent_type_id \
            WHERE userid = user.id AND shortname = '{kind}' ORDER BY consent_time DESC, consent.id DESC LIMIT 1)"
            )
        };
        let (exports, terms) = match self.has_table("consent").await? {
            true => (latest("consent_flag", "STATSEXPORT"), latest("consent_flag * consent_time", "ENROLL")),
            false => ("NULL".into(), "0".into()),
        };
        let users = format!(
            "{}coalesce({exports}, {}) + 0e0, {terms} + 0e0 FROM user",
            records::USERS,
            u8::from(assume_consent)
        );

        let (mut private, mut garbled, mut states) = (0, Vec::new(), Vec::new());
        self.send("teams", records::TEAMS, |row, message| records::team(row).map(|team| message.teams.push(team)))
            .await?;
        self.send("volunteers", users, |row, message| {
            let (account, is_whole) = records::volunteer(row, &names)?;
            private += u64::from(!account.is_public);
            garbled.extend((!is_whole).then_some(account.id));
            message.volunteers.push(account);
            Ok(())
        })
        .await?;
        self.send("hosts", records::HOSTS, |row, message| records::host(row).map(|host| message.hosts.push(host)))
            .await?;
        self.send("versions", records::VERSIONS, |row, message| {
            let (version, state) = records::version(row)?;
            states.extend((state != VersionState::Active).then(|| (version.clone(), state)));
            message.versions.push(version);
            Ok(())
        })
        .await?;
        self.send("standings", records::STANDINGS, |row, message| {
            records::standing(row).map(|standing| message.standings.push(standing))
        })
        .await?;
        if self.has_table("user_deleted").await? {
            self.send("deletions", records::DELETIONS, |row, message| {
                records::deletion(row).map(|deletion| message.deletions.push(deletion))
            })
            .await?;
        }
        self.states = states;
        if private > 0 {
            self.notes.push(format!(
                "{private} accounts have not agreed to the export of statistics, and are not named on pages or \
                 exported: see --assume-consent"
            ));
        }
        self.notes.extend(garbled.first().map(|id| {
            format!(
                "The preferences of {} accounts cannot be read, such as those of {id}: they have the defaults",
                garbled.len()
            )
        }));
        let _ = self.sender.send(ImportRecordsRequest { last: true, ..Default::default() }).await;
        Ok(())
    }

    /// Applies what BOINC keeps only in its tables to the apps and versions that are here.
    async fn adjust_apps(&mut self, api: &Api) -> anyhow::Result<()> {
        for name in Vec::from_iter(self.apps.apps.keys().cloned()) {
            match app::get(api, &name).await {
                Err(status) if status.code() == tonic::Code::NotFound => drop(self.apps.apps.remove(&name)),
                found => found.map(|_| {
                    self.notes.push(format!(
                        "The app {name} takes {} from the database",
                        self.apps.apps[&name].fields.join(", ")
                    ))
                })?,
            }
        }
        super::put_apps(api, &self.apps).await?;
        for (ImportedVersion { app, number, platform, plan_class, .. }, state) in std::mem::take(&mut self.states) {
            match api
                .apps()
                .set_version_state(SetVersionStateRequest {
                    app,
                    number,
                    platform,
                    plan_class: Some(plan_class),
                    state: state.into(),
                })
                .await
            {
                Err(status) if status.code() == tonic::Code::NotFound => {}
                changed => drop(changed?),
            }
        }
        Ok(())
    }
}

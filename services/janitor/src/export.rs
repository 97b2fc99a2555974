//! The export for statistics sites. Its files are written beside the last ones, and all put in their place at once.

use std::io::Write;

use flate2::{Compression, write::GzEncoder};
use futures::{TryStreamExt, stream};
use muster_boinc::statistics::{self, DECLARATION, Record};
use muster_files::{Error, LATEST_EXPORT, export_key};
use muster_model::{AppId, Earner, Earnings, without_address};
use muster_proto::Profile;
use muster_runtime::Pass;
use prost_types::Timestamp;

use crate::{Chore, Janitor};

#[derive(Clone, Copy)]
enum Table {
    Users,
    Teams,
    Hosts,
    DeletedUsers,
    DeletedHosts,
}

/// Each with its file and its root element.
const TABLES: [(Table, &str, &str); 5] = [
    (Table::Users, "user.gz", "users"),
    (Table::Teams, "team.gz", "teams"),
    (Table::Hosts, "host.gz", "hosts"),
    (Table::DeletedUsers, "user_deleted.gz", "users_deleted"),
    (Table::DeletedHosts, "host_deleted.gz", "hosts_deleted"),
];

impl Janitor {
    pub(crate) async fn export(&self) -> Chore {
        let view = self.view().await?;
        let now = muster_runtime::unix_time();
        if !self.store.begin_export(view.rulebook.policy.site.export_every.as_secs_f64()).await? {
            return Ok(Pass::Finished);
        }
        let time = format!("{:.0}", now * 1e3);
        for (table, name, root) in TABLES {
            self.write_table(table, root, &export_key(&time, name), now).await?;
        }

        let (users, credit, deleted_users) = self.store.export_totals(Earner::Volunteer).await?;
        let (teams, ..) = self.store.export_totals(Earner::Team).await?;
        let (hosts, _, deleted_hosts) = self.store.export_totals(Earner::Host).await?;
        let counts = [
            ("nusers_total", users),
            ("nteams_total", teams),
            ("nhosts_total", hosts),
            ("nusers_deleted_total", deleted_users),
            ("nhosts_deleted_total", deleted_hosts),
        ];
        let apps = view.apps.iter().filter(|app| app.id != AppId::TRANSFERS).map(|app| &*app.name);
        self.files.put(&export_key(&time, "tables.xml"), statistics::tables(now, &counts, credit, apps).into()).await?;

        self.files.put(LATEST_EXPORT, time.clone().into()).await?;
        self.store.end_export().await?;
        for key in self.files.keys("stats").try_collect::<Vec<_>>().await? {
            if key != LATEST_EXPORT && !key.starts_with(&export_key(&time, "")) {
                self.files.delete(&key).await?;
            }
        }
        Ok(Pass::Finished)
    }

    async fn write_table(&self, table: Table, root: &'static str, key: &str, now: f64) -> muster_files::Result<()> {
        let mut packer = GzEncoder::new(Vec::new(), Compression::fast());
        writeln!(packer, "{DECLARATION}<{root}>").map_err(Error::Storage)?;
        let stretches = stream::try_unfold(Some((packer, 0)), |state| async move {
            let Some((mut packer, after)) = state else { return Ok(None) };
            let records = self.records(table, after, now).await.map_err(std::io::Error::other)?;
            let pack = move || match records.last() {
                Some(last) => {
                    packer.write_all(statistics::render(&records, now).as_bytes())?;
                    Ok(Some((std::mem::take(packer.get_mut()).into(), Some((packer, last.id())))))
                }
                None => writeln!(packer, "</{root}>").and_then(|()| Ok(Some((packer.finish()?.into(), None)))),
            };
            tokio::task::spawn_blocking(pack).await?
        });
        self.files.write_whole(key, stretches.map_err(Error::Storage)).await.map(drop)
    }

    async fn records(&self, table: Table, after: i32, now: f64) -> muster_store::Result<Vec<Record>> {
        let store = &self.store;
        Ok(match table {
            Table::Users => Vec::from_iter(store.export_volunteers(after).await?.into_iter().map(|row| {
                Record::User(Box::new(Profile {
                    id: row.id.0,
                    name: without_address(&row.name),
                    public_cpid: row.public_cpid,
                    country: row.country,
                    url: row.url,
                    create_time: Some(Timestamp { seconds: row.created_at, nanos: 0 }),
                    credit: Some(Earnings::earned(Some(row.earnings), now)),
                    team_id: row.team_id.unwrap_or_default().0,
                    ..Profile::default()
                }))
            })),
            Table::Teams => {
                Vec::from_iter(store.export_teams(after).await?.into_iter().map(|row| Record::Team(row.shown(now))))
            }
            Table::Hosts => Vec::from_iter(store.export_hosts(after).await?.into_iter().map(|row| {
                Record::Host(Box::new(statistics::Host {
                    id: row.id.0,
                    owner: row.owner.map(|owner| owner.0),
                    public_cpid: row.public_cpid,
                    credit: Earnings::earned(Some(row.earnings), now),
                    description: row.description,
                    created_at: row.created_at,
                    contacted_at: row.contacted_at,
                }))
            })),
            Table::DeletedUsers => {
                let rows = store.export_deletions(Earner::Volunteer, after).await?;
                rows.into_iter().map(|(id, cpid)| Record::DeletedUser(id, cpid)).collect()
            }
            Table::DeletedHosts => {
                let rows = store.export_deletions(Earner::Host, after).await?;
                rows.into_iter().map(|(id, cpid)| Record::DeletedHost(id, cpid)).collect()
            }
        })
    }
}

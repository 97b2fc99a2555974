//! What befalls Postgres: crashes, and the promotion of a synchronous standby.

use std::{os::unix::fs::MetadataExt, path::PathBuf, time::Duration};

use muster::server::backends::Backends;
use muster_tests::{
    project::Project,
    proxy::{Far, Link},
    until,
};
use rustix::process::{Pid, Signal};
use sqlx::{Connection, PgConnection, Row};
use tokio::process::Command;

pub struct Database {
    /// What services reach the primary by.
    pub link: Link,
    replication: Link,
    folder: PathBuf,
    /// Unset while the project's own is the primary.
    promoted: Option<Backends>,
}

fn socket(folder: &std::path::Path) -> Far {
    Far::Socket(folder.join("servers/.s.PGSQL.5432"))
}

pub fn url(link: &Link) -> String {
    format!("postgres://muster@{}/postgres?sslmode=disable", link.address)
}

async fn ask(url: &str, sql: &'static str) -> sqlx::Result<Option<String>> {
    let row = sqlx::raw_sql(sql).fetch_all(&mut PgConnection::connect(url).await?).await?.pop();
    Ok(row.map(|row| row.get(0)))
}

impl Database {
    pub async fn new(project: &Project) -> Self {
        let folder = project.path("project/data");
        let link = |port| Link::new(project.address(2, port), socket(&folder));
        Self { link: link(5432).await, replication: link(5433).await, folder, promoted: None }
    }

    fn primary<'a>(&'a mut self, project: &'a mut Project) -> &'a mut Backends {
        self.promoted.as_mut().unwrap_or_else(|| project.backends())
    }

    /// Starts it again if it has given up, as a supervisor would.
    pub async fn recover(&mut self, project: &mut Project) {
        until("Postgres takes writes", async || {
            if !self.folder.join("servers/postgres/postmaster.pid").exists() {
                self.primary(project).stop_postgres(Signal::QUIT).await;
                self.primary(project).start_postgres().await.unwrap();
            }
            ask(&url(&self.link), "SELECT pg_current_xact_id()::text").await.is_ok()
        })
        .await;
    }

    /// With no checkpoint, so it must recover from its log.
    pub async fn crash(&mut self, project: &mut Project, length: Duration) {
        self.primary(project).stop_postgres(Signal::QUIT).await;
        tokio::time::sleep(length).await;
        self.recover(project).await;
    }

    /// The server then ends all the others, and recovers.
    pub async fn kill_a_backend(&mut self, project: &mut Project) {
        let mut victim = PgConnection::connect(&url(&self.link)).await.unwrap();
        let mut witness = PgConnection::connect(&url(&self.link)).await.unwrap();
        let pid = sqlx::query_scalar("SELECT pg_backend_pid()").fetch_one(&mut victim).await.unwrap();
        rustix::process::kill_process(Pid::from_raw(pid).unwrap(), Signal::KILL).unwrap();
        until("the server notices", async || witness.ping().await.is_err()).await;
        self.recover(project).await;
    }

    pub async fn fail_over(&mut self, project: &mut Project, length: Duration) {
        let (folder, primary) = (project.path(format!("standby-{:x}", rand::random::<u32>())), url(&self.replication));
        let (data, owner) = (folder.join("servers/postgres"), self.folder.join("servers").metadata().unwrap());
        let mut copy = Command::new("pg_basebackup");
        copy.args(["--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--no-manifest", "-d", &primary, "-D"])
            .arg(&data);
        assert!(copy.status().await.unwrap().success());
        assert!(
            Command::new("chown")
                .args(["-R", &format!("{}:{}", owner.uid(), owner.gid())])
                .arg(&data)
                .status()
                .await
                .unwrap()
                .success()
        );
        let standby = Backends::start(&folder).await.unwrap();

        for sql in ["ALTER SYSTEM SET synchronous_standby_names = '*'", "SELECT pg_reload_conf()::text"] {
            ask(&primary, sql).await.unwrap();
        }
        let is_synchronous = async || {
            ask(&primary, "SELECT sync_state FROM pg_stat_replication").await.unwrap().as_deref() == Some("sync")
        };
        until("the standby is synchronous", is_synchronous).await;
        // Its commit waits for the standby to have all that came before.
        ask(&primary, "SELECT pg_logical_emit_message(true, 'faults', '')::text").await.unwrap();
        tokio::time::sleep(length).await;

        self.primary(project).stop_postgres(Signal::QUIT).await;
        // Services find it read-only at first, as they would through a name that moves early.
        [&self.link, &self.replication].iter().for_each(|link| link.lead_to(socket(&folder)));
        ask(&standby.database_url(), "SELECT pg_promote()::text").await.unwrap();
        std::fs::remove_dir_all(self.folder.join("servers/postgres")).unwrap();
        if let Some(mut old) = self.promoted.replace(standby) {
            old.stop().await;
        }
        self.folder = folder;
        self.recover(project).await;
    }

    pub async fn stop(self) {
        if let Some(mut promoted) = self.promoted {
            promoted.stop().await;
        }
    }
}

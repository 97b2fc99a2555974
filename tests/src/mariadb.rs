//! A private MariaDB, with as much of a BOINC project's tables as the import reads.

use std::process::Stdio;

use sqlx::{AssertSqlSafe, Connection, MySqlConnection};
use tokio::process::{Child, Command};

use crate::{eventually, project::Project};

/// The columns of everyone who earns credit.
const EARNER: &str = "id int PRIMARY KEY, create_time int DEFAULT 1500000000, total_credit double DEFAULT 0, expavg_credit double DEFAULT 0, expavg_time double DEFAULT 0";

pub struct OldDatabase {
    /// For a user who can only read.
    pub url: String,
    connection: MySqlConnection,
    _server: Child,
}

impl OldDatabase {
    pub async fn start(project: &Project) -> Self {
        let (data, socket) = (project.path("mariadb"), project.path("mariadb.socket"));
        let mut options = vec![
            "--no-defaults".to_owned(),
            format!("--datadir={}", data.display()),
            "--innodb-log-file-size=16M".into(),
        ];
        options.extend(rustix::process::geteuid().is_root().then(|| "--user=root".into()));
        let installed = Command::new("mariadb-install-db")
            .args(&options)
            .args(["--auth-root-authentication-method=normal", "--skip-test-db"])
            .output()
            .await;
        assert!(installed.as_ref().is_ok_and(|output| output.status.success()), "{installed:?}");
        let mut server = Command::new("/usr/sbin/mariadbd");
        let server = server
            .args(options)
            .arg("--skip-networking")
            .arg("--socket")
            .arg(&socket)
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let url = |user: &str, name: &str| format!("mysql://{user}@localhost/{name}?socket={}", socket.display());
        let connection =
            eventually("MariaDB answers", async || MySqlConnection::connect(&url("root", "mysql")).await.ok()).await;
        let mut database = Self { url: url("reader", "old"), connection, _server: server };
        database.run(&include_str!("mariadb.sql").replace("EARNER", EARNER)).await;
        database
    }

    pub async fn run(&mut self, sql: &str) {
        sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut self.connection).await.unwrap();
    }
}

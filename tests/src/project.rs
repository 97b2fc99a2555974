//! A running Muster on real Postgres and Redis: either `muster up`, or each service as its own processes.

use std::{
    collections::BTreeMap,
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    process::{Output, Stdio},
};

use bytes::Bytes;
use clap::ValueEnum;
use muster::{
    cli::Api,
    server::{Role, backends::Backends},
};
use muster_proto::{Batch, BatchHeader, GetBatchRequest, GetStatusRequest, GetStatusResponse, Job, SubmitBatchRequest};
use rustix::process::{Pid, Signal};
use serde_json::Value;
use sqlx::{Connection, PgConnection};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use crate::{
    eventually, program,
    proxy::{Far, Link},
    until,
};

pub const HTTP_PORT: u16 = 8400;
pub const API_PORT: u16 = 8401;
pub const GRPC_PORT: u16 = 8402;
pub const STATUS_PORT: u16 = 8403;

pub struct Project {
    /// What the services and the command line are run with.
    pub env: BTreeMap<String, String>,
    /// Each project has a block of loopback addresses to itself, so that none competes for a port.
    network: [u8; 2],
    up: Option<Child>,
    services: BTreeMap<(Role, u8), Child>,
    backends: Option<Backends>,
    dir: TempDir,
}

impl Project {
    /// One that has not been started.
    pub fn empty() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let path = |name| dir.path().join(name).display().to_string();
        let env =
            [("MUSTER_LOG", "error".into()), ("MUSTER_SIGNING_KEY", path("key")), ("XDG_STATE_HOME", path("state"))];
        let env = env.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
        let network = [rand::random_range(1..255), rand::random()];
        Self { env, network, up: None, services: BTreeMap::new(), backends: None, dir }
    }

    /// `muster up` with these extra arguments.
    pub async fn up(args: &[&str]) -> Self {
        let mut project = Self::empty();
        project.start_up(args).await;
        project
    }

    pub async fn start_up(&mut self, args: &[&str]) {
        let (ip, env) = (self.address(1, 0).ip().to_string(), self.path("project/env"));
        let _ = std::fs::remove_file(&env);
        let mut command = self.muster(&["up", "--dir", "project", "--listen", &ip, "--api-listen", &ip]);
        let up = self.up.insert(command.args(args).stdout(Stdio::null()).spawn().unwrap());
        let written = eventually("`muster up` is ready", async || {
            assert_eq!(up.try_wait().unwrap(), None, "`muster up` has ended");
            std::fs::read_to_string(&env).ok()
        });
        let written = written.await;
        self.env.extend(
            written.lines().filter_map(|line| line.split_once('=')).map(|(name, value)| (name.into(), value.into())),
        );
    }

    pub async fn stop_up(&mut self, signal: Signal) -> std::process::ExitStatus {
        end(self.up.take().expect("`muster up` is running"), signal).await
    }

    /// So many `muster serve` processes of each role, with the gateways and the apis behind a balancer.
    pub async fn cluster(replicas: u8) -> Self {
        Self::cluster_with(replicas, &[]).await
    }

    pub async fn cluster_with(replicas: u8, env: &[(&str, &str)]) -> Self {
        let mut project = Self::unstarted_cluster(replicas).await;
        project.env.extend(env.iter().map(|(name, value)| (name.to_string(), value.to_string())));
        project.start_cluster(replicas).await;
        project
    }

    /// Postgres, Redis and the settings.
    pub async fn unstarted_cluster(replicas: u8) -> Self {
        let mut project = Self::empty();
        let backends = Backends::start(&project.path("project/data")).await.unwrap();
        let peers = everyone(replicas)
            .map(|(role, replica)| format!("{}={}", role.name(), project.replica(role, replica, GRPC_PORT)));
        let secret = || hex::encode(rand::random::<[u8; 16]>());
        let token = secret();
        let settings = [
            ("MUSTER_DATABASE_URL", backends.database_url()),
            ("MUSTER_REDIS_URL", backends.redis_url()),
            ("MUSTER_FILES", project.path("project/data/files").display().to_string()),
            ("MUSTER_SCRIPTS", project.path("project/scripts").display().to_string()),
            ("MUSTER_SERVICE_TOKEN", secret()),
            ("MUSTER_UPLOAD_KEYS", secret()),
            ("MUSTER_OPERATOR_TOKEN", token.clone()),
            ("MUSTER_TOKEN", token),
            ("MUSTER_PEERS", peers.collect::<Vec<_>>().join(",")),
            ("MUSTER_URL", format!("http://{}/", project.address(1, HTTP_PORT))),
            ("MUSTER_API", format!("http://{}", project.address(1, API_PORT))),
        ];
        project.env.extend(settings.map(|(name, value)| (name.to_owned(), value)));
        project.backends = Some(backends);
        project
    }

    /// Gives the balancers of the gateways and of the apis.
    pub async fn start_cluster(&mut self, replicas: u8) -> [Link; 2] {
        self.run(&["migrate"]).await;
        for (role, replica) in everyone(replicas) {
            self.start(role, replica).await;
        }
        let balance = |role, port| {
            Link::new(
                self.address(1, port),
                Far::Replicas((0..replicas).map(|replica| self.replica(role, replica, port)).collect()),
            )
        };
        [balance(Role::Gateway, HTTP_PORT).await, balance(Role::Api, API_PORT).await]
    }

    pub fn address(&self, last: u8, port: u16) -> SocketAddr {
        (Ipv4Addr::new(127, self.network[0], self.network[1], last), port).into()
    }

    pub fn replica(&self, role: Role, replica: u8, port: u16) -> SocketAddr {
        self.address(10 * (role as u8 + 1) + replica, port)
    }

    /// With a `MUSTER_LOG_FORMAT`, the log goes to the file `log`.
    pub async fn start(&mut self, role: Role, replica: u8) {
        let mut command = self.muster(&["serve", role.name()]);
        for (name, port) in [
            ("MUSTER_HTTP_LISTEN", HTTP_PORT),
            ("MUSTER_API_LISTEN", API_PORT),
            ("MUSTER_GRPC_LISTEN", GRPC_PORT),
            ("MUSTER_STATUS_LISTEN", STATUS_PORT),
        ] {
            command.env(name, self.replica(role, replica, port).to_string());
        }
        if self.env.contains_key("MUSTER_LOG_FORMAT") {
            command.stderr(std::fs::File::options().create(true).append(true).open(self.path("log")).unwrap());
        }
        // The gateway must do without.
        if role == Role::Gateway {
            command.env_remove("MUSTER_DATABASE_URL").env_remove("MUSTER_REDIS_URL");
        }
        let (mut child, address) = (command.spawn().unwrap(), self.replica(role, replica, STATUS_PORT));
        until("the service listens", async || {
            assert_eq!(child.try_wait().unwrap(), None, "the {} has ended", role.name());
            tokio::net::TcpStream::connect(address).await.is_ok()
        })
        .await;
        self.services.insert((role, replica), child);
    }

    pub async fn kill(&mut self, role: Role, replica: u8) {
        end(self.services.remove(&(role, replica)).expect("the service is running"), Signal::KILL).await;
    }

    /// Of `muster up`.
    pub fn pid(&self) -> u32 {
        self.up.as_ref().and_then(Child::id).expect("`muster up` is running")
    }

    pub fn signal(&self, role: Role, replica: u8, signal: Signal) {
        send(&self.services[&(role, replica)], signal);
    }

    pub async fn metrics(&self, role: Role, replica: u8) -> String {
        crate::host::Http::default().page(&format!("http://{}/metrics", self.replica(role, replica, STATUS_PORT))).await
    }

    pub fn backends(&mut self) -> &mut Backends {
        self.backends.as_mut().expect("only a cluster's servers can be reached")
    }

    pub async fn database(&self) -> PgConnection {
        let mut servers = None;
        let url = match self.env.get("MUSTER_DATABASE_URL") {
            Some(url) => url.clone(),
            None => servers.insert(Backends::join(&self.path("project/data")).await.unwrap()).database_url(),
        };
        PgConnection::connect(&url).await.unwrap()
    }

    /// The first column of a query's first row, as text.
    pub async fn query(&self, sql: &'static str) -> String {
        sqlx::Row::get::<Option<String>, _>(&sqlx::raw_sql(sql).fetch_one(&mut self.database().await).await.unwrap(), 0)
            .unwrap_or_default()
    }

    /// Runs statements, each in a transaction of its own.
    pub async fn execute(&self, statements: &str) {
        let mut database = self.database().await;
        for sql in statements.split(';') {
            sqlx::raw_sql(sqlx::AssertSqlSafe(sql)).execute(&mut database).await.unwrap();
        }
    }

    /// What `batch logs` says became of each copy, in order.
    pub async fn outcomes(&self, batch: i64) -> Vec<String> {
        self.settled().await;
        let copies = self
            .api()
            .await
            .jobs()
            .list_copies(muster_proto::ListCopiesRequest { batch_id: batch, ..Default::default() })
            .await
            .unwrap();
        copies.into_inner().copies.into_iter().map(|copy| copy.outcome).collect()
    }

    pub fn url(&self) -> &str {
        &self.env["MUSTER_URL"]
    }

    /// A path in the scratch folder, which is also where the command line runs.
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.dir.path().join(name)
    }

    /// Writes a file in the scratch folder.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.path(name);
        std::fs::create_dir_all(path.with_file_name("")).unwrap();
        std::fs::write(path, content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_else(|error| panic!("cannot read {name}: {error}"))
    }

    pub fn muster(&self, args: &[&str]) -> Command {
        let mut command = Command::new(program("muster"));
        command.args(args).envs(&self.env).current_dir(self.dir.path()).stdin(Stdio::null()).kill_on_drop(true);
        command
    }

    pub async fn try_run(&self, args: &[&str]) -> Output {
        self.muster(&[&["--json"], args].concat()).output().await.unwrap()
    }

    /// Runs a command that must succeed, and gives what it printed.
    pub async fn run(&self, args: &[&str]) -> Value {
        let output = self.try_run(args).await;
        let (stdout, stderr) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
        assert!(output.status.success(), "muster {args:?} failed: {stderr}{stdout}");
        serde_json::from_str(&stdout).unwrap()
    }

    /// Runs a command that must fail, and gives its message.
    pub async fn refused(&self, args: &[&str]) -> String {
        let output = self.try_run(args).await;
        assert!(!output.status.success(), "muster {args:?} succeeded");
        String::from_utf8(output.stderr).unwrap()
    }

    pub async fn api(&self) -> Api {
        Api::connect(&self.env["MUSTER_API"], &self.env["MUSTER_TOKEN"], None).await.unwrap()
    }

    /// A new token for `submitter`, with these scopes.
    pub async fn token(&self, submitter: &str, scopes: &str) -> String {
        self.run(&["token", "create", submitter, "--scope", scopes]).await["token"].as_str().unwrap().to_owned()
    }

    /// Adds an app for simulated hosts, which never run its program.
    pub async fn add_app(&self, name: &str, options: &[&str]) {
        self.write("program", "never run");
        self.run(&[&["app", "add", name, "program", "--output", "out", "--boinc-aware"], options].concat()).await;
    }

    /// Runs a command whose words are separated by single spaces.
    pub async fn say(&self, line: &str) -> Value {
        self.run(&Vec::from_iter(line.split(' '))).await
    }

    /// The same, for one that must fail with `cause` in its message.
    pub async fn deny(&self, line: &str, cause: &str) {
        let message = self.refused(&Vec::from_iter(line.split(' '))).await;
        assert!(message.contains(cause), "muster {line}: {message}");
    }

    pub async fn apply_policy(&self, yaml: &str) {
        self.write("policy.yaml", yaml);
        self.say("policy apply policy.yaml").await;
    }

    /// Installs a script for validators and assimilators.
    pub fn install(&self, name: &str, content: &str) {
        // Another test's child could inherit a file that this process had open for writing, and then it could not be run.
        self.write("uninstalled", content);
        let status = std::process::Command::new("install")
            .arg("-D")
            .arg(self.path("uninstalled"))
            .arg(self.path("project/scripts").join(name))
            .status();
        assert!(status.unwrap().success());
    }

    /// Runs `muster submit`, and gives the batch's id.
    pub async fn submit(&self, args: &[&str]) -> i64 {
        self.run(&[&["submit"], args].concat()).await["id"].as_i64().unwrap()
    }

    /// Submits through the gRPC API.
    pub async fn submit_jobs(&self, app: &str, jobs: Vec<Job>) -> Result<i64, tonic::Status> {
        let header = SubmitBatchRequest {
            header: Some(BatchHeader { app: app.into(), ..Default::default() }),
            ..Default::default()
        };
        let mut messages = vec![header];
        messages.extend(jobs.chunks(5000).map(|jobs| SubmitBatchRequest { jobs: jobs.to_vec(), ..Default::default() }));
        messages.push(SubmitBatchRequest { last: true, ..Default::default() });
        Ok(self.api().await.batches().submit_batch(tokio_stream::iter(messages)).await?.into_inner().batch.unwrap().id)
    }

    /// Writes `count` distinct inputs of 1 KiB to `folder`, and gives their contents.
    pub fn write_inputs(&self, folder: &str, count: usize) -> Vec<Bytes> {
        let write = |n| {
            let content = Bytes::from(rand::random::<[u8; 1024]>().to_vec());
            self.write(&format!("{folder}/{n}"), &content);
            content
        };
        (0..count).map(write).collect()
    }

    pub async fn batch(&self, id: i64) -> Batch {
        self.api()
            .await
            .batches()
            .get_batch(GetBatchRequest { id, read_mask: None })
            .await
            .unwrap()
            .into_inner()
            .batch
            .unwrap()
    }

    /// Waits until the transitioner, credit and the assimilator have caught up.
    pub async fn settled(&self) -> GetStatusResponse {
        let api = self.api().await;
        eventually("nothing is due", async || {
            let status = api.project().get_status(GetStatusRequest {}).await.ok()?.into_inner();
            (status.transitions_due + status.grants_due + status.deliveries_due == 0).then_some(status)
        })
        .await
    }

    /// Every run ends so: the audit must be clean, and everything must stop when told to.
    pub async fn finish(mut self) {
        assert_eq!(self.run(&["audit"]).await["clean"], true);
        for child in self.up.take().into_iter().chain(std::mem::take(&mut self.services).into_values()) {
            assert!(end(child, Signal::TERM).await.success());
        }
        if let Some(backends) = &mut self.backends {
            backends.stop().await;
        }
    }
}

pub fn everyone(replicas: u8) -> impl Iterator<Item = (Role, u8)> {
    Role::value_variants().iter().flat_map(move |&role| (0..replicas).map(move |replica| (role, replica)))
}

fn send(child: &Child, signal: Signal) {
    let pid = child.id().and_then(|id| Pid::from_raw(id as i32)).expect("the process is running");
    rustix::process::kill_process(pid, signal).unwrap();
}

pub async fn end(mut child: Child, signal: Signal) -> std::process::ExitStatus {
    send(&child, signal);
    child.wait().await.unwrap()
}

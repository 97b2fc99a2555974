//! A private Postgres and Redis, run as children in one folder.
//!
//! Neither listens on a port. Their sockets lie inside the folder, which only its owner can enter.

use std::{
    fs::{self, File},
    os::{
        fd::{AsRawFd, BorrowedFd},
        unix::fs::{DirBuilderExt, PermissionsExt},
    },
    path::{Path, PathBuf},
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context, bail, ensure};
use rustix::process::{Pid, Signal};
use tokio::process::{Child, Command};

const START_TIME: Duration = Duration::from_secs(300);
/// How long the servers of a `muster up` that was killed get to leave.
const LOCK_WAIT: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

pub struct Backends {
    /// Open and locked, here and in every child, for as long as any of them runs.
    folder: File,
    path: PathBuf,
    /// Postgres refuses to run as root.
    user: Option<(u32, u32)>,
    postgres: Option<Child>,
    redis: Option<Child>,
}

impl Backends {
    /// Makes `parent` private. Must be called from a thread that outlives the servers: they end when it does.
    pub async fn start(parent: &Path) -> anyhow::Result<Self> {
        let path = parent.join("servers");
        fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&path)
            .with_context(|| format!("cannot create {}", path.display()))?;
        let user = rustix::process::geteuid().is_root().then(unprivileged_user).transpose()?;
        if let Some((uid, gid)) = user {
            std::os::unix::fs::chown(&path, Some(uid), Some(gid))?;
        }
        fs::set_permissions(parent, fs::Permissions::from_mode(0o700))?;
        let mut backends = Self { folder: File::open(&path)?, path, user, postgres: None, redis: None };
        let deadline = Instant::now() + LOCK_WAIT;
        while backends.folder.try_lock().is_err() {
            ensure!(Instant::now() < deadline, "another `muster up` is using {}", parent.display());
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        backends.start_redis().await?;
        backends.start_postgres().await?;
        Ok(backends)
    }

    /// The servers of a `muster up` that is running there, or else new ones.
    pub async fn join(parent: &Path) -> anyhow::Result<Self> {
        let path = parent.join("servers");
        let folder = File::open(&path).with_context(|| format!("cannot open {}", path.display()))?;
        let running = Self { folder, path, user: None, postgres: None, redis: None };
        match std::os::unix::net::UnixStream::connect(format!("{}/.s.PGSQL.5432", running.through("self"))) {
            Ok(_) => Ok(running),
            Err(_) => Self::start(parent).await,
        }
    }

    /// The folder by its descriptor in `process`. That is short enough for a socket's address wherever the folder is,
    /// and takes an unprivileged child past parent folders that it may not enter.
    fn through(&self, process: &str) -> String {
        format!("/proc/{process}/fd/{}", self.folder.as_raw_fd())
    }

    pub fn database_url(&self) -> String {
        format!("postgres:///postgres?user=muster&port=5432&host={}", self.through(&std::process::id().to_string()))
    }

    pub fn redis_url(&self) -> String {
        format!("redis+unix://{}/redis.sock", self.through(&std::process::id().to_string()))
    }

    pub async fn start_postgres(&mut self) -> anyhow::Result<()> {
        let (folder, version) = (self.through("self"), fs::read_to_string(self.path.join("postgres/PG_VERSION")).ok());
        let programs = postgres_programs(version.as_deref().map(str::trim))?;
        if version.is_none() {
            // Made under another name, so that an interrupted first start leaves nothing half made.
            let _ = fs::remove_dir_all(self.path.join("postgres.new"));
            let mut initdb = self.command(programs.join("initdb"), "postgres.log", Signal::INT)?;
            initdb.args([
                "-D",
                &format!("{folder}/postgres.new"),
                "-U",
                "muster",
                "-A",
                "trust",
                "-E",
                "UTF8",
                "--locale=C",
            ]);
            ensure!(initdb.status().await?.success(), "initdb failed: {}", self.last_words("postgres.log"));
            fs::rename(self.path.join("postgres.new"), self.path.join("postgres"))?;
            self.folder.sync_all()?;
        }
        // The lock on the folder shows that no server runs. Postgres's own locks may name a process id in new use.
        for lock in ["postgres/postmaster.pid", ".s.PGSQL.5432.lock"] {
            let _ = fs::remove_file(self.path.join(lock));
        }
        let mut postgres = self.command(programs.join("postgres"), "postgres.log", Signal::INT)?;
        postgres.args(["-D", &format!("{folder}/postgres"), "-k", &folder, "-p", "5432"]);
        for setting in ["listen_addresses=", "max_connections=200", "shared_buffers=512MB", "max_wal_size=4GB"] {
            postgres.args(["-c", setting]);
        }
        let ready = || {
            fs::read_to_string(self.path.join("postgres/postmaster.pid")).is_ok_and(|state| state.contains("\nready"))
        };
        self.postgres = Some(self.wait_for(postgres, "postgres.log", ready).await.context("cannot start Postgres")?);
        Ok(())
    }

    pub async fn start_redis(&mut self) -> anyhow::Result<()> {
        let socket = format!("{}/redis.sock", self.through("self"));
        let mut redis = self.command("redis-server".into(), "redis.log", Signal::TERM)?;
        redis.args([
            "--port",
            "0",
            "--unixsocket",
            &socket,
            "--unixsocketperm",
            "700",
            "--save",
            "",
            "--appendonly",
            "no",
        ]);
        // Its timer has next to nothing to do here, and at the usual ten ticks a second is much of an idle project's CPU.
        redis.args(["--dbfilename", "muster-keeps-no-snapshot.rdb", "--hz", "1"]);
        let ready = || std::os::unix::net::UnixStream::connect(&socket).is_ok();
        let started = self.wait_for(redis, "redis.log", ready).await;
        self.redis = Some(started.context("cannot start redis-server (is Redis 7 or later installed?)")?);
        Ok(())
    }

    fn command(&self, program: PathBuf, log: &str, on_our_death: Signal) -> anyhow::Result<Command> {
        let log = File::options().create(true).append(true).open(self.path.join(log))?;
        let mut command = Command::new(program);
        // Its own group, so that Ctrl-C reaches only us, and we stop things in order.
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).current_dir("/").process_group(0);
        if let Some((uid, gid)) = self.user {
            command.uid(uid).gid(gid);
        }
        let folder = self.folder.as_raw_fd();
        #[expect(unsafe_code, reason = "only code run between fork and exec can do this")]
        // SAFETY: the closure makes two system calls and allocates nothing, and `self.folder` keeps `folder` open.
        unsafe {
            command.pre_exec(move || {
                rustix::io::fcntl_setfd(BorrowedFd::borrow_raw(folder), rustix::io::FdFlags::empty())?;
                Ok(rustix::process::set_parent_process_death_signal(Some(on_our_death))?)
            });
        }
        Ok(command)
    }

    async fn wait_for(&self, mut command: Command, log: &str, ready: impl Fn() -> bool) -> anyhow::Result<Child> {
        let (mut child, deadline) = (command.spawn()?, Instant::now() + START_TIME);
        while !ready() {
            ensure!(child.try_wait()?.is_none() && Instant::now() < deadline, "{}", self.last_words(log));
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        Ok(child)
    }

    fn last_words(&self, log: &str) -> String {
        let path = self.path.join(log);
        let text = fs::read_to_string(&path).unwrap_or_default();
        format!("{} (see {})", text.lines().last().unwrap_or_default(), path.display())
    }

    /// Starts Redis again whenever it exits. Returns only when the project cannot go on.
    pub async fn supervise(&mut self) -> anyhow::Error {
        loop {
            let (Some(postgres), Some(redis)) = (&mut self.postgres, &mut self.redis) else {
                return anyhow::anyhow!("the servers have been stopped");
            };
            tokio::select! {
                // Its children may still be running, so it is not safe to start another here.
                _ = postgres.wait() => return anyhow::anyhow!("Postgres has stopped: {}", self.last_words("postgres.log")),
                _ = redis.wait() => tracing::warn!("Redis has stopped, and is being started again"),
            }
            if let Err(error) = self.start_redis().await {
                return error;
            }
        }
    }

    pub async fn stop_postgres(&mut self, signal: Signal) {
        stop(self.postgres.take(), signal).await;
    }

    pub async fn stop_redis(&mut self) {
        stop(self.redis.take(), Signal::TERM).await;
    }

    pub async fn stop(&mut self) {
        self.stop_redis().await;
        self.stop_postgres(Signal::INT).await;
    }
}

async fn stop(child: Option<Child>, signal: Signal) {
    if let Some(mut child) = child
        && let Some(pid) = child.id().and_then(|id| Pid::from_raw(id as i32))
        && rustix::process::kill_process(pid, signal).is_ok()
    {
        let _ = child.wait().await;
    }
}

/// The account that the Postgres package made, or else `nobody`.
fn unprivileged_user() -> anyhow::Result<(u32, u32)> {
    let accounts = fs::read_to_string("/etc/passwd")?;
    let ids = |name: &str| {
        let mut fields = accounts.lines().find_map(|line| line.strip_prefix(name))?.split(':').skip(1);
        Some((fields.next()?.parse().ok()?, fields.next()?.parse().ok()?))
    };
    ids("postgres:")
        .or_else(|| ids("nobody:"))
        .context("Postgres will not run as root, and there is no `postgres` user")
}

/// The folder of the Postgres that made the data, or for new data the newest. Debian keeps them off the `PATH`.
fn postgres_programs(version: Option<&str>) -> anyhow::Result<PathBuf> {
    let debian = Path::new("/usr/lib/postgresql");
    let installed = fs::read_dir(debian).into_iter().flatten().flatten();
    let mut majors: Vec<u32> = installed.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    majors.retain(|major| version.is_none_or(|version| version == major.to_string()));
    majors.sort_unstable();
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mut folders =
        majors.iter().rev().map(|major| debian.join(format!("{major}/bin"))).chain(std::env::split_paths(&path));
    match folders.find(|folder| folder.join("initdb").is_file()) {
        Some(folder) => Ok(folder),
        None => {
            bail!("Postgres {} is not installed: its `initdb` is not on the PATH", version.unwrap_or("15 or later"))
        }
    }
}

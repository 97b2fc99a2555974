//! Many simulated hosts, which keep their own record of who was sent what.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, HashSet, VecDeque},
    time::{Duration, Instant},
};

use futures::future::join_all;

use crate::host::{CUDA, Host, Http, gpu, text};

/// Tasks that a host keeps unfinished while work keeps coming.
const BUFFERED: usize = 2;
const PEER_INFO: &str = "<d_total>9e15</d_total><m_swap>8e9</m_swap><os_name>Linux</os_name><p_iops>1e10</p_iops>\n";
const PEER_EXTRA: &str = "<core_client_major_version>7</core_client_major_version><core_client_minor_version>20</core_client_minor_version>\n\
    <resource_share_fraction>1</resource_share_fraction>\n";
/// After an error or an empty reply.
const PAUSE: Duration = Duration::from_millis(20);

#[derive(Debug, Clone, Copy)]
pub struct Shape {
    pub volunteers: usize,
    pub hosts: usize,
    /// Hosts active at once.
    pub connections: usize,
    pub tasks_per_contact: usize,
    /// Without, hosts report success and move no files.
    pub files: bool,
    /// Hosts of three systems and several processors, of which some ask for work for a GPU instead.
    pub is_mixed: bool,
    /// The server is BOINC's own, which has to be told more, and now and then sends one volunteer both copies.
    pub is_peer: bool,
    pub arrivals: Arrivals,
}

/// When hosts take their turns.
#[derive(Debug, Clone, Copy)]
pub enum Arrivals {
    /// As soon as a connection is free.
    AtOnce,
    /// So many a second.
    Even(f64),
    /// So many a second on average, each whatever the others do.
    Random(f64),
}

impl Default for Shape {
    fn default() -> Self {
        Self {
            volunteers: 20,
            hosts: 100,
            connections: 8,
            tasks_per_contact: 10,
            files: true,
            is_mixed: false,
            is_peer: false,
            arrivals: Arrivals::AtOnce,
        }
    }
}

#[derive(Debug, Default)]
pub struct Record {
    pub sent: usize,
    pub acknowledged: usize,
    /// Of each contact.
    pub latencies: Vec<Duration>,
    /// Exchanges that failed, by cause.
    pub errors: BTreeMap<String, usize>,
    tasks: HashSet<String>,
    copies: HashSet<(String, String)>,
}

impl Record {
    /// Of contacts' latencies.
    pub fn percentile(&mut self, percent: usize) -> Duration {
        let place = self.latencies.len() * percent / 100;
        *self.latencies.select_nth_unstable(place).1
    }
}

pub struct Fleet {
    shape: Shape,
    idle: RefCell<VecDeque<Host>>,
    next_arrival: Cell<Option<Instant>>,
    pub record: RefCell<Record>,
}

impl Fleet {
    /// Signs the volunteers up, and makes each host's first contact.
    pub async fn enrol(master_url: &str, shape: Shape) -> Self {
        let (http, mut keys, mut hosts) = (Http::default(), Vec::new(), VecDeque::new());
        for volunteer in 0..shape.volunteers {
            keys.push(http.sign_up(master_url, &format!("volunteer-{volunteer}")).await);
        }
        let master_page = if shape.is_peer { http.page(master_url).await } else { String::new() };
        for (n, key) in keys.iter().cycle().take(shape.hosts).enumerate() {
            let mut host = Host::new(&http, master_url, key);
            if shape.is_mixed {
                host.platform = ["x86_64-pc-linux-gnu", "windows_x86_64", "arm64-apple-darwin"][n % 7 / 3];
                host.info =
                    ["", "<p_features>sse2 avx avx2</p_features>", "<docker_version>28</docker_version>"][n % 3].into();
            }
            if shape.is_peer {
                (host.scheduler, host.info, host.extra) =
                    (text(&master_page, "scheduler").into(), PEER_INFO.into(), PEER_EXTRA.into());
            }
            host.contact(0).await;
            hosts.push_back(host);
        }
        Self::of(hosts, shape)
    }

    pub fn of(hosts: VecDeque<Host>, shape: Shape) -> Self {
        Self { shape, idle: RefCell::new(hosts), next_arrival: Cell::default(), record: RefCell::default() }
    }

    pub fn into_hosts(self) -> Vec<Host> {
        self.idle.into_inner().into()
    }

    /// Works until `tasks` have been sent in all, then reports what is held. Panics if a task goes to two hosts, or a
    /// workunit twice to one volunteer.
    pub async fn run(&self, tasks: usize) {
        let connection = async |_| {
            let mut fed = Instant::now();
            while let Some(mut host) = { self.idle.borrow_mut().pop_front() } {
                let want = if self.record.borrow().sent < tasks { self.shape.tasks_per_contact } else { 0 };
                if self.is_served(&mut host, want).await {
                    fed = Instant::now();
                } else {
                    assert!(
                        fed.elapsed() < crate::PATIENCE,
                        "the fleet has stalled: {:?}",
                        self.record.borrow().errors
                    );
                    tokio::time::sleep(PAUSE).await;
                }
                if want > 0 || !host.tasks.is_empty() || !host.ended.is_empty() {
                    self.idle.borrow_mut().push_back(host);
                }
            }
        };
        join_all((0..self.shape.connections).map(connection)).await;
    }

    /// Has one host after another take its turn until `tasks` have been sent in all.
    pub async fn send(&self, tasks: usize) {
        while self.record.borrow().sent < tasks {
            let mut host = self.idle.borrow_mut().pop_front().expect("there are more hosts than callers");
            if !self.is_served(&mut host, self.shape.tasks_per_contact).await {
                tokio::time::sleep(PAUSE).await;
            }
            self.idle.borrow_mut().push_back(host);
        }
    }

    /// The same on every connection, for `tasks` more.
    pub async fn send_more(&self, tasks: usize) {
        let sent = self.record.borrow().sent;
        join_all((0..self.shape.connections).map(|_| self.send(sent + tasks))).await;
    }

    async fn arrive(&self) {
        let gap = match self.shape.arrivals {
            Arrivals::AtOnce => return,
            Arrivals::Even(rate) => 1.0 / rate,
            Arrivals::Random(rate) => -(1.0 - rand::random::<f64>()).ln() / rate,
        };
        let at = self.next_arrival.get().unwrap_or_else(Instant::now);
        self.next_arrival.set(Some(at + Duration::from_secs_f64(gap)));
        tokio::time::sleep_until(at.into()).await;
    }

    /// Says whether the host got what it asked for, and records any error.
    async fn is_served(&self, host: &mut Host, want: usize) -> bool {
        self.arrive().await;
        let turn = self.turn(host, want).await;
        turn.inspect_err(|error| *self.record.borrow_mut().errors.entry(error.to_string()).or_default() += 1)
            .unwrap_or(false)
    }

    async fn turn(&self, host: &mut Host, want: usize) -> anyhow::Result<bool> {
        while host.tasks.len() > if want > 0 { BUFFERED } else { 0 } {
            let task = host.tasks[0].clone();
            if self.shape.files {
                host.compute(&task, &task.honest_output()).await?;
            } else {
                host.end(&task, 0, "");
            }
        }
        let on_gpu = self.shape.is_mixed && host.id % 4 == 0 && !host.platform.contains("apple");
        if on_gpu {
            host.extra = gpu("cuda", want, CUDA);
        }
        let (reported, started) = (host.ended.len(), Instant::now());
        let reply = host.try_contact(if on_gpu { 0 } else { want }).await?;
        let mut record = self.record.borrow_mut();
        record.latencies.push(started.elapsed());
        record.acknowledged += reported - host.ended.len();
        for task in &reply.tasks {
            assert!(record.tasks.insert(task.name.clone()), "{} was sent twice", task.name);
            assert!(
                record.copies.insert((task.workunit.clone(), host.account_key.clone())) || self.shape.is_peer,
                "two copies of {}",
                task.workunit
            );
        }
        record.sent += reply.tasks.len();
        Ok(want == 0 || !reply.tasks.is_empty())
    }
}

//! Workloads in which hosts take jobs.

use std::{
    process::Stdio,
    time::{Duration, Instant},
};

use muster::server::Role;
use muster_model::Digest;
use muster_proto::{BatchHeader, GetStatusRequest, Job, SubmitBatchRequest};
use muster_tests::{
    fleet::{Arrivals, Fleet, Shape},
    host::Host,
    project::Project,
};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::{Options, distance, usage::Usage};

pub const LIFE_CYCLE_JOBS: usize = 10_000;
/// They are off where contacts alone are measured.
pub const LATER_STAGES: [Role; 3] = [Role::Transitioner, Role::Validator, Role::Credit];
const DISPATCH_BACKLOG: usize = 100_000;

/// What the hosts saw.
struct Run {
    /// When they had signed up.
    start: Usage,
    contacts: usize,
    tasks: usize,
    latency: String,
}

pub async fn start(options: &Options, without: &[Role]) -> Project {
    let Some(replicas) = options.replicas.or(options.database_delay.map(|_| 1)) else {
        return Project::up(&without.iter().flat_map(|role| ["--without", role.name()]).collect::<Vec<_>>()).await;
    };
    let mut project = Project::unstarted_cluster(replicas).await;
    if let Some(milliseconds) = options.database_delay {
        distance::add(&mut project, Duration::from_millis(milliseconds));
    }
    project.start_cluster(replicas).await;
    for (&role, replica) in without.iter().flat_map(|role| (0..replicas).map(move |replica| (role, replica))) {
        project.kill(role, replica).await;
    }
    project
}

/// Has hosts take `tasks` tasks. `begin` is run once they have signed up.
async fn drive(
    options: &Options,
    project: &Project,
    shape: Shape,
    tasks: usize,
    begin: impl Future<Output = ()>,
) -> Run {
    let latency = |p50: f64, p99: f64| format!("contact p50 {p50:.2} ms, p99 {p99:.2} ms");
    let Some(driver) = &options.driver else {
        let fleet = Fleet::enrol(project.url(), Shape { connections: options.connections, ..shape }).await;
        let start = Usage::now();
        begin.await;
        fleet.run(tasks).await;
        let mut record = fleet.record.into_inner();
        assert!(record.errors.is_empty(), "{:?}", record.errors);
        let contacts = record.latencies.len();
        let [p50, p99] = [50, 99].map(|percent| record.percentile(percent).as_secs_f64() * 1e3);
        return Run { start, contacts, tasks: record.sent, latency: latency(p50, p99) };
    };

    let mut command = tokio::process::Command::new(driver);
    command.arg(project.url()).args(["--seconds", "600"]).args((!shape.files).then_some("--no-files"));
    let Shape { volunteers, hosts, tasks_per_contact, .. } = shape;
    for (flag, value) in [
        ("--users", volunteers),
        ("--hosts", hosts),
        ("--connections", options.connections),
        ("--per-rpc", tasks_per_contact),
        ("--jobs", tasks),
    ] {
        command.arg(flag).arg(value.to_string());
    }
    let mut child =
        command.stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true).spawn().expect("the driver starts");
    let mut notes = BufReader::new(child.stderr.take().unwrap()).lines();
    let first = notes.next_line().await.unwrap().unwrap_or_default();
    assert!(first.contains("measuring"), "{first}");
    let start = Usage::now();
    begin.await;
    let output = child.wait_with_output().await.unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).expect("the driver prints JSON");
    assert!(
        output.status.success() && report["errors"] == serde_json::json!({}) && report["unreported"] == 0,
        "{report:#}"
    );
    let (total, ms) = (|name| report["totals"][name].as_u64().unwrap() as usize, |name| report[name].as_f64().unwrap());
    Run {
        start,
        contacts: total("rpcs"),
        tasks: total("dispatched"),
        latency: latency(ms("latency_p50_ms"), ms("latency_p99_ms")),
    }
}

pub async fn life_cycle(options: &Options) -> String {
    let project = start(options, &[]).await;
    project.add_app("app", &["--input", "in", "--quorum", &options.quorum.to_string()]).await;
    let inputs = project.write_inputs("inputs", LIFE_CYCLE_JOBS);
    let jobs = inputs
        .iter()
        .map(|input| Job { inputs: vec![Digest::of(input).sha256.to_vec().into()], ..Job::default() })
        .collect();
    let staged =
        (0..LIFE_CYCLE_JOBS).map(|n| muster::cli::LocalFile::measure(project.path(format!("inputs/{n}"))).unwrap());
    muster::cli::upload_missing(&project.api().await, &staged.collect::<Vec<_>>()).await.unwrap();

    let submit = async { project.submit_jobs("app", jobs).await.map(drop).unwrap() };
    let run = drive(options, &project, Shape::default(), options.quorum * LIFE_CYCLE_JOBS, submit).await;
    let progress = project.settled().await.progress.unwrap();
    let end = Usage::now();
    assert!(progress.done == LIFE_CYCLE_JOBS as u64 && progress.credit > 0.0, "{progress:?}");
    project.finish().await;
    format!(
        "{}; {}; Muster's memory {:.0} MB",
        end.per(&run.start, LIFE_CYCLE_JOBS, "workunit"),
        run.latency,
        end.muster_mb
    )
}

pub async fn dispatch(options: &Options, tasks_per_contact: usize) -> String {
    let project = start(options, &LATER_STAGES).await;
    project.add_app("app", &[]).await;
    project.submit(&["app", "--count", &DISPATCH_BACKLOG.to_string()]).await;
    let shape = Shape { tasks_per_contact, files: false, ..Shape::default() };
    let run = drive(options, &project, shape, if tasks_per_contact == 1 { 30_000 } else { 100_000 }, async {}).await;
    let end = Usage::now();
    project.finish().await;
    let (count, unit) = if tasks_per_contact == 1 { (run.contacts, "contact") } else { (run.tasks, "result") };
    format!("{}; {}", end.per(&run.start, count, unit), run.latency)
}

pub async fn steady(options: &Options) -> String {
    const SECONDS: f64 = 20.0;
    let mut lines = Vec::new();
    for (name, arrivals) in [("evenly", Arrivals::Even(options.rate)), ("at random", Arrivals::Random(options.rate))] {
        let project = start(options, &LATER_STAGES).await;
        project.add_app("app", &[]).await;
        project.submit(&["app", "--count", &DISPATCH_BACKLOG.to_string()]).await;
        let shape = Shape { tasks_per_contact: 1, files: false, arrivals, ..Shape::default() };
        let run = drive(options, &project, shape, (options.rate * SECONDS) as usize, async {}).await;
        lines.push(format!("{name}: {}; {}", Usage::now().per(&run.start, run.contacts, "contact"), run.latency));
        project.finish().await;
    }
    lines.join("\n           ")
}

pub async fn queues(options: &Options) -> String {
    const JOBS: usize = 1_000_000;
    const SENDS: usize = 200_000;
    let mut costs = Vec::new();
    for (parents, leaves, batches) in [(1, 1, 1), (40, 25, 10_000)] {
        let project = start(options, &LATER_STAGES).await;
        project.add_app("app", &[]).await;
        let under = |count: usize, each: &str| {
            String::from_iter((0..count).map(|n| format!("q{n}: {{capacity: {}w, {each}}}, ", 1 + n % 3)))
        };
        project.write(
            "queues.yaml",
            format!("root: {{queues: {{{}}}}}", under(parents, &format!("queues: {{{}}}", under(leaves, "")))),
        );
        project.run(&["queue", "apply", "queues.yaml"]).await;
        let api = project.api().await;
        for n in 0..batches {
            let header = BatchHeader {
                app: "app".into(),
                queue: format!("root.q{}.q{}", n % parents, n / parents % leaves),
                ..Default::default()
            };
            let per_message = (JOBS / batches).min(10_000);
            let mut messages = vec![
                SubmitBatchRequest { jobs: vec![Job::default(); per_message], ..Default::default() };
                JOBS / batches / per_message
            ];
            messages[0].header = Some(header);
            messages.push(SubmitBatchRequest { last: true, ..Default::default() });
            api.batches().submit_batch(tokio_stream::iter(messages)).await.unwrap();
        }
        let run = drive(options, &project, Shape { files: false, ..Shape::default() }, SENDS, async {}).await;
        let end = Usage::now();
        costs.push((end.cpu_ms_since(&run.start) / run.tasks as f64, end.per(&run.start, run.tasks, "send")));
        project.finish().await;
    }
    format!(
        "one batch: {}\n           10,000 batches: {}; ratio {:.2}",
        costs[0].1,
        costs[1].1,
        costs[1].0 / costs[0].0
    )
}

/// Each app's platform and plan class.
const MIXED_VERSIONS: [(&str, &str); 10] = [
    ("x86_64-pc-linux-gnu", ""),
    ("x86_64-pc-linux-gnu", "avx2"),
    ("x86_64-pc-linux-gnu", "cuda_fermi"),
    ("x86_64-pc-linux-gnu", "opencl_amd"),
    ("x86_64-pc-linux-gnu", "docker"),
    ("windows_x86_64", ""),
    ("windows_x86_64", "avx2"),
    ("windows_x86_64", "cuda_fermi"),
    ("windows_x86_64", "vbox64"),
    ("arm64-apple-darwin", ""),
];

pub async fn mixed(options: &Options) -> String {
    const CONTACTS: usize = 30_000;
    let mut costs = Vec::new();
    for (apps, versions, is_mixed) in [(1, 1, false), (20, 10, true)] {
        let project = start(options, &LATER_STAGES).await;
        for (n, app) in (0..apps).map(|n| (n, format!("app{n}"))) {
            for (platform, class) in &MIXED_VERSIONS[..versions] {
                project.add_app(&app, &["--platform", platform, "--plan-class", class]).await;
            }
            project
                .submit(&[
                    &app,
                    "--count",
                    &(DISPATCH_BACKLOG / apps).to_string(),
                    "--label",
                    ["format=v1", "multiprocessors=20", "grid=sparse"][n % 3],
                ])
                .await;
        }
        if is_mixed {
            project
                .apply_policy(&format!(
                    "limits: {{in_progress: {{per_cpu: 8, per_gpu: 8}}}}\n{}",
                    include_str!("../../docs/examples/rules.yaml")
                ))
                .await;
        }
        let run = drive(
            options,
            &project,
            Shape { tasks_per_contact: 1, files: false, is_mixed, ..Shape::default() },
            CONTACTS,
            async {},
        )
        .await;
        let end = Usage::now();
        costs.push((
            end.cpu_ms_since(&run.start) / run.contacts as f64,
            end.per(&run.start, run.contacts, "contact"),
            run.tasks as f64 / run.contacts as f64,
        ));
        project.finish().await;
    }
    format!(
        "plain: {}\n           mixed: {}; ratio {:.2}; tasks a contact {:.2} and {:.2}",
        costs[0].1,
        costs[1].1,
        costs[1].0 / costs[0].0,
        costs[0].2,
        costs[1].2
    )
}

pub async fn idle() -> String {
    const JOBS: usize = 11;
    const REST: Duration = Duration::from_secs(20);
    let project = Project::up(&[]).await;
    project.add_app("app", &["--quorum", "1"]).await;
    let (mut host, api) = (Host::of(project.url(), "volunteer").await, project.api().await);
    let credit =
        async || api.project().get_status(GetStatusRequest {}).await.unwrap().into_inner().progress.unwrap().credit;
    let (mut to_dispatch, mut to_credit) = (Vec::new(), Vec::new());
    for _ in 0..JOBS {
        tokio::time::sleep(Duration::from_millis(200)).await;
        let started = Instant::now();
        project.submit_jobs("app", vec![Job::default()]).await.unwrap();
        let task = host.take_one().await;
        to_dispatch.push(started.elapsed());
        host.compute(&task, b"answer").await.unwrap();
        let (before, started) = (credit().await, Instant::now());
        host.contact(0).await;
        muster_tests::until("the report is credited", async || credit().await > before).await;
        to_credit.push(started.elapsed());
    }
    let start = Usage::now();
    tokio::time::sleep(REST).await;
    let percent = Usage::now().cpu_ms_since(&start) / REST.as_millis() as f64 * 100.0;
    project.finish().await;
    let [to_dispatch, to_credit] = [to_dispatch, to_credit].map(|mut times| *times.select_nth_unstable(JOBS / 2).1);
    format!(
        "submission to dispatch {to_dispatch:.1?}; report to credit {to_credit:.1?}; at rest {percent:.2} % of a core"
    )
}

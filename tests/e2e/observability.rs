//! Traces, logs and metrics, and the alerts and dashboard that rest on them.

use std::{
    collections::BTreeSet,
    process::Stdio,
    sync::{Arc, Mutex},
};

use clap::ValueEnum;
use muster::server::Role;
use muster_tests::{
    eventually,
    host::{Host, md5},
    project::{GRPC_PORT, Project},
    until,
};
use opentelemetry_proto::tonic::{
    collector::trace::v1::{
        ExportTraceServiceRequest, ExportTraceServiceResponse,
        trace_service_server::{TraceService, TraceServiceServer},
    },
    trace::v1::Span,
};
use tokio::process::Command;
use tonic::{
    Request, Response, Status,
    transport::{Server, server::TcpIncoming},
};

const ALERTS: &str = include_str!("../../helm/muster/files/alerts.yaml");

#[derive(Clone, Default)]
struct Collector(Arc<Mutex<Vec<Span>>>);

#[tonic::async_trait]
impl TraceService for Collector {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        let scopes = request.into_inner().resource_spans.into_iter().flat_map(|resource| resource.scope_spans);
        self.0.lock().unwrap().extend(scopes.flat_map(|scope| scope.spans));
        Ok(Response::new(ExportTraceServiceResponse::default()))
    }
}

fn called<'a>(spans: &'a [Span], method: &'a str) -> impl Iterator<Item = &'a Span> {
    spans.iter().filter(move |span| span.name.ends_with(method))
}

/// The names from the root of a trace down to this span.
fn lineage(spans: &[Span], span: &Span) -> String {
    let name = span.name.rsplit('/').next().unwrap();
    match spans.iter().find(|parent| (&parent.trace_id, &parent.span_id) == (&span.trace_id, &span.parent_span_id)) {
        Some(parent) => format!("{} > {name}", lineage(spans, parent)),
        None => name.into(),
    }
}

#[tokio::test]
async fn a_job_can_be_followed_through_traces_and_logs_that_hold_no_secret() {
    let (collector, listener) = (Collector::default(), TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap());
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(Server::builder().serve_with_incoming(TraceServiceServer::new(collector.clone()), listener));
    let env = [
        ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", &*endpoint),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"),
        ("OTEL_BSP_SCHEDULE_DELAY", "50"),
        ("MUSTER_LOG", "trace"),
        ("MUSTER_LOG_FORMAT", "json"),
    ];
    let project = Project::cluster_with(1, &env).await;
    project.add_app("app", &["--quorum", "1"]).await;
    let token = project.token("scientist", "submit").await;
    project.submit(&["app", "--count", "1", "--token", &token]).await;
    let mut host = Host::of(project.url(), "volunteer").await;
    host.http
        .page(&format!(
            "{}lookup_account.php?email_addr=volunteer%40example.org&passwd_hash={}",
            project.url(),
            md5(b"volunteer")
        ))
        .await;
    let task = host.take_one().await;
    host.deliver(&task, &[b'x'; 10_000]).await;

    let spans = eventually("every part of the job's life has arrived", async || {
        let spans = collector.0.lock().unwrap().clone();
        let has = |method, want| called(&spans, method).any(|span| lineage(&spans, span) == want);
        let submission = called(&spans, "/SubmitBatch").next()?;
        let is_linked =
            |method| called(&spans, method).flat_map(|span| &span.links).any(|link| link.span_id == submission.span_id);
        let is_whole = has("/Judge", "scheduler > Contact > Advance > Judge")
            && has("/Grant", "scheduler > Contact > Advance > Grant");
        (is_whole
            && has("/FreezeOutputs", "file_upload_handler > FreezeOutputs")
            && is_linked("/Contact")
            && is_linked("/Advance"))
        .then(|| spans.clone())
    })
    .await;

    let (log, traces) = (project.read("log"), format!("{spans:?}"));
    let report = hex::encode(&called(&spans, "/Judge").next().unwrap().trace_id);
    let lines =
        log.rsplit_once('\n').unwrap().0.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    let topics =
        String::from_iter(lines.filter(|line| line["trace_id"] == report).map(|line| line["topic"].to_string()));
    assert!(
        ["muster_gateway", "muster_scheduler", "muster_transitioner"].iter().all(|topic| topics.contains(topic)),
        "{topics}"
    );
    let (permit, password_hash) = (task.outputs[0].url.rsplit('.').next().unwrap(), md5(b"volunteer"));
    let stored = project.query("SELECT password FROM volunteer").await;
    let servers =
        ["MUSTER_SERVICE_TOKEN", "MUSTER_OPERATOR_TOKEN", "MUSTER_UPLOAD_KEYS"].map(|name| &*project.env[name]);
    for secret in servers.into_iter().chain([&*token, &host.account_key, permit, &password_hash, &stored]) {
        assert!(!traces.contains(secret));
        assert_eq!(log.lines().find(|line| line.contains(secret)), None);
    }
    project.finish().await;
}

async fn promtool(args: &[&str], input: Stdio) {
    let output = Command::new("promtool")
        .args(args)
        .stdin(input)
        .output()
        .await
        .expect("promtool is needed: use deploy/dev test");
    assert!(
        output.status.success(),
        "{}{}",
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr)
    );
}

#[tokio::test]
async fn the_metrics_are_sound_and_have_all_that_the_dashboard_and_alerts_name() {
    let mut project = Project::cluster(1).await;
    project.kill(Role::Credit, 0).await;
    project.add_app("app", &["--quorum", "1"]).await;
    project.submit(&["app", "--count", "2"]).await;
    let mut host = Host::of(project.url(), "volunteer").await;
    let task = host.take_one().await;
    host.take_one().await;
    host.deliver(&task, b"answer").await;
    host.contact(1).await;
    // Names that callers make up must not become labels.
    host.http.get(&format!("{}made-up", project.url())).await.unwrap_err();
    let mut stranger = tonic::client::Grpc::new(
        tonic::transport::Channel::from_shared(format!("http://{}", project.replica(Role::Api, 0, GRPC_PORT)))
            .unwrap()
            .connect_lazy(),
    );
    stranger.ready().await.unwrap();
    stranger
        .unary::<(), (), _>(
            Request::new(()),
            "/muster.v1.PortalService/made-up".parse().unwrap(),
            tonic_prost::ProstCodec::default(),
        )
        .await
        .unwrap_err();
    until("the api sees credit wait", async || {
        project.metrics(Role::Api, 0).await.lines().any(|line| {
            line.strip_prefix("muster_backlog_age_seconds{stage=\"credit\"} ")
                .is_some_and(|age| age.parse::<f64>().unwrap() > 1.0)
        })
    })
    .await;

    let mut all = String::new();
    for &role in Role::value_variants().iter().filter(|&&role| role != Role::Credit) {
        project.write("metrics", project.metrics(role, 0).await);
        promtool(&["check", "metrics"], std::fs::File::open(project.path("metrics")).unwrap().into()).await;
        all += &project.read("metrics");
    }
    for line in [
        "muster_tasks_sent_total 2",
        "muster_tasks_reported_total 1",
        "muster_jobs{state=\"done\"} 1",
        "muster_queue_slots{kind=\"used\",ledger=\"cpu\",queue=\"root.default\"} 1",
        "muster_http_request_duration_seconds_count{route=\"/file_upload_handler\",status=\"200\"} 1",
    ] {
        assert!(all.lines().any(|found| found == line), "{line} is not in {all}");
    }
    assert!(all.contains("muster_empty_replies_total{reason=\"") && !all.contains("made-up"));
    let names = |text: &str| {
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        BTreeSet::from_iter(words.filter(|word| word.starts_with("muster_")).map(String::from))
    };
    let manual = include_str!("../../docs/monitoring.md");
    let named = names(&[ALERTS, include_str!("../../helm/muster/files/dashboard.json")].concat());
    assert!(named.len() > 10 && named.is_subset(&names(&all)), "{:?}", named.difference(&names(&all)));

    promtool(&["test", "rules", concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/alerts.yaml")], Stdio::null()).await;
    for alert in ALERTS.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")) {
        assert!(
            manual.contains(&format!("### {alert}\n")) && include_str!("../deploy/alerts.yaml").contains(alert),
            "{alert}"
        );
    }
    project.finish().await;
}

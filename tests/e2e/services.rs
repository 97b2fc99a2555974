//! What every service has: health, reflection, authentication, and trace context.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
};

use clap::ValueEnum;
use muster::server::Role;
use muster_proto::{GrantRequest, credit_service_client::CreditServiceClient};
use muster_tests::{
    host::Host,
    project::{GRPC_PORT, Project},
    until,
};
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTraceServiceRequest, ExportTraceServiceResponse,
    trace_service_server::{TraceService, TraceServiceServer},
};
use tonic::{
    Code, Request, Response, Status,
    transport::{Channel, Server, server::TcpIncoming},
};
use tonic_health::pb::{HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient};
use tonic_reflection::pb::v1::{
    ServerReflectionRequest, server_reflection_client::ServerReflectionClient,
    server_reflection_request::MessageRequest, server_reflection_response::MessageResponse,
};

pub async fn channel(project: &Project, role: Role) -> Channel {
    Channel::from_shared(format!("http://{}", project.replica(role, 0, GRPC_PORT))).unwrap().connect().await.unwrap()
}

#[tokio::test]
async fn every_service_has_health_and_reflection_and_wants_its_token() {
    let project = Project::cluster(1).await;
    let mut listed = BTreeSet::new();
    for &role in Role::value_variants() {
        let channel = channel(&project, role).await;
        let health = HealthClient::new(channel.clone()).check(HealthCheckRequest::default()).await.unwrap();
        assert_eq!(health.get_ref().status(), ServingStatus::Serving);
        let ask = ServerReflectionRequest {
            host: String::new(),
            message_request: Some(MessageRequest::ListServices(String::new())),
        };
        let mut answers =
            ServerReflectionClient::new(channel).server_reflection_info(tokio_stream::once(ask)).await.unwrap();
        let answer = answers.get_mut().message().await.unwrap().unwrap().message_response;
        let Some(MessageResponse::ListServicesResponse(list)) = answer else { panic!("{answer:?}") };
        listed.extend(
            list.service.into_iter().filter_map(|service| Some(service.name.strip_prefix("muster.v1.")?.to_owned())),
        );
    }
    let internal = ["Assimilator", "Credit", "Feeder", "Portal", "Scheduler", "Transitioner", "Validator"];
    assert_eq!(listed, internal.map(|name| format!("{name}Service")).into());

    let mut credit = CreditServiceClient::new(channel(&project, Role::Credit).await);
    for (token, want) in [("MUSTER_TOKEN", Err(Code::PermissionDenied)), ("MUSTER_SERVICE_TOKEN", Ok(()))] {
        let mut request = Request::new(GrantRequest::default());
        request.metadata_mut().insert("authorization", format!("Bearer {}", project.env[token]).parse().unwrap());
        assert_eq!(credit.grant(request).await.map(drop).map_err(|status| status.code()), want);
    }
    assert!(
        project
            .refused(&["status", "--token", &project.env["MUSTER_SERVICE_TOKEN"]])
            .await
            .contains("token is not valid")
    );
    project.finish().await;
}

/// The names of the spans of each trace.
#[derive(Clone, Default)]
struct Collector(Arc<Mutex<BTreeMap<Vec<u8>, BTreeSet<String>>>>);

#[tonic::async_trait]
impl TraceService for Collector {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        let scopes = request.into_inner().resource_spans.into_iter().flat_map(|resource| resource.scope_spans);
        for span in scopes.flat_map(|scope| scope.spans) {
            self.0.lock().unwrap().entry(span.trace_id).or_default().insert(span.name);
        }
        Ok(Response::new(ExportTraceServiceResponse::default()))
    }
}

#[tokio::test]
async fn one_trace_follows_a_report_from_the_gateway_to_its_credit() {
    let (collector, listener) = (Collector::default(), TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap());
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(Server::builder().serve_with_incoming(TraceServiceServer::new(collector.clone()), listener));
    let project =
        Project::cluster_with(1, &[("OTEL_EXPORTER_OTLP_ENDPOINT", &endpoint), ("OTEL_BSP_SCHEDULE_DELAY", "50")])
            .await;
    project.add_app("app", &["--quorum", "1"]).await;
    project.submit(&["app", "--count", "1"]).await;
    let mut host = Host::of(project.url(), "volunteer").await;
    let task = host.take_one().await;
    host.deliver(&task, b"answer").await;

    let calls =
        ["SchedulerService/Contact", "TransitionerService/Advance", "ValidatorService/Judge", "CreditService/Grant"];
    let want: BTreeSet<String> =
        calls.map(|call| format!("muster.v1.{call}")).into_iter().chain(["scheduler request".into()]).collect();
    until("the trace is whole", async || collector.0.lock().unwrap().values().any(|spans| *spans == want)).await;
    project.finish().await;
}

//! Who may call what.

use std::collections::BTreeSet;

use muster_model::Digest;
use muster_proto::*;
use muster_tests::{host, project::Project, until};
use prost::Message;
use tonic::{Code, Code::*, Request, Status, transport::Channel};
use tonic_types::StatusExt;

const INTERNAL: [&str; 8] =
    ["Site", "Assimilator", "Credit", "Feeder", "Portal", "Scheduler", "Transitioner", "Validator"];

/// Calls any method with one message. On the wire, all four kinds of call look alike.
async fn call<M: Message + 'static>(
    channel: &Channel,
    method: &str,
    message: M,
    token: Option<&str>,
) -> Result<(), Status> {
    let mut request = Request::new(message);
    if let Some(token) = token {
        request.metadata_mut().insert("authorization", format!("Bearer {token}").parse().unwrap());
    }
    let mut client = tonic::client::Grpc::new(channel.clone());
    client.ready().await.unwrap();
    let codec = tonic_prost::ProstCodec::<M, ()>::default();
    client.server_streaming(request, format!("/muster.v1.{method}").parse().unwrap(), codec).await.map(drop)
}

fn all_methods() -> BTreeSet<String> {
    let files = prost_types::FileDescriptorSet::decode(DESCRIPTORS).unwrap().file;
    // Apps implement the services of that one file themselves.
    let services = files.iter().filter(|file| !file.name().ends_with("hook.proto")).flat_map(|file| &file.service);
    services
        .flat_map(|service| service.method.iter().map(|method| format!("{}/{}", service.name(), method.name())))
        .collect()
}

#[tokio::test]
async fn every_rpc_refuses_whom_it_should() {
    let project = Project::cluster(1).await;
    let (owner, reader) = (project.token("owner", "submit,apps").await, project.token("owner", "read").await);
    let other = project.token("other", "submit,apps").await;
    project.write("program", "never run");
    project.write("inputs/secret", "only the owner's");
    project.run(&["app", "add", "app", "program", "--input", "in", "--token", &owner]).await;
    let id = project.submit(&["app", "--from", "inputs", "--open", "--token", &owner]).await;
    let mut host = host::Host::of(project.url(), "volunteer").await;
    let result_id = host.take_one().await.name.parse::<muster_model::TaskName>().unwrap().id.0;
    let (before, logged) = (project.run(&["batch", "show", &id.to_string()]).await, project.run(&["log"]).await);

    let channel = Channel::from_shared(project.env["MUSTER_API"].clone()).unwrap().connect().await.unwrap();
    let mut untested = all_methods();
    macro_rules! check {
        ($($method:literal, $message:expr => $for_other:ident, $for_reader:ident;)*) => {$(
            assert!(untested.remove($method), "there is no {}", $method);
            for (who, token, want) in [
                ("nobody", None, Unauthenticated),
                ("a volunteer", Some(&*host.account_key), Unauthenticated),
                ("a service", Some(&*project.env["MUSTER_SERVICE_TOKEN"]), Unauthenticated),
                ("another submitter", Some(&*other), $for_other),
                ("the owner, only reading", Some(&*reader), $for_reader),
            ] {
                let got = call(&channel, $method, $message, token).await.map_or_else(|status| status.code(), |()| Code::Ok);
                assert_eq!(got, want, "{} by {who}", $method);
            }
        )*};
    }
    let (app, sha256) = (|| "app".to_owned(), || bytes::Bytes::from(Digest::of(b"only the owner's").sha256.to_vec()));
    let code_sign_key = project.run(&["key", "show"]).await["public_key"].as_str().unwrap().to_owned();
    let with_owners_file = SubmitBatchRequest {
        header: Some(BatchHeader { app: app(), ..Default::default() }),
        jobs: vec![Job { inputs: vec![sha256()], ..Job::default() }],
        last: true,
    };
    check! {
        "AccessService/PutSubmitter", PutSubmitterRequest::default() => PermissionDenied, PermissionDenied;
        "AccessService/ListSubmitters", ListSubmittersRequest::default() => PermissionDenied, PermissionDenied;
        "AccessService/CreateToken", CreateTokenRequest { submitter: "other".into(), ..Default::default() } => PermissionDenied, PermissionDenied;
        "AccessService/ListTokens", ListTokensRequest::default() => Ok, Ok;
        "AccessService/RevokeToken", RevokeTokenRequest { id: 1 } => NotFound, PermissionDenied;
        "AppService/PutApp", PutAppRequest { app: Some(App { name: app(), ..Default::default() }), update_mask: None } => PermissionDenied, PermissionDenied;
        "AppService/GetApp", GetAppRequest { name: app() } => Ok, Ok;
        "AppService/ListApps", ListAppsRequest::default() => Ok, Ok;
        "AppService/PublishVersion", PublishVersionRequest { app: app(), version: None, code_sign_key: code_sign_key.clone() } => PermissionDenied, PermissionDenied;
        "AppService/SetVersionState", SetVersionStateRequest { app: app(), number: 1, state: 3, ..Default::default() } => PermissionDenied, PermissionDenied;
        "AppService/GetSignatures", GetSignaturesRequest {} => PermissionDenied, PermissionDenied;
        "AppService/RotateKey", RotateKeyRequest::default() => PermissionDenied, PermissionDenied;
        "BatchService/SubmitBatch", with_owners_file.clone() => FailedPrecondition, PermissionDenied;
        "BatchService/AppendJobs", AppendJobsRequest { batch_id: id, ..Default::default() } => NotFound, PermissionDenied;
        "BatchService/WatchDemand", WatchDemandRequest { batch_id: id, low_water: 1 } => NotFound, Ok;
        "BatchService/GetBatch", GetBatchRequest { id, read_mask: None } => NotFound, Ok;
        "BatchService/ExplainBatch", ExplainBatchRequest { id } => NotFound, Ok;
        "BatchService/ListBatches", ListBatchesRequest::default() => Ok, Ok;
        "BatchService/UpdateBatch", UpdateBatchRequest { batch: Some(Batch { id, ..Default::default() }), update_mask: None } => NotFound, PermissionDenied;
        "BatchService/RetryBatch", RetryBatchRequest { id } => NotFound, PermissionDenied;
        "BatchService/CancelBatch", CancelBatchRequest { id } => NotFound, PermissionDenied;
        "BatchService/RetireBatch", RetireBatchRequest { id } => NotFound, PermissionDenied;
        "FileService/FindMissingFiles", FindMissingFilesRequest::default() => Ok, PermissionDenied;
        "FileService/UploadFiles", UploadFilesRequest::default() => Ok, PermissionDenied;
        "FleetService/CreateVolunteer", CreateVolunteerRequest::default() => PermissionDenied, PermissionDenied;
        "FleetService/ListVolunteers", ListVolunteersRequest::default() => PermissionDenied, PermissionDenied;
        "FleetService/UpdateVolunteer", UpdateVolunteerRequest::default() => PermissionDenied, PermissionDenied;
        "FleetService/ListHosts", ListHostsRequest::default() => PermissionDenied, PermissionDenied;
        "FleetService/UpdateHost", UpdateHostRequest::default() => PermissionDenied, PermissionDenied;
        "JobService/ListJobs", ListJobsRequest { batch_id: id, ..Default::default() } => NotFound, Ok;
        "JobService/WatchCompletions", WatchCompletionsRequest { batch_id: id, ..Default::default() } => NotFound, Ok;
        "JobService/FetchOutputs", FetchOutputsRequest { batch_id: id, outputs: vec![] } => NotFound, Ok;
        "JobService/ListCopies", ListCopiesRequest { batch_id: id, ..Default::default() } => NotFound, Ok;
        "BatchService/ReleaseBatch", ReleaseBatchRequest { id } => NotFound, PermissionDenied;
        "BatchService/RestrictBatch", RestrictBatchRequest { id, ..Default::default() } => NotFound, PermissionDenied;
        "JobService/ListTrickles", ListTricklesRequest { batch_id: id, ..Default::default() } => NotFound, Ok;
        "JobService/SendTrickle", SendTrickleRequest { batch_id: id, ..Default::default() } => NotFound, PermissionDenied;
        "JobService/ExplainResult", ExplainResultRequest { result_id } => NotFound, Ok;
        "PolicyService/GetPolicy", GetPolicyRequest {} => Ok, Ok;
        "FleetService/ExplainHost", ExplainHostRequest::default() => PermissionDenied, PermissionDenied;
        "FleetService/ResetQuotas", ResetQuotasRequest::default() => PermissionDenied, PermissionDenied;
        "FleetService/TransferFile", TransferFileRequest::default() => PermissionDenied, PermissionDenied;
        "FleetService/CreateTeam", CreateTeamRequest::default() => PermissionDenied, PermissionDenied;
        "FleetService/ListTeams", ListTeamsRequest::default() => PermissionDenied, PermissionDenied;
        "FleetService/GetPreferences", GetPreferencesRequest::default() => PermissionDenied, PermissionDenied;
        "FleetService/SetPreferences", SetPreferencesRequest::default() => PermissionDenied, PermissionDenied;
        "PolicyService/ApplyPolicy", ApplyPolicyRequest::default() => PermissionDenied, PermissionDenied;
        "PolicyService/MatchPlanClass", MatchPlanClassRequest::default() => PermissionDenied, PermissionDenied;
        "ProjectService/ListLanes", ListLanesRequest::default() => PermissionDenied, PermissionDenied;
        "QueueService/ApplyQueues", ApplyQueuesRequest::default() => PermissionDenied, PermissionDenied;
        "QueueService/GetQueues", GetQueuesRequest {} => Ok, Ok;
        "QueueService/SetQueueState", SetQueueStateRequest { queue: "root".into(), stopped: true } => PermissionDenied, PermissionDenied;
        "AccessService/GetCaller", GetCallerRequest::default() => Ok, Ok;
        "AccessService/CreateConsoleLink", CreateConsoleLinkRequest::default() => Ok, Ok;
        "AccessService/OpenSession", OpenSessionRequest::default() => Ok, Ok;
        "AccessService/CloseSession", CloseSessionRequest::default() => Ok, Ok;
        "FleetService/GetHost", GetHostRequest::default() => PermissionDenied, PermissionDenied;
        "FleetService/CreateAccountLink", CreateAccountLinkRequest::default() => PermissionDenied, PermissionDenied;
        "FleetService/DeleteVolunteer", DeleteVolunteerRequest::default() => PermissionDenied, PermissionDenied;
        "ProjectService/GetThroughput", GetThroughputRequest::default() => PermissionDenied, PermissionDenied;
        "ProjectService/PostNews", PostNewsRequest::default() => PermissionDenied, PermissionDenied;
        "ProjectService/ListNews", ListNewsRequest::default() => PermissionDenied, PermissionDenied;
        "ProjectService/DeleteNews", DeleteNewsRequest::default() => PermissionDenied, PermissionDenied;
        "ImportService/ImportRecords", ImportRecordsRequest::default() => PermissionDenied, PermissionDenied;
        "BatchService/CancelJobs", CancelJobsRequest { batch_id: id, jobs: vec![] } => NotFound, PermissionDenied;
        "ProjectService/GetStatus", GetStatusRequest {} => PermissionDenied, PermissionDenied;
        "ProjectService/Audit", AuditRequest {} => PermissionDenied, PermissionDenied;
        "ProjectService/ListChanges", ListChangesRequest::default() => PermissionDenied, PermissionDenied;
    }

    // All the rest are internal: absent from the public port, and closed to every user's token on their own.
    for method in untested {
        let service = INTERNAL.iter().find(|name| method.starts_with(&format!("{name}Service/")));
        let service = service
            .unwrap_or_else(|| panic!("{method} is not tested"))
            .to_lowercase()
            .replace("portal", "api")
            .replace("site", "api");
        assert_eq!(
            call(&channel, &method, (), Some(&project.env["MUSTER_TOKEN"])).await.unwrap_err().code(),
            Unimplemented
        );
        let own = crate::services::channel(&project, clap::ValueEnum::from_str(&service, true).unwrap()).await;
        for token in [None, Some(&*host.account_key), Some(&*other), Some(&*project.env["MUSTER_TOKEN"])] {
            assert_eq!(call(&own, &method, (), token).await.unwrap_err().code(), PermissionDenied, "{method}");
        }
    }

    // Those that answer everyone show only the caller's own things, and nothing has changed.
    assert_eq!(project.run(&["batch", "list", "--token", &other]).await, serde_json::json!([]));
    assert_eq!(project.run(&["token", "list", "--token", &other]).await.as_array().unwrap().len(), 1);
    for (token, missing) in [(&owner, 0), (&other, 1)] {
        let api = muster::cli::Api::connect(&project.env["MUSTER_API"], token, None).await.unwrap();
        let found = api.files().find_missing_files(FindMissingFilesRequest { sha256s: vec![sha256()] }).await.unwrap();
        assert_eq!(found.get_ref().sha256s.len(), missing);
    }
    assert_eq!((project.run(&["batch", "show", &id.to_string()]).await, project.run(&["log"]).await), (before, logged));
    project.finish().await;
}

#[tokio::test]
async fn tokens_end_and_changes_are_recorded() {
    let project = Project::up(&[]).await;
    project.add_app("app", &[]).await;
    let works = async |token: &str| project.try_run(&["batch", "list", "--token", token]).await.status.success();
    let brief = project.run(&["token", "create", "lab", "--expires", "1s"]).await["token"].as_str().unwrap().to_owned();
    until("the token expires", async || !works(&brief).await).await;

    let token = project.token("lab", "submit").await;
    for (disabled, want) in [("true", false), ("false", true)] {
        let shown =
            project.run(&["submitter", "set", "lab", "--groups", "physics,staff", "--disabled", disabled]).await;
        assert_eq!((works(&token).await, shown["groups"].as_array().unwrap().len()), (want, 2));
    }
    let batch_id = project.submit(&["app", "--count", "1", "--token", &token]).await;
    let api = muster::cli::Api::connect(&project.env["MUSTER_API"], &token, None).await.unwrap();
    let mut watch =
        api.jobs().watch_completions(WatchCompletionsRequest { batch_id, ..Default::default() }).await.unwrap();
    project.run(&["token", "revoke", "2", "--token", &token]).await;
    let ended = watch.get_mut().message().await.unwrap_err();
    assert_eq!((ended.code(), ended.get_details_error_info().unwrap().reason), (Unauthenticated, "BAD_TOKEN".into()));

    let log = project.run(&["log"]).await;
    assert_eq!(
        serde_json::json!([log[0]["actor"], log[0]["token"], log[0]["action"]]),
        serde_json::json!(["lab", 2, "revoke token 2"])
    );
    assert!(log[1]["actor"] == "operator" && !log.to_string().contains(&token));

    // Pages of two give the same list.
    let (api, mut request, mut paged) =
        (project.api().await, ListChangesRequest { page_size: 2, page_token: String::new() }, Vec::new());
    while paged.is_empty() || !request.page_token.is_empty() {
        let page = api.project().list_changes(request.clone()).await.unwrap().into_inner();
        paged.extend(page.changes.into_iter().map(|change| change.action));
        request.page_token = page.next_page_token;
    }
    assert_eq!(paged, Vec::from_iter(log.as_array().unwrap().iter().map(|change| change["action"].as_str().unwrap())));
    let bad =
        api.project().list_changes(ListChangesRequest { page_size: 2, page_token: "x".into() }).await.unwrap_err();
    assert_eq!(bad.get_details_bad_request().unwrap().field_violations[0].field, "page_token");
    project.finish().await;
}

#[tokio::test]
async fn the_api_can_be_served_over_tls() {
    let mut project = Project::up(&[]).await;
    project.stop_up(rustix::process::Signal::TERM).await;
    let made = rcgen::generate_simple_self_signed([project.address(1, 0).ip().to_string()]).unwrap();
    project.write("cert.pem", made.cert.pem());
    project.write("key.pem", made.signing_key.serialize_pem());
    project.start_up(&["--tls-cert", "cert.pem", "--tls-key", "key.pem"]).await;

    assert!(project.refused(&["status"]).await.contains("certificate"));
    project.refused(&["status", "--api", &project.env["MUSTER_API"].replace("https", "http")]).await;
    project.env.insert("MUSTER_CA".into(), "cert.pem".into());
    project.finish().await;
}

//! The connection to the api.

use std::{path::Path, time::Duration};

use anyhow::Context;
use muster_proto::{
    access_service_client::AccessServiceClient, app_service_client::AppServiceClient,
    batch_service_client::BatchServiceClient, file_service_client::FileServiceClient,
    fleet_service_client::FleetServiceClient, import_service_client::ImportServiceClient,
    job_service_client::JobServiceClient, policy_service_client::PolicyServiceClient,
    project_service_client::ProjectServiceClient, queue_service_client::QueueServiceClient, stub,
};
use tonic::{
    Request, Status,
    metadata::{Ascii, MetadataValue},
    service::{Interceptor, interceptor::InterceptedService},
    transport::{Certificate, Channel, ClientTlsConfig, Endpoint},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Calls may rightly take long, so a dead server is told by its not answering pings.
const PING_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Bearer(MetadataValue<Ascii>);

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        request.metadata_mut().insert("authorization", self.0.clone());
        Ok(request)
    }
}

type Transport = InterceptedService<Channel, Bearer>;

#[derive(Clone)]
pub struct Api {
    transport: Transport,
    pub url: String,
}

impl Api {
    pub async fn connect(url: &str, token: &str, authority: Option<&Path>) -> anyhow::Result<Self> {
        let url = if url.contains("://") { url.to_owned() } else { format!("http://{url}") };
        let mut endpoint = Endpoint::from_shared(url.clone()).with_context(|| format!("{url:?} is not a URL"))?;
        if url.starts_with("https://") {
            endpoint = endpoint.tls_config(match authority {
                Some(path) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(super::read_text(path)?)),
                None => ClientTlsConfig::new().with_native_roots(),
            })?;
        }
        let channel =
            endpoint.connect_timeout(CONNECT_TIMEOUT).http2_keep_alive_interval(PING_INTERVAL).connect().await;
        let bearer = format!("Bearer {}", token.trim()).try_into().context("the token is not valid")?;
        let channel = channel.with_context(|| format!("cannot reach the api at {url}"))?;
        Ok(Self { transport: InterceptedService::new(channel, Bearer(bearer)), url })
    }
}

macro_rules! clients {
    ($($name:ident: $client:ident,)*) => {
        impl Api {
            $(pub fn $name(&self) -> $client<Transport> {
                stub!($client, self.transport.clone())
            })*
        }
    };
}

clients! {
    access: AccessServiceClient,
    apps: AppServiceClient,
    batches: BatchServiceClient,
    files: FileServiceClient,
    fleet: FleetServiceClient,
    imports: ImportServiceClient,
    jobs: JobServiceClient,
    policy: PolicyServiceClient,
    project: ProjectServiceClient,
    queues: QueueServiceClient,
}

//! The connection to the api.

use std::time::Duration;

use anyhow::Context;
use muster_proto::{
    app_service_client::AppServiceClient, batch_service_client::BatchServiceClient,
    file_service_client::FileServiceClient, project_service_client::ProjectServiceClient, stub,
};
use tonic::{
    Request, Status,
    metadata::{Ascii, MetadataValue},
    service::{Interceptor, interceptor::InterceptedService},
    transport::{Channel, Endpoint},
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
pub struct Api(Transport);

impl Api {
    pub async fn connect(url: &str, token: &str) -> anyhow::Result<Self> {
        let url = if url.contains("://") { url.to_owned() } else { format!("http://{url}") };
        let endpoint = Endpoint::from_shared(url.clone()).with_context(|| format!("{url:?} is not a URL"))?;
        let channel =
            endpoint.connect_timeout(CONNECT_TIMEOUT).http2_keep_alive_interval(PING_INTERVAL).connect().await;
        let bearer = format!("Bearer {}", token.trim()).try_into().context("the token is not valid")?;
        Ok(Self(InterceptedService::new(
            channel.with_context(|| format!("cannot reach the api at {url}"))?,
            Bearer(bearer),
        )))
    }

    pub fn apps(&self) -> AppServiceClient<Transport> {
        stub!(AppServiceClient, self.0.clone())
    }

    pub fn batches(&self) -> BatchServiceClient<Transport> {
        stub!(BatchServiceClient, self.0.clone())
    }

    pub fn files(&self) -> FileServiceClient<Transport> {
        stub!(FileServiceClient, self.0.clone())
    }

    pub fn project(&self) -> ProjectServiceClient<Transport> {
        stub!(ProjectServiceClient, self.0.clone())
    }
}

//! `muster health`: asks a service whether it is ready, for a container's health check.

use std::time::Duration;

use anyhow::{Context, ensure};
use tonic::transport::Endpoint;
use tonic_health::pb::{HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient};

use crate::cli::Output;

const PATIENCE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Health {
    /// The status port of each service to ask, as HOST:PORT
    #[arg(env = "MUSTER_STATUS_LISTEN", required = true)]
    addresses: Vec<String>,
}

impl Health {
    pub async fn run(self, output: Output) -> anyhow::Result<()> {
        for address in self.addresses {
            let ask = async {
                let channel = Endpoint::from_shared(format!("http://{address}"))?
                    .connect_timeout(PATIENCE)
                    .timeout(PATIENCE)
                    .connect()
                    .await?;
                anyhow::Ok(HealthClient::new(channel).check(HealthCheckRequest::default()).await?.get_ref().status())
            };
            ensure!(
                ask.await.with_context(|| format!("{address} does not answer"))? == ServingStatus::Serving,
                "{address} is not ready"
            );
        }
        output.show(serde_json::json!({"ready": true}), || "Ready".into())
    }
}

//! An app's own gRPC servers.

use std::time::Duration;

use tonic::{
    Code, Response, Status,
    transport::{Channel, ClientTlsConfig, Endpoint},
};

use crate::Setback;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Servers(quick_cache::sync::Cache<String, Channel>);

impl Default for Servers {
    fn default() -> Self {
        Self(quick_cache::sync::Cache::new(1000))
    }
}

pub fn check_url(url: &str) -> Result<Endpoint, String> {
    let endpoint = Endpoint::from_shared(url.to_owned())
        .ok()
        .filter(|endpoint| matches!(endpoint.uri().scheme_str(), Some("http" | "https")));
    endpoint.ok_or_else(|| format!("{url:.80?} is not a URL such as http://HOST:PORT"))
}

impl Servers {
    /// Gives `None` if the server does not implement the call.
    pub async fn call<R, Fut>(
        &self,
        url: &str,
        limit: Duration,
        rpc: impl FnOnce(Channel) -> Fut,
    ) -> Result<Option<R>, Setback>
    where
        Fut: Future<Output = Result<Response<R>, Status>>,
    {
        let connect = || {
            let mut endpoint = check_url(url)?.connect_timeout(CONNECT_TIMEOUT);
            if url.starts_with("https:") {
                endpoint = endpoint
                    .tls_config(ClientTlsConfig::new().with_native_roots())
                    .map_err(|error| error.to_string())?;
            }
            Ok(endpoint.connect_lazy())
        };
        let channel = self.0.get_or_insert_with(url, connect).map_err(Setback::Fault)?;
        let answer = tokio::time::timeout(limit, rpc(channel))
            .await
            .map_err(|_| Setback::Fault(format!("the app's server took more than {} s", limit.as_secs())))?;
        let words = |status: &Status| {
            format!("the app's server gave {:?}: {:.500}", status.code(), status.message().replace('\0', ""))
        };
        match answer {
            Ok(response) => Ok(Some(response.into_inner())),
            Err(status) if status.code() == Code::Unimplemented => Ok(None),
            Err(status) if status.code() == Code::Unavailable => Err(Setback::Later(words(&status))),
            Err(status) => Err(Setback::Fault(words(&status))),
        }
    }
}

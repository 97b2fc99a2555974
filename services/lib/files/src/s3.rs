//! S3. The endpoint, region and credentials come from the usual `AWS_` variables.

use std::{sync::Arc, time::Duration};

use object_store::{
    ClientConfigKey, ObjectStore, RetryConfig,
    aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey},
    path::Path,
    prefix::PrefixStore,
    signer::Signer,
};

use crate::{Error, Result};

/// Long enough for a client to begin. One that resumes later asks the gateway again.
const LINK_LIFETIME: Duration = Duration::from_secs(3600);

fn bucket_and_prefix(place: &str) -> Result<(AmazonS3Builder, Path)> {
    let not_s3 = || Error::Storage(std::io::Error::other("expected a folder, or s3://BUCKET/PREFIX"));
    let rest = place.strip_prefix("s3://").ok_or_else(not_s3)?;
    let (bucket, prefix) =
        Some(rest.split_once('/').unwrap_or((rest, ""))).filter(|(bucket, _)| !bucket.is_empty()).ok_or_else(not_s3)?;
    let setting = AmazonS3ConfigKey::Client;
    let builder = AmazonS3Builder::from_env()
        .with_bucket_name(bucket)
        // Clients retry by themselves, so an outage is reported soon.
        .with_retry(RetryConfig { max_retries: 3, retry_timeout: Duration::from_secs(25), ..RetryConfig::default() })
        // A download lasts as long as the slowest volunteer takes, so it is silence that counts as failure.
        .with_config(setting(ClientConfigKey::Timeout), "24h")
        .with_config(setting(ClientConfigKey::ReadTimeout), "30s");
    let is_plain = builder.get_config_value(&AmazonS3ConfigKey::Endpoint).is_some_and(|url| url.starts_with("http://"));
    Ok((if is_plain { builder.with_allow_http(true) } else { builder }, prefix.into()))
}

pub(crate) fn open(place: &str) -> Result<Arc<dyn ObjectStore>> {
    let (builder, prefix) = bucket_and_prefix(place)?;
    Ok(Arc::new(PrefixStore::new(builder.build()?, prefix)))
}

/// Makes links by which clients fetch files from S3 itself.
pub struct Presigner {
    bucket: AmazonS3,
    prefix: Path,
}

impl Presigner {
    /// `endpoint` is the store's URL as clients see it.
    pub fn new(place: &str, endpoint: &str) -> Result<Self> {
        let (builder, prefix) = bucket_and_prefix(place)?;
        Ok(Self { bucket: builder.with_config(AmazonS3ConfigKey::S3Endpoint, endpoint).build()?, prefix })
    }

    pub async fn link(&self, key: &str) -> Result<String> {
        let key = Path::from(key);
        let path = Path::from_iter(self.prefix.parts().chain(key.parts()));
        Ok(self.bucket.signed_url(http::Method::GET, &path, LINK_LIFETIME).await?.into())
    }
}

//! Serves programs and inputs by their SHA-256. Errors have no body: the client would append it to its file.

use std::{
    ops::{Bound, Range},
    sync::Arc,
};

use axum::{
    body::Body,
    extract::{Path, RawQuery, State},
    http::{HeaderMap, HeaderValue, StatusCode, header},
    response::{IntoResponse, Redirect, Response},
};
use bytes::Bytes;
use headers::{ContentLength, ContentRange, HeaderMapExt};
use muster_model::{SMALL_FILE_BYTES, Sha256};
use muster_proto::{ReadSmallFilesRequest, portal_service_client::PortalServiceClient};
use muster_runtime::{Grouper, Peer, call};

use crate::{Gateway, links::NEVER};

const MAX_FILES_PER_CALL: usize = 256;
const CACHED_FILES: usize = 4096;
/// For a smaller file, a second connection costs the client more than it saves us.
const REDIRECTED_BYTES: u64 = 1 << 20;

/// Small files come from the database. The copies of a job go out close together, so recent ones are kept.
pub struct SmallFiles {
    reader: Grouper<Sha256, Option<Bytes>>,
    recent: quick_cache::sync::Cache<Sha256, Bytes>,
}

impl SmallFiles {
    pub fn new(api: Peer) -> Self {
        let reader = Grouper::new(MAX_FILES_PER_CALL, move |wanted: Arc<[Sha256]>| {
            let (api, sha256s) = (api.clone(), wanted.iter().map(|sha256| Bytes::copy_from_slice(sha256)).collect());
            async move {
                let found =
                    call!(api, PortalServiceClient::read_small_files, ReadSmallFilesRequest { sha256s }).await?;
                Ok(found.files.into_iter().map(|file| file.content).collect())
            }
        });
        Self { reader, recent: quick_cache::sync::Cache::new(CACHED_FILES) }
    }

    async fn read(&self, sha256: Sha256) -> Result<Bytes, StatusCode> {
        let load = async {
            let found = self.reader.submit(sha256).await.map_err(|_| StatusCode::SERVICE_UNAVAILABLE)?;
            // A copy, so that the cache does not keep the whole message alive.
            found.map(|content| Bytes::copy_from_slice(&content)).ok_or(StatusCode::NOT_FOUND)
        };
        self.recent.get_or_insert_async(&sha256, load).await
    }
}

pub async fn download(
    State(gateway): State<Arc<Gateway>>,
    Path(name): Path<String>,
    RawQuery(permit): RawQuery,
    request: HeaderMap,
) -> Result<Response, StatusCode> {
    let size = gateway.upload_keys.allowance(&permit.unwrap_or_default(), &name, NEVER).ok_or(StatusCode::NOT_FOUND)?;
    let mut sha256 = [0; 32];
    hex::decode_to_slice(&name, &mut sha256).map_err(|_| StatusCode::NOT_FOUND)?;
    let range = wanted_range(&request, size)?;
    if let Some(presigner) = gateway.presigner.as_ref().filter(|_| size >= REDIRECTED_BYTES) {
        let link =
            presigner.link(&muster_files::input_key(&sha256)).await.map_err(|_| StatusCode::SERVICE_UNAVAILABLE)?;
        return Ok(Redirect::temporary(&link).into_response());
    }
    let part = range.clone().unwrap_or(0..size);
    let body = if size <= SMALL_FILE_BYTES {
        let content = gateway.small_files.read(sha256).await?;
        if content.len() as u64 != size {
            return Err(StatusCode::NOT_FOUND);
        }
        Body::from(content.slice(part.start as usize..part.end as usize))
    } else {
        Body::from_stream(gateway.files.read(&muster_files::input_key(&sha256), part.clone()).await.map_err(status_of)?)
    };
    let mut response = body.into_response();
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/octet-stream"));
    headers.typed_insert(ContentLength(part.end - part.start));
    if let Some(range) = range.and_then(|range| ContentRange::bytes(range, size).ok()) {
        headers.typed_insert(range);
        *response.status_mut() = StatusCode::PARTIAL_CONTENT;
    }
    Ok(response)
}

pub fn status_of(error: muster_files::Error) -> StatusCode {
    match error {
        muster_files::Error::NotFound => StatusCode::NOT_FOUND,
        _ => StatusCode::SERVICE_UNAVAILABLE,
    }
}

/// The first range asked for, if any.
fn wanted_range(request: &HeaderMap, size: u64) -> Result<Option<Range<u64>>, StatusCode> {
    let first = request.typed_get::<headers::Range>().and_then(|ranges| ranges.satisfiable_ranges(size).next());
    let range = match first {
        Some((Bound::Included(start), Bound::Included(last))) => start..size.min(last.saturating_add(1)),
        Some((Bound::Included(start), _)) => start..size,
        _ => return Ok(None),
    };
    if range.is_empty() { Err(StatusCode::RANGE_NOT_SATISFIABLE) } else { Ok(Some(range)) }
}

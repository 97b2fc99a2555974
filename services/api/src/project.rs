//! The project as a whole: its totals, and the audit.

use futures::{StreamExt, TryStreamExt, stream};
use muster_model::{Digest, Scope};
use muster_proto::{project_service_server::ProjectService, *};
use muster_store::audit::{Check, MAX_EXAMPLES};
use tonic::{Request, Response, Status};

use crate::{
    Api,
    batches::progress_to_proto,
    conventions::{Answer, page, paged, timestamp},
};

const FILES_CHECKED_AT_ONCE: usize = 16;

#[tonic::async_trait]
impl ProjectService for Api {
    async fn get_status(&self, request: Request<GetStatusRequest>) -> Answer<GetStatusResponse> {
        self.authorize(request, &[Scope::Admin]).await?;
        let totals = self.store.totals().await?;
        Ok(Response::new(GetStatusResponse {
            master_url: self.catalogue.current(&self.store).await?.master_url.clone(),
            progress: Some(progress_to_proto(&totals.progress)),
            volunteers: totals.volunteers as u64,
            hosts: totals.hosts as u64,
            transitions_due: totals.transitions_due as u64,
            grants_due: totals.grants_due as u64,
        }))
    }

    async fn list_changes(&self, request: Request<ListChangesRequest>) -> Answer<ListChangesResponse> {
        let (_, request) = self.authorize(request, &[Scope::Admin]).await?;
        let page = page(request.page_size, &request.page_token)?;
        let (changes, next_page_token) = paged(
            page,
            self.store.changes(page).await?,
            |row| row.id,
            |row| Change {
                time: timestamp(row.made_at),
                actor: row.actor,
                token_id: row.token_id.0,
                action: row.action,
            },
        );
        Ok(Response::new(ListChangesResponse { changes, next_page_token }))
    }

    async fn audit(&self, request: Request<AuditRequest>) -> Answer<AuditResponse> {
        self.authorize(request, &[Scope::Admin]).await?;
        let mut audit = self.store.audit().await?;
        let view = self.catalogue.at(&self.store, audit.generation).await?;
        // Limits that are newer than the snapshot were not in force at any of its sends.
        let holdings = if view.generation == audit.generation { &audit.holdings[..] } else { &[] };
        audit.checks.push(crate::standing::check_ceilings(&view.tree, holdings));
        audit.checks.push(self.check_large_files(audit.large_files).await?);
        audit.checks.sort_by_key(|check| check.promise);
        let check = |Check { promise, rule, violations, examples }| AuditCheck {
            promise,
            rule: rule.into(),
            violations,
            examples,
        };
        Ok(Response::new(AuditResponse { checks: audit.checks.into_iter().map(check).collect() }))
    }
}

impl Api {
    async fn check_large_files(&self, files: Vec<(Digest, Option<String>)>) -> Result<Check, Status> {
        let missing = async |(digest, key): (Digest, Option<String>)| {
            let key = key.unwrap_or_else(|| muster_files::input_key(&digest.sha256));
            match self.files.size(&key).await {
                Ok(size) if size == digest.size => Ok(None),
                Ok(_) | Err(muster_files::Error::NotFound) => Ok(Some(key)),
                Err(error) => Err(error),
            }
        };
        let checked = stream::iter(files).map(missing).buffer_unordered(FILES_CHECKED_AT_ONCE);
        let mut examples: Vec<String> = checked.try_filter_map(|key| std::future::ready(Ok(key))).try_collect().await?;
        let violations = examples.len() as u64;
        examples.truncate(MAX_EXAMPLES);
        Ok(Check { promise: 7, rule: "every large file is in object storage, at its size", violations, examples })
    }
}

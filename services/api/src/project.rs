//! The project as a whole: its totals, and the audit.

use std::collections::{HashMap, HashSet};

use futures::{StreamExt, TryStreamExt, stream};
use muster_files::key_of;
use muster_model::{Digest, Scope};
use muster_proto::{feeder_service_client::FeederServiceClient, project_service_server::ProjectService, *};
use muster_store::audit::{Check, MAX_EXAMPLES};
use tonic::{Request, Response, Status};

use crate::{
    Api,
    batches::progress_to_proto,
    conventions::{Answer, check_prose, check_text, invalid, not_found, page, paged, timestamp},
};

const FILES_CHECKED_AT_ONCE: usize = 16;
const THROUGHPUT_STEPS: i64 = 60;

#[tonic::async_trait]
impl ProjectService for Api {
    async fn get_status(&self, request: Request<GetStatusRequest>) -> Answer<GetStatusResponse> {
        self.authorize(request, &[Scope::Admin]).await?;
        let totals = self.store.totals().await?;
        let view = self.catalogue.current(&self.store).await?;
        let mut slots = HashMap::new();
        for (processor, count) in crate::standing::pools(&view.tree).flat_map(|pool| view.tree.fleet(pool)) {
            *slots.entry(processor.to_string()).or_default() += count;
        }
        Ok(Response::new(GetStatusResponse {
            master_url: view.master_url.clone(),
            name: view.project_name.clone(),
            slots,
            backlog_seconds: self.store.backlog_ages().await?.into_iter().collect(),
            progress: Some(progress_to_proto(&totals.progress)),
            volunteers: totals.volunteers as u64,
            hosts: totals.hosts as u64,
            transitions_due: totals.transitions_due as u64,
            grants_due: totals.grants_due as u64,
            deliveries_due: totals.deliveries_due as u64,
            parked: totals.parked as u64,
        }))
    }

    async fn get_throughput(&self, request: Request<GetThroughputRequest>) -> Answer<GetThroughputResponse> {
        let (_, GetThroughputRequest { step_minutes }) = self.authorize(request, &[Scope::Admin]).await?;
        if !(1..=168).contains(&step_minutes) {
            return Err(invalid("step_minutes", "a step has 1 to 168 minutes"));
        }
        let steps = self.store.throughput(THROUGHPUT_STEPS, step_minutes.into()).await?;
        let (done, failed) = steps.into_iter().map(|(done, failed)| (done as u64, failed as u64)).unzip();
        Ok(Response::new(GetThroughputResponse { done, failed }))
    }

    async fn post_news(&self, request: Request<PostNewsRequest>) -> Answer<PostNewsResponse> {
        let (caller, PostNewsRequest { item }) = self.authorize(request, &[Scope::Admin]).await?;
        let NewsItem { title, text, .. } = item.unwrap_or_default();
        check_text("title", &title, 200).and(check_prose("text", &text, 10_000))?;
        if title.trim().is_empty() {
            return Err(invalid("title", "news needs a title"));
        }
        Ok(Response::new(PostNewsResponse {
            item: self.store.post_news(caller.change(format!("post the news {title:?}")), &title, &text).await?,
        }))
    }

    async fn list_news(&self, request: Request<ListNewsRequest>) -> Answer<ListNewsResponse> {
        self.authorize(request, &[Scope::Admin]).await?;
        Ok(Response::new(ListNewsResponse { items: self.store.news().await? }))
    }

    async fn delete_news(&self, request: Request<DeleteNewsRequest>) -> Answer<DeleteNewsResponse> {
        let (caller, DeleteNewsRequest { id }) = self.authorize(request, &[Scope::Admin]).await?;
        let was_there = self.store.delete_news(caller.change(format!("delete news {id}")), id).await?;
        was_there.then(|| Response::new(DeleteNewsResponse {})).ok_or_else(|| not_found("news", id))
    }

    async fn list_lanes(&self, request: Request<ListLanesRequest>) -> Answer<ListLanesResponse> {
        self.authorize(request, &[Scope::Admin]).await?;
        let cached =
            muster_runtime::call!(self.feeder, FeederServiceClient::describe_cache, DescribeCacheRequest {}).await?;
        Ok(Response::new(ListLanesResponse { lanes: cached.lanes }))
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
        let mut missing = self.missing_files(audit.large_files).await?;
        if !missing.is_empty() {
            // Some may have been deleted, rightly, since the snapshot.
            let needed = HashSet::<_>::from_iter(
                self.store.audit().await?.large_files.into_iter().map(|(digest, output)| key_of(&digest, output)),
            );
            missing.retain(|key| needed.contains(key));
        }
        let violations = missing.len() as u64;
        missing.truncate(MAX_EXAMPLES);
        audit.checks.push(Check {
            promise: 7,
            rule: "every large file is in object storage, at its size",
            violations,
            examples: missing,
        });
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
    async fn missing_files(&self, files: Vec<(Digest, Option<String>)>) -> Result<Vec<String>, Status> {
        let missing = async |(digest, output)| {
            let key = key_of(&digest, output);
            match self.files.size(&key).await {
                Ok(size) if size == digest.size => Ok(None),
                Ok(_) | Err(muster_files::Error::NotFound) => Ok(Some(key)),
                Err(error) => Err(error),
            }
        };
        let checked = stream::iter(files).map(missing).buffer_unordered(FILES_CHECKED_AT_ONCE);
        Ok(checked.try_filter_map(|key| std::future::ready(Ok(key))).try_collect().await?)
    }
}

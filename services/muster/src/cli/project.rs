//! `muster status`, `muster audit`, `muster log` and `muster console`.

use std::collections::BTreeSet;

use anyhow::ensure;
use muster_proto::*;
use serde_json::{Value, json};

use super::{
    Api, Output,
    output::{Limit, list},
    report::{progress_text, workunits_json},
};

pub async fn status(api: &Api, output: Output) -> anyhow::Result<()> {
    let status = api.project().get_status(GetStatusRequest {}).await?.into_inner();
    let GetStatusResponse { master_url, hosts, volunteers, parked, .. } = &status;
    let (transitions, grants, deliveries) = (status.transitions_due, status.grants_due, status.deliveries_due);
    let progress = status.progress.unwrap_or_default();
    let json = json!({
        "master_url": master_url, "workunits": workunits_json(&progress), "running_copies": progress.running_copies,
        "credit": {"total": progress.credit}, "volunteers": volunteers, "hosts": hosts,
        "due": {"transitions": transitions, "grants": grants, "deliveries": deliveries}, "parked": parked,
    });
    output.show(json, || {
        format!(
            "project  {master_url}\nfleet    {hosts} hosts of {volunteers} volunteers\n{}\n\
             due      {transitions} transitions, {grants} grants, {deliveries} deliveries\nparked   {parked} jobs",
            progress_text(&progress)
        )
    })
}

pub async fn lanes(api: &Api, output: Output) -> anyhow::Result<()> {
    let lanes = api.project().list_lanes(ListLanesRequest {}).await?.into_inner().lanes;
    output.table(lanes.into_iter().map(|lane| {
        let (needs, traits) = (lane.resources.unwrap_or_default(), lane.traits.unwrap_or_default());
        json!({
            "lane": lane.id, "batch": lane.batch_id, "app": lane.app, "cached": lane.cached_jobs,
            "size_class": traits.size_class, "memory_mib": needs.memory_bytes >> 20, "labels": traits.labels,
            "targeted": lane.targeted || traits.target.is_some(),
        })
    }))
}

fn check_json(AuditCheck { promise, rule, violations, examples }: &AuditCheck) -> Value {
    json!({"promise": promise, "rule": rule, "violations": violations, "examples": examples})
}

pub async fn audit(api: &Api, output: Output) -> anyhow::Result<()> {
    let checks = api.project().audit(AuditRequest {}).await?.into_inner().checks;
    let broken: BTreeSet<u32> = checks.iter().filter(|check| check.violations > 0).map(|check| check.promise).collect();
    let line = |AuditCheck { promise, rule, violations, examples }: &AuditCheck| match violations {
        0 => format!("ok      promise {promise}: {rule}"),
        _ => format!("BROKEN  promise {promise}: {rule}\n        {violations} found, such as: {}", examples.join("; ")),
    };
    let json = json!({
        "clean": broken.is_empty(), "broken_promises": broken, "checks": Vec::from_iter(checks.iter().map(check_json)),
    });
    output.show(json, || Vec::from_iter(checks.iter().map(line)).join("\n"))?;
    ensure!(broken.is_empty(), "broken promises: {}", Vec::from_iter(broken.iter().map(u32::to_string)).join(", "));
    Ok(())
}

pub async fn log(api: &Api, limit: Limit, output: Output) -> anyhow::Result<()> {
    let changes = list!(api.project(), list_changes, ListChangesRequest, changes, limit);
    output.table(changes.into_iter().map(|change| {
        json!({
            "time": change.time.unwrap_or_default().to_string(), "actor": change.actor, "token": change.token_id,
            "action": change.action,
        })
    }))
}

pub async fn console(api: &Api, output: Output) -> anyhow::Result<()> {
    let path = api.access().create_console_link(CreateConsoleLinkRequest {}).await?.into_inner().path;
    let url = format!("{}{path}", api.url.trim_end_matches('/'));
    output.show(json!({"url": url}), || url.clone())
}

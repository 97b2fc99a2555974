//! `muster explain`.

use muster_proto::*;
use serde_json::{Value, json};

use super::{
    Api, Output,
    batch::{copy_json, copy_text},
    output::table,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Say which rule holds a batch back, with its figures
    Batch { id: i64 },
    /// Put a host's last request through the rules again, and say what each version and batch comes to
    Host { id: i32 },
    /// Say what became of one copy of a job, and how its credit was worked out. `batch logs` gives the id
    Result { id: i64 },
}

impl Command {
    pub async fn run(self, api: &Api, output: Output) -> anyhow::Result<()> {
        match self {
            Self::Batch { id } => {
                batch(api.batches().explain_batch(ExplainBatchRequest { id }).await?.into_inner(), output)
            }
            Self::Host { id } => host(api.fleet().explain_host(ExplainHostRequest { id }).await?.into_inner(), output),
            Self::Result { id } => {
                result(api.jobs().explain_result(ExplainResultRequest { result_id: id }).await?.into_inner(), output)
            }
        }
    }
}

fn held_up(obstacles: &[String]) -> impl Iterator<Item = String> {
    obstacles.iter().map(|obstacle| format!("Held up: {obstacle}"))
}

fn batch(ExplainBatchResponse { obstacles, standing }: ExplainBatchResponse, output: Output) -> anyhow::Result<()> {
    output.show(json!({"obstacles": obstacles, "standing": standing}), || {
        let verdict = if standing.is_empty() { "It has no job waiting for a host." } else { "No rule holds it back." };
        Vec::from_iter(
            held_up(&obstacles).chain(obstacles.is_empty().then(|| verdict.into())).chain(standing.iter().cloned()),
        )
        .join("\n")
    })
}

fn ruling_json(HostRuling { app, subject, passed, rule }: HostRuling) -> Value {
    json!({"app": app, "subject": subject, "passed": passed, "rule": rule})
}

fn host(
    ExplainHostResponse { request_time, obstacles, versions, batches }: ExplainHostResponse,
    output: Output,
) -> anyhow::Result<()> {
    let [versions, batches] =
        [versions, batches].map(|rulings| Vec::<Value>::from_iter(rulings.into_iter().map(ruling_json)));
    let asked = request_time.map(|time| time.to_string());
    output.show(json!({"asked": asked, "obstacles": obstacles, "versions": versions, "batches": batches}), || {
        let head = asked
            .as_ref()
            .map_or("It has not asked for work.".into(), |time| format!("It last asked for work at {time}."));
        let tables =
            [format!("\nVersions\n{}", table(&versions)), format!("\nBatches with jobs waiting\n{}", table(&batches))];
        Vec::from_iter([head].into_iter().chain(held_up(&obstacles)).chain(tables)).join("\n")
    })
}

fn result(
    ExplainResultResponse { batch_id, copy, payments }: ExplainResultResponse,
    output: Output,
) -> anyhow::Result<()> {
    let (copy, total) = (copy.unwrap_or_default(), payments.iter().fold(0.0, |total, payment| total + payment.credit));
    let mut json = copy_json(&copy);
    (json["batch"], json["credit"]) = (batch_id.into(), total.into());
    json["payments"] =
        payments.iter().map(|Payment { credit, steps }| json!({"credit": credit, "steps": steps})).collect();
    output.show(json, || {
        let paid =
            payments.iter().map(|Payment { credit, steps }| format!("\n\nPaid {credit:.6}:\n  {}", steps.join("\n  ")));
        format!(
            "Batch {batch_id}, {}{}",
            copy_text(&copy),
            if payments.is_empty() { "\n\nIt has not been paid.".into() } else { String::from_iter(paid) }
        )
    })
}

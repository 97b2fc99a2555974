//! `muster queue` and `muster pool`.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::{Context, ensure};
use muster_proto::*;
use serde_json::{Value, json};

use super::{Api, Output, output::table, read_text};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Replace the queue tree with a YAML file's, or a Hadoop capacity-scheduler.xml's
    Apply {
        file: PathBuf,
        /// Show what would change, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Draw the tree, with each queue's guarantee, ceiling and usage
    Show,
    /// Refuse new batches in a queue and all under it. Those that it has run to their end
    Stop { queue: String },
    /// Take batches again
    Start { queue: String },
}

#[derive(clap::Subcommand)]
pub enum PoolCommand {
    /// List pools and their sizes. `host set` and `account set` put hosts in them
    List,
}

async fn report(api: &Api) -> anyhow::Result<GetQueuesResponse> {
    Ok(api.queues().get_queues(GetQueuesRequest {}).await?.into_inner())
}

impl Command {
    pub async fn run(self, api: &Api, output: Output) -> anyhow::Result<()> {
        let (queue, stopped) = match self {
            Self::Apply { file, dry_run } => return apply(api, file, dry_run, output).await,
            Self::Show => {
                let queues = report(api).await?.queues;
                return output.show(queues.iter().map(queue_json).collect(), || draw(&queues));
            }
            Self::Stop { queue } => (queue, true),
            Self::Start { queue } => (queue, false),
        };
        let path = api.queues().set_queue_state(SetQueueStateRequest { queue, stopped }).await?.into_inner().path;
        output.show(json!({"queue": path, "stopped": stopped}), || {
            format!("{path} {} new batches", if stopped { "refuses" } else { "takes" })
        })
    }
}

async fn apply(api: &Api, file: PathBuf, validate_only: bool, output: Output) -> anyhow::Result<()> {
    let answer = api.queues().apply_queues(ApplyQueuesRequest { file: read_text(&file)?, validate_only }).await;
    let ApplyQueuesResponse { changes, unsupported, stray_queues, applied } =
        answer.with_context(|| format!("{} is refused, and the tree stays as it was", file.display()))?.into_inner();
    let notes = unsupported.iter().map(|name| format!("No meaning here: {name}"));
    let notes = notes.chain(stray_queues.iter().map(|path| format!("Has settings, but no parent lists it: {path}")));
    output.applied(
        json!({"unsupported": unsupported, "stray_queues": stray_queues}),
        changes,
        notes.collect(),
        applied,
    )?;
    ensure!(
        stray_queues.is_empty(),
        "list {} under a parent's `queues`, or remove their settings",
        stray_queues.join(", ")
    );
    Ok(())
}

fn queue_json(queue: &QueueReport) -> Value {
    let ledger = |report: &LedgerReport| {
        let LedgerReport { ledger, guarantee, maximum, used, reserved, tasks, headroom, used_by_submitter } = report;
        let figures = json!({
            "guarantee": guarantee, "maximum": maximum, "used": used, "reserved": reserved, "tasks": tasks,
            "headroom": headroom, "submitters": BTreeMap::from_iter(used_by_submitter),
        });
        (ledger.clone(), figures)
    };
    json!({
        "path": queue.path, "state": word(queue.state().as_str_name()), "capacity": queue.capacity,
        "order": queue.order, "min_user_limit_percent": queue.min_user_limit_percent,
        "user_limit_factor": queue.user_limit_factor,
        "batches": {
            "waiting": queue.waiting_batches, "initializing": queue.initializing_batches,
            "running": queue.running_batches,
        },
        "submitters": queue.submitters, "ledgers": Value::from_iter(queue.ledgers.iter().map(ledger)),
    })
}

/// A table for each ledger.
fn draw(queues: &[QueueReport]) -> String {
    let percent = |part: u64, whole: u64| match whole {
        0 => part.to_string(),
        _ => format!("{part} ({:.1}%)", 100.0 * part as f64 / whole as f64),
    };
    let row = |queue: &QueueReport, at: usize| {
        let (report, name) = (&queue.ledgers[at], queue.path.rsplit('.').next().unwrap_or_default());
        let holders = BTreeMap::from_iter(&report.used_by_submitter)
            .into_iter()
            .map(|(name, &slots)| format!("{name} {}", percent(slots, report.used)));
        let limits = [("min ", queue.min_user_limit_percent, "%"), ("factor ", queue.user_limit_factor, "")];
        let limits = limits
            .iter()
            .filter(|(_, figure, _)| *figure > 0.0)
            .map(|(name, figure, unit)| format!("{name}{figure}{unit}"));
        json!({
            "queue": format!("{}{name}", "  ".repeat(queue.path.matches('.').count())),
            "state": word(queue.state().as_str_name()), "capacity": queue.capacity, "guarantee": report.guarantee,
            "maximum": report.maximum.map_or("-".into(), |slots| slots.to_string()),
            "used": percent(report.used, report.guarantee), "reserved": report.reserved, "tasks": report.tasks,
            "headroom": report.headroom,
            "wait/init/run": format!("{}/{}/{}", queue.waiting_batches, queue.initializing_batches, queue.running_batches),
            "users": queue.submitters,
            "rules": Vec::from_iter(limits.chain([queue.order.clone()]).filter(|rule| !rule.is_empty())),
            "held by": Vec::from_iter(holders),
        })
    };
    let ledgers = queues.iter().take(1).flat_map(|root| root.ledgers.iter().enumerate());
    let tables = ledgers.map(|(at, root)| {
        format!("Slots of {}\n{}", root.ledger, table(&Vec::from_iter(queues.iter().map(|queue| row(queue, at)))))
    });
    Vec::from_iter(tables).join("\n\n")
}

impl PoolCommand {
    pub async fn run(self, api: &Api, output: Output) -> anyhow::Result<()> {
        let row =
            |pool: Pool| json!({"pool": pool.name, "lends": pool.lends, "slots": BTreeMap::from_iter(pool.slots)});
        output.table(report(api).await?.pools.into_iter().map(row))
    }
}

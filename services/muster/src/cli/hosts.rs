//! `muster host`.

use std::path::PathBuf;

use muster_proto::*;
use serde_json::{Value, json};

use super::{
    Api, LocalFile, Output, batch,
    fleet::per_day,
    mask,
    output::{Limit, list},
    report, upload_missing,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List hosts
    List(Limit),
    /// Change a host
    #[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
    Set {
        id: i32,
        /// Whether it is refused work
        #[arg(long, group = "change", num_args = 0..=1, default_missing_value = "true")]
        banned: Option<bool>,
        /// The pool that it is in; "" for its account's
        #[arg(long, group = "change")]
        pool: Option<String>,
        /// Which of its account's preferences it follows, such as "work"; "" for the general ones
        #[arg(long, group = "change")]
        venue: Option<String>,
    },
    /// Restore the daily quotas that failures have lowered, as after a faulty batch
    Forgive {
        /// Only this host's
        id: Option<i32>,
    },
    /// Have a host download a file and keep it. To replace one, delete it first
    Put {
        #[command(flatten)]
        errand: Errand,
        file: PathBuf,
        /// Its name on the host [default: as here]
        #[arg(long = "as", value_name = "NAME")]
        name: Option<String>,
    },
    /// Have a host upload a file that it keeps. `batch fetch` then saves it
    Get {
        #[command(flatten)]
        errand: Errand,
        name: String,
    },
    /// Have a host stop keeping a file
    Delete {
        #[command(flatten)]
        errand: Errand,
        name: String,
    },
}

#[derive(clap::Args)]
pub struct Errand {
    id: i32,
    /// The queue of the batch that records it [default: the one that you are mapped to, or root.default]
    #[arg(long)]
    queue: Option<String>,
    /// Wait until the host has done it
    #[arg(long)]
    wait: bool,
}

impl Command {
    pub async fn run(self, api: &Api, output: Output) -> anyhow::Result<()> {
        let (errand, kind, name, sha256) = match self {
            Self::List(limit) => {
                return output
                    .table(list!(api.fleet(), list_hosts, ListHostsRequest, hosts, limit).into_iter().map(host_json));
            }
            Self::Set { id, banned, pool, venue } => {
                let update_mask =
                    mask([("banned", banned.is_some()), ("pool", pool.is_some()), ("venue", venue.is_some())]);
                let host = Some(Host {
                    id,
                    banned: banned == Some(true),
                    pool: pool.unwrap_or_default(),
                    venue: venue.unwrap_or_default(),
                    ..Default::default()
                });
                return output.row(host_json(
                    api.fleet()
                        .update_host(UpdateHostRequest { host, update_mask })
                        .await?
                        .into_inner()
                        .host
                        .unwrap_or_default(),
                ));
            }
            Self::Forgive { id } => {
                let hosts =
                    api.fleet().reset_quotas(ResetQuotasRequest { host_id: id.unwrap_or(0) }).await?.into_inner().hosts;
                return output.show(json!({"hosts": hosts}), || format!("{hosts} hosts have their quotas back."));
            }
            Self::Put { errand, file, name } => {
                let name = name.unwrap_or_else(|| file.file_name().unwrap_or_default().to_string_lossy().into());
                let local = [LocalFile::measure(file)?];
                upload_missing(api, &local).await?;
                (errand, TransferKind::Put, name, local[0].sha256())
            }
            Self::Get { errand, name } => (errand, TransferKind::Get, name, Default::default()),
            Self::Delete { errand, name } => (errand, TransferKind::Delete, name, Default::default()),
        };
        let request = TransferFileRequest {
            host_id: errand.id,
            kind: kind.into(),
            name,
            sha256,
            queue: errand.queue.unwrap_or_default(),
        };
        let record = api.fleet().transfer_file(request).await?.into_inner().batch.unwrap_or_default();
        if errand.wait { batch::finish(api, record.id, None, output).await } else { report::show(&record, output) }
    }
}

fn host_json(host: Host) -> Value {
    json!({
        "id": host.id, "account": host.volunteer_id, "name": host.name, "platforms": host.platforms, "cpus": host.cpus,
        "memory_mib": host.memory_bytes >> 20, "contacted": host.contact_time.unwrap_or_default().to_string(),
        "credit": host.credit, "daily": per_day(host.recent_credit), "banned": host.banned, "pool": host.pool,
        "venue": host.venue,
    })
}

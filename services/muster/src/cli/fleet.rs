//! `muster account` and `muster host`.

use muster_proto::*;
use serde_json::{Value, json};

use super::{
    Api, Output, mask,
    output::{Limit, list},
};

#[derive(clap::Subcommand)]
pub enum AccountCommand {
    /// Create an account for machines of your own, and print the key that their clients attach with
    Add {
        name: String,
        #[arg(long, default_value = "", hide_default_value = true)]
        email: String,
    },
    /// List accounts
    List(Limit),
    /// Change an account
    #[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
    Set {
        id: i32,
        /// Whether its hosts are sent beta versions
        #[arg(long, group = "change", num_args = 0..=1, default_missing_value = "true")]
        beta: Option<bool>,
        /// Whether its hosts are refused work
        #[arg(long, group = "change", num_args = 0..=1, default_missing_value = "true")]
        banned: Option<bool>,
        /// The pool that its hosts are in; "" for none
        #[arg(long, group = "change")]
        pool: Option<String>,
    },
}

#[derive(clap::Subcommand)]
pub enum HostCommand {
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
    },
}

impl AccountCommand {
    pub async fn run(self, api: &Api, output: Output) -> anyhow::Result<()> {
        match self {
            Self::Add { name, email } => {
                let created = api.fleet().create_volunteer(CreateVolunteerRequest { name, email }).await?.into_inner();
                let mut shown = account_json(created.volunteer.unwrap_or_default());
                shown["account_key"] = created.account_key.clone().into();
                output.show(shown, || created.account_key)
            }
            Self::List(limit) => output.table(
                list!(api.fleet(), list_volunteers, ListVolunteersRequest, volunteers, limit)
                    .into_iter()
                    .map(account_json),
            ),
            Self::Set { id, beta, banned, pool } => {
                let update_mask =
                    mask([("beta", beta.is_some()), ("banned", banned.is_some()), ("pool", pool.is_some())]);
                let volunteer = Some(Volunteer {
                    id,
                    beta: beta == Some(true),
                    banned: banned == Some(true),
                    pool: pool.unwrap_or_default(),
                    ..Default::default()
                });
                let changed = api.fleet().update_volunteer(UpdateVolunteerRequest { volunteer, update_mask }).await?;
                output.row(account_json(changed.into_inner().volunteer.unwrap_or_default()))
            }
        }
    }
}

impl HostCommand {
    pub async fn run(self, api: &Api, output: Output) -> anyhow::Result<()> {
        match self {
            Self::List(limit) => {
                output.table(list!(api.fleet(), list_hosts, ListHostsRequest, hosts, limit).into_iter().map(host_json))
            }
            Self::Set { id, banned, pool } => {
                let update_mask = mask([("banned", banned.is_some()), ("pool", pool.is_some())]);
                let host = Some(Host {
                    id,
                    banned: banned == Some(true),
                    pool: pool.unwrap_or_default(),
                    ..Default::default()
                });
                let request = UpdateHostRequest { host, update_mask };
                output.row(host_json(api.fleet().update_host(request).await?.into_inner().host.unwrap_or_default()))
            }
        }
    }
}

fn account_json(Volunteer { id, name, email, credit, beta, banned, pool }: Volunteer) -> Value {
    json!({"id": id, "name": name, "email": email, "credit": credit, "beta": beta, "banned": banned, "pool": pool})
}

fn host_json(host: Host) -> Value {
    json!({
        "id": host.id, "account": host.volunteer_id, "name": host.name, "platforms": host.platforms, "cpus": host.cpus,
        "memory_mib": host.memory_bytes >> 20, "contacted": host.contact_time.unwrap_or_default().to_string(),
        "credit": host.credit, "banned": host.banned, "pool": host.pool,
    })
}

//! `muster account` and `muster team`.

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
        /// The id of its team; 0 for none
        #[arg(long, group = "change")]
        team: Option<i32>,
    },
    /// Show an account's preferences, or change those that are given
    Prefs(super::preferences::Command),
    /// Print a link by which one person can sign up, where that is by invitation
    Invite,
    /// Print a link by which a volunteer can choose a new password
    Reset {
        #[arg(value_parser = clap::value_parser!(i32).range(1..))]
        id: i32,
    },
    /// Remove an account's personal data and end its keys, for good
    Delete { id: i32 },
}

#[derive(clap::Subcommand)]
pub enum TeamCommand {
    /// Create a team. `account set --team` puts volunteers in it
    Add { name: String },
    /// List teams
    List(Limit),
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
            Self::Invite => link(api, 0, output).await,
            Self::Reset { id } => link(api, id, output).await,
            Self::Delete { id } => {
                api.fleet().delete_volunteer(DeleteVolunteerRequest { id }).await?;
                output.show(json!({"deleted": id}), || format!("Account {id} is gone."))
            }
            Self::Prefs(command) => command.run(api, output).await,
            Self::Set { id, beta, banned, pool, team } => {
                let update_mask = mask([
                    ("beta", beta.is_some()),
                    ("banned", banned.is_some()),
                    ("pool", pool.is_some()),
                    ("team_id", team.is_some()),
                ]);
                let volunteer = Some(Volunteer {
                    id,
                    team_id: team.unwrap_or(0),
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

async fn link(api: &Api, volunteer_id: i32, output: Output) -> anyhow::Result<()> {
    let url = api.fleet().create_account_link(CreateAccountLinkRequest { volunteer_id }).await?.into_inner().url;
    output.show(json!({"url": url}), || url.clone())
}

impl TeamCommand {
    pub async fn run(self, api: &Api, output: Output) -> anyhow::Result<()> {
        match self {
            Self::Add { name } => {
                let created = api.fleet().create_team(CreateTeamRequest { name }).await?.into_inner();
                output.row(team_json(created.team.unwrap_or_default()))
            }
            Self::List(limit) => {
                output.table(list!(api.fleet(), list_teams, ListTeamsRequest, teams, limit).into_iter().map(team_json))
            }
        }
    }
}

pub fn per_day(recent_credit: f64) -> f64 {
    (recent_credit * 1e3).round() / 1e3
}

fn account_json(Volunteer { id, name, email, credit, recent_credit, beta, banned, pool, team_id }: Volunteer) -> Value {
    json!({
        "id": id, "name": name, "email": email, "credit": credit, "daily": per_day(recent_credit), "beta": beta,
        "banned": banned, "pool": pool, "team": team_id,
    })
}

fn team_json(Team { id, name, members, credit, recent_credit }: Team) -> Value {
    json!({"id": id, "name": name, "members": members, "credit": credit, "daily": per_day(recent_credit)})
}

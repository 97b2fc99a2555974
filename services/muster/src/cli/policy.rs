//! `muster policy`.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::Context;
use muster_proto::*;
use serde_json::{Value, json};

use super::{Api, Output, output::Limit, read_text};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Replace the policy with a YAML file's. What the file leaves out takes its default
    Apply {
        file: PathBuf,
        /// Check it and show what would change, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Print the policy in force, with every default, as a file to edit
    Show,
    /// List the plan classes, the built-in ones too
    Classes,
    /// Say of each host seen within a day whether a plan class accepts it
    Hosts {
        plan_class: String,
        /// Take the class from this policy, without applying it
        #[arg(long)]
        file: Option<PathBuf>,
        #[command(flatten)]
        limit: Limit,
    },
}

impl Command {
    pub async fn run(self, api: &Api, output: Output) -> anyhow::Result<()> {
        let current = async || api.policy().get_policy(GetPolicyRequest {}).await.map(tonic::Response::into_inner);
        match self {
            Self::Apply { file, dry_run } => {
                let answer = api
                    .policy()
                    .apply_policy(ApplyPolicyRequest { file: read_text(&file)?, validate_only: dry_run })
                    .await;
                let changes = answer
                    .with_context(|| format!("{} is refused, and the policy stays as it was", file.display()))?
                    .into_inner()
                    .changes;
                output.applied(json!({}), changes, Vec::new(), !dry_run)
            }
            Self::Show => {
                let file = current().await?.file;
                output.show(json!({"file": file}), || file.trim_end().into())
            }
            Self::Classes => {
                output.table(BTreeMap::from_iter(current().await?.plan_classes).into_iter().map(class_json))
            }
            Self::Hosts { plan_class, file, limit } => {
                let file = file.as_deref().map(read_text).transpose()?.unwrap_or_default();
                let mut hosts = super::output::list!(
                    api.policy(),
                    match_plan_class,
                    MatchPlanClassRequest { plan_class, file },
                    hosts,
                    limit
                );
                hosts.sort_by_key(|(id, _)| *id);
                output.table(hosts.into_iter().map(|(id, ruling)| {
                    json!({"id": id, "name": ruling.subject, "matches": ruling.passed, "rule": ruling.rule})
                }))
            }
        }
    }
}

fn class_json((name, fields): (String, String)) -> Value {
    json!({"name": name, "fields": serde_json::from_str::<Value>(&fields).unwrap_or_default()})
}

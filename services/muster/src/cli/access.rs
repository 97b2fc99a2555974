//! `muster token` and `muster submitter`.

use std::time::Duration;

use muster_proto::*;
use serde_json::{Value, json};

use super::{
    Api, Output, mask,
    output::{Limit, list},
};

#[derive(clap::Subcommand)]
pub enum TokenCommand {
    /// Print a new token for a submitter, who is created if need be
    Create {
        submitter: String,
        /// What it may do [default: submit]
        #[arg(long, value_delimiter = ',', value_parser = ["read", "submit", "apps", "admin", "remote"])]
        scope: Vec<String>,
        /// How long it lasts [default: 90d]
        #[arg(long, value_parser = humantime::parse_duration)]
        expires: Option<Duration>,
    },
    /// List tokens, without their secrets
    List(Limit),
    /// End a token at once
    Revoke { id: i64 },
}

#[derive(clap::Subcommand)]
pub enum SubmitterCommand {
    /// Create a submitter, or change one
    Set {
        name: String,
        /// All their groups. With no value, none
        #[arg(long, value_delimiter = ',', num_args = 0..)]
        groups: Option<Vec<String>>,
        /// Whether all their tokens are refused
        #[arg(long, num_args = 0..=1, default_missing_value = "true")]
        disabled: Option<bool>,
    },
    /// List submitters
    List(Limit),
}

impl TokenCommand {
    pub async fn run(self, api: &Api, output: Output) -> anyhow::Result<()> {
        match self {
            Self::Create { submitter, scope, expires } => {
                let scopes =
                    scope.iter().filter_map(|name| Scope::from_str_name(&format!("SCOPE_{}", name.to_uppercase())));
                let ttl = expires.map(TryInto::try_into).transpose()?;
                let request =
                    CreateTokenRequest { submitter: submitter.clone(), scopes: scopes.map(Into::into).collect(), ttl };
                let created = match api.access().create_token(request.clone()).await {
                    Err(status) if status.code() == tonic::Code::NotFound => {
                        put_submitter(api, submitter.clone(), None, None).await?;
                        eprintln!("Created the submitter {submitter}.");
                        api.access().create_token(request).await
                    }
                    created => created,
                };
                let CreateTokenResponse { token, secret } = created?.into_inner();
                let mut shown = token_json(token.unwrap_or_default());
                shown["token"] = secret.clone().into();
                output.show(shown, || secret)
            }
            Self::List(limit) => output
                .table(list!(api.access(), list_tokens, ListTokensRequest, tokens, limit).into_iter().map(token_json)),
            Self::Revoke { id } => output.row(token_json(
                api.access().revoke_token(RevokeTokenRequest { id }).await?.into_inner().token.unwrap_or_default(),
            )),
        }
    }
}

impl SubmitterCommand {
    pub async fn run(self, api: &Api, output: Output) -> anyhow::Result<()> {
        let shown =
            |Submitter { name, groups, disabled }| json!({"name": name, "groups": groups, "disabled": disabled});
        match self {
            Self::Set { name, groups, disabled } => {
                output.row(shown(put_submitter(api, name, groups, disabled).await?))
            }
            Self::List(limit) => output.table(
                list!(api.access(), list_submitters, ListSubmittersRequest, submitters, limit).into_iter().map(shown),
            ),
        }
    }
}

async fn put_submitter(
    api: &Api,
    name: String,
    groups: Option<Vec<String>>,
    disabled: Option<bool>,
) -> anyhow::Result<Submitter> {
    let update_mask = mask([("groups", groups.is_some()), ("disabled", disabled.is_some())]);
    let submitter =
        Some(Submitter { name, groups: groups.unwrap_or_default(), disabled: disabled.unwrap_or_default() });
    Ok(api
        .access()
        .put_submitter(PutSubmitterRequest { submitter, update_mask })
        .await?
        .into_inner()
        .submitter
        .unwrap_or_default())
}

fn token_json(token: Token) -> Value {
    json!({
        "id": token.id, "submitter": token.submitter,
        "scopes": Vec::from_iter(token.scopes().map(|scope| word(scope.as_str_name()))),
        "expires": token.expire_time.unwrap_or_default().to_string(), "revoked": token.revoked,
    })
}

//! `muster news`.

use muster_proto::{DeleteNewsRequest, ListNewsRequest, NewsItem, PostNewsRequest};
use serde_json::{Value, json};

use super::{Api, Output};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Post plain text to the home page, and to clients as a notice
    Add { title: String, text: String },
    /// List the latest
    List,
    /// Take one down
    Delete { id: i64 },
}

impl Command {
    pub async fn run(self, api: &Api, output: Output) -> anyhow::Result<()> {
        match self {
            Self::Add { title, text } => {
                let item = Some(NewsItem { title, text, ..NewsItem::default() });
                let posted = api.project().post_news(PostNewsRequest { item }).await?.into_inner();
                output.row(row(posted.item.unwrap_or_default()))
            }
            Self::List => {
                output.table(api.project().list_news(ListNewsRequest {}).await?.into_inner().items.into_iter().map(row))
            }
            Self::Delete { id } => {
                api.project().delete_news(DeleteNewsRequest { id }).await?;
                output.show(json!({"deleted": id}), || format!("News {id} is gone."))
            }
        }
    }
}

fn row(NewsItem { id, title, text, post_time }: NewsItem) -> Value {
    json!({"id": id, "posted": post_time.unwrap_or_default().to_string(), "title": title, "text": text})
}

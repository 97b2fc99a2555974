//! What the operator tells volunteers.

use muster_proto::NewsItem;
use sqlx::query_as;

use crate::{Result, Store, changes::Change};

fn item((id, title, text, seconds): (i64, String, String, i64)) -> NewsItem {
    NewsItem { id, title, text, post_time: Some(prost_types::Timestamp { seconds, nanos: 0 }) }
}

impl Store {
    /// Newest first.
    pub async fn news(&self) -> Result<Vec<NewsItem>> {
        let sql =
            "SELECT id, title, text, floor(date_part('epoch', posted_at))::bigint FROM news ORDER BY id DESC LIMIT 20";
        Ok(self.all(query_as(sql)).await?.into_iter().map(item).collect())
    }

    pub async fn post_news(&self, change: Change<'_>, title: &str, text: &str) -> Result<Option<NewsItem>> {
        let sql = "INSERT INTO news (title, text) VALUES ($1, $2) RETURNING id, title, text, floor(date_part('epoch', posted_at))::bigint";
        Ok(self.recorded(change, query_as(sql).bind(title).bind(text)).await?.map(item))
    }

    /// Says whether it was there.
    pub async fn delete_news(&self, change: Change<'_>, id: i64) -> Result<bool> {
        Ok(self
            .recorded::<(i64,)>(change, query_as("DELETE FROM news WHERE id = $1 RETURNING id").bind(id))
            .await?
            .is_some())
    }
}

//! Volunteers' preferences and teams.

use std::collections::HashMap;

use muster_model::{Earnings, TeamId, VolunteerId};
use muster_proto::Preferences;
use sqlx::{query_as, types::Json};

use crate::{Page, Result, Store, changes::Change};

#[derive(sqlx::FromRow)]
pub struct Team {
    pub id: TeamId,
    pub name: String,
    pub members: i64,
    pub earnings: Option<Earnings>,
}

impl Store {
    /// By venue. `None` if there is no such account.
    pub async fn preferences(&self, id: VolunteerId) -> Result<Option<HashMap<String, Preferences>>> {
        let sql = "SELECT coalesce(preferences, '{}') FROM volunteer WHERE id = $1";
        Ok(self.optional(query_as(sql).bind(id)).await?.map(|(Json(venues),)| venues))
    }

    /// Says whether there is such an account.
    pub async fn set_preferences(
        &self,
        change: Change<'_>,
        id: VolunteerId,
        venue: &str,
        chosen: Option<&Preferences>,
    ) -> Result<bool> {
        let sql = "UPDATE volunteer
            SET preferences = (coalesce(preferences, '{}') - $2::text) || CASE WHEN $3::jsonb IS NULL THEN '{}' ELSE jsonb_build_object($2, $3) END
            WHERE id = $1 RETURNING id";
        Ok(self
            .recorded::<(VolunteerId,)>(change, query_as(sql).bind(id).bind(venue).bind(chosen.map(Json)))
            .await?
            .is_some())
    }

    /// `None` if the name is taken.
    pub async fn create_team(&self, change: Change<'_>, name: &str) -> Result<Option<Team>> {
        let sql = "INSERT INTO team (name) VALUES ($1) ON CONFLICT DO NOTHING RETURNING id, name, 0::bigint AS members, NULL::earnings AS earnings";
        self.recorded(change, query_as(sql).bind(name)).await
    }

    pub async fn teams(&self, page: Page) -> Result<Vec<Team>> {
        let sql = "SELECT id, name, (SELECT count(*) FROM volunteer WHERE team_id = team.id) AS members,
                (SELECT earnings FROM earnings WHERE earner = 'team' AND id = team.id)
            FROM team WHERE id > $1 ORDER BY id LIMIT $2";
        self.all(query_as(sql).bind(page.after.unwrap_or(0)).bind(page.limit)).await
    }
}

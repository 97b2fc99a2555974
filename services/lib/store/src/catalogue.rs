//! The project, its apps and their versions.
//!
//! A change is made only if the catalogue is still at the generation that it was checked against, and raises it.

use std::sync::{Arc, Mutex};

use muster_dispatch::{Policy, Rulebook};
use muster_model::{AppId, AppSettings, Build, Catalogue, SigningKey, Version, VersionId, VersionState};
use muster_queues::Tree;
use sqlx::{query_as, types::Json};

use crate::{Result, Statement, Store, changes::Change, each};

/// A statement that makes `$change` if the generation is still `$1`, and stores the keys `$2`.
macro_rules! revision {
    ($change:literal) => {
        concat!(
            "WITH raised AS (
                UPDATE project SET generation = generation + 1, code_sign_keys = $2 WHERE generation = $1 RETURNING generation
            ), changed AS (",
            $change,
            ") SELECT generation FROM raised"
        )
    };
}

/// The latest catalogue that a service has needed.
#[derive(Default)]
pub struct Snapshot(Mutex<Arc<View>>);

/// The catalogue, the queue tree and the policy, as of one generation.
#[derive(Default)]
pub struct View {
    catalogue: Catalogue,
    pub tree: Arc<Tree>,
    pub rulebook: Rulebook,
}

impl std::ops::Deref for View {
    type Target = Catalogue;

    fn deref(&self) -> &Catalogue {
        &self.catalogue
    }
}

impl Snapshot {
    /// The catalogue as of `generation` or later.
    pub async fn at(&self, store: &Store, generation: i64) -> Result<Arc<View>> {
        let held = self.0.lock().expect("no holder panics").clone();
        if held.generation >= generation {
            return Ok(held);
        }
        let fresh = Arc::new(store.catalogue().await?);
        *self.0.lock().expect("no holder panics") = fresh.clone();
        Ok(fresh)
    }

    pub async fn current(&self, store: &Store) -> Result<Arc<View>> {
        let (generation,) = store.one(query_as("SELECT generation FROM project")).await?;
        self.at(store, generation).await
    }
}

impl Store {
    /// Stores the project's name and master URL, and returns the URL in force: an earlier one stays unless `replace`.
    pub async fn set_up_project(&self, name: Option<&str>, master_url: &str, replace: bool) -> Result<String> {
        let sql = "INSERT INTO project (name, master_url) VALUES (coalesce($1, 'Muster'), $2)
            ON CONFLICT (only_row) DO UPDATE SET name = coalesce($1, project.name), generation = project.generation + 1,
                master_url = CASE WHEN $3 THEN $2 ELSE project.master_url END
            RETURNING master_url";
        Ok(self.one::<(String,)>(query_as(sql).bind(name).bind(master_url).bind(replace)).await?.0)
    }

    async fn catalogue(&self) -> Result<View> {
        let sql = "SELECT jsonb_build_object(
                'generation', generation, 'project_name', name, 'master_url', master_url, 'code_sign_keys', code_sign_keys,
                'apps', ARRAY(
                    SELECT to_jsonb(app) || jsonb_build_object('versions', ARRAY(
                        SELECT to_jsonb(app_version) FROM app_version WHERE app_id = app.id ORDER BY number, id
                    ))
                    FROM app ORDER BY id
                )
            ), queues, estimates, policy, (SELECT jsonb_object_agg(path, id) FROM queue) FROM project";
        let (Json(mut catalogue), Json(spec), Json(estimates), Json(policy), Json(ids)) =
            self.one(query_as(sql)).await?;
        let tree = Tree::new(spec).map_err(|why| sqlx::Error::Decode(why.into()))?;
        let rulebook = Rulebook::new(policy, &mut catalogue).map_err(|why| sqlx::Error::Decode(why.into()))?;
        Ok(View { catalogue, rulebook, tree: Arc::new(tree.with(&ids, estimates)) })
    }

    /// Says whether the change was made.
    pub async fn put_app(
        &self,
        change: Change<'_>,
        seen: &Catalogue,
        name: &str,
        settings: &AppSettings,
    ) -> Result<bool> {
        let sql = revision!(
            "INSERT INTO app (name, owner_id, settings) SELECT $3, $4, $5 FROM raised
            ON CONFLICT (name) DO UPDATE SET settings = excluded.settings"
        );
        let statement =
            revise(sql, seen, &seen.code_sign_keys).bind(name).bind(change.by.submitter).bind(Json(settings));
        Ok(self.recorded(change, statement).await?.is_some())
    }

    /// Says whether the change was made.
    pub async fn put_policy(&self, change: Change<'_>, seen: &Catalogue, policy: &Policy) -> Result<bool> {
        let sql =
            "UPDATE project SET generation = generation + 1, policy = $2 WHERE generation = $1 RETURNING generation";
        Ok(self.recorded::<(i64,)>(change, query_as(sql).bind(seen.generation).bind(Json(policy))).await?.is_some())
    }

    /// Adds `version`, whose id is ignored, and stores `keys`. Says whether the change was made.
    pub async fn add_version(
        &self,
        change: Change<'_>,
        seen: &Catalogue,
        keys: &[SigningKey],
        app: AppId,
        version: &Version,
    ) -> Result<bool> {
        let sql = revision!(
            "INSERT INTO app_version (app_id, number, platform, plan_class, state, build) SELECT $3, $4, $5, $6, $7, $8 FROM raised
            ), kept AS (INSERT INTO file_use SELECT unnest($9::bytea[]), 0, 1 FROM raised ON CONFLICT DO NOTHING"
        );
        let statement = revise(sql, seen, keys).bind(app).bind(version.number as i32).bind(&version.platform);
        let statement = statement
            .bind(&version.plan_class)
            .bind(version.state)
            .bind(Json(&version.build))
            .bind(each(&version.build.files, |file| file.digest.sha256));
        Ok(self.recorded(change, statement).await?.is_some())
    }

    /// Says whether the change was made.
    pub async fn set_version_state(
        &self,
        change: Change<'_>,
        seen: &Catalogue,
        ids: &[VersionId],
        state: VersionState,
    ) -> Result<bool> {
        let sql = revision!("UPDATE app_version SET state = $4 FROM raised WHERE id = ANY($3)");
        Ok(self.recorded(change, revise(sql, seen, &seen.code_sign_keys).bind(ids).bind(state)).await?.is_some())
    }

    /// Stores `keys`, and every version's build as the last of them has signed it. Says whether the change was made.
    pub async fn replace_key(
        &self,
        change: Change<'_>,
        seen: &Catalogue,
        keys: &[SigningKey],
        builds: &[(VersionId, Build)],
    ) -> Result<bool> {
        let sql =
            revision!("UPDATE app_version SET build = ($4::jsonb[])[array_position($3::bigint[], id)] FROM raised");
        let statement =
            revise(sql, seen, keys).bind(each(builds, |(id, _)| *id)).bind(each(builds, |(_, build)| Json(build)));
        Ok(self.recorded(change, statement).await?.is_some())
    }
}

fn revise<'q>(sql: &'static str, seen: &Catalogue, keys: &'q [SigningKey]) -> Statement<'q, (i64,)> {
    query_as(sql).bind(seen.generation).bind(Json(keys))
}

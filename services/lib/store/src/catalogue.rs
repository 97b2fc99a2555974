//! The project, its apps and their versions. Every change raises the generation in the same statement.

use std::sync::{Arc, Mutex};

use muster_model::{AppId, AppSettings, Catalogue, VersionFile};
use sqlx::{query_as, types::Json};

use crate::{Result, Store};

/// The latest catalogue that a service has needed.
#[derive(Default)]
pub struct Snapshot(Mutex<Arc<Catalogue>>);

impl Snapshot {
    /// The catalogue as of `generation` or later.
    pub async fn at(&self, store: &Store, generation: i64) -> Result<Arc<Catalogue>> {
        let held = self.0.lock().expect("no holder panics").clone();
        if held.generation >= generation {
            return Ok(held);
        }
        let fresh = Arc::new(store.catalogue().await?);
        *self.0.lock().expect("no holder panics") = fresh.clone();
        Ok(fresh)
    }

    pub async fn current(&self, store: &Store) -> Result<Arc<Catalogue>> {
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

    async fn catalogue(&self) -> Result<Catalogue> {
        let sql = "SELECT jsonb_build_object(
                'generation', generation, 'project_name', name, 'master_url', master_url, 'code_sign_key', code_sign_key,
                'apps', ARRAY(
                    SELECT to_jsonb(app) || jsonb_build_object('versions', ARRAY(
                        SELECT to_jsonb(app_version) FROM app_version WHERE app_id = app.id ORDER BY number
                    ))
                    FROM app ORDER BY id
                )
            ) FROM project";
        Ok(self.one::<(Json<Catalogue>,)>(query_as(sql)).await?.0.0)
    }

    pub async fn put_app(&self, name: &str, settings: &AppSettings) -> Result<()> {
        let sql = "WITH raised AS (UPDATE project SET generation = generation + 1 RETURNING generation)
            INSERT INTO app (name, settings) SELECT $1, $2 FROM raised
            ON CONFLICT (name) DO UPDATE SET settings = excluded.settings";
        self.execute(query_as(sql).bind(name).bind(Json(settings))).await
    }

    /// Adds a version unless the catalogue has moved on from `generation`, and says whether it did.
    pub async fn add_version(&self, generation: i64, key: &str, version: NewVersion<'_>) -> Result<bool> {
        let sql = "WITH raised AS (
                UPDATE project SET generation = generation + 1, code_sign_key = $2 WHERE generation = $1 RETURNING generation
            )
            INSERT INTO app_version (app_id, number, platform, files) SELECT $3, $4, $5, $6 FROM raised RETURNING id";
        let NewVersion { app, number, platform, files } = version;
        let statement = query_as(sql).bind(generation).bind(key).bind(app).bind(number as i32).bind(platform);
        Ok(self.optional::<(i64,)>(statement.bind(Json(files))).await?.is_some())
    }
}

pub struct NewVersion<'a> {
    pub app: AppId,
    pub number: u32,
    pub platform: &'a str,
    pub files: &'a [VersionFile],
}

//! Volunteers' accounts.

use sqlx::query_as;

use crate::{Result, Store};

#[derive(sqlx::FromRow)]
pub struct Credentials {
    /// In PHC format.
    pub password: String,
    pub account_key: String,
}

impl Store {
    /// Says whether the address was free.
    pub async fn add_volunteer(&self, email: &str, name: &str, credentials: &Credentials) -> Result<bool> {
        let sql = "INSERT INTO volunteer (email, name, password, account_key) VALUES ($1, $2, $3, $4)
            ON CONFLICT (email) DO NOTHING RETURNING id";
        let statement = query_as(sql).bind(email).bind(name).bind(&credentials.password).bind(&credentials.account_key);
        Ok(self.optional::<(i32,)>(statement).await?.is_some())
    }

    pub async fn credentials(&self, email: &str) -> Result<Option<Credentials>> {
        self.optional(query_as("SELECT password, account_key FROM volunteer WHERE email = $1").bind(email)).await
    }
}

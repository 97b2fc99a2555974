//! Volunteers' passwords. What is hashed and stored is the MD5 that clients send, which includes the email address.

use std::{num::NonZeroU32, sync::Arc};

use argon2::{
    Argon2,
    password_hash::{PasswordHasher, PasswordVerifier, phc::PasswordHash},
};
use muster_model::md5_hex;
use muster_proto::Login;
use muster_runtime::RateLimit;
use subtle::ConstantTimeEq;
use tokio::sync::Semaphore;
use tonic::Status;

use crate::{
    auth::token_hash,
    conventions::{check_text, invalid},
};

pub const MIN_PASSWORD_CHARS: usize = 8;
/// Each takes a core and 19 MiB, and anyone can ask for one.
const HASHES_AT_ONCE: usize = 1;
const MAX_WAITING: usize = 500;
/// At one account, from anywhere.
const GUESSES_PER_HOUR: NonZeroU32 = NonZeroU32::new(30).unwrap();
/// Begins the SHA-256 of a hash that BOINC stored bare. The import writes these.
const WRAPPED: &str = "$sha256$";

pub struct Passwords {
    hashing: Arc<Semaphore>,
    waiting: Semaphore,
    guesses: RateLimit<String>,
}

/// In lower case.
pub fn checked_email(email: &str) -> Result<String, Status> {
    let email = email.trim().to_lowercase();
    check_text("email address", &email, 254)?;
    match email.split_once('@') {
        Some((user, domain)) if !user.is_empty() && !domain.is_empty() => Ok(email),
        _ => Err(invalid("email", "the email address is not valid")),
    }
}

pub fn check_new(password: &str) -> Result<(), Status> {
    (password.chars().count() >= MIN_PASSWORD_CHARS)
        .then_some(())
        .ok_or_else(|| invalid("password", format!("a password needs at least {MIN_PASSWORD_CHARS} characters")))
}

/// The address, and the hash as a client sends it.
pub fn checked(Login { email, password_hash, password }: &Login) -> Result<(String, String), Status> {
    let email = checked_email(email)?;
    let hash = if password.is_empty() { password_hash.to_ascii_lowercase() } else { md5_hex(&[password, &email]) };
    hex::decode_to_slice(&hash, &mut [0; 16])
        .map_err(|_| invalid("password_hash", "the password hash must be 32 hex digits"))?;
    Ok((email, hash))
}

pub fn is_outdated(stored: &str) -> bool {
    !stored.starts_with("$argon2")
}

impl Passwords {
    pub fn new() -> Self {
        Self {
            hashing: Arc::new(Semaphore::new(HASHES_AT_ONCE)),
            waiting: Semaphore::new(MAX_WAITING),
            guesses: RateLimit::per_hour(GUESSES_PER_HOUR),
        }
    }

    async fn slowly<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Result<T, Status> {
        let _place =
            self.waiting.try_acquire().map_err(|_| Status::unavailable("too many passwords are being checked"))?;
        let turn = self.hashing.clone().acquire_owned().await;
        let done = tokio::task::spawn_blocking(move || (work(), turn)).await;
        Ok(done.map_err(|_| Status::internal("a password could not be hashed"))?.0)
    }

    pub async fn hash(&self, sent: String) -> Result<String, Status> {
        let hashed = self.slowly(move || Argon2::default().hash_password(sent.as_bytes()).map(|hash| hash.to_string()));
        hashed.await?.map_err(|_| Status::internal("a password could not be hashed"))
    }

    /// As slow with nothing `stored`, so that the time does not tell which addresses are known.
    pub async fn verify(&self, email: &String, stored: Option<String>, sent: String) -> Result<bool, Status> {
        if !self.guesses.allows(email) {
            return Err(Status::resource_exhausted(
                "There have been too many attempts for this email address. Try again in a few minutes.",
            ));
        }
        match stored {
            Some(stored) if stored.starts_with("$2") => {
                self.slowly(move || bcrypt::verify(sent, &stored).unwrap_or(false)).await
            }
            Some(stored) if !is_outdated(&stored) => {
                self.slowly(move || {
                    PasswordHash::new(&stored)
                        .is_ok_and(|stored| Argon2::default().verify_password(sent.as_bytes(), &stored).is_ok())
                })
                .await
            }
            other => {
                let matches = other.is_some_and(|stored| {
                    stored.as_bytes().ct_eq(format!("{WRAPPED}{}", hex::encode(token_hash(&sent))).as_bytes()).into()
                });
                self.hash(sent).await.map(|_| matches)
            }
        }
    }
}

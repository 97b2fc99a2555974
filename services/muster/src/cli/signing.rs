//! The code-signing key. It stays with the command line: the server sees only its public half.

use std::path::PathBuf;

use anyhow::Context;
use muster_boinc::keys::PrivateKey;

use super::{staged, user_folder};

#[derive(clap::Args)]
pub struct KeyFile {
    /// The code-signing key, made on first use [default: ~/.config/muster/code_sign_private]
    #[arg(long, env = "MUSTER_SIGNING_KEY", value_name = "FILE")]
    signing_key: Option<PathBuf>,
}

impl KeyFile {
    pub fn load_or_create(&self) -> anyhow::Result<PrivateKey> {
        let default = || anyhow::Ok(user_folder("XDG_CONFIG_HOME", ".config")?.join("code_sign_private"));
        let path = self.signing_key.clone().map_or_else(default, Ok)?;
        let load = || {
            // If another command makes one at the same moment, its key is the one to use.
            if !path.exists() && staged(&path, &PrivateKey::generate()?.to_text()?)?.persist_noclobber(&path).is_ok() {
                eprintln!("Made the code-signing key {}. Keep it safe: clients will accept no other.", path.display());
            }
            anyhow::Ok(std::fs::read_to_string(&path)?.parse()?)
        };
        load().with_context(|| format!("cannot use the code-signing key {}", path.display()))
    }
}

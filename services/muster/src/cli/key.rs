//! `muster key`. The code-signing key stays with the command line: the server sees only its public half.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use muster_boinc::keys::{PrivateKey, PublicKey};
use muster_model::Digest;
use muster_proto::{GetSignaturesRequest, RotateKeyRequest, Signatures};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Api, LocalFile, Options, publish::LAUNCHER, read_text, staged, user_folder, write_private};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print the public key, making the key if there is none. Needs no server
    Show(KeyFile),
    /// Sign files, and the launcher, for `app add --signatures`. Needs no server
    Sign {
        #[arg(required = true)]
        files: Vec<PathBuf>,
        /// Where to write the signatures
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
        #[command(flatten)]
        key: KeyFile,
    },
    /// Replace the project's key. Attached clients follow
    #[command(group = clap::ArgGroup::new("new").required(true))]
    Rotate {
        /// The key to change to, made if there is none
        #[arg(long, value_name = "FILE", group = "new")]
        new_key: Option<PathBuf>,
        /// What `key resign` wrote
        #[arg(long, value_name = "FILE", group = "new")]
        signatures: Option<PathBuf>,
        #[command(flatten)]
        key: KeyFile,
    },
    /// Save all that the project's key has signed, for `key resign`
    Export {
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
    },
    /// Sign all that again with a new key, for `key rotate --signatures`. Needs no server
    Resign {
        /// What `key export` wrote
        exported: PathBuf,
        /// The key to change to, made if there is none
        #[arg(long, value_name = "FILE")]
        new_key: PathBuf,
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
        #[command(flatten)]
        key: KeyFile,
    },
}

#[derive(clap::Args)]
pub struct KeyFile {
    /// The code-signing key, made on first use [default: ~/.config/muster/code_sign_private]
    #[arg(long, env = "MUSTER_SIGNING_KEY", value_name = "FILE")]
    signing_key: Option<PathBuf>,
}

impl KeyFile {
    pub fn path(&self) -> anyhow::Result<PathBuf> {
        self.signing_key
            .clone()
            .map_or_else(|| Ok(user_folder("XDG_CONFIG_HOME", ".config")?.join("code_sign_private")), Ok)
    }

    pub fn load_or_create(&self) -> anyhow::Result<PrivateKey> {
        load_or_create(&self.path()?)
    }
}

fn load(path: &Path) -> anyhow::Result<PrivateKey> {
    read_text(path)?.parse().with_context(|| format!("cannot use the code-signing key {}", path.display()))
}

fn load_or_create(path: &Path) -> anyhow::Result<PrivateKey> {
    if !path.exists() {
        let new = staged(path, &PrivateKey::generate()?.to_text()?)
            .with_context(|| format!("cannot write {}", path.display()))?;
        // If another command makes one at the same moment, its key is the one to use.
        if new.persist_noclobber(path).is_ok() {
            eprintln!("Made the code-signing key {}. Keep it safe: clients will accept no other.", path.display());
        }
    }
    load(path)
}

/// Signatures, in the form in which they are carried to and from a machine with no network. All values are in hex.
#[derive(Serialize, Deserialize)]
pub struct Signed {
    pub public_key: String,
    by_md5: BTreeMap<String, String>,
    /// The old key's signature of this one.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    endorsement: String,
}

impl Signed {
    pub fn by(key: &PrivateKey, md5s: impl IntoIterator<Item = [u8; 16]>) -> anyhow::Result<Self> {
        let by_md5 = md5s.into_iter().map(|md5| anyhow::Ok((hex::encode(md5), hex::encode(key.sign(&md5)?))));
        Ok(Self {
            public_key: key.public().to_string(),
            by_md5: by_md5.collect::<Result<_, _>>()?,
            endorsement: String::new(),
        })
    }

    pub fn read(path: &Path) -> anyhow::Result<Self> {
        serde_json::from_str(&read_text(path)?)
            .with_context(|| format!("{} is not a file of signatures", path.display()))
    }

    pub fn of(&self, digest: &Digest) -> Option<Vec<u8>> {
        hex::decode(self.by_md5.get(&hex::encode(digest.md5))?).ok()
    }

    async fn export(api: &Api) -> anyhow::Result<Self> {
        let held =
            api.apps().get_signatures(GetSignaturesRequest {}).await?.into_inner().signatures.unwrap_or_default();
        let by_md5 = held.by_md5.into_iter().map(|(md5, signature)| (md5, hex::encode(signature))).collect();
        Ok(Self { public_key: held.code_sign_key, by_md5, endorsement: String::new() })
    }

    fn resign(self, old: &KeyFile, new: &Path) -> anyhow::Result<Self> {
        let (old, new) = (load(&old.path()?)?, load_or_create(new)?);
        let current: PublicKey = self.public_key.parse()?;
        ensure!([old.public(), new.public()].contains(&current), "the project's key is not the one in --signing-key");
        let mut md5s = Vec::new();
        for (md5, signature) in &self.by_md5 {
            let md5 = hex::FromHex::from_hex(md5)?;
            // Otherwise whoever controls the server could have anything signed.
            ensure!(
                current.verifies(&md5, &hex::decode(signature)?),
                "the project lists a file that its key never signed"
            );
            md5s.push(md5);
        }
        let endorsement = hex::encode(old.sign(&Digest::of(new.public().endorsed_text().as_bytes()).md5)?);
        Ok(Self { endorsement, ..Self::by(&new, md5s)? })
    }

    async fn install(self, api: &Api) -> anyhow::Result<()> {
        let by_md5 = self.by_md5.into_iter().map(|(md5, signature)| anyhow::Ok((md5, hex::decode(signature)?.into())));
        let signatures = Some(Signatures { code_sign_key: self.public_key, by_md5: by_md5.collect::<Result<_, _>>()? });
        api.apps()
            .rotate_key(RotateKeyRequest { signatures, endorsement: hex::decode(self.endorsement)?.into() })
            .await?;
        Ok(())
    }
}

impl Command {
    pub async fn run(self, options: &Options) -> anyhow::Result<()> {
        let (signed, out) = match self {
            Self::Show(key) => {
                let public = key.load_or_create()?.public().endorsed_text();
                return options.output().show(json!({"public_key": public}), || public.clone());
            }
            Self::Rotate { new_key, signatures, key } => {
                let api = options.connect().await?;
                let signed = match new_key {
                    Some(new) => Signed::export(&api).await?.resign(&key, &new)?,
                    None => Signed::read(&signatures.unwrap_or_default())?,
                };
                let shown = json!({"public_key": signed.public_key});
                signed.install(&api).await?;
                return options
                    .output()
                    .show(shown, || "The key is replaced. From now on, give the new one as --signing-key.".into());
            }
            Self::Sign { files, out, key } => {
                let digests = files
                    .into_iter()
                    .map(|path| Ok(LocalFile::measure(path)?.digest))
                    .chain([Ok(Digest::of(LAUNCHER))]);
                let digests: Vec<Digest> = digests.collect::<anyhow::Result<_>>()?;
                (Signed::by(&key.load_or_create()?, digests.iter().map(|digest| digest.md5))?, out)
            }
            Self::Export { out } => (Signed::export(&options.connect().await?).await?, out),
            Self::Resign { exported, new_key, out, key } => (Signed::read(&exported)?.resign(&key, &new_key)?, out),
        };
        write_private(&out, &serde_json::to_string_pretty(&signed)?)?;
        let count = signed.by_md5.len();
        options.output().show(json!({"signatures": count, "file": out}), || {
            format!("Wrote {count} signatures to {}", out.display())
        })
    }
}

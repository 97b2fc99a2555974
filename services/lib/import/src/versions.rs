//! The apps/ tree, and the keys that have signed it.

use std::{
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use muster_boinc::{
    keys::{PrivateKey, PublicKey},
    tree::{Fault, Node},
};
use muster_model::{Digest, Hasher};
use muster_proto::{AppVersion, ClientOptions, VersionState};

use crate::{
    Plan, Verdict,
    project::{entries, name_of},
    read_text,
};

/// The longest name that a file may have in a task's folder.
const MAX_NAME_CHARS: usize = 64;

#[derive(Debug)]
pub struct PlannedVersion {
    pub app: String,
    /// Without its files.
    pub version: AppVersion,
    /// The main program first.
    pub files: Vec<PlannedFile>,
}

#[derive(Debug)]
pub struct PlannedFile {
    pub path: PathBuf,
    pub name: String,
    pub digest: Digest,
    pub signature: Vec<u8>,
    pub executable: bool,
}

/// A file of a version: where it is, what the program calls it, and whether it is the program.
type Listed = (PathBuf, String, bool);

struct Keys {
    public: Option<PublicKey>,
    private: Option<PrivateKey>,
}

fn key<K: std::str::FromStr<Err = muster_boinc::keys::KeyError>>(path: PathBuf) -> anyhow::Result<Option<K>> {
    path.exists().then(|| read_text(&path)?.parse().with_context(|| path.display().to_string())).transpose()
}

/// "1.5" is 105.
fn number(name: &str) -> Option<u32> {
    match name.split_once('.') {
        Some((major, minor)) => major.parse::<u32>().ok()?.checked_mul(100)?.checked_add(minor.parse().ok()?),
        None => name.parse().ok(),
    }
    .filter(|&number| number > 0)
}

impl Keys {
    fn signed(&self, (path, name, is_main): Listed) -> anyhow::Result<PlannedFile> {
        let (mut hasher, ready_made) = (Hasher::default(), path.with_added_extension("sig"));
        std::fs::File::open(&path)
            .and_then(|mut file| std::io::copy(&mut file, &mut hasher))
            .with_context(|| format!("cannot read {}", path.display()))?;
        let digest = hasher.finish();
        let signature = match &self.private {
            _ if ready_made.exists() => {
                hex::decode(String::from_iter(read_text(&ready_made)?.split(|c: char| c.is_whitespace() || c == '.')))
                    .unwrap_or_default()
            }
            Some(key) => key.sign(&digest.md5)?,
            None => bail!(
                "{} has no .sig beside it, and there is no keys/code_sign_private to sign it with",
                path.display()
            ),
        };
        let public = self.public.as_ref().context("there is no keys/code_sign_public")?;
        ensure!(
            public.verifies(&digest.md5, &signature),
            "{}: its signature does not verify with keys/code_sign_public",
            path.display()
        );
        // The program's own name is only for show.
        let plain = name.replace(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c), "_");
        let name = if is_main {
            plain[plain.len().saturating_sub(MAX_NAME_CHARS)..].trim_start_matches(['.', '-']).to_owned()
        } else {
            name
        };
        muster_model::check_file_name(&name).with_context(|| path.display().to_string())?;
        Ok(PlannedFile {
            executable: is_main || path.metadata()?.permissions().mode() & 0o100 != 0,
            path,
            name,
            digest,
            signature,
        })
    }
}

impl Plan {
    pub(crate) fn add_versions(&mut self, project: &Path) -> anyhow::Result<()> {
        let private: Option<PrivateKey> = key(project.join("keys/code_sign_private"))?;
        let keys = Keys {
            public: key(project.join("keys/code_sign_public"))?.or(private.as_ref().map(PrivateKey::public)),
            private,
        };
        self.code_sign_key = keys.public.as_ref().map(ToString::to_string).unwrap_or_default();
        for path in entries(&project.join("keys"))? {
            let (verdict, note) = match &*name_of(&path) {
                "code_sign_public" => (Verdict::Mapped, "It becomes the project's key with the first version"),
                "code_sign_private" => (Verdict::Attention, "It stays here. Give it as --signing-key from now on"),
                "upload_private" | "upload_public" => (Verdict::Unused, "Muster has its own keys for uploads"),
                _ => (
                    Verdict::Attention,
                    "It is not imported. A client that still holds an earlier key must be attached again",
                ),
            };
            self.report_file(&path, verdict, note);
        }
        let folders = |parent: &Path| entries(parent).map(|paths| paths.into_iter().filter(|path| path.is_dir()));
        for app in folders(&project.join("apps"))? {
            if !self.apps.contains_key(&name_of(&app)) {
                self.report_file(&app, Verdict::Attention, "project.xml has no such app, so it is not imported");
                continue;
            }
            for release in folders(&app)? {
                let number = number(&name_of(&release))
                    .with_context(|| format!("{} is not named for a version, such as 1.5", release.display()))?;
                for build in folders(&release)? {
                    self.add_version(name_of(&app), number, &build, &keys)?;
                }
            }
        }
        Ok(())
    }

    fn add_version(&mut self, app: String, number: u32, folder: &Path, keys: &Keys) -> anyhow::Result<()> {
        let (name, description) = (name_of(folder), folder.join("version.xml"));
        let (platform, plan_class) = name.split_once("__").unwrap_or((&name, ""));
        let mut version =
            AppVersion { number, platform: platform.into(), plan_class: plan_class.into(), ..AppVersion::default() };
        let mut listed = if description.exists() {
            self.read(&description, |plan, file| plan.describe(file, folder, &mut version))?
        } else {
            Vec::new()
        };
        for path in entries(folder)? {
            if path.is_file()
                && path != description
                && path.extension().is_none_or(|ending| ending != "sig")
                && listed.iter().all(|(known, ..)| *known != path)
            {
                listed.push((path.clone(), name_of(&path), false));
            }
        }
        if let [(.., is_main)] = &mut listed[..] {
            *is_main = true;
        }
        ensure!(
            listed.iter().filter(|(.., is_main)| *is_main).count() == 1,
            "{} must have exactly one main program",
            folder.display()
        );
        listed.sort_by_key(|(.., is_main)| !is_main);
        let files: Vec<_> = listed.into_iter().map(|file| keys.signed(file)).collect::<Result<_, _>>()?;
        self.report_file(
            folder,
            Verdict::Mapped,
            format!("{app} version {number}: {}", Vec::from_iter(files.iter().map(|file| &*file.name)).join(", ")),
        );
        self.versions.push(PlannedVersion { app, version, files });
        Ok(())
    }

    /// version.xml.
    fn describe(&mut self, file: &Node, folder: &Path, version: &mut AppVersion) -> Result<Vec<Listed>, Fault> {
        let (mut listed, options): (_, &mut ClientOptions) = (Vec::new(), version.options.get_or_insert_default());
        for option in &file.child("version").ok_or_else(|| file.fault("has no <version>"))?.children {
            match &*option.name {
                "file" => {
                    let physical = option.required("physical_name")?;
                    let path = Some(folder.join(&physical.text))
                        .filter(|path| path.is_file())
                        .ok_or_else(|| physical.fault(format_args!("names {}, which is not there", physical.text)))?;
                    for other in option.children.iter().filter(|field| {
                        !["physical_name", "logical_name", "main_program", "copy_file"].contains(&&*field.name)
                    }) {
                        self.report(other, Verdict::Unused, "Muster serves the file itself, as it is");
                    }
                    let name =
                        option.child("logical_name").map_or_else(|| name_of(&path), |logical| logical.text.clone());
                    listed.push((path, name, option.flag_of("main_program")?));
                }
                "dont_throttle" => options.dont_throttle = option.flag()?,
                "needs_network" => options.needs_network = option.flag()?,
                "is_wrapper" => options.is_wrapper = option.flag()?,
                "file_prefix" => options.file_prefix = option.text.clone(),
                "beta" => version.state = if option.flag()? { VersionState::Beta } else { VersionState::Active }.into(),
                "api_version" => self.report(
                    option,
                    Verdict::Attention,
                    "Clients are told 7.20, which suits programs built with BOINC 7.5 or later",
                ),
                _ => self.report(option, Verdict::Attention, "Muster has no such option"),
            }
        }
        Ok(listed)
    }
}

//! Makes a signed version of a program.

use std::{
    io::{BufRead, Read, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use muster_proto::{AppVersion, PublishVersionRequest, VersionFile, VersionState};
use serde::Deserialize;

use super::{
    Api, LocalFile,
    app_settings::overlay,
    key::{KeyFile, Signed},
    upload_missing,
};

pub const LAUNCHER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/launcher"));
/// BOINC's name for the platform that this program, and so its launcher, was built for.
const OWN_PLATFORM: &str =
    if cfg!(target_arch = "aarch64") { "aarch64-unknown-linux-gnu" } else { "x86_64-pc-linux-gnu" };

#[derive(Default, clap::Args, Deserialize)]
#[command(next_help_heading = "Version")]
pub struct Build {
    /// Another file that the program needs beside it
    #[arg(long = "file", value_name = "PATH")]
    files: Option<Vec<PathBuf>>,
    /// BOINC's name for the program's platform [default: this machine's]
    #[arg(long)]
    platform: Option<String>,
    /// What it needs of a host and takes of it, such as mt or opencl_nvidia. See `policy classes`
    #[arg(long, value_name = "NAME")]
    plan_class: Option<String>,
    /// The files are not a program, but what a container app's wrapper runs on this kind of processor
    #[arg(long, value_parser = ["intel", "arm"], conflicts_with_all = ["platform", "launcher"])]
    variant: Option<String>,
    /// The version's number [default: the next]
    #[arg(long, value_name = "N")]
    version: Option<u32>,
    /// Send it only to accounts that are marked as beta testers
    #[arg(long, num_args = 0, default_missing_value = "true")]
    beta: Option<bool>,
    /// The program uses BOINC's library, and runs without the launcher
    #[arg(long, num_args = 0, default_missing_value = "true")]
    boinc_aware: Option<bool>,
    /// A launcher built for another Linux platform
    #[arg(long, value_name = "PATH")]
    launcher: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct Signing {
    /// Take signatures from this file of `muster key sign`, in place of a key
    #[arg(long, value_name = "FILE")]
    signatures: Option<PathBuf>,
    #[command(flatten)]
    key: KeyFile,
}

impl Build {
    /// Paths in the file are relative to `folder`.
    pub fn over(self, mut file: Self, folder: &Path) -> Self {
        file.files.iter_mut().flatten().chain(&mut file.launcher).for_each(|path| *path = folder.join(&*path));
        overlay!(self, file; files, platform, plan_class, variant, version, beta, boinc_aware, launcher)
    }

    /// Uploads and signs the files.
    pub async fn request(
        self,
        api: &Api,
        app: &str,
        program: PathBuf,
        signing: &Signing,
    ) -> anyhow::Result<PublishVersionRequest> {
        let variant = self.variant.is_some();
        let platform = self.variant.or(self.platform).unwrap_or_else(|| OWN_PLATFORM.into());
        let mut own_launcher = tempfile::NamedTempFile::new()?;
        let launcher = match self.launcher {
            _ if variant || self.boinc_aware == Some(true) => None,
            Some(given) => Some(given),
            None if platform == OWN_PLATFORM => {
                own_launcher.write_all(LAUNCHER).map(|()| Some(own_launcher.path().to_owned()))?
            }
            None => {
                eprintln!(
                    "There is no launcher for {platform}, so the program must use BOINC's library (see --boinc-aware \
                     and --launcher)."
                );
                None
            }
        };
        let launched = launcher.is_some();
        let paths = launcher.into_iter().chain([program.clone()]).chain(self.files.into_iter().flatten());
        let local: Vec<LocalFile> = paths.map(LocalFile::measure).collect::<Result<_, _>>()?;
        if platform.contains("linux") {
            check_first_line(&program)?;
        }
        let signed = match &signing.signatures {
            Some(path) => Signed::read(path)?,
            None => Signed::by(&signing.key.load_or_create()?, local.iter().map(|file| file.digest.md5))?,
        };
        let file = |(position, file): (usize, &LocalFile)| {
            let name = if launched && position == 0 {
                "launcher".into()
            } else {
                file.path.file_name().unwrap_or_default().to_string_lossy()
            };
            let missing =
                || format!("{name} has no signature: sign it with `muster key sign`, using this release of Muster");
            anyhow::Ok(VersionFile {
                signature: signed.of(&file.digest).with_context(missing)?.into(),
                name: name.into_owned(),
                sha256: file.sha256(),
                executable: file.path.metadata()?.permissions().mode() & 0o100 != 0,
            })
        };
        let version = AppVersion {
            number: self.version.unwrap_or(0),
            platform,
            files: local.iter().enumerate().map(file).collect::<Result<_, _>>()?,
            plan_class: self.plan_class.unwrap_or_default(),
            variant,

            launched,
            state: if self.beta == Some(true) { VersionState::Beta } else { VersionState::Active }.into(),
            ..AppVersion::default()
        };
        upload_missing(api, &local).await?;
        Ok(PublishVersionRequest { app: app.into(), version: Some(version), code_sign_key: signed.public_key })
    }
}

/// A script saved by a Windows editor would fail on every host, with a message that hides the cause.
fn check_first_line(program: &Path) -> anyhow::Result<()> {
    let mut line = Vec::new();
    std::io::BufReader::new(std::fs::File::open(program)?.take(256)).read_until(b'\n', &mut line)?;
    let spoilt = line.starts_with(b"#!") && line.ends_with(b"\r\n") || line.starts_with("\u{feff}#!".as_bytes());
    ensure!(
        !spoilt,
        "{} has Windows line endings or a byte-order mark, so Linux cannot run it: convert it with dos2unix",
        program.display()
    );
    Ok(())
}

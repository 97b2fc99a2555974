//! A real S3 server, started as the chart starts it.

use std::{net::Ipv4Addr, process::Stdio};

use tempfile::TempDir;
use tokio::process::{Child, Command};

use crate::until;

const SECRET: &str = "not-a-real-secret";
const PORT: u16 = 8333;

pub struct Store {
    folder: TempDir,
    address: String,
    endpoint: String,
}

impl Default for Store {
    fn default() -> Self {
        let address = Ipv4Addr::new(127, 0, rand::random_range(1..255), 9).to_string();
        Self { folder: tempfile::tempdir().unwrap(), endpoint: format!("http://{address}:{PORT}"), address }
    }
}

impl Store {
    pub fn endpoint(&self) -> &str {
        &self.endpoint
    }

    /// What has a project keep its files here.
    pub fn settings(&self) -> [(&str, &str); 4] {
        [
            ("MUSTER_FILES", "s3://muster/some/prefix"),
            ("AWS_ENDPOINT", &self.endpoint),
            ("AWS_ACCESS_KEY_ID", "muster"),
            ("AWS_SECRET_ACCESS_KEY", SECRET),
        ]
    }

    pub async fn start(&self, flags: &[&str]) -> Child {
        let (folder, address) = (self.folder.path(), self.address.as_str());
        let (mut script, ready) = (Command::new("sh"), folder.join("ready"));
        let _ = std::fs::remove_file(&ready);
        script.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/../helm/muster/files/s3.sh")).args(flags).current_dir(folder);
        script.env("S3_DATA", folder).env("TMPDIR", folder).env("HOME", folder).env("AWS_SECRET_ACCESS_KEY", SECRET);
        script.env("S3_ADDRESS", address).env("S3_INNER_ADDRESS", address).stdout(Stdio::null()).stderr(Stdio::null());
        let mut server = script.kill_on_drop(true).spawn().unwrap();
        until("S3 is ready", async || {
            assert_eq!(server.try_wait().unwrap(), None, "SeaweedFS is needed: use deploy/dev");
            ready.exists() && tokio::net::TcpStream::connect((address, PORT)).await.is_ok()
        })
        .await;
        server
    }
}

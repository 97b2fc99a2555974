//! A file system that can really be filled: a tmpfs in a mount namespace of the suite's own.

use std::{fs, io::Write, path::PathBuf, process::Command};

const VARIABLE: &str = "MUSTER_FAULTS_DISK";

pub struct Disk(PathBuf);

impl Disk {
    /// The first call runs the whole program again inside the namespace, with its temporary files on the new disk.
    pub fn of_our_own() -> Self {
        if let Some(folder) = std::env::var_os(VARIABLE) {
            assert!(
                Command::new("mount")
                    .args(["-t", "tmpfs", "-o", "size=80%", "faults"])
                    .arg(&folder)
                    .status()
                    .unwrap()
                    .success()
            );
            return Self(folder.into());
        }
        let (folder, mut again) = (tempfile::tempdir().unwrap(), Command::new("unshare"));
        if !rustix::process::geteuid().is_root() {
            again.args(["--map-current-user", "--keep-caps"]);
        }
        again.arg("--mount").args(std::env::args_os()).env(VARIABLE, folder.path()).env("TMPDIR", folder.path());
        let status = again.status().expect("unshare is installed");
        drop(folder);
        std::process::exit(status.code().unwrap_or(1))
    }

    fn resize(&self, size: &str) -> bool {
        Command::new("mount")
            .args(["-o", &format!("remount,size={size}"), "-t", "tmpfs", "faults"])
            .arg(&self.0)
            .output()
            .unwrap()
            .status
            .success()
    }

    pub fn fill(&self) {
        let shrink = |spare: u64| {
            let usage = rustix::fs::statvfs(&self.0).unwrap();
            self.resize(&((usage.f_blocks - usage.f_bfree) * usage.f_frsize + (spare << 20)).to_string())
        };
        assert!((1..20).any(shrink), "the disk cannot be shrunk");
        let mut ballast = fs::File::create(self.0.join("ballast")).unwrap();
        while ballast.write_all(&[0; 4096]).is_ok() {}
    }

    pub fn free(&self) {
        assert!(self.resize("80%"));
        fs::remove_file(self.0.join("ballast")).unwrap();
    }
}

//! Compiles the protos without `protoc`, and keeps their descriptors for reflection.

use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

/// Messages that are also given to Postgres as JSON, so their fields' names must stay.
const STORED: [&str; 18] = [
    "Assimilation",
    "ClientOptions",
    "CreditRule",
    "Gpu",
    "HostInfo",
    "ImportedDeletion",
    "ImportedHost",
    "ImportedStanding",
    "ImportedTeam",
    "ImportedVersion",
    "ImportedVolunteer",
    "Keywords",
    "OpenCl",
    "OwnVersion",
    "Placement",
    "Preferences",
    "Validation",
    "WslDistro",
];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=muster");
    let mut protos = fs::read_dir("muster/v1")?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    protos.sort();
    let descriptors = protox::compile(protos, ["."])?;
    fs::write(PathBuf::from(env::var("OUT_DIR")?).join("descriptors.bin"), descriptors.encode_to_vec())?;
    let mut builder =
        tonic_prost_build::configure().bytes(".").btree_map(".muster.v1.Preferences").btree_map(".muster.v1.JobTraits");
    for name in STORED {
        builder = builder.message_attribute(
            format!(".muster.v1.{name}"),
            "#[derive(serde::Serialize, serde::Deserialize)] #[serde(default)]",
        );
    }
    builder.compile_fds(descriptors)?;
    Ok(())
}

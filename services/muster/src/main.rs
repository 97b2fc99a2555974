use std::{io::ErrorKind, process::ExitCode};

use clap::Parser;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Lets secrets reach a container as files. Variables that are set already stay as they are.
fn read_env_files() -> anyhow::Result<()> {
    for path in std::env::var_os("MUSTER_ENV_FILES").iter().flat_map(std::env::split_paths) {
        dotenvy::from_path(&path).map_err(|error| match error {
            dotenvy::Error::Io(error) => anyhow::anyhow!("cannot read {}: {error}", path.display()),
            // The library's own message would quote the line.
            _ => anyhow::anyhow!("{} has a line that is not NAME=VALUE", path.display()),
        })?;
    }
    Ok(())
}

fn main() -> ExitCode {
    match read_env_files().and_then(|()| muster::Arguments::parse().run()) {
        Ok(()) => ExitCode::SUCCESS,
        // Whoever was reading, such as `head`, has seen enough.
        Err(error)
            if error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe) =>
        {
            ExitCode::FAILURE
        }
        Err(error) => {
            eprintln!("muster: {}", muster::explain(&error));
            ExitCode::FAILURE
        }
    }
}

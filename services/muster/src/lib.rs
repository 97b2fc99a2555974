//! The `muster` command: every service, and the command line that talks to them.

pub mod cli;
pub mod server;

use std::num::NonZeroUsize;

use clap::{CommandFactory, Parser, Subcommand};

/// A job server for fleets of computers that come and go and cannot be trusted.
#[derive(Parser)]
#[command(name = "muster", version)]
pub struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    options: cli::Options,
}

#[derive(Subcommand)]
enum Command {
    /// Run a whole project on this machine, with a private Postgres and Redis
    Up(server::up::Up),
    /// Run one or more services
    Serve(server::Serve),
    /// Create or upgrade the database's tables
    Migrate(server::Migrate),
    /// Copy a project's database, files and keys, while it runs
    Backup(server::backup::Backup),
    /// Make a project from a backup, where there is none
    Restore(server::backup::Restore),
    /// Ask services whether they are ready
    Health(server::health::Health),
    #[command(flatten)]
    Client(cli::Command),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

impl Arguments {
    pub fn run(self) -> anyhow::Result<()> {
        let threads = match &self.command {
            Command::Up(up) => up.tuning.threads(),
            Command::Serve(serve) => serve.tuning.threads(),
            _ => NonZeroUsize::MIN,
        };
        let mut builder = match threads.get() {
            1 => tokio::runtime::Builder::new_current_thread(),
            _ => tokio::runtime::Builder::new_multi_thread(),
        };
        let runtime = builder.worker_threads(threads.get()).enable_all().build()?;
        let outcome = runtime.block_on(async {
            match self.command {
                Command::Up(up) => up.run(self.options.output()).await,
                Command::Serve(serve) => serve.run().await,
                Command::Migrate(migrate) => migrate.run(self.options.output()).await,
                Command::Backup(backup) => backup.run(self.options.output()).await,
                Command::Restore(restore) => restore.run(self.options.output()).await,
                Command::Health(health) => health.run(self.options.output()).await,
                Command::Client(command) => command.run(self.options).await,
                Command::Completions { shell } => {
                    let mut script = Vec::new();
                    clap_complete::generate(shell, &mut Self::command(), "muster", &mut script);
                    Ok(std::io::Write::write_all(&mut std::io::stdout(), &script)?)
                }
            }
        });
        runtime.shutdown_background();
        outcome
    }
}

/// An error and its causes on one line, with a server's refusal in the server's own words.
pub fn explain(error: &anyhow::Error) -> String {
    let mut causes: Vec<String> = Vec::new();
    for cause in error.chain() {
        let text = cause
            .downcast_ref::<tonic::Status>()
            .map_or_else(|| cause.to_string(), |status| status.message().to_owned());
        // Many libraries repeat their cause in their own message.
        if !causes.last().is_some_and(|outer| outer.contains(&text)) {
            causes.push(text);
        }
    }
    causes.join(": ")
}

//! Runs an ordinary program as a BOINC task, on Linux.
//!
//! The client starts this in the task's folder and takes it for a program built with BOINC's library.

mod client;
#[allow(dead_code, reason = "only the server encodes")]
mod contract;
mod family;
mod messages;
mod workspace;

use std::{
    io,
    os::unix::process::parent_id,
    process::ExitCode,
    thread::sleep,
    time::{Duration, Instant},
};

use client::{Client, Order};
use family::Family;
use workspace::Workspace;

/// The client's own codes for these two ends.
const ABORTED: u8 = 194;
const CHILD_FAILED: u8 = 195;
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// The client names a trickle by the second in which it takes it, so two must not come closer than this.
const REPORT_INTERVAL: Duration = Duration::from_secs(2);
/// A program that ends with more messages unsent loses the rest.
const MAX_LAST_MESSAGES: usize = 30;

fn main() -> ExitCode {
    let status = run().unwrap_or_else(|error| {
        eprintln!("launcher: {error}");
        Some(CHILD_FAILED)
    });
    // Without this file, the client takes the task to have been interrupted, and starts it again later.
    if let Some(status) = status {
        let _ = std::fs::write("boinc_finish_called", format!("{status}\n"));
    }
    status.unwrap_or(0).into()
}

/// Gives the task's exit status, or `None` if it was interrupted.
fn run() -> io::Result<Option<u8>> {
    let client_pid = parent_id();
    let word = std::env::args().find_map(|argument| contract::decode(argument.strip_prefix(contract::ARGUMENTS)?));
    let arguments = word.ok_or_else(|| io::Error::other("the arguments did not arrive whole"))?;
    let (client, workspace) = (Client::open()?, Workspace::prepare()?);
    let mut family = Family::start(workspace.command()?.args(arguments))?;
    let mut reported = Instant::now();
    let status = loop {
        if let Some(status) = family.exit_status() {
            break status;
        }
        match client.order()? {
            Some(Order::Suspend) => family.suspend(),
            Some(Order::Resume) => family.resume(),
            Some(Order::Quit) => return Ok(None),
            Some(Order::Abort) => return Ok(Some(ABORTED)),
            None if parent_id() != client_pid => return Ok(None),
            None => sleep(POLL_INTERVAL),
        }
        if reported.elapsed() >= REPORT_INTERVAL {
            client.report(family::cpu_seconds())?;
            messages::exchange(&client)?;
            reported = Instant::now();
        }
    };
    // Whatever the program left running could still change its outputs.
    drop(family);
    for _ in 0..MAX_LAST_MESSAGES {
        if !messages::exchange(&client)? {
            break;
        }
        sleep(REPORT_INTERVAL);
    }
    client.report(family::cpu_seconds())?;
    if status == 0 {
        workspace.hand_over_outputs()?;
    }
    Ok(Some(status))
}

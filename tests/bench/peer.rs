//! The same work for BOINC's own server, which is set up outside this repository.
//!
//! Its control program is called with:
//!
//! | Arguments | To |
//! |---|---|
//! | `prepare life-cycle JOBS` | start an empty project with every daemon, and stage so many inputs of 1 KiB |
//! | `submit` | submit a quorum-2 job for each |
//! | `wait` | return once all are assimilated |
//! | `prepare dispatch JOBS` | start one with so many quorum-2 jobs ready to send, and only its scheduler and feeder |
//! | `cpu` | print the milliseconds that all its processes have used, with its database and web server |
//! | `memory` | print the megabytes that they hold, without its database |
//! | `stop` | stop them all |

use std::time::Instant;

use muster_tests::fleet::{Fleet, Shape};

use crate::{Options, Workload, load::LIFE_CYCLE_JOBS};

/// `None` if there is no peer, or it has no such workload.
pub async fn beside(options: &Options, workload: Workload) -> Option<String> {
    let (url, program) = options.peer.as_ref().zip(options.peer_control.as_ref())?;
    let control = async |args: &[&str]| {
        let output = tokio::process::Command::new(program).args(args).output().await.unwrap();
        assert!(output.status.success(), "the peer's {args:?} failed: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    };
    let cpu_ms = async || control(&["cpu"]).await.trim().parse::<f64>().unwrap();
    // It is slower, so it is given fewer to dispatch.
    let (kind, jobs, tasks, tasks_per_contact, unit) = match workload {
        Workload::LifeCycle => ("life-cycle", LIFE_CYCLE_JOBS, 2 * LIFE_CYCLE_JOBS, 10, "workunit"),
        Workload::Contact => ("dispatch", 6000, 5000, 1, "contact"),
        Workload::Dispatch => ("dispatch", 12_000, 15_000, 10, "result"),
        _ => return None,
    };
    let (files, connections) =
        (workload == Workload::LifeCycle, options.peer_connections.unwrap_or(options.connections));
    control(&["prepare", kind, &jobs.to_string()]).await;
    let fleet =
        Fleet::enrol(url, Shape { connections, tasks_per_contact, files, is_peer: true, ..Shape::default() }).await;
    let (before, began) = (cpu_ms().await, Instant::now());
    if files {
        control(&["submit"]).await;
    }
    fleet.run(tasks).await;
    if files {
        control(&["wait"]).await;
    }
    let (seconds, cpu) = (began.elapsed().as_secs_f64(), cpu_ms().await - before);
    let memory = control(&["memory"]).await;
    control(&["stop"]).await;

    let mut record = fleet.record.into_inner();
    let contacts = record.latencies.len();
    let count = match workload {
        Workload::LifeCycle => jobs,
        Workload::Contact => contacts,
        _ => record.sent,
    } as f64;
    Some(format!(
        "{:.2} CPU-ms per {unit}; {:.0}/s; contact p50 {:.1?}, p99 {:.1?}; {contacts} contacts for {} tasks; {} MB; errors {:?}",
        cpu / count,
        count / seconds,
        record.percentile(50),
        record.percentile(99),
        record.sent,
        memory.trim(),
        record.errors
    ))
}

//! The CPU time and memory of every server process: all that descend from this one, other than a driver.

use std::{collections::BTreeMap, fs, time::Instant};

const SERVERS: [&str; 3] = ["muster", "postgres", "redis-server"];

pub struct Usage {
    pub at: Instant,
    /// By program. Includes children that have ended.
    cpu_ms: [f64; 3],
    /// Proportional set sizes.
    pub muster_mb: f64,
    pub redis_mb: f64,
    pub postgres_mb: f64,
    /// The peak resident size of each `muster` process, by process id.
    pub peaks_mb: BTreeMap<u32, f64>,
}

impl Usage {
    pub fn now() -> Self {
        let mut processes = BTreeMap::new();
        for entry in fs::read_dir("/proc").unwrap().flatten() {
            let stat = fs::read_to_string(entry.path().join("stat")).unwrap_or_default();
            let Some(((pid, name), fields)) =
                stat.rsplit_once(") ").and_then(|(head, rest)| Some((head.split_once(" (")?, rest)))
            else {
                continue;
            };
            let numbers: Vec<u32> = fields.split(' ').map(|field| field.parse().unwrap_or(0)).collect();
            processes.insert(
                pid.parse::<u32>().unwrap(),
                (name.to_owned(), numbers[1], numbers[11..15].iter().sum::<u32>()),
            );
        }
        let is_ours = |pid| {
            std::iter::successors(Some(pid), |pid| Some(processes.get(pid)?.1)).any(|pid| pid == std::process::id())
        };
        let mut usage = Self {
            at: Instant::now(),
            cpu_ms: [0.0; 3],
            muster_mb: 0.0,
            redis_mb: 0.0,
            postgres_mb: 0.0,
            peaks_mb: BTreeMap::new(),
        };
        for (&pid, (name, _, ticks)) in processes.iter().filter(|(pid, _)| is_ours(**pid)) {
            let Some(server) = SERVERS.iter().position(|server| server == name) else { continue };
            usage.cpu_ms[server] += f64::from(*ticks) * 1000.0 / rustix::param::clock_ticks_per_second() as f64;
            *[&mut usage.muster_mb, &mut usage.postgres_mb, &mut usage.redis_mb][server] +=
                megabytes(pid, "smaps_rollup", "Pss:");
            if server == 0 {
                usage.peaks_mb.insert(pid, megabytes(pid, "status", "VmHWM:"));
            }
        }
        usage
    }

    pub fn cpu_ms_since(&self, before: &Self) -> f64 {
        self.cpu_ms.iter().sum::<f64>() - before.cpu_ms.iter().sum::<f64>()
    }

    /// The cost and rate of `count` of `unit`, done since `before`.
    pub fn per(&self, before: &Self, count: usize, unit: &str) -> String {
        let part = |server: usize| (self.cpu_ms[server] - before.cpu_ms[server]) / count as f64;
        let (total, rate) =
            (self.cpu_ms_since(before) / count as f64, count as f64 / (self.at - before.at).as_secs_f64());
        format!(
            "{total:.3} CPU-ms per {unit} (Muster {:.3}, Postgres {:.3}, Redis {:.3}); {rate:.0}/s",
            part(0),
            part(1),
            part(2)
        )
    }
}

/// 0 for a process that has ended.
pub fn megabytes(pid: u32, file: &str, field: &str) -> f64 {
    let text = fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default();
    let kib = text.lines().find_map(|line| line.strip_prefix(field)?.trim().strip_suffix(" kB")?.parse::<f64>().ok());
    kib.unwrap_or(0.0) * 1024.0 / 1e6
}

//! Large projects, written by SQL as the services would have left them. The audit at the end of each run checks that.

use muster_model::{Basis, Claim, Combination, Digest, ResultId};
use muster_tests::{host::Host, project::Project, until};

/// Of each job that is done.
const ANSWER: &[u8] = b"an answer";

/// Adds so many hosts with credit, four to an account, to a project that has none. Gives the host of which they are copies.
pub async fn add_hosts(project: &Project, hosts: usize) -> Host {
    let mut first = Host::of(project.url(), "first").await;
    first.contact(0).await;
    let (accounts, teams) = (hosts.div_ceil(4), hosts.div_ceil(100));
    let sql = format!(
        "INSERT INTO team (name, founder_id, is_open) SELECT 'Team ' || n, n + 1, true FROM generate_series(1, {teams}) AS n;
        INSERT INTO volunteer (email, name, account_key, is_public, team_id)
        SELECT n || '@example.org', 'Volunteer ' || n, md5(n::text), true, 1 + n % {teams} FROM generate_series(1, {accounts}) AS n;
        INSERT INTO host (volunteer_id, fingerprint, memo, cpid, description)
        SELECT 2 + n / 4, fingerprint, memo, md5(n::text), description FROM host, generate_series(0, {hosts} - 1) AS n;
        INSERT INTO standing SELECT id, 1, 500, 20, 20, '(20,1,0)', '(20,2.5e-10,0)', '(20,3600,0)' FROM host WHERE id > 1;
        WITH earner AS (
            SELECT 'host'::earner AS kind, id FROM host WHERE id > 1
            UNION ALL SELECT 'volunteer', id FROM volunteer WHERE id > 1 UNION ALL SELECT 'team', id FROM team
        ), paid AS (
            INSERT INTO earnings SELECT kind, id, random() * 1e12, 20, random() * 1e3, date_part('epoch', now()) FROM earner
            RETURNING earner, id, total
        )
        INSERT INTO purged_earnings SELECT * FROM paid"
    );
    project.execute(&sql).await;
    first
}

/// The start of a statement that makes a result of each row that follows: its id, host and state, and more as named.
fn add_results(more: &str) -> String {
    format!(
        "INSERT INTO result (nonce, batch_id, queue_id, version_id, work, slots, peak_flops, ledger, deadline,
                             id, volunteer_id, host_id, state{more})
        SELECT 0, batch_id, queue_id, 1, fpops, 1, 4e9, 'cpu', now() + interval '7 days',"
    )
}

/// Gives the only copy that each job of a batch wants to one of the hosts that have been added.
pub async fn send(project: &Project, batch: i64) {
    let sql = format!(
        "UPDATE workunit SET wanted = 0, holders = ARRAY[2 + number / 4] WHERE batch_id = {batch};
        WITH sent AS (
            {} id * 1000, holders[1], 2 + number, 'in_progress' FROM workunit WHERE batch_id = {batch} RETURNING *
        )
        INSERT INTO queue_usage SELECT queue_id, batch_id, ledger, count(*), sum(slots), sum(work), 0 FROM sent GROUP BY 1, 2, 3",
        add_results("")
    );
    project.execute(&sql).await;
}

#[derive(Clone, Copy)]
pub enum Ending {
    Done,
    Failed,
}

/// Ends each job of a quorum-2 batch with a copy on each of the first two hosts, which must be of the first two accounts.
pub async fn end(project: &Project, batch: i64, ending: Ending) {
    let (digest, answer) = (hex::encode(Digest::pack([&Digest::of(ANSWER)])), hex::encode(ANSWER));
    let claim = Claim {
        result: ResultId(1_000_000),
        seconds: 2.5,
        peak: 4e9,
        version_scale: 1.0 / 3.0,
        host_scale: 1.0 / 3.0,
        operations: 1e10 / 3.0,
        weight: 1,
    };
    let basis = Basis::Work {
        estimate: 1e12,
        ratio: 1.0 / 3.0,
        claims: vec![claim; 2],
        combined: Combination::Low,
        operations: 1e10 / 3.0,
    };
    let basis = serde_json::to_string(&basis).unwrap();
    let (workunit, result, counted, rest) = match ending {
        Ending::Done => (
            "state = 'done', canonical_result_id = id * 1000",
            "'success', 'valid', 0",
            "done",
            format!(
                "INSERT INTO output SELECT id, 0, '\\x{digest}', '\\x{answer}' FROM result WHERE batch_id = {batch};
                INSERT INTO ledger (result_id, trickle_id, batch_id, volunteer_id, host_id, amount, basis)
                SELECT id, 0, batch_id, volunteer_id, host_id, 0, '{basis}' FROM result WHERE batch_id = {batch}"
            ),
        ),
        Ending::Failed => (
            "state = 'too_many_errors'",
            "'error', 'pending', 1",
            "failed",
            format!("INSERT INTO failure SELECT batch_id, id FROM result WHERE batch_id = {batch}"),
        ),
    };
    let sql = format!(
        "UPDATE workunit SET {workunit}, wanted = 0, holders = '{{1,2}}' WHERE batch_id = {batch};
        {} id * 1000 + copy, copy + 1, copy + 1, {result}, now(), 1, 1, false, 'a line of its log'
        FROM (SELECT * FROM workunit WHERE batch_id = {batch} ORDER BY id) AS workunit, generate_series(0, 1) AS copy;
        {rest};
        INSERT INTO batch_progress (batch_id, {counted}, workunit_ids, made_at)
        SELECT {batch}, count(*), array_agg(id), now() - interval '1 hour'
        FROM workunit WHERE batch_id = {batch} GROUP BY number / 100",
        add_results(", verdict, exit_status, reported_at, cpu_seconds, elapsed_seconds, late, stderr")
    );
    project.execute(&sql).await;
}

/// Waits out what so much writing has left to do, and the day's export.
pub async fn settle(project: &Project) {
    let sql = "SELECT (export_ended_at > '-infinity' AND NOT EXISTS (SELECT FROM batch_progress))::text FROM project";
    until("the janitor has caught up", async || project.query(sql).await == "true").await;
    project.execute("VACUUM ANALYZE; CHECKPOINT").await;
}

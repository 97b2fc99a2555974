//! A million hosts, from MariaDB to the export for statistics sites.

use std::time::Instant;

use muster_tests::{host::Http, mariadb::OldDatabase, project::Project, until};

use crate::{submit::timed, usage::megabytes};

/// Imports so many hosts, of a quarter as many accounts, all with credit and consent.
async fn import(project: &mut Project, hosts: usize) -> String {
    let (mut old, users) = (OldDatabase::start(project).await, hosts / 4);
    old.run(&format!(
        "INSERT INTO team (id, name, userid, joinable, total_credit) SELECT seq, concat('Team ', seq), seq, 1, rand(1) * 1e8 FROM seq_1_to_{teams};
        INSERT INTO user (id, name, email_addr, passwd_hash, authenticator, cross_project_id, teamid, show_hosts, total_credit, expavg_credit, expavg_time, project_prefs)
        SELECT seq, concat('Volunteer ', seq), concat(seq, '@example.org'), md5(concat('password', seq, '@example.org')), md5(seq), md5(-seq), seq % {teams}, 1,
            rand(2) * 1e6, rand(3) * 1e3, unix_timestamp(), '<project_preferences><resource_share>100</resource_share></project_preferences>'
        FROM seq_1_to_{users};
        INSERT INTO consent SELECT id, id, 2, 1, 1 FROM user;
        INSERT INTO host (id, userid, host_cpid, rpc_time, domain_name, os_name, os_version, p_vendor, p_model, p_ncpus, p_fpops, m_nbytes, total_credit, expavg_credit, expavg_time)
        SELECT seq, 1 + seq % {users}, md5(seq), unix_timestamp(), concat('machine-', seq), 'Linux Debian', 'Debian GNU/Linux 12 [6.1.0|libc 2.36]', 'A vendor',
            'A 16-core processor [Family 25 Model 33 Stepping 2]', 16, 4e9, 32e9, rand(4) * 1e5, rand(5) * 1e3, unix_timestamp()
        FROM seq_1_to_{hosts}", teams = users / 25)).await;
    project.env.insert("MUSTER_IMPORT_URL".into(), old.url.clone());
    let (took, command_mb) = timed(project, &["import", "database"]).await;
    format!("the import takes {took:.1?}, and {command_mb:.0} MB in the command")
}

pub async fn million() -> String {
    let mut project = Project::up(&[]).await;
    let imported = import(&mut project, 1_000_000).await;
    until("the export begins", async || {
        project.query("SELECT (export_began_at > '-infinity')::text FROM project").await == "true"
    })
    .await;
    let (began, http, url) = (Instant::now(), Http::default(), format!("{}stats/host.gz", project.url()));
    until("the export is there", async || http.get(&url.replace("host.gz", "tables.xml")).await.is_ok()).await;
    let (took, size, server_mb) =
        (began.elapsed(), http.get(&url).await.unwrap().len(), megabytes(project.pid(), "status", "VmHWM:"));
    project.finish().await;
    format!(
        "{imported}; the export takes {took:.1?}, and host.gz has {} MB; Muster's peak is {server_mb:.0} MB",
        size / 1_000_000
    )
}

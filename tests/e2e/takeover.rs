//! A BOINC project's people, from its database.

use muster_tests::{
    host::{Host, Http, md5, text},
    mariadb::OldDatabase,
    project::Project,
    visitor::Visitor,
};

use crate::{
    CREDIT, assert_close,
    import::{plain, write_old_project},
};

const RECORDS: &str = "
    INSERT INTO team (id, name, userid, joinable, total_credit) VALUES (4, 'Old & new', 7, 1, 900);
    INSERT INTO user (id, name, email_addr, passwd_hash, authenticator, cross_project_id, teamid, show_hosts, total_credit, expavg_credit, expavg_time, project_prefs) VALUES
        (7, 'Zoë 東京', 'Seven@example.org', 'BCRYPT', 'key7', 'cpid7', 4, 1, 1000.25, 80, unix_timestamp() - 604800,
            '<project_preferences><resource_share>50</resource_share><venue name=\"work\"><resource_share>5</resource_share></venue></project_preferences>'),
        (8, 'withdrawn', 'eight@example.org', md5('old passwordeight@example.org'), 'key8', 'cpid8', 99, 1, 5, 0, 0, '<broken');
    INSERT INTO consent VALUES (1, 7, 2, 10, 1), (2, 8, 2, 10, 1), (3, 8, 2, 20, 0);
    INSERT INTO host (id, userid, host_cpid, rpc_seqno, venue, total_credit) VALUES (31, 7, 'h', 40, 'work', 600), (32, 0, 'merged', 0, '', 0), (33, 55, 'stray', 0, '', 0);
    INSERT INTO app (id, name, deprecated) VALUES (3, 'fold', 0);
    INSERT INTO platform VALUES (2, 'windows_x86_64');
    INSERT INTO app_version VALUES (9, 3, 2, 105, 'wide', 500, 1.5, 0, 0);
    INSERT INTO host_app_version VALUES (31, 9, 60, 25, 30, 1.5, 30, 1e-9, 0, 30, 4000, 0);
    INSERT INTO user_deleted VALUES (6, 'gone', unix_timestamp());
    INSERT INTO workunit VALUES (1, 2), (2, 0)";

#[tokio::test]
async fn people_keep_their_keys_passwords_and_credit() {
    let mut project = Project::up(&[]).await;
    let mut old = OldDatabase::start(&project).await;
    let hash = bcrypt::hash_with_salt(md5(b"new passwordseven@example.org"), 4, [7; 16])
        .unwrap()
        .format_for_version(bcrypt::Version::TwoY);
    old.run(&RECORDS.replace("BCRYPT", &hash)).await;
    project.env.insert("MUSTER_IMPORT_URL".into(), old.url.clone());
    project.write("key", write_old_project(&project, plain).to_text().unwrap());
    project.say("import project old").await;
    assert_eq!(project.say("import database --dry-run").await["counts"]["volunteers"], 2);
    project.deny("import database", "1 jobs are unfinished").await;
    old.run("UPDATE workunit SET assimilate_state = 2; UPDATE user SET authenticator = 'key7'").await;
    project.deny("import database", "unique").await;
    assert_eq!(project.query("SELECT count(*)::text FROM team").await, "0");

    // A rehearsal, and then the real one.
    old.run("UPDATE user SET authenticator = concat('key', id)").await;
    project.say("import database").await;
    old.run("UPDATE user SET total_credit = total_credit + 1").await;
    let report = project.say("import database").await;
    assert_eq!(
        report["counts"],
        serde_json::json!({"teams": 1, "volunteers": 2, "hosts": 1, "versions": 1, "standings": 1, "deletions": 1})
    );
    assert!(
        ["1 hosts are passed over", "such as those of 8"].iter().all(|note| report["notes"].to_string().contains(note)),
        "{report}"
    );
    assert_eq!(
        project.query("SELECT concat_ws(' ', quota, streak, (SELECT count(*) FROM version_ratio)) FROM standing").await,
        "60 25 1"
    );

    project.add_app("other", &["--quorum", "1"]).await;
    project.submit(&["other", "--count", "1"]).await;
    let mut host = Host::new(&Http::default(), project.url(), &format!("7_{}", md5(format!("key7{hash}").as_bytes())));
    (host.id, host.sequence, host.scheduler) = (31, 41, format!("{}old_cgi/cgi", project.url()));
    let reply = host.work(1).await.xml;
    assert_eq!(
        ["hostid", "user_name", "team_name", "resource_share", "user_total_credit"].map(|tag| text(&reply, tag)),
        ["", "Zoë 東京", "Old &amp; new", "5", "1001.25"]
    );
    assert!((text(&reply, "user_expavg_credit").parse::<f64>().unwrap() - 40.0).abs() < 0.1);
    project.settled().await;
    assert_close(text(&host.contact(0).await.xml, "host_total_credit").parse().unwrap(), 600.0 + CREDIT);

    let mut visitor = Visitor::at(project.url());
    for (email, password, key) in
        [("seven@example.org", "new password", "key7"), ("eight@example.org", "old password", "key8")].repeat(2)
    {
        visitor.post("login", &[("email", email), ("password", "a guess")]).await.is(403, "wrong");
        visitor.post("login", &[("email", email), ("password", password)]).await.leads_to("account");
        assert_eq!(visitor.account_key().await, key);
    }
    let leaders = visitor.get("leaders").await;
    assert!(!leaders.is(200, "Zoë").text().contains("withdrawn"));
    project.deny("import database", "import into a new one").await;
    assert_eq!(text(&Host::of(project.url(), "newcomer").await.contact(0).await.xml, "userid"), "1009");
    project.finish().await;
}

//! Attaching.

use muster_tests::{
    host::{Host, Http, md5, text},
    project::Project,
};

#[tokio::test]
async fn a_volunteer_finds_the_project_and_their_account() {
    let project = Project::up(&["--name", "Stars & \"Gas\""]).await;
    project.add_app("app", &["--platform", "windows_x86_64"]).await;
    let http = Http::default();
    let page = async |path: &str| http.page(&format!("{}{path}", project.url())).await;
    assert_eq!(text(&page("").await, "scheduler"), format!("{}scheduler", project.url()));
    let config = page("get_project_config.php").await;
    assert_eq!(
        [text(&config, "name"), text(&config, "platform_name")],
        ["Stars &amp; &quot;Gas&quot;", "windows_x86_64"]
    );

    let (right, wrong) = (md5(b"right"), md5(b"wrong"));
    let call = async |script: &str, email: &str, hash: &str| {
        page(&format!("{script}_account.php?email_addr={email}&passwd_hash={hash}&user_name=%3C/user_name%3E+Zo%C3%AB"))
            .await
    };
    let key = text(&call("create", "One%40Example.org", &right).await, "authenticator").to_owned();
    assert_eq!(key.len(), 32);
    for script in ["create", "lookup"] {
        assert_eq!(text(&call(script, "one@example.org", &right).await, "authenticator"), key);
    }
    for (script, email, hash, number) in [
        ("create", "one@example.org", &*wrong, "-137"),
        ("lookup", "one@example.org", &wrong, "-206"),
        ("lookup", "nobody@example.org", &right, "-206"),
        ("create", "no-address", &right, "-1"),
        ("create", "nul%00@example.org", &right, "-1"),
        ("create", "two@example.org", "short", "-1"),
    ] {
        assert_eq!(text(&call(script, email, hash).await, "error_num"), number, "{script} {email}");
    }
    let reply = Host::new(&http, project.url(), &key).contact(1).await.xml;
    assert_eq!(text(&reply, "user_name"), "&lt;/user_name&gt; Zoë");
    assert!(reply.contains("No jobs are waiting.") && reply.contains("<next_rpc_delay>"), "{reply}");
    project.finish().await;
}

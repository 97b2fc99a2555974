//! Versions and the key that signs them.

use muster_tests::{
    host::{Host, text},
    project::Project,
};

#[tokio::test]
async fn hosts_get_the_version_that_they_should() {
    let project = Project::up(&[]).await;
    project.apply_policy("versions: {random_factor: 0}").await;
    let add = async |content: &str, options: &[&str]| {
        project.write("program", content);
        project.run(&[&["app", "add", "app", "program"], options].concat()).await["version"].clone()
    };
    for _ in 0..2 {
        assert_eq!(add("first", &["--memory", "1GiB", "--quorum", "3"]).await, 1);
    }
    assert_eq!(add("second", &[]).await, 2);
    assert_eq!(add("second, faster", &["--plan-class", "avx2"]).await, 2);
    assert_eq!(add("third", &["--beta"]).await, 3);
    assert_eq!(add("other", &["--platform", "windows_x86_64", "--boinc-aware"]).await, 1);
    let shown = project.run(&["app", "show", "app"]).await;
    assert_eq!((&shown["memory_bytes"], &shown["quorum"]), (&(1 << 30).into(), &3.into()));
    assert!(project.refused(&["app", "add", "app", "program", "--version", "2"]).await.contains("cannot change"));
    project.write("windows.sh", "#!/bin/sh\r\necho\r\n");
    assert!(project.refused(&["app", "add", "app", "windows.sh"]).await.contains("Windows line endings"));

    let batch = project.submit(&["app", "--count", "100"]).await.to_string();
    let sent = async |features: &str| {
        let host = Host::of(project.url(), "volunteer").await;
        let request = host.request(1).replace("<p_ncpus>", &format!("<p_features>{features}</p_features><p_ncpus>"));
        let reply = host.http.post(&host.scheduler, request).await.unwrap();
        let result = text(&reply, "result");
        format!("{}{}", text(result, "version_num"), text(result, "plan_class"))
    };
    assert_eq!([sent("sse2").await, sent("sse2 avx2").await], ["2", "2avx2"]);
    for (command, want) in [
        (&["account", "set", "1", "--beta"][..], "3"),
        (&["account", "set", "1", "--beta", "false"], "2"),
        (&["app", "deprecate", "app", "2"], "1"),
        (&["app", "release", "app", "3"], "3"),
        (&["account", "set", "1", "--banned"], ""),
        (&["account", "set", "1", "--banned", "false"], "3"),
        (&["batch", "cancel", &batch], ""),
        (&["submit", "app", "--count", "100", "--version", "1"], "1"),
    ] {
        project.run(command).await;
        assert_eq!(sent("").await, want, "after {command:?}");
    }
    assert!(project.refused(&["submit", "app", "--count", "1", "--version", "2"]).await.contains("no live version 2"));

    let mut host = Host::of(project.url(), "volunteer").await;
    host.take_one().await;
    project.run(&["host", "set", &host.id.to_string(), "--banned"]).await;
    assert!(host.contact(1).await.xml.contains("sends this computer no work"));
    assert_eq!(project.run(&["host", "list"]).await[host.id as usize - 1]["banned"], true);
    project.finish().await;
}

#[tokio::test]
async fn a_key_that_never_meets_the_server_signs_and_is_replaced() {
    let project = Project::up(&[]).await;
    let offline = async |args: &[&str]| {
        let status = project
            .muster(args)
            .env_remove("MUSTER_API")
            .env_remove("MUSTER_SIGNING_KEY")
            .output()
            .await
            .unwrap()
            .status;
        assert!(status.success(), "{args:?}");
    };
    project.write("program", "first");
    offline(&["key", "sign", "program", "--out", "signed.json", "--signing-key", "key-1"]).await;
    let add = ["app", "add", "app", "program", "--signatures", "signed.json"];
    project.run(&add).await;
    assert!(!project.path("key").exists());
    project.write("program", "tampered");
    assert!(project.refused(&add).await.contains("program has no signature"));
    assert!(project.refused(&add[..4]).await.contains("another code-signing key"));
    assert!(project.refused(&["key", "rotate", "--new-key", "key-2"]).await.contains("not the one in --signing-key"));

    project.submit(&["app", "--count", "10"]).await;
    let mut host = Host::of(project.url(), "volunteer").await;
    let first_signature = text(&host.contact(1).await.xml, "file_signature").to_owned();
    for (old, new) in [("key-1", "key-2"), ("key-2", "key-3")] {
        project.run(&["key", "export", "--out", "exported.json"]).await;
        offline(&["key", "resign", "exported.json", "--signing-key", old, "--new-key", new, "--out", "resigned.json"])
            .await;
        project.run(&["key", "rotate", "--signatures", "resigned.json"]).await;
    }
    // The host is two keys behind: it gets work again with the second, and its own task again with new signatures.
    for (key, tasks) in [("key-2", 0), ("key-3", 2)] {
        let reply = host.contact(1).await;
        host.code_sign_key = text(&reply.xml, "code_sign_key").into();
        assert_eq!(project.run(&["key", "show", "--signing-key", key]).await["public_key"], host.code_sign_key);
        assert!(
            reply.tasks.len() == tasks
                && reply.xml.contains("<code_sign_key_signature>")
                && !reply.xml.contains(&first_signature)
        );
    }
    project.finish().await;
}

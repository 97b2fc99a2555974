//! Uploads, downloads, and requests that cannot be read.

use http::Request;
use muster::server::Role;
use muster_tests::{
    host::{File, Host, Http, md5, text},
    project::{HTTP_PORT, Project},
    until,
};
use tokio::io::AsyncWriteExt;

async fn held(http: &Http, file: &File) -> String {
    let query =
        format!("<data_server_request>\n<get_file_size>{}</get_file_size>\n</data_server_request>\n", file.name);
    http.post(&file.url, query).await.unwrap()
}

/// Sends the first `cut` bytes to one gateway and hangs up. Gives the file as it is at another gateway.
pub async fn cut_off(project: &Project, output: &File, content: &[u8], cut: usize) -> File {
    let path = &output.url[project.url().len()..];
    let head = output.upload_head(content.len(), &md5(content), 0);
    let mut socket = tokio::net::TcpStream::connect(project.replica(Role::Gateway, 0, HTTP_PORT)).await.unwrap();
    let start = format!(
        "POST /{path} HTTP/1.1\r\nHost: muster\r\nContent-Length: {}\r\n\r\n{head}",
        head.len() + content.len()
    );
    socket.write_all(&[start.as_bytes(), &content[..cut]].concat()).await.unwrap();
    socket.shutdown().await.unwrap();
    let file =
        File { url: format!("http://{}/{path}", project.replica(Role::Gateway, 1, HTTP_PORT)), ..output.clone() };
    until("what arrived is held", async || text(&held(&Http::default(), &file).await, "file_size") == cut.to_string())
        .await;
    file
}

fn assert_refused(reply: &str, why: &str) {
    assert!(text(reply, "status") == "-1" && text(reply, "message").contains(why), "{reply} should say {why:?}");
}

#[tokio::test]
async fn only_a_tasks_own_whole_and_first_output_is_taken() {
    let project = Project::cluster(1).await;
    project.add_app("app", &["--quorum", "1", "--max-output", "20kB"]).await;
    let batch = project.submit(&["app", "--count", "6"]).await.to_string();
    let mut host = Host::of(project.url(), "volunteer").await;
    let http = host.http.clone();

    // One size is kept in Postgres, the other in object storage.
    for size in [100, 10_000] {
        let (task, reported, forgotten) = (host.take_one().await, host.take_one().await, host.take_one().await);
        let (file, content) = (&task.outputs[0], vec![b'a'; size]);
        let upload = async |file: &File, content: &[u8]| file.upload(&http, content, 0).await.unwrap();
        let raw = async |head: String| http.post(&file.url, [head.as_bytes(), &content].concat()).await.unwrap();

        let no_permit = File { url: format!("{}file_upload_handler", project.url()), ..file.clone() };
        assert_refused(&upload(&no_permit, &content).await, "not valid");
        assert_refused(&held(&http, &no_permit).await, "not valid");
        assert_refused(&upload(&File { name: "r1_1_0".into(), ..file.clone() }, &content).await, "not valid");
        host.end(&reported, 1, "");
        host.contact(0).await;
        assert_refused(&upload(&reported.outputs[0], &content).await, "no task");
        // As after a restore: the permit is good, but the row is another task's.
        let sql = "UPDATE result SET nonce = ~nonce WHERE id = $1";
        let id = forgotten.name.parse::<muster_model::TaskName>().unwrap().id;
        sqlx::query(sql).bind(id).execute(&mut project.database().await).await.unwrap();
        assert_refused(&upload(&forgotten.outputs[0], &content).await, "no task");
        sqlx::query(sql).bind(id).execute(&mut project.database().await).await.unwrap();

        assert_refused(&upload(file, &vec![0; 20_000_000]).await, "its limit is 20000");
        assert_refused(&raw(file.upload_head(size - 1, &md5(&content), 0)).await, "more data");
        assert_refused(&raw(file.upload_head(size, &md5(b"other"), 0)).await, "MD5");
        assert_eq!(text(&held(&http, file).await, "file_size"), "0");

        for _ in 0..2 {
            assert_eq!(text(&upload(file, &content).await, "status"), "0");
        }
        assert_refused(&upload(file, &vec![b'b'; size]).await, "other content");
        assert_eq!(text(&held(&http, file).await, "file_size"), size.to_string());
        host.end(&task, 0, "");
        host.contact(0).await;
        project.settled().await;
        project.run(&["batch", "fetch", &batch, "--out", "out"]).await;
        assert_eq!(project.read(&format!("out/{}/out", task.command_line)).as_bytes(), content);
    }
    project.finish().await;
}

#[tokio::test]
async fn broken_transfers_resume_even_at_another_gateway() {
    let project = Project::cluster(2).await;
    project.add_app("app", &["--quorum", "1", "--input", "small", "--input", "large"]).await;
    let content: Vec<u8> = (0..11_000_000_u32).map(|n| (n % 251) as u8).collect();
    let inputs = [&content[..4096], &content[..]];
    project.write("staged/small", inputs[0]);
    project.write("staged/large", inputs[1]);
    project.add_app("stager", &["--platform", "none", "--input", "in"]).await;
    project.submit(&["stager", "--from", "staged"]).await;
    let sha256s = inputs.map(|input| muster_model::Digest::of(input).sha256.to_vec().into()).into();
    let batch =
        project.submit_jobs("app", vec![muster_proto::Job { inputs: sha256s, ..Default::default() }]).await.unwrap();
    let mut host = Host::of(project.url(), "volunteer").await;
    let task = host.take_one().await;

    for (file, input) in task.inputs.iter().zip(inputs) {
        let from = async |start: usize| {
            host.http.send(Request::get(&file.url).header("range", format!("bytes={start}-")), "").await.unwrap()
        };
        let part = from(1000).await;
        assert_eq!((part.status().as_u16(), part.body().len()), (206, input.len() - 1000));
        assert_eq!(part.headers()["content-range"], format!("bytes 1000-{}/{}", input.len() - 1, input.len()));
        assert!(part.body() == &input[1000..]);
        assert_eq!(
            host.http.get(file.url.split('?').next().unwrap()).await.unwrap_err().to_string(),
            "HTTP 404 Not Found"
        );
        let past = from(input.len()).await;
        assert_eq!((past.status().as_u16(), past.body().len()), (416, 0));
    }

    let cut = 6_000_000;
    let file = cut_off(&project, &task.outputs[0], &content, cut).await;
    assert_eq!(text(&file.upload(&host.http, &content, cut + 1).await.unwrap(), "status"), "1");
    assert_eq!(text(&file.upload(&host.http, &content, cut).await.unwrap(), "status"), "0");
    assert!(!project.path("project/data/files/partial").exists());

    host.end(&task, 0, "");
    host.contact(0).await;
    project.run(&["batch", "wait", &batch.to_string()]).await;
    project.run(&["batch", "fetch", &batch.to_string(), "--out", "out"]).await;
    assert!(std::fs::read(project.path("out/0/out")).unwrap() == content);
    project.finish().await;
}

#[tokio::test]
async fn a_malformed_request_is_answered_in_the_clients_terms_and_changes_nothing() {
    let project = Project::cluster(1).await;
    project.add_app("app", &[]).await;
    project.submit(&["app", "--count", "5"]).await;
    let mut host = Host::of(project.url(), "volunteer").await;
    let task = host.take_one().await;
    host.end(&task, 1, "");
    let mut database = project.database().await;
    let mut rows = async || -> String {
        let sql =
            "SELECT concat(ARRAY(SELECT h FROM host h), ARRAY(SELECT r FROM result r), ARRAY(SELECT w FROM workunit w),
            ARRAY(SELECT o FROM output o))";
        sqlx::query_scalar(sql).fetch_one(&mut database).await.unwrap()
    };
    let before = rows().await;

    let good = host.request(1);
    for (body, why) in [
        (Vec::new(), "no scheduler_request"),
        ((0..=255).cycle().take(5000).collect(), "no scheduler_request"),
        (good[..good.len() - 10].into(), "not closed"),
        (good.replace("<hostid>", "<hostid>9999999999").into(), "hostid"),
        (good.replace(&host.account_key, "").into(), "no authenticator"),
        (good.replace(&host.account_key, "' OR 1=1 --").into(), "no account with this key"),
        (format!("<scheduler_request>{}", "<a>".repeat(1_000_000)).into(), "not closed"),
        (good.replace("<result>", &format!("{}<result>", " ".repeat(32 << 20))).into(), "in its first 16 MiB"),
    ] {
        let reply = host.http.post(&host.scheduler, body).await.unwrap();
        assert!(reply.starts_with("<scheduler_reply>\n") && reply.ends_with("</scheduler_reply>\n"), "{reply}");
        assert!(
            reply.contains(why) && reply.contains("<request_delay>") && !reply.contains("<result"),
            "{reply} should say {why}"
        );
    }
    let file = &task.outputs[0];
    for body in [String::new(), "<data>\n".into(), " ".repeat(10_000), file.upload_head(5, "no digest", 0)] {
        assert_eq!(text(&host.http.post(&file.url, body).await.unwrap(), "status"), "1");
    }
    assert_eq!(rows().await, before);
    project.finish().await;
}

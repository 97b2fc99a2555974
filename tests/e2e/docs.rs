//! What the docs tell users to run.

use std::{path::Path, process::Stdio};

use muster_tests::{host::Host, program, project::Project, until};
use tokio::process::Command;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

fn code_blocks<'a>(page: &'a str, language: &str) -> impl Iterator<Item = &'a str> {
    page.split("```").filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

#[tokio::test]
async fn the_tutorial_runs_as_written() {
    let page = include_str!("../../docs/tutorial.md");
    let script = format!(
        "set -e; trap 'kill $(jobs -p) 2>/dev/null || true' EXIT\n{}",
        String::from_iter(code_blocks(page, "sh"))
    );
    // An installed copy can be put to the same test.
    let folder =
        std::env::var_os("MUSTER_TUTORIAL_PATH").map_or_else(|| program("muster").with_file_name(""), Into::into);
    let scratch = tempfile::tempdir().unwrap();
    let mut bash = Command::new("timeout");
    bash.args(["240", "bash", "-c", &script]).current_dir(scratch.path()).stdin(Stdio::null()).env_clear();
    bash.env("PATH", format!("{}:{}", folder.display(), std::env::var("PATH").unwrap())).env("HOME", scratch.path());
    let output = bash.env("MUSTER_IDLE_POLL", "6s").env("DOCKER_HOST", "unix:///nonexistent").output().await.unwrap();
    let (stdout, stderr) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success(), "{stdout}{stderr}");
    assert_eq!(code_blocks(page, "text").filter(|shown| stdout.contains(shown)).count(), 2, "{stdout}");
}

/// The command that runs one of the examples, with the API's modules generated for it.
pub async fn python(project: &Project, example: &str) -> Command {
    let (generated, root) = (project.path("generated"), Path::new(ROOT));
    std::fs::create_dir_all(&generated).unwrap();
    let generate =
        "python -m grpc_tools.protoc -I proto --python_out=\"$0\" --grpc_python_out=\"$0\" proto/muster/v1/*.proto";
    let status = Command::new("sh").args(["-c", generate]).arg(&generated).current_dir(root).status().await.unwrap();
    assert!(status.success(), "grpcio-tools is needed: use deploy/dev test");
    let mut python = Command::new("python");
    python
        .arg(root.join("docs/examples").join(example))
        .env("PYTHONPATH", &generated)
        .env("no_grpc_proxy", "127.0.0.0/8")
        .kill_on_drop(true);
    python
}

#[tokio::test]
async fn the_python_example_submits_and_collects() {
    let project = Project::up(&[]).await;
    project.add_app("app", &["--quorum", "1", "--input", "in"]).await;
    let mut python = python(&project, "squares.py").await;
    python.arg("app").envs(&project.env);
    python.env("MUSTER_TOKEN", project.token("scientist", "submit").await);
    let mut example = python.stdout(Stdio::piped()).spawn().unwrap();
    let mut host = Host::of(project.url(), "volunteer").await;
    until("the example ends", async || {
        for task in host.contact(3).await.tasks {
            let n: u32 = host.http.page(&task.inputs[0].url).await.trim().parse().unwrap();
            host.deliver(&task, format!("{}\n", n * n).as_bytes()).await;
        }
        example.try_wait().unwrap().is_some()
    })
    .await;
    let printed = String::from_utf8(example.wait_with_output().await.unwrap().stdout).unwrap();
    let mut lines = Vec::from_iter(printed.lines());
    lines.sort_unstable();
    assert_eq!(lines, Vec::from_iter((0..10).map(|n| format!("square-{n}: {}", n * n))));
    project.finish().await;
}

#[test]
fn the_reference_names_every_command() {
    let page = include_str!("../../docs/cli.md");
    for command in <muster::Arguments as clap::CommandFactory>::command().get_subcommands() {
        let mut names =
            Vec::from_iter(command.get_subcommands().map(|sub| format!("{} {}", command.get_name(), sub.get_name())));
        names.extend(names.is_empty().then(|| command.get_name().to_owned()));
        for name in names {
            assert!(page.contains(&format!("`{name}")), "docs/cli.md lacks `{name}`");
        }
    }
}

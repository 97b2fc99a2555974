//! Compares what the hosts and the submitter were told with what the server has.

use std::collections::BTreeMap;

use muster_model::{Digest, ResultId, TaskName};
use muster_proto::FetchOutputsRequest;
use muster_tests::project::Project;

use crate::hosts::{Conduct, Record};

pub async fn compare(project: &Project, hosts: &Record, batches: &BTreeMap<i64, usize>) {
    let mut database = project.database().await;
    let sql = "SELECT id, total, (SELECT count(*) FROM workunit WHERE batch_id = batch.id AND state = 'done')
        FROM batch WHERE state <> 'loading' ORDER BY id";
    let stored: Vec<(i64, i64, i64)> = sqlx::query_as(sql).fetch_all(&mut database).await.unwrap();
    let want = Vec::from_iter(batches.iter().map(|(&id, &jobs)| (id, jobs as i64, jobs as i64)));
    assert!(stored == want, "the batches differ: {:?}", stored.iter().zip(&want).find(|(stored, want)| stored != want));

    let sql = "SELECT id, nonce, host_id, CASE state WHEN 'success' THEN verdict::text ELSE state::text END,
            (SELECT substring(digest FOR 32) FROM output WHERE result_id = id),
            (SELECT coalesce(sum(amount), 0)::bigint FROM ledger WHERE result_id = id)
        FROM result";
    type Row = (ResultId, i64, i32, String, Option<[u8; 32]>, i64);
    let (results, mut earned): (Vec<Row>, _) =
        (sqlx::query_as(sql).fetch_all(&mut database).await.unwrap(), BTreeMap::<i64, i64>::new());
    assert_eq!(results.len(), hosts.tasks.len(), "the server and the hosts count other tasks");
    for (id, nonce, host, fate, output, paid) in results {
        let own = &hosts.tasks[&TaskName { id, nonce }.to_string()];
        let (due_fate, due) = match own.conduct {
            Conduct::Honest => ("valid", 1_000_000),
            Conduct::Wrong => ("invalid", 0),
            Conduct::Crash => ("error", 0),
        };
        assert_eq!(
            (host, &*fate, output, paid, true),
            (own.host, due_fate, own.output, due, own.is_acknowledged),
            "result {id}"
        );
        *earned.entry(host.into()).or_default() += due;
    }
    let totals =
        sqlx::query_as("SELECT id, total FROM earnings WHERE earner = 'host'").fetch_all(&mut database).await.unwrap();
    assert_eq!(BTreeMap::from_iter(totals), earned, "hosts' credit");

    let (api, mut answers) = (project.api().await, 0);
    let honest = std::collections::HashSet::<_>::from_iter(
        hosts.tasks.values().filter(|task| task.conduct == Conduct::Honest).map(|task| task.output),
    );
    for &batch_id in batches.keys() {
        let (mut stream, mut content) = (
            api.jobs().fetch_outputs(FetchOutputsRequest { batch_id, outputs: Vec::new() }).await.unwrap().into_inner(),
            Vec::new(),
        );
        while let Some(message) = stream.message().await.unwrap() {
            for piece in message.pieces {
                content.extend(piece.data);
                if piece.last {
                    assert!(
                        honest.contains(&Some(Digest::of(&std::mem::take(&mut content)).sha256)),
                        "job {} of batch {batch_id} has a wrong answer",
                        piece.job
                    );
                    answers += 1;
                }
            }
        }
    }
    assert_eq!(answers, batches.values().sum::<usize>(), "answers");
    println!(
        "{answers} workunits in {} batches, and {} tasks, are as the hosts and the submitter have them",
        batches.len(),
        hosts.tasks.len()
    );
}

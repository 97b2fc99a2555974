//! Deletes files and rows once nothing needs them.

use std::{
    io::Write,
    time::{Duration, Instant},
};

use flate2::{Compression, write::GzEncoder};
use futures::{TryStreamExt, future::try_join_all};
use muster_files::{Holding, archive_key, input_key};
use muster_runtime::Pass;
use tonic::Status;

use crate::{Chore, Janitor, pace};

const JOBS_PER_CLEARANCE: i64 = 1000;
const JOBS_PER_PURGE: i64 = 200;
const OBJECTS_PER_QUERY: usize = 1000;
const DELETIONS_AT_ONCE: usize = 8;
const BACKUP_CHECK_INTERVAL: Duration = Duration::from_secs(1);
const MAX_ORPHAN_INTERVAL: Duration = Duration::from_secs(86_400);

impl Janitor {
    /// Rests after a step that dealt with so many jobs.
    async fn more_after(&self, began: Instant, jobs: i64) -> Chore {
        let minutes = self.store.throughput(2, 1).await?;
        let ended = minutes.iter().map(|(done, failed)| done + failed).max().unwrap_or_default();
        tokio::time::sleep(pace::after_deleting(began.elapsed(), jobs, ended)).await;
        Ok(Pass::More)
    }

    async fn wait_for_backups(&self) -> Result<(), Status> {
        while self.store.is_being_backed_up().await? {
            tokio::time::sleep(BACKUP_CHECK_INTERVAL).await;
        }
        Ok(())
    }

    async fn delete_all(&self, keys: &[String]) -> Result<(), Status> {
        if !keys.is_empty() {
            self.wait_for_backups().await?;
        }
        for lot in keys.chunks(DELETIONS_AT_ONCE) {
            try_join_all(lot.iter().map(|key| self.files.delete(key))).await?;
        }
        Ok(())
    }

    pub(crate) async fn tidy(&self) -> Chore {
        let (began, retention) = (Instant::now(), self.view().await?.rulebook.policy.retention.clone());
        let (jobs, objects) = self.store.tidy_jobs(retention.delete_delay.as_secs_f64()).await?;
        self.delete_all(&objects).await?;
        let released = self.store.release_inputs().await?;
        let checked = self.store.delete_unused_files(retention.unused_files.as_secs_f64()).await?;
        let delete = |sha256, before| async move {
            // An upload of this file would have to wait too.
            if self.store.is_being_backed_up().await? {
                return Err(Status::aborted("a backup is being taken"));
            }
            Ok::<_, Status>(self.files.delete_older(&input_key(&sha256), before).await?)
        };
        let emptied = self
            .store
            .empty_trash(delete)
            .await
            .or_else(|status| if status.code() == tonic::Code::Aborted { Ok(false) } else { Err(status) })?;
        if jobs > 0 || released || checked || emptied { self.more_after(began, jobs).await } else { Ok(Pass::Finished) }
    }

    pub(crate) async fn clear_retired(&self) -> Chore {
        let began = Instant::now();
        let Some(clearance) = self.store.next_clearance(JOBS_PER_CLEARANCE).await? else { return Ok(Pass::Finished) };
        self.delete_all(&clearance.objects).await?;
        self.store.clear(&clearance).await?;
        self.more_after(began, JOBS_PER_CLEARANCE).await
    }

    pub(crate) async fn purge(&self) -> Chore {
        let (began, retention) = (Instant::now(), self.view().await?.rulebook.policy.retention.clone());
        let Some(mut stretch) = self.store.next_purge(JOBS_PER_PURGE, retention.archive).await? else {
            self.store.retire_ended(retention.retire_after.map(|age| age.as_secs_f64())).await?;
            if let Some(age) = retention.purge_after {
                self.store.begin_purges(age.as_secs_f64()).await?;
            }
            return Ok(Pass::Finished);
        };
        if let Some(lines) = stretch.archive.take() {
            let pack = move || {
                let mut packer = GzEncoder::new(Vec::new(), Compression::fast());
                packer.write_all(lines.as_bytes()).and_then(|()| packer.finish())
            };
            let packed = tokio::task::spawn_blocking(pack).await.map_err(std::io::Error::other)??;
            self.files.put(&archive_key(stretch.batch_id, &stretch.name()), packed).await?;
        }
        self.store.purge(&stretch).await?;
        self.delete_all(&stretch.objects).await?;
        self.more_after(began, JOBS_PER_PURGE).await
    }

    /// Listing the whole store is slow, so it is done only a few times in the age at which an orphan goes.
    pub(crate) async fn delete_orphans_if_due(&self) -> Chore {
        let age = self.view().await?.rulebook.policy.retention.orphans;
        let sought = *self.orphans_sought.lock().expect("no holder panics");
        if sought.is_none_or(|at| at.elapsed() > (age / 4).min(MAX_ORPHAN_INTERVAL)) {
            self.delete_orphans(muster_runtime::unix_time() - age.as_secs_f64()).await?;
            *self.orphans_sought.lock().expect("no holder panics") = Some(Instant::now());
        }
        Ok(Pass::Finished)
    }

    /// Deletes the objects from before this Unix time that no row stands for, as a crash or an abandoned upload leaves.
    async fn delete_orphans(&self, before: f64) -> Result<(), Status> {
        let mut lots = self.files.older_than(before).try_chunks(OBJECTS_PER_QUERY);
        while let Some(lot) = lots.try_next().await.map_err(|error| error.1)? {
            let (began, mut inputs, mut outputs, mut pieces) = (Instant::now(), Vec::new(), Vec::new(), Vec::new());
            for (holding, key) in lot {
                match holding {
                    Holding::Input(sha256) => inputs.push(sha256),
                    Holding::Output(name) => outputs.push((name, key)),
                    Holding::Piece => pieces.push(key),
                }
            }
            self.store.trash_orphans(&inputs, before).await?;
            self.delete_all(&[pieces, self.store.orphaned_outputs(&outputs).await?].concat()).await?;
            self.more_after(began, OBJECTS_PER_QUERY as i64).await?;
        }
        Ok(())
    }
}

//! Deletes files and rows once nothing needs them.

use std::{
    io::Write,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use flate2::{Compression, write::GzEncoder};
use futures::TryStreamExt;
use muster_files::{Holding, archive_key, input_key};
use muster_runtime::{Pass, sweep};
use tonic::Status;

use crate::{Chore, Janitor};

const JOBS_PER_CLEARANCE: usize = 1000;
const JOBS_PER_PURGE: i64 = 200;
const OBJECTS_PER_QUERY: usize = 1000;
/// A chore with more to do rests this many times as long as it has worked, which leaves the database to the hosts.
const REST_PER_WORK: u32 = 3;
/// It may only have been waiting, as for a backup.
const MAX_REST: Duration = Duration::from_secs(10);
const BACKUP_CHECK_INTERVAL: Duration = Duration::from_secs(1);
const ORPHAN_CHECK_INTERVAL: Duration = Duration::from_secs(10);
const MAX_ORPHAN_INTERVAL: Duration = Duration::from_secs(86_400);

async fn more_after(began: Instant) -> Chore {
    tokio::time::sleep((began.elapsed() * REST_PER_WORK).min(MAX_REST)).await;
    Ok(Pass::More)
}

/// Listing the whole store is slow, so it is done only a few times in the age at which an orphan goes.
pub fn sweep_orphans(janitor: Arc<Janitor>) {
    let last = Arc::new(Mutex::new(None::<Instant>));
    sweep("delete orphaned files", ORPHAN_CHECK_INTERVAL, move || {
        let (janitor, last) = (janitor.clone(), last.clone());
        async move {
            let age = janitor.view().await?.rulebook.policy.retention.orphans;
            if last.lock().expect("no holder panics").is_none_or(|at| at.elapsed() > (age / 4).min(MAX_ORPHAN_INTERVAL))
            {
                janitor.delete_orphans(muster_runtime::unix_time() - age.as_secs_f64()).await?;
                *last.lock().expect("no holder panics") = Some(Instant::now());
            }
            Chore::Ok(Pass::Finished)
        }
    });
}

impl Janitor {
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
        for key in keys {
            self.files.delete(key).await?;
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
        if jobs > 0 || released || checked || emptied { more_after(began).await } else { Ok(Pass::Finished) }
    }

    pub(crate) async fn clear_retired(&self) -> Chore {
        let began = Instant::now();
        let Some(clearance) = self.store.next_clearance(JOBS_PER_CLEARANCE).await? else { return Ok(Pass::Finished) };
        self.delete_all(&clearance.objects).await?;
        self.store.clear(&clearance).await?;
        more_after(began).await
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
            self.files.put(&archive_key(stretch.batch_id, stretch.first), packed).await?;
        }
        self.store.purge(&stretch).await?;
        self.delete_all(&stretch.objects).await?;
        more_after(began).await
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
            more_after(began).await?;
        }
        Ok(())
    }
}

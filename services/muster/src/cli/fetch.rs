//! Saves a batch's outputs.

use std::{
    fs::{self, File},
    io::Write,
    path::Path,
};

use anyhow::Context;
use muster_model::{check_job_name, check_plain_name};
use muster_proto::FetchOutputsRequest;

use super::Api;

/// Says how many files were saved. Each appears under its name only once it is whole.
pub async fn fetch(api: &Api, batch_id: i64, folder: &Path) -> anyhow::Result<u64> {
    let mut stream = api.batches().fetch_outputs(FetchOutputsRequest { batch_id }).await?.into_inner();
    fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    let unfinished = folder.join(format!(".unfinished-{}", std::process::id()));
    let (mut saved, mut open) = (0, None);
    while let Some(message) = stream.message().await? {
        for piece in message.pieces {
            // The server checks these too, but it is not trusted with this machine's files.
            check_job_name(&piece.job)?;
            check_plain_name("the output name", &piece.output)?;
            let path = folder.join(&piece.job).join(&piece.output);
            let mut save = || {
                let mut file = open.take().map_or_else(|| File::create(&unfinished), Ok)?;
                file.write_all(&piece.data)?;
                if piece.last {
                    saved += 1;
                    fs::create_dir_all(folder.join(&piece.job))?;
                    return fs::rename(&unfinished, &path);
                }
                open = Some(file);
                Ok(())
            };
            save().with_context(|| format!("cannot write {}", path.display()))?;
        }
    }
    Ok(saved)
}

//! Outputs as a zip archive, made as it is sent.

use std::io;

use async_zip::{Compression, ZipEntryBuilder, base::write::ZipFileWriter};
use axum::{
    body::Body,
    http::header::{CONTENT_DISPOSITION, CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use futures::{AsyncWriteExt, Stream, StreamExt, TryStreamExt, stream};
use muster_proto::{FetchOutputsResponse, OutputPiece};
use tokio_util::io::ReaderStream;
use tonic::Status;

const BUFFER_BYTES: usize = 256 << 10;

/// A failure breaks the download off, so that half an archive cannot pass for a whole one.
pub fn download(
    batch: i64,
    outputs: impl Stream<Item = Result<FetchOutputsResponse, Status>> + Send + Unpin + 'static,
    path: fn(&OutputPiece) -> String,
) -> Response {
    let (pipe, end) = tokio::io::duplex(BUFFER_BYTES);
    let writing = tokio::spawn(async move {
        let mut archive = ZipFileWriter::with_tokio(pipe);
        let mut pieces = outputs.map_ok(|message| stream::iter(message.pieces).map(Ok::<_, Status>)).try_flatten();
        while let Some(mut piece) = pieces.try_next().await? {
            let mut file = archive
                .write_entry_stream(
                    ZipEntryBuilder::new(path(&piece).into(), Compression::Stored).unix_permissions(0o644),
                )
                .await?;
            loop {
                file.write_all(&piece.data).await?;
                if piece.last {
                    break;
                }
                piece = pieces.try_next().await?.ok_or("an output is cut short")?;
            }
            file.close().await?;
        }
        Ok::<_, axum::BoxError>(archive.close().await.map(drop)?)
    });
    let outcome = stream::once(async { writing.await?.map(|()| Default::default()).map_err(io::Error::other) });
    let headers = [
        (CONTENT_TYPE, "application/zip".into()),
        (CONTENT_DISPOSITION, format!("attachment; filename=\"batch-{batch}.zip\"")),
    ];
    (headers, Body::from_stream(ReaderStream::with_capacity(end, BUFFER_BYTES).chain(outcome))).into_response()
}

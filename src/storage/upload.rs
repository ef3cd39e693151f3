//! Writing a file of any size: a small one in one request, a large one as a multipart upload.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use object_store::path::Path;
use object_store::{MultipartUpload, ObjectStore, ObjectStoreExt, PutPayload, PutResult, UploadPart, WriteMultipart};

use super::{Location, failed};
use crate::error::Result;

const PART_BYTES: usize = 16 << 20;
const PARTS_AT_ONCE: usize = 4;

pub struct Upload {
    store: Arc<dyn ObjectStore>,
    path: Path,
    location: Location,
    /// What has been written, until it is more than one part.
    head: Vec<Bytes>,
    parts: Option<WriteMultipart>,
}

impl Upload {
    pub(super) fn new(store: Arc<dyn ObjectStore>, path: Path, location: Location) -> Self {
        Self { store, path, location, head: Vec::new(), parts: None }
    }

    pub async fn write(&mut self, blocks: impl IntoIterator<Item = Bytes>) -> Result<()> {
        self.head.extend(blocks);
        if self.parts.is_none() && self.head.iter().map(Bytes::len).sum::<usize>() > PART_BYTES {
            let upload = self.store.put_multipart(&self.path).await.map_err(failed("write", &self.location))?;
            let guarded = AbortUnlessComplete { upload: Some(upload), location: self.location.clone() };
            self.parts = Some(WriteMultipart::new_with_chunk_size(Box::new(guarded), PART_BYTES));
        }
        if let Some(parts) = &mut self.parts {
            parts.wait_for_capacity(PARTS_AT_ONCE).await.map_err(failed("write", &self.location))?;
            self.head.drain(..).for_each(|bytes| parts.put(bytes));
        }
        Ok(())
    }

    pub async fn finish(self) -> Result<()> {
        let written = match self.parts {
            Some(parts) => parts.finish().await,
            None => self.store.put(&self.path, self.head.into_iter().collect()).await,
        };
        written.map(drop).map_err(failed("write", &self.location))
    }
}

/// The parts of an upload that is left open stay billed, and no listing shows them.
#[derive(Debug)]
struct AbortUnlessComplete {
    upload: Option<Box<dyn MultipartUpload>>,
    location: Location,
}

fn ended() -> object_store::Error {
    object_store::Error::Generic { store: "upload", source: "it has ended".into() }
}

#[async_trait]
impl MultipartUpload for AbortUnlessComplete {
    fn put_part(&mut self, data: PutPayload) -> UploadPart {
        self.upload
            .as_mut()
            .map_or_else(|| Box::pin(async { Err(ended()) }) as UploadPart, |upload| upload.put_part(data))
    }

    async fn complete(&mut self) -> object_store::Result<PutResult> {
        let completed = self.upload.as_mut().ok_or_else(ended)?.complete().await?;
        self.upload = None;
        Ok(completed)
    }

    async fn abort(&mut self) -> object_store::Result<()> {
        self.upload.take().ok_or_else(ended)?.abort().await
    }
}

impl Drop for AbortUnlessComplete {
    fn drop(&mut self) {
        if let (Some(mut upload), Ok(runtime)) = (self.upload.take(), tokio::runtime::Handle::try_current()) {
            let location = self.location.clone();
            runtime.spawn(async move {
                if let Err(error) = upload.abort().await.map_err(failed("abort the upload of", &location)) {
                    tracing::warn!("{error}");
                }
            });
        }
    }
}

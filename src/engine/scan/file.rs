//! Opening a Parquet file: its footer and its bytes.

use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use parquet::errors::ParquetError;
use parquet::file::FOOTER_SIZE;
use parquet::file::metadata::FooterTail;
use parquet::file::reader::{ChunkReader, Length};

use super::footer::{Footer, damaged};
use super::{Scan, ScanFile};
use crate::error::{Context, Result, err};
use crate::storage::Location;

/// A file up to this size is fetched in one request. A larger one is read column by column.
pub const WHOLE_FILE_BYTES: u64 = 16 << 20;
const FOOTER_GUESS_BYTES: u64 = 256 << 10;

/// The parts of a file that are in memory, each at its offset.
#[derive(Debug, Clone)]
pub struct Fetched {
    size_bytes: u64,
    parts: Vec<(u64, Bytes)>,
}

impl Fetched {
    fn rest_of_part(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        let holding = self.parts.iter().find_map(|(offset, part)| {
            let skip = usize::try_from(start.checked_sub(*offset)?).ok()?;
            (skip < part.len() && length <= part.len() - skip).then(|| part.slice(skip..))
        });
        holding
            .ok_or_else(|| ParquetError::EOF(format!("{length} bytes at {start} lie outside the column or the file")))
    }
}

impl From<Bytes> for Fetched {
    fn from(whole: Bytes) -> Self {
        Self { size_bytes: whole.len() as u64, parts: vec![(0, whole)] }
    }
}

impl Length for Fetched {
    fn len(&self) -> u64 {
        self.size_bytes
    }
}

impl ChunkReader for Fetched {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> parquet::errors::Result<Self::T> {
        Ok(self.rest_of_part(start, 0)?.reader())
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        if length == 0 { Ok(Bytes::new()) } else { Ok(self.rest_of_part(start, length)?.slice(..length)) }
    }
}

#[derive(Debug)]
pub struct OpenFile {
    pub scan: Arc<Scan>,
    pub file: ScanFile,
    pub footer: Footer,
    location: Location,
    whole: Option<Fetched>,
}

impl OpenFile {
    pub async fn open(scan: Arc<Scan>, file: ScanFile) -> Result<Arc<Self>> {
        let described = &file.entry.file;
        described.check_readable()?;
        let (location, size_bytes, storage) =
            (Location::parse(&described.path)?, described.size_bytes, &scan.table.storage);
        let mut tail = match size_bytes {
            ..=WHOLE_FILE_BYTES => storage.read(&location).await?,
            _ => storage.read_range(&location, size_bytes - FOOTER_GUESS_BYTES..size_bytes).await?,
        };
        let whole: Option<Fetched> = (size_bytes <= WHOLE_FILE_BYTES).then(|| tail.clone().into());
        let cut_short = || err!(Corrupt, "{}", damaged(described));
        let end = FooterTail::try_new(tail.last_chunk().ok_or_else(cut_short)?).context(|| damaged(described))?;
        if end.is_encrypted_footer() {
            return Err(err!(Unsupported, "{location} is encrypted"));
        }
        let footer_bytes = (end.metadata_length() + FOOTER_SIZE) as u64;
        if whole.is_none() && footer_bytes > FOOTER_GUESS_BYTES {
            tail = storage.read_range(&location, size_bytes.saturating_sub(footer_bytes)..size_bytes).await?;
        }
        let start = tail.len().checked_sub(footer_bytes as usize).ok_or_else(cut_short)?;
        let footer = scan.footers.decode(&tail[start..tail.len() - FOOTER_SIZE], described)?;
        Ok(Arc::new(Self { scan, file, footer, location, whole }))
    }

    pub fn path(&self) -> &str {
        &self.file.entry.file.path
    }

    pub async fn fetch(&self, ranges: Vec<Range<u64>>) -> Result<Fetched> {
        if let Some(whole) = &self.whole {
            return Ok(whole.clone());
        }
        let size_bytes = self.file.entry.file.size_bytes;
        if ranges.iter().any(|range| range.end > size_bytes) {
            return Err(err!(Corrupt, "the footer of {} points past its end", self.location));
        }
        let parts = self.scan.table.storage.read_ranges(&self.location, &ranges).await?;
        Ok(Fetched { size_bytes, parts: ranges.iter().map(|range| range.start).zip(parts).collect() })
    }
}

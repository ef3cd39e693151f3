//! Opening a Parquet file: its footer, its field ids, and its bytes.

use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef, Schema, TimeUnit};
use bytes::{Buf, Bytes};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::basic::Type as PhysicalType;
use parquet::errors::ParquetError;
use parquet::file::FOOTER_SIZE;
use parquet::file::metadata::{FooterTail, ParquetMetaData, ParquetMetaDataReader};
use parquet::file::reader::{ChunkReader, Length};

use super::conform::{Stored, children};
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
    pub footer: ArrowReaderMetadata,
    /// The file's top-level columns.
    pub(super) columns: Vec<Stored>,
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
        let damaged = || format!("{location} is truncated or not a Parquet file");
        let end = tail.last_chunk().ok_or_else(|| err!(Corrupt, "{}", damaged()))?;
        let end = FooterTail::try_new(end).context(damaged)?;
        if end.is_encrypted_footer() {
            return Err(err!(Unsupported, "{location} is encrypted"));
        }
        let footer_bytes = (end.metadata_length() + FOOTER_SIZE) as u64;
        if whole.is_none() && footer_bytes > FOOTER_GUESS_BYTES {
            tail = storage.read_range(&location, size_bytes.saturating_sub(footer_bytes)..size_bytes).await?;
        }
        let footer = ParquetMetaDataReader::new().parse_and_finish(&tail).context(damaged)?;
        check(&footer, &file).context(|| &location)?;
        let footer = arrow_view(footer).context(|| &location)?;
        let columns = Stored::of_file(&footer, scan.mapping.as_deref()).context(|| &location)?;
        Ok(Arc::new(Self { scan, file, footer, columns, location, whole }))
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

fn check(footer: &ParquetMetaData, file: &ScanFile) -> Result<()> {
    let (rows, listed) =
        (footer.row_groups().iter().map(|group| i128::from(group.num_rows())).sum::<i128>(), file.entry.file.records);
    if rows != i128::from(listed) {
        return Err(err!(Corrupt, "it holds {rows} rows, and its manifest says {listed}"));
    }
    let mut chunks = footer.row_groups().iter().flat_map(|group| group.columns());
    if chunks.any(|chunk| {
        chunk.compressed_size().min(chunk.data_page_offset()).min(chunk.dictionary_page_offset().unwrap_or(0)) < 0
    }) {
        return Err(err!(Corrupt, "its footer holds a negative offset"));
    }
    Ok(())
}

/// The file's own Parquet types, whatever Arrow schema its writer left in it.
fn arrow_view(mut footer: ParquetMetaData) -> Result<ArrowReaderMetadata> {
    // Some writers say 0 for "no dictionary page", which the reader would take for the chunk's start.
    let says_zero = |chunk: &parquet::file::metadata::ColumnChunkMetaData| chunk.dictionary_page_offset() == Some(0);
    if footer.row_groups().iter().flat_map(|group| group.columns()).any(says_zero) {
        let mut builder = footer.into_builder();
        let mut groups = builder.take_row_groups();
        for chunk in groups.iter_mut().flat_map(|group| group.columns_mut()).filter(|chunk| says_zero(chunk)) {
            *chunk = chunk.clone().into_builder().set_dictionary_page_offset(None).build()?;
        }
        footer = builder.set_row_groups(groups).build();
    }
    let (footer, options) = (Arc::new(footer), ArrowReaderOptions::new().with_skip_arrow_metadata(true));
    let view = ArrowReaderMetadata::try_new(footer.clone(), options.clone())?;
    let is_int96 =
        || view.parquet_schema().columns().iter().map(|column| column.physical_type() == PhysicalType::INT96);
    if !is_int96().any(|int96| int96) {
        return Ok(view);
    }
    let mut leaves = is_int96();
    let fields: Vec<FieldRef> =
        view.schema().fields().iter().map(|field| int96_as_micros(field, &mut leaves)).collect();
    Ok(ArrowReaderMetadata::try_new(footer, options.with_schema(Arc::new(Schema::new(fields))))?)
}

/// INT96 is decoded to nanoseconds by default, which overflow outside the years 1677 to 2262.
fn int96_as_micros(field: &FieldRef, is_int96: &mut dyn Iterator<Item = bool>) -> FieldRef {
    let mut inner = children(field).iter().map(|child| int96_as_micros(child, is_int96)).collect::<Vec<_>>();
    let of = match field.data_type() {
        DataType::Struct(_) => DataType::Struct(inner.into()),
        DataType::List(_) => DataType::List(inner.remove(0)),
        DataType::Map(entries, sorted) => {
            DataType::Map(Arc::new((**entries).clone().with_data_type(DataType::Struct(inner.into()))), *sorted)
        }
        _ if is_int96.next() == Some(true) => DataType::Timestamp(TimeUnit::Microsecond, None),
        other => other.clone(),
    };
    Arc::new((**field).clone().with_data_type(of))
}

//! Cutting a column's rows into pages: dictionary ids while they pay, and PLAIN values after that.
//! These are the two encodings that every engine reads.

use std::sync::Arc;

use parquet::basic::Encoding;
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterVersion};
use parquet::schema::types::ColumnDescPtr;

use super::chunk::{ChunkWriter, DataPage, Written};
use super::dictionary::Dictionary;
use super::physical::with_type;
use super::{Flat, Physical, Sink, Values, rle};
use crate::error::{Result, err};

/// The limits on bytes are checked after at most this many rows.
const STEP_ROWS: usize = 2048;
/// The dictionary is judged on the first page that brings its values to this many.
const SAMPLE_VALUES: usize = 4096;

pub struct PageEncoder {
    pub flat: Flat,
    column: ColumnDescPtr,
    properties: Arc<WriterProperties>,
    chunk: ChunkWriter,
    dictionary: Dictionary,
    is_plain: bool,
    /// How many values went through the dictionary before this page.
    looked_up: usize,
    page: Page,
}

#[derive(Default)]
struct Page {
    rows: usize,
    /// Empty until the first NULL.
    levels: Vec<u32>,
    ids: Vec<u32>,
    plain: Vec<u8>,
    encoded: Vec<u8>,
}

impl PageEncoder {
    /// None if the table's properties ask for what only Arrow's writer does.
    pub fn new(flat: Flat, column: ColumnDescPtr, properties: &Arc<WriterProperties>) -> Option<Self> {
        let path = column.path();
        (properties.bloom_filter_properties(path).is_none()
            && properties.writer_version() == WriterVersion::PARQUET_1_0
            && properties.statistics_enabled(path) == EnabledStatistics::Page)
            .then_some(())?;
        let chunk = ChunkWriter::new(column.clone(), properties.compression(path))?;
        let is_plain = !properties.dictionary_enabled(path);
        let (dictionary, looked_up, page) = Default::default();
        Some(Self { flat, column, properties: properties.clone(), chunk, dictionary, is_plain, looked_up, page })
    }

    /// What has been compressed, and the rest as it is.
    pub fn size_bytes(&self) -> usize {
        self.chunk.size_bytes
            + self.page_bytes()
            + if self.is_plain && self.looked_up == 0 { 0 } else { self.dictionary.plain.len() }
    }

    fn page_bytes(&self) -> usize {
        self.page.plain.len() + self.page.ids.len() * self.dictionary.id_bits() / 8
    }

    pub fn finish(mut self) -> Result<Written> {
        with_type!(self.flat, T => {
            self.end_page::<T>(true)?;
            self.chunk.finish::<T>(&self.dictionary)
        })
    }

    fn add<T: Physical>(&mut self, values: &mut Values<T>, indices: &[u32], levels: Option<&[u32]>) {
        let Self { page, dictionary, .. } = self;
        let rows = levels.map_or(indices.len(), <[u32]>::len);
        if rows > indices.len() || !page.levels.is_empty() {
            page.levels.resize(page.rows, 1);
            page.levels.extend(levels.unwrap_or_default());
            page.levels.resize(page.rows + rows, 1);
        }
        page.rows += rows;
        match self.is_plain {
            true => indices.iter().for_each(|index| T::put(values.values[*index as usize], &mut page.plain)),
            false => {
                page.ids.extend(indices.iter().map(|index| values.once(*index, |value| dictionary.id_of::<T>(value))))
            }
        }
    }

    /// Whether ids and a dictionary take less room than the values that they have stood for.
    fn dictionary_pays(&self) -> bool {
        let values = self.looked_up + self.page.ids.len();
        let dictionary = &self.dictionary;
        dictionary.plain.len() + values * dictionary.id_bits() / 8
            < values * dictionary.plain.len() / dictionary.len().max(1)
    }

    fn end_page<T: Physical>(&mut self, is_last: bool) -> Result<()> {
        let is_sampled =
            self.looked_up < SAMPLE_VALUES && (is_last || self.looked_up + self.page.ids.len() >= SAMPLE_VALUES);
        if !self.is_plain && is_sampled && !self.dictionary_pays() {
            self.page.ids.drain(..).for_each(|id| T::put(self.dictionary.value::<T>(id), &mut self.page.plain));
            self.is_plain = true;
        }
        let Self { page, dictionary, .. } = self;
        if page.rows == 0 {
            return Ok(());
        }
        let encoded = &mut page.encoded;
        if self.column.max_def_level() > 0 {
            encoded.extend([0; 4]);
            match page.levels.is_empty() {
                true => rle::put_run(1, page.rows, 1, encoded),
                false => rle::encode(&page.levels, 1, encoded),
            }
            let length = encoded.len() as u32 - 4;
            encoded[..4].copy_from_slice(&length.to_le_bytes());
        }
        let (encoding, bounds, nans) = if self.is_plain {
            encoded.extend_from_slice(&page.plain);
            (Encoding::PLAIN, T::bounds(T::each(&page.plain)), T::count_nans(T::each(&page.plain)))
        } else {
            encoded.push(dictionary.id_bits() as u8);
            rle::encode(&page.ids, dictionary.id_bits(), encoded);
            let nans = T::count_nans(page.ids.iter().map(|id| dictionary.value::<T>(*id)));
            (Encoding::RLE_DICTIONARY, dictionary.bounds::<T>(&page.ids), nans)
        };
        let nulls = page.levels.iter().filter(|level| **level == 0).count();
        self.chunk.add::<T>(&DataPage { bytes: encoded, encoding, rows: page.rows, nulls, nans }, bounds)?;

        self.looked_up += page.ids.len();
        self.is_plain |= dictionary.plain.len() >= self.properties.dictionary_page_size_limit();
        page.rows = 0;
        [&mut page.levels, &mut page.ids].into_iter().for_each(Vec::clear);
        [&mut page.plain, &mut page.encoded].into_iter().for_each(Vec::clear);
        Ok(())
    }
}

impl Sink for PageEncoder {
    fn write<T: Physical>(
        &mut self,
        values: &mut Values<T>,
        mut indices: &[u32],
        mut levels: Option<&[u32]>,
    ) -> Result<()> {
        let mut left = levels.map_or(indices.len(), <[u32]>::len);
        if left > indices.len() && self.column.max_def_level() == 0 {
            return Err(err!(Corrupt, "the required column \"{}\" holds a NULL", self.column.name()));
        }
        let most_rows = self.properties.data_page_row_count_limit();
        let most_bytes = self.properties.data_page_size_limit();
        let step = (most_bytes / 4 / values.longest_bytes.max(1)).clamp(1, STEP_ROWS);
        while left > 0 {
            let rows = left.min(step).min(most_rows - self.page.rows);
            let levels = levels.as_mut().and_then(|levels| levels.split_off(..rows));
            let (now, later) = indices.split_at(levels.map_or(rows, |levels| levels.iter().sum::<u32>() as usize));
            self.add(values, now, levels);
            indices = later;
            left -= rows;

            let outgrown =
                !self.is_plain && self.dictionary.plain.len() >= self.properties.dictionary_page_size_limit();
            if self.page.rows == most_rows || self.page_bytes() >= most_bytes || outgrown {
                self.end_page::<T>(false)?;
            }
        }
        Ok(())
    }
}

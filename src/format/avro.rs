//! Avro container files, read and written by Iceberg field id.
//!
//! Writers disagree on field names: Java escapes `event-date`, and v1 renamed some counts. So the
//! codec never sees a file's own schema. It gets a twin with the same encoding in which field 100 is
//! called `f100`, logical types are gone, and fields that the caller does not want match nothing.

use std::collections::BTreeMap;
use std::io::{BufRead, Cursor, Read};
use std::sync::LazyLock;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_avro_fast::Schema;
use serde_avro_fast::de::DeserializerState;
use serde_avro_fast::de::read::ReaderRead;
use serde_avro_fast::object_container_file_encoding::{Compression, CompressionLevel, Reader, WriterBuilder};
use serde_avro_fast::ser::SerializerConfig;
use serde_bytes::ByteBuf;
use serde_json::Value as Json;

use crate::error::{Result, err};

const MAGIC: &[u8] = b"Obj\x01";
const SCHEMA_KEY: &str = "avro.schema";
const CODEC_KEY: &str = "avro.codec";
const DEFLATE_LEVEL: u8 = 3;

type Header = BTreeMap<String, ByteBuf>;

static HEADER_SCHEMA: LazyLock<Schema> =
    LazyLock::new(|| r#"{"type":"map","values":"bytes"}"#.parse().expect("a constant, valid schema"));

fn split_header(file: &[u8]) -> Result<(Header, &[u8])> {
    let mut rest = file.strip_prefix(MAGIC).ok_or_else(|| err!(Corrupt, "it is not an Avro file"))?;
    let mut reader = ReaderRead::new(&mut rest);
    reader.max_alloc_size = file.len();
    let header = Header::deserialize(DeserializerState::new(reader, &HEADER_SCHEMA).deserializer())?;
    Ok((header, rest))
}

fn encode_header(header: &Header) -> Result<Vec<u8>> {
    Ok(serde_avro_fast::to_datum(header, MAGIC.to_vec(), &mut SerializerConfig::new(&HEADER_SCHEMA))?)
}

/// Turns `schema` into its twin. `wanted` is asked for each field, with the id of the field around it.
fn make_twin(schema: &mut Json, parent: Option<i64>, wanted: &mut dyn FnMut(Option<i64>, i64) -> bool) {
    if let Json::Array(union) = schema {
        union.iter_mut().for_each(|branch| make_twin(branch, parent, wanted));
    }
    let Json::Object(node) = schema else { return };
    node.shift_remove("logicalType");
    if let Some(items) = node.get_mut("items") {
        make_twin(items, parent, wanted);
    }
    let Some(Json::Array(fields)) = node.get_mut("fields") else { return };
    let is_pair = matches!(fields.as_slice(), [a, b] if a["name"] == "key" && b["name"] == "value")
        && parent != Some(super::manifest_schema::PARTITION_ID);
    for field in fields.iter_mut().filter(|_| !is_pair) {
        let Some(id) = field["field-id"].as_i64() else { continue };
        field["name"] = format!("{}{id}", if wanted(parent, id) { "f" } else { "unwanted" }).into();
        make_twin(&mut field["type"], Some(id), wanted);
    }
}

/// Decodes every record, and hands each to `each`.
pub fn read<T: DeserializeOwned>(
    file: &[u8],
    mut wanted: impl FnMut(Option<i64>, i64) -> bool,
    mut each: impl FnMut(T) -> Result<()>,
) -> Result<()> {
    let (mut header, body) = split_header(file)?;
    let schema = header.remove(SCHEMA_KEY).ok_or_else(|| err!(Corrupt, "its Avro header has no schema"))?;
    let mut schema: Json = serde_json::from_slice(&schema)?;
    make_twin(&mut schema, None, &mut wanted);
    header.retain(|key, _| key == CODEC_KEY);
    header.insert(SCHEMA_KEY.to_owned(), ByteBuf::from(schema.to_string()));
    let twin: Box<dyn BufRead> = Box::new(Cursor::new(encode_header(&header)?).chain(body));
    Reader::from_reader(twin)?.deserialize().try_for_each(|record| each(record?))
}

/// Encodes records until they end or the file reaches `target_bytes`.
pub fn write<T: Serialize>(
    schema: &Json,
    metadata: &[(&str, String)],
    records: impl IntoIterator<Item = Result<T>>,
    target_bytes: usize,
) -> Result<Vec<u8>> {
    let mut twin = schema.clone();
    make_twin(&mut twin, None, &mut |_, _| true);
    let twin: Schema = twin.to_string().parse()?;
    let mut config = SerializerConfig::new(&twin);
    let mut writer = WriterBuilder::new(&mut config)
        .compression(Compression::Deflate { level: CompressionLevel::new(DEFLATE_LEVEL) })
        .build(Vec::new())?;
    let header_bytes = writer.inner().len();
    for record in records {
        writer.serialize(record?)?;
        if writer.inner().len() - header_bytes >= target_bytes {
            break;
        }
    }
    let encoded = writer.into_inner()?;
    let (mut header, body) = split_header(&encoded)?;
    header.insert(SCHEMA_KEY.to_owned(), ByteBuf::from(schema.to_string()));
    header.extend(metadata.iter().map(|(key, value)| ((*key).to_owned(), ByteBuf::from(value.clone()))));
    let mut file = encode_header(&header)?;
    file.extend_from_slice(body);
    Ok(file)
}

//! Avro container files, read and written by Iceberg field id.
//!
//! Writers disagree on field names: Java escapes `event-date`, and v1 renamed some counts. So the
//! codec never sees a file's own schema. It gets a twin with the same encoding in which field 100 is
//! called `f100`, logical types are gone, and fields that the caller does not want match nothing.

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::LazyLock;

use flate2::bufread::DeflateDecoder;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_avro_fast::Schema;
use serde_avro_fast::de::DeserializerState;
use serde_avro_fast::de::read::ReaderRead;
use serde_avro_fast::object_container_file_encoding::{Compression, CompressionLevel, Reader, WriterBuilder};
use serde_avro_fast::ser::SerializerConfig;
use serde_bytes::ByteBuf;
use serde_json::{Value as Json, json};

use crate::error::{Result, err};

const MAGIC: &[u8] = b"Obj\x01";
const SCHEMA_KEY: &str = "avro.schema";
const CODEC_KEY: &str = "avro.codec";
const SYNC_BYTES: usize = 16;
const DEFLATE_LEVEL: u8 = 3;

type Header = BTreeMap<String, ByteBuf>;

static HEADER_SCHEMA: LazyLock<Schema> =
    LazyLock::new(|| r#"{"type":"map","values":"bytes"}"#.parse().expect("a constant, valid schema"));

static BLOCK_SCHEMA: LazyLock<Schema> = LazyLock::new(|| {
    let sync = json!({"type": "fixed", "name": "sync", "size": SYNC_BYTES});
    let fields =
        json!([{"name": "count", "type": "long"}, {"name": "data", "type": "bytes"}, {"name": "sync", "type": sync}]);
    json!({"type": "record", "name": "Block", "fields": fields}).to_string().parse().expect("a constant, valid schema")
});

/// Decodes one value from the start of `bytes`, and moves past it.
fn take<T: DeserializeOwned>(bytes: &mut &[u8], schema: &Schema) -> Result<T> {
    let most_bytes = bytes.len();
    let mut reader = ReaderRead::new(bytes);
    reader.max_alloc_size = most_bytes;
    Ok(T::deserialize(DeserializerState::new(reader, schema).deserializer())?)
}

fn split_header(file: &[u8]) -> Result<(Header, &[u8])> {
    let mut rest = file.strip_prefix(MAGIC).ok_or_else(|| err!(Corrupt, "it is not an Avro file"))?;
    let header = take(&mut rest, &HEADER_SCHEMA)?;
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
    let deflated = header.get(CODEC_KEY).is_some_and(|codec| codec == b"deflate");
    if deflated {
        header.insert(CODEC_KEY.to_owned(), ByteBuf::from("null"));
    }
    let mut twin = encode_header(&header)?;
    if deflated {
        twin = inflate(body, twin)?
    } else {
        twin.extend_from_slice(body)
    }
    Reader::from_slice(&twin)?.deserialize().try_for_each(|record| each(record?))
}

/// Appends the blocks of `body`, inflated, to `file`. The Avro library refuses the bytes that PyIceberg
/// leaves after each deflate stream, and every other reader ignores them.
fn inflate(body: &[u8], mut file: Vec<u8>) -> Result<Vec<u8>> {
    #[derive(Serialize, Deserialize)]
    struct Block {
        count: i64,
        data: ByteBuf,
        sync: ByteBuf,
    }
    let (marker, mut blocks) = body.split_at_checked(SYNC_BYTES).ok_or_else(|| err!(Corrupt, "it is truncated"))?;
    file.extend_from_slice(marker);
    while !blocks.is_empty() {
        let (block, mut data): (Block, _) = (take(&mut blocks, &BLOCK_SCHEMA)?, Vec::new());
        DeflateDecoder::new(block.data.as_slice()).read_to_end(&mut data).map_err(|error| err!(Corrupt, "{error}"))?;
        file = serde_avro_fast::to_datum(
            &Block { data: data.into(), ..block },
            file,
            &mut SerializerConfig::new(&BLOCK_SCHEMA),
        )?;
    }
    Ok(file)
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

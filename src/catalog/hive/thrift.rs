//! Thrift's binary protocol, on values of any shape. No field is lost between a read and a write, known or not.

use std::collections::BTreeMap;
use std::io;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncReadExt};

const STOP: u8 = 0;
const BOOL: u8 = 2;
const BYTE: u8 = 3;
const DOUBLE: u8 = 4;
const I16: u8 = 6;
const I32: u8 = 8;
const I64: u8 = 10;
const TEXT: u8 = 11;
const STRUCT: u8 = 12;
const MAP: u8 = 13;
const SET: u8 = 14;
const LIST: u8 = 15;
const UUID: u8 = 16;

const VERSION_1: u32 = 0x8001_0000;
const CALL: u32 = 1;
const REPLY: u32 = 2;
const EXCEPTION: u32 = 3;
const MAX_DEPTH: usize = 32;
/// The metastore's own default for a message.
const MAX_MESSAGE_BYTES: u64 = 100 << 20;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Value {
    /// A number, a boolean or a UUID, as it is on the wire.
    Fixed {
        of: u8,
        bytes: Vec<u8>,
    },
    Text(Vec<u8>),
    Struct(Struct),
    /// Keys and values in turn.
    Map {
        key: u8,
        value: u8,
        items: Vec<Value>,
    },
    /// `of` tells a list from a set.
    List {
        of: u8,
        item: u8,
        items: Vec<Value>,
    },
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Struct(pub BTreeMap<i16, Value>);

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<bool> for Value {
    fn from(value: bool) -> Self {
        Self::Fixed { of: BOOL, bytes: vec![value.into()] }
    }
}

impl From<i32> for Value {
    fn from(number: i32) -> Self {
        Self::Fixed { of: I32, bytes: number.to_be_bytes().into() }
    }
}

impl From<i64> for Value {
    fn from(number: i64) -> Self {
        Self::Fixed { of: I64, bytes: number.to_be_bytes().into() }
    }
}

impl From<Struct> for Value {
    fn from(fields: Struct) -> Self {
        Self::Struct(fields)
    }
}

impl From<&BTreeMap<String, String>> for Value {
    fn from(map: &BTreeMap<String, String>) -> Self {
        let items = map.iter().flat_map(|(key, value)| [key.as_str().into(), value.as_str().into()]).collect();
        Self::Map { key: TEXT, value: TEXT, items }
    }
}

impl Value {
    pub fn texts<'a>(items: impl IntoIterator<Item = &'a str>) -> Self {
        Self::List { of: LIST, item: TEXT, items: items.into_iter().map(Self::from).collect() }
    }

    pub fn structs(items: impl IntoIterator<Item = Struct>) -> Self {
        Self::List { of: LIST, item: STRUCT, items: items.into_iter().map(Self::from).collect() }
    }

    pub fn enums(items: impl IntoIterator<Item = i32>) -> Self {
        Self::List { of: LIST, item: I32, items: items.into_iter().map(Self::from).collect() }
    }

    pub fn as_text(&self) -> Option<&str> {
        if let Self::Text(bytes) = self { str::from_utf8(bytes).ok() } else { None }
    }

    pub fn as_struct(&self) -> Option<&Struct> {
        if let Self::Struct(fields) = self { Some(fields) } else { None }
    }

    fn type_id(&self) -> u8 {
        match self {
            Self::Fixed { of, .. } | Self::List { of, .. } => *of,
            Self::Text(_) => TEXT,
            Self::Struct(_) => STRUCT,
            Self::Map { .. } => MAP,
        }
    }

    fn write(&self, out: &mut Vec<u8>) {
        let length = |count: usize| (count as u32).to_be_bytes();
        match self {
            Self::Fixed { bytes, .. } => out.extend(bytes),
            Self::Text(bytes) => out.extend(length(bytes.len()).iter().chain(bytes)),
            Self::Struct(fields) => {
                for (id, value) in &fields.0 {
                    out.push(value.type_id());
                    out.extend(id.to_be_bytes());
                    value.write(out);
                }
                out.push(STOP);
            }
            Self::Map { key, value, items } => {
                out.extend([*key, *value].into_iter().chain(length(items.len() / 2)));
                items.iter().for_each(|item| item.write(out));
            }
            Self::List { item, items, .. } => {
                out.extend([*item].into_iter().chain(length(items.len())));
                items.iter().for_each(|item| item.write(out));
            }
        }
    }
}

impl Struct {
    pub fn with(mut self, id: i16, value: impl Into<Value>) -> Self {
        self.0.insert(id, value.into());
        self
    }

    /// One whose first field has this value.
    pub fn of(first: impl Into<Value>) -> Self {
        Self::default().with(1, first)
    }

    pub fn text(&self, id: i16) -> Option<&str> {
        self.0.get(&id)?.as_text()
    }

    pub fn inner(&self, id: i16) -> Option<&Self> {
        self.0.get(&id)?.as_struct()
    }

    pub fn number(&self, id: i16) -> Option<i64> {
        match self.0.get(&id)? {
            Value::Fixed { of: I32, bytes } => Some(i32::from_be_bytes(bytes[..].try_into().ok()?).into()),
            Value::Fixed { of: I64, bytes } => Some(i64::from_be_bytes(bytes[..].try_into().ok()?)),
            _ => None,
        }
    }

    pub fn items(&self, id: i16) -> &[Value] {
        match self.0.get(&id) {
            Some(Value::List { items, .. } | Value::Map { items, .. }) => items,
            _ => &[],
        }
    }

    /// Java's strings are always valid UTF-8 on the wire.
    pub fn text_map(&self, id: i16) -> BTreeMap<String, String> {
        let pair = |[key, value]: &[Value; 2]| Some((key.as_text()?.to_owned(), value.as_text()?.to_owned()));
        self.items(id).as_chunks().0.iter().filter_map(pair).collect()
    }
}

pub fn call_message(method: &str, arguments: Struct) -> Vec<u8> {
    let mut out = (VERSION_1 | CALL).to_be_bytes().to_vec();
    // A connection has one call at a time, so its number is always 0.
    [method.into(), 0_i32.into(), arguments.into()].iter().for_each(|part: &Value| part.write(&mut out));
    out
}

pub enum Message {
    /// Field 0 is the result, and any other an exception that the method declares.
    Reply(Struct),
    /// One that it does not. Field 1 is the message.
    Exception(Struct),
    /// Its first byte. The server speaks another protocol.
    Foreign(u8),
}

pub async fn read_message(input: &mut (impl AsyncRead + Unpin + Send)) -> io::Result<Message> {
    let input = &mut input.take(MAX_MESSAGE_BYTES);
    let head = input.read_u32().await?;
    if head != VERSION_1 | REPLY && head != VERSION_1 | EXCEPTION {
        return Ok(Message::Foreign(head.to_be_bytes()[0]));
    }
    read(input, TEXT, 0).await?;
    read(input, I32, 0).await?;
    let body = match read(input, STRUCT, 0).await {
        Err(_) if input.limit() == 0 => return Err(invalid("is larger than 100 MiB")),
        body => body?.as_struct().cloned().unwrap_or_default(),
    };
    Ok(if head == VERSION_1 | REPLY { Message::Reply(body) } else { Message::Exception(body) })
}

fn invalid(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("a Thrift message {what}"))
}

/// No length is trusted: memory grows only with the bytes that have come.
fn read<R: AsyncRead + Unpin + Send>(input: &mut R, of: u8, depth: usize) -> BoxFuture<'_, io::Result<Value>> {
    let value = async move {
        if depth > MAX_DEPTH {
            return Err(invalid("is nested too deeply"));
        }
        let fixed_bytes = match of {
            BOOL | BYTE => 1,
            I16 => 2,
            I32 => 4,
            I64 | DOUBLE => 8,
            UUID => 16,
            TEXT => {
                let length = input.read_u32().await?;
                return read_bytes(input, length).await.map(Value::Text);
            }
            STRUCT => {
                let mut fields = Struct::default();
                while let field @ 1.. = input.read_u8().await? {
                    fields.0.insert(input.read_i16().await?, read(input, field, depth + 1).await?);
                }
                return Ok(fields.into());
            }
            MAP => {
                let key = input.read_u8().await?;
                let value = input.read_u8().await?;
                return Ok(Value::Map { key, value, items: read_items(input, &[key, value], depth).await? });
            }
            LIST | SET => {
                let item = input.read_u8().await?;
                return Ok(Value::List { of, item, items: read_items(input, &[item], depth).await? });
            }
            _ => return Err(invalid("has a value of an unknown type")),
        };
        Ok(Value::Fixed { of, bytes: read_bytes(input, fixed_bytes).await? })
    };
    value.boxed()
}

async fn read_items<R: AsyncRead + Unpin + Send>(input: &mut R, types: &[u8], depth: usize) -> io::Result<Vec<Value>> {
    let mut items = Vec::new();
    for _ in 0..input.read_u32().await? {
        for of in types {
            items.push(read(input, *of, depth + 1).await?);
        }
    }
    Ok(items)
}

async fn read_bytes(input: &mut (impl AsyncRead + Unpin), length: u32) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = input.take(length.into()).read_to_end(&mut bytes).await?;
    if read == length as usize { Ok(bytes) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reply(body: Struct) -> Vec<u8> {
        let mut message = call_message("m", body);
        message[3] = REPLY as u8;
        message
    }

    #[tokio::test]
    async fn a_value_of_every_type_is_read_as_it_was_written_and_a_cut_one_is_an_error() {
        let fixed =
            [(BYTE, 1), (I16, 2), (DOUBLE, 8), (UUID, 16)].map(|(of, size)| Value::Fixed { of, bytes: vec![7; size] });
        let set = Value::List { of: SET, item: TEXT, items: vec![Value::Text(vec![0xff])] };
        let nested =
            Value::structs([Struct::of(true).with(2, 5_i64).with(-3, &BTreeMap::from([("k".into(), "é".into())]))]);
        let body = Struct((90..).zip(fixed.into_iter().chain([set, nested])).collect());
        let message = reply(body.clone());
        assert!(matches!(read_message(&mut &message[..]).await, Ok(Message::Reply(read)) if read == body));
        for length in 0..message.len() {
            assert!(read_message(&mut &message[..length]).await.is_err(), "{length}");
        }
    }

    #[tokio::test]
    async fn a_message_that_is_nested_too_deeply_is_refused() {
        let deep = (0..=MAX_DEPTH).fold(Struct::default(), |inner, _| Struct::of(inner));
        assert!(
            read_message(&mut &reply(deep)[..]).await.is_err_and(|error| error.kind() == io::ErrorKind::InvalidData)
        );
    }
}

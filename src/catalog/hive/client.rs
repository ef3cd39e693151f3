//! Connections to a Hive Metastore, and one call on them.

use std::io;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::time::timeout;
use url::Url;

use super::thrift::{Message, Struct, Value, call_message, read_message};
use crate::catalog::http::{Failure, Resend, excerpt};
use crate::config::SourceConfig;
use crate::error::{Error, Kind, Result, err};
use crate::storage::{Patience, Trouble};

const DEFAULT_PORT: u16 = 9083;
const CONNECT_TIME: Duration = Duration::from_secs(10);
const CALL_TIME: Duration = Duration::from_secs(120);
/// The server has a thread for each.
const MOST_IDLE: usize = 4;
/// The first bytes of SASL's two replies to a client that does not speak it, and of TLS's.
const SASL_REFUSALS: [u8; 2] = [3, 4];
const TLS_ALERT: u8 = 21;

type Connection = BufReader<TcpStream>;

/// A method of the metastore's interface.
pub struct Method {
    pub name: &'static str,
    /// What each exception that it declares means, in their order.
    pub throws: &'static [Kind],
    pub resend: Resend,
}

pub struct Client {
    /// `host:port`. The first that takes a connection serves.
    servers: Vec<String>,
    /// The user and the groups in whose name the server makes folders.
    identity: Option<Vec<String>>,
    pub patience: Patience,
    idle: Mutex<Vec<Connection>>,
}

fn unreachable(cause: impl std::fmt::Display) -> Error {
    err!(Service, "cannot reach the Hive Metastore: {cause}")
}

async fn round_trip(
    connection: &mut Connection,
    method: &Method,
    arguments: Struct,
) -> Result<Result<Struct>, Failure> {
    let exchange = async {
        connection.write_all(&call_message(method.name, arguments)).await?;
        read_message(connection).await
    };
    let message = timeout(CALL_TIME, exchange).await.unwrap_or(Err(io::ErrorKind::TimedOut.into()));
    let thrown = |kind, exception: &Struct| {
        let message = excerpt(exception.text(1).unwrap_or("no reason given"));
        // Hive has no exception of its own for that.
        let is_denied = ["Permission denied", "AccessControlException", "does not have privileges"]
            .iter()
            .any(|sign| message.contains(sign));
        Error::new(
            if is_denied { Kind::Denied } else { kind },
            format!("the Hive Metastore refused {}: {message}", method.name),
        )
    };
    match message.map_err(|error| Failure::NoReply(unreachable(error)))? {
        Message::Reply(reply) => Ok(match reply.0.iter().find(|(id, _)| **id > 0) {
            Some((id, exception)) => {
                let kind = method.throws.get(*id as usize - 1).copied().unwrap_or(Kind::Service);
                Err(thrown(kind, &exception.as_struct().cloned().unwrap_or_default()))
            }
            None => Ok(reply),
        }),
        Message::Exception(exception) => Ok(Err(thrown(Kind::Service, &exception))),
        // The change has been sent, and may have been made.
        Message::Foreign(_) if method.resend == Resend::OnlyIfNotDone => {
            Err(Failure::NoReply(unreachable("its reply is not in Thrift's binary protocol")))
        }
        Message::Foreign(first) => Err(Failure::Unprepared(match first {
            _ if SASL_REFUSALS.contains(&first) => {
                err!(Unsupported, "the Hive Metastore asks for Kerberos (SASL), which Icewright does not speak")
            }
            TLS_ALERT => err!(Unsupported, "the Hive Metastore asks for TLS, which Icewright does not speak to it"),
            _ => unreachable("the server does not speak Thrift's binary protocol"),
        })),
    }
}

impl Client {
    pub fn new(config: &SourceConfig, patience: &Patience) -> Result<Self> {
        let server = |uri: &str| {
            let url = Url::parse(uri.trim()).ok().filter(|url| url.scheme() == "thrift")?;
            Some(format!("{}:{}", url.host_str()?, url.port().unwrap_or(DEFAULT_PORT)))
        };
        let servers = config.uri.split(',').map(server).collect::<Option<_>>();
        let identity = config.properties.get("ugi").cloned().or(std::env::var("HADOOP_USER_NAME").ok());
        Ok(Self {
            servers: servers
                .ok_or_else(|| err!(Config, "uri must be thrift://HOST:PORT, or several with commas between"))?,
            identity: identity.map(|ugi| ugi.split([':', ',']).map(str::to_owned).collect()),
            patience: patience.clone(),
            idle: Mutex::default(),
        })
    }

    pub fn user(&self) -> &str {
        self.identity.as_ref().and_then(|names| names.first()).map_or("icewright", String::as_str)
    }

    async fn connect(&self) -> Result<Connection, Failure> {
        let mut causes = Vec::new();
        for server in &self.servers {
            let stream =
                timeout(CONNECT_TIME, TcpStream::connect(server)).await.unwrap_or(Err(io::ErrorKind::TimedOut.into()));
            match stream.and_then(|stream| stream.set_nodelay(true).map(|()| BufReader::new(stream))) {
                Ok(connection) => return self.introduce(connection).await,
                Err(error) => causes.push(format!("{server}: {error}")),
            }
        }
        Err(Failure::NoConnection(unreachable(causes.join("; "))))
    }

    async fn introduce(&self, mut connection: Connection) -> Result<Connection, Failure> {
        const SET_UGI: Method = Method { name: "set_ugi", throws: &[], resend: Resend::Always };
        if let Some((user, groups)) = self.identity.as_ref().and_then(|names| names.split_first()) {
            let arguments = Struct::of(user.as_str()).with(2, Value::texts(groups.iter().map(String::as_str)));
            round_trip(&mut connection, &SET_UGI, arguments).await??;
        }
        Ok(connection)
    }

    /// One attempt. The inner error is an exception that the server threw. Field 0 of the reply is the result.
    pub async fn send(&self, method: &Method, arguments: Struct) -> Result<Result<Struct>, Failure> {
        // The server may have closed an idle one, and a change that is lost on that would pass for one that may have been made.
        let idle = if method.resend == Resend::Always { self.idle.lock().pop() } else { None };
        let mut connection = match idle {
            Some(connection) => connection,
            None => self.connect().await?,
        };
        let reply = round_trip(&mut connection, method, arguments).await;
        let mut idle = self.idle.lock();
        match reply {
            Ok(_) if idle.len() < MOST_IDLE => idle.push(connection),
            Ok(_) => {}
            Err(_) => idle.clear(),
        }
        reply
    }

    /// As [`Self::send`], through an outage.
    pub async fn call(&self, method: &Method, arguments: Struct) -> Result<Struct> {
        let mut retries = self.patience.retries(&self.servers.concat());
        loop {
            let sent = self.send(method, arguments.clone()).await;
            let has_hung_up = matches!(sent, Err(Failure::NoReply(_)));
            let mut error = match sent {
                Ok(reply) => {
                    retries.answered();
                    return reply;
                }
                Err(Failure::Unprepared(error)) => return Err(error),
                Err(Failure::NoReply(error)) if method.resend == Resend::OnlyIfNotDone => return Err(error),
                Err(Failure::NoConnection(error) | Failure::NoReply(error)) => error,
            };
            if !retries.wait_out(Trouble::Unreachable).await {
                // Newer servers hang up on a client that does not speak SASL, and say nothing.
                if has_hung_up && !retries.has_ever_answered() {
                    error.message +=
                        ". It has never answered, so it may want Kerberos (SASL), which Icewright does not speak";
                }
                return Err(error);
            }
        }
    }
}

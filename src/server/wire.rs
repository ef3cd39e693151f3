//! One client's socket: messages in and out.

use std::collections::VecDeque;

use futures::{SinkExt, StreamExt};
use pgwire::error::{ErrorInfo, PgWireError};
use pgwire::messages::{PgWireBackendMessage as Backend, PgWireFrontendMessage as Frontend};
use pgwire::tokio::server::{MaybeTls, PgWireMessageServerCodec};
use tokio_util::codec::Framed;

use crate::error::{Error, Kind, Result, err};

/// A client may send this many messages ahead of a running statement before it has to wait.
const READ_AHEAD: usize = 256;

pub struct Wire {
    pub socket: Framed<MaybeTls, PgWireMessageServerCodec<()>>,
    ahead: VecDeque<Frontend>,
}

pub fn protocol_error(error: PgWireError) -> Error {
    match error {
        PgWireError::UserError(info) => Error::new(Kind::BadValue, info.message),
        other => err!(Protocol, "{other}"),
    }
}

fn lost() -> Error {
    err!(Disconnected, "the client has gone")
}

/// The protocol ends a string at its first NUL.
fn info(severity: &str, code: &str, message: &str) -> ErrorInfo {
    let mut info = ErrorInfo::new(severity.to_owned(), code.to_owned(), message.replace('\0', "\\0"));
    info.severity_nonlocalized = Some(severity.to_owned());
    info
}

impl Wire {
    pub fn new(socket: Framed<MaybeTls, PgWireMessageServerCodec<()>>) -> Self {
        Self { socket, ahead: VecDeque::new() }
    }

    async fn read(&mut self) -> Result<Frontend> {
        match self.socket.next().await {
            None | Some(Ok(Frontend::Terminate(_)) | Err(PgWireError::IoError(_))) => Err(lost()),
            Some(message) => message.map_err(|error| err!(Disconnected, "the client broke the protocol: {error}")),
        }
    }

    pub async fn receive(&mut self) -> Result<Frontend> {
        match self.ahead.pop_front() {
            Some(message) => Ok(message),
            None => self.read().await,
        }
    }

    /// Runs `work`, which is dropped if the client goes away meanwhile.
    pub async fn watching<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut work = std::pin::pin!(work);
        loop {
            tokio::select! {
                biased;
                done = &mut work => return done,
                message = self.read(), if self.ahead.len() < READ_AHEAD => self.ahead.push_back(message?),
            }
        }
    }

    /// Queues a message. It waits while the client is not reading.
    pub async fn send(&mut self, message: Backend) -> Result<()> {
        self.socket.feed(message).await.map_err(|_| lost())
    }

    pub async fn flush(&mut self) -> Result<()> {
        self.socket.flush().await.map_err(|_| lost())
    }

    pub async fn notice(&mut self, severity: &str, code: &str, message: &str) -> Result<()> {
        self.send(Backend::NoticeResponse(info(severity, code, message).into())).await
    }

    pub async fn error(&mut self, severity: &str, error: &Error) -> Result<()> {
        let mut info = info(severity, error.kind.sqlstate(), &error.message);
        info.hint = error.hint.as_ref().map(|hint| hint.replace('\0', "\\0"));
        self.send(Backend::ErrorResponse(info.into())).await?;
        self.flush().await
    }
}

//! One connection: its message loop, the simple protocol, and the sending of a statement's result.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use pgwire::messages::data::DataRow;
use pgwire::messages::extendedquery::PortalSuspended;
use pgwire::messages::response::{CommandComplete, EmptyQueryResponse, ReadyForQuery, TransactionStatus};
use pgwire::messages::startup::{BackendKeyData, ParameterStatus, SecretKey};
use pgwire::messages::{PgWireBackendMessage as Backend, PgWireFrontendMessage as Frontend};
use tokio::net::TcpStream;
use tokio_util::sync::CancellationToken;

use super::extended::Prepared;
use super::rows::Rows;
use super::wire::Wire;
use super::{Shared, login};
use crate::error::{Kind, Result, err};
use crate::job::{Event, cancelled, lock};
use crate::session::{Bound, Running, Session, split};

const LOGIN_TIME: Duration = Duration::from_secs(60);

pub struct Connection {
    pub wire: Wire,
    pub session: Session,
    pub prepared: Prepared,
    shared: Arc<Shared>,
    key: (i32, i32),
    cancel: CancellationToken,
    /// The settings as the client was last told them.
    reported: BTreeMap<&'static str, String>,
}

/// A statement whose rows are being sent.
pub struct Cursor {
    running: Running,
    rows: Option<Rows>,
    /// The rows past the client's row limit.
    unsent: VecDeque<DataRow>,
}

pub async fn serve(shared: Arc<Shared>, socket: TcpStream) {
    let negotiated = tokio::time::timeout(LOGIN_TIME, pgwire::tokio::server::negotiate_tls(socket, None)).await;
    let Ok(Ok(Some(socket))) = negotiated else { return };
    let mut wire = Wire::new(socket);
    let session = tokio::time::timeout(LOGIN_TIME, login::start(&shared, &mut wire)).await;
    let error = match session.unwrap_or_else(|_| Err(err!(Protocol, "the login took more than {LOGIN_TIME:?}"))) {
        Ok(None) => return,
        Ok(Some(session)) => {
            let (key, cancel) = ((rand::random_range(1..i32::MAX), rand::random()), shared.stopping.child_token());
            let mut connection = Connection {
                wire,
                session,
                prepared: Prepared::default(),
                shared,
                key,
                cancel,
                reported: BTreeMap::new(),
            };
            let Err(error) = connection.run().await;
            lock(&connection.shared.statements).remove(&key);
            wire = connection.wire;
            error
        }
        Err(error) => error,
    };
    if error.kind != Kind::Disconnected {
        tracing::info!(error = ?error.message, "closed");
        let _ = wire.error("FATAL", &error).await;
    }
}

impl Connection {
    async fn run(&mut self) -> Result<std::convert::Infallible> {
        self.wire.send(Backend::BackendKeyData(BackendKeyData::new(self.key.0, SecretKey::I32(self.key.1)))).await?;
        lock(&self.shared.statements).insert(self.key, self.cancel.clone());
        self.ready().await?;
        // After an error in the extended protocol, everything up to the next Sync is skipped.
        let mut skipping = false;
        loop {
            let message = self.shared.stopping.run_until_cancelled(self.wire.receive()).await;
            let message = message.ok_or_else(|| err!(Stopping, "the server is stopping"))??;
            // A cancel that came between statements must not hit the next one.
            if self.cancel.is_cancelled() {
                self.cancel = self.shared.stopping.child_token();
                lock(&self.shared.statements).insert(self.key, self.cancel.clone());
            }
            let (outcome, ends) = match message {
                Frontend::Sync(_) => (Ok(()), true),
                _ if skipping => continue,
                Frontend::Query(query) => (self.simple(&query.query).await, true),
                message => (self.extended(message).await, false),
            };
            skipping = outcome.is_err() && !ends;
            if let Err(error) = outcome {
                if error.kind == Kind::Disconnected {
                    return Err(error);
                }
                tracing::info!(sqlstate = error.kind.sqlstate(), error = ?error.message, "statement failed");
                self.wire.error("ERROR", &error).await?;
            }
            if ends {
                self.ready().await?;
            }
        }
    }

    async fn ready(&mut self) -> Result<()> {
        for (name, value) in self.session.settings.reported() {
            if self.reported.insert(name, value.clone()).as_ref() != Some(&value) {
                self.wire.send(Backend::ParameterStatus(ParameterStatus::new(name.to_owned(), value))).await?;
            }
        }
        let status =
            if self.session.in_transaction() { TransactionStatus::Transaction } else { TransactionStatus::Idle };
        if status == TransactionStatus::Idle {
            self.prepared.close_portals();
        }
        self.wire.send(Backend::ReadyForQuery(ReadyForQuery::new(status))).await?;
        self.wire.flush().await
    }

    async fn simple(&mut self, script: &str) -> Result<()> {
        let statements = split(script)?.into_iter().map(|statement| statement.parse()).collect::<Result<Vec<_>>>()?;
        if statements.is_empty() {
            return self.wire.send(Backend::EmptyQueryResponse(EmptyQueryResponse::new())).await;
        }
        for statement in statements {
            let bound = self.planning(|session| session.bind(&statement, Vec::new()).boxed()).await?;
            let rows = self.rows(&bound, &[])?;
            if let Some(rows) = &rows {
                self.wire.send(rows.description()).await?;
            }
            let mut cursor = self.start(bound, rows)?;
            self.send_result(&mut cursor, usize::MAX).await?;
        }
        Ok(())
    }

    /// Runs work that has no side effect, until it is cancelled or the client goes.
    pub async fn planning<'a, T>(
        &'a mut self,
        work: impl FnOnce(&'a Session) -> futures::future::BoxFuture<'a, Result<T>>,
    ) -> Result<T> {
        let work = self.cancel.run_until_cancelled(work(&self.session));
        self.wire.watching(async { work.await.ok_or_else(cancelled)? }).await
    }

    pub fn rows(&self, bound: &Bound, formats: &[i16]) -> Result<Option<Rows>> {
        bound.schema.as_ref().map(|schema| Rows::new(schema, formats, &self.session.settings.time_zone())).transpose()
    }

    pub fn start(&mut self, bound: Bound, rows: Option<Rows>) -> Result<Cursor> {
        Ok(Cursor { running: self.session.execute(bound, &self.cancel)?, rows, unsent: VecDeque::new() })
    }

    /// Sends rows as they come, and ends with the statement's tag or, after `limit` rows, a suspension.
    pub async fn send_result(&mut self, cursor: &mut Cursor, limit: usize) -> Result<()> {
        let (mut sent, mut ended) = (0, false);
        loop {
            while sent < limit
                && let Some(row) = cursor.unsent.pop_front()
            {
                self.wire.send(Backend::DataRow(row)).await?;
                sent += 1;
            }
            // A client that wants one row closes the portal after it, which must not cut a job short.
            if sent == limit && (ended || !cursor.running.is_job) {
                return self.wire.send(Backend::PortalSuspended(PortalSuspended::new())).await;
            }
            if ended {
                break;
            }
            self.wire.flush().await?;
            match self.wire.watching(cursor.running.next()).await? {
                Some(Event::Rows(batch)) => {
                    cursor
                        .unsent
                        .extend(cursor.rows.as_ref().map(|rows| rows.encode(&batch)).transpose()?.unwrap_or_default());
                }
                Some(Event::Notice(message)) => self.wire.notice("NOTICE", "00000", &message).await?,
                Some(Event::Warning(message)) => self.wire.notice("WARNING", "01000", &message).await?,
                Some(Event::Failure) => {}
                None => ended = true,
            }
        }
        let tag = match cursor.running.tag {
            "SELECT" => format!("SELECT {sent}"),
            tag => tag.to_owned(),
        };
        self.wire.send(Backend::CommandComplete(CommandComplete::new(tag))).await
    }
}

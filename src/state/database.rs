//! A connection pool for SQLite or PostgreSQL, chosen by the URI.

use std::time::Duration;

use sqlx::AnyPool;
use sqlx::any::AnyPoolOptions;
use sqlx::sqlite::SqliteConnectOptions;

use crate::error::{Context, Result, err};

const MAX_CONNECTIONS: u32 = 4;
const CONNECT_TIME: Duration = Duration::from_secs(10);
/// How long to wait for another process's lock on a SQLite file.
pub const LOCK_WAIT: Duration = Duration::from_secs(30);
/// The same for a caller that cannot be cancelled meanwhile, or that has something better to do.
pub const BRIEF_LOCK_WAIT: Duration = Duration::from_millis(500);

#[derive(Debug, Clone)]
pub struct Database {
    pub pool: AnyPool,
    /// Its connections wait only briefly for a lock on a SQLite file.
    pub impatient: AnyPool,
    pub is_postgres: bool,
}

/// Whether another process's lock made a statement fail.
pub fn is_locked(error: &sqlx::Error) -> bool {
    let code = error.as_database_error().and_then(|error| error.code());
    // PostgreSQL's lock_not_available, and the kinds of SQLITE_BUSY.
    code.is_some_and(|code| matches!(&*code, "55P03" | "5" | "261" | "517" | "773"))
}

/// Whether the server is out of reach, stopping or starting.
pub fn is_down(error: &sqlx::Error) -> bool {
    let code = error.as_database_error().and_then(|error| error.code());
    // A load balancer with no server behind it closes the connection, and the library takes that for a bad reply.
    let was_closed = matches!(error, sqlx::Error::Protocol(why) if why.contains("SSLRequest"));
    was_closed
        || matches!(error, sqlx::Error::Io(_) | sqlx::Error::PoolTimedOut)
        || code.is_some_and(|code| code.starts_with("57P"))
}

fn sqlite_pool(options: AnyPoolOptions, uri: &str, wait: Duration) -> Result<AnyPool> {
    let options = options.after_connect(move |connection, _| {
        Box::pin(async move {
            sqlx::query(&format!("PRAGMA busy_timeout = {}", wait.as_millis())).execute(connection).await.map(drop)
        })
    });
    Ok(options.connect_lazy(uri)?)
}

pub async fn connect(uri: &str) -> Result<Database> {
    sqlx::any::install_default_drivers();
    let scheme = uri.split(':').next().unwrap_or_default();
    if !["postgres", "postgresql", "sqlite"].contains(&scheme) {
        return Err(err!(Config, "a database URI starts with sqlite:// or postgres://"));
    }
    // A pool retries a refused connection until it times out, and then no longer knows the cause.
    let first = <sqlx::AnyConnection as sqlx::Connection>::connect(uri);
    let late = |_| err!(Service, "the database did not answer in {CONNECT_TIME:?}");
    match tokio::time::timeout(CONNECT_TIME, first).await.map_err(late)? {
        // SQLite does not say which file, and SQLAlchemy counts a URI's slashes in another way.
        first if scheme == "sqlite" => {
            let file = uri.parse::<SqliteConnectOptions>()?;
            first.context(|| format!("the file {}", file.get_filename().display()))?;
        }
        first => drop(first?),
    }
    let options = AnyPoolOptions::new().max_connections(MAX_CONNECTIONS).acquire_timeout(CONNECT_TIME);
    if scheme == "sqlite" {
        let pool = sqlite_pool(options.clone(), uri, LOCK_WAIT)?;
        return Ok(Database { pool, impatient: sqlite_pool(options, uri, BRIEF_LOCK_WAIT)?, is_postgres: false });
    }
    let pool = options.connect_lazy(uri)?;
    Ok(Database { impatient: pool.clone(), pool, is_postgres: true })
}

//! A connection pool for SQLite or PostgreSQL, chosen by the URI.

use std::time::Duration;

use sqlx::AnyPool;
use sqlx::any::AnyPoolOptions;
use sqlx::sqlite::SqliteConnectOptions;

use crate::error::{Context, Result, err};

const MAX_CONNECTIONS: u32 = 4;
const CONNECT_TIME: Duration = Duration::from_secs(10);
/// How long to wait for another process's lock on a SQLite file.
const BUSY_MS: u32 = 30_000;

pub async fn connect(uri: &str) -> Result<AnyPool> {
    sqlx::any::install_default_drivers();
    let scheme = uri.split(':').next().unwrap_or_default();
    let options = AnyPoolOptions::new().max_connections(MAX_CONNECTIONS).acquire_timeout(CONNECT_TIME);
    let options = match scheme {
        "postgres" | "postgresql" => options,
        "sqlite" => options.after_connect(|connection, _| {
            Box::pin(async move {
                sqlx::query(&format!("PRAGMA busy_timeout = {BUSY_MS}")).execute(connection).await.map(drop)
            })
        }),
        _ => return Err(err!(Config, "a database URI starts with sqlite:// or postgres://")),
    };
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
    Ok(options.connect_lazy(uri)?)
}

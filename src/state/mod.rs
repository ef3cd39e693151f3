//! The server's own database: users, table leases, settings, policies and history.

pub mod database;
mod documents;
mod history;
mod users;

use std::collections::BTreeMap;
use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use sqlx::{Any, AnyPool, Transaction};

pub use documents::Document;
pub use history::{HistoryEntry, Tally};
pub use users::{SCRAM_ITERATIONS, Secret, User, UserChange};

use crate::error::{Context, Result, err};

/// Entry `n` takes the database from format `n` to `n + 1`. A released entry never changes.
const MIGRATIONS: &[&[&str]] = &[
    &[
        "CREATE TABLE icewright_users (name TEXT PRIMARY KEY, salt TEXT NOT NULL, \
     salted_password TEXT NOT NULL, iterations BIGINT NOT NULL, admin BIGINT NOT NULL)",
        "CREATE TABLE icewright_leases (name TEXT PRIMARY KEY, holder TEXT NOT NULL, expires_ms BIGINT NOT NULL)",
    ],
    &[
        "CREATE TABLE icewright_outcomes (name TEXT PRIMARY KEY, last_success_ms BIGINT NOT NULL, failures BIGINT NOT NULL)",
        "CREATE TABLE icewright_documents (kind TEXT NOT NULL, name TEXT NOT NULL, body TEXT NOT NULL, PRIMARY KEY (kind, name))",
        "CREATE TABLE icewright_history (end_ms BIGINT NOT NULL, table_name TEXT NOT NULL, body TEXT NOT NULL)",
        "CREATE INDEX icewright_history_by_time ON icewright_history (end_ms)",
    ],
];

#[derive(Debug, Clone)]
pub struct State {
    pool: AnyPool,
    postgres: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Outcomes {
    pub last_success_ms: Option<i64>,
    pub failures_in_a_row: i64,
}

impl State {
    /// Creates an empty SQLite file that only its owner can read, unless the file is there. It will hold logins.
    pub fn create_private_file(file: &Path) -> Result<()> {
        let opened = OpenOptions::new().append(true).create(true).mode(0o600).open(file);
        opened.map(drop).context(|| format!("cannot open {}", file.display()))
    }

    pub async fn open(uri: &str) -> Result<Self> {
        let open = async {
            let state = Self { pool: database::connect(uri).await?, postgres: uri.starts_with("postgres") };
            state.migrate().await?;
            Result::<_>::Ok(state)
        };
        open.await.context(|| "cannot open the state database")
    }

    /// A transaction that no other such transaction runs beside, in any process.
    async fn exclusive(&self) -> Result<Transaction<'static, Any>> {
        let begin =
            if self.postgres { "BEGIN; SELECT pg_advisory_xact_lock(7593457517697001332)" } else { "BEGIN IMMEDIATE" };
        Ok(self.pool.begin_with(begin).await?)
    }

    async fn migrate(&self) -> Result<()> {
        let mut change = self.exclusive().await?;
        sqlx::query("CREATE TABLE IF NOT EXISTS icewright_migrations (version BIGINT PRIMARY KEY)")
            .execute(&mut *change)
            .await?;
        let found: i64 = sqlx::query_scalar("SELECT COALESCE(MAX(version), 0) FROM icewright_migrations")
            .fetch_one(&mut *change)
            .await?;
        let known = MIGRATIONS.len() as i64;
        if found > known {
            return Err(err!(Config, "it has format {found}, and this release knows formats up to {known}")
                .hint("Run the newer Icewright that wrote it."));
        }
        for (version, statements) in (1_i64..).zip(MIGRATIONS).filter(|(version, _)| *version > found) {
            for statement in *statements {
                sqlx::query(statement).execute(&mut *change).await?;
            }
            sqlx::query("INSERT INTO icewright_migrations VALUES ($1)").bind(version).execute(&mut *change).await?;
        }
        Ok(change.commit().await?)
    }

    /// No time means a failure. It is stored as 0 until there is a success.
    pub async fn record_outcome(&self, table: &str, success_ms: Option<i64>) -> Result<()> {
        let upsert = "INSERT INTO icewright_outcomes VALUES ($1, $2, $3) ON CONFLICT (name) DO UPDATE SET";
        let text = match success_ms {
            Some(_) => format!("{upsert} last_success_ms = excluded.last_success_ms, failures = 0"),
            None => format!("{upsert} failures = icewright_outcomes.failures + 1"),
        };
        sqlx::query(&text)
            .bind(table)
            .bind(success_ms.unwrap_or(0))
            .bind(i64::from(success_ms.is_none()))
            .execute(&self.pool)
            .await?;
        Ok(())
    }

    pub async fn forget_outcomes(&self, table: &str) -> Result<()> {
        sqlx::query("DELETE FROM icewright_outcomes WHERE name = $1").bind(table).execute(&self.pool).await?;
        Ok(())
    }

    /// By `catalog.schema.table`.
    pub async fn outcomes(&self) -> Result<BTreeMap<String, Outcomes>> {
        let rows: Vec<(String, i64, i64)> =
            sqlx::query_as("SELECT name, last_success_ms, failures FROM icewright_outcomes")
                .fetch_all(&self.pool)
                .await?;
        let outcomes = |(name, ms, failures_in_a_row)| {
            (name, Outcomes { last_success_ms: (ms > 0).then_some(ms), failures_in_a_row })
        };
        Ok(rows.into_iter().map(outcomes).collect())
    }

    /// Takes a lease that is free or has run out, or extends the holder's own.
    pub async fn take_lease(&self, name: &str, holder: &str, now_ms: i64, until_ms: i64) -> Result<bool> {
        let done = sqlx::query(
            "INSERT INTO icewright_leases VALUES ($1, $2, $3) \
             ON CONFLICT (name) DO UPDATE SET holder = excluded.holder, expires_ms = excluded.expires_ms \
             WHERE icewright_leases.holder = excluded.holder OR icewright_leases.expires_ms <= $4",
        )
        .bind(name)
        .bind(holder)
        .bind(until_ms)
        .bind(now_ms)
        .execute(&self.pool)
        .await
        .context(|| "cannot take the table's lease in the state database")?;
        Ok(done.rows_affected() == 1)
    }

    pub async fn release_lease(&self, name: &str, holder: &str) -> Result<()> {
        sqlx::query("DELETE FROM icewright_leases WHERE name = $1 AND holder = $2")
            .bind(name)
            .bind(holder)
            .execute(&self.pool)
            .await?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn uri(dir: &tempfile::TempDir) -> String {
        format!("sqlite://{}/state.db?mode=rwc", dir.path().display())
    }

    #[tokio::test]
    async fn a_lease_has_one_holder_until_it_runs_out() {
        let dir = tempfile::tempdir().unwrap();
        let state = State::open(&uri(&dir)).await.unwrap();
        assert!(state.take_lease("t", "a", 0, 10).await.unwrap());
        assert!(!state.take_lease("t", "b", 5, 15).await.unwrap());
        assert!(state.take_lease("t", "a", 5, 15).await.unwrap());
        state.release_lease("t", "b").await.unwrap();
        assert!(!state.take_lease("t", "b", 14, 24).await.unwrap());
        assert!(state.take_lease("t", "b", 15, 25).await.unwrap());
    }

    #[tokio::test]
    async fn a_database_of_each_earlier_format_opens_whole() {
        let formats =
            [include_str!("../../tests/data/state-format-1.sql"), include_str!("../../tests/data/state-format-2.sql")];
        assert_eq!(formats.len(), MIGRATIONS.len(), "each format needs a fixture");
        for (format, script) in (1..).zip(formats) {
            let dir = tempfile::tempdir().unwrap();
            let pool = database::connect(&uri(&dir)).await.unwrap();
            sqlx::raw_sql(script).execute(&pool).await.unwrap();

            let state = State::open(&uri(&dir)).await.unwrap();
            let User { secret, admin, .. } = state.user("admin").await.unwrap().unwrap();
            assert_eq!((secret.salt, secret.salted_password), (b"salt".to_vec(), b"salted".to_vec()));
            assert_eq!((secret.iterations, admin), (4096, true));
            assert!(!state.take_lease("table", "another", 0, 10).await.unwrap());
            state.record_outcome("lake.a.b", None).await.unwrap();
            let expected = if format == 1 { (None, 1) } else { (Some(1_700_000_000_000), 3) };
            let found = state.outcomes().await.unwrap()["lake.a.b"];
            assert_eq!((found.last_success_ms, found.failures_in_a_row), expected);
        }
    }

    #[tokio::test]
    async fn a_database_from_a_newer_release_is_refused() {
        let dir = tempfile::tempdir().unwrap();
        let state = State::open(&uri(&dir)).await.unwrap();
        sqlx::query("INSERT INTO icewright_migrations VALUES (999)").execute(&state.pool).await.unwrap();
        let error = State::open(&uri(&dir)).await.unwrap_err();
        assert!(error.message.contains("format 999"), "{error}");
    }
}

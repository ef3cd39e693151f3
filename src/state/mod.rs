//! The server's own database: users and table leases.

pub mod database;

use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use sqlx::AnyPool;

use crate::error::{Context, Result, err};

/// Entry `n` takes the database from format `n` to `n + 1`. A released entry never changes.
const MIGRATIONS: &[&[&str]] = &[&[
    "CREATE TABLE icewright_users (name TEXT PRIMARY KEY, salt TEXT NOT NULL, \
     salted_password TEXT NOT NULL, iterations BIGINT NOT NULL, admin BIGINT NOT NULL)",
    "CREATE TABLE icewright_leases (name TEXT PRIMARY KEY, holder TEXT NOT NULL, expires_ms BIGINT NOT NULL)",
]];

#[derive(Debug, Clone)]
pub struct State {
    pool: AnyPool,
}

/// A login, with what SCRAM-SHA-256 needs in place of the password.
#[derive(Clone)]
pub struct User {
    pub name: String,
    pub salt: Vec<u8>,
    pub salted_password: Vec<u8>,
    pub iterations: u32,
    pub admin: bool,
}

impl State {
    /// Creates an empty SQLite file that only its owner can read, unless the file is there. It will hold logins.
    pub fn create_private_file(file: &Path) -> Result<()> {
        let opened = OpenOptions::new().append(true).create(true).mode(0o600).open(file);
        opened.map(drop).context(|| format!("cannot open {}", file.display()))
    }

    pub async fn open(uri: &str) -> Result<Self> {
        let open = async {
            let state = Self { pool: database::connect(uri).await? };
            state.migrate(uri.starts_with("postgres")).await?;
            Result::<_>::Ok(state)
        };
        open.await.context(|| "cannot open the state database")
    }

    /// All in one transaction under a lock, since several processes may start at once.
    async fn migrate(&self, postgres: bool) -> Result<()> {
        let begin =
            if postgres { "BEGIN; SELECT pg_advisory_xact_lock(7593457517697001332)" } else { "BEGIN IMMEDIATE" };
        let mut change = self.pool.begin_with(begin).await?;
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

    pub async fn user(&self, name: &str) -> Result<Option<User>> {
        let row: Option<(String, String, i64, i64)> =
            sqlx::query_as("SELECT salt, salted_password, iterations, admin FROM icewright_users WHERE name = $1")
                .bind(name)
                .fetch_optional(&self.pool)
                .await?;
        let Some((salt, salted_password, iterations, admin)) = row else { return Ok(None) };
        let damaged = || err!(Corrupt, "the stored password of {name} is damaged");
        Ok(Some(User {
            name: name.to_owned(),
            salt: BASE64.decode(salt).map_err(|_| damaged())?,
            salted_password: BASE64.decode(salted_password).map_err(|_| damaged())?,
            iterations: iterations.try_into().map_err(|_| damaged())?,
            admin: admin != 0,
        }))
    }

    /// Returns false, and changes nothing, if the name is taken.
    pub async fn create_user(&self, user: &User) -> Result<bool> {
        let done = sqlx::query("INSERT INTO icewright_users VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING")
            .bind(&user.name)
            .bind(BASE64.encode(&user.salt))
            .bind(BASE64.encode(&user.salted_password))
            .bind(i64::from(user.iterations))
            .bind(i64::from(user.admin))
            .execute(&self.pool)
            .await?;
        Ok(done.rows_affected() == 1)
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
    async fn a_database_of_format_1_opens_whole() {
        let dir = tempfile::tempdir().unwrap();
        let pool = database::connect(&uri(&dir)).await.unwrap();
        sqlx::raw_sql(include_str!("../../tests/data/state-format-1.sql")).execute(&pool).await.unwrap();

        let state = State::open(&uri(&dir)).await.unwrap();
        let admin = state.user("admin").await.unwrap().unwrap();
        assert_eq!((admin.salt, admin.salted_password), (b"salt".to_vec(), b"salted".to_vec()));
        assert_eq!((admin.iterations, admin.admin), (4096, true));
        assert!(!state.take_lease("table", "another", 0, 10).await.unwrap());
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

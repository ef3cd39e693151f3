//! Logins, and which of them are administrators.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use pgwire::api::auth::sasl::scram::gen_salted_password;

use super::State;
use crate::error::{Result, err};

pub const SCRAM_ITERATIONS: u32 = 4096;

/// What SCRAM-SHA-256 needs in place of a password.
#[derive(Clone)]
pub struct Secret {
    pub salt: Vec<u8>,
    pub salted_password: Vec<u8>,
    pub iterations: u32,
}

impl Secret {
    pub fn new(password: &str) -> Self {
        let salt = rand::random::<[u8; 16]>().to_vec();
        let salted_password = gen_salted_password(password, &salt, SCRAM_ITERATIONS as usize);
        Self { salt, salted_password, iterations: SCRAM_ITERATIONS }
    }
}

impl std::fmt::Debug for Secret {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a secret")
    }
}

#[derive(Debug, Clone)]
pub struct User {
    pub name: String,
    pub secret: Secret,
    pub admin: bool,
}

#[derive(Debug, Clone)]
pub enum UserChange {
    Alter { secret: Option<Secret>, admin: Option<bool> },
    Drop,
}

impl State {
    pub async fn user(&self, name: &str) -> Result<Option<User>> {
        let row: Option<(String, String, i64, i64)> =
            sqlx::query_as("SELECT salt, salted_password, iterations, admin FROM icewright_users WHERE name = $1")
                .bind(name)
                .fetch_optional(&self.pool)
                .await?;
        let Some((salt, salted_password, iterations, admin)) = row else { return Ok(None) };
        let damaged = || err!(Corrupt, "the stored password of {name} is damaged");
        let secret = Secret {
            salt: BASE64.decode(salt).map_err(|_| damaged())?,
            salted_password: BASE64.decode(salted_password).map_err(|_| damaged())?,
            iterations: iterations.try_into().map_err(|_| damaged())?,
        };
        Ok(Some(User { name: name.to_owned(), secret, admin: admin != 0 }))
    }

    /// Each user's name, and whether it is an administrator.
    pub async fn users(&self) -> Result<Vec<(String, bool)>> {
        let rows: Vec<(String, i64)> =
            sqlx::query_as("SELECT name, admin FROM icewright_users ORDER BY name").fetch_all(&self.pool).await?;
        Ok(rows.into_iter().map(|(name, admin)| (name, admin != 0)).collect())
    }

    /// Returns false, and changes nothing, if the name is taken.
    pub async fn create_user(&self, user: &User) -> Result<bool> {
        let done = sqlx::query("INSERT INTO icewright_users VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING")
            .bind(&user.name)
            .bind(BASE64.encode(&user.secret.salt))
            .bind(BASE64.encode(&user.secret.salted_password))
            .bind(i64::from(user.secret.iterations))
            .bind(i64::from(user.admin))
            .execute(&self.pool)
            .await?;
        Ok(done.rows_affected() == 1)
    }

    /// One administrator always stays.
    pub async fn change_user(&self, name: &str, change: &UserChange) -> Result<()> {
        let mut locked = self.exclusive().await?;
        let users: Vec<(String, i64)> =
            sqlx::query_as("SELECT name, admin FROM icewright_users").fetch_all(&mut *locked).await?;
        if !users.iter().any(|(known, _)| known == name) {
            return Err(err!(NoObject, "the user {name:?} does not exist"));
        }
        let is_last = users.iter().all(|(known, admin)| (known == name) == (*admin != 0));
        if is_last && matches!(change, UserChange::Drop | UserChange::Alter { admin: Some(false), .. }) {
            return Err(err!(Refused, "{name:?} is the last administrator").hint("Make another one first."));
        }
        let mut statements = Vec::new();
        match change {
            UserChange::Drop => statements.push(sqlx::query("DELETE FROM icewright_users WHERE name = $1").bind(name)),
            UserChange::Alter { secret, admin } => {
                statements.extend(secret.as_ref().map(|secret| {
                    sqlx::query(
                        "UPDATE icewright_users SET salt = $2, salted_password = $3, iterations = $4 WHERE name = $1",
                    )
                    .bind(name)
                    .bind(BASE64.encode(&secret.salt))
                    .bind(BASE64.encode(&secret.salted_password))
                    .bind(i64::from(secret.iterations))
                }));
                let set_admin = "UPDATE icewright_users SET admin = $2 WHERE name = $1";
                statements.extend(admin.map(|admin| sqlx::query(set_admin).bind(name).bind(i64::from(admin))));
            }
        }
        for statement in statements {
            statement.execute(&mut *locked).await?;
        }
        Ok(locked.commit().await?)
    }
}

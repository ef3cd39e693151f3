//! The metastore's exclusive lock on a table, which Iceberg's other writers take for each commit.
//!
//! A standalone metastore often runs no thread that times locks out, so one that a dead process has left would stop every
//! writer for good. Whoever waits for it releases it.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use super::client::{Client, Method};
use super::thrift::{Struct, Value};
use crate::catalog::TableName;
use crate::catalog::http::Resend;
use crate::error::{Kind, Result, err};
use crate::job::Job;
use crate::state::database::LOCK_WAIT;

const AGENT: &str = "icewright-";
const HEARTBEAT_EVERY: Duration = Duration::from_secs(3);
/// Five missed heartbeats. Any other program's lock has the server's `hive.txn.timeout`.
const OWN_TIMEOUT_MS: i64 = 15_000;
const FIRST_CHECK: Duration = Duration::from_millis(20);
const SLOWEST_CHECK: Duration = Duration::from_millis(500);
/// A lock that is free by then is not worth a look at its holder.
const USUAL_WAIT: Duration = Duration::from_secs(1);
/// After it the lock is left for the next writer to release.
const RELEASE_TIME: Duration = Duration::from_secs(5);

const EXCLUSIVE: i32 = 3;
const TABLE_LEVEL: i32 = 2;
const ACQUIRED: i64 = 1;
const WAITING: i64 = 2;

/// A second request after a lost reply leaves a second lock, which has our agent's name and is released.
const LOCK: Method = Method { name: "lock", throws: &[], resend: Resend::Always };
const CHECK_LOCK: Method =
    Method { name: "check_lock", throws: &[Kind::Service, Kind::Service, Kind::Conflict], resend: Resend::Always };
const HEARTBEAT: Method = Method { name: "heartbeat", throws: &[Kind::Conflict], resend: Resend::Always };
const UNLOCK: Method = Method { name: "unlock", throws: &[Kind::NoObject], resend: Resend::Always };
const SHOW_LOCKS: Method = Method { name: "show_locks", throws: &[], resend: Resend::Always };
const GET_CONFIG_VALUE: Method = Method { name: "get_config_value", throws: &[], resend: Resend::Always };

/// A `Conflict` from any method means that the lock is lost.
pub struct Lock<'a> {
    client: &'a Client,
    table: &'a TableName,
    id: i64,
    agent: String,
}

/// One that `show_locks` lists.
struct Shown {
    id: i64,
    in_transaction: bool,
    /// By the server's clock.
    heartbeat_ms: i64,
    agent: String,
    holder: String,
}

impl Shown {
    fn read(lock: &Struct) -> Option<Self> {
        let text = |id| lock.text(id).unwrap_or_default();
        Some(Self {
            id: lock.number(1)?,
            in_transaction: lock.number(7).is_some_and(|transaction| transaction > 0),
            heartbeat_ms: lock.number(8)?,
            agent: text(13).to_owned(),
            holder: format!("{}@{} ({})", text(10), text(11), text(13)),
        })
    }
}

/// As Hive writes a time whose default unit is seconds.
fn milliseconds(text: &str) -> Option<i64> {
    let text = text.trim().to_lowercase();
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let unit_ms = match unit.trim() {
        "ms" | "msec" => 1,
        "" | "s" | "sec" | "seconds" => 1000,
        "m" | "min" | "minutes" => 60_000,
        "h" | "hour" | "hours" => 3_600_000,
        _ => return None,
    };
    number.parse::<i64>().ok()?.checked_mul(unit_ms)
}

impl<'a> Lock<'a> {
    pub async fn acquire(client: &'a Client, job: &Job, table: &'a TableName) -> Result<Self> {
        let agent = format!("{AGENT}{}", uuid::Uuid::new_v4());
        let part =
            Struct::of(EXCLUSIVE).with(2, TABLE_LEVEL).with(3, table.schema().as_str()).with(4, table.name.as_str());
        let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or("unknown".to_owned());
        let request =
            Struct::of(Value::structs([part])).with(3, client.user()).with(4, host.trim()).with(5, agent.as_str());
        let reply = job.or_cancel(client.call(&LOCK, Struct::of(request))).await?;
        let granted = reply.inner(0).and_then(|lock| lock.number(1).zip(lock.number(2)));
        let (id, state) = granted.ok_or_else(|| err!(Service, "the Hive Metastore gave no lock"))?;
        let lock = Self { client, table, id, agent };
        match job.or_cancel(lock.kept_alive(lock.wait(state))).await {
            Ok(()) => Ok(lock),
            Err(error) => {
                lock.release().await;
                Err(error)
            }
        }
    }

    async fn wait(&self, mut state: i64) -> Result<()> {
        let started = Instant::now();
        let mut pause = FIRST_CHECK;
        while state == WAITING {
            if started.elapsed() > USUAL_WAIT {
                let holder = self.release_abandoned().await?;
                if started.elapsed() > self.client.patience.limit.max(LOCK_WAIT) {
                    let holder = holder.unwrap_or("another process".to_owned());
                    return Err(err!(Locked, "{holder} holds the Hive Metastore's lock on {}", self.table));
                }
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(SLOWEST_CHECK);
            let reply = self.client.call(&CHECK_LOCK, Struct::of(Struct::of(self.id))).await?;
            state = reply.inner(0).and_then(|lock| lock.number(2)).unwrap_or_default();
        }
        if state == ACQUIRED {
            Ok(())
        } else {
            Err(err!(Locked, "the Hive Metastore refused the lock on {}", self.table))
        }
    }

    /// Returns who holds the oldest lock that stays.
    async fn release_abandoned(&self) -> Result<Option<String>> {
        let request = Struct::of(self.table.schema().as_str()).with(2, self.table.name.as_str());
        let reply = self.client.call(&SHOW_LOCKS, Struct::of(request)).await?;
        let listed = reply.inner(0).map_or(&[][..], |shown| shown.items(1));
        let mut locks: Vec<Shown> = listed.iter().filter_map(|lock| Shown::read(lock.as_struct()?)).collect();
        locks.sort_by_key(|lock| lock.id);
        // Our own last heartbeat stands for the server's time.
        let Some(now_ms) = locks.iter().find(|lock| lock.id == self.id).map(|own| own.heartbeat_ms) else {
            return Ok(None);
        };
        let mut holder = None;
        for other in locks.into_iter().filter(|lock| lock.id < self.id) {
            let silent_ms = now_ms - other.heartbeat_ms;
            let is_abandoned = match &other.agent {
                _ if other.in_transaction => false,
                agent if *agent == self.agent => true,
                agent if agent.starts_with(AGENT) => silent_ms > OWN_TIMEOUT_MS,
                _ => self.server_timeout_ms().await.is_some_and(|timeout_ms| silent_ms > timeout_ms),
            };
            if is_abandoned {
                tracing::warn!(table = %self.table, holder = ?other.holder, silent_ms, "releasing an abandoned lock");
                unlock(self.client, other.id).await?;
            } else {
                holder.get_or_insert(other.holder);
            }
        }
        Ok(holder)
    }

    async fn server_timeout_ms(&self) -> Option<i64> {
        let reply = self.client.call(&GET_CONFIG_VALUE, Struct::of("hive.txn.timeout").with(2, "300s")).await.ok()?;
        milliseconds(reply.text(0)?)
    }

    pub async fn heartbeat(&self) -> Result<()> {
        self.client.call(&HEARTBEAT, Struct::of(Struct::of(self.id))).await.map(drop)
    }

    /// Sends heartbeats for as long as `work` takes.
    pub async fn kept_alive<T>(&self, work: impl Future<Output = T>) -> T {
        tokio::select! {
            outcome = work => outcome,
            never = self.beat() => match never {},
        }
    }

    async fn beat(&self) -> Infallible {
        loop {
            tokio::time::sleep(HEARTBEAT_EVERY).await;
            if let Err(error) = self.heartbeat().await {
                tracing::warn!(table = %self.table, %error, "a heartbeat for the table's lock failed");
            }
        }
    }

    pub async fn release(self) {
        if !tokio::time::timeout(RELEASE_TIME, unlock(self.client, self.id))
            .await
            .is_ok_and(|released| released.is_ok())
        {
            tracing::warn!(table = %self.table, lock = self.id, "the table's lock in the Hive Metastore was not released");
        }
    }
}

async fn unlock(client: &Client, id: i64) -> Result<()> {
    match client.call(&UNLOCK, Struct::of(Struct::of(id))).await {
        Err(error) if error.kind != Kind::NoObject => Err(error),
        _ => Ok(()),
    }
}

//! A key or a token that is replaced before it expires.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use tokio::sync::Mutex;

use crate::error::Result;

/// A secret is replaced this long before its end, or after half of a shorter life.
const MARGIN: Duration = Duration::from_secs(300);
/// Against an issuer that hands out what our clock takes for expired.
const LEAST_USE: Duration = Duration::from_millis(500);
/// Longer than any process runs, and short enough to add to an `Instant`.
const LONGEST_LIFE: Duration = Duration::from_secs(1 << 31);

pub struct Issued<T> {
    pub secret: T,
    pub expires_at: Option<SystemTime>,
}

struct Held<T> {
    secret: Arc<T>,
    renew_at: Instant,
    expires_at: Instant,
}

impl<T> Held<T> {
    fn new(secret: Arc<T>, life: Duration, least_use: Duration) -> Self {
        let now = Instant::now();
        Self {
            secret,
            renew_at: now + life.saturating_sub(MARGIN).max(life / 2).max(least_use),
            expires_at: now + life,
        }
    }

    fn of(issued: Issued<T>, least_use: Duration) -> Self {
        let life =
            issued.expires_at.map_or(LONGEST_LIFE, |end| end.duration_since(SystemTime::now()).unwrap_or_default());
        Self::new(Arc::new(issued.secret), life.min(LONGEST_LIFE), least_use)
    }
}

pub struct Expiring<T>(Mutex<Option<Held<T>>>);

impl<T> Expiring<T> {
    pub fn new(first: Option<Issued<T>>) -> Self {
        Self(Mutex::new(first.map(|issued| Held::of(issued, Duration::ZERO))))
    }

    /// One caller runs `renew` when that is due, and the others wait for it. If it fails, a secret that is still valid serves on.
    pub async fn get(&self, renew: impl Future<Output = Result<Issued<T>>>) -> Result<Arc<T>> {
        let mut held = self.0.lock().await;
        if let Some(held) = held.as_ref().filter(|held| Instant::now() < held.renew_at) {
            return Ok(held.secret.clone());
        }
        let next = match (renew.await, held.as_ref()) {
            (Ok(issued), _) => Held::of(issued, LEAST_USE),
            (Err(error), Some(old)) if Instant::now() < old.expires_at => {
                tracing::warn!(%error, "cannot renew credentials that will soon expire");
                Held::new(old.secret.clone(), old.expires_at - Instant::now(), LEAST_USE)
            }
            (Err(error), _) => return Err(error),
        };
        Ok(held.insert(next).secret.clone())
    }

    /// After a service has refused `used`. A secret that has replaced it meanwhile stays.
    pub async fn forget(&self, used: &Arc<T>) {
        self.0.lock().await.take_if(|held| Arc::ptr_eq(&held.secret, used));
    }
}

//! How long a catalog or a store that fails is waited for.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use http::header::RETRY_AFTER;
use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;

/// Any trouble gets these, however little patience is left.
const QUICK_RETRIES: usize = 3;
const FIRST_WAIT: Duration = Duration::from_millis(100);
const LONGEST_WAIT: Duration = Duration::from_secs(3);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Trouble {
    /// It is down or throttles, and may have said for how long.
    Unavailable { retry_after: Option<Duration> },
    /// No reply came. At a host that has never answered, that is more likely a wrong address than an outage.
    Unreachable,
    /// It has failed on this very request, and will probably do so again.
    Faulty,
}

impl Trouble {
    /// None for a reply that a second request would get too.
    pub fn of_reply(status: StatusCode, headers: &HeaderMap) -> Option<Self> {
        match status.as_u16() {
            408 | 429 | 502..=504 => Some(Self::Unavailable { retry_after: retry_after(headers) }),
            501 => None,
            500.. => Some(Self::Faulty),
            _ => None,
        }
    }
}

/// The header holds seconds or a date.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    let until_date =
        || SystemTime::from(chrono::DateTime::parse_from_rfc2822(text).ok()?).duration_since(SystemTime::now()).ok();
    text.parse().ok().map(Duration::from_secs).or_else(until_date)
}

/// The requests of one data source share it, so an outage costs them `limit` once, and not once each.
#[derive(Debug, Clone, Default)]
pub struct Patience {
    pub limit: Duration,
    hosts: Arc<Mutex<HashMap<String, Host>>>,
}

#[derive(Debug, Default)]
struct Host {
    has_answered: bool,
    outage: Option<Outage>,
}

#[derive(Debug, Clone, Copy)]
struct Outage {
    since: Instant,
    last_failure: Instant,
}

impl Patience {
    pub fn new(limit: Duration) -> Self {
        Self { limit, hosts: Arc::default() }
    }

    /// For one request to `host`.
    pub fn retries(&self, host: &str) -> Retries {
        let waits = ExponentialBuilder::new().with_min_delay(FIRST_WAIT).with_max_delay(LONGEST_WAIT);
        Retries {
            patience: self.clone(),
            host: host.to_owned(),
            waits: waits.with_jitter().without_max_times().build(),
            made: 0,
            first_failure: None,
        }
    }
}

pub struct Retries {
    patience: Patience,
    host: String,
    waits: ExponentialBackoff,
    made: usize,
    first_failure: Option<Instant>,
}

impl Retries {
    /// The host is up, whatever it has said.
    pub fn answered(&self) {
        self.patience.hosts.lock().insert(self.host.clone(), Host { has_answered: true, outage: None });
    }

    pub fn has_ever_answered(&self) -> bool {
        self.patience.hosts.lock().get(&self.host).is_some_and(|host| host.has_answered)
    }

    /// How long to wait before the next attempt; none if there should be none.
    pub fn pause_after(&mut self, trouble: Trouble) -> Option<Duration> {
        let now = Instant::now();
        let limit = self.patience.limit;
        let mut hosts = self.patience.hosts.lock();
        let host = hosts.entry(self.host.clone()).or_default();
        host.has_answered |= trouble != Trouble::Unreachable;
        let mut left = Duration::ZERO;
        if host.has_answered && trouble != Trouble::Faulty {
            let going_on = host.outage.filter(|outage| now - outage.last_failure < limit);
            let since = going_on.map_or(now, |outage| outage.since);
            host.outage = Some(Outage { since, last_failure: now });
            left = limit.saturating_sub(now - since.min(*self.first_failure.get_or_insert(now)));
        }
        self.made += 1;
        let pause = self.waits.next()?;
        match trouble {
            Trouble::Unavailable { retry_after: Some(asked) } if asked > pause => (asked <= left).then_some(asked),
            _ if self.made <= QUICK_RETRIES => Some(pause),
            _ => (!left.is_zero()).then(|| pause.min(left)),
        }
    }

    /// Waits, and returns whether to try again.
    pub async fn wait_out(&mut self, trouble: Trouble) -> bool {
        let Some(pause) = self.pause_after(trouble) else { return false };
        tracing::debug!(host = self.host, ?trouble, ?pause, "retrying");
        tokio::time::sleep(pause).await;
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn retries_for(patience: &Patience, trouble: Trouble) -> usize {
        let mut retries = patience.retries("host");
        (0..100).take_while(|_| retries.pause_after(trouble).is_some()).count()
    }

    #[test]
    fn only_an_outage_of_a_host_that_has_answered_is_waited_for() {
        let patience = Patience::new(Duration::from_secs(3600));
        assert_eq!(retries_for(&patience, Trouble::Unreachable), QUICK_RETRIES);
        assert_eq!(retries_for(&patience, Trouble::Faulty), QUICK_RETRIES);
        assert_eq!(retries_for(&patience, Trouble::Unreachable), 100);
    }

    #[test]
    fn retry_after_is_obeyed_unless_it_outlasts_the_limit() {
        let mut retries = Patience::new(Duration::from_secs(90)).retries("host");
        let asking = |seconds| Trouble::Unavailable { retry_after: Some(Duration::from_secs(seconds)) };
        assert_eq!(retries.pause_after(asking(30)), Some(Duration::from_secs(30)));
        assert_eq!(retries.pause_after(asking(u64::MAX)), None);
    }
}

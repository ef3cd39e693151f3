//! One job at a time changes a table, across processes.
//!
//! A lease saves wasted work. Safety does not rest on it: every commit is validated anyway.

use std::time::{Duration, Instant};

use tokio_util::task::AbortOnDropHandle;

use super::{Event, Job};
use crate::error::{Kind, Result, err};
use crate::state::State;

const POLL_EVERY: Duration = Duration::from_millis(200);

#[derive(Debug, Clone)]
pub struct Leases {
    pub state: State,
    /// How long a holder that has died keeps its lease.
    pub term: Duration,
}

impl Leases {
    /// Waits for the lease `name`, at most for `patience`, and runs `work` under it. Losing it cancels the work.
    pub async fn hold<T, F>(
        &self,
        job: &Job,
        name: &str,
        subject: &str,
        patience: Option<Duration>,
        work: impl FnOnce(Job) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let started = Instant::now();
        let claim = self.claim(name);
        if !job.or_cancel(claim.take(job)).await? {
            let waiting = "waiting for another job that holds the table's lease";
            job.send(Event::Notice(format!("job {}: {subject}: {waiting}", job.id)));
            job.progress(&subject, waiting);
            while !job.or_cancel(claim.take(job)).await? {
                if patience.is_some_and(|patience| started.elapsed() > patience) {
                    return Err(err!(Locked, "another job has held the table's lease for longer than lock_timeout"));
                }
                tokio::time::sleep(POLL_EVERY).await;
            }
        }
        claim.run(job, work).await
    }

    /// None if another job holds the lease.
    pub async fn hold_if_free<T, F: Future<Output = Result<T>>>(
        &self,
        job: &Job,
        name: &str,
        work: impl FnOnce(Job) -> F,
    ) -> Result<Option<T>> {
        let claim = self.claim(name);
        if claim.take(job).await? { claim.run(job, work).await.map(Some) } else { Ok(None) }
    }

    fn claim(&self, name: &str) -> Claim {
        Claim { leases: self.clone(), name: name.to_owned(), holder: uuid::Uuid::new_v4().to_string() }
    }
}

struct Claim {
    leases: Leases,
    name: String,
    holder: String,
}

impl Claim {
    async fn run<T, F: Future<Output = Result<T>>>(self, job: &Job, work: impl FnOnce(Job) -> F) -> Result<T> {
        let leased = job.child();
        let released = tokio_util::sync::CancellationToken::new();
        let renewal = AbortOnDropHandle::new(tokio::spawn(self.keep(leased.clone(), released.clone())));
        let outcome = work(leased.clone()).await;
        released.cancel();
        renewal.await?;
        match outcome {
            Err(error)
                if error.kind == Kind::Cancelled && leased.cancel.is_cancelled() && !job.cancel.is_cancelled() =>
            {
                Err(err!(Conflict, "the table's lease ran out, and another job took it"))
            }
            outcome => outcome,
        }
    }

    async fn take(&self, job: &Job) -> Result<bool> {
        let now_ms = job.clock.now_ms();
        let until_ms = now_ms + self.leases.term.as_millis() as i64;
        self.leases.state.take_lease(&self.name, &self.holder, now_ms, until_ms).await
    }

    async fn keep(self, job: Job, released: tokio_util::sync::CancellationToken) {
        let mut renewed = Instant::now();
        while released.run_until_cancelled(tokio::time::sleep(self.leases.term / 3)).await.is_some() {
            match self.take(&job).await {
                Ok(true) => renewed = Instant::now(),
                Ok(false) => return job.cancel(),
                // Another job may have it by now.
                Err(_) if renewed.elapsed() > self.leases.term => return job.cancel(),
                Err(error) => tracing::warn!(%error, "cannot renew a lease"),
            }
        }
        if let Err(error) = self.leases.state.release_lease(&self.name, &self.holder).await {
            tracing::warn!(%error, "cannot release a lease; it will run out");
        }
    }
}

//! One HTTP request to a catalog or a login service, and when it may be sent again.

use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use object_store::aws::AwsCredential;
use object_store::client::HttpRequest;
use serde_json::Value as Json;
use url::{Position, Url};

use super::CommitOutcome;
use crate::error::{Error, Kind, Result, err};
use crate::storage::{Patience, Trouble, sign_v4, with_trust_hint};

const MESSAGE_CHARS: usize = 500;

pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// The service has turned the request away for its rate, and done nothing.
    pub is_throttled: bool,
}

impl Reply {
    /// Null if the body is none.
    pub fn json(&self) -> Json {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    fn trouble(&self) -> Option<Trouble> {
        Trouble::of_reply(if self.is_throttled { StatusCode::TOO_MANY_REQUESTS } else { self.status }, &self.headers)
    }

    /// What the status alone says of a commit. `cause` describes the reply.
    pub fn commit_outcome(&self, cause: Error) -> CommitOutcome {
        match (self.status.as_u16(), self.trouble()) {
            (200..=299, _) => CommitOutcome::Committed,
            (status, Some(trouble)) if self.is_throttled || status == 503 => {
                CommitOutcome::Deferred { cause, trouble, may_have_landed: !self.is_throttled }
            }
            (408 | 500.., _) => CommitOutcome::Unknown(cause),
            _ => CommitOutcome::Rejected(cause),
        }
    }
}

pub enum Failure {
    /// It could not be made or signed.
    Unprepared(Error),
    NoConnection(Error),
    NoReply(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Unprepared(error)
    }
}

impl From<Failure> for CommitOutcome {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Unprepared(error) => Self::NotSent(error),
            Failure::NoConnection(cause) => {
                Self::Deferred { cause, trouble: Trouble::Unreachable, may_have_landed: false }
            }
            Failure::NoReply(error) => Self::Unknown(error),
        }
    }
}

/// Whether a request is harmless if it arrives twice.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Resend {
    Always,
    OnlyIfNotDone,
}

/// Without its URL, which may hold a password.
pub fn transport_error(error: reqwest::Error) -> Error {
    with_trust_hint(Error::caused_by(Kind::Service, &error.without_url()))
}

/// A service's own words, without the signed request that AWS quotes after them.
pub fn excerpt(message: &str) -> String {
    message.split("The Canonical String").next().unwrap_or_default().trim().chars().take(MESSAGE_CHARS).collect()
}

/// `service` names what is reached, for an error.
pub async fn exchange(http: &reqwest::Client, request: reqwest::Request, service: &str) -> Result<Reply, Failure> {
    let reply = async {
        let response = http.execute(request).await?;
        let status = response.status();
        let headers = response.headers().clone();
        Ok(Reply {
            status,
            headers,
            body: response.bytes().await?,
            is_throttled: status == StatusCode::TOO_MANY_REQUESTS,
        })
    };
    reply.await.map_err(|error: reqwest::Error| {
        let failure = if error.is_connect() { Failure::NoConnection } else { Failure::NoReply };
        failure(transport_error(error).within(format!("cannot reach {service}")))
    })
}

/// Repeats `attempt` through an outage of the host of `url`, and returns the last reply, whatever its status.
pub async fn patiently<F: Future<Output = Result<Reply, Failure>>>(
    patience: &Patience,
    url: &str,
    resend: Resend,
    attempt: impl Fn() -> F,
) -> Result<Reply> {
    let host = Url::parse(url).map(|url| url[Position::BeforeHost..Position::AfterPort].to_owned());
    let mut retries = patience.retries(&host.unwrap_or_default());
    loop {
        let (trouble, last) = match attempt().await {
            Ok(reply) => match reply.trouble() {
                Some(trouble) if resend == Resend::Always || reply.is_throttled => (trouble, Ok(reply)),
                Some(_) => return Ok(reply),
                None => {
                    retries.answered();
                    return Ok(reply);
                }
            },
            Err(Failure::NoReply(error)) if resend == Resend::OnlyIfNotDone => return Err(error),
            Err(Failure::NoConnection(error) | Failure::NoReply(error)) => (Trouble::Unreachable, Err(error)),
            Err(Failure::Unprepared(error)) => return Err(error),
        };
        if !retries.wait_out(trouble).await {
            return last;
        }
    }
}

pub fn sign(request: &mut reqwest::Request, credential: &AwsCredential, service: &str, region: &str) -> Result<()> {
    let body = request.body().and_then(reqwest::Body::as_bytes).unwrap_or_default().to_vec();
    let mut signed = HttpRequest::new(body.into());
    *signed.method_mut() = request.method().clone();
    *signed.uri_mut() =
        request.url().as_str().parse().map_err(|_| err!(Config, "the catalog's address is not valid"))?;
    *signed.headers_mut() = std::mem::take(request.headers_mut());
    sign_v4(&mut signed, credential, service, region, None)?;
    *request.headers_mut() = std::mem::take(signed.headers_mut());
    Ok(())
}

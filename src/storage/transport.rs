//! Every HTTP request to a store passes here. It is retried with patience, and on S3 signed anew for each attempt.

use std::sync::Arc;

use async_trait::async_trait;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService, ReqwestConnector,
};

use super::s3::Bucket;
use super::{Network, Trouble, odd_keys};
use crate::error::{Error, Kind, err};

/// How often one request may follow its bucket to another region, or get new keys.
const MOST_CORRECTIONS: usize = 4;

#[derive(Clone)]
pub struct Transport {
    pub network: Network,
    /// None for the clouds whose requests come signed.
    pub s3: Option<Arc<Bucket>>,
}

impl std::fmt::Debug for Transport {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Transport")
    }
}

impl HttpConnector for Transport {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let http = ReqwestConnector::default().connect(&self.network.trusting(options.clone())?)?;
        Ok(HttpClient::new(Connected { transport: self.clone(), http }))
    }
}

#[derive(Debug)]
struct Connected {
    transport: Transport,
    http: HttpClient,
}

/// Of a kind that object_store does not retry.
fn final_error(error: impl std::error::Error + Send + Sync + 'static) -> HttpError {
    HttpError::new(HttpErrorKind::Unknown, error)
}

fn is_listing(request: &HttpRequest) -> bool {
    request.uri().query().is_some_and(|query| query.split('&').any(|pair| matches!(pair, "list-type=2" | "comp=list")))
}

impl Connected {
    /// Only a file's content is left to stream. Any other body comes back as text too.
    async fn exchange(&self, request: HttpRequest) -> Result<(HttpResponse, String), HttpError> {
        let is_listing = is_listing(&request);
        let reply = self.http.execute(request).await?;
        if reply.status().is_success() && !is_listing {
            return Ok((reply, String::new()));
        }
        let (head, body) = reply.into_parts();
        let text = String::from_utf8_lossy(&body.bytes().await?).into_owned();
        let body = if is_listing { odd_keys::escape_listing(&text).into_owned() } else { text.clone() };
        Ok((HttpResponse::from_parts(head, body.into()), text))
    }
}

#[async_trait]
impl HttpService for Connected {
    async fn call(&self, mut request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let Transport { network, s3 } = &self.transport;
        let mut retries = network.patience.retries(request.uri().authority().map_or("", |host| host.as_str()));
        if let Some(bucket) = s3 {
            bucket.prepare(&mut request).map_err(final_error)?;
        }
        let mut corrections = 0;
        loop {
            let mut attempt = request.clone();
            let signature = match s3 {
                Some(bucket) => Some((bucket, bucket.sign(&mut attempt).await.map_err(final_error)?)),
                None => None,
            };
            let (trouble, cause) = match self.exchange(attempt).await {
                Ok((reply, text)) => match Trouble::of_reply(reply.status(), reply.headers()) {
                    Some(trouble) => (trouble, err!(Io, "the store answered {}: {text}", reply.status())),
                    None => {
                        retries.answered();
                        corrections += 1;
                        if let Some((bucket, signature)) = signature.filter(|_| corrections <= MOST_CORRECTIONS)
                            && bucket.corrects(signature, &reply, &text).await.map_err(final_error)?
                        {
                            continue;
                        }
                        return Ok(reply);
                    }
                },
                Err(error) if error.kind() == HttpErrorKind::Unknown => {
                    (Trouble::Faulty, Error::caused_by(Kind::Io, &error))
                }
                Err(error) => (Trouble::Unreachable, Error::caused_by(Kind::Io, &error)),
            };
            if !retries.wait_out(trouble).await {
                return Err(final_error(cause));
            }
        }
    }
}

//! A bearer token: one that is configured, or one from OAuth2's client credentials, which is renewed.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use http::HeaderMap;
use http::header::CONTENT_TYPE;

use super::http::{Resend, exchange, patiently, transport_error};
use crate::error::{Context, Result, err};
use crate::storage::{Expiring, Issued, Patience};

#[derive(Clone, PartialEq, Eq)]
pub struct ClientCredentials {
    pub token_url: String,
    /// The fields beside `grant_type`.
    pub form: Vec<(&'static str, String)>,
}

pub struct BearerToken {
    token: Expiring<String>,
    client: Option<ClientCredentials>,
}

impl BearerToken {
    /// None if there is neither. A `first` token serves until it is refused.
    pub fn new(first: Option<String>, client: Option<ClientCredentials>) -> Option<Self> {
        let first = first.map(|secret| Issued { secret, expires_at: None });
        (first.is_some() || client.is_some()).then(|| Self { token: Expiring::new(first), client })
    }

    /// `headers` go to the token endpoint too: some catalogs pick their realm by one.
    pub async fn get(&self, http: &reqwest::Client, patience: &Patience, headers: &HeaderMap) -> Result<Arc<String>> {
        let renew = async {
            let client = self.client.as_ref().ok_or_else(|| err!(Config, "there are no client credentials"))?;
            client.fetch(http, patience, headers).await
        };
        self.token.get(renew).await.context(|| "cannot get an OAuth2 token")
    }

    /// After `used` was refused. Returns whether another token can be had.
    pub async fn forget(&self, used: &Arc<String>) -> bool {
        if self.client.is_some() {
            self.token.forget(used).await;
        }
        self.client.is_some()
    }
}

impl ClientCredentials {
    async fn fetch(&self, http: &reqwest::Client, patience: &Patience, headers: &HeaderMap) -> Result<Issued<String>> {
        let mut headers = headers.clone();
        headers.remove(CONTENT_TYPE);
        let form = [&[("grant_type", "client_credentials".to_owned())], &self.form[..]].concat();
        let attempt = || async {
            let request = http.post(&self.token_url).headers(headers.clone()).form(&form).build();
            exchange(http, request.map_err(transport_error)?, "the token endpoint").await
        };
        let reply = patiently(patience, &self.token_url, Resend::Always, attempt).await?;
        let body = reply.json();
        let Some(token) = body["access_token"].as_str().filter(|_| reply.status.is_success()) else {
            // The code, unlike the description, never quotes the request.
            let code = body["error"].as_str().unwrap_or("no token");
            return Err(err!(Service, "the token endpoint answered {}: {code}", reply.status));
        };
        // Microsoft sends the number as text.
        let life = &body["expires_in"];
        let seconds = life.as_u64().or_else(|| life.as_str()?.trim().parse().ok());
        let expires_at = seconds.and_then(|seconds| SystemTime::now().checked_add(Duration::from_secs(seconds)));
        Ok(Issued { secret: token.to_owned(), expires_at })
    }
}

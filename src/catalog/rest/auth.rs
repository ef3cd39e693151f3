//! Proving who we are to a REST catalog: a bearer token, OAuth2 client credentials, a password, or AWS SigV4.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::HeaderValue;
use http::header::AUTHORIZATION;

use crate::catalog::http::sign;
use crate::catalog::oauth::{BearerToken, ClientCredentials};
use crate::config::Properties;
use crate::error::{Result, err};
use crate::storage::{AwsKeys, Network};

/// What the properties say of the login.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Login {
    token: Option<String>,
    oauth: Option<ClientCredentials>,
    /// `user:password`, in Base64.
    basic: Option<String>,
    sigv4: Option<SigningScope>,
    /// A server may quote what it was sent.
    secrets: Vec<String>,
}

#[derive(Clone, PartialEq, Eq)]
struct SigningScope {
    service: String,
    region: String,
}

impl Login {
    pub fn new(uri: &str, properties: &Properties) -> Result<Self> {
        let get = |name: &str| properties.get(name).cloned();
        // PyIceberg's names lack Java's `rest.`.
        let of_auth = |name: &str| get(&format!("rest.auth.{name}")).or(get(&format!("auth.{name}")));
        let is_secret = |key: &str| key.starts_with("header.") || key.ends_with("token") || key.ends_with("password");
        let secrets = properties.iter().filter(|(key, _)| is_secret(key)).map(|(_, value)| value.clone());
        let mut login = Self { secrets: secrets.collect(), ..Self::default() };

        let kind = of_auth("type").unwrap_or_default().to_lowercase();
        if kind == "basic" {
            let pair = of_auth("basic.username").zip(of_auth("basic.password"));
            let missing = || err!(Config, "a basic login needs rest.auth.basic.username and rest.auth.basic.password");
            login.basic =
                Some(pair.map(|(user, password)| STANDARD.encode(format!("{user}:{password}"))).ok_or_else(missing)?);
            login.secrets.extend(login.basic.clone());
            return Ok(login);
        }
        login.token = get("token");
        if let Some(credential) = get("credential") {
            let (id, secret) = credential.split_once(':').unwrap_or(("", &credential));
            login.secrets.push(secret.to_owned());
            let form = [
                ("client_id", Some(id.to_owned()).filter(|id| !id.is_empty())),
                ("client_secret", Some(secret.to_owned())),
                ("scope", get("scope").or(Some("catalog".to_owned()))),
                ("audience", get("audience")),
                ("resource", get("resource")),
            ];
            login.oauth = Some(ClientCredentials {
                token_url: get("oauth2-server-uri").unwrap_or(format!("{}/v1/oauth/tokens", uri.trim_end_matches('/'))),
                form: form.into_iter().filter_map(|(name, value)| Some((name, value?))).collect(),
            });
        }
        if kind == "sigv4" || get("rest.sigv4-enabled").is_some_and(|set| set.eq_ignore_ascii_case("true")) {
            let region = get("rest.signing-region").or(get("client.region")).or(get("client.assume-role.region"));
            login.sigv4 = Some(SigningScope {
                service: get("rest.signing-name").unwrap_or("execute-api".to_owned()),
                region: region.ok_or_else(|| err!(Config, "SigV4 needs the property rest.signing-region"))?,
            });
        }
        Ok(login)
    }
}

pub struct Auth {
    pub login: Login,
    network: Network,
    bearer: Option<BearerToken>,
    aws_keys: Option<Arc<AwsKeys>>,
}

impl Auth {
    pub fn new(login: Login, properties: &Properties, network: &Network) -> Result<Self> {
        Ok(Self {
            bearer: BearerToken::new(login.token.clone(), login.oauth.clone()),
            aws_keys: login.sigv4.as_ref().map(|_| network.aws_keys("rest", properties)).transpose()?,
            network: network.clone(),
            login,
        })
    }

    /// `own` is a table's token, in place of the catalog's. Returns the token that the request now has.
    pub async fn authorize(
        &self,
        http: &reqwest::Client,
        request: &mut reqwest::Request,
        own: Option<&str>,
    ) -> Result<Option<Arc<String>>> {
        let token = match (own, &self.bearer) {
            (Some(own), _) => Some(Arc::new(own.to_owned())),
            (None, Some(bearer)) => Some(bearer.get(http, &self.network.patience, request.headers()).await?),
            (None, None) => None,
        };
        let basic = || self.login.basic.as_ref().map(|pair| format!("Basic {pair}"));
        if let Some(value) = token.as_ref().map(|token| format!("Bearer {token}")).or_else(basic) {
            let mut value = HeaderValue::try_from(value)
                .map_err(|_| err!(Config, "the catalog's token holds a character that HTTP forbids"))?;
            value.set_sensitive(true);
            // Iceberg's clients move the token aside where a signature needs its header.
            let name = if self.aws_keys.is_some() { "original-authorization" } else { AUTHORIZATION.as_str() };
            request.headers_mut().insert(name, value);
        }
        if let (Some(keys), Some(SigningScope { service, region })) = (&self.aws_keys, &self.login.sigv4) {
            sign(request, &*keys.credential().await?, service, region)?;
        }
        Ok(token)
    }

    /// Returns whether another token can be had.
    pub async fn forget_token(&self, used: Option<&Arc<String>>) -> bool {
        match self.bearer.as_ref().zip(used) {
            Some((bearer, used)) => bearer.forget(used).await,
            None => false,
        }
    }

    /// Takes our secrets, and the `token` that was sent, out of a reply.
    pub fn redact(&self, text: &str, token: Option<&String>) -> String {
        let secrets = self.login.secrets.iter().chain(token).filter(|secret| !secret.is_empty());
        secrets.fold(text.to_owned(), |text, secret| text.replace(secret, "…"))
    }
}

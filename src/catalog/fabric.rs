//! The shortcuts of a Microsoft Fabric lakehouse, from its REST API.

use std::collections::HashSet;

use http::{HeaderMap, StatusCode};
use serde::Deserialize;
use url::Url;

use super::TableName;
use super::http::{Failure, Reply, Resend, exchange, patiently, transport_error};
use super::oauth::{BearerToken, ClientCredentials};
use crate::config::{FabricConfig, Properties};
use crate::error::{Context, Result, err};
use crate::storage::{Network, Patience};

const DEFAULT_AUTHORITY: &str = "https://login.microsoftonline.com";
const SCOPE: &str = "https://api.fabric.microsoft.com/.default";

pub struct Fabric {
    http: reqwest::Client,
    patience: Patience,
    url: Url,
    token: BearerToken,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    value: Vec<Shortcut>,
    continuation_token: Option<String>,
    continuation_uri: Option<String>,
}

#[derive(Deserialize)]
struct Shortcut {
    name: String,
    path: String,
}

/// Each one's place below `Tables`, in lower case.
#[derive(Debug, Default)]
pub struct Shortcuts(HashSet<Vec<String>>);

impl Shortcuts {
    /// One right below `Tables` is a schema, or a table in a lakehouse without schemas. The list does not say which.
    pub fn hold(&self, table: &TableName) -> bool {
        let schema = table.schema().to_lowercase();
        let name = table.name.to_lowercase();
        let top = table.namespace.first().map(|level| level.to_lowercase());
        [vec![schema.clone(), name.clone()], vec![schema], vec![name], Vec::from_iter(top)]
            .iter()
            .any(|place| self.0.contains(place))
    }
}

/// The service principal that also reaches OneLake.
fn principal(properties: &Properties) -> Option<ClientCredentials> {
    let get = |name: &str| {
        let variable = format!("AZURE_{}", name.replace('-', "_").to_uppercase());
        properties.get(&format!("adls.{name}")).cloned().or_else(|| std::env::var(variable).ok())
    };
    let authority = get("authority-host").unwrap_or(DEFAULT_AUTHORITY.to_owned());
    Some(ClientCredentials {
        token_url: format!("{}/{}/oauth2/v2.0/token", authority.trim_end_matches('/'), get("tenant-id")?),
        form: vec![
            ("client_id", get("client-id")?),
            ("client_secret", get("client-secret")?),
            ("scope", SCOPE.to_owned()),
        ],
    })
}

impl Fabric {
    pub fn new(config: &FabricConfig, properties: &Properties, network: &Network) -> Result<Self> {
        let mut url =
            Url::parse(&config.endpoint).map_err(|error| err!(Config, "fabric.endpoint is not a URL: {error}"))?;
        let path = ["v1", "workspaces", &config.workspace_id, "items", &config.item_id, "shortcuts"];
        url.path_segments_mut().map_err(|()| err!(Config, "fabric.endpoint is not a URL"))?.pop_if_empty().extend(path);
        let token = BearerToken::new(config.token.as_ref().map(|token| token.trim().to_owned()), principal(properties));
        let missing = || {
            err!(
                Config,
                "fabric needs a token, or the properties adls.tenant-id, adls.client-id and adls.client-secret"
            )
        };
        Ok(Self {
            http: network.http_client()?,
            patience: network.patience.clone(),
            url,
            token: token.ok_or_else(missing)?,
        })
    }

    pub async fn shortcuts(&self) -> Result<Shortcuts> {
        let mut found = Shortcuts::default();
        let mut url = self.url.clone();
        let mut seen = HashSet::new();
        while seen.insert(url.clone()) {
            let page = self.page(&url).await.context(|| "cannot list Fabric's shortcuts")?;
            for Shortcut { name, path } in page.value {
                let place: Vec<String> = path
                    .split('/')
                    .chain([name.as_str()])
                    .filter(|part| !part.is_empty())
                    .map(str::to_lowercase)
                    .collect();
                // One inside a table's folder makes that table somebody else's too.
                found.0.extend(
                    place.strip_prefix(&["tables".to_owned()]).map(|below| below.iter().take(2).cloned().collect()),
                );
            }
            let [link, token] =
                [page.continuation_uri, page.continuation_token].map(|text| text.filter(|text| !text.is_empty()));
            // The bearer token goes to no other host, whatever the reply says.
            let here =
                link.as_ref().and_then(|link| Url::parse(link).ok()).filter(|link| link.origin() == self.url.origin());
            url = match (here, token, link) {
                (Some(link), ..) => link,
                (None, Some(token), _) => self.continued(&token),
                (None, None, Some(_)) => {
                    return Err(err!(Service, "cannot list Fabric's shortcuts: the next page is on another host"));
                }
                (None, None, None) => return Ok(found),
            };
        }
        Err(err!(Service, "cannot list Fabric's shortcuts: it sent the same continuation token twice"))
    }

    /// Fabric sends the token already escaped for a URL, so its `%` stays as it is.
    fn continued(&self, token: &str) -> Url {
        let mut url = self.url.clone();
        let escaped = url::form_urlencoded::byte_serialize(token.as_bytes());
        url.set_query(Some(&format!("continuationToken={}", escaped.collect::<String>().replace("%25", "%"))));
        url
    }

    /// A request whose token was refused is repeated with a new one.
    async fn send(&self, url: &Url) -> Result<Reply, Failure> {
        let mut may_renew = true;
        loop {
            let token = self.token.get(&self.http, &self.patience, &HeaderMap::new()).await?;
            let request = self.http.get(url.clone()).bearer_auth(&token).build().map_err(transport_error)?;
            let reply = exchange(&self.http, request, "Fabric").await?;
            if reply.status != StatusCode::UNAUTHORIZED
                || !std::mem::take(&mut may_renew)
                || !self.token.forget(&token).await
            {
                return Ok(reply);
            }
        }
    }

    async fn page(&self, url: &Url) -> Result<Page> {
        let reply = patiently(&self.patience, url.as_str(), Resend::Always, || self.send(url)).await?;
        if reply.status != StatusCode::OK {
            return Err(err!(Service, "it answered {}", reply.status));
        }
        serde_json::from_slice(&reply.body).map_err(|_| err!(Service, "its reply is not a list of shortcuts"))
    }
}

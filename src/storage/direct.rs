//! The requests to S3 and Azure that object_store does not make: deleting one file, and tagging it.

use std::sync::OnceLock;

use http::{Method, StatusCode};
use object_store::ClientOptions;
use object_store::azure::{AzureAuthorizer, AzureCredentialProvider};
use object_store::client::{HttpClient, HttpConnector, HttpError};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::transport::Transport;
use crate::config::Properties;
use crate::error::{Error, Kind, Result, err};

/// What SigV4 escapes in a key.
pub const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~').remove(b'/');

pub struct AzureSigner {
    pub credentials: AzureCredentialProvider,
    pub account: String,
}

/// One bucket or container.
pub struct Direct {
    /// With no closing slash.
    url: String,
    transport: Transport,
    azure: Option<AzureSigner>,
    /// Few jobs need it, and making one reads the system's certificates.
    http: OnceLock<Result<HttpClient>>,
}

pub fn tags<'a>(properties: &'a Properties, prefix: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
    properties.iter().filter_map(move |(key, value)| Some((key.strip_prefix(prefix)?, value.as_str())))
}

fn xml_text(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

/// Each of `s3.delete.tags.*`, as S3's XML has its key, and the whole tag.
pub fn delete_tags(properties: &Properties) -> Vec<(String, String)> {
    let tag = |(key, value)| {
        let key = format!("<Key>{}</Key>", xml_text(key));
        let tag = format!("<Tag>{key}<Value>{}</Value></Tag>", xml_text(value));
        (key, tag)
    };
    tags(properties, "s3.delete.tags.").map(tag).collect()
}

impl Direct {
    pub fn new(url: &str, transport: Transport, azure: Option<AzureSigner>) -> Self {
        Self { url: url.trim_end_matches('/').to_owned(), transport, azure, http: OnceLock::new() }
    }

    /// Returns the reply's text; none after a 404.
    async fn send(&self, method: Method, key: &str, query: &str, body: String) -> Result<Option<String>> {
        let connect = || Ok(self.transport.connect(&ClientOptions::new().with_allow_http(true))?);
        let http = self.http.get_or_init(connect).clone()?;
        let mut request = http::Request::builder().method(method);
        if !body.is_empty() {
            let checksum = crc32fast::hash(body.as_bytes()).to_be_bytes();
            let checksum = base64::Engine::encode(&base64::engine::general_purpose::STANDARD, checksum);
            request = request.header("x-amz-checksum-crc32", checksum);
        }
        let request = request.uri(format!("{}/{}{query}", self.url, utf8_percent_encode(key, ESCAPED)));
        let mut request = request.body(body.into()).map_err(|error| err!(Config, "{error}"))?;
        if let Some(AzureSigner { credentials, account }) = &self.azure {
            AzureAuthorizer::new(&*credentials.get_credential().await?, account).authorize(&mut request);
        }

        let failed = |error: HttpError| Error::caused_by(Kind::Io, &error);
        let reply = http.execute(request).await.map_err(failed)?;
        let status = reply.status();
        let text = String::from_utf8_lossy(&reply.into_body().bytes().await.map_err(failed)?).into_owned();
        match status {
            StatusCode::NOT_FOUND => Ok(None),
            _ if status.is_success() => Ok(Some(text)),
            StatusCode::FORBIDDEN => Err(err!(StoreDenied, "the store answered {status}: {text}")),
            _ => Err(err!(Io, "the store answered {status}: {text}")),
        }
    }

    /// Returns whether the store found the file.
    pub async fn delete(&self, key: &str) -> Result<bool> {
        Ok(self.send(Method::DELETE, key, "", String::new()).await?.is_some())
    }

    /// Adds [`delete_tags`] to those that the file has, and returns whether the store found it.
    pub async fn tag(&self, key: &str, new: &[(String, String)]) -> Result<bool> {
        let Some(old) = self.send(Method::GET, key, "?tagging=", String::new()).await? else { return Ok(false) };
        let old = old.split("<Tag>").skip(1).filter_map(|rest| Some(rest.split_once("</Tag>")?.0));
        let kept =
            old.filter(|tag| !new.iter().any(|(key, _)| tag.contains(key))).map(|tag| format!("<Tag>{tag}</Tag>"));
        let all: String = kept.chain(new.iter().map(|(_, tag)| tag.clone())).collect();
        let body = format!("<Tagging><TagSet>{all}</TagSet></Tagging>");
        Ok(self.send(Method::PUT, key, "?tagging=", body).await?.is_some())
    }
}

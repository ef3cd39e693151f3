//! The requests to S3 and Azure that object_store does not make: deleting one file, tagging it, and writing with an ACL.

use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use object_store::ClientOptions;
use object_store::aws::{AwsAuthorizer, AwsCredentialProvider};
use object_store::azure::{AzureAuthorizer, AzureCredentialProvider};
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService, ReqwestConnector,
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::config::Properties;
use crate::error::{Error, Kind, Result, err};

/// What SigV4 escapes in a key.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~').remove(b'/');

#[derive(Debug, Clone)]
pub enum Signer {
    S3 { credentials: AwsCredentialProvider, region: String },
    Azure { credentials: AzureCredentialProvider, account: String },
}

impl Signer {
    async fn sign(&self, request: &mut HttpRequest) -> object_store::Result<()> {
        match self {
            Self::S3 { credentials, region } => {
                let is_in_one_piece = request.body().as_bytes().is_some();
                let credential = credentials.get_credential().await?;
                AwsAuthorizer::new(&credential, "s3", region)
                    .with_sign_payload(is_in_one_piece)
                    .authorize(request, None);
            }
            Self::Azure { credentials, account } => {
                AzureAuthorizer::new(&*credentials.get_credential().await?, account).authorize(request);
            }
        }
        Ok(())
    }
}

/// One bucket or container.
pub struct Direct {
    /// With no closing slash.
    url: String,
    signer: Signer,
    /// Few jobs need it, and making one reads the system's certificates.
    http: OnceLock<Result<HttpClient>>,
}

fn tags<'a>(properties: &'a Properties, prefix: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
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
    pub fn new(url: &str, signer: Signer) -> Self {
        Self { url: url.trim_end_matches('/').to_owned(), signer, http: OnceLock::new() }
    }

    /// Returns the reply's text; none after a 404.
    async fn send(&self, method: Method, key: &str, query: &str, body: String) -> Result<Option<String>> {
        let connect = || Ok(ReqwestConnector::default().connect(&ClientOptions::new().with_allow_http(true))?);
        let http = self.http.get_or_init(connect).clone()?;
        let mut request = http::Request::builder().method(method);
        if !body.is_empty() {
            let checksum = crc32fast::hash(body.as_bytes()).to_be_bytes();
            let checksum = base64::Engine::encode(&base64::engine::general_purpose::STANDARD, checksum);
            request = request.header("x-amz-checksum-crc32", checksum);
        }
        let request = request.uri(format!("{}/{}{query}", self.url, utf8_percent_encode(key, ESCAPED)));
        let mut request = request.body(body.into()).map_err(|error| err!(Config, "{error}"))?;
        self.signer.sign(&mut request).await?;

        let failed = |error: HttpError| Error::caused_by(Kind::Io, &error);
        let reply = http.execute(request).await.map_err(failed)?;
        let status = reply.status();
        let text = String::from_utf8_lossy(&reply.into_body().bytes().await.map_err(failed)?).into_owned();
        match status {
            StatusCode::NOT_FOUND => Ok(None),
            _ if status.is_success() => Ok(Some(text)),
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

/// Adds the headers of `s3.acl`, `s3.write.storage-class` and `s3.write.tags.*` to each request that starts a file.
#[derive(Debug, Clone)]
pub struct WriteHeaders {
    headers: Arc<HeaderMap>,
    signer: Signer,
}

impl WriteHeaders {
    /// None if the properties ask for none.
    pub fn new(properties: &Properties, signer: &Signer) -> Result<Option<Self>> {
        let escaped = |text| utf8_percent_encode(text, ESCAPED);
        let tags: Vec<String> = tags(properties, "s3.write.tags.")
            .map(|(key, value)| format!("{}={}", escaped(key), escaped(value)))
            .collect();
        let wanted = [
            ("x-amz-acl", "s3.acl", properties.get("s3.acl").cloned()),
            ("x-amz-storage-class", "s3.write.storage-class", properties.get("s3.write.storage-class").cloned()),
            ("x-amz-tagging", "s3.write.tags", (!tags.is_empty()).then(|| tags.join("&"))),
        ];
        let mut headers = HeaderMap::new();
        for (header, property, value) in wanted {
            if let Some(value) = value {
                let invalid = |_| err!(Config, "{property} holds a character that HTTP forbids");
                headers.insert(header, HeaderValue::try_from(value.trim()).map_err(invalid)?);
            }
        }
        Ok((!headers.is_empty()).then(|| Self { headers: Arc::new(headers), signer: signer.clone() }))
    }
}

impl HttpConnector for WriteHeaders {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(WithHeaders { adding: self.clone(), http: ReqwestConnector::default().connect(options)? }))
    }
}

#[derive(Debug)]
struct WithHeaders {
    adding: WriteHeaders,
    http: HttpClient,
}

#[async_trait]
impl HttpService for WithHeaders {
    async fn call(&self, mut request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let query = request.uri().query().unwrap_or_default();
        let starts_a_file = match *request.method() {
            Method::PUT => query.is_empty(),
            Method::POST => query.starts_with("uploads"),
            _ => false,
        };
        if starts_a_file {
            request.headers_mut().extend((*self.adding.headers).clone());
            let signed = self.adding.signer.sign(&mut request).await;
            signed.map_err(|error| HttpError::new(HttpErrorKind::Unknown, error))?;
        }
        self.http.execute(request).await
    }
}

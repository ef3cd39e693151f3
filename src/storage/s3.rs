//! A client for one S3 bucket: its settings, its region, and the three ways to sign a request.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context as Polling, Poll, Waker};

use http::header::CACHE_CONTROL;
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use hyper::body::Body;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as S3, AwsCredential};
use object_store::client::{HttpRequest, HttpResponse};
use object_store::{ClientConfigKey, StaticCredentialProvider};
use percent_encoding::utf8_percent_encode;
use ring::digest;
use serde::Deserialize;
use serde_json::json;

use super::aws::{AwsKeys, DEFAULT_REGION, s3_keys, sign_v4};
use super::cloud::{Access, REQUEST_TIME, retries};
use super::direct::{Direct, ESCAPED, delete_tags, tags};
use super::transport::Transport;
use super::vended::Vended;
use super::{Network, Store, odd_keys, xml_element};
use crate::config::Properties;
use crate::error::{Context, Result, err};

const COPY_SOURCE: &str = "x-amz-copy-source";

pub struct Bucket {
    name: String,
    network: Network,
    own_keys: Arc<AwsKeys>,
    signer: Signer,
    /// For each request that starts a file.
    write_headers: HeaderMap,
    requester_pays: bool,
}

enum Signer {
    Own,
    Vended(Arc<Vended>),
    /// The catalog signs each request, and we hold no key.
    Remote(Arc<Vended>),
}

/// What an attempt was signed with.
pub struct Signature {
    region: String,
    keys: UsedKeys,
}

enum UsedKeys {
    Own(Arc<AwsCredential>),
    Vended(Arc<Properties>),
}

#[derive(Clone)]
struct BodyDigest(digest::Digest);

fn is(properties: &Properties, name: &str, value: &str) -> bool {
    properties.get(name).is_some_and(|set| set.eq_ignore_ascii_case(value))
}

pub(super) fn connect(name: &str, access: Access) -> Result<Store> {
    let Access { network, properties, granted, vended } = access;
    let has_keys = ["s3.access-key-id", "client.access-key-id"].iter().any(|key| properties.contains_key(*key));
    let is_remote = is(&properties, "s3.remote-signing-enabled", "true") || properties.contains_key("s3.signer");
    let signer = match vended {
        Some(vended) if granted.contains_key("s3.access-key-id") => Signer::Vended(vended),
        Some(vended) if is_remote && !has_keys => Signer::Remote(vended),
        None if is_remote && !has_keys => return Err(err!(Config, "only a REST catalog signs remotely")),
        _ => Signer::Own,
    };
    // The transport signs, so the library needs no key. It is given one all the same, lest it look for any.
    let no_key = AwsCredential { key_id: String::new(), secret_key: String::new(), token: None };
    let mut builder = AmazonS3Builder::from_env()
        .with_bucket_name(name)
        .with_region(DEFAULT_REGION)
        .with_retry(retries())
        .with_config(S3::Client(ClientConfigKey::Timeout), REQUEST_TIME)
        .with_credentials(Arc::new(StaticCredentialProvider::new(no_key)))
        .with_skip_signature(true);
    let by_host = is(&properties, "s3.path-style-access", "false");
    builder = builder.with_virtual_hosted_style_request(by_host);
    if let Some(endpoint) = properties.get("s3.endpoint") {
        let endpoint = endpoint.trim_end_matches('/');
        let endpoint = if by_host { endpoint.replacen("://", &format!("://{name}."), 1) } else { endpoint.to_owned() };
        builder = builder.with_allow_http(endpoint.starts_with("http://")).with_config(S3::S3Endpoint, endpoint);
    }
    builder = with_encryption(builder, &properties)?;

    let url = match builder.get_config_value(&S3::S3Endpoint).or(builder.get_config_value(&S3::Endpoint)) {
        Some(endpoint) if by_host => endpoint,
        Some(endpoint) => format!("{}/{name}", endpoint.trim_end_matches('/')),
        None if by_host => format!("https://{name}.{}", aws_host("s3", DEFAULT_REGION)),
        None => format!("https://{}/{name}", aws_host("s3", DEFAULT_REGION)),
    };
    let own_keys = match signer {
        Signer::Own => network.aws_keys("s3", &properties)?,
        // Only their region is used.
        _ => network
            .aws_keys("s3", &properties.clone().into_iter().filter(|(key, _)| key.ends_with("region")).collect())?,
    };
    let bucket = Bucket {
        name: name.to_owned(),
        own_keys,
        signer,
        write_headers: write_headers(&properties)?,
        requester_pays: builder.get_config_value(&S3::RequestPayer).is_some_and(|set| set == "true"),
        network: network.clone(),
    };
    let transport = Transport { network, s3: Some(Arc::new(bucket)) };
    Ok(Store {
        direct: Some(Direct::new(&url, transport.clone(), None)),
        delete_tags: delete_tags(&properties),
        // As in Java, anything but true is false.
        may_delete: properties.get("s3.delete-enabled").is_none_or(|set| set.trim().eq_ignore_ascii_case("true")),
        ..Store::new(Arc::new(builder.with_http_connector(transport).build()?))
    })
}

pub fn aws_host(service: &str, region: &str) -> String {
    format!("{service}.{region}.amazonaws.com{}", if region.starts_with("cn-") { ".cn" } else { "" })
}

/// A file must be encrypted at rest the way the table's other writers do it.
fn with_encryption(builder: AmazonS3Builder, properties: &Properties) -> Result<AmazonS3Builder> {
    let key = properties.get("s3.sse.key").cloned();
    let kms = |builder: AmazonS3Builder, method: &str| -> Result<AmazonS3Builder> {
        let builder = builder.with_config("aws_server_side_encryption".parse()?, method);
        Ok(match &key {
            Some(key) => builder.with_config("aws_sse_kms_key_id".parse()?, key),
            None => builder,
        })
    };
    Ok(match properties.get("s3.sse.type").map(|kind| kind.to_lowercase()).as_deref() {
        None | Some("none") => builder,
        Some("s3") => builder.with_config("aws_server_side_encryption".parse()?, "AES256"),
        Some("kms") => kms(builder, "aws:kms")?,
        Some("dsse-kms") => kms(builder, "aws:kms:dsse")?,
        Some("custom") => builder.with_ssec_encryption(key.clone().unwrap_or_default()),
        Some(other) => return Err(err!(Config, "s3.sse.type \"{other}\" is not none, s3, kms, dsse-kms or custom")),
    })
}

/// Those of `s3.acl`, `s3.write.storage-class` and `s3.write.tags.*`.
fn write_headers(properties: &Properties) -> Result<HeaderMap> {
    let escaped = |text| utf8_percent_encode(text, ESCAPED);
    let tags: Vec<String> =
        tags(properties, "s3.write.tags.").map(|(key, value)| format!("{}={}", escaped(key), escaped(value))).collect();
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
    Ok(headers)
}

fn set_url(request: &mut HttpRequest, url: &str) -> Result<()> {
    *request.uri_mut() = url.parse().map_err(|_| err!(Config, "the store's endpoint and region make no valid URL"))?;
    Ok(())
}

impl Bucket {
    /// Does what every attempt shares.
    pub(super) fn prepare(&self, request: &mut HttpRequest) -> Result<()> {
        if let Some(url) = odd_keys::unescape_url(&request.uri().to_string()) {
            set_url(request, &url)?;
        }
        let source = request.headers().get(COPY_SOURCE).and_then(|value| odd_keys::unescape_url(value.to_str().ok()?));
        if let Some(source) = source.and_then(|source| HeaderValue::try_from(source).ok()) {
            request.headers_mut().insert(COPY_SOURCE, source);
        }
        let query = request.uri().query().unwrap_or_default();
        let starts_a_file = match *request.method() {
            Method::PUT => query.is_empty(),
            Method::POST => query.starts_with("uploads"),
            _ => false,
        };
        if starts_a_file {
            request.headers_mut().extend(self.write_headers.clone());
        }
        if self.requester_pays {
            request.headers_mut().insert("x-amz-request-payer", HeaderValue::from_static("requester"));
        }
        let mut hash = digest::Context::new(&digest::SHA256);
        let mut body = pin!(request.body().clone());
        // It is all in memory, so it never waits.
        while let Poll::Ready(Some(Ok(frame))) = body.as_mut().poll_frame(&mut Polling::from_waker(Waker::noop())) {
            frame.data_ref().into_iter().for_each(|piece| hash.update(piece));
        }
        request.extensions_mut().insert(BodyDigest(hash.finish()));
        Ok(())
    }

    pub(super) async fn sign(&self, request: &mut HttpRequest) -> Result<Signature> {
        let learned = self.network.regions.lock().get(&self.name).cloned();
        let region = learned.as_deref().or(self.own_keys.region().await).unwrap_or(DEFAULT_REGION).to_owned();
        let default_host = aws_host("s3", DEFAULT_REGION);
        if request.uri().host().is_some_and(|host| host.ends_with(&default_host)) {
            set_url(request, &request.uri().to_string().replacen(&default_host, &aws_host("s3", &region), 1))?;
        }
        let digest = request.extensions_mut().remove::<BodyDigest>();
        let digest = digest.as_ref().map(|digest| digest.0.as_ref());
        let keys = match &self.signer {
            Signer::Own => {
                let credential = self.own_keys.credential().await?;
                sign_v4(request, &credential, "s3", &region, digest)?;
                UsedKeys::Own(credential)
            }
            Signer::Vended(vended) => {
                let properties = vended.properties().await?;
                sign_v4(request, &s3_keys(&properties)?, "s3", &region, digest)?;
                UsedKeys::Vended(properties)
            }
            Signer::Remote(vended) => {
                let mut properties = vended.properties().await?;
                // Nessie's endpoint has a permit in it, which expires.
                if let Err(refusal) = sign_remotely(vended, &properties, request, &region).await {
                    vended.forget(&properties).await;
                    let stale = std::mem::replace(&mut properties, vended.properties().await?);
                    if stale == properties {
                        return Err(refusal);
                    }
                    sign_remotely(vended, &properties, request, &region).await?;
                }
                UsedKeys::Vended(properties)
            }
        };
        Ok(Signature { region, keys })
    }

    /// Whether the reply names another region, or refuses keys of which there are now newer ones. `text` is its body.
    pub(super) async fn corrects(&self, used: Signature, reply: &HttpResponse, text: &str) -> Result<bool> {
        let status = reply.status().as_u16();
        if !matches!(status, 301 | 400 | 403) {
            return Ok(false);
        }
        let in_header = reply.headers().get("x-amz-bucket-region").and_then(|value| value.to_str().ok());
        let is_a_name =
            |region: &&str| !region.is_empty() && region.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'-');
        if let Some(region) = in_header.or(xml_element(text, "Region")).filter(is_a_name)
            && status != 403
            && region != used.region
        {
            self.network.regions.lock().insert(self.name.clone(), region.to_owned());
            return Ok(true);
        }
        // The reply to a HEAD has no body to give the reason.
        let may_have_expired = xml_element(text, "Code").is_none_or(|code| {
            ["ExpiredToken", "TokenRefreshRequired", "InvalidToken", "InvalidTokenId", "InvalidAccessKeyId"]
                .contains(&code)
        });
        Ok(match (used.keys, &self.signer) {
            (UsedKeys::Own(old), _) if may_have_expired => {
                self.own_keys.forget(&old).await;
                old != self.own_keys.credential().await?
            }
            (UsedKeys::Vended(old), Signer::Vended(vended)) if may_have_expired => {
                vended.forget(&old).await;
                old != vended.properties().await?
            }
            _ => false,
        })
    }
}

/// As Iceberg's specification of the S3 signer has it.
async fn sign_remotely(
    vended: &Vended,
    properties: &Properties,
    request: &mut HttpRequest,
    region: &str,
) -> Result<()> {
    #[derive(Deserialize)]
    struct Signed {
        uri: String,
        headers: BTreeMap<String, Vec<String>>,
    }
    let get = |name: &str| properties.get(&format!("s3.signer.{name}")).or(properties.get(&format!("signer.{name}")));
    let base = get("uri").or(properties.get("uri")).map_or("", |uri| uri.trim_end_matches('/'));
    let url = match get("endpoint").map_or("v1/aws/s3/sign", String::as_str) {
        absolute if absolute.starts_with("http://") || absolute.starts_with("https://") => absolute.to_owned(),
        path => format!("{base}/{}", path.trim_start_matches('/')),
    };
    request.headers_mut().insert("x-amz-content-sha256", HeaderValue::from_static("UNSIGNED-PAYLOAD"));
    let headers = request.headers().iter().filter_map(|(name, value)| Some((name.as_str(), [value.to_str().ok()?])));
    let mut wanted = json!({
        "region": region,
        "method": request.method().as_str(),
        "uri": request.uri().to_string(),
        "headers": headers.collect::<BTreeMap<_, _>>(),
        "properties": {},
    });
    // The signer must see which files a bulk delete names.
    if let Some(body) = request.body().as_bytes().filter(|_| request.uri().query() == Some("delete")) {
        wanted["body"] = String::from_utf8_lossy(body).into();
    }
    let signed = vended.vendor.sign(&url, &wanted).await.context(|| "the catalog did not sign the request")?;
    let invalid = || err!(Service, "the reply of the catalog's signer is not valid");
    let signed = Signed::deserialize(signed).map_err(|_| invalid())?;
    *request.uri_mut() = signed.uri.parse().map_err(|_| invalid())?;
    for (name, values) in signed.headers {
        let name = HeaderName::try_from(name).map_err(|_| invalid())?;
        if name != CACHE_CONTROL {
            request.headers_mut().insert(name, HeaderValue::try_from(values.join(",")).map_err(|_| invalid())?);
        }
    }
    Ok(())
}

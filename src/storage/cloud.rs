//! S3, GCS and Azure clients, configured by Iceberg's own FileIO property names.
//!
//! What the properties leave out comes from the provider's usual chain.

use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as S3, AwsCredential, AwsCredentialProvider};
use object_store::azure::{AzureConfigKey as Azure, MicrosoftAzureBuilder};
use object_store::gcp::{GcpCredential, GoogleCloudStorageBuilder};
use object_store::{BackoffConfig, ClientConfigKey, RetryConfig, StaticCredentialProvider};

use super::direct::{Direct, Signer, WriteHeaders, delete_tags};
use super::{Location, Store};
use crate::config::Properties;
use crate::error::{Result, err};

const MAX_RETRIES: usize = 5;
const RETRY_TIME: Duration = Duration::from_secs(60);
/// A request may carry a whole row group.
const REQUEST_TIME: &str = "10m";

fn retries() -> RetryConfig {
    let backoff = BackoffConfig { max_backoff: Duration::from_secs(5), ..Default::default() };
    RetryConfig { backoff, max_retries: MAX_RETRIES, retry_timeout: RETRY_TIME }
}

/// `upper` over `lower`. A session token belongs to its own layer's keys.
pub fn overlay(lower: &Properties, upper: &Properties) -> Properties {
    let mut merged = lower.clone();
    merged.retain(|key, _| key != "s3.session-token" || !upper.contains_key("s3.access-key-id"));
    merged.extend(upper.clone());
    merged
}

pub(super) fn connect(location: &Location, properties: &Properties) -> Result<Store> {
    match location.scheme() {
        "s3" => s3(location.authority(), properties),
        "gs" => gcs(location.authority(), properties),
        "abfss" => azure(location, properties),
        _ => Err(err!(Unsupported, "there is no storage client for {}", location.root())
            .hint("Icewright reaches local absolute paths, s3://, gs:// and abfss://.")),
    }
}

/// AWS credentials from `<prefix>.access-key-id` and its companions, else from the usual chain.
pub fn aws_credentials(prefix: &str, properties: &Properties) -> Result<AwsCredentialProvider> {
    let get = |name: &str| properties.get(&format!("{prefix}.{name}")).cloned();
    match (get("access-key-id"), get("secret-access-key")) {
        (Some(key_id), Some(secret_key)) => {
            let token = get("session-token");
            Ok(Arc::new(StaticCredentialProvider::new(AwsCredential { key_id, secret_key, token })))
        }
        // The chain is private to the S3 client, which needs a bucket's name but never calls it here.
        (None, None) => Ok(AmazonS3Builder::from_env().with_bucket_name("none").build()?.credentials().clone()),
        _ => Err(err!(Config, "{prefix}.access-key-id and {prefix}.secret-access-key go together")),
    }
}

fn s3(bucket: &str, properties: &Properties) -> Result<Store> {
    let credentials = aws_credentials("s3", properties)?;
    let mut builder = AmazonS3Builder::from_env()
        .with_bucket_name(bucket)
        .with_retry(retries())
        .with_config(S3::Client(ClientConfigKey::Timeout), REQUEST_TIME)
        .with_credentials(credentials.clone());
    if let Some(region) = properties.get("s3.region").or(properties.get("client.region")) {
        builder = builder.with_region(region);
    }
    let is = |name: &str, value: &str| properties.get(name).is_some_and(|set| set.eq_ignore_ascii_case(value));
    if is("s3.remote-signing-enabled", "true") && !properties.contains_key("s3.access-key-id") {
        return Err(err!(
            Unsupported,
            "remote signing is not supported: give keys in s3.access-key-id, or have the catalog vend them"
        ));
    }
    let by_host = is("s3.path-style-access", "false");
    builder = builder.with_virtual_hosted_style_request(by_host);
    if let Some(endpoint) = properties.get("s3.endpoint") {
        let endpoint = if by_host { endpoint.replacen("://", &format!("://{bucket}."), 1) } else { endpoint.clone() };
        builder = builder.with_allow_http(endpoint.starts_with("http://")).with_config(S3::S3Endpoint, endpoint);
    }
    // A file must be encrypted at rest the way the table's other writers do it.
    let key = properties.get("s3.sse.key").cloned();
    let kms = |builder: AmazonS3Builder, method: &str| -> Result<AmazonS3Builder> {
        let builder = builder.with_config("aws_server_side_encryption".parse()?, method);
        Ok(match &key {
            Some(key) => builder.with_config("aws_sse_kms_key_id".parse()?, key),
            None => builder,
        })
    };
    builder = match properties.get("s3.sse.type").map(|kind| kind.to_lowercase()).as_deref() {
        None | Some("none") => builder,
        Some("s3") => builder.with_config("aws_server_side_encryption".parse()?, "AES256"),
        Some("kms") => kms(builder, "aws:kms")?,
        Some("dsse-kms") => kms(builder, "aws:kms:dsse")?,
        Some("custom") => builder.with_ssec_encryption(key.clone().unwrap_or_default()),
        Some(other) => return Err(err!(Config, "s3.sse.type \"{other}\" is not none, s3, kms, dsse-kms or custom")),
    };

    let region = builder.get_config_value(&S3::Region).unwrap_or("us-east-1".to_owned());
    let url = match builder.get_config_value(&S3::S3Endpoint).or(builder.get_config_value(&S3::Endpoint)) {
        Some(endpoint) if by_host => endpoint,
        Some(endpoint) => format!("{}/{bucket}", endpoint.trim_end_matches('/')),
        None => format!("https://s3.{region}.amazonaws.com/{bucket}"),
    };
    let signer = Signer::S3 { credentials, region };
    if let Some(headers) = WriteHeaders::new(properties, &signer)? {
        builder = builder.with_http_connector(headers);
    }
    Ok(Store {
        direct: Some(Direct::new(&url, signer)),
        delete_tags: delete_tags(properties),
        // As in Java, anything but true is false.
        may_delete: properties.get("s3.delete-enabled").is_none_or(|set| set.trim().eq_ignore_ascii_case("true")),
        ..Store::new(Arc::new(builder.build()?))
    })
}

fn gcs(bucket: &str, properties: &Properties) -> Result<Store> {
    use object_store::gcp::GoogleConfigKey::Client;
    let mut builder = GoogleCloudStorageBuilder::from_env()
        .with_bucket_name(bucket)
        .with_retry(retries())
        .with_config(Client(ClientConfigKey::Timeout), REQUEST_TIME);
    if let Some(token) = properties.get("gcs.oauth2.token") {
        let credential = GcpCredential { bearer: token.clone() };
        builder = builder.with_credentials(Arc::new(StaticCredentialProvider::new(credential)));
    }
    if let Some(host) = properties.get("gcs.service.host") {
        let plain = host.starts_with("http://").to_string();
        builder = builder.with_base_url(host).with_config(Client(ClientConfigKey::AllowHttp), plain);
    }
    Ok(Store::new(Arc::new(builder.build()?)))
}

fn azure(location: &Location, properties: &Properties) -> Result<Store> {
    let (container, host) = location.authority().split_once('@').unwrap_or((location.authority(), ""));
    let get = |name: &str| properties.get(&format!("adls.{name}"));
    let named = get("account-name").or(get("auth.shared-key.account.name"));
    let account = host.split('.').next().filter(|name| !name.is_empty()).or(named.map(String::as_str));
    let account = account.ok_or_else(|| err!(Config, "{location} names no account; set adls.account-name"))?;
    let of_account = |name: &str| get(&format!("{name}.{host}")).or(get(&format!("{name}.{account}")));

    let mut builder = MicrosoftAzureBuilder::from_env()
        .with_container_name(container)
        .with_account(account)
        .with_retry(retries())
        .with_config(Azure::Client(ClientConfigKey::Timeout), REQUEST_TIME);
    // The client speaks the blob API, which OneLake and every national cloud serve beside the dfs one.
    let endpoint = of_account("connection-string").cloned();
    if let Some(endpoint) =
        endpoint.or((!host.is_empty()).then(|| format!("https://{}", host.replacen(".dfs.", ".blob.", 1))))
    {
        builder = builder.with_allow_http(endpoint.starts_with("http://")).with_endpoint(endpoint);
    }
    let settings = [
        (Azure::AccessKey, get("account-key").or(get("auth.shared-key.account.key"))),
        (Azure::SasKey, of_account("sas-token").or(get("sas-token"))),
        (Azure::Token, get("token")),
        (Azure::AuthorityId, get("tenant-id")),
        (Azure::ClientId, get("client-id")),
        (Azure::ClientSecret, get("client-secret")),
    ];
    for (key, value) in settings {
        if let Some(value) = value {
            builder = builder.with_config(key, value);
        }
    }
    let endpoint =
        builder.get_config_value(&Azure::Endpoint).unwrap_or(format!("https://{account}.blob.core.windows.net"));
    let url = format!("{}/{container}", endpoint.trim_end_matches('/'));
    let blobs = builder.build()?;
    let signer = Signer::Azure { credentials: blobs.credentials().clone(), account: account.to_owned() };
    Ok(Store { direct: Some(Direct::new(&url, signer)), ..Store::new(Arc::new(blobs)) })
}

//! The clients of stores other than the local disk, configured by Iceberg's own FileIO property names. S3 has [`s3`].

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use hdfs_native_object_store::HdfsObjectStoreBuilder;
use object_store::azure::{AzureConfigKey as Azure, AzureCredential, MicrosoftAzureBuilder};
use object_store::gcp::{GcpCredential, GoogleCloudStorageBuilder};
use object_store::{ClientConfigKey, CredentialProvider, RetryConfig, StaticCredentialProvider};
use percent_encoding::percent_decode_str;

use super::direct::{AzureSigner, Direct};
use super::transport::Transport;
use super::vended::Vended;
use super::{Location, Network, Store, s3};
use crate::config::Properties;
use crate::error::{Error, Result, err};

/// A request may carry a whole row group.
pub(super) const REQUEST_TIME: &str = "10m";
const HDFS_PREFIXES: [&str; 3] = ["dfs.", "fs.", "hadoop."];

/// All that one client is made from.
pub(super) struct Access {
    pub network: Network,
    /// The data source's, with `granted` over them.
    pub properties: Properties,
    /// What the catalog has given for the table.
    pub granted: Properties,
    pub vended: Option<Arc<Vended>>,
}

/// [`Transport`] retries each request. These only resume a download that breaks off.
pub(super) fn retries() -> RetryConfig {
    RetryConfig { max_retries: 5, retry_timeout: Duration::from_secs(600), ..Default::default() }
}

pub(super) fn connect(location: &Location, access: Access) -> Result<Store> {
    match location.scheme() {
        "s3" => s3::connect(location.authority(), access),
        "gs" => gcs(location.authority(), access),
        "abfss" => azure(location, access),
        "hdfs" | "viewfs" => hdfs(location, &access.properties),
        _ => Err(err!(Unsupported, "there is no storage client for {}", location.root())
            .hint("Icewright reaches local absolute paths, s3://, gs://, abfss:// and hdfs://.")),
    }
}

fn hdfs(location: &Location, properties: &Properties) -> Result<Store> {
    let settings = properties.iter().filter(|(key, _)| HDFS_PREFIXES.iter().any(|prefix| key.starts_with(prefix)));
    let mut builder = HdfsObjectStoreBuilder::new().with_config(settings);
    // With no host, it is the cluster's `fs.defaultFS`.
    if !location.authority().is_empty() {
        builder = builder.with_url(location.root());
    }
    Ok(Store::new(Arc::new(builder.build()?)))
}

/// A credential that is read from the catalog's newest grant.
struct Renewing<C> {
    vended: Arc<Vended>,
    read: ReadCredential<C>,
}

type ReadCredential<C> = Box<dyn Fn(&Properties) -> Option<C> + Send + Sync>;

impl<C> std::fmt::Debug for Renewing<C> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Renewing")
    }
}

#[async_trait]
impl<C: Send + Sync> CredentialProvider for Renewing<C> {
    type Credential = C;

    async fn get_credential(&self) -> object_store::Result<Arc<C>> {
        let failed = |error: Error| object_store::Error::Generic { store: "vended", source: error.into() };
        let properties = self.vended.properties().await.map_err(failed)?;
        (self.read)(&properties).map(Arc::new).ok_or_else(|| failed(err!(Service, "the catalog gave no token")))
    }
}

fn gcs(bucket: &str, Access { network, properties, granted, vended }: Access) -> Result<Store> {
    use object_store::gcp::GoogleConfigKey::Client;
    let mut builder = GoogleCloudStorageBuilder::from_env()
        .with_bucket_name(bucket)
        .with_retry(retries())
        .with_http_connector(Transport { network, s3: None })
        .with_config(Client(ClientConfigKey::Timeout), REQUEST_TIME);
    let token = |properties: &Properties| Some(GcpCredential { bearer: properties.get("gcs.oauth2.token")?.clone() });
    if let Some(vended) = vended.filter(|_| token(&granted).is_some()) {
        builder = builder.with_credentials(Arc::new(Renewing { vended, read: Box::new(token) }));
    } else if let Some(credential) = token(&properties) {
        builder = builder.with_credentials(Arc::new(StaticCredentialProvider::new(credential)));
    }
    if let Some(host) = properties.get("gcs.service.host") {
        let plain = host.starts_with("http://").to_string();
        builder = builder.with_base_url(host).with_config(Client(ClientConfigKey::AllowHttp), plain);
    }
    Ok(Store::new(Arc::new(builder.build()?)))
}

#[derive(Clone)]
struct AzureAccount {
    name: String,
    host: String,
}

impl AzureAccount {
    fn setting<'a>(&self, properties: &'a Properties, name: &str) -> Option<&'a String> {
        [&self.host, &self.name].iter().find_map(|account| properties.get(&format!("adls.{name}.{account}")))
    }

    fn sas<'a>(&self, properties: &'a Properties) -> Option<&'a String> {
        self.setting(properties, "sas-token").or(properties.get("adls.sas-token"))
    }

    /// The kinds that a catalog vends.
    fn token(&self, properties: &Properties) -> Option<AzureCredential> {
        let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let sas = self.sas(properties).map(|sas| {
            let fields = sas.trim_start_matches('?').split('&').filter_map(|field| field.split_once('='));
            AzureCredential::SASToken(fields.map(|(name, value)| (decoded(name), decoded(value))).collect())
        });
        sas.or_else(|| properties.get("adls.token").cloned().map(AzureCredential::BearerToken))
    }
}

fn azure(location: &Location, Access { network, properties, granted, vended }: Access) -> Result<Store> {
    let (container, host) = location.authority().split_once('@').unwrap_or((location.authority(), ""));
    let get = |name: &str| properties.get(&format!("adls.{name}"));
    let named = get("account-name").or(get("auth.shared-key.account.name"));
    let name = host.split('.').next().filter(|name| !name.is_empty()).or(named.map(String::as_str));
    let name = name.ok_or_else(|| err!(Config, "{location} names no account; set adls.account-name"))?;
    let account = AzureAccount { name: name.to_owned(), host: host.to_owned() };

    let transport = Transport { network, s3: None };
    let mut builder = MicrosoftAzureBuilder::from_env()
        .with_container_name(container)
        .with_account(name)
        .with_retry(retries())
        .with_http_connector(transport.clone())
        .with_config(Azure::Client(ClientConfigKey::Timeout), REQUEST_TIME);
    // The client speaks the blob API, which OneLake and every national cloud serve beside the dfs one.
    let endpoint = account.setting(&properties, "connection-string").cloned();
    if let Some(endpoint) =
        endpoint.or((!host.is_empty()).then(|| format!("https://{}", host.replacen(".dfs.", ".blob.", 1))))
    {
        builder = builder.with_allow_http(endpoint.starts_with("http://")).with_endpoint(endpoint);
    }
    let settings = [
        (Azure::AccessKey, get("account-key").or(get("auth.shared-key.account.key"))),
        (Azure::SasKey, account.sas(&properties)),
        (Azure::Token, get("token")),
        (Azure::AuthorityId, get("tenant-id")),
        (Azure::AuthorityHost, get("authority-host")),
        (Azure::ClientId, get("client-id")),
        (Azure::ClientSecret, get("client-secret")),
    ];
    for (key, value) in settings {
        if let Some(value) = value {
            builder = builder.with_config(key, value);
        }
    }
    if let Some(vended) = vended.filter(|_| account.token(&granted).is_some()) {
        let read = Box::new(move |properties: &Properties| account.token(properties));
        builder = builder.with_credentials(Arc::new(Renewing { vended, read }));
    }
    let endpoint =
        builder.get_config_value(&Azure::Endpoint).unwrap_or(format!("https://{name}.blob.core.windows.net"));
    let url = format!("{}/{container}", endpoint.trim_end_matches('/'));
    let blobs = builder.build()?;
    let signer = AzureSigner { credentials: blobs.credentials().clone(), account: name.to_owned() };
    Ok(Store { direct: Some(Direct::new(&url, transport, Some(signer))), ..Store::new(Arc::new(blobs)) })
}

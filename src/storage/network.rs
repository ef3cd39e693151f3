//! What the clients of one data source share: their patience, the authorities that they trust, and AWS credentials.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use object_store::ClientOptions;
use parking_lot::Mutex;

use super::Patience;
use super::aws::{AwsKeys, AwsLogin};
use crate::config::Properties;
use crate::error::{Context, Error, Kind, Result, err};

const CA_BUNDLE: &str = "ssl.cabundle";
const CONNECT_TIME: Duration = Duration::from_secs(10);
const REQUEST_TIME: Duration = Duration::from_secs(120);

#[derive(Clone, Default)]
pub struct Network {
    pub patience: Patience,
    /// In PEM. They are trusted beside the system's.
    private_authorities: Arc<[u8]>,
    aws_keys: Arc<Mutex<HashMap<AwsLogin, Arc<AwsKeys>>>>,
    /// Of the buckets that S3 has said are elsewhere.
    pub(super) regions: Arc<Mutex<HashMap<String, String>>>,
}

impl Network {
    /// `properties` are the user's own, never a catalog's.
    pub fn new(properties: &Properties, patience: Duration) -> Result<Self> {
        let mut network = Self { patience: Patience::new(patience), ..Self::default() };
        if let Some(file) = properties.get(CA_BUNDLE) {
            network.private_authorities = std::fs::read(file).context(|| format!("{CA_BUNDLE} {file}"))?.into();
            if !reqwest::Certificate::from_pem_bundle(&network.private_authorities).is_ok_and(|all| !all.is_empty()) {
                return Err(err!(Config, "{CA_BUNDLE} {file} holds no certificate in PEM"));
            }
        }
        Ok(network)
    }

    /// For a catalog or a login service. It follows no redirect, and by itself resends nothing.
    pub fn http_client(&self) -> Result<reqwest::Client> {
        let build = || {
            let builder = reqwest::Client::builder()
                .user_agent(concat!("icewright/", env!("CARGO_PKG_VERSION")))
                .connect_timeout(CONNECT_TIME)
                .timeout(REQUEST_TIME)
                .redirect(reqwest::redirect::Policy::none())
                .retry(reqwest::retry::never());
            let authorities = reqwest::Certificate::from_pem_bundle(&self.private_authorities)?;
            authorities.into_iter().fold(builder, reqwest::ClientBuilder::add_root_certificate).build()
        };
        build().map_err(|error| Error::caused_by(Kind::Config, &error))
    }

    pub(super) fn trusting(&self, options: ClientOptions) -> object_store::Result<ClientOptions> {
        let authorities = object_store::Certificate::from_pem_bundle(&self.private_authorities)?;
        Ok(authorities.into_iter().fold(options, ClientOptions::with_root_certificate))
    }

    /// Those that the properties of `service` ask for: `s3`, `glue` or `rest`.
    pub fn aws_keys(&self, service: &str, properties: &Properties) -> Result<Arc<AwsKeys>> {
        let login = AwsLogin::new(service, properties)?;
        let network = Self { aws_keys: Arc::default(), ..self.clone() };
        let mut known = self.aws_keys.lock();
        Ok(known.entry(login).or_insert_with_key(|login| Arc::new(AwsKeys::new(login.clone(), network))).clone())
    }
}

/// Adds what to do, if the cause is a certificate that we do not trust.
pub fn with_trust_hint(mut error: Error) -> Error {
    if error.message.contains("UnknownIssuer") {
        error.message += &format!(" (name its authority's certificate in the property {CA_BUNDLE})");
    }
    error
}

//! AWS credentials and signatures: keys from the properties or from the SDK's own chain, and a role on top of them.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use aws_config::environment::EnvironmentVariableRegionProvider;
use aws_config::meta::region::{ProvideRegion, RegionProviderChain};
use aws_config::profile::{ProfileFileCredentialsProvider, ProfileFileRegionProvider};
use aws_config::provider_config::ProviderConfig;
use aws_config::sts::AssumeRoleProvider;
use aws_config::{BehaviorVersion, Region};
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_smithy_runtime_api::box_error::BoxError;
use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, SharedHttpClient, SharedHttpConnector, http_client_fn,
};
use aws_smithy_runtime_api::client::orchestrator;
use aws_smithy_runtime_api::client::result::ConnectorError;
use http::HeaderValue;
use object_store::aws::{AwsAuthorizer, AwsCredential};
use object_store::client::HttpRequest;

use super::{Expiring, Issued, Network};
use crate::config::Properties;
use crate::error::{Context, Error, Kind, Result, err};

pub(super) const DEFAULT_REGION: &str = "us-east-1";
/// Keys that come with no end are looked up again after this long, since another program may replace them in their file.
const UNDATED_LIFE: Duration = Duration::from_secs(900);

/// Who we are to one AWS service.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct AwsLogin {
    keys: Option<StaticKeys>,
    profile: Option<String>,
    role: Option<Role>,
    region: Option<String>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct StaticKeys {
    id: String,
    secret: String,
    session_token: Option<String>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Role {
    arn: String,
    external_id: Option<String>,
    session_name: String,
    seconds: Option<u32>,
}

impl StaticKeys {
    fn under(prefix: &str, properties: &Properties) -> Result<Option<Self>> {
        let get = |name: &str| properties.get(&format!("{prefix}.{name}")).cloned();
        match (get("access-key-id"), get("secret-access-key")) {
            (Some(id), Some(secret)) => Ok(Some(Self { id, secret, session_token: get("session-token") })),
            (None, None) => Ok(None),
            _ => Err(err!(Config, "{prefix}.access-key-id and {prefix}.secret-access-key go together")),
        }
    }
}

/// Those of `s3.access-key-id` and its companions.
pub(super) fn s3_keys(properties: &Properties) -> Result<AwsCredential> {
    let keys = StaticKeys::under("s3", properties)?.ok_or_else(|| err!(Service, "the catalog gave no keys for S3"))?;
    Ok(AwsCredential { key_id: keys.id, secret_key: keys.secret, token: keys.session_token })
}

impl AwsLogin {
    pub fn new(service: &str, properties: &Properties) -> Result<Self> {
        let get = |name: &str| {
            [service, "client"].iter().find_map(|prefix| properties.get(&format!("{prefix}.{name}")).cloned())
        };
        let of_role = |name: &str| properties.get(&format!("client.assume-role.{name}")).cloned();
        let seconds = of_role("timeout-sec").map(|text| text.trim().parse()).transpose();
        let seconds = seconds.map_err(|_| err!(Config, "client.assume-role.timeout-sec is not a number of seconds"))?;
        let role = of_role("arn").or(get("role-arn")).map(|arn| Role {
            arn,
            external_id: of_role("external-id"),
            session_name: of_role("session-name").or(get("role-session-name")).unwrap_or("icewright".to_owned()),
            seconds,
        });
        let signing_region = properties.get(&format!("{service}.signing-region")).cloned();
        Ok(Self {
            keys: StaticKeys::under(service, properties)?.or(StaticKeys::under("client", properties)?),
            profile: get("profile-name"),
            role,
            region: signing_region.or(get("region")).or(of_role("region")),
        })
    }
}

pub struct AwsKeys {
    login: AwsLogin,
    http: SharedHttpClient,
    credential: Expiring<AwsCredential>,
    region: tokio::sync::OnceCell<Option<String>>,
}

impl AwsKeys {
    pub(super) fn new(login: AwsLogin, network: Network) -> Self {
        let connector = SharedHttpConnector::new(SdkHttp { network, client: Arc::default() });
        let http = http_client_fn(move |_, _| connector.clone());
        Self { login, http, credential: Expiring::new(None), region: Default::default() }
    }

    fn provider_config(&self) -> ProviderConfig {
        ProviderConfig::without_region().with_http_client(self.http.clone())
    }

    /// That of the properties, the environment or the profile.
    pub async fn region(&self) -> Option<&str> {
        let find = || async {
            let mut profile = ProfileFileRegionProvider::builder().configure(&self.provider_config());
            if let Some(name) = &self.login.profile {
                profile = profile.profile_name(name);
            }
            let chain = RegionProviderChain::first_try(self.login.region.clone().map(Region::new))
                .or_else(EnvironmentVariableRegionProvider::new())
                .or_else(profile.build());
            ProvideRegion::region(&chain).await.map(|region| region.to_string())
        };
        self.region.get_or_init(find).await.as_deref()
    }

    pub async fn credential(&self) -> Result<Arc<AwsCredential>> {
        let renew = async {
            let found = Box::pin(self.look_up()).await?;
            let secret = AwsCredential {
                key_id: found.access_key_id().to_owned(),
                secret_key: found.secret_access_key().to_owned(),
                token: found.session_token().map(str::to_owned),
            };
            Ok(Issued { secret, expires_at: found.expiry().or(Some(SystemTime::now() + UNDATED_LIFE)) })
        };
        self.credential.get(renew).await.context(|| "cannot get AWS credentials")
    }

    /// After AWS has said that they have expired.
    pub async fn forget(&self, used: &Arc<AwsCredential>) {
        self.credential.forget(used).await;
    }

    async fn look_up(&self) -> Result<Credentials> {
        let AwsLogin { keys, profile, role, .. } = &self.login;
        let keys = keys.clone().map(|keys| Credentials::new(keys.id, keys.secret, keys.session_token, None, "config"));
        if let (Some(keys), None) = (&keys, role) {
            return Ok(keys.clone());
        }
        let region = Region::new(self.region().await.unwrap_or(DEFAULT_REGION).to_owned());
        let loader =
            aws_config::defaults(BehaviorVersion::latest()).http_client(self.http.clone()).region(region.clone());
        let loader = match (keys, profile) {
            (Some(keys), _) => loader.credentials_provider(keys),
            // The SDK's chain would prefer keys in the environment to it.
            (None, Some(name)) => {
                let config = self.provider_config().with_region(Some(region));
                let provider = ProfileFileCredentialsProvider::builder().configure(&config).profile_name(name).build();
                loader.profile_name(name).credentials_provider(provider)
            }
            (None, None) => loader,
        };
        let sdk = loader.load().await;
        let found = match (role, sdk.credentials_provider()) {
            (Some(role), _) => {
                let mut assume =
                    AssumeRoleProvider::builder(&role.arn).configure(&sdk).session_name(&role.session_name);
                if let Some(id) = &role.external_id {
                    assume = assume.external_id(id);
                }
                if let Some(seconds) = role.seconds {
                    assume = assume.session_length(Duration::from_secs(seconds.into()));
                }
                assume.build().await.provide_credentials().await
            }
            (None, Some(provider)) => provider.provide_credentials().await,
            (None, None) => return Err(err!(Internal, "the AWS SDK has no provider of credentials")),
        };
        found.map_err(|error| Error::caused_by(Kind::Service, &error))
    }
}

/// Signs with SigV4. `body_digest` is the SHA-256 of a body that is in several pieces.
pub fn sign_v4(
    request: &mut HttpRequest,
    credential: &AwsCredential,
    service: &str,
    region: &str,
    body_digest: Option<&[u8]>,
) -> Result<()> {
    // The library panics on what no header may hold.
    let in_headers = [&credential.key_id, credential.token.as_deref().unwrap_or_default(), service, region];
    if in_headers.iter().any(|text| !text.is_ascii() || HeaderValue::from_str(text).is_err()) {
        return Err(err!(Config, "an AWS key or region holds a character that HTTP forbids, such as a line's end"));
    }
    AwsAuthorizer::new(credential, service, region).authorize(request, body_digest);
    Ok(())
}

/// The SDK's requests go through the HTTP library that everything else uses.
#[derive(Clone)]
struct SdkHttp {
    network: Network,
    /// Most credentials need none, and making one reads the system's certificates.
    client: Arc<OnceLock<Result<reqwest::Client>>>,
}

impl std::fmt::Debug for SdkHttp {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("SdkHttp")
    }
}

impl SdkHttp {
    async fn send(self, request: orchestrator::HttpRequest) -> Result<orchestrator::HttpResponse, BoxError> {
        let client = self.client.get_or_init(|| self.network.http_client()).clone()?;
        let request = request.try_into_http1x()?.map(|body| body.bytes().unwrap_or_default().to_vec());
        let reply = client.execute(request.try_into()?).await.map_err(reqwest::Error::without_url)?;
        let mut head = http::Response::builder().status(reply.status());
        head.headers_mut().into_iter().for_each(|headers| headers.clone_from(reply.headers()));
        Ok(head.body(reply.bytes().await?.into())?.try_into()?)
    }
}

impl HttpConnector for SdkHttp {
    fn call(&self, request: orchestrator::HttpRequest) -> HttpConnectorFuture {
        let sent = self.clone().send(request);
        HttpConnectorFuture::new(async { sent.await.map_err(ConnectorError::io) })
    }
}

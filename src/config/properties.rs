//! Which catalog and storage properties a data source may have. One that is dropped in silence could change what is
//! written or deleted, or who writes it.

use super::Properties;
use crate::error::{Result, err};

/// A name that ends in a dot stands for all that start with it.
const IMPLEMENTED: &str = "
    uri prefix namespace-separator rest-page-size header. token credential oauth2-server-uri scope audience resource
    rest.auth.type rest.sigv4-enabled rest.signing-region rest.signing-name rest.access-key-id rest.secret-access-key
    rest.session-token client.region nessie.is-nessie-catalog
    s3.endpoint s3.region s3.access-key-id s3.secret-access-key s3.session-token s3.path-style-access
    s3.remote-signing-enabled s3.sse.type s3.sse.key s3.sse.md5 s3.acl s3.write.storage-class s3.write.tags.
    s3.delete-enabled s3.delete.tags.
    adls.account-name adls.account-key adls.auth.shared-key.account.name adls.auth.shared-key.account.key adls.sas-token
    adls.sas-token. adls.connection-string. adls.token adls.tenant-id adls.client-id adls.client-secret
    gcs.oauth2.token gcs.service.host";

/// These tune a Java or Python client, and change nothing that a catalog or a store keeps.
const TUNING: &str = "
    io-impl py-io-impl cache-enabled cache. io.manifest.cache-enabled io.manifest.cache. clients client.pool.
    client-pool-cache-keys metrics-reporter-impl app-id app-name auth.session-timeout-ms view-default. view-override.
    view-endpoints-supported snapshot-loading-mode rest-metrics-reporting-enabled rest-table-cache. rest.sigv4.max-retries
    rest.client.max-retries rest.client.max-connections rest.client.connections-per-route rest.client.user-agent
    rest.client.connection-timeout-ms rest.client.socket-timeout-ms token-refresh-enabled token-exchange-enabled
    token-expires-in-ms retryable_status_codes jdbc.strict-mode jdbc.schema-version jdbc.init-catalog-tables
    init_catalog_tables pool_pre_ping echo http-client.type http-client.apache. http-client.urlconnection.
    client.legacy-md5-plugin-enabled s3.multipart. s3.staging-dir s3.checksum-enabled s3.chunked-encoding-enabled
    s3.delete.batch-size s3.delete.num-threads s3.preload-client-enabled s3.retry. s3.crt. s3.analytics-accelerator.
    s3.acceleration-enabled s3.dualstack-enabled s3.cross-region-access-enabled s3.use-arn-region-enabled
    s3.connect-timeout s3.request-timeout s3.retry-strategy-impl s3.resolve-region s3.session-token-expires-at-ms
    adls.read.block-size-bytes adls.write.block-size-bytes adls.sas-token-expires-at-ms. gcs.channel.
    gcs.delete.batch-size gcs.analytics-core.enabled gcs.client-lib-token gcs.project-id gcs.oauth2.token-expires-at";

pub(super) fn check(properties: &Properties) -> Result<()> {
    let names = || IMPLEMENTED.split_whitespace().chain(TUNING.split_whitespace());
    let is_known = |key: &str| names().any(|name| key == name || (name.ends_with('.') && key.starts_with(name)));
    if let Some(key) = properties.keys().find(|key| !is_known(key)) {
        return Err(err!(Config, "the property {key} is not implemented").suggest(key, names()));
    }
    let is_implemented = |kind: &str| ["none", "oauth2", "sigv4"].iter().any(|known| kind.eq_ignore_ascii_case(known));
    match properties.get("rest.auth.type").filter(|kind| !is_implemented(kind)) {
        Some(kind) => Err(err!(Config, "rest.auth.type is \"{kind}\", and only oauth2 and sigv4 are implemented")),
        None => Ok(()),
    }
}

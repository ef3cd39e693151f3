//! The catalog in one of Trino's `etc/catalog/*.properties`.

use super::catalog::{Catalog, asks_for_kerberos};
use crate::config::Properties;
use crate::error::{Result, err};

/// Trino's name and ours on each line. The legacy `hive.s3.` is read as `s3.`. A name alone needs no counterpart.
const NAMES: &str = "
    iceberg.catalog.type type
    hive.metastore.uri uri
    hive.metastore.username ugi
    iceberg.hive-catalog.locking-enabled iceberg.engine.hive.lock-enabled
    hive.metastore.glue.region glue.region
    hive.metastore.glue.endpoint-url glue.endpoint
    hive.metastore.glue.catalogid glue.id
    hive.metastore.glue.default-warehouse-dir warehouse
    hive.metastore.glue.aws-access-key glue.access-key-id
    hive.metastore.glue.aws-secret-key glue.secret-access-key
    hive.metastore.glue.iam-role client.assume-role.arn
    hive.metastore.glue.external-id client.assume-role.external-id
    hive.metastore.glue.sts.region client.assume-role.region
    hive.metastore.glue.skip-archive glue.skip-archive
    iceberg.glue.skip-archive glue.skip-archive
    iceberg.rest-catalog.uri uri
    iceberg.rest-catalog.prefix prefix
    iceberg.rest-catalog.warehouse warehouse
    iceberg.rest-catalog.security rest.auth.type
    iceberg.rest-catalog.oauth2.token token
    iceberg.rest-catalog.oauth2.credential credential
    iceberg.rest-catalog.oauth2.scope scope
    iceberg.rest-catalog.oauth2.server-uri oauth2-server-uri
    iceberg.rest-catalog.sigv4-enabled rest.sigv4-enabled
    iceberg.rest-catalog.signing-name rest.signing-name
    iceberg.rest-catalog.vended-credentials-enabled
    iceberg.jdbc-catalog.connection-url uri
    iceberg.jdbc-catalog.connection-user jdbc.user
    iceberg.jdbc-catalog.connection-password jdbc.password
    iceberg.jdbc-catalog.default-warehouse-dir warehouse
    iceberg.jdbc-catalog.driver-class
    iceberg.nessie-catalog.uri uri
    iceberg.nessie-catalog.ref ref
    iceberg.nessie-catalog.default-warehouse-dir warehouse
    iceberg.nessie-catalog.authentication.type authentication.type
    iceberg.nessie-catalog.authentication.token authentication.token
    fs.native-s3.enabled
    fs.native-azure.enabled
    fs.native-gcs.enabled
    fs.hadoop.enabled
    s3.endpoint s3.endpoint
    s3.region s3.region
    s3.path-style-access s3.path-style-access
    s3.aws-access-key s3.access-key-id
    s3.aws-secret-key s3.secret-access-key
    s3.iam-role s3.role-arn
    s3.role-session-name s3.role-session-name
    s3.external-id client.assume-role.external-id
    s3.sse.type s3.sse.type
    s3.sse.kms-key-id s3.sse.key
    s3.sse.customer-key s3.sse.key
    s3.canned-acl s3.acl
    s3.upload-acl-type s3.acl
    s3.storage-class s3.write.storage-class
    azure.access-key adls.account-key
    azure.oauth.tenant-id adls.tenant-id
    azure.oauth.client-id adls.client-id
    azure.oauth.secret adls.client-secret
    gcs.endpoint gcs.service.host";

pub fn catalog(file_stem: &str, mut settings: Properties) -> Result<Catalog> {
    let connector = settings.remove("connector.name").unwrap_or_default().to_lowercase();
    let connector = connector.split([' ', '\t', '=']).next().unwrap_or_default();
    if !["iceberg", "lakehouse"].contains(&connector) {
        return Err(err!(Config, "it is for Trino's connector {connector:?}")
            .hint("Give the catalog file that has connector.name=iceberg."));
    }
    let name = settings.remove("iceberg.jdbc-catalog.catalog-name");
    let mut catalog = Catalog::new(name.as_deref().unwrap_or(file_stem));
    catalog.uses_kerberos = settings.iter().any(|(key, value)| asks_for_kerberos(key, value));
    let is_plain = settings.remove("hive.s3.ssl.enabled").is_some_and(|value| value.eq_ignore_ascii_case("false"));
    if settings.remove("hive.s3.sse.enabled").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
        catalog.set("s3.sse.type", "s3");
    }
    let metastore = settings.remove("hive.metastore").filter(|kind| !kind.eq_ignore_ascii_case("thrift"));

    for (key, value) in &settings {
        let modern = key.replace("hive.s3.", "s3.");
        let mut lines = NAMES.lines().map(|line| line.trim().split_once(' ').unwrap_or((line.trim(), "")));
        match lines.find(|(theirs, _)| *theirs == modern) {
            Some((_, "")) => {}
            Some((_, ours)) => catalog.set(ours, value),
            None if key.contains('.') => catalog.left_out.push(key.clone()),
            // Every name of Trino's has a dot, so this may be the rest of a secret that an editor wrapped.
            None => {}
        }
    }
    if ["", "hive_metastore", "hive"].iter().any(|kind| catalog.is("type", kind)) {
        catalog.set("type", metastore.as_deref().unwrap_or("hive"));
    }
    respell(&mut catalog, is_plain);
    Ok(catalog)
}

/// Where Trino's values are not Iceberg's.
fn respell(catalog: &mut Catalog, is_plain: bool) {
    let endpoint = catalog.get("s3.endpoint").to_owned();
    if !endpoint.is_empty() && !endpoint.contains("://") && !endpoint.starts_with("${") {
        catalog.set("s3.endpoint", &format!("{}://{endpoint}", if is_plain { "http" } else { "https" }));
    }
    if let Some(acl) = catalog.take("s3.acl").filter(|acl| !acl.eq_ignore_ascii_case("none")) {
        catalog.set("s3.acl", &if acl.starts_with("${") { acl } else { acl.to_lowercase().replace('_', "-") });
    }
    if catalog.is("s3.sse.type", "customer") {
        catalog.set("s3.sse.type", "custom");
    }
    // Trino signs for the catalog with the store's region and keys.
    if catalog.is("rest.auth.type", "sigv4") || catalog.is("rest.sigv4-enabled", "true") {
        for name in ["region", "access-key-id", "secret-access-key"] {
            catalog.rename(&format!("s3.{name}"), &format!("client.{name}"));
        }
    }
    if catalog.settings.contains_key("client.assume-role.arn") && !catalog.settings.contains_key("s3.role-arn") {
        catalog.notes.push("Trino assumes this role only for Glue. Icewright also assumes it for S3.");
    }
}

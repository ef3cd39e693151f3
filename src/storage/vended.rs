//! The keys that a REST catalog gives for a table's files. They expire, and the catalog is then asked again.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use serde_json::Value as Json;

use super::{Expiring, Issued, Location};
use crate::config::Properties;
use crate::error::{Context, Result};

const S3_KEYS: [&str; 3] = ["s3.access-key-id", "s3.secret-access-key", "s3.session-token"];
const AZURE_KEYS: [&str; 4] = ["adls.sas-token", "adls.token", "adls.account-key", "adls.auth.shared-key.account.key"];
const GCS_KEYS: [&str; 1] = ["gcs.oauth2.token"];

/// What a catalog adds to the data source's properties, for one table.
#[derive(Clone, Default)]
pub struct Grant {
    pub config: Properties,
    /// For the paths that start with a prefix. The longest prefix wins.
    pub by_prefix: Vec<(String, Properties)>,
}

impl Grant {
    /// Which of `by_prefix` is for this file.
    pub(super) fn prefix_of(&self, location: &Location) -> Option<usize> {
        let covers = |prefix: &str| match Location::parse(prefix) {
            Ok(prefix) => location.starts_with(&prefix),
            Err(_) => location.scheme().starts_with(prefix),
        };
        let matching = self.by_prefix.iter().enumerate().filter(|(_, (prefix, _))| covers(prefix));
        matching.max_by_key(|(_, (prefix, _))| prefix.len()).map(|(index, _)| index)
    }

    pub(super) fn for_file(&self, location: &Location) -> Properties {
        match self.prefix_of(location) {
            Some(index) => overlay(&self.config, &self.by_prefix[index].1),
            None => self.config.clone(),
        }
    }
}

/// Whether a property is one of `keys`, or says when one expires.
fn is_among(name: &str, keys: &[&str]) -> bool {
    keys.iter().any(|key| name.starts_with(key))
}

/// `upper` over `lower`. Where `upper` has keys for a cloud, none of `lower`'s for that cloud remains.
pub(super) fn overlay(lower: &Properties, upper: &Properties) -> Properties {
    let mut merged = lower.clone();
    for keys in [&S3_KEYS[..], &AZURE_KEYS, &GCS_KEYS] {
        if upper.keys().any(|name| is_among(name, keys)) {
            merged.retain(|name, _| !is_among(name, keys));
        }
    }
    merged.extend(upper.clone());
    merged
}

/// The catalog, as the storage of one table sees it.
#[async_trait]
pub trait Vendor: Send + Sync {
    async fn grant(&self) -> Result<Grant>;

    /// Posts a request for a signature, with the catalog's login.
    async fn sign(&self, url: &str, request: &Json) -> Result<Json>;
}

/// The properties of the files under one prefix, kept fresh.
pub(super) struct Vended {
    pub vendor: Arc<dyn Vendor>,
    /// The data source's own.
    base: Properties,
    /// Any of those files.
    location: Location,
    current: Expiring<Properties>,
}

impl Vended {
    pub fn new(vendor: Arc<dyn Vendor>, base: &Properties, grant: &Grant, location: &Location) -> Self {
        let current = Expiring::new(Some(issued(base, grant, location)));
        Self { vendor, base: base.clone(), location: location.clone(), current }
    }

    pub async fn properties(&self) -> Result<Arc<Properties>> {
        let renew = async { Ok(issued(&self.base, &self.vendor.grant().await?, &self.location)) };
        self.current.get(renew).await.context(|| "cannot renew the keys that the catalog gave")
    }

    pub async fn forget(&self, used: &Arc<Properties>) {
        self.current.forget(used).await;
    }
}

impl std::fmt::Debug for Vended {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Vended")
    }
}

fn issued(base: &Properties, grant: &Grant, location: &Location) -> Issued<Properties> {
    let granted = grant.for_file(location);
    let end = |(name, value): (&String, &String)| {
        if name.contains("-expires-at") {
            return SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(value.trim().parse().ok()?));
        }
        // A shared access signature also says so itself.
        let mut signature =
            url::form_urlencoded::parse(value.as_bytes()).filter(|_| name.starts_with("adls.sas-token"));
        Some(chrono::DateTime::parse_from_rfc3339(&signature.find(|(field, _)| field == "se")?.1).ok()?.into())
    };
    Issued { expires_at: granted.iter().filter_map(end).min(), secret: overlay(base, &granted) }
}

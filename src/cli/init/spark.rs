//! The catalogs in a `spark-defaults.conf`.

use std::collections::BTreeSet;

use super::catalog::{Catalog, asks_for_kerberos};
use crate::config::Properties;
use crate::error::{Result, err};

const PREFIX: &str = "spark.sql.catalog.";

/// Hadoop's names after `fs.s3a.`, and ours.
const S3A: &[(&str, &str)] = &[
    ("endpoint", "s3.endpoint"),
    ("endpoint.region", "s3.region"),
    ("access.key", "s3.access-key-id"),
    ("secret.key", "s3.secret-access-key"),
    ("session.token", "s3.session-token"),
    ("path.style.access", "s3.path-style-access"),
    ("assumed.role.arn", "s3.role-arn"),
    ("assumed.role.session.name", "s3.role-session-name"),
];

pub fn catalogs(settings: &Properties) -> Result<Vec<Catalog>> {
    if settings.values().any(|value| value.contains(PREFIX)) {
        return Err(err!(Config, "a setting {PREFIX}* is part of another one's value")
            .hint("Give each setting its own line, with no --conf before it and no backslash after it."));
    }
    let names: BTreeSet<&str> = settings.keys().filter_map(|key| key.strip_prefix(PREFIX)?.split('.').next()).collect();
    let mut catalogs: Vec<Catalog> = names.into_iter().map(|name| catalog(name, settings)).collect();
    let default = settings.get("spark.sql.defaultCatalog").map_or("spark_catalog", String::as_str);
    catalogs.sort_by_key(|catalog| catalog.name != default);
    Ok(catalogs)
}

fn under(prefix: &str, settings: &Properties) -> Properties {
    settings.iter().filter_map(|(key, value)| Some((key.strip_prefix(prefix)?.to_owned(), value.clone()))).collect()
}

fn catalog(name: &str, settings: &Properties) -> Catalog {
    let mut catalog = Catalog::new(name);
    // Hadoop's settings, from the weakest to the strongest.
    let mut hadoop = under("spark.", settings);
    hadoop.extend(under("spark.hadoop.", settings));
    for (key, value) in under(&format!("{PREFIX}{name}."), settings) {
        match key.strip_prefix("hadoop.") {
            Some(key) => drop(hadoop.insert(key.to_owned(), value)),
            None => catalog.set(&key, &value),
        }
    }

    if let Some(class) = catalog.take("catalog-impl") {
        let simple = class.rsplit('.').next().unwrap_or_default().to_lowercase();
        let is_iceberg = class.to_lowercase().starts_with("org.apache.iceberg.");
        catalog.set("type", if is_iceberg { simple.trim_end_matches("catalog") } else { class.as_str() });
    }
    // The class may also be set in a program, and not here.
    let is_iceberg = |class: &str| class.contains("sparkcatalog") || class.contains("sparksessioncatalog");
    if let Some(class) = settings.get(&format!("{PREFIX}{name}")).filter(|class| !is_iceberg(&class.to_lowercase())) {
        catalog.set("type", class);
    }
    let usual = if catalog.get("uri").starts_with("http") { "rest" } else { "hive" };
    catalog.set_default("type", usual);

    if catalog.is("type", "hive") {
        // Amazon EMR puts Glue behind Hive's client.
        if hadoop.get("hive.metastore.client.factory.class").is_some_and(|class| class.contains("Glue")) {
            catalog.set("type", "glue");
        }
        let (key, ours) = match catalog.is("type", "glue") {
            true => ("hive.metastore.glue.catalogid", "glue.id"),
            false => ("hive.metastore.uris", "uri"),
        };
        for (key, ours) in [(key, ours), ("iceberg.engine.hive.lock-enabled", "iceberg.engine.hive.lock-enabled")] {
            if let Some(value) = hadoop.get(key) {
                catalog.set_default(ours, value);
            }
        }
    }
    if catalog.is("type", "hive") || catalog.is("type", "hadoop") {
        catalog.uses_kerberos = hadoop.iter().any(|(key, value)| asks_for_kerberos(key, value));
    }
    add_s3a(&mut catalog, under("fs.s3a.", &hadoop));
    for (key, value) in &hadoop {
        if key.starts_with("dfs.") {
            catalog.set_default(key, value);
        } else if key.starts_with("fs.azure.") || key.starts_with("fs.gs.") || key.starts_with("google.cloud.") {
            catalog.left_out.push(key.clone());
        }
    }
    catalog
}

fn add_s3a(catalog: &mut Catalog, mut s3a: Properties) {
    let is_plain = s3a.remove("connection.ssl.enabled").is_some_and(|value| value.eq_ignore_ascii_case("false"));
    if let Some(endpoint) =
        s3a.get_mut("endpoint").filter(|endpoint| !endpoint.contains("://") && !endpoint.starts_with("${"))
    {
        endpoint.insert_str(0, if is_plain { "http://" } else { "https://" });
    }
    // S3FileIO does not read these, so they may be for another store.
    let has_own_client = catalog.get("io-impl").ends_with("S3FileIO") || catalog.is("type", "glue");
    if has_own_client && !s3a.is_empty() && s3a.get("endpoint") != catalog.settings.get("s3.endpoint") {
        catalog.left_out.push("fs.s3a.*, which has another endpoint than this catalog's S3FileIO".to_owned());
        return;
    }
    if catalog.settings.contains_key("s3.access-key-id") {
        s3a.remove("session.token");
    }
    s3a.remove("impl");
    for (key, value) in s3a {
        match S3A.iter().find(|(theirs, _)| *theirs == key) {
            Some((_, ours)) => catalog.set_default(ours, &value),
            None => catalog.left_out.push(format!("fs.s3a.{key}")),
        }
    }
}

//! The catalogs in a `.pyiceberg.yaml`.

use serde_yaml_ng::{Mapping, Value};

use super::catalog::Catalog;
use crate::error::{Result, err};

/// PyIceberg's names where ours differ.
const NAMES: &[(&str, &str)] = &[
    ("py-catalog-impl", "type"),
    ("auth.type", "rest.auth.type"),
    ("auth.basic.username", "rest.auth.basic.username"),
    ("auth.basic.password", "rest.auth.basic.password"),
    ("auth.oauth2.token_url", "oauth2-server-uri"),
    ("auth.oauth2.scope", "scope"),
    ("s3.sse-kms-key-id", "s3.sse.key"),
];

pub fn catalogs(text: &str) -> Result<Vec<Catalog>> {
    // The parser's own message may quote a secret.
    let file: Mapping = serde_yaml_ng::from_str(text).map_err(|error| {
        let place = error.location().map(|place| format!(" at line {}", place.line())).unwrap_or_default();
        err!(Config, "it is not valid YAML{place}")
            .hint("Indent with spaces and not tabs, give each key once, and quote a value that has punctuation.")
    })?;
    let find = |name: &str| file.iter().find(|(key, _)| scalar(key).eq_ignore_ascii_case(name)).map(|(_, value)| value);
    let entries = find("catalog").and_then(Value::as_mapping).into_iter().flatten();
    let mut catalogs: Vec<Catalog> =
        entries.filter_map(|(name, settings)| Some(catalog(&scalar(name), settings.as_mapping()?))).collect();
    let default = find("default-catalog").map_or("default".to_owned(), scalar);
    catalogs.sort_by_key(|catalog| !catalog.name.eq_ignore_ascii_case(&default));
    Ok(catalogs)
}

fn scalar(value: &Value) -> String {
    match value {
        Value::String(text) => text.trim().to_owned(),
        Value::Number(number) => number.to_string(),
        Value::Bool(switch) => switch.to_string(),
        _ => String::new(),
    }
}

fn flatten(prefix: &str, settings: &Mapping, catalog: &mut Catalog) {
    for (key, value) in settings {
        // Without a space after its colon, a value is part of the key.
        let key = format!("{prefix}{}", scalar(key).split([':', '=']).next().unwrap_or_default());
        match value {
            Value::Mapping(inner) => flatten(&format!("{key}."), inner, catalog),
            _ if scalar(value).is_empty() => catalog.left_out.push(key),
            _ => catalog.set(&key, &scalar(value)),
        }
    }
}

fn catalog(name: &str, settings: &Mapping) -> Catalog {
    let mut catalog = Catalog::new(name);
    flatten("", settings, &mut catalog);
    for (theirs, ours) in NAMES {
        catalog.rename(theirs, ours);
    }
    catalog.join_credential("auth.oauth2.client_id", "auth.oauth2.client_secret");
    if catalog.is("rest.auth.type", "noop") {
        catalog.set("rest.auth.type", "none");
    }
    if catalog.take("s3.force-virtual-addressing").is_some_and(|value| value == "true") {
        catalog.set("s3.path-style-access", "false");
    }
    if let Some(method) = catalog.take("s3.server-side-encryption") {
        catalog.set(
            "s3.sse.type",
            &method.replace("AES256", "s3").replace("aws:kms:dsse", "dsse-kms").replace("aws:", ""),
        );
    }

    let uri = catalog.get("uri").to_owned();
    let (scheme, rest) = uri.split_once("://").unwrap_or_default();
    // SQLAlchemy names a driver after a plus, and starts a file's path after the third slash.
    let scheme = scheme.split('+').next().unwrap_or_default().to_lowercase();
    match scheme.as_str() {
        "sqlite" => {
            let path = rest.strip_prefix('/').unwrap_or(":memory:");
            if !path.starts_with('/') {
                catalog.notes.push("The path in `uri` starts from the folder in which Icewright runs.");
            }
            catalog.set("uri", &format!("sqlite://{path}"));
        }
        "postgresql" => catalog.set("uri", &format!("postgresql://{rest}")),
        _ => {}
    }
    match scheme.as_str() {
        "" => {}
        "http" | "https" => catalog.set_default("type", "rest"),
        "thrift" => catalog.set_default("type", "hive"),
        _ => catalog.set_default("type", "sql"),
    }
    catalog
}

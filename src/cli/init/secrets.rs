//! Environment variables in the place of secrets.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::catalog::comment;

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the patterns are constants")
}

/// `${NAME}`, as Spark, Trino, Hadoop or a template spells it.
static REFERENCE: LazyLock<Regex> = LazyLock::new(|| pattern(r"\$\{(?:(?i:env)[:.])?([A-Za-z0-9_]+)\}"));
/// A secret in a URI's query, or in a connection string.
static PARAMETER: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i)(?:pass|pwd|secret|token|credential|key|sig)[a-z_.-]*\s*=([^&]+)"));
/// A password before the host. People leave `@` and `/` in it unescaped, so it runs to the last `@`.
static USER_INFO: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?s)://[^:/?]*:(.+)@|https?://([^:/?]+)@"));
/// What looks like such a password in `host:5432/db?user=ann@server`.
static PORT_AND_QUERY: LazyLock<Regex> = LazyLock::new(|| pattern(r"^[0-9]+/[^?@]*\?[A-Za-z_]+="));

pub fn is_secret(key: &str) -> bool {
    let words = ["password", "secret", "token", "credential", "key", "md5", "connection-string"];
    key.starts_with("header.") || (words.iter().any(|word| key.contains(word)) && !key.ends_with(".account.name"))
}

fn secret_parts(value: &str) -> Vec<Range<usize>> {
    let user_info = USER_INFO.captures(value).and_then(|found| found.get(1).or(found.get(2)));
    let password = user_info.filter(|part| !PORT_AND_QUERY.is_match(part.as_str()));
    let parts = password.into_iter().chain(PARAMETER.captures_iter(value).filter_map(|found| found.get(1)));
    parts.filter(|part| !REFERENCE.replace_all(part.as_str(), "").is_empty()).map(|part| part.range()).collect()
}

/// Each variable that the config needs, and what it stands for.
#[derive(Default)]
pub struct Variables(BTreeMap<String, String>);

impl Variables {
    /// The value as our config may show it.
    pub fn hide(&mut self, catalog: &str, key: &str, value: &str) -> String {
        let mut value = REFERENCE.replace_all(value, |found: &Captures| format!("${{{}}}", &found[1])).into_owned();
        let literal = REFERENCE.replace_all(&value, "").into_owned();
        let parts = secret_parts(&value);
        let is_all_secret = is_secret(key) && !["", ":", "Bearer "].contains(&literal.as_str());
        // Our config knows no other kind of reference. Where one secret ends and a second starts is unsure.
        if is_all_secret || literal.contains("${") || parts.len() > 1 {
            return self.add(catalog, key, "");
        }
        for part in parts {
            value.replace_range(part, &self.add(catalog, &format!("{key} password"), ", spelled as in a URI"));
        }
        for found in REFERENCE.captures_iter(&value) {
            self.0.entry(found[1].to_owned()).or_insert("as for the other engine".to_owned());
        }
        value
    }

    /// A reference to a new variable.
    pub fn add(&mut self, catalog: &str, key: &str, remark: &str) -> String {
        let mut name = format!("{catalog}_{key}").replace(|c: char| !c.is_ascii_alphanumeric(), "_").to_uppercase();
        if name.starts_with(|c: char| c.is_ascii_digit()) {
            name.insert(0, '_');
        }
        while self.0.contains_key(&name) {
            name += "_2";
        }
        self.0.insert(name.clone(), format!("the {key} of {catalog}{remark}"));
        format!("${{{name}}}")
    }

    pub fn instructions(&self) -> String {
        let heading = (!self.0.is_empty()).then(|| comment("First set these environment variables:"));
        let lines = self.0.iter().map(|(name, meaning)| comment(&format!("  {name}: {meaning}")));
        heading.into_iter().chain(lines).collect()
    }
}

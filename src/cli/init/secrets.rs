//! Environment variables in the place of secrets.

use std::collections::BTreeMap;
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

/// Each variable that the config needs, and what it stands for.
#[derive(Default)]
pub struct Variables(BTreeMap<String, String>);

impl Variables {
    /// The value as our config may show it.
    pub fn hide(&mut self, catalog: &str, key: &str, value: &str) -> String {
        let literal = REFERENCE.replace_all(value, "");
        // Our config knows no other kind of reference, and cannot escape one.
        if literal.contains("${") || (is_secret(key) && !["", ":", "Bearer "].contains(&&*literal)) {
            return self.add(catalog, key, "");
        }
        for found in REFERENCE.captures_iter(value) {
            self.0.entry(found[1].to_owned()).or_insert("as for the other engine".to_owned());
        }
        let value = REFERENCE.replace_all(value, |found: &Captures| format!("${{{}}}", &found[1]));
        let value = self.hide_part(&USER_INFO, catalog, key, &value);
        self.hide_part(&PARAMETER, catalog, key, &value)
    }

    fn hide_part(&mut self, secret: &Regex, catalog: &str, key: &str, value: &str) -> String {
        let replace = |found: &Captures| {
            let whole = &found[0];
            let Some(part) = found.get(1).or(found.get(2)).map(|part| part.as_str()) else { return whole.to_owned() };
            if REFERENCE.replace_all(part, "").is_empty() || PORT_AND_QUERY.is_match(part) {
                return whole.to_owned();
            }
            let (before, after) = whole.rsplit_once(part).unwrap_or_default();
            let variable = self.add(catalog, &format!("{key} password"), ", spelled as in a URI");
            format!("{before}{variable}{after}")
        };
        secret.replace_all(value, replace).into_owned()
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

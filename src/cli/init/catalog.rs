//! A catalog in Iceberg Java's terms, and the `[[data_source]]` that it becomes.

use super::secrets::{Variables, is_secret};
use crate::config::{Properties, check_property, is_tuning};
use crate::error::{Result, err};

#[derive(Default)]
pub struct Catalog {
    pub name: String,
    /// With `type`, `uri` and `warehouse`.
    pub settings: Properties,
    /// The file's keys that have no counterpart. Their values may be secrets, so they are not kept.
    pub left_out: Vec<String>,
    pub notes: Vec<&'static str>,
    pub uses_kerberos: bool,
}

impl Catalog {
    pub fn new(name: &str) -> Self {
        Self { name: name.to_owned(), ..Self::default() }
    }

    pub fn get(&self, key: &str) -> &str {
        self.settings.get(key).map_or("", String::as_str)
    }

    pub fn is(&self, key: &str, value: &str) -> bool {
        self.get(key).eq_ignore_ascii_case(value)
    }

    pub fn set(&mut self, key: &str, value: &str) {
        // Only the names of headers, tags, HDFS name services and JDBC settings keep their case.
        let is_named =
            ["header.", "dfs.", "jdbc."].iter().any(|start| key.starts_with(start)) || key.contains(".tags.");
        let key = if is_named { key.to_owned() } else { key.to_lowercase() };
        let is_switch = value.eq_ignore_ascii_case("true") || value.eq_ignore_ascii_case("false");
        self.settings.insert(key, if is_switch { value.to_lowercase() } else { value.to_owned() });
    }

    pub fn set_default(&mut self, key: &str, value: &str) {
        if !self.settings.contains_key(key) {
            self.set(key, value);
        }
    }

    pub fn take(&mut self, key: &str) -> Option<String> {
        self.settings.remove(key)
    }

    pub fn rename(&mut self, from: &str, to: &str) {
        if let Some(value) = self.take(from) {
            self.set_default(to, &value);
        }
    }

    /// Iceberg has one property for an OAuth2 client's id and secret.
    pub fn join_credential(&mut self, id: &str, secret: &str) {
        if let Some(secret) = self.take(secret) {
            let id = self.take(id).unwrap_or_default();
            self.set("credential", &format!("{id}:{secret}"));
        }
    }

    pub fn into_source(mut self, variables: &mut Variables) -> Result<String> {
        let has_comment = |value: &str| value.contains(" #") || value.contains("\t#");
        if let Some((key, _)) = self.settings.iter().find(|(key, value)| has_comment(value) && !is_secret(key)) {
            return Err(err!(Config, "{key:?} is followed by a comment, which needs a line of its own"));
        }
        let kind = self.settle_type()?;
        if self.uses_kerberos || self.settings.iter().any(|(key, value)| asks_for_kerberos(key, value)) {
            self.notes.push("This catalog uses Kerberos, which Icewright does not support. It cannot log in there.");
        }
        let name = &self.name;
        let mut fields = vec![("catalog", variables.hide(name, "catalog", name)), ("type", kind.to_owned())];
        for key in ["uri", "warehouse"] {
            let is_needed =
                (key == "uri" && !["glue", "hadoop"].contains(&kind)) || (key, kind) == ("warehouse", "hadoop");
            match self.settings.remove(key) {
                Some(value) if is_needed || key == "warehouse" => fields.push((key, variables.hide(name, key, &value))),
                None if is_needed => fields.push((key, variables.add(name, key, ", which the file does not give"))),
                _ => {}
            }
        }
        let mut properties = toml::Table::new();
        for (key, value) in &self.settings {
            // Icewright sends this header itself.
            if is_tuning(key) || key.eq_ignore_ascii_case("header.x-iceberg-access-delegation") {
                continue;
            }
            let fits_type = kind == "sql" || !key.starts_with("jdbc.");
            if fits_type && check_property(key, value).is_ok() && !asks_for_kerberos(key, value) {
                properties.insert(key.clone(), toml::Value::String(variables.hide(name, key, value)));
            } else {
                self.left_out.push(key.clone());
            }
        }

        let mut text = "[[data_source]]\n".to_owned();
        text.extend(self.notes.iter().map(|note| comment(note)));
        text.extend(self.left_out.iter().map(|key| comment(&format!("Not carried over: {key}"))));
        text.extend(fields.into_iter().map(|(key, value)| format!("{key} = {}\n", toml::Value::String(value))));
        if !properties.is_empty() {
            text += &format!("\n[data_source.properties]\n{properties}");
        }
        Ok(text)
    }

    /// Our name for the catalog's type. A catalog that we reach by its REST endpoint gets that endpoint's settings.
    fn settle_type(&mut self) -> Result<&'static str> {
        let given = self.take("type").unwrap_or_default();
        match given.to_lowercase().as_str() {
            "hive" => Ok("hive"),
            "glue" => Ok("glue"),
            "hadoop" => Ok("hadoop"),
            "rest" => Ok("rest"),
            "nessie" => {
                self.nessie_by_rest();
                Ok("rest")
            }
            "jdbc" | "sql" => {
                let uri = self.get("uri").trim_start_matches("jdbc:");
                let is_known = ["postgres", "sqlite:", "${"].iter().any(|start| uri.starts_with(start));
                if !(is_known || uri.is_empty()) || uri.contains(":memory:") {
                    return Err(err!(Config, "its database is neither PostgreSQL nor a SQLite file"));
                }
                self.notes.push("`catalog` must stay the name that the writers store in the database's rows.");
                Ok("sql")
            }
            "" => Err(err!(Config, "it has no type, and no uri that tells one")),
            _ => {
                let word = given.split([' ', '\t', '=']).next().unwrap_or_default();
                Err(err!(Config, "its type, {word}, is none of Iceberg's hive, glue, hadoop, jdbc, rest and nessie"))
            }
        }
    }

    fn nessie_by_rest(&mut self) {
        self.notes
            .push("Nessie is reached by its Iceberg REST endpoint, /iceberg, which needs a warehouse on the server.");
        if let Some((server, _)) = self.get("uri").rsplit_once("/api/v") {
            let uri = format!("{server}/iceberg");
            self.set("uri", &uri);
        }
        let reference = self.take("ref").unwrap_or("main".to_owned());
        self.set("prefix", &reference.replace('/', "%2F"));
        self.rename("authentication.token", "token");
        self.rename("authentication.oauth2.token-endpoint", "oauth2-server-uri");
        self.rename("authentication.oauth2.client-scopes", "scope");
        self.join_credential("authentication.oauth2.client-id", "authentication.oauth2.client-secret");
        if ["none", "bearer", "oauth2"].iter().any(|kind| self.is("authentication.type", kind)) {
            self.take("authentication.type");
        }
        // Over REST it would choose among the server's warehouses, and an unknown one is an error.
        if self.take("warehouse").is_some() {
            self.left_out.push("warehouse".to_owned());
        }
    }
}

pub fn asks_for_kerberos(key: &str, value: &str) -> bool {
    let ends_in = |ends: &[&str]| ends.iter().any(|end| key.ends_with(end));
    ends_in(&[".principal", ".keytab", ".kerberos_ticket"])
        || (ends_in(&["sasl.enabled", "kerberos-authentication"]) && !value.eq_ignore_ascii_case("false"))
        || (key.contains("authentication") && value.eq_ignore_ascii_case("kerberos"))
}

/// One line, whatever the text holds.
pub fn comment(text: &str) -> String {
    format!("# {}\n", text.replace(char::is_control, " "))
}

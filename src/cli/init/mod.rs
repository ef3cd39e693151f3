//! `icewright init`: a config for the catalogs that another engine's file describes.

mod catalog;
mod pyiceberg;
mod secrets;
mod spark;
mod trino;

use std::collections::HashSet;
use std::path::Path;

use java_properties::{LineContent, PropertiesIter};

use self::catalog::{Catalog, comment};
use self::secrets::Variables;
use crate::config::Properties;
use crate::error::{Context, Result, err};

const INPUTS: &str = "Give a spark-defaults.conf, a Trino catalog's .properties file or a .pyiceberg.yaml.";

pub fn run(file: &Path) -> Result<()> {
    let config = read(file).and_then(config).context(|| file.display().to_string())?;
    print!("{config}");
    Ok(())
}

/// The file's catalogs, with its default one first. People rename these files, so the content tells the kind.
fn read(file: &Path) -> Result<Vec<Catalog>> {
    let bytes = std::fs::read(file)?;
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    if is_malformed {
        return Err(err!(Config, "the file is not UTF-8 text").hint("Save it as UTF-8."));
    }
    if text.lines().any(|line| line.trim_start().to_lowercase().starts_with("catalog:")) {
        return pyiceberg::catalogs(&text);
    }
    let settings = java_properties(&text)?;
    if settings.contains_key("connector.name") {
        let name = file.file_stem().unwrap_or_default().to_string_lossy();
        return Ok(vec![trino::catalog(&name, settings)?]);
    }
    spark::catalogs(&settings)
}

fn java_properties(text: &str) -> Result<Properties> {
    let mut settings = Properties::new();
    for line in PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8) {
        match line.map(|line| line.consume_content()) {
            Ok(LineContent::KVPair(key, value)) => drop(settings.insert(key, value.trim().to_owned())),
            Ok(LineContent::Comment(_)) => {}
            Err(error) => {
                // Unlike Java, the parser also looks for escapes in comments, where C:\users is none.
                let number = error.line_number().unwrap_or(1);
                let line = text.lines().nth(number.saturating_sub(1)).unwrap_or_default();
                if !line.trim_start().starts_with(['#', '!']) {
                    return Err(err!(Config, "line {number} has a backslash that starts no valid escape")
                        .hint("Write a backslash twice."));
                }
            }
        }
    }
    settings.retain(|_, value| !value.is_empty());
    Ok(settings)
}

fn config(catalogs: Vec<Catalog>) -> Result<String> {
    let mut variables = Variables::default();
    let mut names = HashSet::new();
    let mut sources = String::new();
    let mut refusals = Vec::new();
    for catalog in catalogs {
        let name = catalog.name.clone();
        let source = match names.contains(&name.to_lowercase()) {
            true => Err(err!(Config, "another catalog has the same name in other letter case")),
            false => catalog.into_source(&mut variables),
        };
        match source {
            Ok(source) => {
                names.insert(name.to_lowercase());
                sources += &format!("\n{source}");
            }
            Err(cause) => refusals.push(format!("the catalog {name:?} is left out: {cause}")),
        }
    }
    if sources.is_empty() {
        let cause = if refusals.is_empty() { "it describes no Iceberg catalog".into() } else { refusals.join("; ") };
        return Err(err!(Config, "{cause}").hint(INPUTS));
    }
    let mut config = comment("Save this as icewright.toml, and run: icewright check --config icewright.toml");
    config += &variables.instructions();
    config.extend(refusals.iter().map(|refusal| comment(&format!("Note that {refusal}."))));
    Ok(config + &sources)
}

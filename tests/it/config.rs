//! The config file.

use crate::binary::{Finished, Sandbox};

const SOURCE: &str =
    "[[data_source]]\ndatabase = 'd'\nname = 'n'\ncatalog = 'c'\ntype = 'sql'\nuri = 'sqlite://c.db?mode=rwc'\n";

fn call_with(config: impl AsRef<[u8]>, arguments: &str) -> Finished {
    let sandbox = Sandbox::new();
    sandbox.write("icewright.toml", config);
    let call = format!("CALL OPTIMIZE_LAKEHOUSE_ACCELERATOR_CACHE_TABLES({arguments})");
    sandbox.run(&["run", "--config", "icewright.toml", "-c", &call])
}

#[test]
fn a_file_saved_on_windows_works_like_a_clean_one() {
    let config = format!("\u{feff}\n{SOURCE}\n\n").replace('\n', "\r\n").replace("'sql'", "'SQL'");
    let call = call_with(config, "'D', 'N'");
    assert_eq!(call.code, Some(0), "{}", call.stderr);
    assert!(call.stderr.contains("no table of c matches the control_tables [*.vdb_cache_*]"), "{}", call.stderr);
}

#[test]
fn the_embedded_source_stays_unless_it_is_replaced_or_turned_off() {
    assert_eq!(call_with(SOURCE, "").code, Some(0));
    for config in [format!("embedded = false\n{SOURCE}"), SOURCE.replace("'c'", "'lake'")] {
        let call = call_with(config, "");
        assert!(call.stderr.contains("admin_denodo_mpp.embedded_mpp does not exist"), "{}", call.stderr);
    }
}

#[test]
fn a_mistake_is_named() {
    for (config, cause) in [
        ("lisen = 'x'".to_owned(), "unknown field `lisen`"),
        ("Listen = 'x'".to_owned(), "unknown field `Listen`"),
        ("\nlisten = ".to_owned(), "line 2"),
        ("listen = '${NO_SUCH_VARIABLE}'".to_owned(), "NO_SUCH_VARIABLE is not set"),
        ("embedded = false".to_owned(), "there is no data source"),
        (format!("{SOURCE}readonly = true"), "unknown field `readonly`"),
        (format!("{SOURCE}shortcuts = ['[']"), "shortcuts"),
        (SOURCE.replace("'sql'", "'dynamodb'"), "\"dynamodb\" is not sql"),
        (SOURCE.replace("'sql'", "'hive'"), "thrift://HOST:PORT"),
        (SOURCE.replace("'sql'", "'glue'"), "Glue has no uri"),
        (SOURCE.replace("catalog = 'c'", ""), "missing field `catalog`"),
        (SOURCE.repeat(2), "two data sources have the catalog \"c\""),
    ] {
        let call = call_with(&config, "");
        assert!(call.code == Some(1) && call.stderr.contains(cause), "{config}: {}", call.stderr);
    }
    assert!(call_with(b"\xff\xfel\0", "").stderr.contains("UTF-8"));
}

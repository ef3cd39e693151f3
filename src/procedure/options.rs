//! The `options` of Spark's `rewrite_data_files`.

use std::collections::BTreeMap;
use std::num::{NonZeroU64, NonZeroUsize};
use std::str::FromStr;

use crate::error::{Result, err};
use crate::maintenance::compact::Options;

const DEFAULT_MAX_COMMITS: usize = 10;
const KNOWN: [&str; 11] = [
    "target-file-size-bytes",
    "min-file-size-bytes",
    "max-file-size-bytes",
    "min-input-files",
    "rewrite-all",
    "max-file-group-size-bytes",
    "delete-file-threshold",
    "delete-ratio-threshold",
    "partial-progress.enabled",
    "partial-progress.max-commits",
    "recode",
];
/// These only tune Spark, or ask for what always happens.
const WITHOUT_EFFECT: [&str; 5] = [
    "max-concurrent-file-group-rewrites",
    "partial-progress.max-failed-commits",
    "remove-dangling-deletes",
    "rewrite-job-order",
    "use-starting-sequence-number",
];
const UNSUPPORTED: [&str; 3] = ["max-files-to-rewrite", "output-spec-id", "verify"];

pub fn compaction(given: &BTreeMap<String, String>) -> Result<Options> {
    let given = Given(given.iter().map(|(key, value)| (key.trim().to_lowercase(), value)).collect());
    for key in given.0.keys().map(String::as_str) {
        if UNSUPPORTED.contains(&key) {
            return Err(err!(Unsupported, "the option {key} is not supported"));
        }
        if !KNOWN.contains(&key) && !WITHOUT_EFFECT.contains(&key) {
            return Err(
                err!(BadValue, "there is no option \"{key}\"").suggest(key, KNOWN.iter().chain(&WITHOUT_EFFECT))
            );
        }
    }
    let default = Options::default();
    let max_commits = given.get("partial-progress.max-commits")?.map_or(DEFAULT_MAX_COMMITS, NonZeroUsize::get);
    let delete_ratio_threshold = given.get("delete-ratio-threshold")?.unwrap_or(default.delete_ratio_threshold);
    if !(delete_ratio_threshold > 0.0 && delete_ratio_threshold <= 1.0) {
        return Err(err!(BadValue, "delete-ratio-threshold must be above 0 and at most 1"));
    }
    Ok(Options {
        target_bytes: given.get("target-file-size-bytes")?.map(NonZeroU64::get),
        min_bytes: given.get("min-file-size-bytes")?,
        max_bytes: given.get("max-file-size-bytes")?,
        min_input_files: given.get("min-input-files")?.map_or(default.min_input_files, NonZeroUsize::get),
        max_group_bytes: given.get("max-file-group-size-bytes")?.map_or(default.max_group_bytes, NonZeroU64::get),
        delete_file_threshold: given.get("delete-file-threshold")?.unwrap_or(default.delete_file_threshold),
        delete_ratio_threshold,
        rewrite_all: given.get("rewrite-all")?.unwrap_or(false),
        max_commits: if given.get("partial-progress.enabled")?.unwrap_or(false) { max_commits } else { 1 },
        may_splice: !given.get("recode")?.unwrap_or(false),
        ..default
    })
}

struct Given<'a>(BTreeMap<String, &'a String>);

impl Given<'_> {
    fn get<T: FromStr>(&self, key: &str) -> Result<Option<T>> {
        let parse = |text: &&String| {
            text.trim().to_lowercase().parse().map_err(|_| err!(BadValue, "{key} has the invalid value \"{text}\""))
        };
        self.0.get(key).map(parse).transpose()
    }
}

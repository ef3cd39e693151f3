//! Keys that object_store cannot spell: `a//b`, and the folder marker `a/`.
//!
//! Between [`super::Storage`] and the wire, a character that Unicode never assigns stands for each empty segment.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};

pub const EMPTY: &str = "\u{fdd0}";
const EMPTY_IN_URL: &str = "%EF%B7%90";

/// A file's key or a folder's prefix, in a listing from S3, GCS or Azure.
static LISTED: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"((<Key>|<Blob>\s*<Name>)|<CommonPrefixes>\s*<Prefix>|<BlobPrefix>\s*<Name>)([^<]*)").expect("valid")
});
/// What no request can name: a segment that a URL resolves, or a control character, plain or as XML escapes it.
static UNADDRESSABLE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i)(^|/)\.\.?(/|$)|[\x00-\x1f\x7f\u{fdd0}]|&#(x0*(1?[0-9a-f]|7f)|0*([12]?[0-9]|3[01]|127));")
        .expect("valid")
});

pub fn escape(key: &str) -> String {
    key.split('/').map(|segment| if segment.is_empty() { EMPTY } else { segment }).collect::<Vec<_>>().join("/")
}

pub fn unescape(key: &str) -> String {
    key.replace(EMPTY, "")
}

/// None if it has nothing to unescape.
pub fn unescape_url(url: &str) -> Option<String> {
    url.contains(EMPTY_IN_URL).then(|| url.replace(EMPTY_IN_URL, ""))
}

/// Whether a listed key is no file: a console, Hadoop or EMR has made it to stand for a folder.
pub fn is_marker(escaped: &str) -> bool {
    escaped.ends_with(EMPTY) || escaped.ends_with("_$folder$")
}

/// A key that cannot be addressed becomes a marker, so that it is skipped, and does not fail the listing.
pub fn escape_listing(xml: &str) -> Cow<'_, str> {
    LISTED.replace_all(xml, |found: &Captures| {
        let is_file = found.get(2).is_some();
        let key = if is_file { &found[3] } else { found[3].strip_suffix('/').unwrap_or(&found[3]) };
        let key = if UNADDRESSABLE.is_match(key) { EMPTY.to_owned() } else { escape(key) };
        format!("{}{key}{}", &found[1], if is_file { "" } else { "/" })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_listed_key_is_a_valid_path_and_only_files_are_no_markers() {
        let listed =
            |key: &str| escape_listing(&format!("<Key>{key}</Key>")).replace("</Key>", "").replace("<Key>", "");
        for key in ["a/b", "a//b", "/a///b", "a/.b", "a&#39;b"] {
            let path = object_store::path::Path::parse(listed(key)).unwrap();
            assert!(!is_marker(path.as_ref()));
            assert_eq!(unescape(path.as_ref()), key);
        }
        for key in ["a/", "a//", "a_$folder$", "a/../b", "a/./b", "a&#x9;b", "a\nb", "a\u{fdd0}b"] {
            assert!(is_marker(object_store::path::Path::parse(listed(key)).unwrap().as_ref()), "{key}");
        }
    }
}

//! The little that must be known of an address.

use ureq::http::Uri;

/// The scheme, host and port of an HTTP or HTTPS address.
pub(super) fn origin(url: &str) -> Option<String> {
    let uri: Uri = url.parse().ok()?;
    let scheme = uri.scheme_str().filter(|scheme| ["http", "https"].contains(scheme))?;
    Some(format!("{scheme}://{}", uri.authority()?))
}

/// Where `location` leads from `from`, unless that is nowhere or gives up encryption.
pub(super) fn redirect(from: &str, location: &str) -> Option<String> {
    let to = if location.starts_with("//") {
        format!("{}:{location}", from.split_once(':')?.0)
    } else if location.starts_with('/') {
        origin(from)? + location
    } else {
        location.into()
    };
    (origin(&to)?.starts_with("https:") || origin(from)?.starts_with("http:")).then_some(to)
}

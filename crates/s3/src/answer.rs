//! Reading S3's XML: a listing, or an error.

use std::time::Duration;

use couchdb::http::{Response, web_page};
use journal::ports::{Object, Page};
use replicator::RemoteError;
use roxmltree::{Document, Node};

const ERROR_BYTES: usize = 64 << 10;
const MESSAGE_CHARS: usize = 200;

/// An unsuccessful answer.
pub(crate) struct Refusal {
    status: u16,
    retry_after: Option<Duration>,
    /// Empty if the answer is not S3's.
    code: String,
    message: String,
}

impl Refusal {
    pub async fn read(response: Response) -> Self {
        let (status, retry_after) = (response.status.as_u16(), response.retry_after());
        let body = response.bytes(ERROR_BYTES).await.unwrap_or_default();
        let error = parse(&body, "Error");
        let field = |name| {
            let text = error.as_ref().and_then(|error| child_text(error.root_element(), name));
            text.unwrap_or_default().chars().take(MESSAGE_CHARS).collect()
        };
        Self { status, retry_after, code: field("Code"), message: field("Message") }
    }

    /// A bare 404 may be a proxy's, and must not pass for a missing salt.
    pub fn is_missing_key(&self) -> bool {
        self.status == 404 && self.code == "NoSuchKey"
    }

    /// AWS answers 409 to a race, and Backblaze 501 to any condition.
    pub fn is_about_the_condition(&self) -> bool {
        matches!(self.status, 409 | 412 | 501) || self.code == "NotImplemented" || self.is_missing_key()
    }
}

impl From<Refusal> for RemoteError {
    fn from(Refusal { status, retry_after, code, message }: Refusal) -> Self {
        let reason = format!("{message} ({code})");
        match (status, code.as_str()) {
            (408 | 429 | 500 | 502..=504 | 520..=530, _) | (_, "RequestTimeout" | "BadDigest") => {
                Self::Busy { status, retry_after }
            }
            (_, "NoSuchBucket") => Self::Bucket(
                "the server has no such bucket; check its name, or create it at the provider".to_owned(),
            ),
            (413, _) | (_, "EntityTooLarge") => Self::Bucket(
                "the server or a proxy refuses a pack for its size; let requests of 10 MB through".to_owned(),
            ),
            (403, "") => Self::Intercepted("HTTP 403".to_owned()),
            (401 | 407, "") => Self::Denied(format!("HTTP {status} from a proxy in front of the bucket")),
            (_, "") => Self::Bucket(format!("the answer is not S3's: HTTP {status}; check the endpoint")),
            (401 | 403, _) => Self::Denied(format!(
                "check the access key and the secret key, and use `clone --pull-only` if they may only read: {reason}"
            )),
            (
                _,
                "PermanentRedirect" | "AuthorizationHeaderMalformed" | "AuthorizationQueryParametersError",
            ) => Self::Bucket(format!("check the bucket's region and endpoint: {reason}")),
            _ => Self::Protocol(format!("HTTP {status}: {reason}")),
        }
    }
}

/// A login page that answers a write with 200 has stored nothing.
pub(crate) fn confirmation(body: &[u8]) -> Result<(), RemoteError> {
    if body.trim_ascii().is_empty() { Ok(()) } else { Err(web_page()) }
}

pub(crate) fn page(body: &[u8], prefix: &str) -> Result<Page, RemoteError> {
    let unusable =
        |what: &str| RemoteError::Bucket(format!("the answer is not S3's: {what}; check the endpoint"));
    let listing = parse(body, "ListBucketResult").ok_or_else(|| unusable("it is no listing of a bucket"))?;
    let root = listing.root_element();
    let object = |entry: Node| {
        let modified = child_text(entry, "LastModified")?.parse::<jiff::Timestamp>().ok()?;
        Some(Object {
            name: child_text(entry, "Key")?.strip_prefix(prefix)?.to_owned(),
            etag: bare_etag(child_text(entry, "ETag").unwrap_or_default()),
            size: child_text(entry, "Size")?.parse().ok()?,
            modified: modified.as_millisecond(),
        })
    };
    let objects: Option<_> =
        root.children().filter(|node| node.has_tag_name("Contents")).map(object).collect();
    let next = match child_text(root, "IsTruncated") {
        Some("true") => Some(
            child_text(root, "NextContinuationToken").ok_or_else(|| unusable("its listing is cut off"))?,
        ),
        _ => None,
    };
    Ok(Page {
        objects: objects.ok_or_else(|| unusable("its listing is malformed"))?,
        next: next.map(str::to_owned),
    })
}

/// A proxy that compresses marks an ETag as weak, and a condition on a weak one never holds.
pub(crate) fn bare_etag(etag: &str) -> String {
    etag.trim_start_matches("W/").trim_matches('"').to_owned()
}

fn parse<'a>(body: &'a [u8], root: &str) -> Option<Document<'a>> {
    let document = Document::parse(std::str::from_utf8(body).ok()?.trim_start()).ok()?;
    document.root_element().has_tag_name(root).then_some(document)
}

fn child_text<'a>(parent: Node<'a, '_>, name: &str) -> Option<&'a str> {
    parent.children().find(|child| child.has_tag_name(name))?.text()
}

use std::borrow::Cow;
use std::time::Duration;

use datastructure::DocId;

use crate::ports::BoxError;

/// Why a fetch stopped. It never holds a row or any other content.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    /// Where it happened.
    pub stage: Stage,
    /// Whether another attempt from the last checkpoint may succeed.
    pub retryable: bool,
    /// What happened.
    pub message: Cow<'static, str>,
    /// The HTTP status, if that was the fault.
    pub status: Option<u16>,
    /// How long the server asked to be left alone.
    pub retry_after: Option<Duration>,
    /// The document at fault.
    pub document: Option<DocId>,
    /// The collaborator's error.
    pub source: Option<BoxError>,
}

/// The part of a fetch that failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// The connection, or a server in passing trouble.
    Transport,
    /// The credentials or their rights.
    Authentication,
    /// A response that no healthy CouchDB sends.
    Protocol,
    /// The decoder.
    Decryption,
    /// The local database.
    Storage,
}

impl Failure {
    /// A failure that another attempt would repeat.
    pub fn terminal(stage: Stage, message: impl Into<Cow<'static, str>>) -> Self {
        let message = message.into();
        Self {
            stage,
            retryable: false,
            message,
            status: None,
            retry_after: None,
            document: None,
            source: None,
        }
    }

    /// A transport failure that is known to pass.
    pub fn transient(message: impl Into<Cow<'static, str>>) -> Self {
        Self { retryable: true, ..Self::terminal(Stage::Transport, message) }
    }

    /// Classifies an HTTP status other than 200.
    pub fn from_status(status: u16, retry_after: Option<Duration>) -> Self {
        let message = format!("the server answered with HTTP {status}");
        let failure = match status {
            401 | 403 => Self::terminal(Stage::Authentication, message),
            // 520 to 524 and 530 are how Cloudflare reports an origin or a tunnel that is down.
            408 | 429 | 500 | 502..=504 | 520..=524 | 530 => Self::transient(message),
            _ => Self::terminal(Stage::Protocol, message),
        };
        Self { status: Some(status), retry_after, ..failure }
    }

    /// Attaches the error behind it.
    pub fn caused_by(self, source: impl Into<BoxError>) -> Self {
        Self { source: Some(source.into()), ..self }
    }

    /// Names a document. The id is the server's text, so it is quoted with its control characters escaped.
    pub(crate) fn about(self, id: DocId) -> Self {
        Self { message: format!("{} {:?}", self.message, id.as_str()).into(), document: Some(id), ..self }
    }

    /// serde's message can quote a value, so only its position is kept.
    pub(crate) fn malformed(what: &str, error: &serde_json::Error) -> Self {
        Self::terminal(
            Stage::Protocol,
            format!("the changes feed has a malformed {what} (column {})", error.column()),
        )
    }
}

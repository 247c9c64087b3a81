use std::borrow::Cow;
use std::fmt::Display;
use std::io;

use datastructure::DocId;
use hyper::StatusCode;
use hyper::header::{HeaderValue, WWW_AUTHENTICATE};
use jiter::{JiterError, JiterErrorType, JsonErrorType};
use local_store::StoreError;
use serde_json::json;

use super::reply::{self, Reply};

pub type Result<T, E = Refusal> = std::result::Result<T, E>;

pub const CHALLENGE: &str = r#"Basic realm="livesync""#;
const DAMAGED: &str = "damaged";

/// An error as CouchDB reports it. Clients act on the status and on `error`; `reason` is mostly for people.
#[derive(Debug, thiserror::Error)]
#[error("{error}: {reason}")]
pub struct Refusal {
    pub status: StatusCode,
    pub error: &'static str,
    pub reason: Cow<'static, str>,
}

impl Refusal {
    pub fn new(status: StatusCode, error: &'static str, reason: impl Into<Cow<'static, str>>) -> Self {
        Self { status, error, reason: reason.into() }
    }

    pub fn bad_request(reason: impl Into<Cow<'static, str>>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "bad_request", reason)
    }

    pub fn unauthorized(reason: &'static str) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "unauthorized", reason)
    }

    pub fn forbidden(reason: &'static str) -> Self {
        Self::new(StatusCode::FORBIDDEN, "forbidden", reason)
    }

    /// Clients tell the kinds of 404 apart by their reason.
    pub fn not_found(reason: &'static str) -> Self {
        Self::new(StatusCode::NOT_FOUND, "not_found", reason)
    }

    pub fn not_json() -> Self {
        Self::bad_request("invalid UTF-8 JSON")
    }

    pub fn wrong_form() -> Self {
        Self::bad_request("The JSON does not have the form that this request takes.")
    }

    pub fn missing() -> Self {
        Self::not_found("missing")
    }

    pub fn no_database() -> Self {
        Self::not_found("Database does not exist.")
    }

    pub fn conflict() -> Self {
        Self::new(StatusCode::CONFLICT, "conflict", "Document update conflict.")
    }

    pub fn too_large(limit: u64) -> Self {
        Self::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            "too_large",
            format!("This request may hold {limit} bytes at most."),
        )
    }

    pub fn document_too_large(id: impl Display) -> Self {
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, "document_too_large", id.to_string())
    }

    pub fn not_implemented(what: impl Display) -> Self {
        let reason = format!("Not implemented: {what}. This server has only what LiveSync needs of CouchDB.");
        Self::new(StatusCode::NOT_IMPLEMENTED, "not_implemented", reason)
    }

    /// A body that fails its checksum. Other documents are still served.
    pub fn damaged(id: &DocId) -> Self {
        let reason = format!(
            "the server's copy of {id} is damaged; on a device that has the files, run `livesync repair`, and if that \
             does not mend it, `livesync rebuild`"
        );
        tracing::error!("{reason}");
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, DAMAGED, reason)
    }

    pub fn is_damage(&self) -> bool {
        self.error == DAMAGED
    }

    pub fn internal(cause: impl Display) -> Self {
        tracing::error!("a request failed: {cause}");
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "internal_server_error", cause.to_string())
    }
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        match &error {
            StoreError::DamagedDocuments(ids) if ids.len() == 1 => Self::damaged(&ids[0]),
            _ => Self::internal(error),
        }
    }
}

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Self {
        Self::internal(error)
    }
}

impl From<serde_json::Error> for Refusal {
    /// serde's own message can quote content.
    fn from(error: serde_json::Error) -> Self {
        if error.is_data() { Self::wrong_form() } else { Self::not_json() }
    }
}

impl From<JiterError> for Refusal {
    fn from(error: JiterError) -> Self {
        match error.error_type {
            JiterErrorType::WrongType { .. } => Self::wrong_form(),
            JiterErrorType::JsonError(JsonErrorType::RecursionLimitExceeded) => {
                Self::bad_request("A value is nested more than 200 deep.")
            }
            JiterErrorType::JsonError(_) => Self::not_json(),
        }
    }
}

impl From<Refusal> for Reply {
    fn from(Refusal { status, error, reason }: Refusal) -> Self {
        let mut reply = reply::json(status, &json!({ "error": error, "reason": reason }));
        if status == StatusCode::UNAUTHORIZED {
            reply.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static(CHALLENGE));
        }
        reply
    }
}

//! The HTTP stack, for a server of any kind: TLS, proxies, custom headers, deadlines and retries.

use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{HeaderName, HeaderValue, USER_AGENT};
use hyper::{HeaderMap, Method, Request, Uri};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, PercentEncode, utf8_percent_encode};
use replicator::RemoteError;

use crate::auth::sensitive;
use crate::connect::{Transport, transport};
use crate::response::unreachable;
pub use crate::response::{Response, web_page};
pub use crate::retry::Retries;
use crate::{Options, OptionsError};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// Progress of an upload cannot be seen, so its deadline allows for a link this slow, in bytes a second.
const SLOWEST_UPLOAD: u64 = 8 << 10;

/// The connections to one server.
pub struct Client {
    /// The retry policy, which all requests to the server share.
    pub retries: Retries,
    transport: Transport,
    headers: HeaderMap,
    timeout: Duration,
}

impl Client {
    /// `headers` and the user's `custom` ones go with every request. Nothing is sent yet.
    pub fn new(
        server: &str,
        mut headers: HeaderMap,
        custom: &[(String, String)],
        options: &Options,
    ) -> Result<Self, OptionsError> {
        let uri = server.parse::<Uri>().ok().filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")));
        let transport =
            transport(&uri.ok_or(OptionsError::Url)?, &options.proxy, options.ca_file.as_deref())?;
        headers.insert(USER_AGENT, HeaderValue::from_static(concat!("livesync/", env!("CARGO_PKG_VERSION"))));
        for (name, value) in custom {
            let header = HeaderName::try_from(name).ok().zip(sensitive(value));
            let (name, value) = header.ok_or_else(|| OptionsError::Header(name.clone()))?;
            headers.insert(name, value);
        }
        Ok(Self { retries: Retries::default(), transport, headers, timeout: options.timeout })
    }

    /// Sends a request once, and returns when the headers are in, whatever the status. `wait` is how long the request
    /// itself asks the server to wait.
    pub async fn send(
        &self,
        method: Method,
        url: &str,
        headers: HeaderMap,
        body: Bytes,
        wait: Duration,
    ) -> Result<Response, RemoteError> {
        let silence = self.timeout + wait;
        let deadline = silence + Duration::from_secs(body.len() as u64 / SLOWEST_UPLOAD);
        let mut request = Request::new(Full::new(body));
        *request.method_mut() = method;
        *request.uri_mut() = url.parse().map_err(|_| RemoteError::TooLarge)?;
        *request.headers_mut() = headers;
        request.headers_mut().extend(self.headers.clone());

        let response = tokio::time::timeout(deadline, (self.transport)(request)).await;
        let response =
            response.map_err(|_| Response::silent(deadline))?.map_err(|error| unreachable(&error))?;
        Ok(Response::new(response, silence))
    }
}

/// Text as one segment of a path, or as a query value.
pub fn encoded(text: &str) -> PercentEncode<'_> {
    utf8_percent_encode(text, RESERVED)
}

//! Compressing an answer for a client that asks for it. Encrypted chunks are Base64, and lose a quarter.

use std::sync::Arc;

use compress::Gzip;
use futures_util::{TryStreamExt, stream};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Body, Frame};
use hyper::header::{ACCEPT_ENCODING, CONTENT_ENCODING, HeaderValue, VARY};
use hyper::{Method, Request};

use super::Result;
use super::reply::Reply;
use crate::app::App;

/// A smaller answer fits one packet as it is.
const SMALLEST_BYTES: u64 = 1_000;

pub fn is_wanted<B>(request: &Request<B>) -> bool {
    let lists = request.headers().get_all(ACCEPT_ENCODING).iter().filter_map(|list| list.to_str().ok());
    let is_gzip = |coding: &str| {
        let (name, weight) = coding.split_once(';').unwrap_or((coding, ""));
        let weight = weight.split_once('=').and_then(|(_, weight)| weight.trim().parse::<f32>().ok());
        name.trim().eq_ignore_ascii_case("gzip") && weight != Some(0.0)
    };
    request.method() != Method::HEAD && lists.flat_map(|list| list.split(',')).any(is_gzip)
}

/// Each page can be inflated as it arrives, so a feed's rows and heartbeats are not held back.
pub fn compressed(app: &Arc<App>, mut reply: Reply) -> Reply {
    if reply.body().size_hint().upper().is_some_and(|bytes| bytes < SMALLEST_BYTES) {
        return reply;
    }
    reply.headers_mut().insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
    reply.headers_mut().append(VARY, HeaderValue::from_static("Accept-Encoding"));
    reply.map(|body| {
        let start = Some((app.clone(), body.into_data_stream(), Gzip::default()));
        let parts = stream::try_unfold(start, |state| async {
            let Some((app, mut pages, mut gzip)) = state else { return Result::Ok(None) };
            let Some(page) = pages.try_next().await? else { return Ok(Some((gzip.end(), None))) };
            let (part, gzip) = app.readers.run(move || Ok((gzip.part(&page), gzip))).await?;
            Ok(Some((part, Some((app, pages, gzip)))))
        });
        StreamBody::new(parts.map_ok(|part| Frame::data(part.into()))).boxed_unsync()
    })
}

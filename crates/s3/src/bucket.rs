//! The four requests.

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use hyper::Method;
use hyper::header::ETAG;
use journal::ports::{BoxError, Bucket, Condition, Content, Page, Put};
use md5::{Digest, Md5};

use crate::S3;
use crate::answer::{self, Refusal};
use crate::client::Request;

const LISTING_BYTES: usize = 16 << 20;
const CONFIRMATION_BYTES: usize = 64 << 10;

#[async_trait]
impl Bucket for S3 {
    async fn list(&self, after: &str, token: Option<String>) -> Result<Page, BoxError> {
        let mut request = Request::new(Method::GET, None);
        request.query.push(("list-type", "2".to_owned()));
        request.query.extend((!self.prefix.is_empty()).then(|| ("prefix", self.prefix.clone())));
        request.query.extend(match token {
            Some(token) => Some(("continuation-token", token)),
            None => (!after.is_empty()).then(|| ("start-after", format!("{}{after}", self.prefix))),
        });
        let ask = || async {
            match self.send(&request).await? {
                response if response.status.is_success() => {
                    answer::page(&response.bytes(LISTING_BYTES).await?, &self.prefix)
                }
                response => Err(Refusal::read(response).await.into()),
            }
        };
        Ok(self.http.retries.run(ask).await?)
    }

    async fn get(&self, name: &str, limit: usize) -> Result<Option<Content>, BoxError> {
        let request = Request::new(Method::GET, Some(name));
        let ask = || async {
            let response = self.send(&request).await?;
            if response.status.is_success() {
                let etag = answer::bare_etag(response.header(ETAG).unwrap_or_default());
                return Ok(Some(Content { bytes: response.bytes(limit).await?, etag }));
            }
            match Refusal::read(response).await {
                refusal if refusal.is_missing_key() => Ok(None),
                refusal => Err(refusal.into()),
            }
        };
        Ok(self.http.retries.run(ask).await?)
    }

    async fn put(&self, name: &str, bytes: &[u8], condition: Condition) -> Result<Put, BoxError> {
        let mut request =
            Request { body: Bytes::copy_from_slice(bytes), ..Request::new(Method::PUT, Some(name)) };
        // It is signed, so the server stores these bytes or nothing.
        request.headers.push(("content-md5", BASE64_STANDARD.encode(Md5::digest(bytes))));
        request.headers.extend(match &condition {
            Condition::None => None,
            Condition::Absent => Some(("if-none-match", "*".to_owned())),
            Condition::Unchanged(etag) => Some(("if-match", format!("\"{etag}\""))),
        });
        let ask = || async {
            let response = self.send(&request).await?;
            if response.status.is_success() {
                return answer::confirmation(&response.bytes(CONFIRMATION_BYTES).await?)
                    .map(|()| Put::Stored);
            }
            match Refusal::read(response).await {
                refusal if condition != Condition::None && refusal.is_about_the_condition() => {
                    Ok(Put::Declined)
                }
                refusal => Err(refusal.into()),
            }
        };
        Ok(self.http.retries.run(ask).await?)
    }

    async fn delete(&self, name: &str) -> Result<(), BoxError> {
        let request = Request::new(Method::DELETE, Some(name));
        let ask = || async {
            let response = self.send(&request).await?;
            if response.status.is_success() {
                return answer::confirmation(&response.bytes(CONFIRMATION_BYTES).await?);
            }
            match Refusal::read(response).await {
                refusal if refusal.is_missing_key() => Ok(()),
                refusal => Err(refusal.into()),
            }
        };
        Ok(self.http.retries.run(ask).await?)
    }
}

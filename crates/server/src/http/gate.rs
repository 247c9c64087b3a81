//! Authentication, by password or by session cookie.

use std::net::IpAddr;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hyper::HeaderMap;
use hyper::header::{AUTHORIZATION, COOKIE};
use local_store::StoreError;
use ring::hmac;
use secrecy::{ExposeSecret, SecretString};
use tokio::sync::Mutex;

use super::lockout::Lockout;
use super::{Refusal, Result};
use crate::Options;
use crate::account::{HashedAccount, random_hex};
use crate::catalogue::seconds_now;

/// How long a session lasts, as in CouchDB.
const SESSION_SECONDS: u64 = 600;

pub struct Gate {
    account: HashedAccount,
    /// Made anew at each start, so sessions end with the process.
    key: hmac::Key,
    /// Logins are checked one at a time, so that guesses sent together are all counted.
    logins: Arc<Mutex<Logins>>,
    is_tls: bool,
}

struct Logins {
    /// The keyed hash of the right login, once it is known. It spares later requests the slow hash.
    right: Option<hmac::Tag>,
    lockout: Lockout,
}

impl Gate {
    pub fn new(
        account: HashedAccount,
        password: Option<&SecretString>,
        options: &Options,
    ) -> Result<Self, StoreError> {
        let key = hmac::Key::new(hmac::HMAC_SHA256, random_hex()?.as_bytes());
        let right =
            password.map(|password| hmac::sign(&key, &login(&account.user, password.expose_secret())));
        let logins = Arc::new(Mutex::new(Logins { right, lockout: Lockout::new(options.limits) }));
        Ok(Self { account, key, logins, is_tls: options.tls.is_some() })
    }

    pub fn user(&self) -> &str {
        &self.account.user
    }

    pub async fn check(&self, headers: &HeaderMap, from: IpAddr) -> Result<()> {
        match headers.get(AUTHORIZATION) {
            Some(header) => {
                let login = header.to_str().ok().and_then(basic_login);
                let (user, password) =
                    login.as_deref().and_then(|login| login.split_once(':')).ok_or_else(|| {
                        Refusal::unauthorized(
                            "This server takes a name and password, and no other kind of token.",
                        )
                    })?;
                self.check_password(user, password, from).await
            }
            None if self.has_session(headers) => Ok(()),
            None => Err(Refusal::unauthorized("Authentication required.")),
        }
    }

    pub async fn check_password(&self, user: &str, password: &str, from: IpAddr) -> Result<()> {
        let mut logins = self.logins.clone().lock_owned().await;
        logins.lockout.check(from)?;
        let login = login(user, password);
        let tag = hmac::sign(&self.key, &login);
        if let Some(right) = logins.right {
            let is_right = hmac::verify(&self.key, &login, right.as_ref()).is_ok();
            return logins.conclude(is_right, tag, from);
        }
        let (account, user, password) = (self.account.clone(), user.to_owned(), password.to_owned());
        // The job holds the lock, so a client that hangs up neither hides a guess nor starts a second hash.
        let slowly = move || logins.conclude(account.admits(&user, &password), tag, from);
        tokio::task::spawn_blocking(slowly).await.map_err(Refusal::internal)?
    }

    /// The `Set-Cookie` value for a new session.
    pub fn open_session(&self) -> String {
        let expiry = (seconds_now() + SESSION_SECONDS).to_string();
        let signature = hex::encode(hmac::sign(&self.key, expiry.as_bytes()));
        let secure = if self.is_tls { "; Secure" } else { "" };
        format!(
            "AuthSession={expiry}-{signature}; Max-Age={SESSION_SECONDS}; Path=/; HttpOnly; SameSite=Strict{secure}"
        )
    }

    fn has_session(&self, headers: &HeaderMap) -> bool {
        let cookies = headers.get_all(COOKIE).iter().filter_map(|header| header.to_str().ok());
        let cookies = cookies.flat_map(|header| header.split(';'));
        cookies.filter_map(|cookie| cookie.trim().strip_prefix("AuthSession=")?.split_once('-')).any(
            |(expiry, signature)| {
                expiry.parse().is_ok_and(|expiry: u64| expiry > seconds_now())
                    && hmac::verify(&self.key, expiry.as_bytes(), &hex::decode(signature).unwrap_or_default())
                        .is_ok()
            },
        )
    }
}

impl Logins {
    fn conclude(&mut self, is_right: bool, tag: hmac::Tag, from: IpAddr) -> Result<()> {
        if is_right {
            self.right = Some(tag);
            return Ok(());
        }
        self.lockout.record(from, tag.as_ref());
        Err(Refusal::unauthorized("Name or password is incorrect."))
    }
}

fn login(user: &str, password: &str) -> Vec<u8> {
    format!("{}:{user}:{password}", user.len()).into()
}

fn basic_login(header: &str) -> Option<String> {
    let (_, encoded) = header.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))?;
    String::from_utf8(BASE64_STANDARD.decode(encoded.trim()).ok()?).ok()
}

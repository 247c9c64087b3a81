//! Authentication, by password or by session cookie.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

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
use crate::admin::{Admin, random_hex};
use crate::catalogue::seconds_now;
use crate::{Accounts, Member, Options};

/// How long a session lasts, as in CouchDB.
const SESSION_SECONDS: u64 = 600;

/// How often an open connection checks that its account is still there.
const RECHECK: Duration = Duration::from_millis(500);

/// Who sent a request.
#[derive(Clone)]
pub enum User {
    Admin,
    Member(Member),
}

pub struct Gate {
    account: Admin,
    members: Accounts,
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
        account: Admin,
        password: Option<&SecretString>,
        members: Accounts,
        options: &Options,
    ) -> Result<Self, StoreError> {
        let key = hmac::Key::new(hmac::HMAC_SHA256, random_hex()?.as_bytes());
        let right =
            password.map(|password| hmac::sign(&key, &login(&account.user, password.expose_secret())));
        let logins = Arc::new(Mutex::new(Logins { right, lockout: Lockout::new(options.limits) }));
        Ok(Self { account, members, key, logins, is_tls: options.tls.is_some() })
    }

    pub fn user(&self) -> &str {
        &self.account.user
    }

    pub async fn check(&self, headers: &HeaderMap, from: IpAddr) -> Result<User> {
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
            None => self.session(headers).ok_or_else(|| Refusal::unauthorized("Authentication required.")),
        }
    }

    pub async fn check_password(&self, user: &str, password: &str, from: IpAddr) -> Result<User> {
        let mut logins = self.logins.clone().lock_owned().await;
        logins.lockout.check(from)?;
        let member =
            if user == self.user() { None } else { self.members.get(user).map_err(Refusal::internal)? };
        if let Some(member) = member.filter(|member| member.has_password(password)) {
            return Ok(User::Member(member));
        }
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

    /// Ends once the account has been removed, or replaced by another of its name.
    pub async fn until_removed(&self, member: &Member) {
        loop {
            tokio::time::sleep(RECHECK).await;
            if !self.members.get(&member.name).is_ok_and(|now| now.as_ref() == Some(member)) {
                return;
            }
        }
    }

    /// The `Set-Cookie` value for a new session.
    pub fn open_session(&self, user: &User) -> String {
        let expiry = (seconds_now() + SESSION_SECONDS).to_string();
        let signature = hex::encode(hmac::sign(&self.key, &signed(&expiry, user)));
        let name = if let User::Member(member) = user { &member.name } else { "" };
        let secure = if self.is_tls { "; Secure" } else { "" };
        format!(
            "AuthSession={expiry}-{signature}-{name}; Max-Age={SESSION_SECONDS}; Path=/; HttpOnly; SameSite=Strict{secure}"
        )
    }

    fn session(&self, headers: &HeaderMap) -> Option<User> {
        let cookies = headers.get_all(COOKIE).iter().filter_map(|header| header.to_str().ok());
        cookies.flat_map(|header| header.split(';')).find_map(|cookie| {
            let (expiry, rest) = cookie.trim().strip_prefix("AuthSession=")?.split_once('-')?;
            let (signature, name) = rest.split_once('-')?;
            let user =
                if name.is_empty() { User::Admin } else { User::Member(self.members.get(name).ok()??) };
            hmac::verify(&self.key, &signed(expiry, &user), &hex::decode(signature).ok()?).ok()?;
            (expiry.parse::<u64>().ok()? > seconds_now()).then_some(user)
        })
    }
}

/// What a session's signature covers. The password's hash ends the session when its account is made anew.
fn signed(expiry: &str, user: &User) -> Vec<u8> {
    match user {
        User::Admin => format!("{expiry} admin").into(),
        User::Member(Member { sha256, .. }) => format!("{expiry} member {sha256}").into(),
    }
}

impl Logins {
    fn conclude(&mut self, is_right: bool, tag: hmac::Tag, from: IpAddr) -> Result<User> {
        if is_right {
            self.right = Some(tag);
            return Ok(User::Admin);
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

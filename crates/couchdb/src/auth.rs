use std::time::{SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use codec::settings::RemoteSettings;
use hyper::HeaderMap;
use hyper::header::{AUTHORIZATION, COOKIE, HeaderName, HeaderValue, SET_COOKIE};
use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};

use crate::OptionsError;
use crate::jwt::Signer;

/// How to prove who is asking.
pub(crate) enum Login {
    Fixed(Option<HeaderValue>),
    Session {
        request: SecretString,
        cookie: Mutex<Option<HeaderValue>>,
    },
    /// A fresh signed token goes with every request.
    Token(Box<Signer>),
}

impl Login {
    /// A token takes the place of the account. Without either, requests are anonymous.
    pub fn new(remote: &RemoteSettings, uses_cookie: bool) -> Result<Self, OptionsError> {
        let account = remote.user.as_ref().zip(remote.password.as_ref().map(ExposeSecret::expose_secret));
        Ok(match (&remote.jwt, account) {
            (Some(jwt), _) => Self::Token(Box::new(Signer::new(jwt.clone())?)),
            (None, Some((user, password))) if uses_cookie => {
                let login = serde_json::json!({ "name": user, "password": password });
                Self::Session { request: login.to_string().into(), cookie: Mutex::default() }
            }
            (None, Some((user, password))) => {
                Self::Fixed(sensitive(&format!("Basic {}", STANDARD.encode(format!("{user}:{password}")))))
            }
            (None, None) => Self::Fixed(None),
        })
    }

    pub fn header(&self) -> Option<(HeaderName, HeaderValue)> {
        match self {
            Self::Fixed(value) => Some((AUTHORIZATION, value.clone()?)),
            Self::Session { cookie, .. } => Some((COOKIE, cookie.lock().clone()?)),
            Self::Token(signer) => {
                let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
                Some((AUTHORIZATION, sensitive(&format!("Bearer {}", signer.token(now.as_secs())?))?))
            }
        }
    }

    /// CouchDB renews the cookie of a session in use.
    pub fn remember(&self, response: &HeaderMap) {
        if let Self::Session { cookie, .. } = self {
            let pairs = response
                .get_all(SET_COOKIE)
                .iter()
                .filter_map(|value| value.to_str().ok()?.split(';').next());
            if let Some(session) = pairs.into_iter().find(|pair| pair.starts_with("AuthSession=")) {
                *cookie.lock() = sensitive(session);
            }
        }
    }
}

pub(crate) fn sensitive(text: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_str(text).ok()?;
    value.set_sensitive(true);
    Some(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn basic_headers_are_the_official_ones() {
        let vectors: serde_json::Value =
            serde_json::from_str(include_str!("../../../tests/golden/vectors/auth.json")).unwrap();
        for case in vectors["basic"].as_array().unwrap() {
            let text = |key: &str| case[key].as_str().unwrap();
            let (user, password) = (Some(text("username").into()), Some(text("password").into()));
            let remote = RemoteSettings { user, password, ..RemoteSettings::default() };
            assert_eq!(Login::new(&remote, false).unwrap().header().unwrap().1, text("header"));
        }
    }
}

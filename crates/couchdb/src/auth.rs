use std::time::{SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use codec::settings::Jwt;
use hyper::HeaderMap;
use hyper::header::{AUTHORIZATION, COOKIE, HeaderName, HeaderValue, SET_COOKIE};
use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};

use crate::OptionsError;
use crate::jwt::Signer;

/// How to prove who is asking.
#[derive(Clone, Debug, Default)]
pub enum Authentication {
    /// Not at all.
    #[default]
    Anonymous,
    /// The password goes with every request, as official peers send it.
    Basic {
        /// The account.
        user: String,
        /// Its password.
        password: SecretString,
    },
    /// The password is exchanged for a cookie, which spares a server that hashes passwords slowly.
    Cookie {
        /// The account.
        user: String,
        /// Its password.
        password: SecretString,
    },
    /// A fresh signed token goes with every request.
    Jwt(Jwt),
}

pub(crate) enum Login {
    Fixed(Option<HeaderValue>),
    Session { request: SecretString, cookie: Mutex<Option<HeaderValue>> },
    Token(Box<Signer>),
}

impl Login {
    pub fn new(authentication: Authentication) -> Result<Self, OptionsError> {
        Ok(match authentication {
            Authentication::Anonymous => Self::Fixed(None),
            Authentication::Basic { user, password } => Self::Fixed(sensitive(&format!(
                "Basic {}",
                STANDARD.encode(format!("{user}:{}", password.expose_secret()))
            ))),
            Authentication::Cookie { user, password } => {
                let login = serde_json::json!({ "name": user, "password": password.expose_secret() });
                Self::Session { request: login.to_string().into(), cookie: Mutex::default() }
            }
            Authentication::Jwt(jwt) => Self::Token(Box::new(Signer::new(jwt)?)),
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
            let basic =
                Authentication::Basic { user: text("username").into(), password: text("password").into() };
            assert_eq!(Login::new(basic).unwrap().header().unwrap().1, text("header"));
        }
    }
}

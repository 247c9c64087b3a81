//! Database URLs and connection strings.

use std::collections::HashMap;

use percent_encoding::percent_decode_str;
use url::Url;

use super::{
    Jwt, RemoteSettings, SettingsError, non_empty, parse_custom_headers, strip_prefix_ignoring_case, unquote,
};

pub(super) const JWT_MINUTES: u32 = 5;

impl RemoteSettings {
    /// Reads the URL of a database, or of its page in Fauxton. Credentials in it need not be percent-encoded.
    pub fn from_url(text: &str) -> Result<Self, SettingsError> {
        Self::at(text, "")
    }

    /// Reads `sls+https://user:password@host/base?db=name`, `sls+s3://key:secret@host/?bucket=name` or
    /// `sls+p2p://:passphrase@room?relays=url`, with its options.
    pub fn from_connection_string(text: &str) -> Result<Self, SettingsError> {
        let address = strip_prefix_ignoring_case(unquote(text), "sls+").ok_or(SettingsError::InvalidUrl(
            "a connection string begins with sls+https://, sls+http://, sls+s3:// or sls+p2p://",
        ))?;
        if let Some(rest) = strip_prefix_ignoring_case(address, "s3://") {
            return Self::from_bucket_string(rest);
        }
        if let Some(rest) = strip_prefix_ignoring_case(address, "p2p://") {
            return Self::from_room_string(rest);
        }
        let query: HashMap<_, _> = Address::parse(address)?.url.query_pairs().into_owned().collect();
        let option = |key: &str| query.get(key).cloned().unwrap_or_default();
        Ok(Self {
            custom_headers: parse_custom_headers(&option("headers")),
            jwt: (option("useJWT") == "true").then(|| Jwt {
                algorithm: option("jwtAlg"),
                key: option("jwtKey").into(),
                kid: option("jwtKid"),
                subject: option("jwtSub"),
                minutes: option("jwtExp").parse().unwrap_or(JWT_MINUTES),
            }),
            ..Self::at(address, &option("db"))?
        })
    }

    /// The database of this name on a server. Without a name, the address has to end in one.
    pub fn at(address: &str, database: &str) -> Result<Self, SettingsError> {
        let address = unquote(address);
        let (address, fauxton_page) =
            address.split_once("/_utils").map_or((address, None), |(server, page)| (server, Some(page)));
        let Address { url, user, password } = Address::parse(address)?;
        let mut base = url.path().trim_end_matches('/');

        let database = if !database.trim().is_empty() {
            database.trim().to_owned()
        } else if let Some(page) = fauxton_page {
            let (_, name) = page.split_once("database/").unwrap_or_default();
            decode(name.split(['/', '?']).next().unwrap_or_default())
        } else {
            // Endpoints such as `_all_docs` begin with an underscore, which a user's database cannot.
            loop {
                let (parent, name) = base.rsplit_once('/').ok_or(SettingsError::MissingDatabase)?;
                base = parent.trim_end_matches('/');
                if !name.starts_with('_') {
                    break decode(name);
                }
            }
        };
        Ok(Self {
            url: format!("{}{base}", url.origin().ascii_serialization()),
            database: non_empty(database).ok_or(SettingsError::MissingDatabase)?,
            user: non_empty(user),
            password: non_empty(password),
            ..Self::default()
        })
    }
}

struct Address {
    url: Url,
    user: String,
    password: String,
}

impl Address {
    /// The credentials are taken off first, because people type passwords that no URL may hold.
    fn parse(text: &str) -> Result<Self, SettingsError> {
        let (scheme, rest) = ["https://", "http://"]
            .into_iter()
            .find_map(|scheme| Some((scheme, strip_prefix_ignoring_case(text, scheme)?)))
            .ok_or(SettingsError::InvalidUrl(
                "it must begin with https:// or http://, or for a bucket with sls+s3://, or for peers with sls+p2p://",
            ))?;
        let parse = |rest| Url::parse(&format!("{scheme}{rest}"));
        let (credentials, location) = rest.rsplit_once('@').unwrap_or(("", rest));
        // The address is ambiguous, and a guess could send the password to the wrong host.
        if credentials
            .split_once(['/', '\\', '?', '#'])
            .is_some_and(|(authority, _)| parse(authority).is_ok())
        {
            return Err(SettingsError::InvalidUrl(
                "it is unclear where the password ends; inside a password or path, write @ as %40, \
                 and inside a password also / as %2F, ? as %3F and # as %23",
            ));
        }
        let url = parse(location).map_err(|_| SettingsError::InvalidUrl("its host or port is not valid"))?;
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        Ok(Self { url, user: decode(user), password: decode(password) })
    }
}

/// Percent-decodes. Text that is not valid percent-encoding is returned unchanged.
pub(super) fn decode(text: &str) -> String {
    let is_escape = |after: &str| after.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    match percent_decode_str(text).decode_utf8() {
        Ok(decoded) if text.split('%').skip(1).all(is_escape) => decoded.into_owned(),
        _ => text.to_owned(),
    }
}

//! The tokens that official peers present.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use codec::settings::Jwt;
use p521::ecdsa::signature::Signer as _;
use p521::pkcs8::DecodePrivateKey;
use ring::hmac;
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair};
use secrecy::ExposeSecret;
use serde_json::Value;

use crate::OptionsError;

pub(crate) struct Signer {
    settings: Jwt,
    key: Key,
}

enum Key {
    Hmac(hmac::Key),
    P256(EcdsaKeyPair),
    P521(p521::ecdsa::SigningKey),
}

impl Signer {
    pub fn new(settings: Jwt) -> Result<Self, OptionsError> {
        let unarmoured =
            settings.key.expose_secret().split("-----").filter(|part| !part.contains("PRIVATE KEY"));
        let base64: String = unarmoured.flat_map(str::split_whitespace).collect();
        let bytes = STANDARD.decode(base64).map_err(|_| OptionsError::Jwt("its key is not Base64"))?;
        let key = match settings.algorithm.as_str() {
            "HS256" => Some(Key::Hmac(hmac::Key::new(hmac::HMAC_SHA256, &bytes))),
            "HS512" => Some(Key::Hmac(hmac::Key::new(hmac::HMAC_SHA512, &bytes))),
            "ES256" => {
                EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, &bytes, &SystemRandom::new())
                    .ok()
                    .map(Key::P256)
            }
            "ES512" => p521::SecretKey::from_pkcs8_der(&bytes)
                .ok()
                .and_then(|secret| p521::ecdsa::SigningKey::from_bytes(&secret.to_bytes()).ok())
                .map(Key::P521),
            _ => return Err(OptionsError::Jwt("its algorithm is none of HS256, HS512, ES256 and ES512")),
        };
        Ok(Self {
            key: key.ok_or(OptionsError::Jwt("its key is no PKCS#8 key for that algorithm"))?,
            settings,
        })
    }

    pub fn token(&self, issued_at: u64) -> Option<String> {
        let Jwt { algorithm, kid, subject, minutes, .. } = &self.settings;
        let kid =
            if kid.is_empty() { String::new() } else { format!(r#","kid":{}"#, Value::from(kid.as_str())) };
        let header = format!(r#"{{"alg":"{algorithm}","typ":"JWT"{kid}}}"#);
        let (expiry, subject) = (issued_at + 60 * u64::from(*minutes), Value::from(subject.as_str()));
        let claims =
            format!(r#"{{"exp":{expiry},"iat":{issued_at},"sub":{subject},"_couchdb.roles":["_admin"]}}"#);
        let signed = format!("{}.{}", URL_SAFE_NO_PAD.encode(header), URL_SAFE_NO_PAD.encode(claims));
        let signature = match &self.key {
            Key::Hmac(key) => URL_SAFE_NO_PAD.encode(hmac::sign(key, signed.as_bytes())),
            Key::P256(key) => URL_SAFE_NO_PAD.encode(key.sign(&SystemRandom::new(), signed.as_bytes()).ok()?),
            Key::P521(key) => URL_SAFE_NO_PAD.encode(key.try_sign(signed.as_bytes()).ok()?.to_bytes()),
        };
        Some(format!("{signed}.{signature}"))
    }
}

#[cfg(test)]
mod tests {
    use p521::ecdsa::signature::Verifier;
    use ring::signature::{ECDSA_P256_SHA256_FIXED, UnparsedPublicKey};

    use super::*;

    #[test]
    fn tokens_are_the_official_ones() {
        let vectors: Value =
            serde_json::from_str(include_str!("../../../tests/golden/vectors/auth.json")).unwrap();
        for case in vectors["jwt"].as_array().unwrap() {
            let text = |key: &str| case["settings"][key].as_str().unwrap().to_owned();
            let settings = Jwt {
                algorithm: text("jwtAlgorithm"),
                key: format!(
                    "-----BEGIN PRIVATE KEY-----\r\n{}\r\n-----END PRIVATE KEY-----\r\n",
                    text("jwtKey")
                )
                .into(),
                kid: text("jwtKid"),
                subject: text("jwtSub"),
                minutes: case["settings"]["jwtExpDuration"].as_u64().unwrap() as u32,
            };
            let token = Signer::new(settings).unwrap().token(case["iat"].as_u64().unwrap()).unwrap();
            let official = case["token"].as_str().unwrap();
            let Some(pem) = case["public_key"].as_str() else {
                assert_eq!(token, official);
                continue;
            };
            let (signed, signature) = token.rsplit_once('.').unwrap();
            assert_eq!(signed, official.rsplit_once('.').unwrap().0);

            let der = STANDARD
                .decode(pem.lines().filter(|line| !line.starts_with('-')).collect::<String>())
                .unwrap();
            let signature = URL_SAFE_NO_PAD.decode(signature).unwrap();
            let point = &der[der.len() - signature.len() - 1..];
            if text("jwtAlgorithm") == "ES256" {
                UnparsedPublicKey::new(&ECDSA_P256_SHA256_FIXED, point)
                    .verify(signed.as_bytes(), &signature)
                    .unwrap();
            } else {
                let signature = p521::ecdsa::Signature::from_slice(&signature).unwrap();
                p521::ecdsa::VerifyingKey::from_sec1_bytes(point)
                    .unwrap()
                    .verify(signed.as_bytes(), &signature)
                    .unwrap();
            }
        }
    }
}

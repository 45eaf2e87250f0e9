//! SCRAM (RFC 5802) from both sides, without channel binding. As in Kafka, names and passwords are
//! taken as they are, with no SASLprep.

use std::num::NonZeroU32;
use std::ops::RangeInclusive;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use ring::{digest, hmac, pbkdf2};

use crate::wire::access::{Credential, Hash};

/// Kafka's range. The least is also what pipit's own commands use.
pub const ITERATIONS: RangeInclusive<u32> = 4096..=16_384;
pub const SALT_BYTES: usize = 24;
/// Clients send 20 to 64.
const NONCE_BYTES_MAX: usize = 256;

fn algorithms(hash: Hash) -> (hmac::Algorithm, pbkdf2::Algorithm) {
    match hash {
        Hash::Sha256 => (hmac::HMAC_SHA256, pbkdf2::PBKDF2_HMAC_SHA256),
        Hash::Sha512 => (hmac::HMAC_SHA512, pbkdf2::PBKDF2_HMAC_SHA512),
    }
}

pub fn sign(hash: Hash, key: &[u8], message: &[u8]) -> Vec<u8> {
    hmac::sign(&hmac::Key::new(algorithms(hash).0, key), message).as_ref().to_vec()
}

fn digest(hash: Hash, bytes: &[u8]) -> Vec<u8> {
    digest::digest(algorithms(hash).0.digest_algorithm(), bytes).as_ref().to_vec()
}

fn xor(a: &[u8], b: &[u8]) -> Vec<u8> {
    a.iter().zip(b).map(|(a, b)| a ^ b).collect()
}

/// Milliseconds of work, and tens of them on a small board.
pub fn salted_password(hash: Hash, password: &[u8], salt: &[u8], iterations: u32) -> Vec<u8> {
    let (hmac, pbkdf2) = algorithms(hash);
    let mut salted = vec![0; hmac.digest_algorithm().output_len()];
    let iterations = NonZeroU32::new(iterations).unwrap_or(NonZeroU32::MIN);
    pbkdf2::derive(pbkdf2, iterations, salt, password, &mut salted);
    salted
}

pub fn credential(hash: Hash, salted_password: &[u8], salt: &[u8], iterations: u32) -> Credential {
    Credential {
        hash,
        iterations,
        salt: salt.to_vec(),
        stored_key: digest(hash, &sign(hash, salted_password, b"Client Key")),
        server_key: sign(hash, salted_password, b"Server Key"),
    }
}

/// Both sides are hashed anew, so the time taken tells nothing of the stored key.
fn is_client_key(credential: &Credential, key: &[u8]) -> bool {
    let hash = credential.hash;
    digest(hash, &digest(hash, key)) == digest(hash, &credential.stored_key)
}

/// For PLAIN. As slow as [`salted_password`].
pub fn is_password(credential: &Credential, password: &[u8]) -> bool {
    let &Credential { hash, iterations, ref salt, .. } = credential;
    let salted = salted_password(hash, password, salt, iterations);
    is_client_key(credential, &sign(hash, &salted, b"Client Key"))
}

fn unescape(name: &str) -> Option<String> {
    let mut escapes = name.split('=').skip(1);
    let is_sound = escapes.all(|rest| rest.starts_with("2C") || rest.starts_with("3D"));
    (is_sound && !name.is_empty()).then(|| name.replace("=2C", ",").replace("=3D", "="))
}

/// A client's first message.
pub struct Opening<'a> {
    pub user: String,
    bare: &'a str,
    nonce: &'a str,
}

impl<'a> Opening<'a> {
    /// `None` also if the client wants to act as another user.
    pub fn read(message: &'a [u8]) -> Option<Self> {
        let (acting_as, bare) =
            str::from_utf8(message).ok()?.strip_prefix("n,")?.split_once(',')?;
        let mut fields = bare.split(',');
        let name = fields.next()?.strip_prefix("n=")?;
        let nonce = fields.next()?.strip_prefix("r=")?;
        let is_sound = (1..=NONCE_BYTES_MAX).contains(&nonce.len())
            && nonce.bytes().all(|byte| byte.is_ascii_graphic())
            && (acting_as.is_empty() || acting_as.strip_prefix("a=") == Some(name));
        is_sound.then_some(Self { user: unescape(name)?, bare, nonce })
    }
}

/// The broker, between its two messages.
pub struct Challenge {
    pub credential: Credential,
    /// Both first messages.
    transcript: String,
    client_nonce: String,
    own_nonce: String,
}

impl Challenge {
    /// Also gives the message to send. `random` must be new and hard to guess.
    pub fn new(opening: &Opening<'_>, credential: Credential, random: &[u8]) -> (Self, Vec<u8>) {
        let (client_nonce, own_nonce) = (opening.nonce.to_owned(), BASE64.encode(random));
        let (salt, iterations) = (BASE64.encode(&credential.salt), credential.iterations);
        let message = format!("r={client_nonce}{own_nonce},s={salt},i={iterations}");
        let transcript = format!("{},{message}", opening.bare);
        (Self { credential, transcript, client_nonce, own_nonce }, message.into())
    }

    /// The broker's last message, if the client's proves that it knows the password.
    pub fn conclude(&self, message: &[u8]) -> Option<Vec<u8>> {
        let (unproved, proof) = str::from_utf8(message).ok()?.rsplit_once(",p=")?;
        let nonce = unproved.strip_prefix("c=")?.split(',').nth(1)?.strip_prefix("r=")?;
        let theirs = nonce.strip_suffix(&self.own_nonce)?.strip_prefix(&self.client_nonce)?;
        // librdkafka before 2.6.1 says its own nonce twice.
        (theirs.is_empty() || theirs == self.client_nonce).then_some(())?;
        let Credential { hash, stored_key, server_key, .. } = &self.credential;
        let signed = format!("{},{unproved}", self.transcript);
        let proof = BASE64.decode(proof).ok().filter(|it| it.len() == stored_key.len())?;
        let client_key = xor(&proof, &sign(*hash, stored_key, signed.as_bytes()));
        is_client_key(&self.credential, &client_key).then(|| verifier(*hash, server_key, &signed))
    }
}

fn verifier(hash: Hash, server_key: &[u8], signed: &str) -> Vec<u8> {
    format!("v={}", BASE64.encode(sign(hash, server_key, signed.as_bytes()))).into()
}

/// A client, between its two messages.
pub struct Attempt {
    hash: Hash,
    bare: String,
    nonce: String,
}

impl Attempt {
    /// Also gives the message to send.
    pub fn new(hash: Hash, user: &str, random: &[u8]) -> (Self, Vec<u8>) {
        let (name, nonce) = (user.replace('=', "=3D").replace(',', "=2C"), BASE64.encode(random));
        let bare = format!("n={name},r={nonce}");
        let message = format!("n,,{bare}").into();
        (Self { hash, bare, nonce }, message)
    }

    /// The message to send, and the only answer to it that a true broker gives.
    pub fn prove(&self, challenge: &[u8], password: &[u8]) -> Option<(Vec<u8>, Vec<u8>)> {
        let (hash, challenge) = (self.hash, str::from_utf8(challenge).ok()?);
        let mut fields = challenge.split(',');
        let mut field = |prefix| fields.next()?.strip_prefix(prefix);
        let nonce = field("r=").filter(|nonce| nonce.starts_with(&self.nonce))?;
        let salt = BASE64.decode(field("s=")?).ok()?;
        let iterations = field("i=")?.parse().ok().filter(|count| ITERATIONS.contains(count))?;
        let salted = salted_password(hash, password, &salt, iterations);
        let Credential { stored_key, server_key, .. } =
            credential(hash, &salted, &salt, iterations);
        let unproved = format!("c=biws,r={nonce}");
        let signed = format!("{},{challenge},{unproved}", self.bare);
        let signature = sign(hash, &stored_key, signed.as_bytes());
        let proof = BASE64.encode(xor(&sign(hash, &salted, b"Client Key"), &signature));
        Some((format!("{unproved},p={proof}").into(), verifier(hash, &server_key, &signed)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pencil(hash: Hash, salt: &[u8]) -> Credential {
        credential(hash, &salted_password(hash, b"pencil", salt, 4096), salt, 4096)
    }

    #[test]
    fn the_example_of_rfc_7677_logs_in() {
        let credential = pencil(Hash::Sha256, &BASE64.decode("W22ZaJ0SNY7soEsUEjb6gQ==").unwrap());
        let opening = Opening::read(b"n,,n=user,r=rOprNGfwEbeRWgbNEkqO").unwrap();
        let (mut challenge, _) = Challenge::new(&opening, credential, &[]);
        challenge.own_nonce = "%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0".into();
        let nonce = format!("{}{}", opening.nonce, challenge.own_nonce);
        challenge.transcript =
            challenge.transcript.replace("qO,s=", &format!("qO{},s=", challenge.own_nonce));
        let last = format!("c=biws,r={nonce},p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=");
        let verifier = challenge.conclude(last.as_bytes()).unwrap();
        assert_eq!(verifier, b"v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=");
    }

    #[test]
    fn only_the_right_password_and_a_fresh_proof_will_do() {
        for &hash in Hash::ALL {
            let (attempt, first) = Attempt::new(hash, "a=b,c", b"mine");
            let opening = Opening::read(&first).unwrap();
            assert_eq!(opening.user, "a=b,c");
            let (challenge, message) = Challenge::new(&opening, pencil(hash, b"salt"), b"now");
            let (proof, expected) = attempt.prove(&message, b"pencil").unwrap();
            assert_eq!(challenge.conclude(&proof), Some(expected));
            assert_eq!(challenge.conclude(&attempt.prove(&message, b"pen").unwrap().0), None);
            let (later, _) = Challenge::new(&opening, pencil(hash, b"salt"), b"later");
            assert_eq!(later.conclude(&proof), None);
            assert!(is_password(&later.credential, b"pencil"));
            assert!(!is_password(&later.credential, b"pencil "));
        }
    }
}

//! One connection's identity, and its way through SASL.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use super::scram::{self, Challenge, Opening};
use super::{Anonymous, Door, Rights, Users};
use crate::cluster::Access;
use crate::wire::access::{ANONYMOUS, Credential, Hash, USER_PREFIX};
use crate::wire::kafka::{BadRequest, ErrorCode};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mechanism {
    Plain,
    Scram(Hash),
}

impl Mechanism {
    pub const ALL: [Self; 3] = [Self::Plain, Self::Scram(Hash::Sha256), Self::Scram(Hash::Sha512)];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|it| it.name().eq_ignore_ascii_case(name))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::Scram(hash) => hash.name(),
        }
    }
}

pub struct Session {
    /// The place of its listener among the doors.
    pub door: usize,
    principal: Arc<str>,
    proof: Proof,
    exchange: Option<Box<Exchange>>,
}

enum Proof {
    None(Anonymous),
    Certificate,
    /// It holds for as long as the user has the credential with this stored key.
    Password {
        mechanism: Mechanism,
        stored_key: Vec<u8>,
        expires: Option<Duration>,
    },
}

/// A login under way.
struct Exchange {
    mechanism: Mechanism,
    /// After the oldest handshake, tokens come and go without headers.
    is_raw: bool,
    user: String,
    challenge: Option<Challenge>,
}

/// A PLAIN password, to be tried off the network thread.
pub struct Password {
    text: Vec<u8>,
    credentials: Vec<Credential>,
}

/// What to do about a client's token.
pub enum Step {
    Answer(Vec<u8>),
    /// Give its outcome to [`Session::conclude`].
    Try(Password),
    LoggedIn(Vec<u8>),
    /// The client hears this, and the connection is closed.
    Fail(&'static str),
}

/// An exchange keeps what it is sent. This holds the longest name, escaped, twice.
const TOKEN_BYTES_MAX: usize = 2 << 10;
const MALFORMED: Step = Step::Fail("the SASL message is malformed, or asks to act as another user");
const WRONG: Step = Step::Fail("the user's name or password is wrong");

impl Password {
    /// The credential that it fits.
    pub fn check(self) -> Option<Credential> {
        self.credentials.into_iter().find(|it| scram::is_password(it, &self.text))
    }
}

fn principal_of(user: &str) -> Arc<str> {
    [USER_PREFIX, user].concat().into()
}

/// The user and the password (RFC 4616).
fn read_plain(token: &[u8]) -> Option<(&str, &[u8])> {
    let mut fields = token.splitn(3, |&byte| byte == 0);
    let (acting_as, user, password) = (fields.next()?, fields.next()?, fields.next()?);
    // HMAC would not tell a password from the same with zeros after it.
    let is_sound = !password.is_empty() && !password.contains(&0);
    (is_sound && (acting_as.is_empty() || acting_as == user))
        .then_some((str::from_utf8(user).ok()?, password))
}

impl Session {
    pub fn new(door: usize, rules: &Door) -> Self {
        let (principal, proof) = (principal_of(ANONYMOUS), Proof::None(rules.anonymous));
        Self { door, principal, proof, exchange: None }
    }

    pub fn certify(&mut self, subject: &str) {
        (self.principal, self.proof) = (principal_of(subject), Proof::Certificate);
    }

    pub fn user(&self) -> &str {
        &self.principal[USER_PREFIX.len()..]
    }

    /// The name that the login under way has given.
    pub fn claimed_user(&self) -> &str {
        self.exchange.as_ref().map_or("", |it| &it.user)
    }

    pub fn must_log_in(&self) -> bool {
        matches!(self.proof, Proof::None(Anonymous::Nothing))
    }

    pub fn expects_raw_token(&self) -> bool {
        self.exchange.as_ref().is_some_and(|it| it.is_raw)
    }

    /// Whether it may make a request that is no part of logging in.
    pub fn check(&self, now: Duration, users: Users<'_>) -> Result<(), BadRequest> {
        let is_kept = |key: &[u8]| {
            let mut credentials = users.get(self.user()).into_iter().flat_map(|it| &it.credentials);
            credentials.any(|it| it.stored_key == key)
        };
        Err(BadRequest::Forbidden(match &self.proof {
            _ if self.must_log_in() => {
                "it has not logged in; give the client a user and a password"
            }
            _ if self.exchange.is_some() => "it left its login unfinished",
            Proof::Password { expires: Some(expires), .. } if now >= *expires => {
                "it did not log in again in time (auth.reauthenticate_after)"
            }
            Proof::Password { stored_key, .. } if !is_kept(stored_key) => {
                "its user has been deleted, or has another password now"
            }
            _ => return Ok(()),
        }))
    }

    pub fn rights(&self, host: IpAddr, users: Users<'_>, access: &Arc<Access>) -> Rights {
        let is_admin = match self.proof {
            Proof::None(anonymous) => anonymous == Anonymous::Everything,
            _ => users.get(self.user()).is_some_and(|user| user.is_admin),
        };
        match is_admin {
            true => Rights::ALL,
            false => Rights::by_acls(self.principal.clone(), host, access.clone()),
        }
    }

    /// SaslHandshake. After an error the connection is closed.
    pub fn begin(&mut self, name: &str, is_raw: bool, rules: &Door) -> Result<(), ErrorCode> {
        if self.exchange.is_some() {
            return Err(ErrorCode::ILLEGAL_SASL_STATE);
        }
        let offered = rules.mechanisms.iter().find(|it| it.name() == name);
        let mechanism = *offered.ok_or(ErrorCode::UNSUPPORTED_SASL_MECHANISM)?;
        let exchange = Exchange { mechanism, is_raw, user: String::new(), challenge: None };
        self.exchange = Some(Box::new(exchange));
        Ok(())
    }

    /// `None` if no login is under way. `nonce` is new and hard to guess.
    pub fn token(
        &mut self,
        now: Duration,
        token: &[u8],
        users: Users<'_>,
        nonce: &[u8],
    ) -> Option<Step> {
        let exchange = self.exchange.as_mut()?;
        Some(match (exchange.mechanism, exchange.challenge.take()) {
            _ if token.len() > TOKEN_BYTES_MAX => MALFORMED,
            (Mechanism::Plain, _) => read_plain(token).map_or(MALFORMED, |(user, password)| {
                exchange.user = user.into();
                let credentials = users.get(user).map(|it| it.credentials.clone());
                Step::Try(Password {
                    text: password.into(),
                    credentials: credentials.unwrap_or_default(),
                })
            }),
            (Mechanism::Scram(hash), None) => Opening::read(token).map_or(MALFORMED, |opening| {
                exchange.user.clone_from(&opening.user);
                let credential = users.get(&opening.user).and_then(|user| user.credential(hash));
                credential.map_or(WRONG, |credential| {
                    let (challenge, message) = Challenge::new(&opening, credential.clone(), nonce);
                    exchange.challenge = Some(challenge);
                    Step::Answer(message)
                })
            }),
            (_, Some(challenge)) => {
                let verifier = challenge.conclude(token);
                self.conclude(now, verifier.map(|it| (challenge.credential, it)), users)
            }
        })
    }

    /// `proved` is the credential that the client has shown to know, and the last token for it.
    pub fn conclude(
        &mut self,
        now: Duration,
        proved: Option<(Credential, Vec<u8>)>,
        users: Users<'_>,
    ) -> Step {
        let Some((exchange, (credential, token))) = self.exchange.as_ref().zip(proved) else {
            return WRONG;
        };
        if let Proof::Password { mechanism, .. } = self.proof
            && (mechanism, self.user()) != (exchange.mechanism, &exchange.user)
        {
            return Step::Fail("a session is renewed only with its own user and mechanism");
        }
        self.principal = principal_of(&exchange.user);
        self.proof = Proof::Password {
            mechanism: exchange.mechanism,
            stored_key: credential.stored_key,
            expires: users.0.reauthenticate_after.map(|lifetime| now + lifetime),
        };
        self.exchange = None;
        Step::LoggedIn(token)
    }
}

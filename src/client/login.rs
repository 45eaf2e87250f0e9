//! Logging in with SASL.

use std::sync::OnceLock;
use std::time::Duration;

use super::{Connection, Failure, REPLY_TIMEOUT, Setback, Terms, harmless};
use crate::auth::Mechanism;
use crate::auth::scram::Attempt;
use crate::wire::access::Hash;
use crate::wire::kafka::{ErrorCode, SaslAuthenticateRequest, SaslHandshakeRequest};

pub struct Login {
    pub user: String,
    pub password: Vec<u8>,
    /// The user's choice, or else the first that has worked.
    pub mechanism: OnceLock<Mechanism>,
}

/// Why one mechanism failed.
enum Refusal {
    Password,
    /// With those that are.
    NotOffered(String),
    Other(Setback),
}

impl From<Setback> for Refusal {
    fn from(setback: Setback) -> Self {
        Self::Other(setback)
    }
}

impl Login {
    /// Gives the time at which to do it again. PLAIN shows the password to whatever answers, so it
    /// is used only on request.
    pub(super) fn log_in(&self, connection: &mut Connection) -> Result<Option<Duration>, Setback> {
        let mechanisms = match self.mechanism.get() {
            Some(known) => std::slice::from_ref(known),
            None => &[Mechanism::Scram(Hash::Sha512), Mechanism::Scram(Hash::Sha256)],
        };
        let mut offered = None;
        let mut is_password_wrong = false;
        for (index, &mechanism) in mechanisms.iter().enumerate() {
            if index > 0 {
                // A broker hangs up after a refusal.
                connection.redial()?;
            }
            let started = connection.access.network.now();
            match self.try_with(mechanism, connection) {
                Ok(lifetime) => {
                    let _ = self.mechanism.set(mechanism);
                    return Ok(lifetime.and_then(|it| started.checked_add(it / 2)));
                }
                Err(Refusal::Password) => is_password_wrong = true,
                Err(Refusal::NotOffered(others)) => offered = Some(others),
                Err(Refusal::Other(setback)) => return Err(setback),
            }
        }
        let Terms { login, mechanism, .. } = connection.access.terms;
        let cause = match offered.filter(|_| !is_password_wrong) {
            Some(others) if others.is_empty() => {
                format!("it takes no passwords; leave out {login}")
            }
            Some(others) => format!("it offers only {others}; choose one with {mechanism}"),
            None => "the name or the password is wrong; check both".to_owned(),
        };
        Err(self.failed(connection, &cause))
    }

    fn failed(&self, connection: &Connection, cause: &str) -> Setback {
        let (user, address) = (&self.user, &connection.address);
        Setback::Final(Failure::failed(format!("cannot log in as {user:?} at {address}: {cause}")))
    }

    /// Gives the session's lifetime.
    fn try_with(
        &self,
        mechanism: Mechanism,
        connection: &mut Connection,
    ) -> Result<Option<Duration>, Refusal> {
        let request = SaslHandshakeRequest { mechanism: mechanism.name() };
        let response = connection.call(&request, REPLY_TIMEOUT)?;
        match response.error_code {
            ErrorCode::NONE => {}
            ErrorCode::UNSUPPORTED_SASL_MECHANISM | ErrorCode::ILLEGAL_SASL_STATE => {
                return Err(Refusal::NotOffered(harmless(&response.mechanisms.join(", "))));
            }
            code => return Err(Setback::refused("log in", code, None).into()),
        }
        let Mechanism::Scram(hash) = mechanism else {
            let message = [b"\0", self.user.as_bytes(), b"\0", &self.password].concat();
            return exchange(connection, &message).map(|(_, lifetime)| lifetime);
        };
        let nonce = connection.access.network.nonce();
        let nonce = nonce.map_err(|cause| self.failed(connection, &cause))?;
        let (attempt, opening) = Attempt::new(hash, &self.user, &nonce);
        let (challenge, _) = exchange(connection, &opening)?;
        if let Some((proof, expected)) = attempt.prove(&challenge, &self.password) {
            let (verifier, lifetime) = exchange(connection, &proof)?;
            if verifier == expected {
                return Ok(lifetime);
            }
        }
        let cause = "it does not prove that it knows this user, so it may not be your broker; \
                     check the address";
        Err(self.failed(connection, cause).into())
    }
}

fn exchange(
    connection: &mut Connection,
    auth_bytes: &[u8],
) -> Result<(Vec<u8>, Option<Duration>), Refusal> {
    let response = connection.call(&SaslAuthenticateRequest { auth_bytes }, REPLY_TIMEOUT)?;
    let lifetime = u64::try_from(response.session_lifetime_ms).ok().filter(|&it| it > 0);
    match response.error_code {
        ErrorCode::NONE => Ok((response.auth_bytes.to_vec(), lifetime.map(Duration::from_millis))),
        ErrorCode::SASL_AUTHENTICATION_FAILED => Err(Refusal::Password),
        code => Err(Setback::refused("log in", code, response.error_message.as_deref()).into()),
    }
}

//! SaslHandshake and SaslAuthenticate, and what a connection's login entitles it to.

use std::collections::VecDeque;
use std::time::Duration;

use super::jobs::Task;
use super::{Broker, CLIENT_LOG, Offer, http};
use crate::auth::{Rights, Step, Users};
use crate::wire::access::Credential;
use crate::wire::kafka::*;

/// Slows a client that tries again at once, and hides how the login failed.
const REFUSAL_DELAY: Duration = Duration::from_millis(200);
/// In a `ReplyTo`: the token came without a header, and so does its answer.
const RAW: i16 = -1;
/// kafka-python drops an answer that comes together with the end of its connection.
const CLOSING_DELAY: Duration = Duration::from_secs(1);

/// Failed logins, oldest first. At most one for each connection.
#[derive(Default)]
pub struct Refusals {
    to_tell: VecDeque<(Duration, ReplyTo, &'static str)>,
    to_close: VecDeque<(Duration, u64)>,
}

impl Refusals {
    pub fn next_deadline(&self) -> Option<Duration> {
        self.to_tell
            .front()
            .map(|it| it.0)
            .into_iter()
            .chain(self.to_close.front().map(|it| it.0))
            .min()
    }

    pub fn forget(&mut self, connection: u64) {
        self.to_tell.retain(|it| it.1.connection != connection);
        self.to_close.retain(|it| it.1 != connection);
    }
}

impl Broker {
    pub(super) fn users(&self) -> Option<Users<'_>> {
        Some(Users(&self.settings.auth, &self.cluster.image()?.access))
    }

    pub(super) fn rights(&self, to: ReplyTo) -> Rights {
        let rights = || {
            let (connection, access) =
                (self.connections.get(to.connection)?, &self.cluster.image()?.access);
            Some(connection.session.rights(connection.remote, self.users()?, access))
        };
        rights().unwrap_or_else(Rights::none)
    }

    pub(super) fn check_session(&mut self, to: ReplyTo) -> Result<(), BadRequest> {
        let found = self.connections.get(to.connection).zip(self.users());
        let (connection, users) = found.ok_or(BadRequest::Forbidden("the node is not ready"))?;
        connection.session.check(self.clock.now, users)?;
        self.connections.make_known(to.connection);
        Ok(())
    }

    /// The client has shown a certificate with this subject.
    pub fn client_certified(&mut self, connection: u64, subject: &str) {
        self.connections.get_mut(connection).into_iter().for_each(|it| it.session.certify(subject));
        self.connections.make_known(connection);
    }

    pub fn must_log_in(&self, connection: u64) -> bool {
        self.connections.get(connection).is_none_or(|it| it.session.must_log_in())
    }

    pub(super) fn sasl_handshake(&mut self, to: ReplyTo, request: &SaslHandshakeRequest<'_>) {
        let Some(connection) = self.connections.get_mut(to.connection) else { return };
        let door = &self.settings.auth.doors[connection.session.door];
        let result = connection.session.begin(request.mechanism, to.version == 0, door);
        let offered =
            door.mechanisms.iter().filter(|_| result != Err(ErrorCode::ILLEGAL_SASL_STATE));
        let mechanisms = offered.map(|it| it.name()).collect();
        self.connections
            .reply(to, &SaslHandshakeResponse { error_code: ErrorCode::of(&result), mechanisms });
        if result.is_err() {
            self.dismiss(to.connection);
        }
    }

    /// Closes it soon, or at its next request.
    fn dismiss(&mut self, id: u64) {
        self.connections.get_mut(id).into_iter().for_each(|it| it.is_dismissed = true);
        self.refusals.to_close.push_back((self.clock.now + CLOSING_DELAY, id));
    }

    pub(super) fn raw_token(&mut self, connection: u64, token: &[u8]) -> Result<Offer, BadRequest> {
        let Some(to) = self.connections.admit(connection, 0, RAW) else { return Ok(Offer::Wait) };
        self.sasl_token(to, token).map(|()| Offer::Taken)
    }

    pub(super) fn sasl_token(&mut self, to: ReplyTo, token: &[u8]) -> Result<(), BadRequest> {
        let nonce = self
            .settings
            .auth
            .random([to.connection, to.slot].map(u64::to_be_bytes).as_flattened());
        let step =
            self.with_session(to, |session, now, users| session.token(now, token, users, &nonce));
        if let Some(step) = step.flatten() {
            self.take_step(to, step);
            return Ok(());
        }
        self.check_session(to)?;
        let (error_code, error_message) =
            (ErrorCode::ILLEGAL_SASL_STATE, Some("a login begins with SaslHandshake".into()));
        self.connections.reply(
            to,
            &SaslAuthenticateResponse { error_code, error_message, ..Default::default() },
        );
        Ok(())
    }

    pub(super) fn password_tried(&mut self, to: ReplyTo, credential: Option<Credential>) {
        let proved = credential.map(|credential| (credential, Vec::new()));
        if let Some(step) =
            self.with_session(to, |session, now, users| session.conclude(now, proved, users))
        {
            self.take_step(to, step);
        }
    }

    fn with_session<T>(
        &mut self,
        to: ReplyTo,
        work: impl FnOnce(&mut crate::auth::Session, Duration, Users<'_>) -> T,
    ) -> Option<T> {
        let users = Users(&self.settings.auth, &self.cluster.image()?.access);
        Some(work(&mut self.connections.get_mut(to.connection)?.session, self.clock.now, users))
    }

    fn take_step(&mut self, to: ReplyTo, step: Step) {
        let (token, lifetime) = match step {
            Step::Try(password) => return self.start(Task::Try(to, password)),
            Step::Fail(cause) => return self.refuse_login(to, cause),
            Step::Answer(token) => (token, None),
            Step::LoggedIn(_) if to.version == http::VERSION => return self.serve_http(to),
            Step::LoggedIn(token) => {
                self.connections.make_known(to.connection);
                (token, self.settings.auth.reauthenticate_after)
            }
        };
        if to.version == RAW {
            let frame = [&(token.len() as u32).to_be_bytes(), &token[..]].concat();
            return self.connections.reply_frame(to, frame);
        }
        let session_lifetime_ms = lifetime.map_or(0, |it| it.as_millis() as i64);
        let response = SaslAuthenticateResponse {
            auth_bytes: &token,
            session_lifetime_ms,
            ..Default::default()
        };
        self.connections.reply(to, &response);
    }

    fn refuse_login(&mut self, to: ReplyTo, cause: &'static str) {
        let Some(connection) = self.connections.get(to.connection) else { return };
        // A name that nobody has may be a password in the wrong field.
        let name = connection.session.claimed_user();
        match self.users().and_then(|users| users.get(name)) {
            Some(_) => {
                log::warn!(target: CLIENT_LOG, "{} failed to log in as {name:?}: {cause}", connection.remote)
            }
            None => {
                log::warn!(target: CLIENT_LOG, "{} failed to log in as an unknown user: {cause}", connection.remote)
            }
        }
        self.gathering.totals.failed_logins += 1;
        self.refusals.to_tell.push_back((self.clock.now + REFUSAL_DELAY, to, cause));
    }

    pub(super) fn poll_refusals(&mut self) {
        let now = self.clock.now;
        while let Some((_, to, cause)) = self.refusals.to_tell.pop_front_if(|it| it.0 <= now) {
            if to.version == RAW {
                self.connections.close(to.connection);
                continue;
            } else if to.version == http::VERSION {
                self.refuse_http(to, crate::status::http::UNAUTHORISED);
                continue;
            }
            let (error_code, error_message) =
                (ErrorCode::SASL_AUTHENTICATION_FAILED, Some(cause.into()));
            self.connections.reply(
                to,
                &SaslAuthenticateResponse { error_code, error_message, ..Default::default() },
            );
            self.dismiss(to.connection);
        }
        while let Some((_, connection)) = self.refusals.to_close.pop_front_if(|it| it.0 <= now) {
            self.connections.close(connection);
        }
    }
}

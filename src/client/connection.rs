//! One connection to one broker, speaking the newest version of each API that both sides know.

use std::io::{self, ErrorKind, Read};
use std::sync::Arc;
use std::time::Duration;

use super::{Address, Failure, Login, Network, Setback, Stream, Terms, is_closure};
use crate::wire::kafka::{
    ApiKey, ApiVersionsRequest, MetadataRequest, Request, read_response, write_request,
};

const CLIENT_ID: &str = "pipit";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// A broker answers its first request from memory.
const GREETING_TIMEOUT: Duration = Duration::from_secs(4);
/// For requests that a broker has no reason to hold, with room for a stalled card.
pub const REPLY_TIMEOUT: Duration = Duration::from_secs(15);
/// Twice the largest batch. The buffer grows only as bytes arrive.
const MAX_RESPONSE_BYTES: u32 = 32 << 20;
/// How a TLS alert starts, which is what a TLS port makes of a Kafka request.
const TLS_ALERT: [u8; 2] = [0x15, 3];

/// How to get to the brokers, and be let in.
pub struct Access {
    pub network: Arc<dyn Network>,
    pub has_tls: bool,
    pub login: Option<Login>,
    pub terms: &'static Terms,
    /// In place of the usual timeouts, which suit a local network.
    pub timeout: Option<Duration>,
    /// For APIs whose later versions are not wanted.
    pub newest_versions: &'static [(ApiKey, i16)],
}

pub struct Connection {
    pub(super) address: Address,
    pub(super) access: Arc<Access>,
    stream: Box<dyn Stream>,
    versions: Vec<(ApiKey, i16)>,
    correlation_id: i32,
    /// Requests that are not answered yet, or whose answer could not be read.
    awaited: i32,
    /// Until then, a broker that hangs up may be asking for a login.
    is_admitted: bool,
    log_in_at: Option<Duration>,
    response: Vec<u8>,
}

fn refusal(address: &Address, cause: &str) -> Setback {
    Setback::Final(Failure::failed(format!("cannot use the broker at {address}: {cause}")))
}

impl Access {
    fn lost(&self, address: &Address, error: &io::Error) -> Setback {
        if let Some(cause) = self.network.tls_refusal(error, self.terms) {
            return refusal(address, &cause);
        }
        let cause = match error.kind() {
            ErrorKind::ConnectionRefused => "nothing listens there".into(),
            ErrorKind::WouldBlock | ErrorKind::TimedOut => "it does not answer".into(),
            _ if is_closure(error) => "it closed the connection".into(),
            _ => error.to_string(),
        };
        let message = format!("cannot reach a broker at {address}: {cause}");
        Setback::Passing(Failure::unreachable(message))
    }
}

impl Connection {
    pub fn open(address: &Address, access: &Arc<Access>) -> Result<Self, Setback> {
        let mut connection = Self::greet(address, access, access.has_tls)?;
        connection.log_in()?;
        connection.is_admitted = access.login.is_some();
        Ok(connection)
    }

    fn greet(address: &Address, access: &Arc<Access>, with_tls: bool) -> Result<Self, Setback> {
        let timeout = access.timeout.unwrap_or(CONNECT_TIMEOUT);
        let stream = access.network.dial(address, with_tls, timeout).map_err(|error| {
            let is_garbled = is_closure(&error) || error.kind() == ErrorKind::InvalidData;
            let is_plain = || with_tls && Self::greet(address, access, false).is_ok();
            match access.lost(address, &error) {
                Setback::Passing(_) if is_garbled && is_plain() => {
                    let way_out = format!("name another port, or leave out {}", access.terms.tls);
                    refusal(address, &format!("it does not use TLS on that port; {way_out}"))
                }
                setback => setback,
            }
        })?;
        // Every broker answers version 0, and later ones add nothing that is needed here.
        let mut versions = vec![(ApiKey::ApiVersions, 0), (ApiKey::Manage, 0)];
        let mut connection = Self {
            address: address.clone(),
            access: access.clone(),
            stream,
            versions: versions.clone(),
            correlation_id: 0,
            awaited: 0,
            is_admitted: true,
            log_in_at: None,
            response: Vec::new(),
        };
        let offer = connection.call(&ApiVersionsRequest::default(), GREETING_TIMEOUT)?;
        Setback::unless_ok(format_args!("greet the broker at {address}"), offer.error_code)?;
        for offered in &offer.api_keys {
            let Some(api) = ApiKey::from_code(offered.api_key) else { continue };
            let wanted = version_in(access.newest_versions, api).unwrap_or(*api.versions().end());
            let newest = offered.max_version.min(wanted);
            let is_new = version_in(&versions, api).is_none();
            if is_new && newest >= offered.min_version && api.versions().contains(&newest) {
                versions.push((api, newest));
            }
        }
        connection.versions = versions;
        Ok(connection)
    }

    /// Starts again, not logged in.
    pub(super) fn redial(&mut self) -> Result<(), Setback> {
        Self::greet(&self.address, &self.access, self.access.has_tls).map(|fresh| *self = fresh)
    }

    fn log_in(&mut self) -> Result<(), Setback> {
        self.log_in_at = None;
        if let Some(login) = &self.access.clone().login {
            self.log_in_at = login.log_in(self).inspect_err(|_| self.awaited = 1)?;
        }
        Ok(())
    }

    /// Kafka's protocol has no answer that asks for a login. A broker that wants one returns
    /// greetings, and hangs up on the simplest of other requests.
    fn wants_login(&self) -> bool {
        let Ok(mut probe) = Self::greet(&self.address, &self.access, self.access.has_tls) else {
            return false;
        };
        let request = MetadataRequest { topics: Some(Vec::new()), ..Default::default() };
        probe.send(&request).is_ok()
            && probe.read_frame(GREETING_TIMEOUT).is_err_and(|error| is_closure(&error))
            && probe.redial().is_ok()
    }

    /// False after an error, or once the broker has closed it, as brokers do with idle ones.
    pub fn is_usable(&self) -> bool {
        self.awaited == 0 && self.stream.is_silent()
    }

    pub fn check_private(&self) -> Result<(), Setback> {
        match self.stream.is_private() {
            true => Ok(()),
            false => Err(refusal(
                &self.address,
                "the secret would cross the network in the clear; run this on that gateway, or over TLS",
            )),
        }
    }

    pub fn offers(&self, api: ApiKey) -> bool {
        version_in(&self.versions, api).is_some()
    }

    fn version(&self, api: ApiKey) -> Result<i16, Setback> {
        version_in(&self.versions, api).ok_or_else(|| {
            Setback::Final(Failure::failed(format!(
                "the server at {} offers no version of {api:?} that pipit speaks; name a broker's \
                 client port with {}",
                self.address, self.access.terms.bootstrap
            )))
        })
    }

    pub fn call<R: Request>(
        &mut self,
        request: &R,
        timeout: Duration,
    ) -> Result<R::Response<'_>, Setback> {
        self.send(request)?;
        self.receive::<R>(timeout)
    }

    /// Each is to be followed by `receive` or `expect_no_reply`, in the order of sending.
    pub fn send<R: Request>(&mut self, request: &R) -> Result<(), Setback> {
        let (version, mut frame) = (self.prepare(R::API)?, Vec::new());
        write_request(&mut frame, self.correlation_id, version, CLIENT_ID, request);
        self.transmit(&frame)
    }

    /// Gives the version in which to ask.
    fn prepare(&mut self, api: ApiKey) -> Result<i16, Setback> {
        let is_due = self.log_in_at.is_some_and(|due| due <= self.access.network.now());
        // Kafka refuses to renew a session within a second, and then a new connection must do.
        if is_due && self.awaited == 0 && self.log_in().is_err() {
            *self = Self::open(&self.address, &self.access)?;
        }
        let version = self.version(api)?;
        self.awaited += 1;
        self.correlation_id = self.correlation_id.wrapping_add(1);
        Ok(version)
    }

    /// Whether the answers under way must be taken before the next request, to log in again.
    pub fn wants_pause(&self) -> bool {
        self.log_in_at.is_some_and(|due| due <= self.access.network.now())
    }

    fn transmit(&mut self, frame: &[u8]) -> Result<(), Setback> {
        self.stream.send(frame).map_err(|error| self.access.lost(&self.address, &error))
    }

    pub fn expect_no_reply(&mut self) {
        self.awaited -= 1;
    }

    pub fn receive<R: Request>(&mut self, timeout: Duration) -> Result<R::Response<'_>, Setback> {
        let version = self.version(R::API)?;
        self.read_frame(timeout).map_err(|error| self.unanswered(&error))?;
        self.is_admitted = true;
        let oldest = self.correlation_id.wrapping_sub(self.awaited - 1);
        match read_response(&self.response, version) {
            Ok((correlation_id, response)) if correlation_id == oldest => {
                self.awaited -= 1;
                Ok(response)
            }
            _ => Err(self.access.lost(&self.address, &not_kafka())),
        }
    }

    fn unanswered(&self, error: &io::Error) -> Setback {
        let (address, terms) = (&self.address, self.access.terms);
        if error.kind() == ErrorKind::InvalidData && self.response.starts_with(&TLS_ALERT) {
            refusal(address, &format!("it uses TLS on that port; {}", terms.way_to_use_tls))
        } else if !self.is_admitted && is_closure(error) && self.wants_login() {
            refusal(address, &format!("it needs a login; {}", terms.way_to_log_in))
        } else {
            self.access.lost(address, error)
        }
    }

    fn read_frame(&mut self, timeout: Duration) -> io::Result<()> {
        self.stream.set_timeout(self.access.timeout.unwrap_or(timeout))?;
        let mut length = [0; 4];
        self.stream.read_exact(&mut length)?;
        self.response.clear();
        self.response.extend(length);
        let length = u32::from_be_bytes(length);
        if length > MAX_RESPONSE_BYTES {
            return Err(not_kafka());
        }
        self.response.clear();
        let read = (&mut self.stream).take(length.into()).read_to_end(&mut self.response)?;
        if read == length as usize { Ok(()) } else { Err(ErrorKind::UnexpectedEof.into()) }
    }

    /// Closes it. The kernel would go on sending unanswered requests for minutes, at a cost.
    pub fn abandon(mut self) {
        if self.awaited > 0 {
            self.stream.abandon();
        }
    }
}

fn version_in(versions: &[(ApiKey, i16)], api: ApiKey) -> Option<i16> {
    versions.iter().find(|(known, _)| *known == api).map(|&(_, version)| version)
}

fn not_kafka() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "what answers there does not speak Kafka's protocol")
}

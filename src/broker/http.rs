//! The status over HTTP. Its clients are connections like any other, so the memory budget, the
//! limits and the users are those of the Kafka port.

use ring::digest::{SHA256, digest};

use super::{Broker, Offer};
use crate::auth::{Anonymous, Mechanism, Resource, Session};
use crate::status::http::{self, Manner, Refusal, Request, Route};
use crate::wire::access::Operation;
use crate::wire::kafka::ReplyTo;

/// In a `ReplyTo`: the request came over HTTP.
pub const VERSION: i16 = -2;

pub struct Visit {
    manner: Manner,
    /// A digest of the user and password that its session rests on, which spares hashing them anew.
    token: Option<Vec<u8>>,
}

impl Broker {
    /// Takes a request up to its blank line.
    pub fn offer_http(&mut self, id: u64, head: &[u8]) -> Offer {
        self.evict_excess();
        let is_open = self.connections.get(id).is_some_and(|it| !it.is_dismissed);
        let Some(to) = is_open.then(|| self.connections.admit(id, 0, VERSION)).flatten() else {
            return Offer::Wait;
        };
        let request = Request::parse(head);
        let (manner, token) =
            request.as_ref().map_or((Manner::ABRUPT, None), |it| (it.manner, it.token.as_deref()));
        let is_logged_in = self.begin_visit(to, manner, token);
        let is_local = self.connections.get(id).is_some_and(|it| it.remote.is_loopback());
        match (request.as_ref().err(), token) {
            (Some(&refusal), _) => self.refuse_http(to, refusal),
            // An update system on the gateway has no password, and must hear of a node without users.
            _ if is_local && manner.route == Route::Health => self.report_health(to),
            _ if self.users().is_none() => self.serve_before_joining(to, manner.route),
            (None, Some(token)) if !is_logged_in => _ = self.sasl_token(to, token),
            _ => self.serve_http(to),
        }
        Offer::Taken
    }

    /// Each request stands on its own credentials. Says whether they are those of the last.
    fn begin_visit(&mut self, to: ReplyTo, manner: Manner, token: Option<&[u8]>) -> bool {
        let token = token.map(|token| digest(&SHA256, token).as_ref().to_vec());
        let holds = self.check_session(to).is_ok();
        let Some(connection) = self.connections.get_mut(to.connection) else { return false };
        let is_same = holds && connection.visit.as_ref().is_some_and(|it| it.token == token);
        if !is_same {
            let (door, rules) =
                (connection.session.door, &self.settings.auth.doors[connection.session.door]);
            connection.session = Session::new(door, rules);
            if token.is_some() {
                let _ = connection.session.begin(Mechanism::Plain.name(), false, rules);
            }
        }
        connection.visit = Some(Box::new(Visit { manner, token }));
        is_same
    }

    /// It has no users yet, so only those who need none can be served.
    fn serve_before_joining(&mut self, to: ReplyTo, route: Route) {
        let door = self.connections.get(to.connection).map(|it| it.session.door);
        let is_open = door
            .is_some_and(|door| self.settings.auth.doors[door].anonymous == Anonymous::Everything);
        match route {
            Route::Page if is_open => self.reply_http(to, Manner::page),
            _ => self.refuse_http(to, http::NOT_JOINED),
        }
    }

    /// Once the request's login, if it has one, has succeeded.
    pub(super) fn serve_http(&mut self, to: ReplyTo) {
        let Some(visit) = self.connections.get(to.connection).and_then(|it| it.visit.as_ref())
        else {
            return;
        };
        let (route, has_user) = (visit.manner.route, visit.token.is_some());
        let may_see = self.rights(to).allows(Operation::Describe, Resource::Cluster);
        match route {
            _ if self.check_session(to).is_err() || !may_see && !has_user => {
                self.refuse_http(to, http::UNAUTHORISED)
            }
            _ if !may_see => self.refuse_http(to, http::FORBIDDEN),
            Route::Page => self.reply_http(to, Manner::page),
            Route::Health => self.report_health(to),
            Route::Census(format) if self.await_census(to, format) => {}
            Route::Census(_) => self.refuse_http(to, http::BUSY),
            Route::Unknown => self.refuse_http(to, http::NOT_FOUND),
        }
    }

    /// Of this node alone: peers that are down, or a card that is merely full, are no bad boot.
    fn report_health(&mut self, to: ReplyTo) {
        let fault = match self.logs.trouble() {
            Some(trouble) if trouble.is_total => {
                Some(format!("the data folder takes no writes ({})", trouble.cause))
            }
            _ if self.cluster.view().is_none() => Some(format!(
                "this node has not joined its cluster: {}",
                self.cluster.reason_to_wait()
            )),
            _ if !self.cluster.has_written_boot(&self.logs)
                || !self.cluster.may_serve(self.clock.now) =>
            {
                Some("this node does not serve clients yet".to_owned())
            }
            _ => None,
        };
        self.reply_http(to, |manner| manner.health(fault));
    }

    pub(super) fn refuse_http(&mut self, to: ReplyTo, refusal: Refusal) {
        let visit = self.connections.get_mut(to.connection).and_then(|it| it.visit.as_mut());
        visit.into_iter().for_each(|visit| visit.manner.is_last = true);
        self.reply_http(to, |manner| manner.refuse(refusal));
    }

    pub(super) fn reply_http(&mut self, to: ReplyTo, respond: impl FnOnce(Manner) -> Vec<u8>) {
        let Some(connection) = self.connections.get_mut(to.connection) else { return };
        let manner = connection.visit.as_ref().map_or(Manner::ABRUPT, |visit| visit.manner);
        connection.is_dismissed = manner.is_last;
        self.connections.reply_frame(to, respond(manner));
    }
}

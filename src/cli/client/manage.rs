//! Asking a broker about the cluster, and for changes to it.

use std::time::Duration;

use serde::de::DeserializeOwned;

use super::Cluster;
use super::retry::Patience;
use crate::cli::Failure;
use crate::client::{REPLY_TIMEOUT, Setback, harmless};
use crate::wire::kafka::{ErrorCode, ManageRequest};
use crate::wire::manage::Question;

/// Long enough for a node to find a controller, or to be sure that there is none.
pub(super) const ELECTION: Duration = Duration::from_secs(4);

impl Cluster {
    pub fn try_asking<T: DeserializeOwned>(&mut self, question: &Question) -> Result<T, Setback> {
        let address = self.any_broker()?;
        let connection = self.in_use(&address);
        if matches!(question, Question::ChangeSecret { .. }) {
            connection.check_private()?;
        }
        let question = &serde_json::to_vec(question).unwrap_or_default();
        let response = connection.call(&ManageRequest { question }, REPLY_TIMEOUT)?;
        let failed = |message: &str| Setback::Final(Failure::failed(message));
        let message = response.error_message.unwrap_or_default();
        match response.error_code {
            ErrorCode::NONE => {}
            ErrorCode::NOT_CONTROLLER => return Err(Setback::Passing(Failure::failed(message))),
            code @ ErrorCode::CLUSTER_AUTHORIZATION_FAILED => {
                return Err(Setback::refused("manage the cluster", code, None));
            }
            _ => return Err(failed(&harmless(&message))),
        }
        serde_json::from_slice(response.answer)
            .map_err(|_| failed("the broker's answer cannot be read; use the pipit that it runs"))
    }

    pub fn ask<T: DeserializeOwned>(&mut self, question: &Question) -> Result<T, Failure> {
        Patience::new(ELECTION).retry(|| self.try_asking(question))
    }

    /// Asks any broker that `meet_the_rest` has found, and outwaits a failover.
    pub fn keep_asking<T: DeserializeOwned>(&mut self, question: &Question) -> Result<T, Failure> {
        self.patience().retry(|| self.try_asking(question))
    }

    pub fn meet_the_rest(&mut self) -> Result<(), Failure> {
        self.look_up(&[], false).map(drop).map_err(Setback::into_failure)
    }
}

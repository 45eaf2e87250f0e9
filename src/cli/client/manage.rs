//! Asking a broker about the cluster, and for changes to it.

use std::time::Duration;

use serde::de::DeserializeOwned;

use super::Cluster;
use super::retry::Patience;
use crate::cli::Failure;
use crate::client::{Address, REPLY_TIMEOUT, Setback, harmless};
use crate::wire::kafka::{ErrorCode, ErrorMessage, ManageRequest};
use crate::wire::manage::Question;

/// Long enough for a node to find a controller, or to be sure that there is none.
const ELECTION: Duration = Duration::from_secs(4);

pub(super) fn patience() -> Patience {
    Patience::new(ELECTION)
}

pub(super) fn check(
    action: &str,
    code: ErrorCode,
    message: &ErrorMessage<'_>,
) -> Result<(), Setback> {
    code.into_result().map_err(|code| Setback::refused(action, code, message.as_deref()))
}

impl Cluster {
    pub fn try_asking<T: DeserializeOwned>(&mut self, question: &Question) -> Result<T, Setback> {
        let unreadable = "the broker's answer cannot be read; use the pipit that it runs";
        serde_json::from_slice(&self.answer_to(question)?)
            .map_err(|_| Setback::Final(Failure::failed(unreadable)))
    }

    fn answer_to(&mut self, question: &Question) -> Result<Vec<u8>, Setback> {
        let address = self.any_broker()?;
        self.answer_from(&address, question)
    }

    pub(super) fn answer_from(
        &mut self,
        address: &Address,
        question: &Question,
    ) -> Result<Vec<u8>, Setback> {
        let connection = self.connection(address)?;
        if matches!(question, Question::ChangeSecret { .. }) {
            connection.check_private()?;
        }
        let only_looks = matches!(question, Question::Site { .. } | Question::Uplink);
        let question = &serde_json::to_vec(question).unwrap_or_default();
        let response = connection.call(&ManageRequest { question }, REPLY_TIMEOUT)?;
        let failed = |message: &str| Setback::Final(Failure::failed(message));
        let message = response.error_message.unwrap_or_default();
        match response.error_code {
            ErrorCode::NONE => {}
            ErrorCode::NOT_CONTROLLER => return Err(Setback::Passing(Failure::failed(message))),
            ErrorCode::CLUSTER_AUTHORIZATION_FAILED if only_looks => {
                return Err(failed(
                    "this user may not see the cluster's state; name an administrator with --login, or have one run `pipit acl allow --user NAME describe --cluster`",
                ));
            }
            code @ ErrorCode::CLUSTER_AUTHORIZATION_FAILED => {
                return Err(Setback::refused("manage the cluster", code, None));
            }
            _ => return Err(failed(&harmless(&message))),
        }
        Ok(response.answer.to_vec())
    }

    pub fn ask_for_text(&mut self, question: &Question) -> Result<String, Failure> {
        let answer = patience().retry(|| self.answer_to(question))?;
        Ok(String::from_utf8_lossy(&answer).into_owned())
    }

    pub fn ask<T: DeserializeOwned>(&mut self, question: &Question) -> Result<T, Failure> {
        patience().retry(|| self.try_asking(question))
    }

    /// Asks any broker that `meet_the_rest` has found, and outwaits a failover.
    pub fn keep_asking<T: DeserializeOwned>(&mut self, question: &Question) -> Result<T, Failure> {
        self.patience().retry(|| self.try_asking(question))
    }

    pub fn meet_the_rest(&mut self) -> Result<(), Failure> {
        self.look_up(&[], false).map(drop).map_err(Setback::into_failure)
    }
}

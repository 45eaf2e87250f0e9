//! Asking a broker about the cluster, and for changes to it.

use serde::de::DeserializeOwned;

use super::Cluster;
use super::connection::Address;
use super::retry::Setback;
use crate::cli::Failure;
use crate::wire::kafka::{ErrorCode, ManageRequest, MetadataRequest};
use crate::wire::manage::Question;

impl Cluster {
    fn try_asking<T: DeserializeOwned>(&mut self, question: &Question) -> Result<T, Setback> {
        let question = &serde_json::to_vec(question).unwrap_or_default();
        let response = self.ask_any(&ManageRequest { question })?;
        let failed = |message: &str| Setback::Final(Failure::failed(message));
        if response.error_code != ErrorCode::NONE {
            return Err(failed(&response.error_message.unwrap_or_default()));
        }
        serde_json::from_slice(response.answer)
            .map_err(|_| failed("the broker's answer cannot be read; use the pipit that it runs"))
    }

    pub fn ask<T: DeserializeOwned>(&mut self, question: &Question) -> Result<T, Failure> {
        self.try_asking(question).map_err(Setback::into_failure)
    }

    /// Asks any broker that `meet_the_rest` has found, and outwaits a failover.
    pub fn keep_asking<T: DeserializeOwned>(&mut self, question: &Question) -> Result<T, Failure> {
        self.patience().retry(|| self.try_asking(question))
    }

    pub fn meet_the_rest(&mut self) -> Result<(), Failure> {
        let request = MetadataRequest { topics: Some(Vec::new()), ..Default::default() };
        let response = self.ask_any(&request).map_err(Setback::into_failure)?;
        let brokers = response
            .brokers
            .iter()
            .map(|it| (it.node_id, Address::advertised(it.host, it.port)))
            .collect();
        self.learn(brokers);
        Ok(())
    }
}

//! What systemd is told: that the node is ready, how it is, and that it still makes progress.

use std::cell::{Cell, RefCell};
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use sd_notify::NotifyState;
use smol::Timer;

use super::node::Node;
use super::workers::Pulse;
use crate::broker::Broker;

const CHECK_EVERY: Duration = Duration::from_secs(5);
/// A node that still waits for its peers counts as started after this long, since they may be away
/// for weeks and a start that times out is killed.
const READY_ANYWAY_AFTER: Duration = Duration::from_secs(10);

pub struct Service {
    kafka: SocketAddr,
    warnings: Vec<String>,
    status: RefCell<String>,
    is_announced: Cell<bool>,
}

/// Without systemd this does nothing, and with it there is nobody else to tell of a failure.
fn notify(state: NotifyState<'_>) {
    let _ = sd_notify::notify(&[state]);
}

fn set_status(text: &str) {
    notify(NotifyState::Status(&text.replace(char::is_control, " ")));
}

pub fn report_failure(message: &str) {
    set_status(&format!("Failed: {}", sentence(message)));
}

fn sentence(text: &str) -> String {
    format!("{text}{}", if text.ends_with('?') { "" } else { "." })
}

pub fn report_stopping() {
    notify(NotifyState::Stopping);
}

impl Service {
    pub fn new(kafka: SocketAddr, warnings: Vec<String>) -> Self {
        Self { kafka, warnings, status: RefCell::default(), is_announced: Cell::new(false) }
    }

    /// The first word is the verdict, which `boards/service/write-status` relies on.
    fn describe(&self, broker: &Broker, now: Duration) -> String {
        let (cluster, logs) = (broker.cluster(), broker.logs());
        if let Some(trouble) = logs.trouble() {
            let cause = &trouble.cause;
            return format!("Failing: the data folder takes no writes ({cause}); check the card.");
        }
        let Some((me, _)) = cluster.view() else {
            return format!(
                "Waiting: this node has not joined its cluster: {}.",
                cluster.reason_to_wait()
            );
        };
        if let Some(reason) = cluster.reason_to_be_alone(now) {
            return format!("Waiting: node {me} stands alone, because {reason}.");
        }
        if cluster.is_cut_off(now) || !cluster.is_registered() {
            return format!(
                "Waiting: node {me} reaches no controller, and serves what it can alone; check the network and cluster.secret, and that most of the other nodes run."
            );
        }
        let (address, port) = (self.kafka, self.kafka.port());
        match address.ip() {
            ip if ip.is_unspecified() => format!("Ready: node {me} serves clients on port {port}."),
            ip if ip.is_loopback() => format!(
                "Ready: node {me} serves clients at {address}, so only those on this gateway (kafka.listen)."
            ),
            _ => format!("Ready: node {me} serves clients at {address}."),
        }
    }

    pub fn report(&self, broker: &Broker, now: Duration) {
        let warnings =
            self.warnings.iter().map(|warning| format!(" Warning: {}", sentence(warning)));
        let status: String = [self.describe(broker, now)].into_iter().chain(warnings).collect();
        if self.status.replace(status.clone()) != status {
            set_status(&status);
        }
        if (broker.is_ready() || now >= READY_ANYWAY_AFTER) && !self.is_announced.replace(true) {
            notify(NotifyState::Ready);
        }
    }

    /// Feeds the watchdog while the broker is polled and no thread is stuck in one piece of work.
    /// So the unit's `WatchdogSec` is how long the card may stall.
    pub async fn supervise(self: Rc<Self>, node: Rc<Node>, pulses: Vec<Arc<Pulse>>) {
        if std::env::var_os("NOTIFY_SOCKET").is_none() {
            return;
        }
        let watchdog = sd_notify::watchdog_enabled();
        let period = watchdog.map_or(CHECK_EVERY, |limit| CHECK_EVERY.min(limit / 4));
        let mut seen = vec![0; pulses.len()];
        loop {
            node.has_input.notify();
            Timer::after(period).await;
            let stuck = pulses.iter().zip(&mut seen).map(|(pulse, seen)| pulse.is_stuck(seen));
            let is_stuck = stuck.filter(|&is_stuck| is_stuck).count() > 0;
            if node.has_polled.take() && !is_stuck && watchdog.is_some() {
                notify(NotifyState::Watchdog);
            }
            self.report(&node.broker.borrow(), node.now());
        }
    }
}

//! Deleting the groups that nobody has used for a long time.
//!
//! The date is not to be trusted, so each partition of the offsets topic has a clock of its own: it
//! counts the time for which a coordinator ran. Every record carries a reading, and a new
//! coordinator goes on from the highest. Time is only ever missed, which makes offsets last longer.

use std::time::Duration;

use super::coordinator::Coordinator;
use super::membership::Group;
use super::outbox::Outbox;
use super::{Clock, Settings};

/// An idle node writes no more often than this. It is also how long a group without offsets lasts.
const SWEEP_EVERY: Duration = Duration::from_hours(1);

impl Settings {
    /// How old a group's reading may get while it commits the same offsets: a day, by default.
    pub(super) fn stamp_slack(&self) -> Duration {
        self.offsets_retention / 90
    }
}

impl Coordinator {
    /// The partition's clock, in milliseconds.
    pub fn stamp(&self, now: Duration) -> i64 {
        self.stamp_base.saturating_add(now.as_millis() as i64)
    }

    pub fn idle_time(&self, now: Duration, group: &Group) -> Duration {
        Duration::from_millis(self.stamp(now).saturating_sub(group.stamp).max(0) as u64)
    }

    pub fn sweep(&mut self, clock: Clock, out: &mut Outbox) {
        if clock.now < self.sweep_at {
            return;
        }
        let retention = self.settings.offsets_retention + self.settings.stamp_slack();
        self.sweep_at = clock.now + SWEEP_EVERY.min(self.settings.stamp_slack());
        let is_expired = |group: &&Group| {
            let has_offsets = self.offsets.has_group(&group.id);
            let lifetime = if has_offsets { retention } else { retention.min(SWEEP_EVERY) };
            group.is_vacant()
                && self.idle_time(clock.now, group) >= lifetime
                && !self.offsets.has_transaction(&group.id)
        };
        for id in self.groups().filter(is_expired).map(|it| it.id.clone()).collect::<Vec<_>>() {
            if self.offsets.has_group(&id) {
                log::info!("group {id:?} has outlasted groups.offsets_retention, and is deleted");
            }
            self.delete(clock, out, &id);
        }
        self.writes.flush(out);
    }
}

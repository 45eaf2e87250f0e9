//! Byte rates. A client runs up a debt of time, and is not served while that is more than a burst.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::cluster::Access;
use crate::wire::access::{Direction, Whose};

const BURST: Duration = Duration::from_secs(1);
/// Clients choose their own ids. Past this, newcomers share one debt.
const DEBTS_MAX: usize = 4096;

/// The user and a checksum of the client id, each if it has a quota of its own.
type Account = (Direction, Option<String>, Option<u32>);

/// Whom a request counts against.
#[derive(Clone)]
pub struct Payer {
    account: Account,
    pub bytes_per_second: f64,
}

#[derive(Default)]
pub struct Quotas {
    paid_at: BTreeMap<Account, Duration>,
}

impl Payer {
    /// By the most particular quota that applies, if any does.
    pub fn find(access: &Access, direction: Direction, user: &str, client: &str) -> Option<Self> {
        access.quotas.first_key_value()?;
        let choices = |name: &str| [Whose::Named(name.into()), Whose::Default, Whose::Absent];
        let mut entities =
            choices(user).into_iter().flat_map(|user| choices(client).map(|it| [user.clone(), it]));
        entities.find_map(|entity| {
            let [by_user, by_client] = entity.each_ref().map(|it| *it != Whose::Absent);
            let bytes_per_second = *access.quotas.get(&(entity, direction))?;
            let client = by_client.then(|| crc32c::crc32c(client.as_bytes()));
            Some(Self {
                account: (direction, by_user.then(|| user.into()), client),
                bytes_per_second,
            })
        })
    }
}

impl Quotas {
    fn account(&self, Payer { account, .. }: &Payer) -> Account {
        let has_room = self.paid_at.len() < DEBTS_MAX || self.paid_at.contains_key(account);
        if has_room { account.clone() } else { (account.0, None, None) }
    }

    /// How long until the payer is served again.
    pub fn delay(&self, now: Duration, payer: &Payer) -> Duration {
        let paid_at = self.paid_at.get(&self.account(payer));
        paid_at.map_or(Duration::ZERO, |at| at.saturating_sub(now + BURST))
    }

    pub fn charge(&mut self, now: Duration, payer: &Payer, bytes: usize) {
        if self.paid_at.len() >= DEBTS_MAX {
            self.paid_at.retain(|_, at| *at > now);
        }
        let cost = Duration::try_from_secs_f64(bytes as f64 / payer.bytes_per_second);
        let paid_at = self.paid_at.entry(self.account(payer)).or_default();
        *paid_at = now.max(*paid_at) + cost.unwrap_or_default();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_most_particular_quota_counts_and_only_a_default_gives_each_its_own() {
        let mut access = Access::default();
        let named = |name: &str| Whose::Named(name.into());
        for (entity, rate) in [
            ([named("ann"), Whose::Absent], 1000.0),
            ([Whose::Default, named("app")], 2000.0),
            ([Whose::Absent, Whose::Default], 4000.0),
        ] {
            access.quotas.insert((entity, Direction::Produce), rate);
        }
        assert!(Payer::find(&access, Direction::Fetch, "ann", "app").is_none());
        let (mut quotas, now) = (Quotas::default(), Duration::from_secs(9));
        let clients =
            [("ann", "app"), ("ann", "x"), ("bo", "app"), ("cy", "app"), ("bo", "x"), ("cy", "x")];
        let delays = clients.map(|(user, client)| {
            let payer = Payer::find(&access, Direction::Produce, user, client).unwrap();
            quotas.charge(now, &payer, 8000);
            quotas.delay(now, &payer).as_secs()
        });
        assert_eq!(delays, [7, 15, 3, 3, 1, 3]);
    }
}

//! The cluster's users, ACLs and quotas, and the controller's decisions on them.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::draft::Draft;
use super::image::Change;
use crate::wire::access::{Acl, AclFilter, Direction, Entity, User, UserEdit};
use crate::wire::kafka::ErrorCode;
use crate::wire::lean::sort_few;
use crate::wire::peer::{Done, Outcome, Refusal};

const USERS_MAX: usize = 4000;
const ACLS_MAX: usize = 10_000;
/// Every check of a request goes through its user's.
const ACLS_PER_PRINCIPAL_MAX: usize = 1000;
const QUOTAS_MAX: usize = 4000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Access {
    /// One that was deleted stays, with nothing, so that no settings file brings it back.
    pub users: BTreeMap<String, User>,
    /// By principal.
    pub acls: BTreeMap<String, BTreeSet<Acl>>,
    /// In bytes a second.
    pub quotas: BTreeMap<(Entity, Direction), f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum AccessChange {
    User(String, Option<User>),
    /// With whether it is there afterwards.
    Acl(Acl, bool),
    Quota(Entity, Direction, Option<f64>),
}

impl Access {
    pub fn all_acls(&self) -> impl Iterator<Item = &Acl> {
        self.acls.values().flatten()
    }

    pub fn apply(&mut self, change: AccessChange) {
        match change {
            AccessChange::User(name, Some(user)) => _ = self.users.insert(name, user),
            AccessChange::User(name, None) => _ = self.users.remove(&name),
            AccessChange::Acl(acl, true) => {
                self.acls.entry(acl.principal.clone()).or_default().insert(acl);
            }
            AccessChange::Acl(acl, false) => {
                if self
                    .acls
                    .get_mut(&acl.principal)
                    .is_some_and(|all| all.remove(&acl) && all.is_empty())
                {
                    self.acls.remove(&acl.principal);
                }
            }
            AccessChange::Quota(entity, direction, Some(rate)) => {
                self.quotas.insert((entity, direction), rate);
            }
            AccessChange::Quota(entity, direction, None) => {
                _ = self.quotas.remove(&(entity, direction))
            }
        }
    }
}

fn at_limit(limit: usize, what: &str) -> Outcome {
    let message = format!("the cluster has reached its limit of {limit} {what}; delete some");
    Err(Refusal::new(ErrorCode::POLICY_VIOLATION, message))
}

impl Draft {
    fn change_access(&mut self, change: AccessChange) {
        self.apply(Change::Access(Box::new(change)));
    }

    /// `initial` is what the user is if the metadata does not have it yet.
    pub fn edit_user(&mut self, name: &str, initial: &User, edits: &[UserEdit]) -> Outcome {
        let users = &self.image.access.users;
        let mut user = users.get(name).unwrap_or(initial).clone();
        for edit in edits {
            match edit {
                UserEdit::Set(new) => {
                    user.credentials.retain(|old| old.hash != new.hash);
                    user.credentials.push(new.clone());
                }
                UserEdit::Unset(hash) => user.credentials.retain(|old| old.hash != *hash),
                UserEdit::Admin(is_admin) => user.is_admin = *is_admin,
            }
        }
        sort_few(&mut user.credentials, |it| it.hash);
        if users.get(name) == Some(&user) {
            return Ok(Done::Nothing);
        }
        if users.len() >= USERS_MAX && !users.contains_key(name) {
            let Some((deleted, _)) = users.iter().rfind(|(_, it)| **it == User::default()) else {
                return at_limit(USERS_MAX, "users");
            };
            self.change_access(AccessChange::User(deleted.clone(), None));
        }
        self.change_access(AccessChange::User(name.into(), Some(user)));
        Ok(Done::Nothing)
    }

    pub fn create_acl(&mut self, acl: &Acl) -> Outcome {
        let acls = &self.image.access.acls;
        match acls.get(&acl.principal) {
            Some(own) if own.contains(acl) => {}
            Some(own) if own.len() >= ACLS_PER_PRINCIPAL_MAX => {
                return at_limit(ACLS_PER_PRINCIPAL_MAX, "ACLs for one user");
            }
            _ if acls.values().map(BTreeSet::len).sum::<usize>() >= ACLS_MAX => {
                return at_limit(ACLS_MAX, "ACLs");
            }
            _ => self.change_access(AccessChange::Acl(acl.clone(), true)),
        }
        Ok(Done::Nothing)
    }

    pub fn delete_acls(&mut self, filter: &AclFilter) -> Outcome {
        let deleted: Vec<Acl> =
            self.image.access.all_acls().filter(|acl| filter.passes(acl)).cloned().collect();
        deleted.iter().for_each(|acl| self.change_access(AccessChange::Acl(acl.clone(), false)));
        Ok(Done::Acls(deleted))
    }

    pub fn set_quotas(&mut self, entity: &Entity, rates: &[(Direction, Option<f64>)]) -> Outcome {
        for &(direction, rate) in rates {
            let quotas = &self.image.access.quotas;
            match quotas.get(&(entity.clone(), direction)).copied() {
                old if old == rate => {}
                None if quotas.len() >= QUOTAS_MAX => return at_limit(QUOTAS_MAX, "quotas"),
                _ => self.change_access(AccessChange::Quota(entity.clone(), direction, rate)),
            }
        }
        Ok(Done::Nothing)
    }
}

//! `pipit acl`: who may do what.

use std::net::IpAddr;

use serde::Serialize;

use super::client::Cluster;
use super::options::Bootstrap;
use super::{Failure, print_report, say};
use crate::status::table::table;
use crate::wire::access::{
    ANONYMOUS, Acl, CLUSTER_NAME, Operation, PatternKind, Permission, ResourceKind, USER_PREFIX,
    WILDCARD,
};
use crate::wire::kafka::{DeleteAclsRequest, DescribeAclsRequest};
use crate::wire::manage::{Question, UserStatus};

/// Show or change what users may do
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  pipit acl allow --user press-7 write create --topic presses. --prefix    a producer
  pipit acl allow --user export read --topic readings --group export       a consumer
  pipit acl deny --user '*' write --topic '*' --host 192.0.2.66
  pipit acl remove --user export read --topic readings
  pipit acl list

A user may do nothing until it is allowed, and a denial beats any allowance.
Neither holds for an administrator.")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    bootstrap: Bootstrap,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Let a user do something
    Allow(Rule),
    /// Forbid it, whatever else is allowed
    Deny(Rule),
    /// Take back what `allow` or `deny` added with the same arguments
    Remove(Rule),
    /// List the ACLs
    List {
        /// Only those that name this user
        #[arg(long, value_name = "NAME", value_parser = principal)]
        user: Option<String>,
    },
}

#[derive(clap::Args)]
struct Rule {
    /// A user's name, a certificate's subject such as CN=press-7, ANONYMOUS, or '*' for all
    #[arg(long, value_name = "NAME", value_parser = principal)]
    user: String,
    /// read, write, create, delete, alter, describe, describe-configs, alter-configs or all
    #[arg(value_name = "OPERATION", required = true, value_delimiter = ',', value_parser = operation)]
    operations: Vec<Operation>,
    /// A topic, or '*' for all. This and the next two may be repeated
    #[arg(long, value_name = "NAME")]
    topic: Vec<String>,
    /// A consumer group, or '*'
    #[arg(long, value_name = "NAME")]
    group: Vec<String>,
    /// A transactional id, or '*'
    #[arg(long, value_name = "NAME")]
    transactional_id: Vec<String>,
    /// The cluster itself
    #[arg(long)]
    cluster: bool,
    /// Also cover every name that starts with those given
    #[arg(long)]
    prefix: bool,
    /// Only for clients at this address
    #[arg(long, value_name = "IP")]
    host: Option<IpAddr>,
}

#[derive(Serialize)]
struct Row {
    user: String,
    permission: &'static str,
    operation: &'static str,
    resource: &'static str,
    name: String,
    pattern: &'static str,
    host: String,
}

fn principal(text: &str) -> Result<String, &'static str> {
    match text.strip_prefix(USER_PREFIX).unwrap_or(text) {
        "" => Err("give a user's name"),
        name => Ok(format!("{USER_PREFIX}{name}")),
    }
}

/// Also as Kafka's tools spell it.
fn operation(text: &str) -> Result<Operation, String> {
    let bare = |name: &str| name.replace(['-', '_'], "").to_ascii_lowercase();
    let found = Operation::ALL.iter().find(|it| bare(it.name()) == bare(text));
    found.copied().ok_or_else(|| format!("use {} or all", names(ResourceKind::Topic.operations())))
}

fn names(operations: &[Operation]) -> String {
    operations.iter().map(|it| it.name()).collect::<Vec<_>>().join(", ")
}

fn applies(operation: Operation, kind: ResourceKind) -> bool {
    operation == Operation::All || kind.operations().contains(&operation)
}

impl Rule {
    /// Every operation on every resource.
    fn acls(&self, permission: Permission) -> Result<Vec<Acl>, Failure> {
        let cluster = Vec::from_iter(self.cluster.then(|| CLUSTER_NAME.to_owned()));
        let mut acls = Vec::new();
        for (kind, names) in [
            (ResourceKind::Topic, &self.topic),
            (ResourceKind::Group, &self.group),
            (ResourceKind::TransactionalId, &self.transactional_id),
            (ResourceKind::Cluster, &cluster),
        ] {
            let is_prefix = self.prefix && kind != ResourceKind::Cluster;
            for name in names {
                acls.extend(self.operations.iter().map(|&operation| Acl {
                    principal: self.user.clone(),
                    kind,
                    name: name.clone(),
                    pattern: if is_prefix { PatternKind::Prefixed } else { PatternKind::Literal },
                    host: self.host.map_or(WILDCARD.to_owned(), |it| it.to_canonical().to_string()),
                    operation,
                    permission,
                }));
            }
        }
        if acls.is_empty() {
            let message =
                "say what it is about, with --topic, --group, --transactional-id or --cluster";
            return Err(Failure::usage(message));
        }
        Ok(acls)
    }

    /// Each operation goes with the resources that have it. A word that would have no effect is a
    /// mistake, and in a denial a dangerous one.
    fn effective_acls(&self, permission: Permission) -> Result<Vec<Acl>, Failure> {
        let all = self.acls(permission)?;
        let mut kept = all.clone();
        kept.retain(|acl| applies(acl.operation, acl.kind));
        for Acl { kind, name, pattern, operation, .. } in &all {
            let is_all = name == WILDCARD && *pattern == PatternKind::Literal;
            if name.ends_with(WILDCARD) && !is_all {
                return Err(Failure::usage(format!(
                    "{name:?} is not a pattern; give the start of the names with --prefix, or '*' \
                     alone without it"
                )));
            }
            if !kept.iter().any(|it| it.kind == *kind)
                || !kept.iter().any(|it| it.operation == *operation)
            {
                return Err(Failure::usage(format!(
                    "{} means nothing for a {}; use {} or all",
                    operation.name(),
                    kind.name(),
                    names(kind.operations())
                )));
            }
        }
        Ok(kept)
    }
}

pub fn run(args: Args) -> Result<(), Failure> {
    let connect = || Cluster::connect(args.bootstrap);
    let found = match args.command {
        Command::Allow(rule) => add(&rule.effective_acls(Permission::Allow)?, &mut connect()?),
        Command::Deny(rule) => add(&rule.effective_acls(Permission::Deny)?, &mut connect()?),
        Command::Remove(rule) => remove(&rule.acls(Permission::Allow)?, &mut connect()?),
        Command::List { user } => connect()?.acls(user.as_deref()),
    }?;
    // A sort for this one type would add 10 KB to the binary.
    let mut acls = Vec::new();
    for acl in found {
        acls.insert(acls.partition_point(|it| *it < acl), acl);
    }
    let rows = acls.into_iter().map(|acl| Row {
        user: user_of(&acl).to_owned(),
        permission: acl.permission.name(),
        operation: acl.operation.name(),
        resource: acl.kind.name(),
        name: acl.name,
        pattern: acl.pattern.name(),
        host: acl.host,
    });
    print_report(args.json, &rows.collect(), |rows: &Vec<Row>| {
        let mut rows = rows.iter().map(|it| {
            let cells = [
                &it.user,
                it.permission,
                it.operation,
                it.resource,
                &it.name,
                it.pattern,
                &it.host,
            ];
            cells.map(str::to_owned).into()
        });
        table(
            &["USER", "PERMISSION", "OPERATION", "RESOURCE", "NAME", "PATTERN", "HOST"],
            &mut rows,
        )
    })
}

fn user_of(acl: &Acl) -> &str {
    acl.principal.strip_prefix(USER_PREFIX).unwrap_or(&acl.principal)
}

fn add(acls: &[Acl], cluster: &mut Cluster) -> Result<Vec<Acl>, Failure> {
    cluster.create_acls(acls)?;
    let name = user_of(&acls[0]);
    // Only pipit answers this.
    if let Ok(users) = cluster.try_asking::<Vec<UserStatus>>(&Question::Users) {
        match users.iter().find(|user| user.name == name) {
            Some(user) if user.admin => {
                say(format_args!("warning: {name:?} is an administrator, whom no ACL binds"))
            }
            None if !name.contains('=') && name != WILDCARD && name != ANONYMOUS => {
                say(format_args!(
                    "warning: there is no user {name:?} yet; a certificate's user starts with CN="
                ))
            }
            _ => {}
        }
    }
    say("added:");
    Ok(acls.to_vec())
}

/// Whatever their permission.
fn remove(acls: &[Acl], cluster: &mut Cluster) -> Result<Vec<Acl>, Failure> {
    let filters = acls.iter().map(|acl| DescribeAclsRequest {
        resource_type: acl.kind as i8,
        resource_name: Some(&acl.name),
        pattern_type: acl.pattern as i8,
        principal: Some(&acl.principal),
        host: Some(&acl.host),
        operation: acl.operation as i8,
        ..Default::default()
    });
    let removed = cluster.delete_acls(&DeleteAclsRequest { filters: filters.collect() })?;
    if removed.is_empty() {
        return Err(Failure::failed(
            "there is no such ACL; give it as `pipit acl list` shows it, with --prefix and --host",
        ));
    }
    say("removed:");
    Ok(removed)
}

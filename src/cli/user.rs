//! `pipit user`: who may log in.

use std::path::{Path, PathBuf};

use super::client::Cluster;
use super::options::Bootstrap;
use super::{Failure, counted, password, print_report, say};
use crate::status::table::table;
use crate::wire::access::USER_PREFIX;
use crate::wire::manage::{Plan, Question, UserStatus};

/// Show or change who may log in
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  pipit user add export --login admin            asks for both passwords
  pipit user add press-7 --password-file press-7.txt
  pipit user add CN=maria --admin --no-password  an administrator with a certificate
  pipit user list

A new user may do nothing until `pipit acl` allows it.")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    bootstrap: Bootstrap,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Add a user
    Add {
        #[arg(value_parser = user_name)]
        name: String,
        /// Let it do everything, whatever the ACLs say
        #[arg(long)]
        admin: bool,
        #[command(flatten)]
        password: NewPassword,
        /// For an administrator with a certificate. Others who have one need only ACLs
        #[arg(long, requires = "admin", conflicts_with = "password_file")]
        no_password: bool,
    },
    /// Give a user another password, which ends its sessions
    Password {
        #[arg(value_parser = user_name)]
        name: String,
        #[command(flatten)]
        password: NewPassword,
    },
    /// Make a user an administrator
    Admin {
        #[arg(value_parser = user_name)]
        name: String,
        /// Make it an ordinary user again
        #[arg(long)]
        revoke: bool,
    },
    /// Print the password_hash that declares a user in a settings file. It needs no broker
    Hash(NewPassword),
    /// List the users
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Delete a user, which ends its sessions
    Delete {
        #[arg(value_parser = user_name)]
        name: String,
    },
}

#[derive(clap::Args)]
struct NewPassword {
    /// Take the new password from this file's first line [default: ask at the terminal, or read a
    /// line of standard input]
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,
}

fn user_name(text: &str) -> Result<String, &'static str> {
    let name = text.strip_prefix(USER_PREFIX).unwrap_or(text);
    if name.is_empty() { Err("give a name") } else { Ok(name.to_owned()) }
}

pub fn run(args: Args) -> Result<(), Failure> {
    if let Command::Hash(NewPassword { password_file }) = &args.command {
        let password = password_file
            .as_deref()
            .map_or_else(|| password::new_for("the user"), password::from_file)?;
        return super::print(&crate::config::password_hash(
            &password,
            crate::runtime::random().map_err(Failure::failed)?,
        ));
    }
    let cluster = &mut Cluster::connect(args.bootstrap)?;
    let users: Vec<UserStatus> = cluster.ask(&Question::Users)?;
    let find = |name: &str| {
        users.iter().find(|user| user.name == name).ok_or_else(|| {
            Failure::failed(format!("there is no user {name:?}; see `pipit user list`"))
        })
    };
    match args.command {
        Command::Hash(_) => {}
        Command::List { json } => return print_report(json, &users, |users| show(users)),
        Command::Add { name, .. } if find(&name).is_ok() => {
            return Err(Failure::failed(format!(
                "the user {name:?} exists already; change it with `pipit user password` or `pipit \
                 user admin`"
            )));
        }
        Command::Add { name, admin, password, no_password } => {
            if !no_password {
                set_password(cluster, &name, password.password_file.as_deref())?;
            }
            if admin {
                set_admin(cluster, &name, true).map_err(|failure| match no_password {
                    true => failure,
                    false => failure.and("the user is added; finish with `pipit user admin`"),
                })?;
            }
            let role = if admin { "administrator" } else { "user" };
            say(format_args!("added the {role} {name:?}"));
            if let Ok(count @ 1..) = count_acls(cluster, &name) {
                say(format_args!("it has {} already; see `pipit acl list`", counted(count, "ACL")));
            }
        }
        Command::Password { name, password } => {
            set_password(cluster, &find(&name)?.name, password.password_file.as_deref())?;
            say(format_args!("changed the password of {name:?}"));
        }
        Command::Admin { name, revoke } => {
            check_is_in_cluster(find(&name)?)?;
            set_admin(cluster, &name, !revoke)?;
            let role = if revoke { "an ordinary user" } else { "an administrator" };
            say(format_args!("{name:?} is {role}"));
        }
        Command::Delete { name } => {
            check_is_in_cluster(find(&name)?)?;
            // Before, since users may delete themselves.
            let acls = count_acls(cluster, &name);
            cluster.ask::<Plan>(&Question::DeleteUser { user: name.clone() })?;
            say(format_args!("deleted the user {name:?}"));
            if let Ok(count @ 1..) = acls {
                say(format_args!(
                    "it leaves {} behind; see `pipit acl list`",
                    counted(count, "ACL")
                ));
            }
        }
    }
    Ok(())
}

fn check_is_in_cluster(user: &UserStatus) -> Result<(), Failure> {
    if !user.from_settings {
        return Ok(());
    }
    Err(Failure::failed(format!(
        "the user {:?} comes from the broker's settings; change [auth] there, or move the user \
         into the cluster with `pipit user password`",
        user.name
    )))
}

fn set_password(cluster: &mut Cluster, name: &str, file: Option<&Path>) -> Result<(), Failure> {
    let password = match file {
        Some(path) => password::from_file(path),
        None => password::new_for(name),
    }?;
    cluster.set_password(name, &password)
}

fn set_admin(cluster: &mut Cluster, name: &str, is_admin: bool) -> Result<Plan, Failure> {
    cluster.ask(&Question::SetAdmin { user: name.to_owned(), is_admin })
}

fn count_acls(cluster: &mut Cluster, name: &str) -> Result<u64, Failure> {
    cluster.acls(Some(&format!("{USER_PREFIX}{name}"))).map(|acls| acls.len() as u64)
}

fn show(users: &[UserStatus]) -> Vec<String> {
    let mut rows = users.iter().map(|user| {
        let role = if user.admin { "admin" } else { "user" };
        let kept_in = if user.from_settings { "settings" } else { "cluster" };
        let mechanisms = user.mechanisms.join(", ");
        let mechanisms = if mechanisms.is_empty() { "none" } else { &mechanisms };
        [&user.name, role, kept_in, mechanisms].map(str::to_owned).into()
    });
    table(&["NAME", "ROLE", "KEPT IN", "PASSWORDS"], &mut rows)
}

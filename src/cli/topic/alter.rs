//! `pipit topic alter`: all changes are tried out and explained before any is made.

use super::{Choice, report};
use crate::cli::client::{Cluster, Setting};
use crate::cli::cluster::{carry_out, show_plan, with_cost};
use crate::cli::{Failure, confirm, counted, print_report, say};
use crate::cluster::could_delete;
use crate::wire::manage::{Order, Plan, Question, Status};

pub fn run(
    cluster: &mut Cluster,
    name: &str,
    choice: &Choice,
    unset: &[String],
    no_wait: bool,
    json: bool,
) -> Result<(), Failure> {
    let Choice { partitions, replicas, settings, dry_run, yes } = choice;
    let has_settings = !settings.is_empty() || !unset.is_empty();
    if partitions.is_none() && replicas.is_none() && !has_settings {
        return Err(Failure::usage(
            "say what to change: --partitions, --replicas, --set or --unset",
        ));
    }
    // The broker would look for a controller for half a minute.
    if let Ok(Status { controller: None, .. }) = cluster.try_asking(&Question::Status) {
        return Err(Failure::failed(
            "no controller is in reach, so nothing can be changed; see `pipit status`",
        ));
    }
    let before = report::describe(cluster, name)?;
    let order =
        replicas.map(|count| Order::Replicas { topic: name.to_owned(), count: count as u16 });
    let mut plan = Plan::default();
    if let Some(order) = order.clone() {
        let asked = cluster.ask(&Question::Change { order, only_asking: true })?;
        plan = with_cost(cluster, asked);
    }
    let now = before.summary.partitions as i32;
    let grown = partitions.filter(|&count| count != now);
    if let Some(count) = grown {
        if count < now {
            return Err(Failure::failed(format!(
                "topic {name:?} has {}, and partitions cannot be taken away; make a new topic, and \
                 copy with `pipit consume --json | pipit produce --json`",
                counted(now as u64, "partition")
            )));
        }
        cluster.grow_topic(name, count, true)?;
        plan.notes.push(format!(
            "from {now} to {count} partitions, for good. Keys will move: a key's new records may go \
             to another partition than its old ones, and be read before them"
        ));
    }
    if has_settings {
        cluster.change_settings(name, settings, unset, true)?;
        let old = before.settings.as_deref().unwrap_or_default();
        let given = settings.iter().map(|(name, value)| (name, Some(&**value)));
        let changes = given.chain(unset.iter().map(|name| (name, None)));
        plan.notes.extend(changes.filter(|&(name, value)| may_delete(old, name, value)).map(
            |(name, value)| {
                format!(
                    "with {name} at {}, records may be deleted at once",
                    value.unwrap_or("its default")
                )
            },
        ));
    }
    let needs_consent = plan != Plan::default();
    if needs_consent || json {
        print_report(json, &plan, show_plan)?;
    }
    if *dry_run {
        say("that would work; nothing was changed");
        return Ok(());
    }
    if needs_consent && !yes {
        confirm()?;
    }
    if has_settings {
        cluster.change_settings(name, settings, unset, false)?;
    }
    // First, since a topic cannot grow while its replicas move. The new ones then move too.
    if let Some(count) = grown {
        cluster.grow_topic(name, count, false)?;
    }
    if let Some(order) = order {
        cluster.outwait_failovers();
        carry_out(cluster, order, no_wait)?;
    }
    say(format_args!("changed topic {name:?}"));
    Ok(())
}

/// `value` is `None` for the default, which is not known here.
fn may_delete(old: &[Setting], name: &str, value: Option<&str>) -> bool {
    let before = old.iter().find(|it| it.name == name);
    match value {
        None if before.is_some_and(|it| it.default) => false,
        _ => could_delete(name, before.map(|it| &*it.value), value),
    }
}

//! Which members vote: 1, 3 or 5 of them, changed one at a time and never at the cost of the quorum.

use super::draft::Draft;
use super::image::{Member, Standing};
use crate::wire::ids::{NodeId, StoreId};

impl Draft {
    /// Takes one step. `has_caught_up` says who may be promoted, and `is_long_gone` whose vote
    /// should go to a member that is running.
    pub fn adjust_voters(
        &mut self,
        controller: NodeId,
        has_caught_up: impl Fn(StoreId) -> bool,
        is_long_gone: impl Fn(NodeId) -> bool,
    ) {
        let (members, voters, wanted) =
            (&self.image.members, self.image.voters(), self.image.voters_wanted());
        let is_regular = |member: &Member| member.standing == Standing::Regular;
        let sitting = || members.iter().filter(|(_, member)| member.is_voter);
        let unfit =
            sitting().filter(|&(&node, member)| !is_regular(member) || is_long_gone(node)).count();
        let ready = members.iter().filter(|(_, it)| {
            !it.is_voter && it.is_live && is_regular(it) && has_caught_up(it.store)
        });
        let ready: Vec<NodeId> = ready.map(|(&node, _)| node).collect();
        // An even number of voters survives no more than one fewer, so it is only passed through.
        let may_grow = voters < wanted && ready.len() > voters % 2;
        let replaces = unfit > 0 && voters - unfit < wanted && voters <= wanted;
        if let Some(&node) = ready.first().filter(|_| may_grow || replaces) {
            return self.edit_member(node, |member| member.is_voter = true);
        }
        // A new controller has yet to hear from voters that its metadata still calls live.
        let is_there = |member: &Member| member.is_live && has_caught_up(member.store);
        let live = sitting().filter(|(_, member)| is_there(member)).count();
        let may_go = |&(&node, member): &(&NodeId, &Member)| {
            let keeps_quorum = 2 * (live - usize::from(is_there(member))) >= voters;
            // A controller that is leaving needs a voter to hand over to.
            let is_surplus =
                voters - usize::from(!members.get(&controller).is_some_and(is_regular)) > wanted;
            node != controller && keeps_quorum && (is_surplus || !is_regular(member))
        };
        let first_to_go =
            sitting().filter(may_go).min_by_key(|(_, it)| (is_regular(it), it.is_live));
        if let Some((&node, _)) = first_to_go {
            self.edit_member(node, |member| member.is_voter = false);
        }
    }
}

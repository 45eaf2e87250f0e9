use super::site::*;
use crate::wire::kafka::*;

const DAY: u64 = 86_400;

#[test]
fn offsets_last_ninety_days_of_running_time_across_failovers() {
    let mut site = Site::new();
    site.commit(Client::OUTSIDER, 5);
    for day in 1..=92 {
        assert_eq!(site.committed("lines"), 5, "day {day}");
        site.wait(DAY - 1);
        // Another group's records carry the clock.
        let other = Client::OUTSIDER.commit_request("lines", day);
        site.try_commit(&OffsetCommitRequest { group_id: "other", ..other });
        site.reload(0);
    }
    assert_eq!((site.committed("lines"), site.state().0), (-1, "Dead"));
}

#[test]
fn a_commit_that_changes_nothing_keeps_its_group_with_a_write_a_day() {
    let mut site = Site::new();
    site.surely_current = true;
    for _ in 0..200 * 4 {
        site.commit(Client::OUTSIDER, 5);
        site.wait(DAY / 4);
        assert_eq!(site.committed("lines"), 5);
    }
    assert!(site.log.len() <= 200, "{}", site.log.len());
}

#[test]
fn a_group_without_offsets_goes_an_hour_after_its_last_member() {
    let mut site = Site::new();
    let [member] = site.stable([None]);
    site.leave(member);
    site.wait(3599);
    assert_eq!(site.state().0, "Empty");
    site.wait(3600);
    assert_eq!(site.state().0, "Dead");
}
